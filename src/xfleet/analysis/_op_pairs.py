"""Finds each op of one run in another, at the level of detail that both have."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import zip_longest

import numpy as np

from xfleet import thresholds
from xfleet.analysis._layers import classes_in, shared_scope
from xfleet.analysis._op_times import OpTime
from xfleet.analysis._statistics import Mean
from xfleet.measures import (
    MATRIX_FAMILIES,
    ON_THE_HOST,
    VARYING,
    Family,
    Role,
    family,
    pool_of,
    pools_among,
)

OpPair = tuple[OpTime | None, OpTime | None]
Sides = tuple[list[OpTime], list[OpTime]]  # The baseline's ops, and the run's.

SPANS = Role.HOST, Role.WAIT
_WITH_BACK_ENDS = Family.CONVOLUTION, Family.ATTENTION, Family.NORM


def paired(before: Sequence[OpTime], after: Sequence[OpTime]) -> Iterator[OpPair]:
    old, new = ([op for op in ops if op.call] for ops in (before, after))
    for key in _CALL_KEYS:
        yield from _take_by(key, old, new)
    yield from ((op, None) for op in old)
    yield from ((None, op) for op in new)
    yield from _match_ops(*([op for op in ops if not op.call] for ops in (before, after)))


def _same_work(op: OpTime) -> Hashable:
    """Each back end has its own op for a convolution, for attention and for a norm."""
    assert op.call
    if op.call.family in MATRIX_FAMILIES and op.call.flops:
        return op.call.family, op.call.flops
    return op.call.family if op.call.family in _WITH_BACK_ENDS else op.name


# From the surest match to the weakest. None has the type, which a fix may change.
_CALL_KEYS: list[Callable[[OpTime], Hashable]] = [
    lambda op: (op.scope, op.name, op.shapes, op.source),
    lambda op: (op.scope, op.name, op.shapes),
    lambda op: (op.scope, _same_work(op)),
    lambda op: (op.scope, op.name),
    lambda op: (classes_in(op.scope), op.name, op.shapes),
    lambda op: (op.name, op.shapes),
]


def _take_by(
    key: Callable[[OpTime], Hashable], old: list[OpTime], new: list[OpTime]
) -> list[OpPair]:
    """Of several with one key, the longest goes with the longest.

    If one run has more of them, as when the other compiled its layers, their totals are a pair.
    """
    groups: dict[Hashable, Sides] = defaultdict(lambda: ([], []))
    for side, ops in enumerate([old, new]):
        for op in sorted(ops, key=lambda op: -op.time.value):
            groups[op.call and op.call.phase, key(op)][side].append(op)
    pairs: list[OpPair] = []
    matched = [sides for sides in groups.values() if all(sides)]
    for ones, others in matched:
        is_even = len(ones) == len(others)
        pairs += zip(ones, others, strict=True) if is_even else [(_sum(ones), _sum(others))]
    _remove([pair for sides in matched for pair in zip_longest(*sides)], old, new)
    return pairs


def equally_detailed(old: list[OpTime], new: list[OpTime]) -> Sides:
    """Without the shapes or the places that only one of the runs recorded, and without pools."""
    old, new = _without_pools(old, new), _without_pools(new, old)

    def both(has: Callable[[OpTime], object]) -> bool:
        return all(any(op.call and has(op) for op in ops) for ops in (old, new))

    has_calls, has_shapes = both(lambda _: True), both(lambda op: op.shapes)
    has_scopes, has_sources = both(lambda op: op.scope), both(lambda op: op.source)
    # Releases that stored no calls did not tell launching from running either.
    is_uneven = not has_calls and any(op.call for op in (*old, *new))

    def reduced(op: OpTime) -> OpTime:
        if not (call := op.call):
            return op
        if not has_shapes:
            call = call._replace(shapes=None, dtype=None, flops=None)
        if not has_scopes:
            op, call = op._replace(scope=None, path=""), call._replace(phase=None)
        return op._replace(
            call=call if has_calls else None, source=op.source if has_sources else None
        )

    def joined(ops: list[OpTime]) -> list[OpTime]:
        groups: dict[Hashable, list[OpTime]] = defaultdict(list)
        for op in map(reduced, ops):
            if not (is_uneven and op.module == ON_THE_HOST):
                groups[op.identity].append(op)
        return [*map(_sum, groups.values())]

    return joined(old), joined(new)


def _without_pools(ops: list[OpTime], others: list[OpTime]) -> list[OpTime]:
    """Each host pools for itself, so a pool says nothing of a change. Nor does what it may hide."""
    own, theirs = (pools_among(op.name for op in each) for each in (ops, others))
    if not (own or theirs):
        return ops
    named = {op.name for op in others}
    hidden = {op.name for op in ops if op.name not in named and pool_of(op.name) in theirs - own}
    return [op for op in ops if op.name not in own and op.name not in hidden]


def with_layers_joined(pairs: Iterable[OpPair]) -> list[OpPair]:
    """One pair for the calls of like layers, but for any that changed unlike the others."""

    def site(op: OpTime | None) -> Hashable:
        return op and (op.name, classes_in(op.scope), op.source, op.call)

    joined: list[OpPair] = []
    alike: dict[Hashable, list[OpPair]] = defaultdict(list)
    for pair in pairs:
        is_call = any(op and op.call for op in pair)
        (alike[site(pair[0]), site(pair[1])] if is_call else joined).append(pair)
    for layers in alike.values():
        times = np.array([[op.time.value if op else 0 for op in pair] for pair in layers])
        growth = times[:, 1] - times[:, 0]
        apart = abs(growth - np.median(growth))
        noise = thresholds.SAME_OP_ERRORS * np.median(apart) * (len(layers) > 2)
        is_odd = apart > max(thresholds.ODD_GROWTH * np.median(times), noise)
        joined += (layers[at] for at in np.flatnonzero(is_odd))
        if rest := [layers[at] for at in np.flatnonzero(~is_odd)]:
            old, new = ([op for op in side if op] for side in zip(*rest, strict=True))
            joined.append((_sum(old) if old else None, _sum(new) if new else None))
    return joined


def _sum(ops: Sequence[OpTime]) -> OpTime:
    """Like ops are slow in the same steps, so their errors add up in full."""
    first = ops[0]
    if len(ops) == 1:
        return first
    time = Mean(sum(op.time.value for op in ops), 0, first.time.samples, 0)
    executions = sum(op.time.value / op.each_ms for op in ops if op.each_ms)
    if first.call and any(op.shapes != first.shapes for op in ops):
        first = first._replace(call=first.call._replace(shapes=VARYING))
    return first._replace(
        scope=shared_scope(op.scope for op in ops),
        path=shared_scope(op.path for op in ops) or "",
        time=time.with_error(sum(op.time.error for op in ops)),
        hidden_ms=sum(op.hidden_ms for op in ops),
        each_ms=time.value / executions if executions else 0,
    )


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
        return re.sub(r":\d+ |\(\d+\): ", " ", op.name)
    return op.name if op.role in SPANS else family(op.name)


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
