"""What has changed in each job: from one run to the next, and over its history."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from xfleet import analysis, wording
from xfleet.analysis import JobTrend, PastRun, runs_by_job
from xfleet.results import Results

RUNS_EXAMINED = 50
_COMPARISONS = 3
_MOST_TRENDS = 20
_LIKE_A_LASTING_CHANGE = 2  # Times its size. A comparison that finds more is news of its own.


class Change(NamedTuple):
    job: str | None
    baseline: str
    run: str  # For a drift, the last.
    percent: float  # For a drift, with each run.
    text: str
    cause: str | None  # Whole, whatever the text has of it.
    is_lasting: bool = False  # Whether the job's history shows it, and not only two runs.
    is_drift: bool = False

    @property
    def is_slower(self) -> bool:
        return self.percent > 0

    @property
    def is_news(self) -> bool:
        """To a reader of another run of its job."""
        return self.is_slower or self.is_lasting


def latest_of_each_job(past: Sequence[PastRun]) -> list[str]:
    """The runs whose regressions are alarms, oldest first."""
    recent = _baselines(past, _COMPARISONS)
    return [each.run for each in past if each.run in recent][-RUNS_EXAMINED:]


def _baselines(past: Sequence[PastRun], most: int) -> dict[str, PastRun]:
    """For the last so many runs of each job, the one before."""
    return {
        after.run: earlier
        for runs in runs_by_job(past).values()
        for earlier, after in pairwise(runs[-most - 1 :])
        if earlier.job or earlier.kinds.keys() & after.kinds.keys()
    }


def comparisons(
    results: Results,
    past: Sequence[PastRun],
    of: Collection[str],
    verdicts: Sequence[str] = ("slower",),
) -> Iterator[Change]:
    """Of some runs with the one before in their job.

    A run is told of by the first of the `verdicts` that any of its kinds of step has.
    """
    before = _baselines(past, len(past))
    names = [each.run for each in past if each.run in before and each.run in of]
    summaries = results.summaries({*names, *(before[run].run for run in names)})
    for name in names:
        baseline = before[name]
        pairs = analysis.step_changes(summaries[baseline.run], summaries[name])
        by_verdict = ([p for p in pairs if p.change.verdict == verdict] for verdict in verdicts)
        if changed := next(filter(None, by_verdict), None):
            most = max(changed, key=lambda pair: pair.size)
            account = analysis.account_for(most, *results.op_times(most))
            text = [wording.verdict_sentence(most, account), *wording.stall_sentences(most)]
            top, _ = account.largest(most.change.run_ms - most.change.baseline_ms)
            percent = most.change.percent
            yield Change(baseline.job, baseline.run, name, percent, " ".join(text), top.name)


def trends_of(results: Results, past: Sequence[PastRun]) -> dict[str | None, JobTrend]:
    """Of the jobs that ran last. Runs that belong to no job may have nothing in common."""
    histories = runs_by_job(past)
    jobs = (job for job in dict.fromkeys(each.job for each in reversed(past)) if job)
    chosen = [job for job in jobs if histories.get(job, [])[1:]][:_MOST_TRENDS]
    return {job: analysis.job_trend(histories[job], results.cause_of_change) for job in chosen}


def lasting_changes(trend: JobTrend) -> Iterator[Change]:
    """The jumps and drifts that reach into its latest runs."""
    recent = {each.run for each in trend.runs[-RUNS_EXAMINED:]}
    for kind in trend.kinds:
        for shift in (each for each in [*kind.jumps, *kind.drifts] if each.runs[-1].run in recent):
            yield Change(
                trend.job,
                baseline=shift.runs[0].run,
                run=shift.runs[-1].run,
                percent=shift.percent,
                text=wording.shift_sentence(trend, kind, shift),
                cause=shift.cause,
                is_lasting=True,
                is_drift=shift in kind.drifts,
            )


def newest_first(changes: Sequence[Change], past: Sequence[PastRun]) -> list[Change]:
    """Without the comparisons of two runs that only repeat a lasting change."""
    age = {each.run: at for at, each in enumerate(past)}
    lasting = [change for change in changes if change.is_lasting and change.cause]

    def repeats(comparison: Change, other: Change) -> bool:
        return (
            (comparison.job, comparison.cause) == (other.job, other.cause)
            and age[other.baseline] <= age[comparison.baseline]
            and age[comparison.run] <= age[other.run]
            and 0 < comparison.percent / other.percent < _LIKE_A_LASTING_CHANGE
        )

    untold = [c for c in changes if c.is_lasting or not any(repeats(c, other) for other in lasting)]
    return sorted(untold, key=lambda change: (-age[change.run], not change.is_slower))
