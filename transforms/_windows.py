"""Commits the inputs of a streaming job, a window at a time."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from xfleet.inputs import Bundle, Committed, Input, Job, hashes_in, is_committed, processed
from xfleet.store import Folder, open_prepared
from xfleet.transforms._metrics import count_duplicates, count_entry
from xfleet.transforms._storage import folder_of

_MOST_INPUTS = 100


class CommitWindows(beam.PTransform):
    """Reads, measures and converts streaming inputs, and commits them a window at a time.

    Args:
        job: The same job that `AdmitArrivals` was given.
        window_seconds: The length of a window. It is in processing time, so no input is ever late.
        lanes: The most commits that run in parallel. A file always takes the same lane, so two
            versions of it are never read at once.

    Input:
        The output of `AdmitArrivals`.

    Output:
        One element per commit, for `RefreshIndexes` or `FirstSightings`. Its `paths` are the
        inputs.
    """

    def __init__(self, job: Job, *, window_seconds: float = 10, lanes: int = 64) -> None:
        super().__init__()
        self._job, self._window_seconds, self._lanes = job, window_seconds, lanes

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        return (
            inputs
            | beam.Map(_in_lane, self._lanes)
            | beam.GroupIntoBatches(_MOST_INPUTS, max_buffering_duration_secs=self._window_seconds)
            | beam.ParDo(_Commit(folder_of(inputs.pipeline, self._job.output)))
        )


def _in_lane(work: Input, lanes: int) -> tuple[int, Any]:
    return zlib.crc32(work.entry.key.encode()) % lanes, work


class _Commit(beam.DoFn):
    """The steps of the batch job in one DoFn: the local runner of Pub/Sub fuses nothing."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def setup(self) -> None:
        self._catalog = open_prepared(self._folder)

    def process(self, window: tuple[int, Iterable[Any]]) -> Iterator[Committed]:
        inputs: list[Input] = sorted(
            window[1], key=lambda w: (w.entry.sequence, -w.patience_seconds)
        )
        self._catalog.refresh()
        bundle = Bundle(self._folder)
        hashes: set[tuple[str, str]] = set()
        paths = []
        for work in {work.entry.key: work for work in inputs}.values():
            if work.output is None:  # It has only moved.
                paths.append(work.entry.key)
            elif not is_committed(work, self._catalog):
                found = self._add(work, bundle)
                count_duplicates(work.entry.kind, len(found & hashes))
                hashes |= found
        if paths := paths + bundle.commit():
            yield Committed(paths, sorted(hashes))

    def _add(self, work: Input, bundle: Bundle) -> set[tuple[str, str]]:
        if (loaded := processed(work, self._folder.storage)) is None:
            return set()
        count_entry(bundle.add(loaded))
        return hashes_in(loaded)
