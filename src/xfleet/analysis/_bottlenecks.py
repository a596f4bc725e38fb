"""What holds up an ordinary step: copies or ops."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xfleet import thresholds
from xfleet.analysis._breakdown import Breakdown, breakdowns
from xfleet.analysis._finding import Evidence, Finding
from xfleet.analysis._layers import innermost, is_odd_layer, with_layers_joined
from xfleet.analysis._op_times import OpCost
from xfleet.analysis._remedies import evidence_of, faster_types, fix_of, groups_in, what_is_lacking
from xfleet.measures import VARYING, Role, family, pools_among
from xfleet.run import Run

_OP_FACTS = "name source source_from bound efficiency flops_per_second dtype math family phase"


def exposed_transfers(run: Run) -> Iterator[Finding]:
    """The devices wait for copies."""
    for step in breakdowns(run):
        if step.matters(cost := step.usual_ms(Role.TRANSFER)):
            ops = longest_ops(step, Role.TRANSFER)
            evidence = {"others_like_it": len(ops[1:])}
            found = led_by(step, ops, "transfer", "copies", cost, evidence)
            yield replace(found, fix=step.gone(Role.TRANSFER, cost))


def longest_ops(step: Breakdown, role: Role) -> list[OpCost]:
    """The longest op of a role, and those that take at least half as long."""
    costs = sorted((c for c in step.ops if c.op.role == role), key=lambda cost: -cost.usual_ms)
    return [cost for cost in costs if cost.usual_ms and cost.usual_ms >= costs[0].usual_ms / 2]


def led_by(
    step: Breakdown, ops: Sequence[OpCost], kind: str, reason: str, ms: float, evidence: Evidence
) -> Finding:
    """A finding about some ops together. It names the costliest, with that one's own time."""
    found = Finding(kind=kind, reason=reason, step_name=step.kind.name, cost_ms=ms)
    evidence = {**evidence, "without_hosts": step.slow_hosts}
    if not ops:
        return replace(found, evidence=evidence)
    top = max(ops, key=lambda cost: cost.usual_ms)
    op = top.op
    facts = {fact: getattr(op, fact) for fact in _OP_FACTS.split()} | {"ms": top.usual_ms}
    facts["bytes_each"] = op.bytes_accessed and op.executions and op.bytes_accessed / op.executions
    facts["shapes"] = op.shapes if op.shapes in (None, VARYING) else json.loads(op.shapes or "")
    facts["in_modules"] = innermost(op.scope) if op.is_call else None
    found = replace(found, cause=op.name, scope=op.scope, source=op.source, step=top.step)
    return replace(found, evidence={**evidence, "op": facts, "shown_on": top.most_on})


class _Group(NamedTuple):
    path: tuple[str, ...]  # Like layers are folded into one, as in `layer*`.
    ops: list[OpCost]
    is_scope: bool  # Else the ops of one line, or of one family, directly in that scope.

    @property
    def ms(self) -> float:
        return sum(cost.usual_ms for cost in self.ops)


def costly_ops(run: Run) -> Iterator[Finding]:
    """The scopes, lines and ops that take much of a step.

    The costliest is always named, so that even an idle job points at a line of code.
    """
    for step in breakdowns(run):
        has_calls = any(cost.op.is_call for cost in step.ops)
        found = [*(_costly_calls if has_calls else _costly_scopes)(run, step)]
        # A pool that only some hosts have made would show only a part of its ops' time.
        uneven = pools_among(c.op.name for c in step.ops if c.hosts < len(step.kind.hosts))
        found = [each for each in found if each.evidence["op"]["name"] not in uneven]
        if found and (lacks := what_is_lacking(run, step)):
            found[0] = replace(found[0], evidence={**found[0].evidence, "lacks": lacks})
        yield from found


def _costly_calls(run: Run, step: Breakdown) -> Iterator[Finding]:
    """One with a remedy is never left out for being only the fourth."""
    for rank, group in enumerate(groups_in(run, step)):
        if not rank or (
            step.matters(group.ms) and (group.remedy or rank < thresholds.MOST_OP_FINDINGS)
        ):
            sites, evidence = with_layers_joined(group.costs), evidence_of(run, step, group)
            reason = _reason(step, group.ms, group.remedy, evidence["rate"])
            found = _op_finding(run, step, sites, reason, group.ms, evidence)
            fix = fix_of(run, step, group.costs, group.remedy)
            yield replace(found, evidence={**found.evidence, "scope": found.scope}, fix=fix)


def _costly_scopes(run: Run, step: Breakdown) -> Iterator[Finding]:
    left = [cost for cost in step.compute_ops if cost.usual_ms]
    named: list[_Group] = []
    while left and len(named) < thresholds.MOST_OP_FINDINGS:
        group = _hot_spot(_Group((), left, True), named)
        if named and not step.matters(group.ms):
            break
        top, scope = max(group.ops, key=lambda cost: cost.usual_ms).op, "/".join(group.path)
        remedy = "float32" if faster_types(run, top) else None
        reason = _reason(step, group.ms, remedy, top._asdict())
        evidence = {"scope": scope, "is_scope": group.is_scope}
        found = _op_finding(run, step, group.ops, reason, group.ms, evidence)
        yield replace(found, scope=scope or found.scope, fix=fix_of(run, step, group.ops, remedy))
        named.append(group)
        taken = {id(cost) for cost in group.ops}
        left = [cost for cost in left if id(cost) not in taken]


def _hot_spot(group: _Group, named: Sequence[_Group]) -> _Group:
    """Goes down the scopes for as long as one part has most of the time."""
    whole_model_ms = thresholds.WHOLE_MODEL * (group.ms + sum(each.ms for each in named))
    while group.is_scope:
        parts = _parts_of(group)
        top = max(parts, key=lambda part: part.ms)
        is_too_wide = group.ms > whole_model_ms and any(part.is_scope for part in parts)
        is_whole = not any(each.path[: len(group.path)] == group.path for each in named)
        is_spread = top.ms < thresholds.DOMINANT_PART * group.ms
        if group.path and is_whole and is_spread and not is_too_wide:
            break
        group = top
    return group


def _parts_of(group: _Group) -> list[_Group]:
    depth = len(group.path)
    scopes: dict[str, dict[str, list[OpCost]]] = defaultdict(lambda: defaultdict(list))
    lines: dict[str, list[OpCost]] = defaultdict(list)
    for cost in group.ops:
        if len(path := cost.op.path) > depth:
            scopes[re.sub(r"_?\d+$", "", path[depth])][path[depth]].append(cost)
        else:
            lines[cost.op.source or family(cost.op.name.rpartition("/")[2])].append(cost)
    parts = [_Group(group.path, ops, False) for ops in lines.values()]
    for stem, siblings in scopes.items():
        layers = [_Group((*group.path, name), ops, True) for name, ops in siblings.items()]
        top, *others = sorted(layers, key=lambda part: -part.ms)
        if not others or is_odd_layer(top.ms, (part.ms for part in others)):
            parts += layers  # All the others together would outweigh the one that is wasteful.
        else:
            together = [cost for layer in layers for cost in layer.ops]
            parts.append(_Group((*group.path, f"{stem}*"), together, True))
    return parts


def _reason(step: Breakdown, ms: float, remedy: str | None, rate: Evidence) -> str:
    if not step.matters(ms):
        return "minor"
    if remedy or rate["efficiency"] is None:
        return remedy or "costly"
    is_near_peak = rate["efficiency"] > thresholds.NEAR_ITS_PEAK
    return f"{rate['bound']}_bound" if is_near_peak else "far_from_peak"


def _op_finding(
    run: Run, step: Breakdown, ops: Sequence[OpCost], reason: str, ms: float, evidence: Evidence
) -> Finding:
    top = max(ops, key=lambda cost: cost.usual_ms).op
    evidence = {**evidence, "ops": len(ops), "faster_types": faster_types(run, top) or None}
    return led_by(step, ops, "op", reason, ms, evidence)
