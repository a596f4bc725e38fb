"""Says who holds a run up, and what fixing that would gain. docs/stragglers.md has the method."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import lower_median, mean_by, members_of, numbered, quantile_by
from xfleet.lockstep._lateness import ExtraWork, FastFew, fast_few, lags, roles_of
from xfleet.lockstep._matching import PAIRWISE, Meetings, match_collectives
from xfleet.lockstep._recording import Floats, Indices, Recording, Spans
from xfleet.lockstep._replay import Replay, Scenario
from xfleet.lockstep._suspects import Kind, SlowLink, Suspect, find_suspects


class Holdup(NamedTuple):
    """Times are in milliseconds per step."""

    kind: Kind
    workers: Indices
    """For an imbalance, the one that is last in each of `steps`."""
    steps: Indices
    """In which it shows, the clearest first."""
    peers: Indices
    """The workers that show what is normal."""
    cost_ms: float
    """What it adds to a job that has no other fault."""
    gain_ms: float | None
    """What fixing just this would gain, while the other faults remain. None if not replayed."""
    excess_ms: float
    """How much more own time its workers have, in those steps."""
    is_firm: bool
    link: SlowLink | None = None


class Judgement(NamedTuple):
    meetings: Meetings
    holdups: list[Holdup]
    """The costliest first."""
    balanced_ms: float | None
    """None unless most collectives were matched."""
    replayed_ms: float
    """The step as it was, if the workers wait for each other."""
    waiting_ms: float
    """What the step would gain if all the workers of each role were as quick as its quickest."""
    own: Floats
    """By worker and step: its time, less what it spent waiting for others."""
    role: Indices
    fast_few: FastFew | None
    """Looked for only if there are no holdups."""


def judge(
    recording: Recording, extra_work_ms: ExtraWork = lambda *_: 0, meetings: Meetings | None = None
) -> Judgement:
    """`extra_work_ms` is asked only of a role with a fast minority. By default all do the same."""
    meetings, role = meetings or match_collectives(recording), roles_of(recording)
    if replay := _faithful_replay(recording, meetings, role):
        what_if = _WhatIf(replay, meetings, role, extra_work_ms)
        holdups = [*_priced_suspects(what_if), *_imbalance(what_if)]
    else:
        totals = recording._replace(spans=Spans.none())
        no_meetings = match_collectives(totals)
        what_if = _WhatIf(Replay(totals, no_meetings, role), no_meetings, role, extra_work_ms)
        # What a role costs depends on who waits for whom.
        holdups = [
            each._replace(is_firm=each.is_firm and each.kind != Kind.GROUP)
            for each in _priced_suspects(what_if)
        ]
    workers, steps = recording.work.shape
    if workers < thresholds.FEWEST_WORKERS or steps < thresholds.FEWEST_STEPS:
        floor = thresholds.LEAST_COST_IN_SMALL_CAPTURE * recording.step_ms
        worst = max((each.cost_ms for each in holdups), default=0)
        least = max(floor, thresholds.SECOND_COST_IN_SMALL_CAPTURE * worst)
        holdups = [each._replace(is_firm=False) for each in holdups if each.cost_ms >= least]
    step_ms = what_if.replay.step_ms
    own = what_if.recorded.own
    return Judgement(
        meetings,
        sorted(holdups, key=lambda each: -each.cost_ms),
        balanced_ms=step_ms(what_if.balanced()) if replay else None,
        replayed_ms=step_ms(what_if.recorded),
        waiting_ms=float(recording.period.mean()) - step_ms(what_if.with_equal_peers()),
        own=own,
        role=what_if.role,
        fast_few=None if holdups else fast_few(own, what_if.role, extra_work_ms),
    )


def _faithful_replay(recording: Recording, meetings: Meetings, role: Indices) -> Replay | None:
    duration = recording.spans.end - recording.spans.start
    if not 2 * duration[meetings.is_matched].sum() > duration.sum():
        return None
    replay, step_ms = Replay(recording, meetings, role), recording.period.mean()
    error_ms = replay.step_ms(replay.recorded) - step_ms
    return replay if abs(error_ms) < thresholds.MOST_REPLAY_ERROR * step_ms else None


class _WhatIf:
    """A run as it was, and as it would be with some of its faults fixed."""

    def __init__(
        self, replay: Replay, meetings: Meetings, role: Indices, extra_work_ms: ExtraWork
    ) -> None:
        self.replay, recording = replay, replay.recording
        self.recorded = replay.recorded._replace(idle=_own_idle(replay))
        times = np.stack([recording.work, self.recorded.idle])
        found = find_suspects(recording, meetings, role, times, extra_work_ms)
        self.suspects, self.role, self.is_calm = found
        self._done_if_fixed = self._best_order()
        self.healthy = self.fixed(self.suspects)

    def fixed(self, suspects: Sequence[Suspect], done: Floats | None = None) -> Scenario:
        times = np.stack([self.recorded.work, self.recorded.idle])
        transfer, is_like_peers = self.recorded.transfer.copy(), np.zeros(times.shape[1:], bool)
        for suspect in suspects:
            times[:, suspect.workers] -= suspect.excess
            if suspect.link:
                transfer[suspect.link.spans] -= suspect.link.loss
            elif suspect.kind != Kind.GROUP:
                is_like_peers[suspect.workers] |= suspect.excess.any(axis=0)
        done = self._done_if_fixed if done is None else done
        done = np.where(is_like_peers.ravel()[self.replay.marks.cell], done, self.recorded.done)
        work, idle = np.maximum(times, 0)
        return Scenario(work, idle, done, self.recorded.start, transfer)

    def steadied(self) -> Scenario:
        """Healthy, and with each worker doing its usual share of every step."""
        work, idle = map(self._usual_shares, self.healthy[:2])
        jitter = thresholds.UNAVOIDABLE_WORK_JITTER * work
        work += (self.healthy.work - work).clip(-jitter, jitter)
        return self.healthy._replace(work=work, idle=idle, done=self._steady_order)

    def with_equal_peers(self) -> Scenario:
        """Healthy, with everyone as quick as the quick ones of its role, and no long transfer."""
        times, transfer = np.stack(self.healthy[:2]), self.healthy.transfer
        for peers in members_of(self.role):
            by_speed = peers[np.argsort(self.healthy.own[peers].mean(axis=1), kind="stable")]
            quick = by_speed[: (len(peers) + 3) // 4]
            times[:, peers] = times[:, quick].mean(axis=1, keepdims=True)
        op = numbered(self.replay.recording.spans.collective)
        usual = quantile_by(op, transfer)[op]
        margin = thresholds.UNRECORDED_WAIT_SHARE * self.replay.recording.step_ms
        is_long = transfer > usual + margin
        return self._evened(*times)._replace(transfer=np.where(is_long, usual, transfer))

    def balanced(self) -> Scenario:
        """With everyone's work at the mean of all, and with no stall or slow link."""
        work, idle = self.recorded.work, self.healthy.idle.copy()
        for peers in members_of(self.role):
            idle[peers] = lower_median(idle[peers].ravel())
        return self._evened(np.full(work.shape, work.mean()), idle)

    def _evened(self, work: Floats, idle: Floats) -> Scenario:
        start = self.recorded.start - lags(self.recorded.start[:, None], self.role)[:, 0]
        return Scenario(work, idle, self._steady_order, start, self.healthy.transfer)

    def _best_order(self) -> Floats:
        """One slow op shifts a worker's marks, so a fixed one gets those of its peers.

        But peers may run the same ops in another order, and then it is better off with its own.
        """
        marks, own = self.replay.marks, self.recorded.done
        if self.is_calm.all():
            return own
        usual = mean_by(marks.key, own, (self.recorded.work * self.is_calm).ravel()[marks.cell])
        orders = [own, np.where(np.isnan(usual), own, usual)]
        return min(orders, key=lambda done: self.replay.step_ms(self.fixed(self.suspects, done)))

    @cached_property
    def _steady_order(self) -> Floats:
        """Each worker's marks, where they lie in its average step."""
        marks, (workers, steps) = self.replay.marks, self.healthy.work.shape
        same = numbered(marks.key * workers + marks.cell // steps)
        weights = self.healthy.work.ravel()[marks.cell]
        return np.nan_to_num(mean_by(same, self.healthy.done, weights))

    def _usual_shares(self, times: Floats) -> Floats:
        means = np.empty_like(times)
        for peers in members_of(self.role):
            means[peers] = times[peers].mean(axis=0)
        usual, lead, steps = means.mean(axis=1), times - means, times.shape[1]
        if steps > 1:  # Of a worker's mean lead, keep what chance does not explain.
            chance, seen = lead.var(axis=1, ddof=1).mean() / steps, lead.mean(axis=1).var()
            usual += lead.mean(axis=1) * (1 - chance / seen if seen > chance else 0)
        shares: Floats = usual[:, None] * times.sum(axis=0) / max(usual.sum(), 1e-12)
        return shares


def _own_idle(replay: Replay) -> Floats:
    """Idle time may be a wait that was not traced. It is not, if the step is shorter without it."""
    idle = replay.recording.idle
    unexplained = idle - replay.recording.preparing
    # What even the least idle has is no wait: neither in a usual step, nor in this one.
    excess = unexplained - np.minimum(np.median(unexplained, axis=1).min(), unexplained.min(axis=0))
    # Nor has a worker been waiting for the last one, if it then arrives well before it.
    if not any(each.kind in PAIRWISE for each in replay.recording.collectives):
        blocked = replay.recording.blocked
        is_early = blocked - blocked.min(axis=0) > thresholds.EARLY_AFTER_IDLE * excess
        excess[2 * is_early.sum(axis=1) > is_early.shape[1]] = 0
    # One worker's gap may only reflect another's, so restore the clearest first.
    for hidden in (0.25, 0.9):
        slack = replay.slack_after_longest_gap(replay.recorded._replace(idle=idle - excess))
        excess[slack < hidden * excess] = 0
    own: Floats = idle - excess
    return own


def _priced_suspects(what_if: _WhatIf) -> Iterator[Holdup]:
    """Past the worst few, each is taken to cost as much for its size as the one before."""
    step_ms, usual_ms = what_if.replay.step_ms, what_if.replay.recording.step_ms
    least_ms = thresholds.LEAST_STRAGGLER_COST * usual_ms
    suspects = sorted(what_if.suspects, key=lambda each: -each.most_ms)
    if not suspects:
        return
    recorded_ms, healthy_ms, cost_by_size = step_ms(what_if.recorded), step_ms(what_if.healthy), 1.0
    for rank, suspect in enumerate(each for each in suspects if each.most_ms > least_ms):
        cost, gain = suspect.most_ms * cost_by_size, None
        if rank < thresholds.MOST_REPLAYED:
            cost = step_ms(what_if.fixed([s for s in suspects if s is not suspect])) - healthy_ms
            gain = max(recorded_ms - step_ms(what_if.fixed([suspect])), 0)
            cost_by_size = cost / suspect.most_ms
        matters = cost > thresholds.LEAST_FIRM_STRAGGLER_COST * usual_ms
        matters = matters or (rank < thresholds.MOST_REPLAYED and _hides_in_noise(what_if, suspect))
        if matters or cost > least_ms:
            holdup = _holdup(what_if, suspect, max(cost, 0), gain)
            yield holdup._replace(is_firm=holdup.is_firm and matters)


def _hides_in_noise(what_if: _WhatIf, suspect: Suspect) -> bool:
    """In a large fleet someone has a hiccup in every step, so a slow host seems to cost little."""
    if suspect.kind not in (Kind.HOST, Kind.DEVICE) or not suspect.is_firm:
        return False
    quiet, replay = what_if.with_equal_peers(), what_if.replay
    work = quiet.work.copy()
    work[suspect.workers] += suspect.excess.sum(axis=0)
    cost = replay.step_ms(quiet._replace(work=work)) - replay.step_ms(quiet)
    return cost > thresholds.LEAST_FIRM_STRAGGLER_COST * replay.recording.step_ms


def _holdup(what_if: _WhatIf, suspect: Suspect, cost: float, gain: float | None) -> Holdup:
    steps, excess = np.flatnonzero(suspect.steps), suspect.excess.sum(axis=0).mean(axis=0)
    has_same_role = np.isin(what_if.role, what_if.role[suspect.workers])
    is_peer = ~has_same_role if suspect.kind == Kind.GROUP else has_same_role
    is_peer[suspect.workers] = False
    return Holdup(
        suspect.kind,
        suspect.workers,
        steps[np.argsort(-excess[steps], kind="stable")],
        np.flatnonzero(is_peer & what_if.is_calm.any(axis=1)),
        cost,
        gain,
        excess_ms=excess[steps].mean(),
        is_firm=bool(suspect.is_firm),
        link=suspect.link,
    )


def _imbalance(what_if: _WhatIf) -> Iterator[Holdup]:
    replay, healthy, steadied = what_if.replay, what_if.healthy, what_if.steadied()
    gains, lead = replay.periods(healthy) - replay.periods(steadied), healthy.own - steadied.own
    # A few steps that are far worse than the rest are outliers.
    usual_gain = float(np.minimum(gains, 2 * np.quantile(gains, 0.75)).mean())
    if not usual_gain > thresholds.LEAST_IMBALANCE_COST * replay.recording.step_ms:
        return
    steps = np.argsort(-gains, kind="stable")[: np.sum(gains > usual_gain / 2)]
    last = lead[:, steps].argmax(axis=0)
    if len(set(last)) > 1 or len(gains) == 1:
        cost, excess = float(gains.mean()), float(lead[last, steps].mean())
        is_firm = usual_gain > thresholds.LEAST_FIRM_IMBALANCE_COST * replay.recording.step_ms
        yield Holdup(Kind.IMBALANCE, last, steps, np.arange(len(lead)), cost, cost, excess, is_firm)
