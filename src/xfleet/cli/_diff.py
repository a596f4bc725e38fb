"""Compare the step time and the ops of two runs."""

import argparse
import math

from xfleet._errors import XfleetError
from xfleet.cli import _values
from xfleet.cli._console import Exit, counted, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("baseline", metavar="BASELINE_RUN", help="the run before the change")
    parser.add_argument("run", metavar="RUN", help="the run after it")
    parser.add_argument(
        "--fail_over",
        metavar="PERCENT",
        type=_values.percent,
        help="exit with 4 if a step really got that much slower",
    )
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import OpChange, diff_runs

    diff = diff_runs(open_fleet(arguments), arguments.baseline, arguments.run)
    say("\n".join(diff.findings))
    rows = diff.rows
    if arguments.format == "table":
        rows = [row for row in rows if row.change != "noise"]
        if hidden := len(diff.rows) - len(rows):
            say(f"{counted(hidden, 'op')} changed by no more than noise; csv and json list them.")
    print_records(OpChange, rows, arguments.format)

    if arguments.fail_over is None:
        return Exit.DONE
    if math.isinf(diff.noise_ms) and diff.percent > arguments.fail_over:
        raise XfleetError("--fail_over needs at least two steps in each run")
    return Exit.FOUND if diff.is_slower_by(arguments.fail_over) else Exit.DONE
