"""Estimate what a graph costs, and compare that with a profile."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from xfleet import UsageError, XfleetError
from xfleet.cli import _models, _values
from xfleet.cli._console import say
from xfleet.cli._rows import add_format_argument, print_dicts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model_arguments(parser)
    add_shape_arguments(parser)
    add = parser.add_argument
    add(
        "--cost_model",
        choices=["full", "tensorflow"],
        default="full",
        help="TensorFlow's model, or full (default), which also counts calls, loops and more ops",
    )
    add(
        "--manager",
        choices=["first_ready", "fifo", "lifo"],
        default="first_ready",
        help="which ready node a device runs next (default: first_ready)",
    )
    add(
        "--trip_count",
        metavar="N",
        type=_values.count,
        default=1,
        help="iterations to assume for a loop whose trip count is unknown (default: 1)",
    )
    add("--profile", metavar="PATH", help="compare with this profile of the graph, or log folder")
    add("--fit", action="store_true", help="write a device file whose rates best fit the profile")
    add_format_argument(parser)


def add_shape_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--function", metavar="NAME", help="the function or signature to run")
    add(
        "--batch_size",
        metavar="N",
        type=_values.count,
        help="the size of each input's first dimension, where it is unknown",
    )


def subject_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "devices": _models.devices_from(arguments),
        "function": arguments.function,
        "feeds": arguments.feed,
        "fetches": arguments.fetch,
        "input_shapes": dict(arguments.input_shape),
        "batch_size": arguments.batch_size,
    }


def _profile_at(path: str, beam_args: Sequence[str]) -> str:
    from xfleet.inputs import profiles_at
    from xfleet.storage import Storage, absolute

    if not (found := profiles_at(Storage.from_flags(beam_args), absolute(path))):
        raise XfleetError(f"there is no profile at {path}")
    if found[1:]:
        say(f"Found {len(found):,} profiles. Using the first of the latest capture: {found[0]}")
    return found[0]


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.cost import EstimateOptions
    from xfleet.models import ESTIMATE_DOCUMENT, ESTIMATE_SUMMARY, EstimateCommand

    if arguments.fit and not arguments.profile:
        raise UsageError("--fit needs a --profile")
    options = EstimateOptions(
        **subject_from(arguments),
        cost_model=arguments.cost_model,
        manager=arguments.manager,
        trip_count=arguments.trip_count,
    )
    command = EstimateCommand(
        options=options,
        tags=arguments.tags,
        profile=arguments.profile and _profile_at(arguments.profile, arguments.beam_args),
        fit=arguments.fit,
    )
    entries = _models.run_command(arguments, command)
    if arguments.format == "table":
        _models.print_summaries(arguments, entries, ESTIMATE_SUMMARY)
    else:
        key = "comparison" if arguments.profile else "op_counts"
        documents = _models.written(arguments, entries, ESTIMATE_DOCUMENT)
        print_dicts(
            [{"model": m, **row} for m, data in documents for row in json.loads(data)[key]],
            arguments.format,
        )
    return _models.conclude(entries)
