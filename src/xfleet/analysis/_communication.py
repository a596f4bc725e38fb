"""The time in collectives: transfers, a pipeline's bubble, or waiting for peers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xfleet.analysis._bottlenecks import led_by, longest_ops
from xfleet.analysis._breakdown import Breakdown, breakdowns
from xfleet.analysis._collectives import CollectiveTotals, totals_in
from xfleet.analysis._finding import Finding
from xfleet.analysis._fix import no_waiting
from xfleet.analysis._matched import Matched, absent_peers, exposure, job_size, matched
from xfleet.analysis._stragglers import stragglers_in, usual_rows
from xfleet.lockstep import PAIRWISE, Collective, Floats, Indices, Kind, roles_of
from xfleet.measures import COMMUNICATION_KERNEL, Role, without_program_id
from xfleet.run import INFERRED, Run, StepKind
from xfleet.xspace import Mask


def exposed_collectives(run: Run) -> Iterator[Finding]:
    """Besides what the stragglers explain."""
    for step in breakdowns(run):
        if not step.matters(step.usual_ms(Role.COLLECTIVE)):
            continue
        steady = (each for each in stragglers_in(run, step.kind) if each.kind != Kind.STALLS)
        for_stragglers = max((finding.cost_ms or 0 for finding in steady), default=0)
        split = _Split(run, step)
        found = (
            [split.transfers(), split.waiting(for_stragglers)]
            if split.is_known
            else [split.unmatched(for_stragglers)]
        )
        for finding in (each for each in found if step.matters(each.cost_ms or 0)):
            if finding.reason in ("late_peers", "pipeline") and split.is_known:
                yield replace(finding, fix=no_waiting(step.kind.name))
            else:
                yield replace(finding, fix=step.gone(Role.COLLECTIVE, finding.cost_ms or 0))


class _Split:
    """The exposed time of the usual steps, shared out as the spans that were kept share it."""

    def __init__(self, run: Run, step: Breakdown) -> None:
        self._step, self._absent = step, absent_peers(run, step.kind)
        self._matched, self._totals = matched(run, step.kind), totals_in(run, step.kind)
        self._may_lack_ranks = run.framework == "pytorch" and not job_size(run)
        spans, meetings = self._matched.recording.spans, self._matched.meetings
        self._exposed = (
            exposure(step.kind, self._matched)
            * usual_rows(run, step.kind)[0][self._matched.rows[spans.worker, spans.step]]
        )
        known = self._exposed * meetings.is_matched
        self.is_known = bool(2 * known.sum() > self._exposed.sum())
        scale = step.usual_ms(Role.COLLECTIVE) / (known.sum() or 1)
        self._transfer = np.minimum(known, np.nan_to_num(meetings.transfer)).clip(0) * scale
        self._wait = known * scale - self._transfer

    def transfers(self) -> Finding:
        totals, rows = max(self._totals, key=lambda each: self._transfer[each[1]].sum())
        reason = "communication" if self._absent is None else "absent_peers"
        found = self._finding(reason, self._transfer.sum(), totals, rows, self._transfer)
        why = "absent_peers" if self._absent is not None else self._why_unsure(totals, rows)
        evidence = {**found.evidence, "unsure": why}
        return replace(found, confidence="tentative", evidence=evidence) if why else found

    def _why_unsure(self, totals: CollectiveTotals, rows: Indices) -> str | None:
        """A kernel that we know only by its timing, or by a word in its name, may well compute."""
        if totals.kind == INFERRED:
            return "only_timing"
        if totals.module or self._as_stated(rows).group_size:
            return None
        is_a_kernel = any(
            (c.op.name, c.op.category) == (totals.name, "kernel") for c in self._step.ops
        )
        if is_a_kernel and not COMMUNICATION_KERNEL.search(totals.name):
            return "only_name"
        return "job_size" if self._may_lack_ranks else None

    def waiting(self, for_stragglers: float) -> Finding:
        """In a pipeline every stage waits, even the slowest. Else the last to arrive does not."""
        recording, wait = self._matched.recording, self._wait
        in_pairs = wait * _is_between_stages(self._matched)
        by_worker = np.bincount(recording.spans.worker, in_pairs)[
            np.unique(recording.spans.worker[self._exposed > 0])
        ]
        cost, evidence = wait.sum() - for_stragglers, {"besides_stragglers": bool(for_stragglers)}
        if 2 * in_pairs.sum() > wait.sum() and 4 * by_worker.min() > cost / len(by_worker):
            if self._absent is not None:
                return self._bubble(cost, False, **evidence)
            is_firm = bool(roles_of(recording).any())
            return self._bubble(cost, is_firm, **evidence, transfer_ms=self._transfer.sum())
        totals, rows = max(self._totals, key=lambda each: wait[each[1]].sum())
        found = self._finding("late_peers", cost, totals, rows, wait * cost / (wait.sum() or 1))
        more = {**evidence, "last_host": totals.last_host}
        if self._step.kind.late_starts and self._step.kind.count == 1:
            return replace(found, cost_ms=0)  # A late start ripples through the rest of its step.
        return replace(found, confidence="tentative", evidence={**found.evidence, **more})

    def unmatched(self, for_stragglers: float) -> Finding:
        step = self._step
        exposed, of_the_last = step.usual_ms(Role.COLLECTIVE), _time_of_the_last(step.kind)
        cost = min(max(exposed - for_stragglers, of_the_last or exposed), exposed)
        in_pairs = (rows for totals, rows in self._totals if totals.kind in ("send", "recv"))
        evidence = {"besides_stragglers": bool(for_stragglers), "absent": self._absent or None}
        if 2 * sum(self._exposed[rows].sum() for rows in in_pairs) > self._exposed.sum():
            return self._bubble(max(exposed - for_stragglers, 0), False, **evidence)
        reason = "unmatched" if self._absent is None else "absent_peers"
        if self._exposed.any():
            totals, rows = max(self._totals, key=lambda each: self._exposed[each[1]].sum())
            ms = self._exposed * exposed / self._exposed.sum()
            found = self._finding(reason, cost, totals, rows, ms)
        else:
            found = led_by(step, longest_ops(step, Role.COLLECTIVE), "collective", reason, cost, {})
        return replace(found, confidence="tentative", evidence={**found.evidence, **evidence})

    def _as_stated(self, rows: Indices) -> Collective:
        recording = self._matched.recording
        return recording.collectives[int(recording.spans.collective[rows[0]])]

    def _bubble(self, cost: float, is_firm: bool, **evidence: object) -> Finding:
        step = self._step
        return Finding(
            kind="bubble",
            reason="pipeline",
            step_name=step.kind.name,
            cost_ms=float(cost),
            step=next((op.step for op in longest_ops(step, Role.COLLECTIVE)), None),
            confidence="firm" if is_firm else "tentative",
            evidence={**evidence, "without_hosts": step.slow_hosts},
        )

    def _finding(
        self, reason: str, cost: float, totals: CollectiveTotals, rows: Indices, ms: Floats
    ) -> Finding:
        """It names one kind, size and group of collective, which has those of the spans' `ms`."""
        name = without_program_id(totals.module), totals.name
        ops = [c for c in self._step.ops if (without_program_id(c.op.module), c.op.name) == name]
        own = [each._replace(usual_ms=float(ms[rows].sum())) for each in ops[:1]]
        collective = {
            "kind": totals.kind,
            "bytes": totals.bytes,
            "group_size": totals.group_size,
            "element_bytes": self._as_stated(rows).element_bytes,
        }
        rate = totals.bus_bytes_per_second if reason == "communication" else None
        evidence = {
            "collective": collective,
            "bus_bytes_per_second": rate,
            "absent": self._absent or None,
        }
        return led_by(self._step, own, "collective", reason, float(cost), evidence)


def _is_between_stages(found: Matched) -> Mask:
    """For each span: whether it is a send or a receive, with one peer."""
    recording, meeting = found.recording, found.meetings.meeting + 1
    is_pairwise = np.isin([each.kind for each in recording.collectives], PAIRWISE)
    chosen: Mask = is_pairwise[recording.spans.collective] & (np.bincount(meeting)[meeting] == 2)
    return chosen


def _time_of_the_last(kind: StepKind) -> float | None:
    """In collectives, a step. The worker that comes last waits for nobody."""
    usual = ~kind.steps.is_outlier
    step, least = kind.step_of_row[usual], np.full(kind.count, np.inf)
    np.minimum.at(least, step, kind.steps.blocked_ms[usual])
    shared = least[np.bincount(step, minlength=kind.count) > 1]
    return max(float(shared.mean()), 1e-12) if len(shared) else None
