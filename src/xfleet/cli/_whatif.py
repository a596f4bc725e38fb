"""Predict the step after some changes, by replaying it."""

import argparse
from functools import partial

from xfleet import UsageError
from xfleet.cli import _values
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, hosts_named, open_fleet
from xfleet.cli._rows import add_format_argument, print_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument
    add("--run", required=True, help="the run to replay")
    add("--step", metavar="NAME", help="only this kind of step, such as train or decode")
    add("--hosts", metavar="HOST", nargs="+", action="extend", help="change only these hosts")
    changes = parser.add_argument_group(
        "changes",
        "Give any number. NAME is a glob on ops, kernels, collectives, scopes and annotations, or "
        "one of kernels, collectives and host.",
    )
    add = partial(changes.add_argument, action="append", default=[], metavar="NAME")
    add(
        "--scale",
        metavar="NAME=FACTOR",
        type=_values.named_factor,
        help="its time is multiplied: 0.5 is twice as fast, 0 is gone",
    )
    add("--no_sync", help="the host no longer waits for the device there")
    add("--background", help="that host work runs beside the step, and bounds it by its own rate")
    add("--fix", metavar="FINDING", help="that finding is fixed: its rank or id, from `explain`")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import PredictedStep, results_of, what_if

    if len(scale := dict(arguments.scale)) < len(arguments.scale):
        raise UsageError("--scale gives one name two factors")
    results = results_of(fleet := open_fleet(arguments))
    found = what_if(
        fleet,
        run := results.resolve(arguments.run),
        scale=scale,
        no_sync=arguments.no_sync,
        background=arguments.background,
        fix=arguments.fix,
        hosts=hosts_named(arguments, results.catalog, run),
        step=arguments.step,
    )
    say("\n".join(found.findings))
    print_records(PredictedStep, found.rows, arguments.format)
    return Exit.UNCLEAR if any(row.predicted_ms is None for row in found.rows) else Exit.DONE
