"""Which of the latest runs got slower than the one before in their job."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from xfleet.analysis import PastRun, account_for, runs_by_job, step_changes
from xfleet.results import Results
from xfleet.wording import stall_sentences, verdict_sentence

RUNS_EXAMINED = 50
_COMPARISONS = 3


class Regression(NamedTuple):
    baseline: str
    run: str
    text: str


def regressions_in(
    results: Results, past: Sequence[PastRun], of: Collection[str] | None = None
) -> Iterator[Regression]:
    """Compares some runs with the one before in their jobs. By default, the latest of each job."""
    before = {
        after.run: earlier.run
        for runs in runs_by_job(past).values()
        for earlier, after in list(pairwise(runs))[-_COMPARISONS if of is None else 0 :]
        if earlier.job or earlier.kinds.keys() & after.kinds.keys()
    }
    compared = [each.run for each in past if each.run in before]
    latest = compared[-RUNS_EXAMINED:] if of is None else [run for run in compared if run in of]
    summaries = results.summaries({*latest, *(before[run] for run in latest)})
    for name in latest:
        pairs = step_changes(summaries[before[name]], summaries[name])
        if slower := [pair for pair in pairs if pair.change.verdict == "slower"]:
            worst = max(slower, key=lambda pair: pair.size)
            verdict = verdict_sentence(worst, account_for(worst, *results.op_times(worst)))
            yield Regression(before[name], name, " ".join([verdict, *stall_sentences(worst)]))
