"""Estimate what a graph costs, and hold that against a profile."""

import argparse
import json
from typing import Any

from xfleet._errors import UsageError
from xfleet.cli import _models, _values
from xfleet.cli._rows import add_format_argument, print_dicts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model_arguments(parser)
    add_shape_arguments(parser)
    add = parser.add_argument
    add(
        "--cost_model",
        choices=["full", "tensorflow"],
        default="full",
        help="full (default) also enters calls and loops, and counts more ops",
    )
    add(
        "--manager",
        choices=["first_ready", "fifo", "lifo"],
        default="first_ready",
        help="which ready node a device runs next (default: first_ready)",
    )
    add("--trip_count", metavar="N", type=_values.count, default=1, help="of a loop, if not known")
    add("--profile", metavar="FILE", help="an *.xplane.pb of the same graph, to compare with")
    add("--fit", action="store_true", help="write the device rates that explain the profile")
    add_format_argument(parser)


def add_shape_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--function", metavar="NAME", help="the function or signature to run")
    add(
        "--fetch",
        metavar="NODE",
        action="append",
        default=[],
        help="a node to compute (default: train_op, else the signature)",
    )
    add(
        "--input_shape",
        metavar="NAME=DIMS",
        action="append",
        default=[],
        type=_values.named_shape,
        help="as in images=8,224,224,3",
    )
    add("--batch_size", metavar="N", type=_values.count, help="for an unknown first dimension")


def subject_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "devices": _models.devices_from(arguments),
        "function": arguments.function,
        "fetches": arguments.fetch,
        "input_shapes": dict(arguments.input_shape),
        "batch_size": arguments.batch_size,
    }


def execute(arguments: argparse.Namespace) -> int:
    from xfleet._ingest.estimating import DOCUMENT, SUMMARY, EstimateStep
    from xfleet._ingest.job import absolute
    from xfleet.cost import EstimateOptions

    if arguments.fit and not arguments.profile:
        raise UsageError("--fit needs a --profile")
    options = EstimateOptions(
        **subject_from(arguments),
        cost_model=arguments.cost_model,
        manager=arguments.manager,
        trip_count=arguments.trip_count,
    )
    step = EstimateStep(options, arguments.profile and absolute(arguments.profile), arguments.fit)
    entries = _models.run_step(arguments, step)
    if arguments.format == "table":
        _models.print_summaries(arguments, entries, SUMMARY)
    else:
        key = "comparison" if arguments.profile else "op_counts"
        documents = _models.written(arguments, entries, DOCUMENT)
        print_dicts(
            [{"model": m, **row} for m, data in documents for row in json.loads(data)[key]],
            arguments.format,
        )
    return _models.conclude(entries)
