"""List the runs of an output folder, oldest first, with their step times."""

import argparse

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    columns = "*"
    if arguments.format == "table":
        columns = """* EXCLUDE (wall_clock_ns),
            strftime(make_timestamp(wall_clock_ns // 1000), '%Y-%m-%d %H:%M:%S') AS began_utc"""
    rows = open_fleet(arguments).sql(f"SELECT {columns} FROM runs ORDER BY wall_clock_ns, run")
    if not len(rows):
        say("There are no profiles here.")
    print_rows(rows, arguments.format)
    return Exit.DONE
