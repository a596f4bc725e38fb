"""The commit files, and which rows they make current."""

import json
import re
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from xfleet._errors import XfleetError
from xfleet._store.folder import Folder, shard_name

Status = Literal["ok", "partial", "rejected"]

COMMIT_ID = r"\d{20}-[0-9a-f]{12}"
_COMMIT_NAME = re.compile(rf"commits/({COMMIT_ID})\.json")


class Entry(NamedTuple):
    """What one commit says of one input."""

    path: str
    kind: str
    run: str
    host: str | None
    fingerprint: str
    settings: str
    # The highest is current. It never falls, even if the machines' clocks disagree.
    sequence: int
    status: Status = "ok"
    reason: str | None = None
    warnings: Sequence[str] = ()
    events: int = 0
    events_dropped: int = 0
    dropped_from_ps: int | None = None
    traces: Mapping[str, int] = {}  # Name to size.


_FIELDS_OF_AN_ENTRY = itemgetter(*Entry._fields)


class Commit(NamedTuple):
    id: str
    shards: Mapping[str, int]  # Table to size.
    entries: Sequence[Entry]

    @property
    def name(self) -> str:
        return f"commits/{self.id}.json"

    def write(self, folder: Folder) -> None:
        document = {"shards": self.shards, "inputs": [entry._asdict() for entry in self.entries]}
        folder.write_bytes(self.name, json.dumps(document).encode(), durable=True)


class Shard(NamedTuple):
    table: str
    commit_id: str
    superseded: Sequence[str]  # The inputs whose rows in it no longer count.

    @property
    def name(self) -> str:
        return shard_name(self.table, self.commit_id)


def new_commit_id() -> str:
    return f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}"


def next_sequence(previous: Entry | None) -> int:
    return max(time.time_ns(), previous.sequence + 1 if previous else 0)


def _entry(stored: dict[str, Any]) -> Entry:
    for repeating in ("kind", "run", "settings", "status"):
        stored[repeating] = sys.intern(stored[repeating])
    return Entry._make(_FIELDS_OF_AN_ENTRY(stored))


class Catalog:
    """The state of a folder when `refresh` was last called."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.commits: dict[str, Commit] = {}
        self.current: dict[str, Entry] = {}
        self.refresh()

    def refresh(self) -> None:
        """Reads the commits that are new. They never change, but tidying replaces them."""
        while True:
            names = map(_COMMIT_NAME.fullmatch, self.folder.files("commits"))
            ids = sorted(name[1] for name in names if name)
            if ids == list(self.commits):
                return
            try:
                self.commits = {key: self.commits.get(key) or self._read(key) for key in ids}
                break
            except FileNotFoundError:
                continue
        current: dict[str, Entry] = {}
        for commit in self.commits.values():
            for entry in commit.entries:
                if entry.path not in current or entry.sequence >= current[entry.path].sequence:
                    current[entry.path] = entry
        self.current = current

    def superseded(self, commit: Commit) -> list[Entry]:
        return [entry for entry in commit.entries if self.current.get(entry.path) is not entry]

    def shards(self, table: str) -> Iterator[Shard]:
        """The shards of a table that may hold current rows."""
        for commit in self.commits.values():
            if table in commit.shards:
                superseded = [entry.path for entry in self.superseded(commit)]
                if len(superseded) < len(commit.entries):
                    yield Shard(table, commit.id, superseded)

    def _read(self, commit_id: str) -> Commit:
        name = Commit(commit_id, {}, ()).name
        try:
            document = json.loads(self.folder.read(name))
            return Commit(commit_id, document["shards"], [*map(_entry, document["inputs"])])
        except (ValueError, KeyError, TypeError):
            raise XfleetError(
                f"{self.folder.path(name)} is damaged: delete it and run the job again"
            ) from None
