"""Reduces a host's matrices of ops by steps to what the analyses need, so that they stay small."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.measures._cells import keep_what_is_waited_for
from xfleet.measures._intervals import Rows
from xfleet.measures.ops._classify import OTHER_OPS, Op, Role
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import outliers, trusted_steps
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.xspace import Mask, Times

NOT_RUN = -1
ON_THE_HOST = "(host)"  # In place of a module.


class OpsByStep(NamedTuple):
    """One kind of step on one plane: a row for each op, and a column for each step."""

    plane: str
    ops: tuple[Op, ...]
    steps: Times
    self_ps: Times
    exposed_ps: Times


class WorkerSteps(NamedTuple):
    """The steps of that kind on one worker."""

    number: Times
    period_ps: Times
    tokens: Times
    is_complete: Mask


class OpSums(NamedTuple):
    """For each op of a host, in one kind of step. The totals are over the trusted steps."""

    ops: list[Op]
    self_ps: Times  # On its workers.
    exposed_ps: Times
    usual_ps: Times  # Exposed, in the steps that are no outliers.
    hidden_ps: Times  # On all its planes: the self time that is not exposed.
    by_step: Times
    """Exposed time in each step of the workers, or `NOT_RUN`, on the plane that the step waits for.

    That is the slowest one. For a collective it is the quickest, since the rest only wait.
    """


def ops_by_step(plane: str, times: PlaneTimes, kind: str) -> OpsByStep:
    steps, ops = times.steps, times.plane_ops.ops
    (columns,) = np.nonzero(steps.name == kind)
    every_own, every_exposed = times.by_step(slice(None))
    own = every_own.take(columns, axis=1)
    exposed = own if every_exposed is every_own else every_exposed.take(columns, axis=1)
    if columns[0] == 0:
        fill_first_gap([own, exposed], own.any(axis=1) & ~times.ran_in_step[:, :-1].any(axis=1))
    rows = (*map(ops.__getitem__, times.detailed.tolist()), OTHER_OPS)
    return OpsByStep(plane, rows, steps.numbers()[columns], own, exposed)


def fill_first_gap(matrices: Iterable[Times], in_gaps: Mask | np.bool_) -> None:
    """The gap before the first step is not recorded, so the ops of gaps get their median there."""
    for matrix in matrices:
        if matrix.shape[1] > 1 and in_gaps.any():
            matrix[in_gaps, 0] = np.median(matrix[in_gaps, 1:], axis=1)


def on_the_host(op: Op) -> Op:
    """PyTorch's op takes time on the host to launch its kernels, which is not theirs."""
    return op._replace(module=ON_THE_HOST, role=Role.HOST)


class _Layout(NamedTuple):
    """The ops of some planes, each once."""

    ops: tuple[Op, ...] = ()
    on_devices: frozenset[tuple[str | None, str]] = frozenset()  # PyTorch's.


@lru_cache(4)  # The devices and hosts of a job mostly run the same ops.
def _with_plane(
    layout: _Layout, own: tuple[Op, ...], is_device: bool
) -> tuple[_Layout, Rows, Mask]:
    """Also returns the row of each of that plane's ops, and whether it is a collective."""
    ops, on_devices = [*layout.ops], layout.on_devices
    if is_device:
        on_devices |= {op[:2] for op in own if op.category == names.PYTORCH_OP}
    else:
        own = tuple(on_the_host(op) if op[:2] in on_devices else op for op in own)
    row_of = {op[:2]: row for row, op in enumerate(ops)}
    for op in own:
        if row_of.setdefault(op[:2], len(ops)) == len(ops):
            ops.append(op)
    rows = [row_of[op[:2]] for op in own]
    is_collective = np.array([ops[row].role for row in rows], object) == Role.COLLECTIVE
    return _Layout(tuple(ops), on_devices), np.array(rows, np.intp), is_collective


def sum_ops(planes: Iterable[OpsByStep], workers: Mapping[str, WorkerSteps]) -> OpSums:
    """`workers` are by the names of their planes, which must come before the other planes."""
    is_complete = [worker.is_complete for worker in workers.values()]
    trusted = dict(zip(workers, trusted_steps(is_complete), strict=True))
    steps = np.unique(np.concatenate([worker.number for worker in workers.values()]))
    trusted_anywhere = np.concatenate([workers[name].number[trusted[name]] for name in workers])

    layout, described = _Layout(), None
    totals, by_step = np.zeros((0, 4), np.int64), np.zeros((0, len(steps)), np.int64)
    for plane in planes:
        if (own := (plane.ops, plane.plane.startswith(names.DEVICE_PLANE))) != described:
            described, (layout, rows, is_collective) = own, _with_plane(layout, *own)
        if added := len(layout.ops) - len(totals):
            totals = np.vstack([totals, np.zeros((added, 4), np.int64)])
            by_step.resize((len(layout.ops), len(steps)), refcheck=False)  # Which needs no copy.
            by_step[-added:] = NOT_RUN

        if plane.exposed_ps is not plane.self_ps:
            is_trusted = np.isin(plane.steps, trusted_anywhere)
            totals[rows, 3] += plane.self_ps @ is_trusted - plane.exposed_ps @ is_trusted
        if (worker := workers.get(plane.plane)) and trusted[plane.plane].any():
            numbers, periods, tokens = (each[trusted[plane.plane]] for each in worker[:3])
            is_trusted = np.isin(plane.steps, numbers)
            is_usual = np.isin(plane.steps, numbers[~outliers(periods, tokens)])
            totals[rows, 0] += plane.self_ps @ is_trusted
            totals[rows, 1] += plane.exposed_ps @ is_trusted
            totals[rows, 2] += plane.exposed_ps @ is_usual

        columns = np.where(np.isin(plane.steps, steps), np.searchsorted(steps, plane.steps), -1)
        keep_what_is_waited_for(by_step, rows, columns, is_collective.view(np.uint8), *plane[3:])
        del plane  # Before the next one's matrices are made.

    (ran,) = np.nonzero((by_step != NOT_RUN).any(axis=1))
    self_ps, exposed_ps, usual_ps, hidden_ps = np.ascontiguousarray(totals[ran].T)
    ops = [layout.ops[at] for at in ran.tolist()]
    return OpSums(ops, self_ps, exposed_ps, usual_ps, hidden_ps, by_step[ran])


def as_cells(by_step: NDArray[np.integer]) -> pa.Array:
    """Each row as bytes, which Parquet reads and writes far faster than lists."""
    row = pa.binary(by_step.shape[1] * by_step.itemsize)
    return pa.Array.from_buffers(row, len(by_step), [None, pa.py_buffer(by_step)]).cast(pa.binary())


def read_by_step(cells: pa.ChunkedArray) -> Times:
    rows = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    _, offsets, data = rows.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[rows.offset, rows.offset + len(rows)]]
    return np.frombuffer(memoryview(data)[first:last].toreadonly(), np.int64).reshape(len(rows), -1)
