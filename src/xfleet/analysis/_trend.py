"""When a job's step time changed, and which hosts are slow in run after run."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._change_points import Change, Fit, find_changes
from xfleet.analysis._history import PastRun

# Given a baseline, a run, a kind of step and whether that got slower.
CauseFinder = Callable[[str, str, str, bool], str | None]


class Shift(NamedTuple):
    """A jump from one run to the next, or a drift over several."""

    runs: Sequence[PastRun]
    percent: float  # What each run after the first adds.
    cause: str | None


class KindTrend(NamedTuple):
    name: str
    runs: Sequence[PastRun]
    fit: Fit
    jumps: list[Shift]
    drifts: list[Shift]


class Habit(NamedTuple):
    """A host that is a straggler in run after run."""

    host: str
    runs: list[str]
    of_runs: int  # That it was in, since the first of those.


class JobTrend(NamedTuple):
    job: str | None
    runs: Sequence[PastRun]
    runs_by_kind: Counter[str]
    kinds: list[KindTrend]  # Those that enough runs have.
    habits: list[Habit]


@dataclass(frozen=True)
class TrendRow:
    """A run in the history of its job."""

    run: str
    """Its name."""
    job: str | None
    """The job that it belongs to."""
    step_ms: float | None
    """Its typical step, of the main kind."""
    change: Literal["slower", "faster"] | None
    """Set on the run where a lasting change began."""
    cause: str | None
    """The op or scope behind that change, or `(all ops)`."""
    step_name: str | None
    """The kind of step that changed, or that drifts."""
    percent: float | None
    """The size of the change."""
    drift_percent: float | None
    """What the run adds, while the job drifts."""
    tags: dict[str, str]
    """What `--tag` has noted of it."""


def job_trend(runs: Sequence[PastRun], cause_of: CauseFinder = lambda *_: None) -> JobTrend:
    """Of one job's runs, oldest first. Looking for causes takes far longer than the rest."""
    counts = Counter(name for each in runs for name in each.kinds)
    kinds = [
        _kind_trend(name, [each for each in runs if name in each.kinds], cause_of)
        for name, number in counts.items()
        if number >= thresholds.FEWEST_RUNS_FOR_TREND
    ]
    return JobTrend(runs[0].job, runs, counts, kinds, list(_habits(runs)))


def _kind_trend(name: str, runs: Sequence[PastRun], cause_of: CauseFinder) -> KindTrend:
    def shift(stretch: Sequence[PastRun], size: float) -> Shift:
        cause = cause_of(stretch[0].run, stretch[-1].run, name, size > 0)
        return Shift(stretch, 100 * math.expm1(size), cause)

    times, errors = np.array([each.kinds[name] for each in runs]).T
    fit = find_changes(np.log(times), float(np.median(errors)))
    jumps = [shift(runs[c.at - 1 : c.at + 1], c.size) for c in fit.changes if not c.is_drift]
    fitted = runs[:-1] if fit.is_last_odd else runs  # An odd last run is no part of a drift.
    stretches = ((fitted[start:end], rate) for start, end, rate in _drifts(fit.changes, len(runs)))
    drifts = [shift(stretch, rate) for stretch, rate in stretches if stretch[1:]]
    return KindTrend(name, runs, fit, jumps, drifts)


def _drifts(changes: Sequence[Change], runs: int) -> Iterator[tuple[int, int, float]]:
    """Stretches of runs, and what each run adds. A later ramp may end an earlier one."""
    ramps, rate, steepest = [change for change in changes if change.is_drift], 0.0, 0.0
    for ramp, end in zip(ramps, [*(ramp.at for ramp in ramps[1:]), runs], strict=False):
        rate += ramp.size / (runs - ramp.at)
        steepest = max(steepest, abs(rate))
        if abs(rate) > steepest / 4:
            yield ramp.at - 1, end, rate


def _habits(runs: Sequence[PastRun]) -> Iterator[Habit]:
    """A habit takes two runs, and half of the host's runs since the first of them."""
    slow_in: dict[str, list[int]] = defaultdict(list)
    for at, each in enumerate(runs):
        for host in each.stragglers:
            slow_in[host].append(at)
    hosts = [set(each.hosts) for each in runs] if slow_in else []
    for host, places in sorted(slow_in.items(), key=lambda item: -len(item[1])):
        took_part = sum(host in each for each in hosts[places[0] :])
        if len(places) > 1 and 2 * len(places) >= took_part:
            yield Habit(host, [runs[at].run for at in places], took_part)


def trend_rows(runs: Iterable[PastRun], trends: Iterable[JobTrend]) -> list[TrendRow]:
    """Where two kinds of step change in one run, the first stands."""
    kinds = [kind for trend in trends for kind in trend.kinds][::-1]
    jumps = {jump.runs[-1].run: (kind.name, jump) for kind in kinds for jump in kind.jumps}
    drifts = {r.run: (kind.name, d) for kind in kinds for d in kind.drifts for r in d.runs[1:]}

    def row(past: PastRun) -> TrendRow:
        jumped, jump = jumps.get(past.run, (None, None))
        drifting, drift = drifts.get(past.run, (None, None))
        return TrendRow(
            past.run,
            past.job,
            past.step_ms,
            change=None if jump is None else "slower" if jump.percent > 0 else "faster",
            cause=jump.cause if jump else None,
            step_name=jumped or drifting,
            percent=round(jump.percent, 3) if jump else None,
            drift_percent=round(drift.percent, 3) if drift else None,
            tags=past.tags,
        )

    return list(map(row, runs))
