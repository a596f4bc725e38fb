"""When each step began and ended, on each plane of one capture.

The signs, best first: a host's marks, its calls of TensorFlow's functions, a device's own line of
steps, the executions of the main module, and work that repeats.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures._search import counts_until
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_line
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps import _marked
from xfleet.measures.steps._marked import kind_names, marker_rows
from xfleet.measures.steps._optimizer import optimizer_steps
from xfleet.measures.steps._programs import by_program
from xfleet.measures.steps._repetition import repeating_steps
from xfleet.measures.steps._serving import serving_steps
from xfleet.measures.steps._steps import EXECUTIONS, MARKERS, NO_NUMBER, NO_STEPS, Names, Steps
from xfleet.xspace import MAX_PS, Plane, Times


def find_steps(
    planes: Sequence[PlaneOps], step_marker: str | None, launches: Launches | None = None
) -> list[list[Steps]]:
    """For each timeline, the steps of each plane. The first timeline has the main kind."""
    launches = launches or Launches(planes)
    hosts = [plane_ops for plane_ops in planes if not plane_ops.is_device]
    signs: list[Callable[[PlaneOps], list[Steps]]] = [
        partial(serving_steps, launches=launches),
        _marked.lightning_steps,
        _marked.numbered_steps,
        optimizer_steps,
        _marked.function_calls,
    ]
    if step_marker:
        signs.insert(0, partial(_marked.users_steps, pattern=step_marker))
    found = ((sign, host, sign(host)) for sign in signs for host in hosts)
    sign, host, timelines = next((each for each in found if each[2]), (None, None, []))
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
    if markers and sign is not _marked.numbered_steps:  # A device's line knows nothing of those.
        own = [_timed_as(markers, steps) for steps in own]
    if first is None or (any(own) and not (markers or has_calls)):
        inferred = _following_the_chips(planes, own)
        if any(steps.size for steps in inferred):
            return [inferred]
        if not (first := repeating_steps(planes, launches)):
            return [inferred]
    main = by_program(planes, _following_the_host(planes, own, first, launches))
    none = [None] * len(planes)
    return [main, *(_following_the_host(planes, none, steps, launches) for steps in timelines[1:])]


def _timed_as(marked: Steps, of_device: Steps | None) -> Steps | None:
    if of_device is None or of_device.size != marked.size:
        return None
    return marked._replace(start=of_device.start, end=of_device.end)


def _following_the_host(
    planes: Sequence[PlaneOps], own: Sequence[Steps | None], of_host: Steps, launches: Launches
) -> list[Steps]:
    """Each plane's own steps if it has them, and else the host's, as that plane lags them."""

    def follow(plane_ops: PlaneOps) -> Steps:
        if plane_ops.has_kernels:
            return _as_executed(of_host, plane_ops, launches)
        return of_host if plane_ops.is_device else _as_dispatched(of_host, plane_ops)

    return [steps or follow(plane_ops) for plane_ops, steps in zip(planes, own, strict=True)]


def _following_the_chips(planes: Sequence[PlaneOps], own: Sequence[Steps | None]) -> list[Steps]:
    chips = ((p, steps) for p, steps in zip(planes, own, strict=True) if p.is_chip)
    of_chips = {chip: steps or _executions(chip) for chip, steps in chips}
    # The work of the host and of helpers is then told apart by the steps of the chips.
    most = max(of_chips.values(), key=lambda steps: steps.size, default=NO_STEPS)
    return [of_chips.get(p) or (most if most.size else _executions(p)) for p in planes]


def _as_executed(steps: Steps, gpu: PlaneOps, launches: Launches) -> Steps:
    """A GPU lags its host: there, a step lasts until the kernels launched in it have ended."""
    rows, call = launches.on[gpu]
    rows, launched_at = rows[call >= 0], launches.start[call[call >= 0]]
    step = np.searchsorted(steps.start, launched_at, side="right") - 1
    inside = (step >= 0) & (launched_at < steps.end[step])
    end = steps.end.copy()
    np.maximum.at(end, step[inside], gpu.spans(rows[inside])[1])
    # Nor does the first begin before the GPU is through with what the job launched before it.
    first_kernel, earlier = gpu.spans(rows[inside])[0], gpu.spans(rows[step < 0])[1]
    free_at = min(earlier.max(initial=0), first_kernel.min()) if inside.any() else 0
    return steps.lasting_until(end, max(free_at, launches.backlog_end(gpu, int(steps.start[0]))))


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


def _step_line(device: PlaneOps, host: PlaneOps | None, marked: Steps | None) -> Steps | None:
    """The steps on a device's own line, under the names and numbers that its host gave them.

    `marked` has the steps of the host, if it has markers.
    """
    plane = device.plane
    if not len(rows := rows_of_line(plane, names.STEP_LINE)):
        return None
    rows = rows[np.argsort(plane.start_ps[rows], kind="stable")]
    start, end = plane.start_ps[rows], plane.start_ps[rows] + plane.duration_ps[rows]
    name, number = kind_names(plane, rows), plane.integers(names.STEP_NUMBER, rows, NO_NUMBER)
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
    markers = marker_rows(host)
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
    titles = np.array(["step"], object).repeat(len(start))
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

    for index, total in zip(plane_ops.op_of_kind, plane_ops.time_of_kind.tolist(), strict=True):
        if index >= 0 and (op := plane_ops.ops[index]).module and op.role != Role.WAIT:
            time[_program(op.module)] += total
    if not time:
        return NO_STEPS
    main = _main_of(time)
    start, end = np.hstack([*runs_by_module(plane_ops, main).values()])
    return Steps.of(_kind_name(main), None, start, end, EXECUTIONS)


def runs_by_module(plane_ops: PlaneOps, only: str | None = None) -> dict[str, tuple[Times, Times]]:
    """When each module's executions began and ended: of one program, or else of all."""
    runs = {}
    for module, ops in plane_ops.op_table.by_module.items():
        if only in (None, _program(module)):
            is_chosen = np.zeros(len(plane_ops.ops), bool)
            is_chosen[ops] = True
            runs[module] = _runs_among(plane_ops, plane_ops.op_rows(is_chosen))
    return runs


def _runs_among(plane_ops: PlaneOps, rows: Rows) -> tuple[Times, Times]:
    """When each execution began and ended, given the events of its ops."""
    start, end = plane_ops.spans(rows)
    if not len(rows):
        return start, end
    run_id = plane_ops.plane.integers(names.RUN_ID, rows, NO_NUMBER)
    if NO_NUMBER in run_id:
        run = _runs_by_recurrence(start, plane_ops.plane.kind[rows])
    else:
        # A thread runs many ops of one execution in a row, so there are far fewer ids to sort.
        opens = np.flatnonzero(np.append(True, run_id[1:] != run_id[:-1]))
        start, end = np.minimum.reduceat(start, opens), np.maximum.reduceat(end, opens)
        run = np.unique(run_id[opens], return_inverse=True)[1]
    first, last = np.full(run.max() + 1, MAX_PS), np.zeros(run.max() + 1, np.int64)
    np.minimum.at(first, run, start)
    np.maximum.at(last, run, end)
    return first[first <= last], last[first <= last]


@lru_cache(1 << 12)
def _program(module: str) -> str:
    """A training step stays one when it is compiled anew. Two modules `jit_fn` may be unrelated."""
    return _kind_name(module) if names.TRAINING.search(module) else module


def _main_of(time: Counter[str]) -> str:
    """The one with the most time, but `jit_train` before a longer `jit_eval`."""
    least = thresholds.LEAST_TRAINING_MODULE_SHARE * time.total()
    return max(time, key=lambda m: (bool(names.TRAINING.search(m)) and time[m] > least, time[m]))


def _kind_name(module: str) -> str:
    return names.without_program_id(module) or "step"


def _runs_by_recurrence(start: Times, kind: NDArray[np.int32]) -> Rows:
    """Kernels carry no run id. A module's first kernel comes round again with each execution."""
    counts = np.bincount(kind)
    runs = np.bincount(counts[counts > 0]).argmax()  # Most kernels run once in each.
    firsts = np.sort(start[kind == kind[start.argmin()]])
    return counts_until(firsts[:: max(len(firsts) // runs, 1)], start) - 1
