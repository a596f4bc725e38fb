"""What reading one input yields."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xfleet._arrow import Columns
from xfleet._ingest.job import Input
from xfleet._store.catalog import Entry
from xfleet._store.storage import Storage


class Result(NamedTuple):
    entry: Entry
    details: dict[str, int | None]  # Columns of `files` that the entry does not have.
    rows: Iterable[tuple[str, Columns]] = ()
    hashes: Sequence[str] = ()  # Of its modules or nodes.


class StillArrivingError(Exception):
    """The file is not whole, but its writer may not be done."""


def wait_if_arriving(work: Input, storage: Storage) -> None:
    """To be called on finding damage, before anything is written."""
    if work.patience_seconds:
        file = storage.stat(work.entry.path)
        if file is None or time.time() < file.modified + work.patience_seconds:
            raise StillArrivingError


def outcome(entry: Entry, damage: str | None, warnings: Sequence[str]) -> Entry:
    return entry._replace(status="partial" if damage else "ok", reason=damage, warnings=warnings)


def rejection(entry: Entry, reason: str) -> Result:
    return Result(entry._replace(status="rejected", reason=reason), {})
