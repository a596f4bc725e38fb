"""What the commands over models share."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from xfleet.cli._beam import quiet_beam
from xfleet.cli._console import Exit, say

if TYPE_CHECKING:
    from xfleet._ingest.models import Step
    from xfleet._store.catalog import Entry
    from xfleet.graph import Device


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
    add("--devices", metavar="FILE", help="device names and their properties (default: one CPU)")


def devices_from(arguments: argparse.Namespace) -> Sequence["Device"]:
    from xfleet.graph._devices import ONE_CPU, read_devices

    return read_devices(arguments.devices) if arguments.devices else ONE_CPU


def run_step(arguments: argparse.Namespace, step: "Step") -> list["Entry"]:
    quiet_beam()
    from xfleet import UsageError
    from xfleet.pipelines import Job
    from xfleet.pipelines._models import run_on_models

    if not arguments.inputs:
        raise UsageError("name at least one MODEL")
    return run_on_models(Job(arguments.inputs, arguments.output), step, arguments.beam_args)


def written(
    arguments: argparse.Namespace, entries: Sequence["Entry"], name: str
) -> Iterator[tuple[str, bytes]]:
    """One of the files of each model that was not rejected."""
    from xfleet._ingest.job import absolute
    from xfleet.transforms._buckets import open_folder

    folder = open_folder(absolute(arguments.output))
    return ((e.run, folder.read(f"{e.run}/{name}")) for e in entries if e.status != "rejected")


def print_summaries(arguments: argparse.Namespace, entries: Sequence["Entry"], name: str) -> None:
    for model, summary in written(arguments, entries, name):
        say(f"{arguments.output.rstrip('/')}/{model}\n{summary.decode()}", sys.stdout)


def conclude(entries: Sequence["Entry"]) -> int:
    from xfleet._ingest.models import source_of

    for entry in entries:
        for warning in entry.warnings:
            say(f"Warning: {entry.run}: {warning}")
        if entry.reason:
            say(f"Rejected: {source_of(entry)}: {entry.reason}")
    return Exit.BAD_INPUT if any(entry.reason for entry in entries) else Exit.DONE
