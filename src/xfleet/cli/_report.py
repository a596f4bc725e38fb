"""Write report.html: the findings, and the pictures behind them."""

import argparse

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet._store.folder import REPORT_FILE
    from xfleet.fleet import write_report

    fleet = open_fleet(arguments)
    say("\n".join([*write_report(fleet), f"Wrote {fleet._catalog.folder.path(REPORT_FILE)}"]))
    return Exit.DONE
