"""The sources of a batch job. The files are listed by a worker, when the pipeline runs."""

import os
from collections.abc import Sequence

import apache_beam as beam

from xfleet.inputs import Input, Job, discover, named_inputs, shares_of, starting
from xfleet.storage import Storage, absolute
from xfleet.store import Folder
from xfleet.transforms._spread import CreateShares, DealShares, local_workers
from xfleet.transforms._storage import folder_of, storage_of


class FindInputs(beam.PTransform):
    """Lists every profile and record file under some paths. It needs no output folder.

    Args:
        *paths: Files, folders, globs or URLs.

    Input:
        The pipeline.

    Output:
        One element per file, for `ReadInputs`. Each is given a run and a host, as in a job.
    """

    def __init__(self, *paths: str | os.PathLike[str]) -> None:
        super().__init__()
        self._paths = list(map(absolute, paths))

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        storage, workers = storage_of(begin.pipeline), local_workers(begin.pipeline)
        return (
            begin | beam.Impulse() | beam.Map(_find, self._paths, storage, workers) | DealShares()
        )


class ReconcileInputs(beam.PTransform):
    """Lists the inputs of a job that are new or changed since they were last committed.

    It also creates, upgrades or repairs the output folder, and tracks files that have moved. If the
    job would overwrite a file that xfleet did not write, the pipeline fails before writing
    anything.

    Args:
        job: The inputs and the output folder.

    Input:
        The pipeline.

    Output:
        One element per file to read, for `ReadInputs`.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        folder, workers = folder_of(begin.pipeline, self._job.output), local_workers(begin.pipeline)
        shares = begin | beam.Impulse() | beam.Map(_reconcile, self._job, folder, workers)
        return shares | DealShares()


class PlannedInputs(beam.PTransform):
    """What `ReconcileInputs` gives, for a launcher that has reconciled already."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        super().__init__()
        self._inputs = inputs

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return begin | CreateShares(shares_of(self._inputs, local_workers(begin.pipeline)))


def _find(_: bytes, paths: list[str], storage: Storage, workers: int | None) -> list[list[Input]]:
    return shares_of(named_inputs(storage, discover(storage, paths).found), workers)


def _reconcile(_: bytes, job: Job, folder: Folder, workers: int | None) -> list[list[Input]]:
    found = discover(folder.storage, job.inputs, folder.root).found
    with starting(job, found, folder, lock=False) as start:
        return shares_of(start.plan.to_read, workers)
