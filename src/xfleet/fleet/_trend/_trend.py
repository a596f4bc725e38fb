"""The question `trend`."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

import numpy as np

from xfleet import XfleetError
from xfleet.fleet._diff import cause_of_change
from xfleet.fleet._fleet import Fleet, views_of
from xfleet.fleet._trend._changes import Change, find_changes
from xfleet.fleet._trend._history import PastRun, history, runs_by_job
from xfleet.fleet._trend._hosts import habitual_stragglers
from xfleet.store import Views
from xfleet.words import ms, step_called

_FEWEST_RUNS = 3

Marks = dict[str, dict[str, Any]]  # By run: some fields of its row.
CauseFinder = Callable[[str, str, str, bool], str | None]  # As `cause_of_change`.


@dataclass(frozen=True)
class TrendRow:
    run: str
    job: str | None
    step_ms: float | None
    change: Literal["slower", "faster"] | None = None
    """Set on the run where a lasting change began."""
    cause: str | None = None
    step_name: str | None = None
    """The kind of step that changed, or that drifts."""
    percent: float | None = None
    """The size of the change."""
    drift_percent: float | None = None
    """What the run adds, while the job drifts."""
    tags: dict[str, str] = field(default_factory=dict)


def find_trend(fleet: Fleet, glob: str | None = None) -> tuple[list[TrendRow], list[str]]:
    """A row for each run that matches, oldest first, and sentences on each job."""
    views = views_of(fleet)
    runs = [r for r in history(views) if glob in (None, r.run) or fnmatchcase(r.run, glob or "")]
    if glob is not None and not runs:
        raise XfleetError(f"no run matches {glob}")
    marks: Marks = defaultdict(dict)
    findings: list[str] = []
    for job, its_runs in runs_by_job(runs).items():
        its_marks, said = examine_job(views, job, its_runs, partial(cause_of_change, views))
        marks |= its_marks
        findings += said
    rows = [TrendRow(r.run, r.job, r.step_ms, **marks[r.run], tags=r.tags) for r in runs]
    return rows, findings


def examine_job(
    views: Views, job: str | None, runs: Sequence[PastRun], cause_of: CauseFinder = lambda *_: None
) -> tuple[Marks, list[str]]:
    """Where its step time changed, and sentences on that. Looking for causes takes far longer."""
    job, counts = job or "(no job)", Counter(name for each in runs for name in each.kinds)
    kinds = [name for name, count in counts.items() if count >= _FEWEST_RUNS]
    marks: Marks = defaultdict(dict)
    too_few = f"A trend takes {_FEWEST_RUNS} like runs, and {job} has {max(counts.values())}."
    said = [] if kinds else [too_few]
    for kind in kinds:
        subject = f"The {step_called(kind)} of {job}" if counts.keys() - {kind} else job
        said += _examine_kind(subject, kind, [r for r in runs if kind in r.kinds], marks, cause_of)
    if kinds and any(each.wall_clock_ns is None for each in runs):
        said.append(
            "Its runs with no wall clock are taken to be the oldest, in the order of their names."
        )
    return marks, [*said, *habitual_stragglers(views, job, [each.run for each in runs])]


def _examine_kind(
    subject: str, kind: str, runs: Sequence[PastRun], marks: Marks, cause_of: CauseFinder
) -> Iterator[str]:
    """Puts what it finds in `marks` too. Where two kinds change in one run, the first stands."""
    times, errors = np.array([each.kinds[kind] for each in runs]).T
    fit = find_changes(np.log(times), float(np.median(errors)))
    for at, size, _ in (change for change in fit.changes if not change.is_drift):
        percent, way = 100 * math.expm1(size), "slower" if size > 0 else "faster"
        cause = cause_of(runs[at - 1].run, runs[at].run, kind, size > 0)
        if "change" not in (its := marks[runs[at].run]):
            its.update(change=way, cause=cause, step_name=kind, percent=round(percent, 3))
        yield (
            f"{subject} got {abs(percent):.1f}% {way} with {_tagged(runs[at])}, "
            f"from {ms(times[at - 1])} to {ms(times[at])}{_because(cause)}."
        )
    for some, rate in _drifts(runs, fit.changes):
        for each in some[1:]:
            marks[each.run] = {"drift_percent": round(rate, 3), "step_name": kind} | marks[each.run]
        first, last = (f"{each.run} ({ms(each.kinds[kind].ms)})" for each in (some[0], some[-1]))
        cause = cause_of(some[0].run, some[-1].run, kind, rate > 0)
        yield (
            f"{subject} drifts: it gets {abs(rate):.2g}% {'slower' if rate > 0 else 'faster'} with "
            f"each run from {first} to {last}{_because(cause)}."
        )
    if not fit.changes:
        yield f"{subject} has no lasting change in {len(runs):,} runs (noise {fit.noise:.1%})."
    if fit.is_last_odd:
        yield (
            f"Its latest run, {_tagged(runs[-1])}, takes {math.expm1(fit.last_residual):+.1%} "
            "against those before. The next will show whether that lasts."
        )


def _drifts(
    runs: Sequence[PastRun], changes: Sequence[Change]
) -> Iterator[tuple[Sequence[PastRun], float]]:
    """Stretches of runs, and the percent that each adds. A later ramp may end an earlier one."""
    ramps, rate, steepest = [change for change in changes if change.is_drift], 0.0, 0.0
    for ramp, end in zip(ramps, [*(ramp.at for ramp in ramps[1:]), len(runs)], strict=False):
        rate += ramp.size / (len(runs) - ramp.at)
        steepest = max(steepest, abs(rate))
        if abs(rate) > steepest / 4:
            yield runs[ramp.at - 1 : end], 100 * math.expm1(rate)


def _tagged(run: PastRun) -> str:
    tags = ", ".join(f"{key}={value}" for key, value in run.tags.items() if key != "job")
    return f"{run.run} ({tags})" if tags else run.run


def _because(cause: str | None) -> str:
    return f": the cause is {cause}" if cause else ""
