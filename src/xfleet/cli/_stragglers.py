"""Name the hosts, devices or links that hold the others up, and why."""

import argparse

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._gate import add_gate_arguments, gate_status, is_gate
from xfleet.cli._rows import add_format_argument, print_records
from xfleet.thresholds import DEFAULT_TOLERANCE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--run", help="only this run")
    add_gate_arguments(parser, "a firm straggler costs that much of the overall step")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import Straggler, find_stragglers

    found = find_stragglers(open_fleet(arguments), arguments.run)
    say("\n".join(found.findings) or "There are no profiles here.")
    print_records(Straggler, found.rows, arguments.format)
    if not is_gate(arguments):
        return Exit.DONE
    limit = arguments.fail_over
    if limit is not None and found.worst_percent > 0 and found.worst_percent >= limit:
        return Exit.FOUND
    return gate_status(arguments, found.obstacles_at(DEFAULT_TOLERANCE if limit is None else limit))
