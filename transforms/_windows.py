"""Commits the inputs of a streaming job, a window at a time."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam

from xfleet._ingest.arrivals import is_committed
from xfleet._ingest.bundle import Bundle, read_input
from xfleet._ingest.job import Input, Job
from xfleet._store.catalog import Catalog
from xfleet._store.tables import printable
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._ingest import count_result
from xfleet.transforms._metrics import count_duplicates

_MOST_INPUTS = 100


class Committed(NamedTuple):
    paths: list[str]
    hashes: list[tuple[str, str]]  # The kind of input, and a module or node that it had.


class CommitWindows(beam.PTransform):
    """Reads the inputs of each window into the output folder, as one commit for each of `lanes`.

    Windows are of processing time, so nothing is ever too late for one. A file always takes the
    same lane, so that two versions of it are never read at once.
    """

    def __init__(self, job: Job, *, window_seconds: float = 10, lanes: int = 64) -> None:
        super().__init__()
        self._job, self._window_seconds, self._lanes = job, window_seconds, lanes

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        return (
            inputs
            | beam.Map(_in_lane, self._lanes)
            | beam.GroupIntoBatches(_MOST_INPUTS, max_buffering_duration_secs=self._window_seconds)
            | beam.ParDo(_Commit(self._job))
        )


def _in_lane(work: Input, lanes: int) -> tuple[int, Any]:
    return zlib.crc32(printable(work.entry.path).encode()) % lanes, work


class _Commit(beam.DoFn):
    def __init__(self, job: Job) -> None:
        self._job = job

    def setup(self) -> None:
        self._catalog = Catalog(open_folder(self._job.output))

    def process(self, window: tuple[int, Iterable[Any]]) -> Iterator[Committed]:
        inputs: list[Input] = sorted(
            window[1], key=lambda w: (w.entry.sequence, -w.patience_seconds)
        )
        self._catalog.refresh()
        bundle = Bundle(self._catalog.folder)
        hashes: set[tuple[str, str]] = set()
        for work in {work.entry.path: work for work in inputs}.values():
            if is_committed(work, self._catalog):
                continue
            if result := read_input(work, self._job, self._catalog.folder):
                count_result(work, result)
                bundle.add(work, result)
                found = {(work.entry.kind, each) for each in result.hashes}
                count_duplicates(work.entry.kind, len(found & hashes))
                hashes |= found
        if entries := bundle.commit():
            yield Committed([entry.path for entry in entries], sorted(hashes))
