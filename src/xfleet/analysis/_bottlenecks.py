"""What holds up an ordinary step: copies or ops. And memory."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from xfleet import thresholds
from xfleet.analysis._breakdown import Breakdown, breakdowns
from xfleet.analysis._finding import Evidence, Finding
from xfleet.analysis._op_times import OpCost
from xfleet.measures import Role, family, scope_path
from xfleet.run import Run

_OP_FACTS = "name", "source", "source_from", "bound", "efficiency", "flops_per_second"


def exposed_transfers(run: Run) -> Iterator[Finding]:
    """The devices wait for copies."""
    for step in breakdowns(run):
        if step.matters(cost := step.usual_ms(Role.TRANSFER)):
            ops = longest_ops(step, Role.TRANSFER)
            evidence = {"others_like_it": len(ops[1:])}
            yield led_by(step, ops, "transfer", "copies", cost, evidence)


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
    facts = {fact: getattr(op, fact) for fact in _OP_FACTS} | {"ms": top.usual_ms}
    facts["bytes_each"] = op.bytes_accessed and op.executions and op.bytes_accessed / op.executions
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
        left = [cost for cost in step.ops if cost.op.role == Role.COMPUTE and cost.usual_ms]
        named: list[_Group] = []
        while left and len(named) < thresholds.MOST_OP_FINDINGS:
            group = _hot_spot(_Group((), left, True), named)
            if named and not step.matters(group.ms):
                break
            yield _op_finding(step, group)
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
        if len(path := scope_path(cost.op.scope)) > depth:
            scopes[re.sub(r"_?\d+$", "", path[depth])][path[depth]].append(cost)
        else:
            lines[cost.op.source or family(cost.op.name.rpartition("/")[2])].append(cost)
    parts = [_Group(group.path, ops, False) for ops in lines.values()]
    for stem, siblings in scopes.items():
        layers = [_Group((*group.path, name), ops, True) for name, ops in siblings.items()]
        top, *others = sorted(layers, key=lambda part: -part.ms)
        if not others or top.ms > thresholds.ODD_LAYER * median(part.ms for part in others):
            parts += layers  # All the others together would outweigh the one that is wasteful.
        else:
            together = [cost for layer in layers for cost in layer.ops]
            parts.append(_Group((*group.path, f"{stem}*"), together, True))
    return parts


def _op_finding(step: Breakdown, group: _Group) -> Finding:
    top, scope = max(group.ops, key=lambda cost: cost.usual_ms), "/".join(group.path)
    if not step.matters(group.ms):
        reason = "minor"
    elif top.op.efficiency is None:
        reason = "costly"
    else:
        is_near_peak = top.op.efficiency > thresholds.NEAR_ITS_PEAK
        reason = f"{top.op.bound}_bound" if is_near_peak else "far_from_peak"
    evidence = {"ops": len(group.ops), "scope": scope, "is_scope": group.is_scope}
    found = led_by(step, group.ops, "op", reason, group.ms, evidence)
    return replace(found, scope=scope or found.scope)


def nearly_full(run: Run) -> Iterator[Finding]:
    """A device is near the capacity of its memory, and what holds that."""
    accelerators = (each for each in run.devices if each.worker.is_accelerator)
    full = [device for device in accelerators if device.fullness >= thresholds.NEARLY_FULL]
    if not full:
        return
    fullest = max(full, key=lambda device: device.fullness)
    hosts = sorted({device.worker.host for device in full})
    largest = module.buffers[0] if (module := run.largest_module) else None
    yield Finding(
        kind="memory",
        reason="nearly_full",
        hosts=hosts if len(hosts) < len(run.hosts) else [],
        device=fullest.worker.device,
        cause=largest.op if largest else None,
        scope=largest.scope if largest else None,
        source=largest.source if largest else None,
        evidence={
            "worker": fullest.worker,
            "peak_bytes": fullest.peak_bytes,
            "capacity_bytes": fullest.capacity_bytes,
            "fullness": fullest.fullness,
            "other_devices": len(full) - 1,
            "module": module and {"name": module.name, "bytes": module.buffer_bytes},
            "buffer": largest,
        },
    )
