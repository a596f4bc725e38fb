"""The Beam counters of every job, in one namespace."""

from functools import cache, partial

from apache_beam.metrics import Metrics

from xfleet.inputs import PROFILE, LoadedInput, entry_of
from xfleet.store import InputEntry, SourceEntry

NAMESPACE = "xfleet"
_counter = cache(partial(Metrics.counter, NAMESPACE))


def count(**amounts: int | None) -> None:
    for name, amount in amounts.items():
        if amount:
            _counter(name).inc(amount)


def count_duplicates(kind: str, amount: int) -> None:
    """Of what an input of this kind holds."""
    count(**{"duplicate_modules" if kind == PROFILE else "duplicate_nodes": amount})


def count_entry(entry: SourceEntry, since: SourceEntry | None = None) -> None:
    """Counts what an entry says, less what was counted of it at an earlier step."""
    if entry is not since:
        earlier = _amounts(since) if since else {}
        count(**{name: n - earlier.get(name, 0) for name, n in _amounts(entry).items()})


def counted(loaded: LoadedInput, since: LoadedInput | None = None) -> LoadedInput:
    count_entry(entry_of(loaded), entry_of(since) if since else None)
    return loaded


def _amounts(entry: SourceEntry) -> dict[str, int]:
    amounts = {
        "files": 1,
        "bytes": entry.size,
        "files_partial": int(entry.status == "partial"),
        "files_rejected": int(entry.status == "rejected"),
    }
    if isinstance(entry, InputEntry):
        amounts["events"], amounts["events_dropped"] = entry.events, entry.events_dropped
        amounts["node_records"] = entry.records or 0
    return amounts
