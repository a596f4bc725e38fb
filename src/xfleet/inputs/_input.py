"""One file to read, and what is to be made of it."""

import heapq
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, NamedTuple

import msgspec

from xfleet.measures import PROFILE_TABLES, Peaks
from xfleet.nodes import NODES
from xfleet.store import FILES, InputEntry
from xfleet.tables import Table
from xfleet.trace import EVENTS, TraceOptions

# The kinds of input.
PROFILE = "profile"
NODE_FILE = "nodes"
FOLDER = "folder"  # One that could not be listed, and stands for whatever is in it.
ARCHIVE = "archive"  # One that holds inputs, and has not been unpacked.

# Opening a file and recording it costs about as much as this many more bytes of it.
_FILE_OVERHEAD_BYTES = 200_000
_BATCH_BYTES = 20_000_000


@dataclass(frozen=True)
class Settings:
    """What changes the results of a profile."""

    traces: TraceOptions | None = field(default_factory=TraceOptions)
    events: bool = False
    peaks: tuple[Peaks, ...] = ()
    step_marker: str | None = None


@cache
def encode_settings(settings: Settings) -> str:
    return json.dumps(asdict(settings))


@cache
def decode_settings(text: str) -> Settings:
    """A setting that is newer than the text has its default."""
    return msgspec.json.decode(text, type=Settings)


class Input(NamedTuple):
    """Its entry is filled in as it is read, and then committed."""

    entry: InputEntry
    output: str | None = None
    """The folder in which its names are its own."""
    earlier: InputEntry | None = None
    """The results that it has in that folder. They stay if reading it again gives less."""
    threads: int = 1
    patience_seconds: float = 0
    """If it is not whole and changed more recently than this, it may still be arriving."""

    @property
    def size(self) -> int:
        return self.entry.size

    @property
    def settings(self) -> Settings:
        return decode_settings(self.entry.settings)


def tables_of(entry: InputEntry, *, with_events: bool = False) -> list[Table[Any]]:
    """The tables in which an input has rows, if all goes well."""
    if entry.kind != PROFILE:
        return [NODES] * (entry.kind == NODE_FILE)
    return [*PROFILE_TABLES, *[EVENTS] * (with_events or decode_settings(entry.settings).events)]


def versions_for(entry: InputEntry) -> dict[str, int]:
    return {table.name: table.version for table in (FILES, *tables_of(entry))}


def is_outdated(entry: InputEntry) -> bool:
    """Whether this release would build some of its rows differently."""
    return any(entry.versions.get(name, 0) < now for name, now in versions_for(entry).items())


def python_seconds(inputs: Sequence[Input]) -> float:
    """Roughly how long reading them holds the GIL."""
    return sum(
        0.0003 + work.size / 40e6 if work.entry.kind == NODE_FILE else 0.008 + work.size / 500e6
        for work in inputs
    )


def shares_of(inputs: Sequence[Input], workers: int | None) -> list[list[Input]]:
    """Lists to be read one after another: one a worker, or many if the runner balances them."""
    return _balanced(inputs, workers) if workers else list(_batched(inputs))


def _batched(inputs: Sequence[Input]) -> Iterator[list[Input]]:
    """Small files go together, or each might get a commit, and its dozen requests, to itself."""
    batch: list[Input] = []
    load = 0
    for work in sorted(inputs, key=lambda work: work.entry.run):
        batch.append(work)
        if (load := load + work.size + _FILE_OVERHEAD_BYTES) > _BATCH_BYTES:
            yield batch
            batch, load = [], 0
    if batch:
        yield batch


def _balanced(inputs: Sequence[Input], workers: int) -> list[list[Input]]:
    """One list a worker, of about equal size. A file above a fair share gets more threads."""
    fair_share = sum(work.size + _FILE_OVERHEAD_BYTES for work in inputs) / workers
    bins: list[tuple[int, int, list[Input]]] = [(0, index, []) for index in range(workers)]
    for work in sorted(inputs, key=lambda work: -work.size):
        load, index, contents = bins[0]
        threads = min(workers, int(work.size / fair_share + 0.9))
        contents.append(work._replace(threads=threads) if threads > 1 else work)
        heapq.heapreplace(bins, (load + work.size + _FILE_OVERHEAD_BYTES, index, contents))
    # Run by run, so that a commit holds few runs and a question about one opens few shards.
    return [sorted(some, key=lambda work: work.entry.run) for _, _, some in bins if some]
