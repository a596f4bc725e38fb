"""Inline, place and optimise the functions of models, without TensorFlow."""

import argparse

from xfleet.cli._models import (
    add_model_arguments,
    conclude,
    devices_from,
    print_summaries,
    run_step,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("--function", metavar="NAME", action="append", help="or a signature (default: all those)")
    add("--device", metavar="NAME", help="the function's own (default: the first CPU)")
    add("--input_devices", metavar="NAME,...", action="append", help="one an argument, or for all")
    add("--no_soft_placement", action="store_true", help="a request that cannot be met is an error")
    add("--no_optimize", action="store_true", help="stop after placing")
    add("--dump_graphs", action="store_true", help="write the graph after each stage")


def execute(arguments: argparse.Namespace) -> int:
    from xfleet._ingest.transforming import SUMMARY, TransformStep
    from xfleet.graph import TransformOptions

    options = TransformOptions(
        functions=arguments.function or (),
        devices=devices_from(arguments),
        device=arguments.device,
        input_devices=[
            n.strip() for names in arguments.input_devices or [] for n in names.split(",")
        ],
        soft_placement=not arguments.no_soft_placement,
        optimize=not arguments.no_optimize,
    )
    entries = run_step(arguments, TransformStep(options, arguments.dump_graphs))
    print_summaries(arguments, entries, SUMMARY)
    return conclude(entries)
