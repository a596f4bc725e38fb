"""Run a DuckDB query over the views of an output folder."""

import argparse

from xfleet.cli._console import Exit
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument(
        "query", metavar="QUERY", help="the SQL to run; `SHOW TABLES` lists the views"
    )
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    print_rows(open_fleet(arguments).sql(arguments.query), arguments.format)
    return Exit.DONE
