"""The steps that the capture does not hold whole."""

import numpy as np

from xfleet.measures._plane_times import BUSY_ROLES, PlaneTimes
from xfleet.measures._steps import EXECUTIONS
from xfleet.xspace import Mask, Times

_LEAST_CUT = 0.05  # Of a step.
_UNKNOWN_NOISE = 0.2  # Where too few steps show how much they vary.


def complete_steps(worker: PlaneTimes) -> Mask:
    """A host's span is recorded whole or not at all, but ops stop where the capture does."""
    steps, plane_ops = worker.steps, worker.plane_ops
    is_complete = np.ones(steps.size, bool)
    if steps.size < 2 or not (plane_ops.is_device or steps.source == EXECUTIONS):
        return is_complete
    is_busy = np.append(plane_ops.with_role(*BUSY_ROLES)[worker.detailed], True)
    ops = worker.ran_in_step[is_busy, :-1].sum(axis=0)
    busy_ps = worker.busy_by_slot[1::2]
    for _, rows in steps.by_kind():
        if len(ran := rows[ops[rows] > 0]):
            # A device that is silent before or after was not being recorded.
            is_complete[rows] = (rows >= ran[0]) & (rows <= ran[-1])
            for edge, is_cut in zip(ran[[0, -1]], _cut_ends(ops[ran], busy_ps[ran]), strict=True):
                beyond = ops[:edge] if edge == ran[0] else ops[edge + 1 :]
                is_complete[edge] &= not is_cut or bool(beyond.any())
    return is_complete


def _cut_ends(ops: Times, busy_ps: Times) -> tuple[bool, bool]:
    """Whether the first step, and the last, hold less than any of those between them."""
    if len(ops) < 2:
        return False, False
    if len(ops) == 2:  # A first step may be the longer one, for warming up, but not the shorter.
        return bool(ops[0] < ops[1] or busy_ps[0] < busy_ps[1] / 2), bool(ops[1] < ops[0] / 2)
    inner = busy_ps[1:-1]
    usual = float(np.median(inner))
    noise = 5 * np.median(abs(inner - usual)) if len(inner) > 2 else _UNKNOWN_NOISE * usual
    least = min(inner.min(), usual - max(_LEAST_CUT * usual, noise))
    if len(ops) == 3 and ops[0] == ops[2] and np.isclose(busy_ps[0], busy_ps[2], _LEAST_CUT):
        return False, False  # The one between them is the odd one.
    is_cut = (ops < ops[1:-1].min()) | (busy_ps < least)
    return bool(is_cut[0]), bool(is_cut[-1])
