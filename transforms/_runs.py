"""The stage by run."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from xfleet.inputs import Job
from xfleet.results import changed_runs, store_runs
from xfleet.store import Catalog, Folder, open_prepared
from xfleet.transforms._metrics import count
from xfleet.transforms._spread import local_workers
from xfleet.transforms._storage import folder_of

_MOST_SHARES = 64  # Each reads the catalog, and writes a commit.


class SummarizeRuns(beam.PTransform):
    """Waits for all of its input, then analyses each run that changed and stores the results.

    Args:
        job: The same job that `CommitResults` was given.

    Input:
        The output of `CommitResults`.

    Output:
        The name of each of those runs, once it is committed.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, committed: beam.PCollection) -> beam.PCollection:
        folder = folder_of(committed.pipeline, self._job.output)
        everything = beam.pvalue.AsIter(committed)  # A side input is not ready until all of it is.
        workers = local_workers(committed.pipeline) or _MOST_SHARES
        return (
            committed.pipeline
            | beam.Impulse()
            | beam.FlatMap(shares_of_changed_runs, folder, workers, everything)
            | beam.GroupByKey()
            | beam.Values()
            | beam.FlatMap(_summarize_shares, folder)
        )


def shares_of_changed_runs(
    _: Any, folder: Folder, workers: int = _MOST_SHARES, after: Iterable[str] = ()
) -> Iterator[tuple[int, list[str]]]:
    runs = changed_runs(open_prepared(folder))
    return ((index, runs[index::workers]) for index in range(min(workers, len(runs))))


def summarize(runs: Sequence[str], folder: Folder) -> Sequence[str]:
    if runs:
        store_runs(Catalog(folder), runs)
    count(runs_summarized=len(runs))
    return runs


def _summarize_shares(shares: Iterable[Any], folder: Folder) -> Sequence[str]:
    return summarize([run for share in shares for run in share], folder)
