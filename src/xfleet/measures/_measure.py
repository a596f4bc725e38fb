"""One host's measures, with its outlier steps and what is wrong with its profile."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from xfleet import limits, thresholds
from xfleet.hlo import HloProtoMap
from xfleet.measures._capture import Capture, named_captures
from xfleet.measures._devices import Peaks, describe_devices
from xfleet.measures.ops._classify import Role
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import outliers
from xfleet.measures.time._activities import Activity
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.xspace import CLAMPED, Profile

_STALLS = {Activity.CHECKPOINT: "saves a checkpoint", Activity.COMPILING: "compiles"}


class Measures:
    """All that the tables of a profile are built from."""

    def __init__(self, profile: Profile, peaks: Sequence[Peaks] = ()) -> None:
        """`peaks` are from a device file, and win over what the profile says."""
        self.profile = profile
        self.modules = HloProtoMap()
        self.modules.add_profile(profile)
        is_left_out = why_not_measured(profile) is not None
        captures = [] if is_left_out else named_captures(profile)
        self.captures = [Capture(planes, self.modules) for planes in captures]
        self.planes = {n: t for each in self.captures for n, t in each.layers[0].planes.items()}
        self.devices = {
            device.device: device
            for each in self.captures
            for device in describe_devices(each, peaks)
        }
        self.doubts = [NOT_MEASURED] if is_left_out else _find_doubts(profile, self.captures)


def why_not_measured(profile: Profile) -> str | None:
    """If it is past the limit on planes. Its tables then have only its modules."""
    size = sum(len(plane.data) for plane in profile.planes)
    most = limits.MEASURED_PLANES + size // limits.BYTES_A_PLANE
    if (planes := sum(len(plane) > 0 for plane in profile.planes)) <= most:
        return None
    return f"it has {planes:,} planes with events, and the limit for a file of its size is {most:,}"


def stalled_steps(measures: Measures, neighbours: int = 0) -> Iterator[tuple[int, int]]:
    """When each outlier runs, with the gaps around it and so many steps on either side."""
    layers = (layer for capture in measures.captures for layer in capture.layers)
    for steps in (worker.steps for layer in layers for worker in layer.workers.values()):
        if not steps.size:
            continue
        periods, origins = steps.periods, steps.origins
        next_starts = np.append(steps.start[1:], steps.end[-1:])
        for _, rows in steps.by_kind():
            for row in rows[outliers(periods[rows])]:
                first, last = max(row - neighbours, 0), min(row + neighbours, steps.size - 1)
                yield int(origins[first]), int(next_starts[last])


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


class Doubt(NamedTuple):
    """What is wrong with a profile, so that no verdict rests on it."""

    fault: Fault
    problem: str
    """It follows the name of a host in a sentence."""
    is_grave: bool
    """Whether the host's times are to be left out of every verdict."""
    is_warning: bool = False
    """Whether only measuring shows it, so that the view `files` should have it too."""


NOT_MEASURED = Doubt(Fault.NOT_MEASURED, "has too many planes to be measured", is_grave=True)


def _find_doubts(profile: Profile, captures: Sequence[Capture]) -> list[Doubt]:
    doubts = [doubt for capture in captures for doubt in _of_capture(capture)]
    warnings = profile.warnings
    is_warned = any(w.startswith("profiler") and names.LOST_EVENTS.search(w) for w in warnings)
    if is_warned or any(map(names.has_dropped_events, profile.planes)):
        doubts = [Doubt(Fault.LOST_EVENTS, "lost events: the profiler dropped them", is_grave=True)]
    if CLAMPED in profile.warnings:
        doubts.append(
            Doubt(Fault.CLAMPED_TIMES, "has impossible times, which were clamped", is_grave=True)
        )
    if any(plane.unnamed_kinds for plane in profile.planes):
        doubts.append(
            Doubt(
                Fault.TOO_MANY_NAMES,
                "has too many names, so its shortest ops share one",
                is_grave=False,
            )
        )
    if profile.damage:
        doubts.append(
            Doubt(
                Fault.DAMAGED_FILE,
                "has a damaged file, so some planes may be missing",
                is_grave=False,
            )
        )
    return list(dict.fromkeys(doubts))


def _of_capture(capture: Capture) -> Iterator[Doubt]:
    layer = capture.layers[0]
    has_chips = any(map(names.is_chip, capture.all_planes.values()))
    if has_chips and not any(worker.plane_ops.is_chip for worker in layer.workers.values()):
        hosts = (worker.plane_ops for worker in layer.workers.values())
        runs_xla = any(op.module for host in hosts for op in host.ops)
        yield Doubt(
            Fault.NO_DEVICE_OPS,
            "has devices, but no op was recorded on them",
            is_grave=not runs_xla,
        )
    for name, times in layer.planes.items():
        if times.plane_ops.has_kernels and (wrong := len(times.plane_ops.corrections.rows)):
            problem = f"has impossible ends on {wrong:,} of the kernels of {name}"
            yield Doubt(
                Fault.IMPOSSIBLE_ENDS,
                f"{problem}, which count at their usual length",
                False,
                is_warning=True,
            )
    for activity in capture.stalls_outside_steps:
        when = "for long before its first step or after its last, which no step time includes"
        yield Doubt(Fault.STALL_OUTSIDE_STEPS, f"{_STALLS[activity]} {when}", is_grave=False)
    if layer.runs_ahead:
        yield Doubt(
            Fault.RUNS_AHEAD, "runs most of its ops after its last step has ended", is_grave=False
        )
    if any(map(_falls_silent, layer.workers.values())):
        yield Doubt(
            Fault.LOST_EVENTS,
            "lost events: its devices fall silent while its steps go on",
            True,
            True,
        )


def _falls_silent(worker: PlaneTimes) -> bool:
    if not worker.plane_ops.is_chip or not worker.steps.size:
        return False
    work = worker.exposed_by_slot[Role.COMPUTE] + worker.exposed_by_slot[Role.COLLECTIVE]
    last = np.flatnonzero(np.append(1, work))[-1] // 2  # How many steps began before it.
    kinds = worker.steps.name
    silent = np.isin(kinds[last:], list(set(kinds[:last]))).sum()
    allowed = max(thresholds.SILENT_STEPS_ALLOWED, thresholds.MOST_SILENT_STEP_SHARE * len(kinds))
    return bool(silent > allowed)
