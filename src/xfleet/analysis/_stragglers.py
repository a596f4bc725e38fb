"""Who keeps the others waiting: `lockstep`'s judgement of a run, as findings."""

import math
from collections import Counter
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._causes import Cause, extra_work_ms, find_causes
from xfleet.analysis._finding import Evidence, Finding
from xfleet.analysis._fix import OWN_WORK, Change, Fix, Selection, no_waiting
from xfleet.analysis._matched import absent_peers, compared_kind, matched
from xfleet.analysis._parts import host_work, where_stalls_are
from xfleet.lockstep import (
    Holdup,
    Indices,
    Judgement,
    Kind,
    Recording,
    judge,
)
from xfleet.measures import Role
from xfleet.run import Device, Run, StepKind, Worker, per_run
from xfleet.xspace import Mask, Times


class Lockstep(NamedTuple):
    """The steps of one kind that a run's workers share, and the judgement on them."""

    kind: StepKind
    workers: list[Worker]  # The rows of the recording.
    steps: Times  # Its columns.
    rows: Indices  # Into the kind's `steps`, for each of its cells.
    recording: Recording
    judgement: Judgement
    causes: list[tuple[Holdup, Cause]]  # The costliest first.
    unexplained: list[Holdup]  # Roles that are late for no known reason, and may only be waiting.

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
    """None if the run has no steps that can be trusted, unless its collectives blame someone."""
    return _lockstep_in(run, kind) if (kind := compared_kind(run)) else None


def _locksteps(run: Run) -> list[Lockstep]:
    """That of the main kind, and then that of each other phase of serving."""
    phases = (k for k in run.kinds if k.is_serving and not (k.is_main or k.is_doubted))
    others = (_lockstep_in(run, kind) for kind in phases if len(kind.workers) > 1)
    return [each for each in (lockstep_of(run), *others) if each]


def _lockstep_in(run: Run, kind: StepKind) -> Lockstep | None:
    workers, steps, rows, recording, meetings = matched(run, kind)
    judgement = judge(recording, partial(extra_work_ms, run, kind, workers), meetings)
    # Captures differ in length, so more work alone proves nothing.
    if not (kind.is_main or kind.is_serving):
        awaited = [each for each in judgement.holdups if _is_awaited(recording, each)]
        if not awaited:
            return None
        judgement = judgement._replace(holdups=awaited)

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
    return Lockstep(kind, workers, steps, rows, recording, judgement, causes, unexplained)


def _is_awaited(recording: Recording, holdup: Holdup) -> bool:
    if holdup.kind not in (Kind.HOST, Kind.DEVICE) or not len(holdup.peers):
        return False
    waits = recording.blocked.sum(axis=1)
    return bool(2 * (waits[holdup.peers].mean() - waits[holdup.workers].mean()) > holdup.cost_ms)


@per_run
def stragglers(run: Run) -> list[Finding]:
    """The hosts, devices, stages and links that keep the others waiting, the costliest first."""
    return [_finding(run, each, *cause) for each in _locksteps(run) for cause in each.causes]


def stragglers_in(run: Run, kind: StepKind) -> list[Finding]:
    return [finding for finding in stragglers(run) if finding.step_name == kind.name]


def usual_rows(run: Run, kind: StepKind) -> tuple[Mask, list[str]]:
    """The steps that are no outliers, without the slow hosts; and those hosts.

    Both have findings of their own, so the other findings leave them out.
    """
    found = (finding for finding in stragglers_in(run, kind) if finding.kind == Kind.HOST)
    slow = sorted({host for finding in found for host in finding.hosts})
    return ~kind.steps.is_outlier & ~np.isin(kind.hosts, slow)[kind.host_of_row], slow


def _finding(run: Run, lockstep: Lockstep, holdup: Holdup, cause: Cause) -> Finding:
    kind, recording = lockstep.kind, lockstep.recording
    hosts = [] if holdup.kind == Kind.IMBALANCE else lockstep.hosts_of(holdup.workers)
    is_one_device = len(holdup.workers) == 1 < sum(w.host in hosts for w in lockstep.workers)
    may_be_a_wait = bool(holdup.link) and absent_peers(run, kind) is not None
    is_firm = holdup.is_firm and not may_be_a_wait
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
        "tentative": None if is_firm else _why_tentative(lockstep, holdup, may_be_a_wait),
        "machine": _shared_machine(run, lockstep, holdup) if len(hosts) > 1 else None,
    }
    reason, scale = _reason(holdup, cause), 1.0
    if holdup.kind in (Kind.HOST, Kind.DEVICE) and _is_late_on_the_device(recording, holdup):
        if tokens := _more_tokens(lockstep, holdup):
            reason, evidence["tokens"] = "more_tokens", tokens
        elif cause.is_in_most_work and (models := _other_model(run, lockstep, holdup)):
            reason, cause, evidence["models"] = "other_device", Cause(models[0]), models
    elif holdup.kind == Kind.IMBALANCE and (tokens := _more_tokens(lockstep, holdup)):
        reason, evidence["tokens"] = "more_tokens", tokens
    if holdup.kind == Kind.STALLS:
        worker, numbers = lockstep.workers[holdup.workers[0]], _all_stalls(lockstep, holdup)
        step, where = where_stalls_are(kind, [(worker, number) for number in numbers])
        # Stalls are rare, so the shared steps may have them far more or less often than the run.
        scale = len(numbers) / kind.count / evidence["share_of_steps"]
        evidence |= where | {"late_steps": len(numbers)}
        evidence["share_of_steps"] *= scale
        # What the host was doing there decides the advice.
        stalled = (p for p in kind.parts if p.is_outlier and p.worker == worker and p.activity)
        parts = [part for part in stalled if cause.name in (part.cause, part.detail)]
        if cause.name and parts and not _is_late_on_the_device(recording, holdup):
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
        fix=None if holdup.gain_ms is None else _fix(lockstep, holdup, evidence["cause"], scale),
    )


def _fix(lockstep: Lockstep, holdup: Holdup, cause: Evidence | None, scale: float) -> Fix:
    """It gets as quick as its peers: first in its cause, and then in whatever else it lags."""
    name, cost_ms = lockstep.kind.name, scale * holdup.cost_ms
    if holdup.kind == Kind.IMBALANCE:
        return no_waiting(name)._replace(how="like_peers")
    late, peers = ([lockstep.workers[at] for at in each] for each in (holdup.workers, holdup.peers))
    selections = [OWN_WORK._replace(name=cause["name"])] if cause else []
    selections = [Selection([Role.COLLECTIVE])] if holdup.link else [*selections, OWN_WORK]
    changes = [Change(each, 0, "excess", name, late=late, peers=peers) for each in selections]
    return Fix("like_peers", changes, cost_ms)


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
    return "unknown"


def _is_late_on_the_device(recording: Recording, holdup: Holdup) -> bool:
    if not len(holdup.peers):
        return False
    late, peers = (
        recording.work[each][:, holdup.steps].mean() for each in (holdup.workers, holdup.peers)
    )
    return bool(2 * (late - peers) > holdup.excess_ms)


def _devices(run: Run, lockstep: Lockstep, workers: Indices) -> list[Device]:
    chosen = {lockstep.workers[at] for at in workers.tolist()}
    return [device for device in run.devices if device.worker in chosen]


def _shared_machine(run: Run, lockstep: Lockstep, holdup: Holdup) -> str | None:
    machines = {device.machine for device in _devices(run, lockstep, holdup.workers)}
    is_one = len(machines) == 1 and lockstep.recording.machine is not None and not holdup.link
    return machines.pop() if is_one else None


def _other_model(run: Run, lockstep: Lockstep, holdup: Holdup) -> tuple[str, str] | None:
    """Its device and the most common among its peers, if none of those has the same."""
    own, peers = (
        Counter(sorted(device.kind for device in _devices(run, lockstep, workers)))
        for workers in (holdup.workers, holdup.peers)
    )
    if len(own) != 1 or not peers or own.keys() & peers.keys():
        return None
    models = next(iter(own)), peers.most_common(1)[0][0]
    # A profile that does not know its device gives only the type, as `GPU`.
    return None if any(model.isalpha() and model.isupper() for model in models) else models


def _more_tokens(lockstep: Lockstep, holdup: Holdup) -> tuple[float, float] | None:
    """What it serves in a step, and what a peer does. For an imbalance, a step's busiest."""
    tokens = lockstep.kind.tokens[lockstep.rows]
    if holdup.kind == Kind.IMBALANCE:
        own = tokens[lockstep.recording.work.argmax(axis=0), np.arange(tokens.shape[1])].mean()
        peers = (tokens.sum(axis=0).mean() - own) / max(len(tokens) - 1, 1)
    else:
        own, peers = (tokens[w][:, holdup.steps].mean() for w in (holdup.workers, holdup.peers))
    return (float(own), float(peers)) if own > (1 + thresholds.LIKE_SIZE) * peers >= 0 else None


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


def _why_tentative(lockstep: Lockstep, holdup: Holdup, lacks_peers: bool) -> str:
    workers, steps = lockstep.recording.work.shape
    is_one_of_two = holdup.kind == Kind.HOST and len(lockstep.hosts) == 2
    is_stage = holdup.kind == Kind.GROUP
    reasons = {
        "missing_ranks": lacks_peers,
        "few_steps": steps < thresholds.FEWEST_STEPS,
        "few_workers": workers < thresholds.FEWEST_WORKERS or is_one_of_two,
        "one_stall": holdup.kind == Kind.STALLS and len(holdup.steps) == 1,
        "one_host_in_stage": is_stage and len(lockstep.hosts_of(holdup.workers)) == 1,
        "unmatched_collectives": is_stage and lockstep.judgement.balanced_ms is None,
        "unlike_groups": holdup.kind == Kind.LINK,
    }
    return next((reason for reason, applies in reasons.items() if applies), "near_noise")
