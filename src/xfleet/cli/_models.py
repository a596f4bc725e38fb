"""What the commands over models share."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from xfleet.cli import _values
from xfleet.cli._beam import quiet_beam
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import folder_at

if TYPE_CHECKING:
    from xfleet.graph import Device
    from xfleet.models import ModelCommand
    from xfleet.store import ModelEntry


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        metavar="MODEL",
        nargs="*",
        default=[],
        help="SavedModel folders, or MetaGraphDef, GraphDef or FunctionDefLibrary files",
    )
    add("--output", metavar="DIR", required=True, help="a folder or a URL for the results")
    add(
        "--devices",
        metavar="FILE",
        help="a device file, or one of the bundled a100, v100, t4, server or laptop",
    )
    add(
        "--tags",
        metavar="TAG,...",
        action="extend",
        default=[],
        type=_values.names,
        help="the tags of the SavedModel graph to use (default: serve)",
    )
    add(
        "--feed",
        metavar="TENSOR",
        action="append",
        default=[],
        help="an input tensor; the nodes that compute it are left out (default: the signature's)",
    )
    add(
        "--fetch",
        metavar="TENSOR",
        action="append",
        default=[],
        help="an output tensor (default: the signature's, train_op, or the graph's last nodes)",
    )
    add(
        "--input_shape",
        metavar="NAME=DIMS",
        action="append",
        default=[],
        type=_values.named_shape,
        help="the shape of an input, as in images=8,224,224,3",
    )


def devices_from(arguments: argparse.Namespace) -> Sequence["Device"]:
    from xfleet.graph import ONE_CPU, read_devices

    return read_devices(arguments.devices) if arguments.devices else ONE_CPU


def run_command(
    arguments: argparse.Namespace, command: "ModelCommand", *, needs_tensorflow: bool = False
) -> list["ModelEntry"]:
    quiet_beam()
    from xfleet import UsageError
    from xfleet.pipelines import Job, run_on_models

    if not arguments.inputs:
        raise UsageError("name at least one MODEL")
    job = Job(arguments.inputs, arguments.output)
    return run_on_models(job, command, arguments.beam_args, needs_tensorflow=needs_tensorflow)


def written(
    arguments: argparse.Namespace, entries: Sequence["ModelEntry"], name: str
) -> Iterator[tuple[str, bytes]]:
    """One of the files of each model that has it."""
    folder = folder_at(arguments, arguments.output)
    return (
        (e.run, folder.read(f"{e.run}/{name}")) for e in entries if f"{e.run}/{name}" in e.files
    )


def print_summaries(
    arguments: argparse.Namespace, entries: Sequence["ModelEntry"], name: str
) -> None:
    for model, summary in written(arguments, entries, name):
        say(f"{arguments.output.rstrip('/')}/{model}\n{summary.decode()}", sys.stdout)


def conclude(entries: Sequence["ModelEntry"]) -> int:
    for entry in entries:
        for warning in entry.warnings:
            say(f"Warning: {entry.run}: {warning}")
        if entry.reason:
            outcome = "Rejected" if entry.status == "rejected" else "Incomplete"
            say(f"{outcome}: {entry.path}: {entry.reason}")
    return Exit.BAD_INPUT if any(entry.reason for entry in entries) else Exit.DONE
