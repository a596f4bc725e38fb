"""Files that arrive while a job runs: which are worth reading now, and which later."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xfleet._ingest.discovery import Found, describe, discover, glob_root, kind_of
from xfleet._ingest.job import PROFILE, Input, Job
from xfleet._ingest.naming import Names
from xfleet._ingest.plan import as_input, same_work
from xfleet._store.catalog import Catalog
from xfleet._store.storage import Storage

_FORGOTTEN_AFTER_SECONDS = 24 * 3600


class InFlight(NamedTuple):
    """An input that has been sent off to be read, and is not committed yet."""

    work: Input
    settles_at: float


def listing(storage: Storage, job: Job) -> list[Found]:
    """What is there now. An input that does not exist may yet appear."""
    found = discover(storage, job.inputs, storage.identity(job.output)).found
    return [each for each in found if each.exists or each.file.modified]


def announced(storage: Storage, job: Job, path: str) -> Found | None:
    """The file that a notification names, as it is now: the notification may be old or repeated."""
    kind = kind_of(path)
    if kind is None or (
        kind != PROFILE and posixpath.dirname(path) == f"{job.output.rstrip('/')}/nodes"
    ):
        return None
    for given in job.inputs:
        if path.startswith(f"{(root := given.rstrip('/'))}/") or storage.matches(given, path):
            root = root if path.startswith(f"{root}/") else glob_root(given)
            file = storage.stat(path)
            return file and describe(file, storage.identity(path), root, kind)
    return None


def admit(
    found: Sequence[Found],
    in_flight: dict[str, InFlight],
    job: Job,
    catalog: Catalog,
    settle_seconds: float,
) -> list[Input]:
    """The files that are new or changed. They are named, and noted in `in_flight`."""
    newest = {each.file.path: each for each in sorted(found, key=lambda each: each.file.modified)}
    found = [newest[path] for path in dict.fromkeys(each.file.path for each in found)]
    flying = {path: each.work.entry for path, each in in_flight.items()}
    latest = {**catalog.current, **flying}
    names = Names(latest.values())
    names.assign(found)
    if job.merge_runs_within is not None:
        names.merge_runs(job.merge_runs_within, {each.file.path for each in found} - set(latest))

    admitted = []
    for each in found:
        previous = latest.get(each.file.path)
        if previous and each.exists and each.file.fingerprint != previous.fingerprint:
            # Workers' news comes in any order, so this may be the older of the two.
            each = each._replace(file=catalog.folder.storage.stat(each.file.path) or each.file)
        work = as_input(job, each, names, previous)
        if not previous or (each.exists and not same_work(previous, work.entry)):
            admitted.append(work := work._replace(patience_seconds=settle_seconds))
            in_flight[each.file.path] = InFlight(work, each.file.modified + settle_seconds)
    return admitted


def settled(in_flight: dict[str, InFlight], catalog: Catalog, now: float) -> list[Input]:
    """The inputs that have had their time to become whole, to be taken as they are.

    Those that are committed leave `in_flight`, which is what keeps it small.
    """
    due = []
    for path, (work, settles_at) in list(in_flight.items()):
        admitted_at = work.entry.sequence / 1e9
        forgotten_at = max(admitted_at, settles_at) + _FORGOTTEN_AFTER_SECONDS
        if is_committed(work, catalog) or now > forgotten_at:
            del in_flight[path]
        elif work.patience_seconds and settles_at <= now:
            work = work._replace(patience_seconds=0)
            in_flight[path] = InFlight(work, settles_at)
            file = catalog.folder.storage.stat(path)
            # One that has changed will be admitted again. A missing shard has no file.
            if file.fingerprint == work.entry.fingerprint if file else work.entry.reason:
                due.append(work)
    return due


def is_committed(work: Input, catalog: Catalog) -> bool:
    entry = catalog.current.get(work.entry.path)
    return entry is not None and entry.sequence >= work.entry.sequence


def next_to_settle(in_flight: Mapping[str, InFlight]) -> float | None:
    waiting: Iterable[float] = (at for work, at in in_flight.values() if work.patience_seconds)
    return min(waiting, default=None)
