"""Joins the calls that like layers make, of which a model has dozens."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from statistics import median
from typing import Any

from xfleet import thresholds
from xfleet.analysis._op_times import OpCost
from xfleet.run import Op

_LAYER_NUMBER = re.compile(r"_(\d+|\*)(?=/|$)")
_SUMS = "occurrences executions self_ms total_ms fusable_ms layout_ms".split()
_KNOWN_SUMS = "flops bytes_accessed computing_ms".split()


def classes_in(scope: str | None) -> str:
    """PyTorch numbers the modules of each class: `Block_3/Linear_7` is a `Block/Linear`."""
    return _LAYER_NUMBER.sub("", scope or "")


def shared_scope(scopes: Iterable[str | None]) -> str | None:
    """As far as their classes agree, as in `Model_0/Block_*/Linear_*`."""
    levels = (set(level) for level in zip(*((s or "").split("/") for s in scopes), strict=False))
    alike = takewhile(lambda level: len({*map(classes_in, level)}) == 1, levels)
    names = (f"{classes_in(min(each))}_*" if len(each) > 1 else min(each) for each in alike)
    return "/".join(names) or None


def enclosing_scopes(path: Sequence[str]) -> list[str]:
    """As in `a`, `a/b` and `a/b/c`."""
    return ["/".join(path[: depth + 1]) for depth in range(len(path))]


def innermost(scope: str | None) -> str | None:
    """Enough of a path of modules to find it by."""
    return "/".join(scope.split("/")[-2:]) if scope else None


def is_odd_layer(ms: float, others_ms: Iterable[float]) -> bool:
    """Whether it takes so much longer than its like layers that it must be named alone."""
    return ms > thresholds.ODD_LAYER * median(others_ms)


def with_layers_joined(costs: Iterable[OpCost]) -> list[OpCost]:
    """A layer that takes much longer than the others stays apart, and so do XLA's ops."""
    alike: dict[Hashable, list[OpCost]] = defaultdict(list)
    for cost in costs:
        op = cost.op
        site = op.name, op.shapes, op.dtype, op.phase, op.source, classes_in(op.scope)
        alike[site if op.is_call else id(cost)].append(cost)
    joined = []
    for layers in alike.values():
        if len(layers) == 1:
            joined += layers
            continue
        top, *others = sorted(layers, key=lambda cost: -cost.usual_ms)
        is_odd = is_odd_layer(top.usual_ms, (cost.usual_ms for cost in others))
        for some in [[top], others] if is_odd else [layers]:
            cost, scope = together(some), shared_scope(each.op.scope for each in some)
            joined.append(cost._replace(op=cost.op._replace(scope=scope)))
    return joined


def together(costs: Sequence[OpCost]) -> OpCost:
    """Their totals, with the description of the costliest."""
    top = max(costs, key=lambda cost: cost.usual_ms)
    if len(costs) == 1:
        return top
    times = ("exposed_ms", "self_ms", "usual_ms", "stalled_ms", "most_ms")
    sums: dict[str, Any] = {name: sum(getattr(cost, name) for cost in costs) for name in times}
    return top._replace(op=_total(top.op, [cost.op for cost in costs]), **sums)


def _total(top: Op, ops: Sequence[Op]) -> Op:
    sums: dict[str, Any] = {name: sum(getattr(op, name) for op in ops) for name in _SUMS}
    for name in _KNOWN_SUMS:
        amounts = [getattr(op, name) for op in ops]
        sums[name] = None if None in amounts else sum(amounts)
    total = top._replace(**sums, bound=None, efficiency=None)
    if not total.total_ms or any(op.efficiency is None for op in ops):
        return total
    efficiency = sum((op.efficiency or 0) * op.total_ms for op in ops) / total.total_ms
    computing_ms = sum(op.total_ms for op in ops if op.bound == "compute")
    bound = "compute" if 2 * computing_ms > total.total_ms else "memory"
    return total._replace(bound=bound, efficiency=round(efficiency, 4))
