"""Pairs the ops of a profile with the nodes of a graph, by name."""

import re
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Protocol, TypeVar

# What inlining adds to a name, and what grappler adds when it rewrites an op.
_ADDED = re.compile(r"/_\d+(?=/|$)|ArithmeticOptimizer/[A-Za-z0-9]+_|/unary_ops_composition$")
_WRAPPER = r"(?:Stateful)?PartitionedCall(?:_\d+)?/"
_MOST_WRAPPERS = 4


class Named(Protocol):
    @property
    def name(self) -> str: ...


Ours = TypeVar("Ours", bound=Named)
Theirs = TypeVar("Theirs", bound=Named)


def pair(nodes: Sequence[Ours], ops: Sequence[Theirs]) -> dict[Theirs, Ours]:
    """Inlining numbers its scopes, and either side may be inside calls that the other lacks."""
    ours = [_by_key(nodes, wrappers) for wrappers in range(_MOST_WRAPPERS)]
    theirs = [_by_key(ops, wrappers) for wrappers in range(_MOST_WRAPPERS)]
    estimated, ran = max(
        product(ours, theirs), key=lambda sides: len(sides[0].keys() & sides[1].keys())
    )
    return {op: estimated[key] for key, op in ran.items() if key in estimated}


def _by_key(items: Iterable[Ours], wrappers: int) -> dict[str, Ours]:
    prefix = re.compile(f"^(?:{_WRAPPER}){{{wrappers}}}")
    return {prefix.sub("", _ADDED.sub("", item.name)): item for item in items}
