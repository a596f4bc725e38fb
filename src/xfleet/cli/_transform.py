"""Inline, place and optimise the functions of models, without TensorFlow."""

import argparse
import json
from typing import TYPE_CHECKING

from xfleet import UsageError
from xfleet.cli import _values
from xfleet.cli._console import Exit
from xfleet.cli._gate import add_unclear_arguments, gate_status
from xfleet.cli._models import (
    add_model_arguments,
    conclude,
    devices_from,
    print_summaries,
    run_command,
    written,
)

if TYPE_CHECKING:
    from xfleet.graph import TransformOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add(
        "--function",
        metavar="NAME",
        action="append",
        help="a function or signature to transform (default: every signature)",
    )
    add("--device", metavar="NAME", help="the function's default device (default: the first CPU)")
    add(
        "--input_devices",
        metavar="NAME,...",
        action="extend",
        default=[],
        type=_values.names,
        help="a device for each argument, or one device for all",
    )
    add(
        "--no_soft_placement",
        action="store_true",
        help="fail if a node's requested device cannot be used",
    )
    add("--no_optimize", action="store_true", help="stop after placing")
    add(
        "--passes",
        metavar="MODULE",
        action="append",
        default=[],
        help="a module or a .py file that registers passes of your own",
    )
    add("--dump_graphs", action="store_true", help="write the graph after each stage")
    add("--saved_model", action="store_true", help="also write a SavedModel that TensorFlow loads")
    add(
        "--verify",
        action="store_true",
        help="compare with the original in TensorFlow; exit with 4 if they differ, 5 if unclear",
    )
    add_unclear_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.models import CHECKS, TRANSFORM_SUMMARY, TransformCommand

    if arguments.input_shape and not arguments.verify:
        raise UsageError("--input_shape needs --verify: it sets the shapes of the test inputs")
    command = TransformCommand(
        options=_options(arguments),
        tags=arguments.tags,
        dump_graphs=arguments.dump_graphs,
        saved_model=arguments.saved_model,
        verify=arguments.verify,
        input_shapes=dict(arguments.input_shape),
    )
    entries = run_command(arguments, command, needs_tensorflow=arguments.verify)
    print_summaries(arguments, entries, TRANSFORM_SUMMARY)
    status = conclude(entries)
    checks = [(m, c) for m, data in written(arguments, entries, CHECKS) for c in json.loads(data)]
    if any(check["verdict"] == "differs" for _, check in checks):
        return Exit.FOUND
    unverified = [
        f"{model}: {check['signature']} was not verified: {check['detail']}"
        for model, check in checks
        if check["verdict"] != "equal"
    ]
    return gate_status(arguments, unverified) if status == Exit.DONE else status


def _options(arguments: argparse.Namespace) -> "TransformOptions":
    from xfleet.graph import TransformOptions, load_passes, registered_passes

    loaded = [each for module in arguments.passes for each in load_passes(module)]
    return TransformOptions(
        functions=arguments.function or (),
        feeds=arguments.feed,
        fetches=arguments.fetch,
        devices=devices_from(arguments),
        device=arguments.device,
        input_devices=arguments.input_devices,
        soft_placement=not arguments.no_soft_placement,
        optimize=not arguments.no_optimize,
        passes=[*registered_passes(), *loaded],
    )
