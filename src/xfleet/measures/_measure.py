"""Works out where a host's time went, and what is wrong with its profile."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from xfleet import heap, limits, thresholds
from xfleet.hlo import HloProtoMap
from xfleet.measures._devices import Peaks, describe_devices
from xfleet.measures._doubts import Doubt, Fault, doubts_of_launches, doubts_of_spans
from xfleet.measures._intervals import Intervals
from xfleet.measures._pytorch import PyTorchCapture
from xfleet.measures.calls._graphs import FindCaptures
from xfleet.measures.dependencies._build import driving, step_graphs
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_line
from xfleet.measures.ops._pools import Pools, pooled
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._find import find_steps
from xfleet.measures.steps._launching import launches_in
from xfleet.measures.steps._steps import (
    MARKERS,
    NO_STEPS,
    WHOLE_CAPTURE,
    Steps,
    main_kind_among,
    outliers,
)
from xfleet.measures.time._activities import Activity, Timeline, host_timeline, idle_time
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.xspace import CLAMPED, MAX_PS, Plane, Profile, Times, captures_in

_LARGE_PLANE_EVENTS = 750_000
_STALLS = {Activity.CHECKPOINT: "saves a checkpoint", Activity.COMPILING: "compiles"}


class Measures:
    """All that the tables of a profile are built from."""

    def __init__(
        self,
        profile: Profile,
        peaks: Sequence[Peaks] = (),
        find_captures: FindCaptures | None = None,
    ) -> None:
        """`peaks` are from a device file, and win over what the profile says.

        `find_captures` is called only if the profile replays graphs.
        """
        self.profile = profile
        self.modules = HloProtoMap()
        self.modules.add_profile(profile)
        is_left_out = why_not_measured(profile) is not None
        captures = [] if is_left_out else named_captures(profile)
        self.captures = [
            Capture(planes, self.modules, profile.step_marker, peaks, find_captures)
            for planes in captures
        ]
        self.layers = [layer for capture in self.captures for layer in capture.layers]
        self.planes = {n: t for each in self.captures for n, t in each.main.planes.items()}
        self.devices = {d.device: d for each in self.captures for d in each.devices}
        self.calls = {n: calls for each in self.captures for n, calls in each.calls.items()}
        self.pools = {n: pools for each in self.captures for n, pools in each.pools.items()}
        self.memory = {
            n: peak
            for each in self.captures
            for n, peak in each.memory.items()
            if n in self.devices
        }
        doubts = [_NOT_MEASURED] if is_left_out else _doubts_of_profile(profile, self.captures)
        self.doubts = list(dict.fromkeys(doubts))

    def release_memory(self) -> None:
        """Between two of its tables, if it is large enough for that to be worth the time."""
        _release_memory(times.plane_ops for times in self.planes.values())


class Layer:
    """The times of every plane, cut by one timeline of steps."""

    def __init__(
        self,
        planes: Mapping[str, PlaneOps],
        steps: Sequence[Steps],
        host: Timeline,
        launches: Launches,
    ) -> None:
        self.planes = dict(zip(planes, map(_add_up, planes.values(), steps), strict=True))
        chips = {name: times for name, times in self.planes.items() if _is_working(times)}
        hosts = {name: t for name, t in self.planes.items() if not t.plane_ops.is_device}
        self.workers = chips or hosts  # With no accelerator, the host runs the ops.
        self.with_steps = {name: w for name, w in self.workers.items() if w.steps.size}
        self.main_kind = main_kind_among(worker.steps for worker in self.workers.values())
        busy = Intervals.union(worker.busy for worker in self.workers.values())
        self.idle = {
            name: idle_time(w, host, busy, launches) for name, w in self.with_steps.items()
        }
        self.runs_ahead = any(map(_ends_after_its_steps, self.with_steps.values()))
        self.whole_capture = _whole_capture(self, busy)
        # Nor does the host hold anything up while work from before the recording runs.
        behind = [w.steps.start[0] for w in self.with_steps.values() if len(w.plane_ops.backlog)]
        if behind:
            busy = Intervals.union([busy, Intervals.of(np.array([0]), np.array([max(behind)]))])
        for name, times in self.planes.items():
            times.hide_behind(busy, is_worker=name in self.workers)
            times.busy = Intervals.union([])  # It can be as large as the events.


class Capture:
    """One XSpace. A file usually holds just one."""

    def __init__(
        self,
        planes: Mapping[str, Plane],
        modules: HloProtoMap,
        step_marker: str | None,
        peaks: Sequence[Peaks],
        find_captures: FindCaptures | None,
    ) -> None:
        """`planes` go by the names that they have in the tables."""
        planes, self.pools = with_pools(planes, step_marker)
        pytorch = PyTorchCapture(planes, find_captures)
        self.planes, ops = pytorch.planes, plane_ops_of(pytorch.planes, modules)
        every, launches = [*ops.values()], Launches([*ops.values()])
        timelines = find_steps(every, step_marker, launches)
        hosts = (plane_ops for plane_ops in every if not plane_ops.is_device)
        host = max(hosts, key=lambda host: len(host.plane), default=None)
        hosts_steps = timelines[0][every.index(host)] if host else NO_STEPS
        timeline = host_timeline(host, every, launches, hosts_steps)
        _release_memory(every)
        self.layers = [Layer(ops, steps, timeline, launches) for steps in timelines]
        self.main = self.layers[0]  # Which has the main kind of step.
        self.stalls_outside_steps = _stalls_outside(self.main, timeline)
        self.launches_by_kind = [*launches_in(hosts_steps, host, launches)]
        if whole := self.main.whole_capture:
            self.launches_by_kind += launches_in(whole, host, launches)
            steps = [whole] * len(every)
            self.layers.append(Layer(ops, steps, timeline, launches))
        self.doubts = [*doubts_of_launches(launches), *doubts_of_spans(every, step_marker)]
        self.doubts += pytorch.doubts
        workers, self.memory = self.main.workers, pytorch.memory(ops)
        self.calls = dict(pytorch.calls(ops, workers, launches, peaks))
        del pytorch
        _release_memory(every)
        self.devices = [
            *describe_devices(self.planes, self.main.planes, workers, peaks, self.memory)
        ]
        own_calls = next((c for name, c in self.calls.items() if ops[name] is host), None)
        driver = driving(host, timeline, launches, own_calls)
        self.graphs = [
            graph
            for layer in self.layers
            for graph in step_graphs(layer.planes, layer.with_steps, driver, launches, self.calls)
        ]
        del timeline, launches, driver
        _release_memory(ops.values())


def with_pools(
    planes: Mapping[str, Plane], step_marker: str | None
) -> tuple[dict[str, Plane], dict[str, Pools]]:
    found = {name: pooled(plane, step_marker) for name, plane in planes.items()}
    pools = {name: pools for name, (_, pools) in found.items() if pools}
    return {name: plane for name, (plane, _) in found.items()}, pools


def plane_ops_of(planes: Mapping[str, Plane], modules: HloProtoMap) -> dict[str, PlaneOps]:
    """The ops of each plane that has events."""
    filled = {name: plane for name, plane in planes.items() if len(plane)}
    horizon = MAX_PS
    if any(map(names.is_device, filled.values())):
        # No kernel outlasts the last event's start by as much again as the capture has lasted.
        horizon = 2 * max(int(plane.start_ps.max()) for plane in filled.values())
    devices = {n: PlaneOps(p, modules, horizon) for n, p in filled.items() if names.is_device(p)}
    do_work = any(each.is_chip and each.with_role(Role.COMPUTE).any() for each in devices.values())
    return {n: devices.get(n) or PlaneOps(p, modules, horizon, do_work) for n, p in filled.items()}


def _add_up(plane_ops: PlaneOps, steps: Steps) -> PlaneTimes:
    times = PlaneTimes(plane_ops, steps)
    _release_memory([plane_ops])
    return times


def _release_memory(planes: Iterable[PlaneOps]) -> None:
    if any(len(each.plane) > _LARGE_PLANE_EVENTS for each in planes):
        heap.release()


def _is_working(times: PlaneTimes) -> bool:
    """A chip that was only copied to, or used only before the steps, takes no part in the job."""
    if not times.plane_ops.is_chip:
        return False
    if not times.steps.size:
        return bool(times.self_ps[times.plane_ops.with_role(Role.COMPUTE, Role.COLLECTIVE)].any())
    has_step_line = len(rows_of_line(times.plane_ops.plane, names.STEP_LINE)) > 0
    return has_step_line or bool(times.work_by_slot.any())


def _ends_after_its_steps(worker: PlaneTimes) -> bool:
    """Whether more of its ops run after its marked steps than in them."""
    if worker.steps.source != MARKERS:
        return False
    after = worker.busy.within(worker.steps.end[-1:], np.array([MAX_PS]))
    return bool(after[0] > worker.busy_by_slot.sum())


def _stalls_outside(layer: Layer, host: Timeline) -> list[Activity]:
    """What the host does for long before the first step or after the last, in no step's period."""
    if not (timelines := [worker.steps for worker in layer.with_steps.values()]):
        return []
    first, last = min(s.start[0] for s in timelines), max(s.end[-1] for s in timelines)
    edges = np.array([0, first, last, MAX_PS])
    least = thresholds.STALL_OUTSIDE_STEPS_SHARE * (last - first)
    return [each for each in _STALLS if host.spans_of(each).between(edges)[::2].sum() > least]


def _whole_capture(layer: Layer, busy: Intervals) -> Steps | None:
    """One step from the first op to the last, if the steps leave out most of what happened."""
    if not len(busy.start):
        return None
    whole = Steps.of(WHOLE_CAPTURE, None, busy.start[:1], busy.end[-1:], WHOLE_CAPTURE)
    if not (workers := layer.with_steps.values()):
        return whole
    if names.TRAINING.search(layer.main_kind or ""):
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
        ops = plane_ops_of(with_pools(planes, profile.step_marker)[0], HloProtoMap())
        for steps in find_steps([*ops.values()], profile.step_marker)[0]:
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
    """The planes of each capture, by the names that they have in the tables."""
    planes = sorted(profile.planes, key=lambda plane: not len(plane))
    name_of = dict(zip(planes, device_names(planes), strict=True))
    return [{name_of[plane]: plane for plane in each} for each in captures_in(profile.planes)]


def why_not_measured(profile: Profile) -> str | None:
    """If it is past the limit on planes. Its tables then have only its modules."""
    size = sum(len(plane.data) for plane in profile.planes)
    most = limits.MEASURED_PLANES + size // limits.BYTES_A_PLANE
    if (planes := sum(len(plane) > 0 for plane in profile.planes)) <= most:
        return None
    return f"it has {planes:,} planes with events, and the limit for a file of its size is {most:,}"


def stalled_steps(measures: Measures, neighbours: int = 0) -> Iterator[tuple[int, int]]:
    """When each outlier runs, with the gaps around it and so many steps on either side."""
    for steps in (
        worker.steps for layer in measures.layers for worker in layer.with_steps.values()
    ):
        periods, origins = steps.periods, steps.origins
        next_starts = np.append(steps.start[1:], steps.end[-1:])
        for _, rows in steps.by_kind():
            for row in rows[outliers(periods[rows], steps.tokens[rows])]:
                first, last = max(row - neighbours, 0), min(row + neighbours, steps.size - 1)
                yield int(origins[first]), int(next_starts[last])


_NOT_MEASURED = Doubt(Fault.NOT_MEASURED, "has too many planes to be measured", is_grave=True)


def _doubts_of_profile(profile: Profile, captures: Sequence[Capture]) -> Iterator[Doubt]:
    warnings = profile.warnings
    is_warned = any(w.startswith("profiler") and names.LOST_EVENTS.search(w) for w in warnings)
    if is_warned or any(map(names.has_dropped_events, profile.planes)):
        yield Doubt(Fault.LOST_EVENTS, "lost events: the profiler dropped them", is_grave=True)
    else:
        yield from (doubt for capture in captures for doubt in _doubts_of_capture(capture))
    if CLAMPED in warnings:
        yield Doubt(Fault.CLAMPED_TIMES, "has impossible times, which were clamped", is_grave=True)
    if any(plane.unnamed_kinds for plane in profile.planes):
        yield Doubt(Fault.TOO_MANY_NAMES, "has too many names, so its shortest ops share one")
    if profile.damage:
        yield Doubt(Fault.DAMAGED_FILE, "has a damaged file, so some planes may be missing")


def _doubts_of_capture(capture: Capture) -> Iterator[Doubt]:
    yield from capture.doubts
    if members := sum(pools.is_member.sum() for pools in capture.pools.values()):
        problem = f"has {members:,} op names that differ only in an id, and are analysed without it"
        yield Doubt(Fault.TOO_MANY_NAMES, problem, is_warning=True)
    workers = [worker.plane_ops for worker in capture.main.workers.values()]
    has_chips = any(names.is_chip(plane.name) for plane in capture.planes.values())
    if has_chips and not any(w.is_chip for w in workers):
        runs_xla = any(host.runs_xla for host in workers)
        problem = "has devices, but no op was recorded on them"
        yield Doubt(Fault.NO_DEVICE_OPS, problem, is_grave=not runs_xla)
    for name, times in capture.main.planes.items():
        if times.plane_ops.has_kernels and (wrong := len(times.plane_ops.corrections.rows)):
            problem = f"has impossible ends on {wrong:,} of the kernels of {name}"
            problem += ", which count at their usual length"
            yield Doubt(Fault.IMPOSSIBLE_ENDS, problem, is_warning=True)
    for activity in capture.stalls_outside_steps:
        when = "for long before its first step or after its last, which no step time includes"
        yield Doubt(Fault.STALL_OUTSIDE_STEPS, f"{_STALLS[activity]} {when}")
    if capture.main.runs_ahead:
        yield Doubt(Fault.RUNS_AHEAD, "runs most of its ops after its last step has ended")
    if any(w.plane_ops.is_chip and _falls_silent(w) for w in capture.main.with_steps.values()):
        problem = "lost events: its devices fall silent while its steps go on"
        yield Doubt(Fault.LOST_EVENTS, problem, is_grave=True, is_warning=True)


def _falls_silent(worker: PlaneTimes) -> bool:
    last = np.flatnonzero(np.append(1, worker.work_by_slot))[-1] // 2  # Steps begun by its last op.
    kinds = worker.steps.name
    silent = np.isin(kinds[last:], list(set(kinds[:last]))).sum()
    allowed = max(thresholds.SILENT_STEPS_ALLOWED, thresholds.MOST_SILENT_STEP_SHARE * len(kinds))
    return bool(silent > allowed)
