"""What is wrong with a profile, so that no verdict rests on it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet.measures._activities import Activity
from xfleet.measures._capture import Capture
from xfleet.measures._classify import Role, is_device, is_helper
from xfleet.measures._names import LOST_EVENTS
from xfleet.measures._plane_times import PlaneTimes
from xfleet.xspace import CLAMPED, Plane, Profile

RUNS_AHEAD = "runs most of its ops after its last step has ended"
OUTSIDE_STEPS = "for long before its first step or after its last, which no step time includes"
_STALLS = {Activity.CHECKPOINT: "saves a checkpoint", Activity.COMPILING: "compiles"}
_MOST_SILENT_STEPS = 0.25  # As a share. The host runs ahead, so it marks a few too many.


class Doubt(NamedTuple):
    problem: str
    """It follows the name of a host in a sentence."""
    is_grave: bool
    """Whether the host's times are to be left out of every verdict."""
    is_warning: bool = False
    """Whether only measuring shows it, so that the view `files` should have it too."""


NOT_MEASURED = Doubt("has too many planes to be measured", is_grave=True)


def find_doubts(profile: Profile, captures: Sequence[Capture]) -> list[Doubt]:
    doubts = [doubt for capture in captures for doubt in _of_capture(capture)]
    if any(w.startswith("profiler") and LOST_EVENTS.search(w) for w in profile.warnings) or any(
        map(_says_that_it_lost_events, profile.planes)
    ):
        doubts = [Doubt("lost events: the profiler dropped them", is_grave=True)]
    if CLAMPED in profile.warnings:
        doubts.append(Doubt("has impossible times, which were clamped", is_grave=True))
    if any(plane.unnamed_kinds for plane in profile.planes):
        doubts.append(Doubt("has too many names, so its shortest ops share one", is_grave=False))
    if profile.damage:
        doubts.append(Doubt("has a damaged file, so some planes may be missing", is_grave=False))
    return list(dict.fromkeys(doubts))


def _says_that_it_lost_events(plane: Plane) -> bool:
    return bool(plane.stats.get("dropped_traces")) or (
        is_device(plane) and "Trace Buffers Dropped" in plane.kinds.names
    )


def _of_capture(capture: Capture) -> Iterator[Doubt]:
    layer = capture.layers[0]
    has_chips = any(is_device(p) and not is_helper(p) for p in capture.all_planes.values())
    if has_chips and not any(worker.plane_ops.is_chip for worker in layer.workers.values()):
        hosts = (worker.plane_ops for worker in layer.workers.values())
        runs_xla = any(op.module for host in hosts for op in host.ops)
        yield Doubt("has devices, but no op was recorded on them", is_grave=not runs_xla)
    for name, times in layer.planes.items():
        if times.plane_ops.has_kernels and (wrong := len(times.plane_ops.corrections.rows)):
            problem = f"has impossible ends on {wrong:,} of the kernels of {name}"
            yield Doubt(f"{problem}, which count at their usual length", False, is_warning=True)
    for activity in capture.stalls_outside_steps:
        yield Doubt(f"{_STALLS[activity]} {OUTSIDE_STEPS}", is_grave=False)
    if layer.runs_ahead:
        yield Doubt(RUNS_AHEAD, is_grave=False)
    if any(map(_falls_silent, layer.workers.values())):
        yield Doubt("lost events: its devices fall silent while its steps go on", True, True)


def _falls_silent(worker: PlaneTimes) -> bool:
    if not worker.plane_ops.is_chip or not worker.steps.size:
        return False
    work = worker.exposed_by_slot[Role.COMPUTE] + worker.exposed_by_slot[Role.COLLECTIVE]
    last = np.flatnonzero(np.append(1, work))[-1] // 2  # How many steps began before it.
    names = worker.steps.name
    silent = np.isin(names[last:], list(set(names[:last]))).sum()
    return bool(silent > max(2, _MOST_SILENT_STEPS * len(names)))
