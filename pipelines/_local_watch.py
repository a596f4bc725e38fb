"""Watching on this machine: a batch pipeline for each group of new files."""

import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from xfleet.inputs import (
    Hints,
    InFlight,
    Input,
    Job,
    Listings,
    Watching,
    admit,
    python_seconds,
    settled,
    why_kept,
)
from xfleet.pipelines._runners import Runner
from xfleet.report import refresh_snapshots
from xfleet.results import changed_runs, store_runs
from xfleet.storage import is_url
from xfleet.store import Catalog, InputEntry, refresh_and_recover
from xfleet.transforms import (
    CommitResults,
    ConvertToTraces,
    MeasureProfiles,
    PlannedInputs,
    ReadInputs,
)

# How many times longer than a chore takes we wait before doing it again.
_REST = 20
_LEAST_WAIT_FOR_HINTS_SECONDS = 0.5
_LOOK_AT_THE_FOLDER_SECONDS = 5  # For what `xfleet forget` has done meanwhile.


class LocalWatch:
    """Python's local runners emit nothing through a shuffle while a pipeline is unbounded."""

    def __init__(
        self,
        job: Job,
        runner: Runner,
        watching: Watching,
        catalog: Catalog,
        tell: Callable[[str], None],
    ) -> None:
        self._job, self._runner, self._watching = job, runner, watching
        self._catalog, self._tell = catalog, tell
        self._listings = Listings(catalog.folder.storage, job)
        self._hints = Hints(catalog.folder.storage, job)
        self._in_flight: dict[str, InFlight] = {}
        self._findings: list[str] = []
        self._refreshed_for: object = None  # The entries that the snapshots were made from.
        self._next_refresh = self._next_look = 0.0

    def forever(self) -> NoReturn:
        self._tell(f"Watching {', '.join(self._job.inputs)}. Ctrl-C ends it.")
        remote = any(map(is_url, self._job.inputs))
        pause = self._watching.poll_seconds or (2 if remote else 0.5)
        while True:
            self._catalog.folder.check_still_held()
            began = time.process_time()
            if inputs := self._arrivals():
                self._read(inputs)
            else:
                self._rest(pause, time.process_time() - began)
            is_stale = self._refreshed_for is not self._catalog.latest
            if is_stale and time.monotonic() > self._next_refresh:
                self._refresh()

    def _rest(self, pause: float, listing_seconds: float) -> None:
        """A large tree is seldom listed, unless the disk says that it has a new input."""
        time.sleep(least := max(pause, listing_seconds))
        if (more := _REST * listing_seconds - least) > _LEAST_WAIT_FOR_HINTS_SECONDS:
            self._hints.wait(more)

    def _arrivals(self) -> list[Input]:
        news = self._listings.news()
        if news or time.monotonic() > self._next_look:
            for note in refresh_and_recover(self._catalog):
                self._tell(note)
            self._next_look = time.monotonic() + _LOOK_AT_THE_FOLDER_SECONDS
        inputs: list[Input] = []
        if news:
            patience = self._watching.settle_seconds
            inputs, _, notes = admit(news, self._in_flight, self._job, self._catalog, patience)
            for note in notes:
                self._tell(note)
        inputs += settled(self._in_flight, self._catalog, time.time())
        return list({work.entry.key: work for work in inputs}.values())

    def _read(self, inputs: Sequence[Input]) -> None:
        with self._runner.running(python_seconds(inputs)) as pipeline:
            loaded = pipeline | PlannedInputs(inputs) | ReadInputs()
            loaded | MeasureProfiles() | ConvertToTraces() | CommitResults(self._job)
        self._catalog.refresh()
        for work in inputs:
            entry = self._catalog.latest.get(work.entry.key)
            if isinstance(entry, InputEntry) and entry.sequence == work.entry.sequence:
                self._tell(_news(entry))
            elif work.earlier and not work.patience_seconds:
                for key, reason in why_kept([work], self._catalog.folder.storage).items():
                    self._tell(f"Kept the earlier results of {key}: {reason}")

    def _refresh(self) -> None:
        began, told = time.monotonic(), self._findings
        store_runs(self._catalog, changed_runs(self._catalog))
        self._findings = refresh_snapshots(
            self._catalog, report=self._watching.report, is_reading_over=True, tell=self._tell
        )
        for finding in self._findings:
            if finding not in told:
                self._tell(finding)
        self._refreshed_for = self._catalog.latest
        self._next_refresh = time.monotonic() + _REST / 4 * (time.monotonic() - began)


def _news(entry: InputEntry) -> str:
    if entry.reason:
        return f"{entry.status.capitalize()}: {entry.key}: {entry.reason}"
    dropped = f" ({entry.events_dropped:,} events trimmed)" if entry.events_dropped else ""
    return f"Read {entry.key}{dropped}"
