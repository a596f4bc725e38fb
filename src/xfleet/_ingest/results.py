"""What reading one input yields."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xfleet._arrow import Columns
from xfleet._store.catalog import Entry


class Result(NamedTuple):
    entry: Entry
    details: dict[str, int | None]  # Columns of `files` that the entry does not have.
    rows: Iterable[tuple[str, Columns]] = ()
    hashes: Sequence[str] = ()  # Of its modules or nodes.


def outcome(entry: Entry, damage: str | None, warnings: Sequence[str]) -> Entry:
    return entry._replace(status="partial" if damage else "ok", reason=damage, warnings=warnings)


def rejection(entry: Entry, reason: str) -> Result:
    return Result(entry._replace(status="rejected", reason=reason), {})
