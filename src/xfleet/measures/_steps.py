"""When each step began and ended, on each device of a host."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.measures._activity import Activity
from xfleet.measures._classify import Role, is_marker
from xfleet.xspace._clock import MAX_PS
from xfleet.xspace._model import Plane, Times

MARKERS = "markers"
EXECUTIONS = "module executions"
_NO_NUMBER = np.iinfo(np.int64).min
_NONE = np.empty(0, np.int64)


class Steps(NamedTuple):
    """In time order, and never overlapping."""

    number: Times
    start: Times
    end: Times
    source: str

    @classmethod
    def of(cls, start: Times, end: Times, number: Times | None, source: str) -> "Steps":
        order = np.lexsort((-end, start))
        latest = np.maximum.accumulate(end[order])
        # A step inside another is the same one, marked again.
        order = order[np.diff(latest, prepend=-1) > 0]
        start, end = start[order], end[order]
        start[1:] = np.maximum(start[1:], end[:-1])
        if number is None or _NO_NUMBER in number or len(np.unique(number[order])) < len(order):
            return cls(np.arange(len(order)), start, end, source)
        return cls(number[order], start, end, source)

    def lasting_until(self, end: Times) -> "Steps":
        """No step ends earlier than it did. One that ends later puts off the start of the next."""
        end = np.maximum.accumulate(np.maximum(self.end, end))
        return self._replace(start=np.maximum(self.start, np.append(0, end[:-1])), end=end)

    @property
    def edges(self) -> Times:
        """What happens between two steps prepares for the second, and is counted with it."""
        return np.concatenate([self.start[:1], self.end])


NO_STEPS = Steps(_NONE, _NONE, _NONE, MARKERS)


class _Markers(NamedTuple):
    steps: Steps
    number_of_group: dict[int, int]


def find_steps(activities: Sequence[Activity]) -> list[Steps]:
    """The steps of each plane."""
    hosts = [activity.plane for activity in activities if not activity.is_device]
    markers = next(filter(None, map(_markers, hosts)), None)
    launches = _launches(hosts, markers.steps) if markers else None

    def of_plane(activity: Activity) -> Steps:
        if activity.is_device and (steps := _step_line(activity.plane, markers)):
            return steps
        if markers is None:
            return _executions(activity)
        if activity.has_kernels and launches:
            return _as_executed(markers.steps, launches, activity)
        return markers.steps if activity.is_device else _as_dispatched(markers.steps, activity)

    found = [of_plane(activity) for activity in activities]
    if markers is None:  # The host's work is then told apart by the steps of its devices.
        devices = [steps for steps, a in zip(found, activities, strict=True) if a.is_device]
        if len((most := max(devices, key=lambda s: len(s.number), default=NO_STEPS)).number):
            return [
                steps if a.is_device else most for steps, a in zip(found, activities, strict=True)
            ]
    return found


def _spans(plane: Plane, rows: NDArray[np.intp]) -> tuple[Times, Times]:
    return plane.start_ps[rows], plane.start_ps[rows] + plane.duration_ps[rows]


def _longest_running(plane: Plane, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Those of some events whose name has the most time: `train`, not `eval`."""
    names = [re.sub(r" \d+$", "", kind.name) for kind in plane.kinds]
    name = np.unique(np.array(names, object), return_inverse=True)[1][plane.kind[rows]]
    chosen: NDArray[np.intp] = rows[name == np.bincount(name, plane.duration_ps[rows]).argmax()]
    return chosen


def _markers(host: Plane) -> _Markers | None:
    numbered = np.array(["step_num" in kind.signature.stats for kind in host.kinds], bool)
    marking = numbered if numbered.any() else np.array([*map(is_marker, host.kinds)], bool)
    if not marking.any():
        return None
    rows = _longest_running(host, np.flatnonzero(marking[host.kind]))
    number = host.integers("step_num", rows, _NO_NUMBER)
    groups = dict(zip(host.integers("group_id", rows).tolist(), number.tolist(), strict=True))
    groups.pop(-1, None)
    return _Markers(Steps.of(*_spans(host, rows), number, MARKERS), groups)


def _rows_of_line(plane: Plane, name: str) -> NDArray[np.intp]:
    lines = (line.rows for line in plane.lines if line.name == name)
    return np.concatenate([_NONE, *(np.arange(rows.start, rows.stop) for rows in lines)])


def _step_line(device: Plane, markers: _Markers | None) -> Steps | None:
    rows = _rows_of_line(device, "Steps")
    if not len(rows):
        return None
    number = device.integers("step_num", rows, _NO_NUMBER)
    if _NO_NUMBER in number and markers:
        # A group id means something only within this file.
        groups = device.integers("group_id", rows).tolist()
        number = np.array([markers.number_of_group.get(group, _NO_NUMBER) for group in groups])
        if _NO_NUMBER in number and len(rows) == len(markers.steps.number):
            number[np.argsort(device.start_ps[rows])] = markers.steps.number
    if _NO_NUMBER in number:
        names = (str(kind.label("step_name") or kind.name) for kind in device.kinds)
        named = [re.search(r"(?<!\d)\d{1,18}$", name) for name in names]
        number = np.array([int(n[0]) if n else _NO_NUMBER for n in named])[device.kind[rows]]
    return Steps.of(*_spans(device, rows), number, MARKERS)


class _Launches(NamedTuple):
    correlation_id: Times  # Sorted.
    step: Times  # An index of the host's steps.


def _launches(hosts: Sequence[Plane], steps: Steps) -> _Launches | None:
    for host in hosts:
        launching = np.array(["correlation_id" in k.signature.stats for k in host.kinds], bool)
        if launching.any():
            rows = np.flatnonzero(launching[host.kind])
            step = np.searchsorted(steps.start, host.start_ps[rows], side="right") - 1
            inside = (step >= 0) & (host.start_ps[rows] < steps.end[step])
            ids = host.integers("correlation_id", rows[inside])
            order = np.argsort(ids, kind="stable")
            return _Launches(ids[order], step[inside][order]) if len(ids) else None
    return None


def _as_executed(steps: Steps, launches: _Launches, gpu: Activity) -> Steps:
    """A GPU lags its host: there, a step lasts until the kernels launched in it have ended."""
    rows = gpu.op_rows(np.ones(len(gpu.ops), bool))
    ids = gpu.plane.integers("correlation_id", rows)
    launch = np.searchsorted(launches.correlation_id, ids).clip(max=len(launches.step) - 1)
    known = (launches.correlation_id[launch] == ids) & (ids >= 0)
    end = steps.end.copy()
    np.maximum.at(end, launches.step[launch[known]], _spans(gpu.plane, rows[known])[1])
    return steps.lasting_until(end)


def _as_dispatched(steps: Steps, cpu: Activity) -> Steps:
    """JAX runs ahead of a CPU's ops too. Only their order tells which step dispatched them."""
    afterwards = cpu.op_of_kind[cpu.plane.kind[cpu.plane.start_ps > steps.end[-1]]]
    if not any(cpu.ops[op].module for op in set(afterwards.tolist()) - {-1}):
        return steps
    executions = _executions(cpu)
    each, left_over = divmod(len(executions.number), len(steps.number))
    if not each or left_over or (executions.start[::each] < steps.start).any():
        return steps
    return steps.lasting_until(executions.end[each - 1 :: each])


def _executions(activity: Activity) -> Steps:
    """Executions of the module that takes the most time, numbered from 0."""
    plane = activity.plane
    if len(rows := _rows_of_line(plane, "XLA Modules")):
        return Steps.of(*_spans(plane, _longest_running(plane, rows)), None, EXECUTIONS)
    if (module := _main_module(activity)) is None:
        return NO_STEPS
    rows = activity.op_rows(np.array([op.module == module for op in activity.ops], bool))
    if not len(rows):
        return NO_STEPS
    start, end = _spans(plane, rows)
    run_id = plane.integers("run_id", rows, _NO_NUMBER)
    if _NO_NUMBER in run_id:
        run = _runs_by_recurrence(start, plane.kind[rows])
    else:
        run = np.unique(run_id, return_inverse=True)[1]
    first, last = np.full(run.max() + 1, MAX_PS), np.zeros(run.max() + 1, np.int64)
    np.minimum.at(first, run, start)
    np.maximum.at(last, run, end)
    return Steps.of(first[first <= last], last[first <= last], None, EXECUTIONS)


def _main_module(activity: Activity) -> str | None:
    time_of_kind = activity.time_of_kind()
    time: Counter[str] = Counter()
    for index, total in zip(activity.op_of_kind.tolist(), time_of_kind.tolist(), strict=True):
        if index >= 0 and (op := activity.ops[index]).module and op.role != Role.WAIT:
            time[op.module] += total
    return time.most_common(1)[0][0] if time else None


def _runs_by_recurrence(start: Times, kind: NDArray[np.int32]) -> NDArray[np.intp]:
    """Kernels carry no run id. A module's first kernel comes round again with each execution."""
    counts = np.bincount(kind)
    executions = np.bincount(counts[counts > 0]).argmax()  # Most kernels run once in each.
    firsts = np.sort(start[kind == kind[start.argmin()]])
    return np.searchsorted(firsts[:: max(len(firsts) // executions, 1)], start, side="right") - 1
