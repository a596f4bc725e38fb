"""Name the hosts, devices or links that hold the others up, and why."""

import argparse

from xfleet.cli import _values
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--run", help="only this run")
    parser.add_argument(
        "--fail_over",
        metavar="PERCENT",
        type=_values.percent,
        help="exit with 4 if a firm straggler costs that much of the overall step",
    )
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import Straggler, find_stragglers

    found = find_stragglers(open_fleet(arguments), arguments.run)
    say("\n".join(found.findings) or "There are no profiles here.")
    print_records(Straggler, found.rows, arguments.format)
    is_gated = arguments.fail_over is not None and found.worst_percent > 0
    return Exit.FOUND if is_gated and found.worst_percent >= arguments.fail_over else Exit.DONE
