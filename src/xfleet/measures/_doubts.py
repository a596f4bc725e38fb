"""What can be wrong with a profile, and the faults that show in its events before any is timed."""

import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Intervals
from xfleet.measures.ops._launches import NOT_RECORDED, Launches
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.words import code, listed
from xfleet.xspace import Mask


class Fault(StrEnum):
    LOST_EVENTS = "lost_events"
    NO_DEVICE_OPS = "no_device_ops"
    IMPOSSIBLE_ENDS = "impossible_ends"
    CLAMPED_TIMES = "clamped_times"
    TOO_MANY_NAMES = "too_many_names"
    NOT_MEASURED = "not_measured"
    DAMAGED_FILE = "damaged_file"
    RUNS_AHEAD = "runs_ahead"
    STALL_OUTSIDE_STEPS = "stall_outside_steps"
    LOST_KERNELS = "lost_kernels"
    GRAPH_CAPTURE = "graph_capture"
    UNMATCHED_CAPTURE = "unmatched_capture"
    WHOLE_GRAPHS = "whole_graphs"
    SIDE_PROCESS = "side_process"
    HIDDEN_WAITS = "hidden_waits"
    UNKNOWN_EVENTS = "unknown_events"
    MARKER_NOT_FOUND = "marker_not_found"


class Doubt(NamedTuple):
    """What is wrong with a profile, so that no verdict rests on it."""

    fault: Fault
    problem: str
    """It follows the name of a host in a sentence."""
    is_grave: bool = False
    """Whether the host's times are to be left out of every verdict."""
    is_warning: bool = False
    """Whether only measuring shows it, so that the view `files` should have it too."""


def doubts_of_launches(launches: Launches) -> Iterator[Doubt]:
    is_captured, is_kernel = _is_captured(launches), launches.called(names.KERNEL_LAUNCH)
    if (is_captured & is_kernel).sum() > (launches.events > 0).sum():
        problem = "records the capture of a graph, in which no kernel runs"
        yield Doubt(Fault.GRAPH_CAPTURE, problem, is_grave=True, is_warning=True)
        return
    if any(names.WHOLE_GRAPH.match(name) for gpu in launches.on for name in gpu.plane.kinds.names):
        problem = "shows each CUDA graph as one kernel, so any collective in it counts as compute"
        yield Doubt(Fault.WHOLE_GRAPHS, problem, is_warning=True)
    # Some profilers give a graph's kernels ids of their own.
    if any((launched.call == NOT_RECORDED).any() for launched in launches.on.values()):
        return
    is_graph, ran = launches.called(names.GRAPH_LAUNCH) & ~is_captured, launches.events > 0
    # The recording may end before the last ones run.
    is_due = launches.start <= launches.start[ran].max(initial=-1)
    if lost := int((is_graph & is_due & ~ran).sum()):
        is_grave = bool(lost > thresholds.MOST_LOST_GRAPH_LAUNCHES * is_graph.sum())
        problem = f"lacks the kernels of {lost:,} of its {is_graph.sum():,} graph launches"
        yield Doubt(Fault.LOST_KERNELS, problem, is_grave, is_warning=True)


def _is_captured(launches: Launches) -> Mask:
    """Which calls are made while a stream is captured into a graph."""
    begins = np.sort(launches.start[launches.called(names.BEGIN_CAPTURE)])
    ends = np.sort(launches.end[launches.called(names.END_CAPTURE)])
    following = np.searchsorted(ends, begins)
    is_ended = following < len(ends)
    captures = Intervals.of(begins[is_ended], ends[following[is_ended]])
    return captures.within(launches.start, launches.start + 1) > 0


def doubts_of_spans(planes: Sequence[PlaneOps], step_marker: str | None) -> Iterator[Doubt]:
    kinds = [kind for each in planes if not each.is_device for kind in each.plane.kinds]
    categories = {str(kind.constants.get(names.PYTORCH_CATEGORY, "")) for kind in kinds} - {""}
    if unknown := sorted(c for c in categories if not names.KNOWN_HOST_CATEGORY.fullmatch(c)):
        problem = f"has events of an unknown category ({listed([*map(code, unknown)])})"
        yield Doubt(
            Fault.UNKNOWN_EVENTS, f"{problem}, which may be a device's work", is_warning=True
        )
    if any(names.SIDE_PROCESS in each.plane.stats for each in planes):
        problem = "ran few kernels, or not while the busiest process of its file did"
        yield Doubt(Fault.SIDE_PROCESS, problem, is_grave=True)
    if any(kind.name == names.NVTX_XLA_MODULE for kind in kinds):
        problem = "does not show where JAX waits. A wait may pass for the host's own work"
        yield Doubt(Fault.HIDDEN_WAITS, f"{problem}, which understates the gain of faster kernels")
    if step_marker and kinds and not any(re.search(step_marker, kind.name) for kind in kinds):
        yield Doubt(
            Fault.MARKER_NOT_FOUND, "has no span that matches --step_marker", is_warning=True
        )
