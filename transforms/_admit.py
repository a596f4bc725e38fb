"""Decides which arriving files are read, and when."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate

from xfleet._ingest.arrivals import InFlight, admit, next_to_settle, settled
from xfleet._ingest.discovery import Found
from xfleet._ingest.job import Input, Job
from xfleet._store.catalog import Catalog
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._metrics import count

_CLEAN_UP_SECONDS = 300


class AdmitArrivals(beam.PTransform):
    """Drops repeats, and gives each file a name of its own.

    A file is emitted at once, to be committed if it is whole. If it was not, it is emitted again
    when it has been unchanged for `settle_seconds`, to be committed as it is.
    """

    def __init__(self, job: Job, *, settle_seconds: float = 60) -> None:
        super().__init__()
        self._job, self._settle_seconds = job, settle_seconds

    def expand(self, arrivals: beam.PCollection) -> beam.PCollection:
        # One key, because names must not collide. The work on it is slight.
        return (
            arrivals
            | beam.Map(_under_one_key)
            | beam.GroupIntoBatches(1000, max_buffering_duration_secs=1)
            | beam.ParDo(_Admit(self._job, self._settle_seconds))
        )


def _under_one_key(found: Any) -> tuple[str, Any]:
    return "", found


class _Admit(beam.DoFn):
    """The folder says what is done; the state holds only what is on its way there."""

    IN_FLIGHT = userstate.ReadModifyWriteStateSpec("in_flight", beam.coders.PickleCoder())
    SETTLE = userstate.TimerSpec("settle", beam.TimeDomain.REAL_TIME)

    def __init__(self, job: Job, settle_seconds: float) -> None:
        self._job, self._settle_seconds = job, settle_seconds

    def setup(self) -> None:
        folder = open_folder(self._job.output)
        folder.prepare()
        self._catalog = Catalog(folder)

    def process(
        self,
        batch: tuple[str, Iterable[Any]],
        state: Any = beam.DoFn.StateParam(IN_FLIGHT),
        timer: Any = beam.DoFn.TimerParam(SETTLE),
    ) -> Iterator[Input]:
        found: Sequence[Found] = [each for some in batch[1] for each in some]
        in_flight = dict(state.read() or {})
        self._catalog.refresh()
        admitted = admit(found, in_flight, self._job, self._catalog, self._settle_seconds)
        count(duplicate_arrivals=len(found) - len(admitted))
        self._keep(in_flight, state, timer)
        yield from admitted

    @userstate.on_timer(SETTLE)
    def settle(
        self,
        state: Any = beam.DoFn.StateParam(IN_FLIGHT),
        timer: Any = beam.DoFn.TimerParam(SETTLE),
    ) -> Iterator[Input]:
        in_flight = dict(state.read() or {})
        self._catalog.refresh()
        # The runner's clock has the last word on whether the time has come.
        now = max(time.time(), next_to_settle(in_flight) or 0)
        yield from settled(in_flight, self._catalog, now)
        self._keep(in_flight, state, timer)

    def _keep(self, in_flight: dict[str, InFlight], state: Any, timer: Any) -> None:
        if in_flight:
            state.write(in_flight)
            timer.set(next_to_settle(in_flight) or time.time() + _CLEAN_UP_SECONDS)
        else:
            state.clear()
