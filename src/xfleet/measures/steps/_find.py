"""When each step began and ended, on each plane of one capture.

The signs, best first: a host's markers, its calls of TensorFlow's functions, a device's own line
of steps, and the executions of the main module.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import Intervals, Rows
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_kinds, rows_of_line
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import (
    EXECUTIONS,
    FUNCTION_CALLS,
    MARKERS,
    NO_NUMBER,
    NO_STEPS,
    TRAINING,
    Names,
    Steps,
    main_kind_among,
)
from xfleet.xspace import MAX_PS, Plane, Times

# Past these, the rarest kinds are left out.
_MOST_KINDS = 32
_MOST_TIMELINES = 4


def find_steps(planes: Sequence[PlaneOps]) -> list[list[Steps]]:
    """For each timeline, the steps of each plane. The first timeline has the main kind."""
    hosts = [plane_ops for plane_ops in planes if not plane_ops.is_device]
    found = ((host, find(host)) for find in (_marked_steps, _function_calls) for host in hosts)
    host, timelines = next((each for each in found if each[1]), (None, []))
    first = timelines[0] if timelines else None
    markers = first if first and first.source == MARKERS else None
    # A GPU's line has a step for each of TensorFlow's groups, and only from its first kernel.
    has_calls = bool(first and not markers and first.name[0] != names.TF_GRAPH_RUN)
    own = [
        _step_line(each, host, markers)
        if each.is_chip and not (has_calls and each.has_kernels)
        else None
        for each in planes
    ]
    if first is None or (any(own) and not (markers or has_calls)):
        return [_following_the_chips(planes, own)]
    others = (_following_the_host(planes, [None] * len(planes), steps) for steps in timelines[1:])
    return [_following_the_host(planes, own, first), *others]


def _following_the_host(
    planes: Sequence[PlaneOps], own: Sequence[Steps | None], of_host: Steps
) -> list[Steps]:
    """Each plane's own steps if it has them, and else the host's, as that plane lags them."""
    launches = _launches(planes, of_host)

    def follow(plane_ops: PlaneOps) -> Steps:
        if plane_ops.has_kernels and launches:
            return _as_executed(of_host, plane_ops, *launches)
        return of_host if plane_ops.is_device else _as_dispatched(of_host, plane_ops)

    return [steps or follow(plane_ops) for plane_ops, steps in zip(planes, own, strict=True)]


def _following_the_chips(planes: Sequence[PlaneOps], own: Sequence[Steps | None]) -> list[Steps]:
    chips = ((p, steps) for p, steps in zip(planes, own, strict=True) if p.is_chip)
    of_chips = {chip: steps or _executions(chip) for chip, steps in chips}
    # The work of the host and of helpers is then told apart by the steps of the chips.
    most = max(of_chips.values(), key=lambda steps: steps.size, default=NO_STEPS)
    return [of_chips.get(p) or (most if most.size else _executions(p)) for p in planes]


def _launches(planes: Sequence[PlaneOps], steps: Steps) -> tuple[Times, Rows] | None:
    """The sorted correlation ids of the launches inside the host's steps, and the step of each."""
    for host in (plane_ops.plane for plane_ops in planes if not plane_ops.is_device):
        launching = [names.is_launch(kind) for kind in host.kinds]
        if len(rows := rows_of_kinds(host, launching, host.lines)):
            step = np.searchsorted(steps.start, host.start_ps[rows], side="right") - 1
            inside = (step >= 0) & (host.start_ps[rows] < steps.end[step])
            ids = host.integers(names.CORRELATION_ID, rows[inside])
            order = np.argsort(ids, kind="stable")
            return (ids[order], step[inside][order]) if len(ids) else None
    return None


def _as_executed(steps: Steps, gpu: PlaneOps, launch_ids: Times, launched_in: Rows) -> Steps:
    """A GPU lags its host: there, a step lasts until the kernels launched in it have ended."""
    rows = gpu.op_rows(np.ones(len(gpu.ops), bool))
    ids = gpu.plane.integers(names.CORRELATION_ID, rows)
    launch = np.searchsorted(launch_ids, ids).clip(max=len(launched_in) - 1)
    known = (launch_ids[launch] == ids) & (ids >= 0)
    end = steps.end.copy()
    np.maximum.at(end, launched_in[launch[known]], gpu.spans(rows[known])[1])
    return steps.lasting_until(end)


def _as_dispatched(steps: Steps, cpu: PlaneOps) -> Steps:
    """JAX runs ahead of a CPU's ops too. Only their order tells which step dispatched them."""
    afterwards = cpu.op_of_kind[cpu.plane.kind[cpu.plane.start_ps > steps.end[-1]]]
    if not any(cpu.ops[op].module for op in set(afterwards.tolist()) - {-1}):
        return steps
    runs = _executions(cpu)
    if len(set(steps.name)) > 1:  # Each kind may have a program of its own.
        is_xla = np.array([bool(op.module) and op.role != Role.WAIT for op in cpu.ops], bool)
        runs = Steps.of("", None, *_runs_among(cpu, cpu.op_rows(is_xla)), runs.source)
    per_step, left_over = divmod(runs.size, steps.size)
    if not per_step or left_over or (runs.start[::per_step] < steps.start).any():
        return steps
    return steps.lasting_until(runs.end[per_step - 1 :: per_step])


def _marked_steps(host: PlaneOps) -> list[Steps]:
    """The first has the main kind. Kinds that overlap it, as `epoch` does `train`, follow."""
    rows = _marker_rows(host.plane)
    titles, (start, end) = _kind_names(host.plane, rows), host.spans(rows)
    numbers = host.plane.integers(names.STEP_NUMBER, rows, NO_NUMBER)
    kinds = []
    for name, _ in Counter(titles).most_common(_MOST_KINDS):
        chosen = titles == name
        kinds.append(Steps.of(name, numbers[chosen], start[chosen], end[chosen], MARKERS))
    main = main_kind_among(kinds)
    timelines: list[Steps] = []
    for kind in sorted(kinds, key=lambda kind: kind.name[0] != main):
        for index, timeline in enumerate(timelines):
            if not Intervals(timeline.start, timeline.end).within(kind.start, kind.end).any():
                timelines[index] = timeline.joined(kind)
                break
        else:
            timelines.append(kind)
    return timelines[:_MOST_TIMELINES]


def _marker_rows(host: Plane) -> Rows:
    chosen = [names.is_numbered_step(kind) for kind in host.kinds]
    if not any(chosen):
        chosen = [names.is_marker(kind) for kind in host.kinds]
    return rows_of_kinds(host, chosen, host.lines)


def _kind_names(plane: Plane, rows: Rows) -> Names:
    """What some steps are called, without their numbers. Empty for one that is only a number."""
    kinds, inverse = np.unique(plane.kind[rows], return_inverse=True)
    titles = [names.marker_name(plane.kinds[kind]) for kind in kinds]
    # `stage1` and `stage2` are two kinds if they recur, and else two steps of one.
    numbering = r"[ #_:-]*\d+$" if len(set(titles)) == len(rows) else r"(^|[ #])\d+$"
    return np.array([re.sub(numbering, "", name) for name in titles], object)[inverse]


def _function_calls(host: PlaneOps) -> list[Steps]:
    """The outermost calls of a `tf.function`, by the best sign of them that the profile has."""
    plane = host.plane
    lines = [line for line in plane.lines if not line.name.startswith(names.TF_DATA_THREAD)]
    for sign in (names.tf_python_call, names.tf_eager_call, names.tf_graph_run):
        name_of_kind: Sequence[str | None] = list(map(sign, plane.kinds))
        if len(rows := rows_of_kinds(plane, list(map(bool, name_of_kind)), lines)):
            titles = np.array(name_of_kind, object)[plane.kind[rows]]
            kept = np.isin(titles, [name for name, _ in Counter(titles).most_common(_MOST_KINDS)])
            start, end = host.spans(rows[kept])
            if sign is names.tf_graph_run:
                _extend_over_executors(host, rows[kept], end)
            return [Steps.of(titles[kept], None, start, end, FUNCTION_CALLS)]
    return []


def _extend_over_executors(host: PlaneOps, runs: Rows, end: Times) -> None:
    """`FunctionRun` only starts a graph. The work is in the executor's spans of the same id."""
    plane = host.plane
    is_executor = [kind.name == names.TF_EXECUTOR for kind in plane.kinds]
    rows = rows_of_kinds(plane, is_executor, plane.lines)
    ids = plane.integers(names.TF_RUN_ID, runs, -1)
    work_ids = plane.integers(names.TF_RUN_ID, rows, -2)
    order = np.argsort(ids)
    run = order[np.searchsorted(ids[order], work_ids).clip(max=len(ids) - 1)]
    is_known = ids[run] == work_ids
    np.maximum.at(end, run[is_known], host.spans(rows[is_known])[1])


def _step_line(device: PlaneOps, host: PlaneOps | None, marked: Steps | None) -> Steps | None:
    """The steps on a device's own line, under the names and numbers that its host gave them.

    `marked` has the steps of the host, if it has markers.
    """
    plane = device.plane
    if not len(rows := rows_of_line(plane, names.STEP_LINE)):
        return None
    rows = rows[np.argsort(plane.start_ps[rows], kind="stable")]
    start, end = plane.start_ps[rows], plane.start_ps[rows] + plane.duration_ps[rows]
    name, number = _kind_names(plane, rows), plane.integers(names.STEP_NUMBER, rows, NO_NUMBER)
    if host is None or marked is None:
        name = np.where(name == "", _module_names(plane, start, end), name)
        number = _numbers_in_names(plane, rows) if NO_NUMBER in number else number
        return Steps.of(name, number, start, end, MARKERS)

    marker = _markers_by_group(plane, rows, host.plane, marked)
    if (marker < 0).all() and len(rows) == marked.size:
        marker = np.arange(len(rows))
    if len(known := np.flatnonzero(marker >= 0)):
        # The capture may have begun or ended inside a marker, which is then not recorded.
        nearest = np.arange(len(rows)).clip(known[0], known[-1])
        beyond, marker = np.arange(len(rows)) - nearest, marker[nearest]
        kept = (marker >= 0) & ((abs(beyond) <= 1) | (not device.has_kernels))
        if NO_NUMBER in number:
            number = marked.marked_as[marker]
            number = np.where(number == NO_NUMBER, number, number + beyond)
    else:
        marker, kept = (np.searchsorted(marked.start, start, "right") - 1).clip(0), marker < 0
        number = _numbers_in_names(plane, rows) if NO_NUMBER in number else number
    name = np.where(name == "", marked.name[marker], name)
    if len(rows) == marked.size == 1:  # With no second step, only the marker shows the idle time.
        start, end = np.minimum(start, marked.start), np.maximum(end, marked.end)
    return Steps.of(name[kept], number[kept], start[kept], end[kept], MARKERS)


def _markers_by_group(device: Plane, rows: Rows, host: Plane, marked: Steps) -> Rows:
    """For each event, an index of the host's steps or -1. A group id holds within one file."""
    markers = _marker_rows(host)
    middle = host.start_ps[markers] + host.duration_ps[markers] // 2
    step = np.searchsorted(marked.end, middle, side="right")
    groups = host.integers(names.GROUP_ID, markers).tolist()
    of_group = dict(zip(groups, step.clip(max=marked.size - 1).tolist(), strict=True)) | {-1: -1}
    groups = device.integers(names.GROUP_ID, rows).tolist()
    return np.array([of_group.get(group, -1) for group in groups])


def _numbers_in_names(plane: Plane, rows: Rows) -> Times:
    kinds, inverse = np.unique(plane.kind[rows], return_inverse=True)
    titles = (str(plane.kinds[k].label(names.STEP_NAME) or plane.kinds[k].name) for k in kinds)
    found = [re.search(r"(?<!\d)\d{1,18}$", name) for name in titles]
    return np.array([int(each[0]) if each else NO_NUMBER for each in found])[inverse]


def _module_names(plane: Plane, start: Times, end: Times) -> Names:
    """With no markers, a TPU makes a step of each execution, of whatever program. Name it so."""
    titles = np.full(len(start), "step", object)
    rows = rows_of_line(plane, names.MODULE_LINE)
    rows = rows[np.argsort(plane.duration_ps[rows], kind="stable")]
    middle = plane.start_ps[rows] + plane.duration_ps[rows] // 2
    step = np.searchsorted(start, middle, side="right") - 1
    inside = (step >= 0) & (middle <= end[step])
    kinds, which = np.unique(plane.kind[rows[inside]], return_inverse=True)
    of_kind = [_kind_name(plane.kinds[kind].name) for kind in kinds]
    titles[step[inside]] = np.array(of_kind, object)[which]
    return titles


def _executions(plane_ops: PlaneOps) -> Steps:
    """Where nothing marks the steps, the executions of the main module stand in for them."""
    plane, time = plane_ops.plane, Counter[str]()
    if len(rows := rows_of_line(plane, names.MODULE_LINE)):
        totals = np.bincount(plane.kind[rows], plane.duration_ps[rows])
        for kind in np.flatnonzero(np.bincount(plane.kind[rows])):
            time[_program(plane.kinds[kind].name)] += totals[kind]
        module = _main_of(time)
        is_main = np.array([_program(kind.name) == module for kind in plane.kinds])
        rows = rows[is_main[plane.kind[rows]]]
        return Steps.of(_kind_name(module), None, *plane_ops.spans(rows), EXECUTIONS)

    for index, total in zip(plane_ops.op_of_kind, plane_ops.time_of_kind().tolist(), strict=True):
        if index >= 0 and (op := plane_ops.ops[index]).module and op.role != Role.WAIT:
            time[_program(op.module)] += total
    if not time:
        return NO_STEPS
    main = _main_of(time)
    start, end = np.hstack([*runs_by_module(plane_ops, main).values()])
    return Steps.of(_kind_name(main), None, start, end, EXECUTIONS)


def runs_by_module(plane_ops: PlaneOps, only: str | None = None) -> dict[str, tuple[Times, Times]]:
    """When each module's executions began and ended: of one program, or else of all."""
    modules = np.array([op.module for op in plane_ops.ops], object)
    chosen = (m for m in dict.fromkeys(modules) if m and only in (None, _program(m)))
    return {m: _runs_among(plane_ops, plane_ops.op_rows(modules == m)) for m in chosen}


def _runs_among(plane_ops: PlaneOps, rows: Rows) -> tuple[Times, Times]:
    """When each execution began and ended, given the events of its ops."""
    start, end = plane_ops.spans(rows)
    if not len(rows):
        return start, end
    run_id = plane_ops.plane.integers(names.RUN_ID, rows, NO_NUMBER)
    if NO_NUMBER in run_id:
        run = _runs_by_recurrence(start, plane_ops.plane.kind[rows])
    else:
        run = np.unique(run_id, return_inverse=True)[1]
    first, last = np.full(run.max() + 1, MAX_PS), np.zeros(run.max() + 1, np.int64)
    np.minimum.at(first, run, start)
    np.maximum.at(last, run, end)
    return first[first <= last], last[first <= last]


@lru_cache(1 << 12)
def _program(module: str) -> str:
    """A training step stays one when it is compiled anew. Two modules `jit_fn` may be unrelated."""
    return _kind_name(module) if TRAINING.search(module) else module


def _main_of(time: Counter[str]) -> str:
    """The one with the most time, but `jit_train` before a longer `jit_eval`."""
    least = thresholds.LEAST_TRAINING_MODULE_SHARE * time.total()
    return max(time, key=lambda m: (bool(TRAINING.search(m)) and time[m] > least, time[m]))


def _kind_name(module: str) -> str:
    return names.without_program_id(module) or "step"


def _runs_by_recurrence(start: Times, kind: NDArray[np.int32]) -> Rows:
    """Kernels carry no run id. A module's first kernel comes round again with each execution."""
    counts = np.bincount(kind)
    runs = np.bincount(counts[counts > 0]).argmax()  # Most kernels run once in each.
    firsts = np.sort(start[kind == kind[start.argmin()]])
    return np.searchsorted(firsts[:: max(len(firsts) // runs, 1)], start, side="right") - 1
