"""List the nodes that one run has and a baseline run lacks."""

import argparse

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_records
from xfleet.words import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument(
        "baseline", metavar="BASELINE_RUN", help="the name of a run of node records, or of a model"
    )
    parser.add_argument("run", metavar="RUN", help="the run whose new nodes are listed")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import NewNode, new_nodes

    rows = new_nodes(open_fleet(arguments), arguments.baseline, arguments.run)
    kernels = [row for row in rows if not row.is_plumbing]
    say(f"{arguments.run} has {counted(len(kernels), 'node')} that {arguments.baseline} lacks.")
    print_records(NewNode, kernels if arguments.format == "table" else rows, arguments.format)
    return Exit.DONE
