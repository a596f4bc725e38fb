"""Who keeps the others waiting: `lockstep`'s judgement of a run, as findings."""

import math
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._causes import Cause, extra_work_ms, find_causes, unknown_wait
from xfleet.analysis._finding import Finding
from xfleet.analysis._parts import host_work, where_stalls_are
from xfleet.lockstep import Floats, Holdup, Indices, Judgement, Kind, Recording, Spans, judge
from xfleet.run import Run, StepKind, Worker, per_run
from xfleet.xspace import Mask, Times


class Lockstep(NamedTuple):
    """The main steps that a run's workers share, and the judgement on them."""

    kind: StepKind
    workers: list[Worker]  # The rows of the recording.
    steps: Times  # Its columns.
    recording: Recording
    judgement: Judgement
    causes: list[tuple[Holdup, Cause]]  # The costliest first.
    unexplained: list[Holdup]  # Roles that are late for no known reason, and may only be waiting.
    unknown_wait: str | None  # The op that is taken for a collective, where none is known.

    @property
    def hosts(self) -> list[str]:
        return sorted({worker.host for worker in self.workers})

    @property
    def balanced_ms(self) -> float | None:
        balanced = self.judgement.balanced_ms
        return None if balanced is None else round(min(balanced, self.kind.overall_ms), 6)

    def hosts_of(self, workers: Indices) -> list[str]:
        return sorted({self.workers[at].host for at in workers})


@per_run
def lockstep_of(run: Run) -> Lockstep | None:
    """None if the run has no steps that can be trusted."""
    if (kind := run.main_kind) is None or kind.is_doubted:
        return None
    workers, steps, recording = _recording(run, kind)
    wait_name, shows_waits = None, bool(recording.collectives or recording.blocked.any())
    if not shows_waits and len(workers) >= thresholds.FEWEST_WORKERS:
        wait_name, waits = unknown_wait(run, kind, workers, steps) or (None, recording.blocked)
        waits = np.minimum(waits, recording.work)
        recording = recording._replace(work=recording.work - waits, blocked=waits)
    judgement = judge(recording, partial(extra_work_ms, run, kind, workers))

    causes, unexplained = [], []
    found = find_causes(
        run, kind, workers, steps, judgement.holdups[: thresholds.MOST_CAUSES_SOUGHT]
    )
    for holdup, cause in zip_longest(judgement.holdups, found):
        if holdup.kind == Kind.GROUP and cause and not cause.name:
            unexplained.append(holdup)
        # Processes that share cores take turns at being last, in no op in particular.
        elif holdup.kind != Kind.IMBALANCE or kind.has_devices or (cause and cause.has_doubled):
            causes.append((holdup, cause or Cause()))
    return Lockstep(kind, workers, steps, recording, judgement, causes, unexplained, wait_name)


@per_run
def stragglers(run: Run) -> list[Finding]:
    """The hosts, devices, stages and links that keep the others waiting, the costliest first."""
    lockstep = lockstep_of(run)
    return [_finding(lockstep, *each) for each in lockstep.causes] if lockstep else []


def usual_rows(run: Run, kind: StepKind) -> tuple[Mask, list[str]]:
    """The steps that are no outliers, without the slow hosts; and those hosts.

    Both have findings of their own, so the other findings leave them out.
    """
    found = (finding for finding in stragglers(run) if kind.is_main and finding.kind == Kind.HOST)
    slow = sorted({host for finding in found for host in finding.hosts})
    return ~kind.steps.is_outlier & ~np.isin(kind.hosts, slow)[kind.host_of_row], slow


def _recording(run: Run, kind: StepKind) -> tuple[list[Worker], Times, Recording]:
    frame = kind.steps
    row_of = np.full((len(kind.workers), kind.count), -1)
    row_of[frame.worker, kind.step_of_row] = np.arange(kind.samples)
    chosen, shared = _shared_steps(row_of >= 0)
    rows, steps = row_of[chosen][:, shared], kind.numbers[shared]
    workers = [kind.workers[at] for at in chosen]

    clocks, first_ns = {host.name: host.wall_clock_ns for host in run.hosts}, run.wall_clock_ns or 0
    zero_ms = np.array([((clocks[w.host] or first_ns) - first_ns) / 1e6 for w in workers])
    idle_ms = np.maximum(frame.period_ms - frame.work_ms - frame.blocked_ms, 0)
    recording = Recording(
        host=np.unique([worker.host for worker in workers], return_inverse=True)[1],
        start=frame.start_ms[rows[:, 0]] + zero_ms,
        work=frame.work_ms[rows],
        blocked=frame.blocked_ms[rows],
        idle=idle_ms[rows],
        preparing=frame.preparing_ms[rows],
        collectives=run.collectives.collectives,
        spans=_shared_spans(run.collectives.spans, chosen, steps, zero_ms),
    )
    return workers, steps, recording


def _shared_steps(has: Mask) -> tuple[Indices, Mask]:
    """Hosts record different steps. One is left out only if it would leave the rest too few."""
    popular = 2 * has.sum(axis=0) >= has.sum(axis=0).max()
    order = np.argsort(-has[:, popular].sum(axis=1), kind="stable")
    shared, chosen = has[order[0]] & popular, []
    enough = max(min(thresholds.FEWEST_STEPS, (shared.sum() + 1) // 2), shared.sum() // 4)
    for worker in order:
        if (shared & has[worker]).sum() >= enough:
            shared = shared & has[worker]
            chosen.append(worker)
    return np.sort(chosen), shared


def _shared_spans(spans: Spans, workers: Indices, steps: Times, zero_ms: Floats) -> Spans:
    """Those of some workers and steps, renumbered, on the clock of the first host to begin."""
    kept = np.flatnonzero(np.isin(spans.worker, workers) & np.isin(spans.step, steps))
    worker, step = np.searchsorted(workers, spans.worker), np.searchsorted(steps, spans.step)
    # Each file keeps only so many, so not every worker has those of the later steps.
    cells = np.unique(step[kept] * len(workers) + worker[kept])
    present = np.bincount(cells // len(workers), minlength=1)
    kept = kept[present[step[kept]] == present.max()]
    spans = spans._replace(worker=worker, step=step).take(kept)
    shift = zero_ms[spans.worker]
    return spans._replace(start=spans.start + shift, end=spans.end + shift)


def _finding(lockstep: Lockstep, holdup: Holdup, cause: Cause) -> Finding:
    kind, recording = lockstep.kind, lockstep.recording
    hosts = [] if holdup.kind == Kind.IMBALANCE else lockstep.hosts_of(holdup.workers)
    is_one_device = len(holdup.workers) == 1 < sum(w.host in hosts for w in lockstep.workers)
    is_firm = holdup.is_firm and not lockstep.unknown_wait
    step = int(lockstep.steps[holdup.steps[0]])
    if holdup.link:
        cause = Cause(recording.collectives[holdup.link.collective].name)
    evidence: dict[str, Any] = {
        "workers": _names(lockstep, holdup.workers),
        "late_steps": len(holdup.steps),
        "shared_steps": len(lockstep.steps),
        "share_of_steps": len(holdup.steps) / len(lockstep.steps),
        "excess_ms": holdup.excess_ms,
        "work_ratio": _work_ratio(recording, holdup),
        "slowdown": holdup.link and holdup.link.slowdown,
        "cause": cause.name and {"name": cause.name, "ms": cause.ms, "peers_ms": cause.peers_ms},
        "shown_in_step": step,
        "tentative": None if is_firm else _why_tentative(lockstep, holdup),
        "unknown_wait": lockstep.unknown_wait,
    }
    reason, scale = _reason(holdup, cause), 1.0
    if holdup.kind == Kind.STALLS:
        worker, numbers = lockstep.workers[holdup.workers[0]], _all_stalls(lockstep, holdup)
        step, where = where_stalls_are(kind, [(worker, number) for number in numbers])
        # Stalls are rare, so the shared steps may have them far more or less often than the run.
        scale = len(numbers) / kind.count / evidence["share_of_steps"]
        evidence |= where | {"late_steps": len(numbers)}
        evidence["share_of_steps"] *= scale
        # What the host was doing there decides the advice.
        stalled = (p for p in kind.parts if p.is_outlier and p.worker == worker and p.activity)
        if cause.name and (parts := [p for p in stalled if cause.name in (p.cause, p.detail)]):
            reason = host_work(parts).reason
    replayed_ms, step_ms = lockstep.judgement.replayed_ms, kind.overall_ms
    fits = math.isclose(replayed_ms, step_ms, rel_tol=thresholds.GAIN_REPLAY_ERROR)
    gain_ms = holdup.gain_ms if fits else None
    return Finding(
        kind=holdup.kind.value,
        reason=reason,
        step_name=kind.name,
        cost_ms=min(scale * holdup.cost_ms, step_ms),
        gain_ms=None if gain_ms is None else min(scale * gain_ms, step_ms),
        hosts=hosts,
        device=lockstep.workers[holdup.workers[0]].device if is_one_device else None,
        cause=cause.name,
        step=step,
        confidence="firm" if is_firm else "tentative",
        evidence=evidence,
    )


def _all_stalls(lockstep: Lockstep, holdup: Holdup) -> list[int]:
    """The worst first, and then those in the steps that not all workers recorded."""
    kind, worker = lockstep.kind, lockstep.workers[holdup.workers[0]]
    rows = kind.steps.worker == kind.workers.index(worker)
    numbers, own = kind.steps.number[rows], (kind.steps.period_ms - kind.steps.blocked_ms)[rows]
    is_stall = (own - np.median(own) > holdup.excess_ms / 2) & ~np.isin(numbers, lockstep.steps)
    return [*lockstep.steps[holdup.steps].tolist(), *numbers[is_stall].tolist()]


def _reason(holdup: Holdup, cause: Cause) -> str:
    if holdup.link:
        return "slow_transfers"
    if cause.name:
        return "all_ops" if cause.is_in_all_ops else "one_op"
    is_late_start = 2 * holdup.late_start_ms > holdup.excess_ms * len(holdup.steps)
    return "late_start" if is_late_start else "unknown"


def _names(lockstep: Lockstep, workers: Indices) -> list[str]:
    """By host, unless that would take in other devices."""
    chosen = [lockstep.workers[at] for at in sorted(set(workers.tolist()))]
    partly = {worker.host for worker in set(lockstep.workers) - set(chosen)}
    names = (
        f"{device.removeprefix('/device:')} of {host}" if host in partly else host
        for host, device in chosen
    )
    return list(dict.fromkeys(names))


def _work_ratio(recording: Recording, holdup: Holdup) -> float | None:
    work = recording.work
    if 2 * len(holdup.steps) < work.shape[1]:
        work = work[:, holdup.steps]
    of_a_peer = work[holdup.peers].sum() / max(len(holdup.peers), 1)
    return float(work[holdup.workers].sum(axis=1).mean() / of_a_peer) if of_a_peer else None


def _why_tentative(lockstep: Lockstep, holdup: Holdup) -> str:
    workers, steps = lockstep.recording.work.shape
    is_one_of_two = holdup.kind == Kind.HOST and len(lockstep.hosts) == 2
    is_stage = holdup.kind == Kind.GROUP
    reasons = {
        "unknown_wait": lockstep.unknown_wait,
        "few_steps": steps < thresholds.FEWEST_STEPS,
        "few_workers": workers < thresholds.FEWEST_WORKERS or is_one_of_two,
        "one_stall": holdup.kind == Kind.STALLS and len(holdup.steps) == 1,
        "one_host_in_stage": is_stage and len(lockstep.hosts_of(holdup.workers)) == 1,
        "unmatched_collectives": is_stage and lockstep.judgement.balanced_ms is None,
        "unlike_groups": holdup.kind == Kind.LINK,
    }
    return next((reason for reason, applies in reasons.items() if applies), "near_noise")
