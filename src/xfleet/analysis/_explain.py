"""All the findings of a run, in order."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xfleet import thresholds
from xfleet.analysis import (
    _bottlenecks,
    _communication,
    _doubts,
    _gains,
    _idle,
    _memory,
    _outliers,
    _stragglers,
)
from xfleet.analysis._finding import DOUBT, Finding
from xfleet.analysis._remedies import can_fuse_optimizer
from xfleet.measures import Fault, family
from xfleet.run import Run, per_run

# To add a finding, list its function here, and word it in `wording/_findings.py`.
FINDERS: list[Callable[[Run], Iterable[Finding]]] = [
    _outliers.outlier_steps,
    _stragglers.stragglers,
    _idle.host_bound,
    _idle.syncs,
    _bottlenecks.exposed_transfers,
    _communication.exposed_collectives,
    _bottlenecks.costly_ops,
    _memory.nearly_full,
    _doubts.faulty_profiles,
    _doubts.impossible_rates,
    _doubts.missing_ranks,
    _doubts.late_starts,
    _doubts.profiler_overhead,
    _doubts.hidden_stragglers,
    _doubts.unsure_steps,
    _gains.misfits,
]


@per_run
def explain(run: Run) -> list[Finding]:
    """By gain, or by cost where that is not known. Those with neither come last."""
    found = [
        _priced(run, _gains.with_gain(run, finding)) for find in FINDERS for finding in find(run)
    ]
    if any(doubt.fault == Fault.UNKNOWN_EVENTS for doubt in run.doubts):
        found = [f if f.kind == DOUBT else replace(f, confidence="tentative") for f in found]
    found.sort(key=lambda finding: finding.worth, reverse=True)
    seen: Counter[str] = Counter()
    ranked = []
    for rank, finding in enumerate(found, start=1):
        seen[subject := _subject(finding)] += 1
        digest = hashlib.blake2b(f"{subject} {seen[subject]}".encode(), digest_size=4).hexdigest()
        ranked.append(replace(finding, rank=rank, id=f"{finding.kind}-{digest}"))
    return ranked


def first_to_fix(ranked: Sequence[Finding]) -> Finding | None:
    """Of one kind of step's worded findings. It is the first, unless a surer gain comes near.

    Most gains are bounds, for work that takes no time at all. A straggler's is what its peers do
    attain, and a finding with advice at least has a known fix.
    """

    def comes_near(finding: Finding, rivals: Sequence[Finding]) -> bool:
        least_ms = thresholds.SMALLEST_FINDING * finding.evidence["overall_ms"]
        best_ms = max((rival.worth[0] for rival in rivals), default=0)
        return finding.worth[0] >= max(least_ms, thresholds.SURER_GAIN_LEADS * best_ms)

    advised = [finding for finding in ranked if finding.advice]
    holdups = [f for f in ranked if f.is_holdup and f.confidence == "firm"]
    candidates = [
        *(finding for finding in holdups if comes_near(finding, advised)),
        *(finding for finding in advised if comes_near(finding, ranked)),
        *ranked,
    ]
    return next(iter(candidates), None)


def _priced(run: Run, finding: Finding) -> Finding:
    """With its share, and with all that its sentence needs in its evidence."""
    kind = next((kind for kind in run.kinds if kind.name == finding.step_name), None)
    cost, gain = (ms if ms is None else round(ms, 6) for ms in (finding.cost_ms, finding.gain_ms))
    share = round(kind.share_of(finding.cost_ms or 0), 6) if kind else None
    facts: dict[str, Any] = {"run": run.name, "cost_ms": cost, "gain_ms": gain, "share": share}
    evidence = {**facts, "framework": run.framework, "hosts": finding.hosts or None}
    evidence["profiler"] = run.profiler
    if kind:
        evidence |= {"step_name": kind.name, "run_steps": kind.count, "overall_ms": kind.overall_ms}
        evidence |= {"is_serving": kind.is_serving or None}
        if any(kind.launching[1:]):
            evidence["launching"] = kind.launching._asdict() | {"step_name": None}
    if finding.reason == "optimizer":
        evidence["can_fuse_optimizer"] = can_fuse_optimizer(run)
    step = None if kind and kind.is_whole_capture else finding.step
    evidence = _as_json({**evidence, **finding.evidence})
    return replace(finding, **facts, hosts=list(finding.hosts), step=step, evidence=evidence)


def _subject(finding: Finding) -> str:
    """What it is about, without what differs from one recording or compilation to the next."""
    if subject := finding.evidence.get("subject"):
        what = subject, finding.cause if subject == "op" else None
    elif finding.kind == "op":
        is_scope = finding.evidence["is_scope"]
        what = finding.scope, None if is_scope else finding.source or family(finding.cause or "")
    else:
        what = finding.reason, finding.device
    return repr((finding.kind, finding.step_name, finding.hosts, what))


def _as_json(value: Any) -> Any:
    """Records become objects, and what is not known is left out."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        items = ((key, _as_json(item)) for key, item in value.items())
        return {key: item for key, item in items if item is not None}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else None
    return str(value) if isinstance(value, str) else value
