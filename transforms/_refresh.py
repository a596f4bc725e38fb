"""Keeps the runs, the indexes and the report of a streaming job fresh."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate

from xfleet.inputs import Committed, Job
from xfleet.report import refresh_snapshots
from xfleet.store import Folder, open_prepared
from xfleet.transforms._metrics import count_duplicates
from xfleet.transforms._runs import shares_of_changed_runs, summarize
from xfleet.transforms._storage import folder_of

_AT_ONCE_SECONDS = 1
_SOON_SECONDS = 5
_LATER_SECONDS = 120


class FirstSightings(beam.PTransform):
    """Picks out the modules and nodes that no worker has seen recently.

    Args:
        memory_seconds: How long a hash is remembered.

    Input:
        The output of `CommitWindows`.

    Output:
        The hash of each new module and node.
    """

    def __init__(self, *, memory_seconds: float = 3600) -> None:
        super().__init__()
        self._memory_seconds = memory_seconds

    def expand(self, commits: beam.PCollection) -> beam.PCollection:
        return commits | beam.FlatMap(_by_hash) | beam.ParDo(_FirstSighting(self._memory_seconds))


class RefreshIndexes(beam.PTransform):
    """Summarises the runs that changed, then rebuilds the indexes and the report.

    It does so within seconds of a new module or node, and within minutes of any other commit.
    Everything is built from the commits, so losing the deduplication state loses no results.

    Args:
        job: The same job that `CommitWindows` was given.
        report: Whether to write `report.html`.

    Input:
        The output of `CommitWindows`.

    Output:
        The output folder's path, after each refresh.
    """

    def __init__(self, job: Job, *, report: bool = True) -> None:
        super().__init__()
        self._job, self._report = job, report

    def expand(self, commits: beam.PCollection) -> beam.PCollection:
        folder = folder_of(commits.pipeline, self._job.output)
        soon = commits | FirstSightings() | "Soon" >> beam.Map(_within, _SOON_SECONDS)
        later = commits | "Later" >> beam.Map(_within, _LATER_SECONDS)
        return (
            (soon, later)
            | beam.Flatten()
            | "WhenRunsAreDue" >> beam.ParDo(_WhenDue())
            | beam.FlatMap(_changed_runs, folder)
            | beam.Reshuffle()
            | beam.Map(summarize, folder)
            | "AtOnce" >> beam.Map(_within, _AT_ONCE_SECONDS)
            | "WhenSnapshotsAreDue" >> beam.ParDo(_WhenDue())
            | beam.Map(_refresh, folder, self._report)
        )


def _by_hash(commit: Committed) -> Iterator[tuple[str, str]]:
    return ((content, kind) for kind, content in commit.hashes)


def _within(_: Any, seconds: int) -> tuple[str, int]:
    return "", seconds


def _changed_runs(tick: str, folder: Folder) -> list[Sequence[str]]:
    """One empty share if there are none, so that the snapshots still follow."""
    return [runs for _, runs in shares_of_changed_runs(tick, folder)] or [[]]


def _refresh(_: str, folder: Folder, report: bool) -> str:
    tell = logging.getLogger("xfleet").warning
    refresh_snapshots(open_prepared(folder), report=report, is_reading_over=False, tell=tell)
    return folder.root


class _FirstSighting(beam.DoFn):
    SEEN = userstate.ReadModifyWriteStateSpec("seen", beam.coders.BooleanCoder())
    # The watermark follows the clock, but a drain does not wait for it.
    EXPIRY = userstate.TimerSpec("expires", beam.TimeDomain.WATERMARK)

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


class _WhenDue(beam.DoFn):
    """Takes requests to act within so many seconds, and emits once for all that are waiting."""

    DUE = userstate.ReadModifyWriteStateSpec("due", beam.coders.FloatCoder())
    FIRE = userstate.TimerSpec("fire", beam.TimeDomain.REAL_TIME)

    def process(
        self,
        request: tuple[str, int],
        due: Any = beam.DoFn.StateParam(DUE),
        timer: Any = beam.DoFn.TimerParam(FIRE),
    ) -> Iterator[str]:
        if (deadline := time.time() + request[1]) < (due.read() or float("inf")):
            due.write(deadline)
            timer.set(deadline)
        yield from ()

    @userstate.on_timer(FIRE)
    def fire(self, due: Any = beam.DoFn.StateParam(DUE)) -> Iterator[str]:
        due.clear()
        yield "due"
