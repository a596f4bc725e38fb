"""Finds steps where nothing marks them, from work that repeats.

Layers repeat too. What tells steps from layers is the work that a pass does only once, and how it
ends: with a sync, or with a backward pass.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Intervals, Labelled, Rows
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import REPETITION, Steps
from xfleet.xspace import Mask, Times

_MOST_ANCHORS = 64


class _Work(NamedTuple):
    """Kernels in the order of their launches, with the syncs among them. Or a CPU's ops."""

    name: Rows  # A number for each name.
    start: Times  # On the host, if it shows them.
    end: Times
    time: Times  # That it computes for.
    is_sync: Mask
    is_backward: Mask

    def in_order(self) -> "_Work":
        order = np.argsort(self.start, kind="stable")
        return _Work._make(column[order] for column in self)


def repeating_steps(planes: Sequence[PlaneOps], launches: Launches) -> Steps | None:
    """They are at the times of the host. The longest stretch that repeats is taken for the step."""
    gpu = max(launches.on, key=lambda each: len(launches.on[each].rows), default=None)
    host = next((each for each in planes if not each.is_device), None)
    if gpu and gpu.with_role(Role.COMPUTE).any():
        work = _kernels(gpu, launches)
    elif host:
        work = _outermost_ops(host)
    else:
        return None
    counts = np.bincount(work.name)
    recurring = np.flatnonzero(counts >= thresholds.FEWEST_REPEATS)
    for anchor in recurring[np.argsort(counts[recurring], kind="stable")][:_MOST_ANCHORS]:
        edges = _edges(work, np.flatnonzero(work.name == anchor))
        if edges is not None and _are_steps(work, edges):
            return Steps.of(
                "step", None, work.start[edges[:-1]], work.end[edges[1:] - 1], REPETITION
            )
    return None


def _kernels(gpu: PlaneOps, launches: Launches) -> _Work:
    rows, call = launches.on[gpu]
    is_launched = call >= 0
    if is_launched.any():
        rows, call = rows[is_launched], call[is_launched]
    names_of_kinds = np.array([kind.name for kind in gpu.plane.kinds], object)
    name = np.unique(names_of_kinds, return_inverse=True)[1][gpu.plane.kind[rows]]
    start, end = gpu.spans(rows)
    computes = gpu.with_role(Role.COMPUTE)[gpu.op_of_kind[gpu.plane.kind[rows]]]
    no, time = np.zeros(len(rows), bool), (end - start) * computes
    if not (launches.host and is_launched.any()):
        return _Work(name, start, end, time, no, no).in_order()
    # PyTorch launches a backward pass from a thread of its own.
    thread = launches.host.plane.line_of(launches.rows)[call]
    is_backward = thread != thread[launches.start[call].argmin()]
    kernels = _Work(name, launches.start[call], launches.end[call], time, no, is_backward)
    kernels = _Work._make(column[np.argsort(start, kind="stable")] for column in kernels)
    calls = np.flatnonzero(launches.called(names.SYNC_CALL) & (launches.events == 0))
    zero = np.zeros(len(calls), np.int64)
    times = launches.start[calls], launches.end[calls]
    syncs = _Work(zero + len(names_of_kinds), *times, zero, zero == 0, zero != 0)
    return _Work._make(map(np.concatenate, zip(kernels, syncs, strict=True))).in_order()


def _outermost_ops(cpu: PlaneOps) -> _Work:
    rows = cpu.op_rows(cpu.with_role(Role.COMPUTE))
    line = cpu.main_line.rows if cpu.main_line else slice(0, 0)
    rows = rows[(rows >= line.start) & (rows < line.stop)]
    start, end, op = Labelled.outermost(*cpu.spans(rows), cpu.op_of_kind[cpu.plane.kind[rows]])
    backward = Intervals.of(*cpu.spans(cpu.rows_named(names.BACKWARD_SPAN.match)))
    is_backward = backward.within(start, end) > 0
    return _Work(op.astype(np.intp), start, end, end - start, np.zeros(len(op), bool), is_backward)


def _edges(work: _Work, anchors: Rows) -> Rows | None:
    """Where each repeat begins, and the last ends."""
    lengths = np.diff(anchors)
    if (usual := int(np.median(lengths))) < 2:
        return None
    # The profiler's stop adds a sync. A recording of whole steps begins where a step does.
    is_whole = anchors[0] + len(work.name) - anchors[-1] - usual in range(1 + work.is_sync[-1])
    lead = anchors[0] if is_whole else _after_longest_pause(work, anchors[anchors >= usual], usual)
    edges = np.append(anchors - lead, anchors[-1] - lead + usual)
    edges = edges[(edges >= 0) & (edges <= len(work.name))]
    inner = edges[(edges > 0) & (edges < len(work.name))]
    is_inside_a_graph = work.start[inner] == work.start[inner - 1]
    return None if len(edges) < 3 or is_inside_a_graph.any() else edges


def _after_longest_pause(work: _Work, anchors: Rows, length: int) -> int:
    """How far before an anchor the host usually goes longest without launching anything."""
    rows = anchors[:, None] - np.arange(length)
    pauses = np.median(work.start[rows] - work.start[rows - 1], axis=0)
    return int(pauses.argmax())


def _are_steps(work: _Work, edges: Rows) -> bool:
    first, last = edges[0], edges[-1]
    lengths, times = np.diff(edges), np.add.reduceat(work.time[:last], edges[:-1])
    is_alike = abs(lengths / np.median(lengths) - 1) <= thresholds.REPEAT_LENGTH_TOLERANCE
    if not 0 < times[is_alike].sum() >= thresholds.LEAST_UNMARKED_STEP_COVERAGE * work.time.sum():
        return False

    def mostly_have(chosen: Mask) -> bool:
        have = np.logical_or.reduceat(chosen[:last], edges[:-1])
        return bool(have.mean() >= thresholds.LEAST_UNMARKED_STEP_COVERAGE)

    if mostly_have(work.is_backward) and mostly_have(~work.is_backward & ~work.is_sync):
        return True
    # A single pass has an embedding before its layers, and a head after them.
    counts = np.bincount(work.name)[work.name]
    is_odd = (counts < thresholds.FEWEST_REPEATS) & ~work.is_sync
    odd_ends = int(is_odd[: edges[1]].any()) + int(is_odd[edges[-2] :].any())
    syncs, replays = mostly_have(work.is_sync), mostly_have(np.diff(work.start, prepend=-1) == 0)
    if np.median(counts) < thresholds.FEWEST_REPEATS * (len(edges) - 1):  # It has no layers inside.
        return syncs and not odd_ends
    is_whole = first == 0 and work.is_sync[last:].all()
    return odd_ends < 2 if syncs or replays else bool(is_whole and not odd_ends)
