"""Works out where the time of one capture went."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from xfleet import thresholds
from xfleet.hlo import HloProtoMap
from xfleet.measures._intervals import Intervals
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_line
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._find import find_steps
from xfleet.measures.steps._steps import MARKERS, TRAINING, WHOLE_CAPTURE, Steps, main_kind_among
from xfleet.measures.time._activities import (
    NOTHING_TRACED,
    Activity,
    Timeline,
    host_timeline,
    idle_by_slot,
)
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.xspace import MAX_PS, Plane, Profile, Times, captures_in

_LARGE_PLANE_EVENTS = 750_000


class Layer:
    """The times of every plane, cut by one timeline of steps."""

    def __init__(
        self, planes: Mapping[str, PlaneOps], steps: Sequence[Steps], host: Timeline
    ) -> None:
        self.planes = dict(zip(planes, map(_add_up, planes.values(), steps), strict=True))
        chips = {name: times for name, times in self.planes.items() if _is_working(times)}
        hosts = {name: t for name, t in self.planes.items() if not t.plane_ops.is_device}
        self.workers = chips or hosts  # With no accelerator, the host runs the ops.
        self.main_kind = main_kind_among([worker.steps for worker in self.workers.values()])
        busy = Intervals.union(worker.busy for worker in self.workers.values())
        self.idle = {
            name: idle_by_slot(worker, host, busy)
            for name, worker in self.workers.items()
            if worker.steps.size
        }
        self.runs_ahead = any(map(_ends_after_its_steps, self.workers.values()))
        self.whole_capture = _whole_capture(self, busy)
        for times in self.planes.values():
            times.hide_behind(busy)
            times.busy = Intervals.union([])  # It can be as large as the events.


class Capture:
    """One XSpace. A file usually holds just one."""

    def __init__(self, planes: Mapping[str, Plane], modules: HloProtoMap) -> None:
        """`planes` go by the names that they have in the tables."""
        self.all_planes = planes
        self.planes = plane_ops_of(planes, modules)
        hosts = (plane_ops for plane_ops in self.planes.values() if not plane_ops.is_device)
        host = max(hosts, key=lambda host: len(host.plane), default=None)
        timeline = host_timeline(host) if host else NOTHING_TRACED
        _release_memory(self.planes.values())
        self.layers = [
            Layer(self.planes, steps, timeline) for steps in find_steps([*self.planes.values()])
        ]
        self.main_kind = self.layers[0].main_kind
        self.stalls_outside_steps = _stalls_outside(self.layers[0], timeline)
        if whole := self.layers[0].whole_capture:
            self.layers.append(Layer(self.planes, [whole] * len(self.planes), timeline))
        del timeline
        _release_memory(self.planes.values())


def plane_ops_of(planes: Mapping[str, Plane], modules: HloProtoMap) -> dict[str, PlaneOps]:
    """For those that have events."""
    filled = {name: plane for name, plane in planes.items() if len(plane)}
    horizon = MAX_PS
    if any(map(names.is_device, filled.values())):
        # No kernel outlasts the last event's start by as much again as the capture has lasted.
        horizon = 2 * max(int(plane.start_ps.max()) for plane in filled.values())
    return {name: PlaneOps(plane, modules, horizon) for name, plane in filled.items()}


def _add_up(plane_ops: PlaneOps, steps: Steps) -> PlaneTimes:
    times = PlaneTimes(plane_ops, steps)
    _release_memory([plane_ops])
    return times


def _release_memory(planes: Iterable[PlaneOps]) -> None:
    if any(len(each.plane) > _LARGE_PLANE_EVENTS for each in planes):
        pa.system_memory_pool().release_unused()  # malloc keeps the gaps that NumPy left.


def _is_working(times: PlaneTimes) -> bool:
    """A chip that was only copied to, or used only before the steps, takes no part in the job."""
    if not times.plane_ops.is_chip:
        return False
    if not times.steps.size:
        return bool(times.self_ps[times.plane_ops.with_role(Role.COMPUTE, Role.COLLECTIVE)].any())
    work = times.exposed_by_slot[Role.COMPUTE] + times.exposed_by_slot[Role.COLLECTIVE]
    return bool(work.any() or len(rows_of_line(times.plane_ops.plane, names.STEP_LINE)))


def _ends_after_its_steps(worker: PlaneTimes) -> bool:
    """Whether more of its ops run after its marked steps than in them."""
    if not worker.steps.size or worker.steps.source != MARKERS:
        return False
    after = worker.busy.within(worker.steps.end[-1:], np.array([MAX_PS]))
    return bool(after[0] > worker.busy_by_slot.sum())


def _stalls_outside(layer: Layer, host: Timeline) -> list[Activity]:
    """What the host does for long before the first step or after the last, in no step's period."""
    timelines = [worker.steps for worker in layer.workers.values() if worker.steps.size]
    if not timelines:
        return []
    first, last = min(s.start[0] for s in timelines), max(s.end[-1] for s in timelines)
    edges = np.array([0, first, last, MAX_PS])
    least = thresholds.STALL_OUTSIDE_STEPS_SHARE * (last - first)
    stalls = (Activity.CHECKPOINT, Activity.COMPILING)
    return [each for each in stalls if host.spans_of(each).between(edges)[::2].sum() > least]


def _whole_capture(layer: Layer, busy: Intervals) -> Steps | None:
    """One step from the first op to the last, if the steps leave out most of what happened."""
    if not len(busy.start):
        return None
    whole = Steps.of(WHOLE_CAPTURE, None, busy.start[:1], busy.end[-1:], WHOLE_CAPTURE)
    workers = [worker for worker in layer.workers.values() if worker.steps.size]
    if not workers:
        return whole
    if TRAINING.search(layer.main_kind or ""):
        return None
    steps = max((worker.steps for worker in workers), key=lambda steps: steps.size)
    if steps.size == 1 and 2 * (steps.end - steps.start)[0] < (whole.end - whole.start)[0]:
        return whole
    inside = sum(w.steps.over_periods(w.busy_by_slot).sum() for w in workers)
    total = sum(np.sum(worker.busy.end - worker.busy.start) for worker in workers)
    is_sparse = inside < thresholds.LEAST_UNMARKED_STEP_COVERAGE * total
    return whole if steps.source != MARKERS and is_sparse else None


def steps_of(profile: Profile) -> list[tuple[Times, Times, Times]]:
    """The numbers, starts and ends of the main kind of step, on each plane that has events."""
    found = []
    for planes in named_captures(profile):
        timelines = find_steps([*plane_ops_of(planes, HloProtoMap()).values()])[0]
        for steps in timelines:
            rows = np.flatnonzero(steps.name == main_kind_among([steps]))
            found.append((steps.numbers()[rows], steps.start[rows], steps.end[rows]))
    return found


def device_names(planes: Sequence[Plane]) -> list[str]:
    """The planes' names, with `#2` and so on after one that repeats."""
    unique: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for plane in planes:
        name = plane.name
        while name in unique:
            repeats[plane.name] = repeats.get(plane.name, 1) + 1
            name = f"{plane.name}#{repeats[plane.name]}"
        unique[name] = None
    return list(unique)


def named_captures(profile: Profile) -> list[dict[str, Plane]]:
    """The planes of each, by the names that they have in the tables."""
    planes = sorted(profile.planes, key=lambda plane: not len(plane))
    name_of = dict(zip(planes, device_names(planes), strict=True))
    return [{name_of[plane]: plane for plane in each} for each in captures_in(profile.planes)]
