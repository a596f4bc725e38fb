"""Watching on this machine: a batch pipeline for each group of new files."""

import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from xfleet._ingest.arrivals import InFlight, admit, is_committed, listing, settled
from xfleet._ingest.discovery import Found
from xfleet._ingest.job import Input, Job, Watching
from xfleet._ingest.plan import python_seconds
from xfleet._ingest.snapshots import rebuild_snapshots
from xfleet._store.catalog import Catalog, Entry
from xfleet._store.storage import is_url
from xfleet.fleet import Fleet, write_report
from xfleet.pipelines._runners import parse_options, running
from xfleet.transforms._ingest import IngestInputs
from xfleet.transforms._match import Spread

# How many times longer than a chore takes we wait before doing it again.
_REST = 20


class LocalWatch:
    """Python's local runners emit nothing through a shuffle while a pipeline is unbounded."""

    def __init__(
        self,
        job: Job,
        beam_args: Sequence[str],
        watching: Watching,
        catalog: Catalog,
        tell: Callable[[str], None],
    ) -> None:
        self._job, self._beam_args, self._watching = job, beam_args, watching
        self._catalog, self._tell = catalog, tell
        self._in_flight: dict[str, InFlight] = {}
        self._listed: list[Found] = []
        self._findings: list[str] = []
        self._is_stale, self._next_refresh = True, 0.0

    def forever(self) -> NoReturn:
        self._tell(f"Watching {', '.join(self._job.inputs)}. Ctrl-C ends it.")
        remote = any(map(is_url, self._job.inputs))
        pause = self._watching.poll_seconds or (2 if remote else 0.5)
        while True:
            began = time.process_time()
            if inputs := self._arrivals():
                self._read(inputs)
            else:
                time.sleep(max(pause, _REST * (time.process_time() - began)))
            if self._is_stale and time.monotonic() > self._next_refresh:
                self._refresh()

    def _arrivals(self) -> list[Input]:
        inputs = settled(self._in_flight, self._catalog, time.time())
        found = listing(self._catalog.folder.storage, self._job)
        if found != self._listed:
            self._listed, patience = found, self._watching.settle_seconds
            inputs += admit(found, self._in_flight, self._job, self._catalog, patience)
        return list({work.entry.path: work for work in inputs}.values())

    def _read(self, inputs: Sequence[Input]) -> None:
        with running(parse_options(self._beam_args), python_seconds(inputs)) as pipeline:
            pipeline | Spread(inputs) | IngestInputs(self._job)
        self._catalog.refresh()
        for work in inputs:
            if is_committed(work, self._catalog):
                self._is_stale = True
                self._tell(_news(self._catalog.current[work.entry.path]))

    def _refresh(self) -> None:
        began = time.monotonic()
        rebuild_snapshots(self._catalog, alone=True)
        if self._watching.report:
            fleet = Fleet._of(self._catalog.folder, self._catalog)
            self._findings, told = write_report(fleet), self._findings
            for finding in self._findings:
                if finding not in told:
                    self._tell(finding)
        self._is_stale = False
        self._next_refresh = time.monotonic() + _REST / 4 * (time.monotonic() - began)


def _news(entry: Entry) -> str:
    if entry.reason:
        return f"{entry.status.capitalize()}: {entry.path}: {entry.reason}"
    dropped = f" ({entry.events_dropped:,} events trimmed)" if entry.events_dropped else ""
    return f"Read {entry.path}{dropped}"
