"""One worker's run of inputs, gathered into commits."""

import time
from collections.abc import Callable

from xfleet._errors import BadInputError, StorageError
from xfleet._ingest.job import NODES, PROFILE, Input, Job
from xfleet._ingest.node_files import ingest_node_file
from xfleet._ingest.profiles import ingest_profile
from xfleet._ingest.results import Result, StillArrivingError, rejection, wait_if_arriving
from xfleet._store.catalog import Entry
from xfleet._store.folder import Folder
from xfleet._store.shards import PendingCommit

_READERS: dict[str, Callable[[Input, Job, Folder], Result]] = {
    PROFILE: ingest_profile,
    NODES: ingest_node_file,
}
# Bounds the work that a crash loses, and paces the progress bar.
_COMMIT_SECONDS = 3


def read_input(work: Input, job: Job, folder: Folder) -> Result | None:
    """None if the file may still be arriving.

    It never fails over a bad file. A StorageError is not the file's fault, and does come out.
    """
    try:
        return _read(work, job, folder)
    except StillArrivingError:
        return None


def _read(work: Input, job: Job, folder: Folder) -> Result:
    try:
        if work.entry.reason:
            raise BadInputError(work.entry.reason)
        return _READERS[work.entry.kind](work, job, folder)
    except BadInputError as error:
        wait_if_arriving(work, folder.storage)
        return rejection(work.entry, str(error))
    except (StorageError, StillArrivingError):
        raise
    except Exception as error:
        # With no fingerprint it is tried again next time, by a bigger machine or a mended xfleet.
        cause = "memory ran out" if isinstance(error, MemoryError) else f"xfleet failed: {error!r}"
        return rejection(work.entry._replace(fingerprint=""), cause)


class Bundle:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._begin()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._began > _COMMIT_SECONDS

    def add(self, work: Input, result: Result) -> None:
        entry = result.entry
        for table, columns in result.rows:
            self._pending.add(table, entry, columns)
        row = entry._asdict() | result.details | {"bytes": work.size, "traces": [*entry.traces]}
        self._pending.add("files", entry, {name: [value] for name, value in row.items()})
        self._pending.entries.append(entry)

    def commit(self) -> list[Entry]:
        entries = self._pending.entries
        if entries:
            self._pending.finish()
        self._begin()
        return entries

    def _begin(self) -> None:
        self._pending = PendingCommit(self._folder)
        self._began = time.monotonic()
