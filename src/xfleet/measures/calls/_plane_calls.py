"""The work of one device, event by event, with the call that each event belongs to."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures._roofline import Floats, Rates, at_peak, math_code
from xfleet.measures.calls._formulas import (
    ELEMENTWISE_FAMILIES,
    MATRIX_FAMILIES,
    PAGED_ATTENTION,
    Family,
)
from xfleet.measures.calls._graphs import Replayed
from xfleet.measures.calls._host_calls import Call, Calls, HostCalls
from xfleet.measures.calls._places import Phase, Place
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._marks import DECODE
from xfleet.xspace import Kinds, Mask, Times, distinct_rows

T = TypeVar("T")

_FUSABLE = ELEMENTWISE_FAMILIES | {Family.NORM, Family.SOFTMAX}


class Amounts(NamedTuple, Generic[T]):
    """What some work adds up to. NaN is unknown, and so is any sum that has one."""

    executions: T
    total_ps: T
    self_ps: T
    flops: T
    bytes_accessed: T
    computing_ps: T
    """How long its FLOPs would take at the device's peak."""
    moving_ps: T
    """How long its bytes would."""
    least_ps: T
    """For each execution, the longer of those two."""
    fusable_ps: T
    """Its time in a row of elementwise ops."""
    layout_ps: T
    """Its time in kernels that only change a tensor's layout."""


def summed(amounts: Amounts[Floats], group: Rows, size: int) -> Amounts[Floats]:
    """By group. A group of -1 is left out."""
    sums = (np.bincount(group + 1, each, size + 1)[1:].astype(float) for each in amounts)
    return Amounts(*sums)


class PlaneCalls(NamedTuple):
    calls: list[Call]
    op: Rows
    """For each of `calls`, an index into the plane's ops."""
    math: Times
    """Likewise: see `math_code`."""
    # For each event that computes.
    rows: Rows
    which: Rows
    amounts: Amounts[Floats]

    def of(self, rows: Rows) -> Rows:
        """The call of each of some events, or -1."""
        at = np.searchsorted(self.rows, rows)
        return np.where(np.append(self.rows, -1)[at] == rows, np.append(self.which, -1)[at], -1)


def calls_on_gpu(
    gpu: PlaneOps, host: HostCalls, launches: Launches, replayed: Replayed | None, rates: Rates
) -> PlaneCalls:
    plane, (rows, call) = gpu.plane, launches.on[gpu]
    computes = gpu.with_role(Role.COMPUTE)[gpu.op_of_kind[plane.kind[rows]]]
    rows, call = rows[computes], call[computes]
    launch = np.append(launches.rows, -1)[call.clip(-1)]
    is_direct = (call >= 0) & ~np.append(launches.called(names.GRAPH_LAUNCH), False)[call.clip(-1)]

    distinct = [Call(place=_labelled_place(kind.signature.labels)) for kind in plane.kinds]
    which, execution = plane.kind[rows].astype(np.intp), -1 - np.arange(len(rows))

    def take(at: Rows, calls: Calls, chosen: Mask | slice, first_execution: int) -> None:
        which[at] = len(distinct) + calls.which[chosen]
        execution[at] = first_execution + calls.execution[chosen]
        distinct.extend(calls.distinct)

    direct = host.calls_at(launch[is_direct], are_launches=True)
    take(np.flatnonzero(is_direct), direct, slice(None), 0)
    if replayed:
        is_kept = np.isin(replayed.rows, rows)
        take(
            np.searchsorted(rows, replayed.rows[is_kept]), replayed.calls, is_kept, len(host.plane)
        )

    context = np.full(len(rows), np.nan)
    if any(PAGED_ATTENTION.search(each.name or "") for each in distinct):
        marks, mark = host.marks_at(launch[launch >= 0])
        sizes = [m.context_tokens if m.kind == DECODE else np.nan for m in marks]
        context[launch >= 0] = np.where(np.less(sizes, 0), np.nan, sizes)[mark]
    start, end = gpu.spans(rows)
    times = gpu.durations(rows), end - start
    calls = _in_nvtx_scopes(Calls(distinct, which, execution), plane.kinds, plane.kind[rows])
    return _added_up(gpu, rows, calls, *times, context, rates)


def _in_nvtx_scopes(calls: Calls, kinds: Kinds, kind: NDArray[np.int32]) -> Calls:
    """Nsight has no modules. Each kernel says which ranges were open at its launch."""
    scopes = [each.signature.labels.get(names.NVTX_SCOPE) for each in kinds]
    if not any(scopes):
        return calls
    first, which = distinct_rows(calls.which, kind)
    pairs = ((calls.distinct[calls.which[at]], scopes[kind[at]]) for at in first.tolist())
    placed = [
        call._replace(place=call.place._replace(scope=str(scope))) if scope else call
        for call, scope in pairs
    ]
    return Calls(placed, which, calls.execution)


def _labelled_place(labels: Mapping[str, object]) -> Place:
    """`mark_kernels` labels the kernels of a graph."""
    if not (label := labels.get(names.GRAPH_LABEL)):
        return Place()
    is_backward = labels.get(names.GRAPH_PHASE) == Phase.BACKWARD
    return Place(str(label), None, Phase.BACKWARD if is_backward else Phase.FORWARD)


def calls_on_cpu(cpu: PlaneOps, host: HostCalls, rates: Rates) -> PlaneCalls:
    rows, total = cpu.op_rows(cpu.with_role(Role.COMPUTE)), host.plane.duration_ps
    ops = np.flatnonzero(host.nesting.is_op)
    outer = host.nesting.around(host.nesting.is_op)[ops]
    inner_ps = np.bincount(outer[outer >= 0], total[ops[outer >= 0]], len(total))
    own = (total - inner_ps)[rows].clip(0).astype(np.int64)
    calls, context = host.calls_at(rows, are_launches=False), np.full(len(rows), np.nan)
    return _added_up(cpu, rows, calls, total[rows], own, context, rates)


def _added_up(
    device: PlaneOps,
    rows: Rows,
    found: Calls,
    total_ps: Times,
    self_ps: Times,
    context_tokens: Floats,
    rates: Rates,
) -> PlaneCalls:
    """The first event of each execution carries its cost."""
    kind = device.plane.kind[rows]
    op = device.op_of_kind[kind]
    numbers: dict[tuple[int, Call], int] = {}
    first, which = distinct_rows(op, found.which)
    keys = zip(op[first].tolist(), (found.distinct[at] for at in found.which[first]), strict=True)
    which = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)[which]
    calls = [call for _, call in numbers]

    def is_of(chosen: Callable[[Call], object]) -> Mask:
        return np.array([bool(chosen(call)) for call in calls], bool)[which]

    def of_its_call(values: Floats | Times) -> Floats:
        return np.bincount(which, values, len(calls))[which].astype(float)

    is_first = np.zeros(len(rows), bool)
    is_first[distinct_rows(which, found.execution - found.execution.min(initial=0))[0]] = True
    costs = np.array([call.cost[:2] for call in calls], float).reshape(-1, 2)
    flops, moved = costs[which].T * is_first
    flops *= np.where(
        is_of(lambda call: PAGED_ATTENTION.search(call.name or "")), context_tokens, 1
    )

    math = _math_of(calls, which, total_ps, device.plane.kinds, kind)
    call_ps = of_its_call(total_ps)
    whole = at_peak(of_its_call(flops), of_its_call(moved), math[which], call_ps, rates)
    is_too_fast = whole.moving > thresholds.IMPOSSIBLE_BANDWIDTH * call_ps
    moved[is_too_fast & is_of(lambda call: call.family == Family.FUSED)] = np.nan
    math[which] = whole.math
    computing, moving, _ = at_peak(flops, moved, whole.math, np.full(len(rows), np.inf), rates)
    # Work that is bound by memory needs only its bytes to be known.
    computing[np.isnan(computing) & is_of(lambda call: call.family not in MATRIX_FAMILIES)] = 0

    may_fuse = is_of(lambda call: call.family in _FUSABLE and device.has_kernels)
    is_layout = np.array([bool(names.LAYOUT_KERNEL.search(k.name)) for k in device.plane.kinds])
    time_ps = self_ps.astype(float)
    amounts = Amounts(
        executions=is_first.astype(float),
        total_ps=total_ps.astype(float),
        self_ps=time_ps,
        flops=flops,
        bytes_accessed=moved,
        computing_ps=computing,
        moving_ps=moving,
        least_ps=np.maximum(computing, moving),
        fusable_ps=time_ps * _in_long_runs(may_fuse, is_first),
        layout_ps=time_ps * is_layout[kind],
    )
    return PlaneCalls(
        calls, np.array([op for op, _ in numbers], np.intp), math, rows, which, amounts
    )


def _math_of(
    calls: list[Call], which: Rows, time_ps: Times, kinds: Kinds, kind: NDArray[np.int32]
) -> Times:
    """For each call: what most of its time is computed in, which its kernels' names may show."""
    first, pair = distinct_rows(which, kind)
    votes = [Counter[int]() for _ in calls]
    for at, ps in zip(first.tolist(), np.bincount(pair, time_ps).tolist(), strict=True):
        call, kernel = calls[which[at]], kinds[kind[at]].name
        code = math_code(call.cost.dtype, kernel, is_matrix=call.family in MATRIX_FAMILIES)
        votes[which[at]][code] += ps
    return np.array([each.most_common(1)[0][0] for each in votes], np.int64)


def _in_long_runs(may_fuse: Mask, begins_execution: Mask) -> Mask:
    """Kernels are in the order of their streams."""
    run = np.cumsum(~may_fuse)
    ops = np.bincount(run, may_fuse & begins_execution)
    is_long: Mask = may_fuse & (ops[run] >= thresholds.FEWEST_TO_FUSE)
    return is_long
