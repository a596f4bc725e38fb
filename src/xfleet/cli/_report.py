"""Write report.html: the findings, and the pictures behind them."""

import argparse

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, folder_at, open_fleet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--run", action="append", default=[], help="draw this run, not the latest")


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import results_of
    from xfleet.report import write_page
    from xfleet.store import REPORT_FILE

    results = results_of(open_fleet(arguments))
    findings = write_page(results, [results.resolve(run) for run in arguments.run])
    say("\n".join([*findings, f"Wrote {folder_at(arguments, arguments.folder).path(REPORT_FILE)}"]))
    return Exit.DONE
