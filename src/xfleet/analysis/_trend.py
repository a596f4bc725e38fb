"""A job's history: which runs are one job, and when their step time changed."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._change_points import Change, Fit, find_changes
from xfleet.measures import Program, likeness

# Given a baseline, a run, a kind of step and whether that got slower.
CauseFinder = Callable[[str, str, str, bool], str | None]


class TypicalStep(NamedTuple):
    ms: float
    error: float  # As a share of that.


class PastRun(NamedTuple):
    run: str
    job: str | None
    step_ms: float | None
    tags: dict[str, str]
    wall_clock_ns: int | None
    kinds: dict[str, TypicalStep]  # The main one first.
    hosts: frozenset[str]
    stragglers: list[str]  # Hosts that are at fault themselves, unlike those of a long stage.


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


def in_order(wall_clock_ns: int | None, run: str) -> tuple[int, list[Any]]:
    """Sorts runs, oldest first. Those with no clock come first, `night9` before `night10`."""
    parts = re.split(r"([0-9]{1,18})", run)
    return wall_clock_ns or 0, [int(part) if at % 2 else part for at, part in enumerate(parts)]


def runs_by_job(runs: Iterable[PastRun]) -> dict[str | None, list[PastRun]]:
    """Those that have a step time."""
    jobs = defaultdict(list)
    for each in runs:
        if each.kinds:
            jobs[each.job].append(each)
    return jobs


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
    drifts = [shift(runs[start:end], rate) for start, end, rate in _drifts(fit.changes, len(runs))]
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
    for host, places in sorted(slow_in.items(), key=lambda item: -len(item[1])):
        took_part = sum(host in each.hosts for each in runs[places[0] :])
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


class Untagged(NamedTuple):
    run: str
    job: str | None  # What its folder and its main module suggest.
    program: Program


class OwnJob(NamedTuple):
    name: str
    unlike: str | None  # If the run starts that job, the run that it would have followed.


def split_jobs(runs: Sequence[Untagged]) -> dict[str, OwnJob]:
    """Of some runs, oldest first: those whose program is unlike that of the first in their job.

    A run follows the job whose latest run is most like it, so a program may change by degrees.
    A job that is split off is named after its first run.
    """
    histories: dict[str | None, list[list[Untagged]]] = defaultdict(list)
    previous: dict[str | None, str] = {}
    unlike: dict[str, str | None] = {}
    for run in runs:
        scored = ((likeness(past[-1].program, run.program), past) for past in histories[run.job])
        score, past = max(scored, key=lambda pair: pair[0], default=(0, []))
        if score < thresholds.SAME_PROGRAM_LIKENESS:
            histories[run.job].append(past := [])
            unlike[run.run] = previous.get(run.job)
        past.append(run)
        previous[run.job] = run.run

    jobs: dict[str, OwnJob] = {}
    taken = set(histories)
    for suggested, split in histories.items():
        for past in split[1:] if suggested or len(split) == 1 else split:
            stem = past[0].run
            names = (f"{stem}~{number}" if number > 1 else stem for number in count(1))
            taken.add(name := next(name for name in names if name not in taken))
            jobs |= {each.run: OwnJob(name, unlike.get(each.run)) for each in past}
    return jobs
