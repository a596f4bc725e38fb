"""Says who holds a run up, and what fixing that would gain. docs/stragglers.md has the method."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import Floats, Indices
from xfleet.lockstep._lateness import ExtraWork, FastFew, fast_few, roles_of
from xfleet.lockstep._matching import Meetings, match_collectives
from xfleet.lockstep._recording import Recording, Spans
from xfleet.lockstep._replay import Replay
from xfleet.lockstep._suspects import Kind, SlowLink, Suspect
from xfleet.lockstep._what_if import WhatIf

_MOST_REPLAYED = 20


class Holdup(NamedTuple):
    """Times are milliseconds a step."""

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
    late_start_ms: float = 0
    """How much later than their peers they began the first step."""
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
    """By worker and step: its time, less what it spent waiting for others. A late start counts."""
    role: Indices
    fast_few: FastFew | None
    """Looked for only if there are no holdups."""


def judge(recording: Recording, extra_work_ms: ExtraWork = lambda *_: 0) -> Judgement:
    """`extra_work_ms` is asked only of a role with a fast minority. By default all do the same."""
    meetings, role = match_collectives(recording), roles_of(recording)
    if replay := _faithful_replay(recording, meetings, role):
        what_if = WhatIf(replay, meetings, role, extra_work_ms)
        holdups = [*_priced_suspects(what_if), *_imbalance(what_if)]
    else:
        totals = recording._replace(spans=Spans.none())
        no_meetings = match_collectives(totals)
        what_if = WhatIf(Replay(totals, no_meetings, role), no_meetings, role, extra_work_ms)
        # What a role costs depends on who waits for whom.
        holdups = [
            each._replace(is_firm=each.is_firm and each.kind != Kind.GROUP)
            for each in _priced_suspects(what_if)
        ]
    workers, steps = recording.work.shape
    if workers < thresholds.FEWEST_WORKERS or steps < thresholds.FEWEST_STEPS:
        floor = thresholds.LEAST_COST_IN_SMALL_CAPTURE * recording.step_ms
        least = max(
            [floor, *(thresholds.SECOND_COST_IN_SMALL_CAPTURE * h.cost_ms for h in holdups)]
        )
        holdups = [each._replace(is_firm=False) for each in holdups if each.cost_ms >= least]
    step_ms = what_if.replay.step_ms
    own = what_if.recorded.own.copy()
    own[:, 0] += what_if.late_start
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


def _priced_suspects(what_if: WhatIf) -> Iterator[Holdup]:
    """Past the worst few, each is taken to cost as much for its size as the one before."""
    step_ms = what_if.replay.step_ms
    least_ms = thresholds.LEAST_STRAGGLER_COST * what_if.replay.recording.step_ms
    suspects = sorted(what_if.suspects, key=lambda each: -each.most_ms)
    if not suspects:
        return
    recorded_ms, healthy_ms, cost_by_size = step_ms(what_if.recorded), step_ms(what_if.healthy), 1.0
    for rank, suspect in enumerate(each for each in suspects if each.most_ms > least_ms):
        cost, gain = suspect.most_ms * cost_by_size, None
        if rank < _MOST_REPLAYED:
            cost = step_ms(what_if.fixed([s for s in suspects if s is not suspect])) - healthy_ms
            gain = max(recorded_ms - step_ms(what_if.fixed([suspect])), 0)
            cost_by_size = cost / suspect.most_ms
        matters = cost > thresholds.LEAST_FIRM_STRAGGLER_COST * what_if.replay.recording.step_ms
        matters = matters or (rank < _MOST_REPLAYED and _hides_in_noise(what_if, suspect))
        if matters or cost > least_ms:
            holdup = _holdup(what_if, suspect, max(cost, 0), gain)
            yield holdup._replace(is_firm=holdup.is_firm and matters)


def _hides_in_noise(what_if: WhatIf, suspect: Suspect) -> bool:
    """In a large fleet someone has a hiccup in every step, so a slow host seems to cost little."""
    if suspect.kind not in (Kind.HOST, Kind.DEVICE) or not suspect.is_firm:
        return False
    quiet, replay = what_if.with_equal_peers(), what_if.replay
    work = quiet.work.copy()
    work[suspect.workers] += suspect.excess.sum(axis=0)
    cost = replay.step_ms(quiet._replace(work=work)) - replay.step_ms(quiet)
    return cost > thresholds.LEAST_FIRM_STRAGGLER_COST * replay.recording.step_ms


def _holdup(what_if: WhatIf, suspect: Suspect, cost: float, gain: float | None) -> Holdup:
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
        late_start_ms=what_if.late_start[suspect.workers].mean(),
        link=suspect.link,
    )


def _imbalance(what_if: WhatIf) -> Iterator[Holdup]:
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
