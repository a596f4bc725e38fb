"""The ops that account for the change in a step."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._op_times import OpTime, OpTimes, times_key
from xfleet.analysis._statistics import Mean, all_grew, margin, ranked
from xfleet.analysis._step_changes import Pair, StepChange
from xfleet.measures import Role, family, scope_path, size_classes

By = Literal["op", "scope", "category"]
Fate = Literal["slower", "faster", "new", "vanished", "noise"]
OpPair = tuple[OpTime | None, OpTime | None]
Sides = tuple[list[OpTime], list[OpTime]]  # The baseline's ops, and the run's.

REMAINDER = "(remainder)"
NO_SCOPE = "(no scope)"
ALL_OPS = "(all ops)"
_SPANS = Role.HOST, Role.WAIT


@dataclass(frozen=True)
class OpChange:
    """An op, a scope, a category or the remainder. Times are exposed milliseconds a step."""

    name: str
    """`(remainder)` is idle time that no span covers, and waiting for peers."""
    module: str | None
    """The XLA program that it is in."""
    category: str
    """Its opcode or type."""
    change: Fate
    """`slower`, `faster`, `new`, `vanished` or `noise`."""
    baseline_ms: float
    """Its time in the baseline."""
    run_ms: float
    """Its time in the other run."""
    growth_ms: float
    """The second less the first."""
    baseline_name: str | None
    """What the op was called in the baseline, if XLA has renumbered it."""
    scope: str | None
    """Its name in the framework."""
    source: str | None
    """As `file:line`."""
    step_name: str
    """The kind of step whose change it is a part of."""


class Account(NamedTuple):
    rows: list[OpChange]
    """They add up to the step in both runs. The last is the remainder."""
    growth_of_all_ops: float | None
    """As a share of their time, if they all changed alike and that is most of the change."""

    def largest(self, growth_ms: float) -> tuple[OpChange, float]:
        """The row with the largest share in that growth, and its share."""
        top = max(self.rows, key=lambda row: row.growth_ms / growth_ms)
        return top, top.growth_ms / growth_ms


def times_behind(
    pair: Pair, before: Mapping[str, OpTimes], after: Mapping[str, OpTimes]
) -> tuple[OpTimes, OpTimes]:
    """Of those that two runs keep for a kind of step. For serving steps, at the pair's sizes."""
    measure = pair.change.measure
    if not pair.mix:
        return before[measure], after[measure]
    classes = size_classes(np.array([size.tokens for size in pair.mix])).tolist()
    keys = (times_key(measure, each) for each in classes)
    weights = dict(ranked(zip(keys, (size.weight for size in pair.mix), strict=True)))
    if weights.keys() <= before.keys() & after.keys():
        return _mixed(before, weights), _mixed(after, weights)
    # A rare size has no times of its own, so the ops keep their shares of the step.
    return _filling(before[measure], pair.change.baseline_ms), _filling(
        after[measure], pair.change.run_ms
    )


def _mixed(by_size: Mapping[str, OpTimes], weights: Mapping[str, float]) -> OpTimes:
    ops: dict[tuple[str, str], OpTime] = {}
    for key, weight in weights.items():
        for op in by_size[key].ops:
            time = op.time.over(1 / weight)
            if other := ops.get(op[:2]):
                total = Mean(
                    time.value + other.time.value, time.error, time.samples + other.time.samples, 0
                )
                time = total.with_error(other.time.error)
            ops[op[:2]] = op._replace(time=time)
    return by_size[next(iter(weights))]._replace(ops=[*ops.values()])


def _filling(times: OpTimes, step_ms: float) -> OpTimes:
    excess = sum(op.time.value for op in times.ops) / step_ms or 1
    return times._replace(ops=[op._replace(time=op.time.over(excess)) for op in times.ops])


def account_for(pair: Pair, before: OpTimes, after: OpTimes, by: By = "op") -> Account:
    has_same_hosts = pair.before.hosts.keys() == pair.after.hosts.keys()
    threads = (before.threads + after.threads) / 2  # The same for both, or every op would change.
    old = [_comparable(op, has_same_hosts, threads) for op in before.ops]
    new = [_comparable(op, has_same_hosts, threads) for op in after.ops]
    ops_growth = _compute_ms(new) - _compute_ms(old)
    pairs = [ops for ops in _match_ops(old, new) if not _grew_with_the_ops(*ops, ops_growth)]
    growth_of_all = _growth_of_all(pair.change, pairs)
    if by != "op":
        olds = _rolled_up((op for op, _ in pairs if op), by)
        news = _rolled_up((op for _, op in pairs if op), by)
        pairs = [(olds.get(key), news.get(key)) for key in olds | news]
    rows = [_row(*ops, pair.change, bool(growth_of_all)) for ops in pairs]
    rows = [row for row in rows if row.baseline_ms or row.run_ms]
    return Account([*rows, _remainder(pair.change, rows)], growth_of_all)


def cause_of_change(pair: Pair, before: OpTimes, after: OpTimes, is_slower: bool) -> str | None:
    """The one op or scope behind a change that a job's history has shown to be real."""
    growth = pair.change.run_ms - pair.change.baseline_ms
    if not growth or (growth > 0) != is_slower:
        return None
    pair = pair._replace(change=replace(pair.change, verdict="slower" if is_slower else "faster"))
    by_op = account_for(pair, before, after)
    if by_op.growth_of_all_ops is not None:
        return ALL_OPS
    for account, least_share in [
        (by_op, thresholds.DOMINANT_CAUSE),
        (account_for(pair, before, after, "scope"), thresholds.DOMINANT_CAUSE),
        (by_op, thresholds.LEAST_CAUSE),
    ]:
        top, share = account.largest(growth)
        if share > least_share and top.name not in (REMAINDER, NO_SCOPE):
            return top.name
    return None


def _comparable(op: OpTime, has_same_hosts: bool, threads: float) -> OpTime:
    """How the hosts differ is noise, unless both runs have the same. A CPU's threads share time."""
    time = op.time.with_error(0 if has_same_hosts else op.host_error)
    return op._replace(time=time.over(threads) if op.role == Role.COMPUTE else time)


def _remainder(change: StepChange, rows: Sequence[OpChange]) -> OpChange:
    """Idle time that no span covers, and waiting for peers, less what ran side by side."""
    old = change.baseline_ms - sum(row.baseline_ms for row in rows)
    new = change.run_ms - sum(row.run_ms for row in rows)
    is_real = abs(new - old) > change.noise_ms or _is_a_main_part(new - old, change)
    nothing = OpTime("", REMAINDER, "remainder", "", None, None, Mean(0, 0, 0, 0))
    return _as_row(nothing, old, new, _way(new - old) if is_real else "noise", change)


def _compute_ms(ops: Sequence[OpTime]) -> float:
    return sum(op.time.value for op in ops if op.role == Role.COMPUTE)


def _grew_with_the_ops(old: OpTime | None, new: OpTime | None, ops_growth: float) -> bool:
    """A span around ops gains the gaps between them as they grow, but is not the reason."""
    if not (old and new):
        return False
    sign, hidden_growth = math.copysign(1, ops_growth), new.hidden_ms - old.hidden_ms
    growth = sign * (new.time.value - old.time.value)
    return old.role in _SPANS and 0 < growth < min(sign * hidden_growth, abs(ops_growth))


def _growth_of_all(change: StepChange, pairs: Sequence[OpPair]) -> float | None:
    times = [(a.time.value, b.time.value) for a, b in pairs if a and b and a.role == Role.COMPUTE]
    if not change.is_real or len(times) < thresholds.FEWEST_OPS_ALIKE:
        return None
    old, new = np.array(times).T
    growth = change.run_ms - change.baseline_ms
    parts, usual = (new - old) / growth, np.minimum(old, new)
    # Where each op is noisy, it is enough that nearly all went the same way, and none stands out.
    is_one_way = usual[parts > 0].sum() > thresholds.NEARLY_ALL_OPS * usual.sum()
    is_spread = is_one_way and parts.max() < thresholds.MAIN_PART_OF_CHANGE
    is_general = parts.sum() > 0.5 and (is_spread or all_grew(usual, parts))
    return float(new.sum() / old.sum() - 1) if is_general else None


def _rolled_up(ops: Iterable[OpTime], by: By) -> dict[str, OpTime]:
    """The host's spans have no scope, and stand for themselves."""
    groups = defaultdict(list)
    for op in ops:
        scope = "/".join(scope_path(op.scope)) or (op.name if op.role in _SPANS else NO_SCOPE)
        groups[scope if by == "scope" else op.category].append(op)
    return {key: _total(key, members, by) for key, members in groups.items()}


def _total(key: str, ops: Sequence[OpTime], by: By) -> OpTime:
    top = max(ops, key=lambda op: op.time.value)
    time = Mean(sum(op.time.value for op in ops), 0, top.time.samples, 0)
    time = time.with_error(math.hypot(*(op.time.error for op in ops)))
    if by == "category":
        return OpTime("", key, key, top.role, None, None, time)
    return OpTime("", key, "scope", top.role, key, top.source, time)


def _row(old: OpTime | None, new: OpTime | None, change: StepChange, all_changed: bool) -> OpChange:
    op = new or old
    assert op
    before, after = old.time.value if old else 0, new.time.value if new else 0
    if not (old and new):
        return _as_row(op, before, after, "new" if new else "vanished", change)
    growth, noise = after - before, margin(old.time, new.time, thresholds.DIFF_FALSE_ALARMS)
    smallest = thresholds.SMALLEST_CHANGE * min(change.baseline_ms, change.run_ms)
    is_real = abs(growth) > max(smallest, noise) or _is_a_main_part(growth, change)
    is_real |= all_changed and op.role == Role.COMPUTE and growth * change.percent > 0
    row = _as_row(op, before, after, _way(growth) if is_real else "noise", change)
    return row if old.name == new.name else replace(row, baseline_name=old.name)


def _as_row(op: OpTime, before: float, after: float, fate: Fate, change: StepChange) -> OpChange:
    times = round(before, 6), round(after, 6), round(after - before, 6)
    place = op.scope, op.source, change.step_name
    return OpChange(op.name, op.module or None, op.category, fate, *times, None, *place)


def _way(growth: float) -> Fate:
    return "slower" if growth > 0 else "faster"


def _is_a_main_part(growth: float, change: StepChange) -> bool:
    whole = change.run_ms - change.baseline_ms
    return change.is_real and growth / whole > thresholds.MAIN_PART_OF_CHANGE


def _match_ops(before: Sequence[OpTime], after: Sequence[OpTime]) -> Iterator[OpPair]:
    """Pairs the ops of two runs, although XLA numbers them afresh at each compilation."""
    families: dict[tuple[str, str], Sides] = defaultdict(lambda: ([], []))
    for side, ops in enumerate([before, after]):
        for op in sorted(ops, key=_number):
            # TensorFlow numbers its modules too.
            families[re.sub(r"\d+", "", op.module), _lasting_name(op)][side].append(op)
    for family_of_ops in families.values():
        # An op that is still in its scope is paired there.
        shared = set.intersection(*({op.scope for op in ops} for ops in family_of_ops))
        scopes: dict[str | None, Sides] = defaultdict(lambda: ([], []))
        for side, ops in enumerate(family_of_ops):
            for op in ops:
                scopes[op.scope if op.scope in shared else None][side].append(op)
        for old, new in scopes.values():
            yield from _match_family(old, new)


def _lasting_name(op: OpTime) -> str:
    if op.category == "python":  # An edit moves a function to another line.
        return re.sub(r":\d+ ", " ", op.name)
    return op.name if op.role in _SPANS else family(op.name)


def _match_family(old: list[OpTime], new: list[OpTime]) -> Iterator[OpPair]:
    """Those that did not change find each other by their time. The rest go by name, then order."""
    if [op.name for op in old] == [op.name for op in new] and not _is_shuffled(old, new):
        yield from zip(old, new, strict=True)
        return
    yield from _take_named(old, new, _alike)
    yield from _take_alike(old, new)
    yield from _take_named(old, new, lambda *_: True)
    yield from zip_longest(old, new)


def _is_shuffled(old: Sequence[OpTime], new: Sequence[OpTime]) -> bool:
    """Whether some op has shrunk to make room for one that has grown."""
    pairs = zip(old, new, strict=True)
    changes = [b.time.value - a.time.value for a, b in pairs if not _alike(a, b)]
    return -min(changes, default=0) > thresholds.SAME_OP_TIME * max(changes, default=0) > 0


def _take_named(
    old: list[OpTime], new: list[OpTime], accept: Callable[[OpTime, OpTime], bool]
) -> list[OpPair]:
    named = {op.name: op for op in old}
    pairs = [(named.pop(b.name), b) for b in new if b.name in named and accept(named[b.name], b)]
    return _remove(pairs, old, new)


def _take_alike(old: list[OpTime], new: list[OpTime]) -> list[OpPair]:
    ones, others = (sorted(ops, key=lambda op: op.time.value) for ops in (old, new))
    pairs = []
    while ones and others:
        if _alike(ones[-1], others[-1]):
            pairs.append((ones.pop(), others.pop()))
        else:
            (ones if ones[-1].time.value > others[-1].time.value else others).pop()
    return _remove(pairs, old, new)


def _remove(pairs: Sequence[OpPair], old: list[OpTime], new: list[OpTime]) -> list[OpPair]:
    taken = {id(op) for pair in pairs for op in pair}
    for ops in (old, new):
        ops[:] = [op for op in ops if id(op) not in taken]
    return list(pairs)


def _alike(one: OpTime, other: OpTime) -> bool:
    errors = thresholds.SAME_OP_ERRORS * math.hypot(one.time.error, other.time.error)
    margin_ms = max(thresholds.SAME_OP_TIME * one.time.value, errors)
    return abs(one.time.value - other.time.value) <= margin_ms


def _number(op: OpTime) -> tuple[str, int, str]:
    return op.module, len(op.name), op.name
