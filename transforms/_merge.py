"""Merges the many small commits of a cluster's workers, on those workers."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import apache_beam as beam

from xfleet.inputs import Job
from xfleet.store import (
    Catalog,
    DamagedFileError,
    Folder,
    merge_commits,
    open_prepared,
    parts_to_merge,
    tidy,
)
from xfleet.transforms._storage import folder_of


class MergeCommits(beam.PTransform):
    """Waits for every element. Emits the folder's path once it is tidy."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, committed: beam.PCollection) -> beam.PCollection:
        folder = folder_of(committed.pipeline, self._job.output)
        merged = (
            committed.pipeline
            | "Plan" >> beam.Impulse()
            | beam.FlatMap(_parts, folder, beam.pvalue.AsIter(committed)).with_output_types(Any)
            | beam.Reshuffle()
            | beam.Map(_merge)
        )
        end = committed.pipeline | "End" >> beam.Impulse()
        return end | beam.Map(_tidy, folder, beam.pvalue.AsIter(merged))


def _parts(_: bytes, folder: Folder, after: Iterable[Any]) -> list[Catalog]:
    return parts_to_merge(open_prepared(folder))


def _merge(part: Any) -> int:
    with suppress(DamagedFileError):  # A twin of this bundle was first. If not, `tidy` will tell.
        merge_commits(part)
    return len(part.commits)


def _tidy(_: bytes, folder: Folder, after: Iterable[int]) -> str:
    tidy(open_prepared(folder))
    return folder.root
