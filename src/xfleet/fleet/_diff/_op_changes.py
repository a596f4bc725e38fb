"""The rows that account for the change in a step."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from xfleet.fleet._diff._matching import match_ops
from xfleet.fleet._diff._step_changes import CHANCE, SMALLEST_CHANGE, StepChange
from xfleet.fleet._growth import all_grew
from xfleet.fleet._op_sums import OpTime
from xfleet.fleet._statistics import Mean, margin
from xfleet.measures import Role, scope_path

By = Literal["op", "scope", "category"]

REMAINDER = "(remainder)"
NO_SCOPE = "(no scope)"
_A_MAIN_PART = 0.25  # Of a real change. So much of it is no noise.
_FEWEST_OPS = 3


@dataclass(frozen=True)
class OpChange:
    """An op, a scope, a category or the remainder. Times are exposed milliseconds a step."""

    name: str
    module: str | None
    category: str
    change: Literal["slower", "faster", "new", "vanished", "noise"]
    baseline_ms: float
    run_ms: float
    growth_ms: float
    baseline_name: str | None
    """What the op was called in the baseline, if XLA has renumbered it."""
    scope: str | None = None
    source: str | None = None
    """As `file:line`."""
    step_name: str | None = None
    """The kind of step whose change it is a part of."""


class Account(NamedTuple):
    rows: list[OpChange]
    """They add up to the step in both runs. The last is the remainder."""
    growth_of_all_ops: float | None
    """As a share of their time, if they all changed alike and that is most of the change."""


def account_for(
    change: StepChange, old: Sequence[OpTime], new: Sequence[OpTime], by: By
) -> Account:
    ops_growth = _compute_ms(new) - _compute_ms(old)
    pairs = [pair for pair in match_ops(old, new) if not _grew_with_the_ops(*pair, ops_growth)]
    growth_of_all = _growth_of_all(change, pairs)
    if by != "op":
        before, after = (_rolled_up(filter(None, side), by) for side in _sides(pairs))
        pairs = [(before.get(key), after.get(key)) for key in before | after]
    rows = [_row(*pair, change, bool(growth_of_all)) for pair in pairs]
    rows = [row for row in rows if row.baseline_ms or row.run_ms]
    return Account([*rows, remainder(change, rows)], growth_of_all)


def remainder(change: StepChange, rows: Sequence[OpChange]) -> OpChange:
    """Idle time that no span covers, and waiting for peers, less what ran side by side."""
    old = change.baseline_ms - sum(row.baseline_ms for row in rows)
    new = change.run_ms - sum(row.run_ms for row in rows)
    row = OpChange(
        REMAINDER, None, "remainder", "noise", *_rounded(old, new), None, step_name=change.step_name
    )
    is_real = abs(new - old) > change.noise_ms or _is_a_main_part(new - old, change)
    return replace(row, change="slower" if new > old else "faster") if is_real else row


def _sides(pairs: Sequence[tuple[OpTime | None, OpTime | None]]) -> list[list[OpTime | None]]:
    return [[pair[side] for pair in pairs] for side in (0, 1)]


def _compute_ms(ops: Sequence[OpTime]) -> float:
    return sum(op.time.value for op in ops if op.role == Role.COMPUTE)


def _grew_with_the_ops(old: OpTime | None, new: OpTime | None, ops_growth: float) -> bool:
    """A span around ops gains the gaps between them as they grow, but is not the reason."""
    if not (old and new):
        return False
    sign, hidden_growth = math.copysign(1, ops_growth), new.hidden_ms - old.hidden_ms
    growth = sign * (new.time.value - old.time.value)
    return old.role in (Role.HOST, Role.WAIT) and 0 < growth < min(
        sign * hidden_growth, abs(ops_growth)
    )


def _growth_of_all(
    change: StepChange, pairs: Sequence[tuple[OpTime | None, OpTime | None]]
) -> float | None:
    times = [(a.time.value, b.time.value) for a, b in pairs if a and b and a.role == Role.COMPUTE]
    if change.verdict not in ("slower", "faster") or len(times) < _FEWEST_OPS:
        return None
    old, new = np.array(times).T
    growth = change.run_ms - change.baseline_ms
    parts, usual = (new - old) / growth, np.minimum(old, new)
    # Where each op is noisy, it is enough that nearly all went the same way, and none stands out.
    is_spread = parts.max() < _A_MAIN_PART and usual[parts > 0].sum() > 0.9 * usual.sum()
    is_general = parts.sum() > 0.5 and (is_spread or all_grew(usual, parts))
    return float(new.sum() / old.sum() - 1) if is_general else None


def _rolled_up(ops: Iterable[OpTime], by: By) -> dict[str, OpTime]:
    """The host's spans have no scope, and stand for themselves."""
    groups = defaultdict(list)
    for op in ops:
        is_a_span = op.role in (Role.HOST, Role.WAIT)
        scope = "/".join(scope_path(op.scope)) or (op.name if is_a_span else NO_SCOPE)
        groups[scope if by == "scope" else op.category].append(op)
    return {key: _total(key, some, by) for key, some in groups.items()}


def _total(key: str, ops: Sequence[OpTime], by: By) -> OpTime:
    top = max(ops, key=lambda op: op.time.value)
    time = Mean(sum(op.time.value for op in ops), 0, top.time.samples, 0)
    time = time.with_error(math.hypot(*(op.time.error for op in ops)))
    if by == "category":
        return OpTime("", key, key, top.role, None, None, time, 0)
    return OpTime("", key, "scope", top.role, key, top.source, time, 0)


def _row(old: OpTime | None, new: OpTime | None, change: StepChange, all_changed: bool) -> OpChange:
    op = new or old
    assert op
    before, after = old.time.value if old else 0, new.time.value if new else 0
    row = OpChange(
        op.name,
        op.module or None,
        op.category,
        "noise",
        *_rounded(before, after),
        old.name if old and old.name != op.name else None,
        op.scope,
        op.source,
        change.step_name,
    )
    if not (old and new):
        return replace(row, change="new" if new else "vanished")
    growth, smallest = after - before, SMALLEST_CHANGE * min(change.baseline_ms, change.run_ms)
    is_real = abs(growth) > smallest and abs(growth) > margin(old.time, new.time, CHANCE)
    is_real |= _is_a_main_part(growth, change)
    is_real |= all_changed and op.role == Role.COMPUTE and growth * change.percent > 0
    return replace(row, change="slower" if growth > 0 else "faster") if is_real else row


def _is_a_main_part(growth: float, change: StepChange) -> bool:
    is_real = change.verdict in ("slower", "faster")
    return is_real and growth / (change.run_ms - change.baseline_ms) > _A_MAIN_PART


def _rounded(before: float, after: float) -> tuple[float, float, float]:
    return round(before, 6), round(after, 6), round(after - before, 6)
