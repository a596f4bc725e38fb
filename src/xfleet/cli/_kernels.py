"""List the kernels that a model would run, without running it."""

import argparse

from xfleet.cli import _models
from xfleet.cli._estimate import add_shape_arguments, subject_from
from xfleet.cli._folder import open_fleet
from xfleet.cli._rows import add_format_argument, print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model_arguments(parser)
    add_shape_arguments(parser)
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet._ingest.kernels import KernelsStep
    from xfleet.cost import EstimateOptions

    entries = _models.run_step(arguments, KernelsStep(EstimateOptions(**subject_from(arguments))))
    arguments.folder = arguments.output
    rows = open_fleet(arguments).sql(
        """
        SELECT run AS model, op, input_shapes, input_dtypes, hash FROM stored.nodes
        WHERE list_contains($paths, path) ORDER BY ALL
        """,
        {"paths": [entry.path for entry in entries]},
    )
    print_rows(rows, arguments.format)
    return _models.conclude(entries)
