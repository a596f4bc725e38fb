"""Pairs the ops of two runs, although XLA numbers them afresh at each compilation."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from xfleet.fleet._op_sums import OpTime
from xfleet.measures import Role, family

Pair = tuple[OpTime | None, OpTime | None]
_ALIKE = 0.1
_ALIKE_ERRORS = 3


def match_ops(before: Sequence[OpTime], after: Sequence[OpTime]) -> Iterator[Pair]:
    families: dict[tuple[str, str], tuple[list[OpTime], list[OpTime]]] = defaultdict(
        lambda: ([], [])
    )
    for side, ops in enumerate([before, after]):
        for op in sorted(ops, key=_number):
            # TensorFlow numbers its modules too.
            families[re.sub(r"\d+", "", op.module), _lasting_name(op)][side].append(op)
    for family_of_ops in families.values():
        # An op that is still in its scope is paired there.
        shared = set.intersection(*({op.scope for op in ops} for ops in family_of_ops))
        scopes: dict[str | None, tuple[list[OpTime], list[OpTime]]] = defaultdict(lambda: ([], []))
        for side, ops in enumerate(family_of_ops):
            for op in ops:
                scopes[op.scope if op.scope in shared else None][side].append(op)
        for old, new in scopes.values():
            yield from _match_family(old, new)


def _lasting_name(op: OpTime) -> str:
    if op.category == "python":  # An edit moves a function to another line.
        return re.sub(r":\d+ ", " ", op.name)
    return op.name if op.role in (Role.HOST, Role.WAIT) else family(op.name)


def _match_family(old: list[OpTime], new: list[OpTime]) -> Iterator[Pair]:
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
    changes = [
        b.time.value - a.time.value for a, b in zip(old, new, strict=True) if not _alike(a, b)
    ]
    return -min(changes, default=0) > _ALIKE * max(changes, default=0) > 0


def _take_named(
    old: list[OpTime], new: list[OpTime], accept: Callable[[OpTime, OpTime], bool]
) -> list[Pair]:
    named = {op.name: op for op in old}
    pairs = [(named.pop(b.name), b) for b in new if b.name in named and accept(named[b.name], b)]
    return _remove(pairs, old, new)


def _take_alike(old: list[OpTime], new: list[OpTime]) -> list[Pair]:
    ones, others = (sorted(ops, key=lambda op: op.time.value) for ops in (old, new))
    pairs = []
    while ones and others:
        if _alike(ones[-1], others[-1]):
            pairs.append((ones.pop(), others.pop()))
        else:
            (ones if ones[-1].time.value > others[-1].time.value else others).pop()
    return _remove(pairs, old, new)


def _remove(pairs: Sequence[Pair], old: list[OpTime], new: list[OpTime]) -> list[Pair]:
    taken = {id(op) for pair in pairs for op in pair}
    for ops in (old, new):
        ops[:] = [op for op in ops if id(op) not in taken]
    return list(pairs)


def _alike(one: OpTime, other: OpTime) -> bool:
    errors = _ALIKE_ERRORS * math.hypot(one.time.error, other.time.error)
    return abs(one.time.value - other.time.value) <= max(_ALIKE * one.time.value, errors)


def _number(op: OpTime) -> tuple[str, int, str]:
    return op.module, len(op.name), op.name
