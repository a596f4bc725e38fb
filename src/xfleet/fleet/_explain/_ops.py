"""The finding `op`: the scopes, lines and ops that take much of a step."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from xfleet.fleet._explain._advice import advice
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._summary import OpCost, StepSummary
from xfleet.measures import Role, family, scope_path
from xfleet.words import code, ms, scaled

_MOST_FINDINGS = 3
_MOST_OF_IT = 0.6  # A part with this share of a scope is named in its place.
_THE_WHOLE_MODEL = 0.75  # Of the compute. To name such a scope would tell nobody anything.
_STANDS_OUT = 1.5  # Times its like-named siblings.
_NEAR_ITS_PEAK = 0.4


class _Group(NamedTuple):
    path: tuple[str, ...]  # Like layers are folded into one, as in `layer*`.
    ops: list[OpCost]
    is_scope: bool  # Else the ops of one line, or of one family, directly in that scope.

    @property
    def ms(self) -> float:
        return sum(op.usual_ms for op in self.ops)


def costly_ops(summary: StepSummary) -> Iterator[Finding]:
    """The costliest is always named, so that even an idle job points at a line of code."""
    ops = [op for op in summary.ops if op.role == Role.COMPUTE and op.usual_ms]
    named: list[_Group] = []
    for rank in range(_MOST_FINDINGS):
        if not ops:
            return
        group = _hot_spot(_Group((), ops, True), named)
        if rank and not summary.matters(group.ms):
            return
        yield _finding(summary, group)
        named.append(group)
        taken = set(group.ops)
        ops = [op for op in ops if op not in taken]


def _hot_spot(group: _Group, named: Sequence[_Group]) -> _Group:
    """Goes down the scopes for as long as one part has most of the time."""
    compute_ms = group.ms + sum(each.ms for each in named)
    while group.is_scope:
        parts = _parts_of(group)
        top = max(parts, key=lambda part: part.ms)
        is_too_wide = group.ms > _THE_WHOLE_MODEL * compute_ms and any(p.is_scope for p in parts)
        is_whole = not any(each.path[: len(group.path)] == group.path for each in named)
        if group.path and is_whole and not is_too_wide and top.ms < _MOST_OF_IT * group.ms:
            break
        group = top
    return group


def _parts_of(group: _Group) -> list[_Group]:
    depth = len(group.path)
    scopes: dict[str, dict[str, list[OpCost]]] = defaultdict(lambda: defaultdict(list))
    lines: dict[str, list[OpCost]] = defaultdict(list)
    for op in group.ops:
        if len(path := scope_path(op.scope)) > depth:
            scopes[re.sub(r"_?\d+$", "", path[depth])][path[depth]].append(op)
        else:
            lines[op.source or family(op.name.rpartition("/")[2])].append(op)
    parts = [_Group(group.path, ops, False) for ops in lines.values()]
    for stem, siblings in scopes.items():
        named = [_Group((*group.path, name), ops, True) for name, ops in siblings.items()]
        top, *others = sorted(named, key=lambda part: -part.ms)
        if not others or top.ms > _STANDS_OUT * median(part.ms for part in others):
            # Not all the others together, or they would outweigh the one that is wasteful.
            parts += named
        else:
            parts.append(
                _Group((*group.path, f"{stem}*"), [op for p in named for op in p.ops], True)
            )
    return parts


def _finding(summary: StepSummary, group: _Group) -> Finding:
    top, scope = max(group.ops, key=lambda op: op.usual_ms), "/".join(group.path)
    place = f" in {code(scope)}" if scope else ""
    if len(group.ops) == 1:
        text = f"The op {code(top.name)}{place} takes {summary.of_a_step(group.ms)}."
        text += f" It comes from {top.source}." if top.source else ""
    else:
        what = f"The scope {code(scope)} takes"
        if not group.is_scope:
            origin = f"from {top.source}" if top.source else "of one kind"
            what = f"{len(group.ops):,} ops {origin}{place} take"
        text = f"{what} {summary.of_a_step(group.ms)}. The costliest op there is {code(top.name)} "
        text += f"({ms(top.usual_ms)})"
        text += f", from {top.source}." if top.source and group.is_scope else "."
    return Finding(
        kind="op",
        cost_ms=group.ms,
        cause=top.name,
        step=top.step,
        scope=scope or top.scope,
        source=top.source,
        text=text + _efficiency(top),
        advice=advice(
            _trouble(top) if summary.matters(group.ms) else "minor op", summary.framework
        ),
    )


def _efficiency(op: OpCost) -> str:
    if op.efficiency is None:
        return f" It runs at {scaled(op.flops_a_second, 'FLOP/s')}." if op.flops_a_second else ""
    peak = "FLOP/s" if op.bound == "compute" else "bandwidth"
    text = f" It is {op.bound}-bound, at {op.efficiency:.0%} of the device's stated {peak}"
    return text + (", so that figure is low or caches help." if op.efficiency > 1 else ".")


def _trouble(op: OpCost) -> str:
    if op.efficiency is None:
        return "op"
    return f"{op.bound}-bound op" if op.efficiency > _NEAR_ITS_PEAK else "op far from its peak"
