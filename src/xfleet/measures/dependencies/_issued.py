"""What runs beside the host's thread, and when that thread set it going."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Intervals, Labelled, Rows, distinct_times
from xfleet.measures._search import counts_until
from xfleet.measures.calls._plane_calls import PlaneCalls
from xfleet.measures.dependencies._graph import Builder, Work
from xfleet.measures.dependencies._thread import Host, Thread, as_called, cut, op_work
from xfleet.measures.ops._classify import BUSY_ROLES, Role
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps, innermost, rows_of_kinds, rows_of_line
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._find import runs_by_module
from xfleet.xspace import MAX_PS, PS_PER_MS, Mask, Times, distinct_rows

UNLAUNCHED = -1  # The profile does not show that the thread launched it.


class Ops(NamedTuple):
    """Kernels, a host's collectives, or executions of programs. By stream, and then by time."""

    stream: Rows
    start: Times
    end: Times
    launched: Times  # When the thread was through with its launch.
    is_first: Mask  # Of those that one call launched.
    is_last: Mask  # Its end is one that the thread may be waiting for.
    is_collective: Mask
    is_kernel: Mask
    row: Rows  # Its event, or -1.
    call: Rows  # Into the host's `Launches`, or -1.

    @classmethod
    def of(cls, start: Times, end: Times, launched: Times, **known: Rows | Mask) -> "Ops":
        size = len(start)
        yes, nothing = np.ones(size, bool), np.full(size, -1)
        ops = cls(nothing + 1, start, end, launched, yes, yes, ~yes, ~yes, nothing, nothing)
        ops = ops._replace(**known)  # type: ignore[arg-type]
        return ops.take(np.lexsort((ops.start, ops.stream)))

    @classmethod
    def joined(cls, parts: Sequence["Ops"]) -> "Ops":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Rows | Mask) -> "Ops":
        return Ops._make(column[rows] for column in self)

    @property
    def follows(self) -> Mask:
        """Whether the one before it is on its stream."""
        follows: Mask = self.stream == np.append(-1, self.stream)[:-1]
        return follows

    @property
    def issued(self) -> Times:
        """With no launch to go by, that is when it began."""
        return np.where(self.launched == UNLAUNCHED, self.start, self.launched)

    def steps_among(self, edges: Times) -> Rows:
        """By their ends. But a host's step does not last until Gloo has noted a collective's."""
        is_hosts = self.is_collective & ~self.is_kernel
        return np.searchsorted(edges, np.where(is_hosts, self.start + 1, self.end)) - 1

    def streams(self) -> list[slice]:
        edges = [*np.flatnonzero(~self.follows).tolist(), len(self.stream)]
        return [*map(slice, edges[:-1], edges[1:])]


def issued_to(worker: PlaneOps, host: Host, launches: Launches) -> Ops:
    """Over the whole capture."""
    if worker.has_kernels:
        return _kernels(worker, host, launches)
    return _collectives(worker, host) if host.calls else _executions(worker, host)


def _kernels(gpu: PlaneOps, host: Host, launches: Launches) -> Ops:
    rows, call = launches.on[gpu]
    (start, end), stream = gpu.spans(rows), gpu.plane.line_of(rows)
    # A loader's thread copies whenever it likes.
    is_driven = np.zeros(len(launches.rows) + 1, bool)
    for thread in host.threads if launches.host is host.plane_ops else ():
        is_driven[slice(*np.searchsorted(launches.rows, [thread.rows.start, thread.rows.stop]))] = 1
    call = np.where(is_driven[call.clip(-1)], call, -1)
    began = np.full(len(is_driven), MAX_PS)
    np.minimum.at(began, call, start)
    launched = np.where(call < 0, UNLAUNCHED, np.minimum(np.append(launches.end, 0), began)[call])
    is_collective = gpu.with_role(Role.COLLECTIVE)[gpu.op_of_kind[gpu.plane.kind[rows]]]
    facts = {
        "is_first": start == began[call],
        "is_collective": is_collective,
        "is_kernel": np.ones(len(rows), bool),
        "row": rows,
        "call": call,
    }
    ops = Ops.of(start, end, launched, stream=2 * stream, **facts)

    # A graph shows its branches on one stream. Its collectives must keep their own times.
    is_tangled = np.isin(ops.stream, ops.stream[ops.follows & (ops.start < np.roll(ops.end, 1))])
    if is_tangled.any():
        ops = ops._replace(stream=ops.stream + (is_tangled & ops.is_collective))
        ops = ops.take(np.lexsort((ops.start, ops.stream)))
        for on in (each for each in ops.streams() if not ops.is_collective[each].any()):
            ops.end[on] = np.maximum.accumulate(ops.end[on])
            ops.start[on][1:] = np.maximum(ops.start[on][1:], ops.end[on][:-1])
    is_queued_behind = np.roll(ops.follows, -1) & (np.roll(ops.issued, -1) <= ops.end)
    return ops._replace(is_last=~is_queued_behind)


def _collectives(cpu: PlaneOps, host: Host) -> Ops:
    """Gloo's, which have threads of their own."""
    rows = cpu.op_rows(cpu.with_role(Role.COLLECTIVE))
    start, end = cpu.spans(rows)
    order, launched = np.argsort(start, kind="stable"), np.empty_like(start)
    is_call = [bool(names.COLLECTIVE_CALL.match(kind.name)) for kind in cpu.plane.kinds]
    launched[order] = _launches_in_order(host, is_call, start[order], end[order], start[order])
    stream, is_collective = cpu.plane.line_of(rows), np.ones(len(rows), bool)
    ops = Ops.of(start, end, launched, stream=stream, is_collective=is_collective, row=rows)
    return ops.take(
        ~np.isin(ops.row, rows_of_kinds(cpu.plane, [True] * len(is_call), host.threads))
    )


def _executions(worker: PlaneOps, host: Host) -> Ops:
    if len(rows := rows_of_line(worker.plane, names.MODULE_LINE)):
        start, end = worker.spans(rows)
    else:
        start, end = np.hstack([np.empty((2, 0), np.int64), *runs_by_module(worker).values()])
    latest = _enqueued(worker, rows, host) if len(rows) else start
    order = np.argsort(start, kind="stable")
    start, end, latest = start[order], end[order], np.minimum(latest, start)[order]
    kinds = host.plane_ops.plane.kinds if host.plane_ops else []
    is_call = [bool(names.LAUNCHING_SPAN.search(kind.name)) for kind in kinds]
    return Ops.of(start, end, _launches_in_order(host, is_call, start, end, latest))


def _enqueued(chip: PlaneOps, executions: Rows, host: Host) -> Times:
    """When the host first names each one's `run_id`, or else when it began."""
    start: Times = chip.plane.start_ps[executions]
    if not host.plane_ops:
        return start
    plane = host.plane_ops.plane
    rows = rows_of_kinds(
        plane, [names.RUN_ID in k.signature.stats for k in plane.kinds], plane.lines
    )
    rows = rows[np.argsort(plane.start_ps[rows], kind="stable")]
    # Each chip counts its own runs, so the ids that join two events tell better.
    for of_host, of_chip in [(names.PRODUCER_ID, names.CONSUMER_ID), (names.RUN_ID, names.RUN_ID)]:
        ids, first = np.unique(plane.integers(of_host, rows, -1), return_index=True)
        wanted = chip.plane.integers(of_chip, executions, -2)
        if (is_known := np.isin(wanted, ids)).any():
            at = first[np.searchsorted(ids, wanted).clip(max=len(ids) - 1)]
            return np.where(is_known, plane.start_ps[rows[at]], start)
    return start


def _launches_in_order(
    host: Host, is_call: list[bool], start: Times, end: Times, latest: Times
) -> Times:
    """Each op gets the last call that began by its `latest`, and that no later op has."""
    if not (host.plane_ops and len(start) and any(is_call)):
        return np.full(len(start), UNLAUNCHED)
    rows = np.sort(rows_of_kinds(host.plane_ops.plane, is_call, host.threads))
    calls = Labelled.outermost(*host.plane_ops.spans(rows), rows)
    began, ended = np.append(calls.start, MAX_PS), np.append(calls.end, UNLAUNCHED)
    call = np.searchsorted(calls.start, latest, side="right") - 1
    # One that is waiting for room in the queue launches only afterwards.
    is_long = ended[call] - began[call] > thresholds.LONGEST_LAUNCH_DELAY_MS * PS_PER_MS
    free_at = np.append(0, end[:-1])
    is_queued = (began[call] < free_at) & (start - free_at < thresholds.TIME_SLICE_MS * PS_PER_MS)
    call -= is_long & (ended[call] > latest) & is_queued
    place = np.arange(len(call))
    call = np.minimum.accumulate((call - place)[::-1])[::-1] + place
    launched: Times = np.minimum(ended[call.clip(-1)], latest)
    return launched


class Described(NamedTuple):
    ops: Ops
    op: Rows  # For each piece of them.
    work: Rows
    ps: Times


def described(
    worker: PlaneOps,
    ops: Ops,
    edges: Times,
    calls: PlaneCalls | None,
    thread: Thread,
    graph: Builder,
) -> Described:
    """The ops of the steps between some `edges`, with what they consist of."""
    if not (worker.has_kernels or thread.host.calls):
        return _between_collectives(worker, ops, edges, thread, graph)
    kind, path = worker.plane.kind[ops.row], thread.path_at(ops.launched - 1)
    call = calls.of(ops.row) if calls else np.full(len(kind), -1)
    outer, outer_ops = thread.ops_around(ops.launched - 1)
    first, which = distinct_rows(kind, call, path, outer)

    def work(kind: int, call: int, path: int, outer: int) -> Work:
        op, kernel = worker.ops[worker.op_of_kind[kind]], worker.plane.kinds[kind].name
        return as_called(op_work(op, kernel, thread.paths[path]), calls, call, outer_ops[outer])

    works = map(work, *(column[first].tolist() for column in (kind, call, path, outer)))
    return Described(ops, np.arange(len(kind)), graph.numbers(works)[which], ops.end - ops.start)


def _between_collectives(
    worker: PlaneOps, executions: Ops, edges: Times, thread: Thread, graph: Builder
) -> Described:
    """A TPU, or a CPU's pool of threads, as one stream. Only a collective can wait on it."""
    working, collectives = _self_times(worker, int(edges[0]), int(edges[-1]))
    spans = [executions[1:3], working[:2], collectives[:2]]
    cover = Intervals.of(*np.hstack(spans).clip(edges[0], edges[-1]))
    cuts = distinct_times(edges, *cover, executions.start, executions.end, *collectives[:2])
    cuts = cuts[(cuts >= edges[0]) & (cuts <= edges[-1])]
    is_task = cover.between(cuts) > 0
    start, end = cuts[:-1][is_task], cuts[1:][is_task]
    execution = np.searchsorted(executions.start, start, side="right") - 1
    execution[np.append(np.maximum.accumulate(executions.end), 0)[execution] <= start] = -1
    launched = np.append(executions.launched, UNLAUNCHED)[execution]
    is_first, is_last = np.isin(start, executions.start), np.isin(end, executions.end)
    ops = Ops.of(start, end, launched, is_first=is_first, is_last=is_last)

    span, begin, length = cut(working.start.clip(edges[0]), working.end.clip(max=edges[-1]), cuts)
    task, ps = counts_until(start, begin) - 1, _shared_out(begin, length)
    rest = end - start - np.bincount(task, ps, len(start)).astype(np.int64)
    in_rest = Labelled.outermost(*collectives).at(end - 1, -1)
    task, op = (
        np.append(task, np.arange(len(start))),
        np.append(working.label[span], in_rest).astype(np.intp),
    )
    path = thread.path_at(launched - 1)[task]
    first, which = distinct_rows(op, path)
    work = thread.works_of(worker, op[first], path[first])[which]
    return Described(ops, task, work, np.append(ps, rest))


def _self_times(worker: PlaneOps, since: int, until: int) -> tuple[Labelled, Labelled]:
    """Of the ops that work, and the whole spans of the collectives. Both may overlap."""
    rows = worker.rows_between(since, until, worker.lines)
    op = worker.op_of_kind[worker.plane.kind[rows]]
    is_busy = np.append(worker.with_role(*BUSY_ROLES), False)[op]
    rows, op = rows[is_busy], op[is_busy]
    (start, end), is_collective = worker.spans(rows), worker.with_role(Role.COLLECTIVE)[op]
    lines = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(worker.plane.line_of(rows))) + 1)
    found = ((at, innermost(start[at], end[at])) for at in lines)
    begin, finish, event = np.hstack([(s.start, s.end, at[s.label]) for at, s in found])
    working = Labelled(begin, finish, op[event]).only(~is_collective[event] & (finish > since))
    collectives = Labelled(start, end, op).only(is_collective)
    if not worker.is_device and is_collective.any():  # One shows on each thread that it uses.
        of_ops = (
            (each, collectives.only(collectives.label == each))
            for each in np.unique(collectives.label)
        )
        joined = ((each, Intervals.of(own.start, own.end)) for each, own in of_ops)
        collectives = Labelled(
            *np.hstack([(*own, np.full(len(own.start), each)) for each, own in joined])
        )
    return working.only(working.start < until), collectives


def _shared_out(start: Times, length: Times) -> Times:
    """Ops that run side by side each get their share of the time."""
    if (start[1:] >= (start + length)[:-1]).all():
        return length
    times = np.append(start, start + length)
    order = np.argsort(times, kind="stable")
    running = np.cumsum(np.where(order < len(start), 1, -1))[:-1]
    clock = np.empty_like(times)
    clock[order] = np.append(0, np.cumsum(np.diff(times[order]) // running.clip(1)))
    return clock[len(start) :] - clock[: len(start)]
