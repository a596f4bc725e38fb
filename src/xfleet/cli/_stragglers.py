"""Name the hosts that hold the others up, and why."""

import argparse

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--run", help="only this run")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import Straggler, find_stragglers

    found = find_stragglers(open_fleet(arguments), arguments.run)
    say("\n".join(found.findings) or "There are no profiles here.")
    print_records(Straggler, found.rows, arguments.format)
    return Exit.DONE
