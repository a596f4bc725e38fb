"""The flags of the main job."""

import argparse
from typing import TYPE_CHECKING, Any

from xfleet import UsageError
from xfleet.cli import _values

if TYPE_CHECKING:
    from xfleet.inputs import Job


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="*", default=[], help="files, folders, globs or URLs")
    add("--output", metavar="DIR", required=True, help="a folder or a URL for the results")

    add("--no_report", action="store_true", help="do not write report.html")
    add("--events", action="store_true", help="also write every event to a table")
    add(
        "--tag",
        metavar="KEY=VALUE",
        type=_values.tag,
        action="append",
        default=[],
        help="label the runs, as in commit=a1b2; runs with the same job=NAME are compared",
    )
    add_reading_arguments(parser)

    add = parser.add_argument_group("traces").add_argument
    add(
        "--trace_format",
        type=str.lower,
        choices=["json", "perfetto", "proto", "none"],
        default="json",
        help="json (default) matches TensorFlow's converter; perfetto adds tracks and flow arrows, "
        "and shows every event; proto is TensorFlow's Trace message",
    )
    add(
        "--max_events",
        metavar="N",
        type=_values.count,
        default=1_000_000,
        help="the most events in one trace; 0 keeps all (default: 1000000)",
    )
    add(
        "--trim",
        type=str.lower,
        choices=["earliest", "longest", "split"],
        default="earliest",
        help="over --max_events, keep the earliest (default) or longest events, or split the trace",
    )
    add(
        "--planes",
        metavar="all|tensorflow|GLOB",
        default="all",
        help="the planes to keep: all with events (default), TensorFlow's choice, or by name",
    )
    add(
        "--time_window",
        metavar="FROM:TO",
        type=_values.time_window,
        default=(None, None),
        help="only events that overlap this window, as in 1.5s:2s or 300ms:",
    )
    add(
        "--steps",
        metavar="FIRST:LAST",
        type=_values.step_ranges,
        default=(),
        help="only events in these steps, as in 105:110 or 100,107",
    )
    add(
        "--spread_overlaps",
        action="store_true",
        help="move events that partly overlap, which Perfetto dropped before v57, to extra threads",
    )


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading profiles").add_argument
    add(
        "--name_pattern",
        metavar="REGEX",
        help="take names from the groups `run` and `host` of this regex, searched for in each path",
    )
    add(
        "--step_marker",
        metavar="REGEX",
        help="the spans whose names have this regex are the steps; its group `kind` names the kind",
    )
    add(
        "--devices",
        metavar="FILE",
        help="a device file with peak FLOP/s and bandwidth, for profiles that lack them",
    )
    add(
        "--merge_runs_within",
        metavar="SECONDS",
        type=_values.number,
        help="treat sibling folders whose timestamps are this close as one run",
    )


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as arguments of a `Job`."""
    names = "name_pattern", "step_marker", "devices", "merge_runs_within"
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if device_file := options.pop("devices", None):
        from xfleet.graph import read_devices

        options["devices"] = read_devices(device_file)
    return options


def job_from(arguments: argparse.Namespace) -> "Job":
    from xfleet.inputs import Job
    from xfleet.trace import TraceOptions

    if not arguments.inputs:
        raise UsageError("name at least one INPUT")
    traces = None
    if arguments.trace_format != "none":
        traces = TraceOptions(
            format=arguments.trace_format,
            planes=arguments.planes,
            max_events=arguments.max_events,
            trim=arguments.trim,
            window_ps=arguments.time_window,
            steps=arguments.steps,
            spread_overlaps=arguments.spread_overlaps,
        )
    return Job(
        arguments.inputs,
        arguments.output,
        traces=traces,
        events=arguments.events,
        tags=dict(arguments.tag),
        **reading_options(arguments),
    )
