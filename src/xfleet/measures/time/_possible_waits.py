"""The kernels that may be waiting for other ranks, which only a comparison with those can show."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from xfleet.hlo import HloProtoMap
from xfleet.measures._intervals import Intervals, Rows
from xfleet.measures.ops._classify import BUSY_ROLES, Op, Role, module_of
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._plane_times import MOST_CELLS, CollectiveEvents, PlaneTimes
from xfleet.xspace import Kind, Times

SPAN_FIELDS = "step", "start", "end", "exposed", "work_to_start", "idle_to_start"
STEP_FIELDS = "step", "self", "exposed"
_MOST_KERNELS = 256


def possible_waits(times: PlaneTimes, modules: HloProtoMap) -> Iterator[dict[str, Any]]:
    """A row for each such kernel of an op, in each kind of step. Its arrays are bytes of int64."""
    worker, steps = times.plane_ops, times.steps
    kernels, kernel_of_kind = _opaque_kernels(
        worker, modules, min(_MOST_KERNELS, MOST_CELLS // steps.size)
    )
    if not kernels:
        return
    computing = worker.op_rows(worker.with_role(Role.COMPUTE))
    rows = computing[kernel_of_kind[worker.plane.kind[computing]] >= 0]
    kernel, (start, end) = kernel_of_kind[worker.plane.kind[rows]], worker.spans(rows)
    exposed, step = _exposed(worker, rows, computing), steps.at(start)
    by_step = np.zeros((len(kernels), 2, steps.size + 1), np.int64)
    np.add.at(by_step[:, 0], (kernel, step), end - start)
    np.add.at(by_step[:, 1], (kernel, step), exposed)

    events = CollectiveEvents.of(worker, steps, rows)
    roles = (Role.COMPUTE, Role.TRANSFER), BUSY_ROLES
    ran = (Intervals.of(*worker.spans(worker.op_rows(worker.with_role(*each)))) for each in roles)
    work, busy = (events.covered_by(each)[0] for each in ran)
    listed, idle = np.searchsorted(rows, events.rows), events.times[0] - events.origin - busy
    spans = np.array([steps.numbers()[events.step], *events.times, exposed[listed], work, idle])
    for name, columns in steps.by_kind():
        of_kind, numbers = np.isin(events.step, columns), steps.numbers()[columns]
        for index, (op, title) in enumerate(kernels):
            if total := int(by_step[index, 0, columns].sum()):
                yield {
                    "step_name": name,
                    "module": op.module,
                    "op": op.name,
                    "name": title,
                    "step_ps": total // len(columns),
                    "by_step": np.vstack([numbers, by_step[index][:, columns]]).tobytes(),
                    "spans": spans[:, of_kind & (kernel[listed] == index)].tobytes(),
                }


def _opaque_kernels(
    worker: PlaneOps, modules: HloProtoMap, most: int
) -> tuple[list[tuple[Op, str]], Rows]:
    """The costliest of those that no compiler or library vouches for, and that of each kind."""

    def key_of(index: int, kind: Kind) -> tuple[Op, str] | None:
        op = worker.ops[index]
        name = kind.name if worker.has_kernels else op.name
        if op.role != Role.COMPUTE or names.LIBRARY_OP.match(op.name):
            return None
        if not op.module:
            is_opaque = worker.has_kernels or (
                bool(worker.is_chip or kind.label(names.HLO_OP)) and "fusion" not in name
            )
        elif names.MATRIX_KERNEL.search(name) or "fusion" in f"{name} {op.category}":
            is_opaque = False
        else:
            has_opcode = kind.label(names.HLO_CATEGORY) or module_of(kind, modules)[1]
            is_custom = op.category == "kernel" or names.CUSTOM_CATEGORY in op.category
            is_opaque = is_custom or not has_opcode
        return (op, name) if is_opaque else None

    def keys_by_kind() -> dict[int, tuple[Op, str]]:
        kinds = enumerate(zip(worker.op_of_kind.tolist(), worker.plane.kinds, strict=True))
        return {at: key for at, each in kinds if each[0] >= 0 and (key := key_of(*each))}

    keys = worker.plane.kinds.once(_opaque_kernels, keys_by_kind, worker.op_table)
    time = Counter[tuple[Op, str]]()
    for kind, key in keys.items():
        time[key] += int(worker.time_of_kind[kind])
    number = {key: at for at, (key, _) in enumerate(time.most_common(most))}
    kernel_of_kind = np.full(len(worker.plane.kinds), -1)
    kernel_of_kind[[*keys]] = [number.get(key, -1) for key in keys.values()]
    return [*number] if time.total() else [], kernel_of_kind


def _exposed(worker: PlaneOps, rows: Rows, computing: Rows) -> Times:
    """The time of each in which no other stream computes."""
    start, end = worker.spans(rows)
    line, lines = worker.plane.line_of(rows), worker.plane.line_of(computing)
    exposed: Times = end - start
    for each in np.unique(line):
        others, here = Intervals.of(*worker.spans(computing[lines != each])), line == each
        exposed[here] -= others.within(start[here], end[here])
    return exposed
