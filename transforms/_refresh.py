"""Keeps the snapshots of a streaming job fresh."""

import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate

from xfleet._ingest.job import Job
from xfleet._ingest.snapshots import rebuild_snapshots
from xfleet._store.catalog import Catalog
from xfleet.fleet import Fleet, write_report
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._metrics import count_duplicates
from xfleet.transforms._windows import Committed

_SOON_SECONDS = 5
_LATER_SECONDS = 120


class FirstSightings(beam.PTransform):
    """The hash of each module and node that no worker has seen in the last `memory_seconds`."""

    def __init__(self, *, memory_seconds: float = 3600) -> None:
        super().__init__()
        self._memory_seconds = memory_seconds

    def expand(self, commits: beam.PCollection) -> beam.PCollection:
        return commits | beam.FlatMap(_by_hash) | beam.ParDo(_FirstSighting(self._memory_seconds))


class RefreshIndexes(beam.PTransform):
    """Rebuilds the indexes and the report: soon after a first sighting, later after a repeat.

    So the dedup state only saves work. The snapshots are always made from the commits.
    """

    def __init__(self, job: Job, *, report: bool = True) -> None:
        super().__init__()
        self._job, self._report = job, report

    def expand(self, commits: beam.PCollection) -> beam.PCollection:
        soon = commits | FirstSightings() | "Soon" >> beam.Map(_within, _SOON_SECONDS)
        later = commits | "Later" >> beam.Map(_within, _LATER_SECONDS)
        return (soon, later) | beam.Flatten() | beam.ParDo(_Refresh(self._job.output, self._report))


def refresh(output: str, report: bool) -> None:
    """Safe while workers commit."""
    catalog = Catalog(open_folder(output))
    rebuild_snapshots(catalog, alone=False)
    if report:
        catalog.refresh()
        write_report(Fleet._of(catalog.folder, catalog))


def _by_hash(commit: Committed) -> Iterator[tuple[str, str]]:
    return ((content, kind) for kind, content in commit.hashes)


def _within(_: Any, seconds: int) -> tuple[str, int]:
    return "", seconds


class _FirstSighting(beam.DoFn):
    SEEN = userstate.ReadModifyWriteStateSpec("seen", beam.coders.BooleanCoder())
    EXPIRY = userstate.TimerSpec("expiry", beam.TimeDomain.REAL_TIME)

    def __init__(self, memory_seconds: float) -> None:
        self._memory_seconds = memory_seconds

    def process(
        self,
        sighting: tuple[str, str],
        seen: Any = beam.DoFn.StateParam(SEEN),
        expiry: Any = beam.DoFn.TimerParam(EXPIRY),
    ) -> Iterator[str]:
        content, kind = sighting
        if seen.read():
            count_duplicates(kind, 1)
        else:
            seen.write(True)
            expiry.set(time.time() + self._memory_seconds)
            yield content

    @userstate.on_timer(EXPIRY)
    def forget(self, seen: Any = beam.DoFn.StateParam(SEEN)) -> None:
        seen.clear()


class _Refresh(beam.DoFn):
    DUE = userstate.ReadModifyWriteStateSpec("due", beam.coders.FloatCoder())
    REBUILD = userstate.TimerSpec("rebuild", beam.TimeDomain.REAL_TIME)

    def __init__(self, output: str, report: bool) -> None:
        self._output, self._report = output, report

    def process(
        self,
        request: tuple[str, int],
        due: Any = beam.DoFn.StateParam(DUE),
        timer: Any = beam.DoFn.TimerParam(REBUILD),
    ) -> None:
        if (deadline := time.time() + request[1]) < (due.read() or float("inf")):
            due.write(deadline)
            timer.set(deadline)

    @userstate.on_timer(REBUILD)
    def rebuild(self, due: Any = beam.DoFn.StateParam(DUE)) -> Iterator[str]:
        due.clear()
        refresh(self._output, self._report)
        yield self._output
