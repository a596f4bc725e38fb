"""Decides which arriving files are read, and when."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.transforms import userstate

from xfleet.inputs import (
    InFlight,
    Input,
    Job,
    admit,
    drop_finished,
    needs_admitting,
    next_to_settle,
    settled,
)
from xfleet.store import Catalog, Folder, open_prepared, prepare, refresh_and_recover
from xfleet.transforms._metrics import count
from xfleet.transforms._storage import folder_of

T = TypeVar("T")

FILES_AT_A_TIME = 1000  # In one element or value of state. Dataflow's limit on each is 80 MB.
_CLEAN_UP_SECONDS = 300


class AdmitArrivals(beam.PTransform):
    """Drops files that were already seen, and gives each of the others a unique name.

    Args:
        job: The inputs and the output folder.
        settle_seconds: How long an incomplete file must stay unchanged to be committed as it is.

    Input:
        The output of `PollInputs` or `ReadNotifications`.

    Output:
        One element per file, at once, for `CommitWindows`. A new file that turns out to be
        incomplete is emitted again after it has settled.
    """

    def __init__(self, job: Job, *, settle_seconds: float = 60) -> None:
        super().__init__()
        self._job, self._settle_seconds = job, settle_seconds

    def expand(self, arrivals: beam.PCollection) -> beam.PCollection:
        folder = folder_of(arrivals.pipeline, self._job.output)
        short, long = arrivals | beam.Partition(_by_length, 2)
        sifted = long | beam.Reshuffle() | beam.ParDo(_DropKnown(self._job, folder))
        # What is left goes to one key, because names must not collide.
        return (
            (short, sifted)
            | beam.Flatten()
            | beam.FlatMap(_under_one_key)
            | beam.GroupIntoBatches(FILES_AT_A_TIME, max_buffering_duration_secs=1)
            | beam.ParDo(_Admit(self._job, folder, self._settle_seconds))
        )


def _by_length(found: Any, _: int) -> int:
    return int(len(found) >= FILES_AT_A_TIME)


class _DropKnown(beam.DoFn):
    """A long listing is mostly old news, and any worker can tell."""

    def __init__(self, job: Job, folder: Folder) -> None:
        self._job, self._folder = job, folder

    def setup(self) -> None:
        self._catalog = open_prepared(self._folder)

    def process(self, found: Any) -> Iterator[Any]:
        self._catalog.refresh()
        if needs_admitting(found, self._job, self._catalog):
            yield found
        else:
            count(duplicate_arrivals=len(found))


def _under_one_key(found: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return (("", each) for each in found)


class _Admit(beam.DoFn):
    """The folder says what is done; the state holds only what is on its way there."""

    LOG = userstate.BagStateSpec("admitted", beam.coders.PickleCoder())
    SETTLE = userstate.TimerSpec("settle", beam.TimeDomain.REAL_TIME)
    # A drain fires this kind of timer at once, and would wait for the other kind.
    CLEAN_UP = userstate.TimerSpec("clean_up", beam.TimeDomain.WATERMARK)

    def __init__(self, job: Job, folder: Folder, settle_seconds: float) -> None:
        self._job, self._folder, self._settle_seconds = job, folder, settle_seconds

    def setup(self) -> None:
        self._catalog = Catalog(self._folder, to_repair=True)
        prepare(self._catalog)

    def process(
        self,
        batch: tuple[str, Iterable[Any]],
        log: Any = beam.DoFn.StateParam(LOG),
        settle: Any = beam.DoFn.TimerParam(SETTLE),
        clean_up: Any = beam.DoFn.TimerParam(CLEAN_UP),
    ) -> Iterator[Input]:
        found = list(batch[1])
        with self._in_flight(log, settle) as in_flight:
            admitted = admit(found, in_flight, self._job, self._catalog, self._settle_seconds)
        clean_up.set(time.time() + _CLEAN_UP_SECONDS)
        count(duplicate_arrivals=max(len(found) - len(admitted.to_read), 0))
        yield from admitted.to_read
        # There is nothing to read of a file that has moved, but the indexes must hear of it.
        yield from map(Input, admitted.moved.values())

    @userstate.on_timer(SETTLE)
    def settle(
        self,
        log: Any = beam.DoFn.StateParam(LOG),
        settle: Any = beam.DoFn.TimerParam(SETTLE),
        set_for: Any = beam.DoFn.TimestampParam,
    ) -> Iterator[Input]:
        with self._in_flight(log, settle) as in_flight:
            # The runner's clock has the last word on whether the time has come, to the millisecond.
            now = max(time.time(), float(set_for) + 0.001)
            due = settled(in_flight, self._catalog, now)
        yield from due

    @userstate.on_timer(CLEAN_UP)
    def clean_up(self, log: Any = beam.DoFn.StateParam(LOG)) -> None:
        in_flight, _ = self._replay(log)
        log.clear()
        _append(log, in_flight)

    @contextmanager
    def _in_flight(self, log: Any, settle: Any) -> Iterator[dict[str, InFlight]]:
        """Only what changes is written, until most of the log is out of date."""
        before, logged = self._replay(log)
        yield (in_flight := dict(before))
        if logged > 2 * len(before):
            log.clear()
            before = {}
        _append(log, {key: each for key, each in in_flight.items() if each is not before.get(key)})
        if settles_at := next_to_settle(in_flight):
            settle.set(settles_at)

    def _replay(self, log: Any) -> tuple[dict[str, InFlight], int]:
        """What is still in flight, and the length of the log. A bag keeps no order."""
        logged = sorted((each for some in log.read() for each in some), key=_newness)
        in_flight = {each.work.entry.key: each for each in logged}
        for note in refresh_and_recover(self._catalog):
            logging.getLogger("xfleet").warning(note)
        drop_finished(in_flight, self._catalog, time.time())
        return in_flight, len(logged)


def _newness(each: InFlight) -> tuple[int, float]:
    return each.work.entry.sequence, -each.work.patience_seconds


def _append(log: Any, in_flight: Mapping[str, InFlight]) -> None:
    for some in in_chunks(list(in_flight.values())):
        log.add(some)


def in_chunks(files: Sequence[T]) -> Iterator[Sequence[T]]:
    return (files[at : at + FILES_AT_A_TIME] for at in range(0, len(files), FILES_AT_A_TIME))
