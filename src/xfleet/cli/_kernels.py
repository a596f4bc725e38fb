"""List the kernels that a model would run, without running it."""

import argparse

from xfleet.cli import _models
from xfleet.cli._estimate import add_shape_arguments, subject_from
from xfleet.cli._folder import open_fleet
from xfleet.cli._rows import add_format_argument, print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model_arguments(parser)
    add_shape_arguments(parser)
    parser.add_argument(
        "--unrecorded",
        action="store_true",
        help="also list kernels that TensorFlow never records, such as convolution gradients",
    )
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.cost import EstimateOptions
    from xfleet.graph import PLUMBING
    from xfleet.models import KernelsCommand

    options = EstimateOptions(**subject_from(arguments))
    command = KernelsCommand(options=options, tags=arguments.tags, unrecorded=arguments.unrecorded)
    entries = _models.run_command(arguments, command)
    arguments.folder = arguments.output
    left_out = sorted(PLUMBING) if arguments.format == "table" else []
    rows = open_fleet(arguments).sql(
        """
        SELECT run AS model, op, input_shapes, input_dtypes, hash FROM stored.nodes
        WHERE list_contains($paths, path) AND NOT list_contains($left_out, op) ORDER BY ALL
        """,
        {"paths": [entry.key for entry in entries], "left_out": left_out},
    )
    print_rows(rows, arguments.format)
    return _models.conclude(entries)
