"""A step's modules or scopes as a tree, in which like layers are one branch."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xfleet.analysis._layers import is_odd_layer
from xfleet.analysis._op_times import OpCost

_MOST_BRANCHES = 150
_LEAST_SHARE = 0.002  # Of the time of all the ops.
_NUMBER = re.compile(r"\d+$")


class Branch(NamedTuple):
    """With all that is inside it."""

    path: tuple[str, ...]  # `layer*` stands for like layers.
    layers: int  # How many names its own stands for.
    exposed_ms: float
    efficiency: float | None  # Of its ops, by their time. None unless most of that time has one.


class ScopeTree(NamedTuple):
    branches: list[Branch]  # Each is followed by those inside it, the costliest first.
    is_whole: bool
    unscoped_ms: float


_Placed = tuple[tuple[str, ...], OpCost]  # An op, after the scopes that it is in.


def scope_tree(costs: Sequence[OpCost]) -> ScopeTree:
    placed = [(cost.op.path, cost) for cost in costs if cost.exposed_ms]
    found = list(_branches(placed, (), least_ms=_LEAST_SHARE * _time(placed)))
    by_size = sorted(filter(None, found), key=lambda each: (-each.exposed_ms, len(each.path)))
    kept = set(by_size[:_MOST_BRANCHES])
    branches = [branch for branch in found if branch and branch in kept]
    unscoped_ms = sum(cost.exposed_ms for path, cost in placed if not path)
    return ScopeTree(branches, len(branches) == len(found), round(unscoped_ms, 6))


def _branches(
    ops: Sequence[_Placed], above: tuple[str, ...], least_ms: float
) -> Iterator[Branch | None]:
    """None stands for one that is too small to show."""
    by_name: dict[str, list[_Placed]] = defaultdict(list)
    for path, cost in ops:
        if len(path) > len(above):
            by_name[path[len(above)]].append((path, cost))
    joined = [
        (name, len(layers), [op for layer in layers for op in by_name[layer]])
        for name, layers in _like_layers({name: _time(its) for name, its in by_name.items()})
    ]
    for name, layers, inside in sorted(joined, key=lambda each: (-_time(each[2]), each[0])):
        if (ms := _time(inside)) < least_ms:
            yield None
            continue
        yield Branch((*above, name), layers, round(ms, 6), _efficiency(inside))
        yield from _branches(inside, (*above, name), least_ms)


def _like_layers(times: dict[str, float]) -> Iterator[tuple[str, list[str]]]:
    """Names that differ only in their number. One that takes much longer stays apart."""
    alike = defaultdict(list)
    for name in sorted(times, key=lambda name: -times[name]):
        alike[_NUMBER.sub("*", name)].append(name)
    for glob, (top, *others) in alike.items():
        if others and not is_odd_layer(times[top], (times[name] for name in others)):
            yield glob, [top, *others]
            continue
        yield top, [top]
        if others:
            yield glob if others[1:] else others[0], others


def _time(ops: Sequence[_Placed]) -> float:
    return sum(cost.exposed_ms for _, cost in ops)


def _efficiency(ops: Sequence[_Placed]) -> float | None:
    known = [(c.exposed_ms, c.op.efficiency) for _, c in ops if c.op.efficiency is not None]
    known_ms = sum(ms for ms, _ in known)
    if 2 * known_ms <= _time(ops):
        return None
    return round(sum(ms * efficiency for ms, efficiency in known) / known_ms, 4)
