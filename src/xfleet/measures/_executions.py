"""Where nothing marks the steps, the executions of the main module stand in for them."""

from collections import Counter
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from xfleet.measures._classify import Role, without_program_id
from xfleet.measures._plane_ops import PlaneOps, rows_of_line
from xfleet.measures._stamps import Rows
from xfleet.measures._steps import EXECUTIONS, NO_NUMBER, NO_STEPS, TRAINING, Steps
from xfleet.xspace import MAX_PS, Times

_LEAST_SHARE_OF_TRAINING = 0.1


def executions(plane_ops: PlaneOps) -> Steps:
    plane, time = plane_ops.plane, Counter[str]()
    if len(rows := rows_of_line(plane, "XLA Modules")):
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
    modules = np.array([op.module for op in plane_ops.ops], object)
    runs = [
        runs_among(plane_ops, plane_ops.op_rows(modules == module))
        for module in dict.fromkeys(modules)
        if module and _program(module) == main
    ]
    start, end = np.hstack(runs)
    return Steps.of(_kind_name(main), None, start, end, EXECUTIONS)


def runs_among(plane_ops: PlaneOps, rows: Rows) -> tuple[Times, Times]:
    """When each execution began and ended, given the events of its ops."""
    start, end = plane_ops.spans(rows)
    if not len(rows):
        return start, end
    run_id = plane_ops.plane.integers("run_id", rows, NO_NUMBER)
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
    least = _LEAST_SHARE_OF_TRAINING * time.total()
    return max(time, key=lambda m: (bool(TRAINING.search(m)) and time[m] > least, time[m]))


def _kind_name(module: str) -> str:
    return without_program_id(module) or "step"


def _runs_by_recurrence(start: Times, kind: NDArray[np.int32]) -> Rows:
    """Kernels carry no run id. A module's first kernel comes round again with each execution."""
    counts = np.bincount(kind)
    runs = np.bincount(counts[counts > 0]).argmax()  # Most kernels run once in each.
    firsts = np.sort(start[kind == kind[start.argmin()]])
    return np.searchsorted(firsts[:: max(len(firsts) // runs, 1)], start, side="right") - 1
