"""Write one trace of several hosts, aligned on the wall clock."""

import argparse
from functools import partial

from xfleet.cli import _values
from xfleet.cli._console import Exit, counted, say
from xfleet.cli._folder import add_folder_argument, open_fleet, storage_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument
    add("--run", required=True, help="the run that the hosts are in")
    add("--to", metavar="FILE", required=True, help="*.json.gz, *.json or *.pb")
    add("--max_events", metavar="N", type=_values.count, default=1_000_000, help="for each host")
    add = partial(add, nargs="+", action="extend")
    add("--hosts", metavar="HOST", help="default: the slowest and a median one")
    add("--steps", metavar="FIRST:LAST", type=_values.step_ranges, help="as in 105:110")


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet._merge import MergedTrace
    from xfleet.trace import TraceOptions

    fleet = open_fleet(arguments)
    entries = fleet._catalog.current.values()
    storage = storage_for(arguments, arguments.to, *(entry.path for entry in entries))
    known = {entry.host for entry in entries}
    hosts = [
        h for word in arguments.hosts or [] for h in ([word] if word in known else word.split(","))
    ]
    steps = tuple(each for ranges in arguments.steps or [] for each in ranges)

    options = TraceOptions(steps=steps, max_events=arguments.max_events)
    merged = MergedTrace(fleet, storage, arguments.run, hosts, options)
    storage.write(storage.identity(arguments.to), partial(merged.write, name=arguments.to))

    written = counted(merged.events - merged.events_dropped, "event")
    say(f"Wrote {written} of {', '.join(merged.hosts)} to {arguments.to}")
    if merged.events_dropped:
        say(f"Dropped the last {merged.events_dropped:,}: choose --steps, or raise --max_events.")
    if merged.unaligned:
        say(f"Not aligned, for lack of a wall clock: {', '.join(merged.unaligned)}")
    return Exit.DONE
