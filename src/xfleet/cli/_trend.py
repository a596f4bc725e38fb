"""Follow each job's step time over its runs, and date its lasting changes."""

import argparse

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--runs", metavar="GLOB", help="only the runs whose names match")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import TrendRow, find_trend

    rows, findings = find_trend(open_fleet(arguments), arguments.runs)
    say("\n".join(findings) or "There are no runs with steps here.")
    print_records(TrendRow, rows, arguments.format)
    return Exit.DONE
