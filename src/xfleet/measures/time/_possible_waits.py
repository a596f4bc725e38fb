"""The kernels that may be waiting for other ranks, which only a comparison with those can show."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xfleet.measures._intervals import Intervals, Rows
from xfleet.measures.ops._classify import BUSY_ROLES, Op, Role
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._plane_times import MOST_CELLS, CollectiveEvents, PlaneTimes
from xfleet.xspace import Times

SPAN_FIELDS = "step", "start", "end", "exposed", "work_to_start", "idle_to_start"
_MOST_KERNELS = 256


def possible_waits(times: PlaneTimes) -> Iterator[dict[str, Any]]:
    """A row for each such kernel of an op, in each kind of step. Its arrays are bytes of int64."""
    chip, steps = times.plane_ops, times.steps
    kernels, kernel_of_kind = _opaque_kernels(chip, min(_MOST_KERNELS, MOST_CELLS // steps.size))
    if not kernels:
        return
    rows = chip.op_rows(chip.with_role(Role.COMPUTE))
    rows = rows[kernel_of_kind[chip.plane.kind[rows]] >= 0]
    kernel, (start, end) = kernel_of_kind[chip.plane.kind[rows]], chip.spans(rows)
    exposed, step = _exposed(chip, rows), steps.at(start)
    by_step = np.zeros((len(kernels), 2, steps.size + 1), np.int64)
    np.add.at(by_step[:, 0], (kernel, step), end - start)
    np.add.at(by_step[:, 1], (kernel, step), exposed)

    events = CollectiveEvents.of(chip, steps, rows)
    roles = (Role.COMPUTE, Role.TRANSFER), BUSY_ROLES
    ran = (Intervals.of(*chip.spans(chip.op_rows(chip.with_role(*each)))) for each in roles)
    work, busy = (events.covered_by(each)[0] for each in ran)
    listed, idle = np.searchsorted(rows, events.rows), events.times[0] - events.origin - busy
    spans = np.array([steps.numbers()[events.step], *events.times, exposed[listed], work, idle])
    for name, columns in steps.by_kind():
        of_kind = np.isin(events.step, columns)
        for index, (op, title) in enumerate(kernels):
            if total := int(by_step[index, 0, columns].sum()):
                yield {
                    "step_name": name,
                    "module": op.module,
                    "op": op.name,
                    "name": title,
                    "step_ps": total // len(columns),
                    "by_step": by_step[index][:, columns].tobytes(),
                    "spans": spans[:, of_kind & (kernel[listed] == index)].tobytes(),
                }


def _opaque_kernels(chip: PlaneOps, most: int) -> tuple[list[tuple[Op, str]], Rows]:
    """The costliest of those that no compiler or library vouches for, and that of each kind."""
    is_opaque = [*map(_is_opaque, chip.ops), False]
    time: dict[tuple[Op, str], int] = {}
    keys: list[tuple[Op, str] | None] = [None] * len(chip.plane.kinds)
    totals = chip.time_of_kind() if any(is_opaque) else np.zeros(0)
    for kind in np.flatnonzero(np.array(is_opaque)[chip.op_of_kind]).tolist():
        op = chip.ops[chip.op_of_kind[kind]]
        name = chip.plane.kinds[kind].name if chip.has_kernels else op.name
        if not (op.module and (names.MATRIX_KERNEL.search(name) or "fusion" in name)):
            key = keys[kind] = op, name
            time[key] = time.get(key, 0) + int(totals[kind])
    kernels = sorted(time, key=lambda key: -time[key])[:most]
    number = {key: at for at, key in enumerate(kernels)}
    return kernels, np.array([number.get(key, -1) if key else -1 for key in keys], np.intp)


def _is_opaque(op: Op) -> bool:
    if op.role != Role.COMPUTE or op.name.startswith(names.LIBRARY_OP):
        return False
    return op.category in ("kernel", names.PYTORCH_OP) or names.CUSTOM_CATEGORY in op.category


def _exposed(chip: PlaneOps, rows: Rows) -> Times:
    """The time of each in which no other stream computes."""
    computing = chip.op_rows(chip.with_role(Role.COMPUTE))
    (start, end), line, lines = (
        chip.spans(rows),
        chip.plane.line_of(rows),
        chip.plane.line_of(computing),
    )
    exposed: Times = end - start
    for each in np.unique(line):
        others, here = Intervals.of(*chip.spans(computing[lines != each])), line == each
        exposed[here] -= others.within(start[here], end[here])
    return exposed
