"""Files that arrive while a job runs: which are worth reading now, and which later."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from xfleet.inputs._discovery import (
    NO_SUCH_INPUT,
    FoundFile,
    describe,
    discover,
    is_wanted,
    named_outright,
    packed,
    why_to_unpack,
)
from xfleet.inputs._file_names import kind_of
from xfleet.inputs._input import ARCHIVE, Input
from xfleet.inputs._job import Job
from xfleet.inputs._known import Watch
from xfleet.inputs._reconcile import apply, reconcile
from xfleet.storage import Storage
from xfleet.store import NODES_FILE, Catalog, InputEntry

_FORGOTTEN_AFTER_SECONDS = 24 * 3600
_ALL_AGAIN_EVERY_SECONDS = 600


class InFlight(NamedTuple):
    """An input that has been sent off to be read, and is not committed yet."""

    work: Input
    settles_at: float


class Admitted(NamedTuple):
    to_read: list[Input]
    moved: dict[str, InputEntry]  # By their keys until now.
    notes: list[str]  # As in a `Plan`.


def listing(storage: Storage, job: Job) -> list[FoundFile]:
    """What is there now. An input that does not exist may yet appear."""
    found = discover(storage, job.inputs, storage.identity(job.output)).found
    return [each for each in found if each.problem != NO_SUCH_INPUT]


class Listings:
    """Lists a job's inputs again and again, and tells what has come, changed or left."""

    def __init__(self, storage: Storage, job: Job) -> None:
        self._storage, self._job = storage, job
        self._seen: dict[str, FoundFile] = {}
        self._all_told_at = float("-inf")

    def news(self) -> list[FoundFile]:
        """From time to time it is all that is there, so that what failed is tried again."""
        earlier, self._seen = self._seen, {f.key: f for f in listing(self._storage, self._job)}
        left = [each.absent() for key, each in earlier.items() if key not in self._seen]
        if time.monotonic() - self._all_told_at > _ALL_AGAIN_EVERY_SECONDS:
            earlier, self._all_told_at = {}, time.monotonic()
        return [each for key, each in self._seen.items() if each != earlier.get(key)] + left


def announced(storage: Storage, job: Job, path: str) -> FoundFile | None:
    """The file that a notification names, as it is now: the notification may be old or repeated."""
    kind = kind_of(path)
    output = job.output.rstrip("/")
    if kind is None or path == f"{output}/{NODES_FILE}" or path.startswith(f"{output}/commits/"):
        return None
    for given in job.inputs:
        if path == given or (pattern := storage.pattern(given)).matches(path):
            found = named_outright(storage, path)
            if path != given:
                if found.exists and not is_wanted(storage, found.file):
                    return None
                named = describe(found.file, found.file.path, pattern.root, kind)
                if kind == ARCHIVE and found.exists:
                    reason = why_to_unpack(storage, found.file, ())
                    return packed(named, reason) if reason else None
                found = named._replace(problem=found.problem)
            return found.absent() if found.problem == NO_SUCH_INPUT else found
    return None


def admit(
    news: Sequence[FoundFile],
    in_flight: dict[str, InFlight],
    job: Job,
    catalog: Catalog,
    settle_seconds: float,
) -> Admitted:
    """Follows the files that have moved. Those to read are named, and noted in `in_flight`."""
    watch = Watch({key: each.work.entry for key, each in in_flight.items()}, settle_seconds)
    plan = reconcile(job, news, catalog, watch)
    apply(plan, catalog)
    to_read = []
    for work in plan.to_read:
        if in_the_way := plan.clashes.get(work.entry.key):
            reason = f"its trace would replace {in_the_way[0]}, which xfleet did not write"
            entry = work.entry.replace(status="rejected", reason=reason, fingerprint="")
            to_read.append(work._replace(entry=entry))
        elif work.entry.modified + settle_seconds <= time.time():  # So it is never sent again.
            to_read.append(work)
        else:
            to_read.append(work._replace(patience_seconds=settle_seconds))
        in_flight[work.entry.key] = InFlight(to_read[-1], work.entry.modified + settle_seconds)
    moved = {old: e for old, e in plan.revised.items() if old != e.key or e.former_run}
    return Admitted(to_read, moved, plan.notes)


def needs_admitting(found: Sequence[FoundFile], job: Job, catalog: Catalog) -> bool:
    """False if the folder has all that it should of these files. It writes nothing."""
    plan = reconcile(job, found, catalog, Watch({}, 0))
    return bool(plan.to_read or plan.revised or plan.removals) or not all(f.exists for f in found)


def drop_finished(in_flight: dict[str, InFlight], catalog: Catalog, now: float) -> None:
    """Those that are committed leave `in_flight`, which is what keeps it small."""
    for key, (work, settles_at) in list(in_flight.items()):
        admitted_at = work.entry.sequence / 1e9
        forgotten_at = max(admitted_at, settles_at) + _FORGOTTEN_AFTER_SECONDS
        if is_committed(work, catalog) or now > forgotten_at:
            del in_flight[key]


def settled(in_flight: dict[str, InFlight], catalog: Catalog, now: float) -> list[Input]:
    """The inputs that have had their time to become whole, to be taken as they are."""
    drop_finished(in_flight, catalog, now)
    due = []
    for key, (work, settles_at) in in_flight.items():
        if work.patience_seconds and settles_at <= now:
            due.append(work._replace(patience_seconds=0))
            in_flight[key] = InFlight(due[-1], settles_at)

    def is_unchanged(work: Input) -> bool:  # One that has changed will be admitted again.
        file = named_outright(catalog.folder.storage, work.entry.path).file
        return file.fingerprint == work.entry.fingerprint

    return list(compress(due, catalog.folder.map(is_unchanged, due)))


def is_committed(work: Input, catalog: Catalog) -> bool:
    entry = catalog.latest.get(work.entry.key)
    return entry is not None and entry.sequence >= work.entry.sequence


def next_to_settle(in_flight: Mapping[str, InFlight]) -> float | None:
    waiting: Iterable[float] = (at for work, at in in_flight.values() if work.patience_seconds)
    return min(waiting, default=None)
