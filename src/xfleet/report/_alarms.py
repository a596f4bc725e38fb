"""What is wrong with the latest runs: who holds them up, and which got slower."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from xfleet.fleet import PastRun, compare, load_runs, runs_by_job, step_changes
from xfleet.store import Views

RUNS_EXAMINED = 50
_COMPARISONS = 3
_VERDICTS = """
    SELECT run, text, is_alarm FROM stored.straggler_verdicts
    WHERE list_contains($runs::TEXT[], run) ORDER BY list_position($runs::TEXT[], run), rank
"""


class Verdict(NamedTuple):
    run: str
    text: str
    is_alarm: bool


class Regression(NamedTuple):
    baseline: str
    run: str
    text: str


def verdicts_on(views: Views, runs: Sequence[str]) -> list[Verdict]:
    return [Verdict(**row) for row in views.rows(_VERDICTS, runs=runs)]


def regressions_in(
    views: Views, past: list[PastRun], of: Collection[str] | None = None
) -> Iterator[Regression]:
    """Holds some runs against the one before in their jobs. By default, the latest of each job."""
    before = {
        after.run: earlier.run
        for runs in runs_by_job(past).values()
        for earlier, after in list(pairwise(runs))[-_COMPARISONS if of is None else 0 :]
        if earlier.job or earlier.kinds.keys() & after.kinds.keys()
    }
    compared = [each.run for each in past if each.run in before]
    latest = compared[-RUNS_EXAMINED:] if of is None else [run for run in compared if run in of]
    runs = {run.name: run for run in load_runs(views, {*latest, *(before[run] for run in latest)})}
    for name in latest:
        pairs = step_changes(views, runs[before[name]], runs[name])
        if slower := [pair for pair in pairs if pair.change.verdict == "slower"]:
            yield Regression(before[name], name, compare(views, slower).findings[0])
