"""Write one trace of several hosts, aligned on the wall clock."""

import argparse
from functools import partial

from xfleet.cli import _values
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, hosts_named, open_fleet, write_file
from xfleet.words import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument
    add("--run", required=True, help="the run that the hosts are in")
    add("--to", metavar="FILE", required=True, help="*.pftrace, *.json, either with .gz, or *.pb")
    add(
        "--trace_format",
        type=str.lower,
        choices=["json", "perfetto", "proto"],
        help="default: what the end of FILE's name calls for",
    )
    add("--step_name", metavar="NAME", help="the kind of step that --steps counts, if not the main")
    add("--max_events", metavar="N", type=_values.count, default=1_000_000, help="for each host")
    add = partial(add, nargs="+", action="extend")
    add("--hosts", metavar="HOST", help="default: the slowest and a median one")
    add("--steps", metavar="FIRST:LAST", type=_values.step_ranges, help="as in 105:110")


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import results_of
    from xfleet.merge import Alignment, MergedTrace, format_for
    from xfleet.trace import TraceOptions

    results = results_of(open_fleet(arguments))
    run = results.resolve(arguments.run)
    hosts = hosts_named(arguments, results.catalog, run)
    steps = tuple(each for ranges in arguments.steps or [] for each in ranges)

    trace_format = arguments.trace_format or format_for(arguments.to)
    options = TraceOptions(format=trace_format, steps=steps, max_events=arguments.max_events)
    alignment = Alignment(results, run, hosts, arguments.step_name)
    merged = MergedTrace(alignment, options)
    write = partial(merged.write, gzipped=arguments.to.endswith(".gz"))
    write_file(results.catalog, arguments.to, write)

    written = counted(merged.events - merged.events_dropped, "event")
    say(f"Wrote {written} of {', '.join(alignment.hosts)} to {arguments.to}")
    if merged.events_dropped:
        say(f"Dropped the last {merged.events_dropped:,}: choose --steps, or raise --max_events.")
    for note in merged.notes:
        say(note)
    return Exit.DONE
