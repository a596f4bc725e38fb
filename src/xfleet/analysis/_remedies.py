"""Groups the calls of a PyTorch step by what would make them faster, or else by their family."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from xfleet import thresholds
from xfleet.analysis._breakdown import Breakdown
from xfleet.analysis._finding import Evidence
from xfleet.analysis._fix import Fix, Selection
from xfleet.analysis._layers import classes_in, together
from xfleet.analysis._op_times import OpCost
from xfleet.analysis._parts import Timed
from xfleet.analysis._statistics import ranked
from xfleet.hardware import Math
from xfleet.measures import (
    ELEMENTWISE_FAMILIES,
    FUSABLE_OPTIMIZER,
    FUSED_UPDATE,
    MATRIX_FAMILIES,
    UNFUSED_ATTENTION,
    Family,
    Phase,
)
from xfleet.run import Op, Run

_MODULES_NAMED = 3
_DOING_LESS = ("recomputation", UNFUSED_ATTENTION, "unfused", "unfused_optimizer")


class Group(NamedTuple):
    """Calls that make one finding."""

    subject: str
    """A family, a phase, a remedy, or else `op` for the calls of one name."""
    costs: list[OpCost]
    remedy: str | None = None

    @property
    def ms(self) -> float:
        return sum(cost.usual_ms for cost in self.costs)


class _Module(NamedTuple):
    module_class: str
    ms: float


def faster_types(run: Run, op: Op) -> list[str]:
    """Those in which the run's devices would multiply much faster than that op does."""
    may_be_sparse = op.family == Family.MATMUL and op.shapes and op.flops is None
    if op.math not in (Math.FLOAT32, Math.TF32) or may_be_sparse or not run.trusted_devices:
        return []
    peaks = dict(run.trusted_devices[0].peak_flops_by_type or ())
    least = thresholds.FASTER_TYPE * peaks.get(op.math, float("inf"))
    sixteen_bits = Math.BFLOAT16 if Math.BFLOAT16 in peaks else Math.FLOAT16
    return [math for math in (sixteen_bits, Math.TF32) if peaks.get(math, 0) >= least]


def _is_misaligned(op: Op) -> bool:
    is_slow = op.efficiency is not None and op.efficiency < thresholds.HEALTHY
    return bool(op.flaw and op.flaw.isdigit()) and is_slow and not _is_tiny(op)


def _is_tiny(op: Op) -> bool:
    return op.total_ms < thresholds.TINY_KERNEL_MS * op.executions


def can_fuse_optimizer(run: Run) -> bool:
    """Whether its optimizer has a fused form, and does not use it."""
    names = [op.name for op in run.ops]
    return any(map(FUSABLE_OPTIMIZER.match, names)) and not any(map(FUSED_UPDATE.search, names))


def groups_in(run: Run, step: Breakdown) -> list[Group]:
    """The costliest first. A call goes to the first remedy that is worth a finding."""
    remedies: dict[str, Callable[[Op], object]] = {
        "recomputation": lambda op: op.phase == Phase.RECOMPUTE,
        UNFUSED_ATTENTION: lambda op: op.flaw == UNFUSED_ATTENTION,
        "float32": lambda op: faster_types(run, op),
        "misaligned": _is_misaligned,
    }
    left = [cost for cost in step.compute_ops if cost.usual_ms]
    groups = []
    for remedy, applies in remedies.items():
        group = Group(remedy, [cost for cost in left if applies(cost.op)], remedy)
        if step.matters(group.ms):
            groups.append(group)
            left = [cost for cost in left if not applies(cost.op)]
    by_subject: dict[tuple[str, str], list[OpCost]] = defaultdict(list)
    for cost in left:
        by_subject[_subject_of(cost.op)].append(cost)
    for (subject, _), costs in by_subject.items():
        groups += _of_one_subject(run, step, Group(subject, costs))
    return sorted(groups, key=lambda group: -group.ms)


def _subject_of(op: Op) -> tuple[str, str]:
    if op.phase == Phase.OPTIMIZER:
        return Phase.OPTIMIZER, ""
    if op.family in ELEMENTWISE_FAMILIES:
        return Family.ELEMENTWISE, ""
    return (op.family, "") if op.family else ("op", op.name)


def _of_one_subject(run: Run, step: Breakdown, group: Group) -> Iterator[Group]:
    total = together(group.costs).op
    if group.subject == Phase.OPTIMIZER:
        yield group._replace(remedy="unfused_optimizer" if can_fuse_optimizer(run) else None)
    elif group.subject == Family.ELEMENTWISE:
        is_fusable = total.fusable_ms >= thresholds.MOSTLY_FUSABLE * total.self_ms
        yield group._replace(remedy="unfused" if is_fusable else None)
    elif (
        total.layout_ms > thresholds.MUCH_LAYOUT * total.self_ms
        and total.family == Family.CONVOLUTION
    ):
        yield group._replace(remedy="layout")
    else:
        # A healthy mean must not hide slow calls that matter.
        least = min(thresholds.NEAR_ITS_PEAK, (total.efficiency or 0) / thresholds.ODD_LAYER)
        is_slow = [(cost.op.efficiency or 1) < least for cost in group.costs]
        slow = [cost for cost, flag in zip(group.costs, is_slow, strict=True) if flag]
        others = [cost for cost, flag in zip(group.costs, is_slow, strict=True) if not flag]
        parts = group._replace(costs=slow), group._replace(costs=others)
        are_fast = others and (together(others).op.efficiency or 0) > thresholds.NEAR_ITS_PEAK
        yield from parts if are_fast and step.matters(parts[0].ms) else [group]


def evidence_of(run: Run, step: Breakdown, group: Group) -> Evidence:
    compute_ms = sum(cost.usual_ms for cost in step.compute_ops)
    total = together(group.costs).op
    classes = (
        (classes_in(cost.op.scope).rpartition("/")[2], cost.usual_ms) for cost in group.costs
    )
    modules = [_Module(name, ms) for name, ms in ranked(classes) if name][:_MODULES_NAMED]
    evidence: dict[str, Any] = {
        "subject": group.subject,
        "all_calls": Timed(total.name, group.ms) if group.subject == "op" else None,
        "is_part": _is_part(step, group) or None,
        "compute_share": group.ms / compute_ms,
        "has_devices": step.kind.has_devices,
        "rate": _rate(group.costs),
        "modules": [each for each in modules if step.matters(each.ms)] or modules[:1],
        "is_tiny": step.kind.has_devices and _is_tiny(total),
    }
    match group.remedy:
        case "unfused":
            evidence["fusable_share"] = total.fusable_ms / total.self_ms
        case "layout":
            evidence["layout_ms"] = group.ms * total.layout_ms / total.self_ms
        case "misaligned":
            evidence["odd_size"] = int(total.flaw or 0)
        case "recomputation":
            device = run.fullest_device
            evidence["fullness"] = (device and device.fullness) or None
    return evidence


def fix_of(run: Run, step: Breakdown, costs: Sequence[OpCost], remedy: str | None) -> Fix:
    """At a rate that the device can attain. With none known, or where the remedy is to do less,
    the ops take no time."""
    ms, selection = sum(c.usual_ms for c in costs), Selection.of_ops([c.op for c in costs])
    if remedy in _DOING_LESS or _rate(costs)["efficiency"] is None:
        return Fix("gone", [step.change(selection)], ms)
    peaks = dict(run.trusted_devices[0].peak_flops_by_type or ()) if run.trusted_devices else {}
    faster = {cost.op.math: types[0] for cost in costs if (types := faster_types(run, cost.op))}

    def factor(op: Op) -> float:
        of_peak = op.efficiency or thresholds.ATTAINABLE
        if remedy == "float32" and op.bound == "compute" and op.math and op.math in faster:
            of_peak *= peaks[op.math] / peaks[faster[op.math]]
        return min(of_peak / thresholds.ATTAINABLE, 1)

    mean = sum(factor(cost.op) * cost.usual_ms for cost in costs) / ms
    math = min(faster.values()) if remedy == "float32" and faster else None
    evidence = {"efficiency": thresholds.ATTAINABLE, "math": math}
    return Fix(
        "attainable" if mean < 1 - 1e-9 else "attained",
        [step.change(selection, mean)],
        ms,
        evidence,
    )


def _is_part(step: Breakdown, group: Group) -> bool:
    """Whether other findings have much of its family."""
    subject = _subject_of(group.costs[0].op)
    in_all = sum(cost.usual_ms for cost in step.ops if _subject_of(cost.op) == subject)
    return group.subject == subject[0] and step.matters(in_all - group.ms)


def _rate(costs: Sequence[OpCost]) -> Evidence:
    """Of those whose cost is known, if they have most of the time."""

    def known(is_known: Callable[[Op], bool]) -> Op | None:
        some = [cost for cost in costs if is_known(cost.op)]
        most_ms = thresholds.LEAST_COSTED_COMPUTE * sum(cost.usual_ms for cost in costs)
        return together(some).op if sum(cost.usual_ms for cost in some) > most_ms else None

    judged = known(lambda op: op.efficiency is not None)
    is_matrix = all(cost.op.family in MATRIX_FAMILIES for cost in costs)
    counted = known(lambda op: is_matrix and bool(op.flops))
    return {
        "flops_per_second": counted and counted.flops_per_second,
        "efficiency": judged and judged.efficiency,
        "bound": judged and judged.bound,
        "math": judged.math if judged and is_matrix else None,
    }


def what_is_lacking(run: Run, step: Breakdown) -> list[str]:
    """What it would take for more to be said of its ops."""
    costs = step.compute_ops
    bare = (c for c in costs if c.op.category == "kernel" and not (c.op.scope or c.op.source))
    is_bare = 2 * sum(cost.usual_ms for cost in bare) > sum(cost.usual_ms for cost in costs)
    if is_bare and step.kind.launching.graph_launches and run.framework in ("pytorch", None):
        return ["capture"]
    has_peaks = any(device.peak_flops for device in run.trusted_devices)
    lacks = {
        "peaks": step.kind.has_devices and not has_peaks and any(c.op.flops for c in costs),
        "shapes": run.calls and not any(call.shapes for call in run.calls),
        "stacks": run.calls and not any(call.scope or call.source for call in run.calls),
    }
    return [what for what, is_lacking in lacks.items() if is_lacking]
