"""Decides which inputs a job has to read, and how to share them between workers."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xfleet._ingest.discovery import NO_SUCH_INPUT, Discovery, Found
from xfleet._ingest.job import NODES, Input, Job, settings_of
from xfleet._ingest.naming import Names
from xfleet._store.catalog import Catalog, Entry, next_sequence
from xfleet._store.folder import module_name
from xfleet._store.shards import read_table
from xfleet._store.tidy import forget

# Opening a file and recording it costs about as much as this many more bytes of it.
_FILE_OVERHEAD_BYTES = 200_000


class Plan(NamedTuple):
    todo: list[Input]
    done: list[str]  # Paths whose results stand.
    fruitless: list[str]
    has_nodes: bool  # Counting those in the folder already.

    def of_kind(self, kind: str) -> list[Input]:
        return [work for work in self.todo if work.entry.kind == kind]


def python_seconds(inputs: Sequence[Input]) -> float:
    """Roughly how long reading them holds the GIL."""
    return sum(
        0.0003 + work.size / 40e6 if work.entry.kind == NODES else 0.008 + work.size / 500e6
        for work in inputs
    )


def plan_job(job: Job, discovery: Discovery, catalog: Catalog) -> Plan:
    """Also clears the folder of inputs that are not really there, so call it under the lock."""
    forget(catalog, _phantoms(discovery, catalog))
    lacking = _lacking_modules(catalog)
    names = Names(catalog.current.values())
    names.assign(discovery.found)
    if job.merge_runs_within is not None:
        names.merge_runs(job.merge_runs_within, {found.file.path for found in discovery.found})
    traces = {name: file.size for name, file in catalog.folder.files("traces").items()}

    has_nodes = any(each.kind == NODES for each in discovery.found) or any(catalog.shards("nodes"))
    plan = Plan([], [], discovery.fruitless, has_nodes)
    for found in discovery.found:
        previous = catalog.current.get(found.file.path)
        work = as_input(job, found, names, previous)
        # An input that has gone away keeps the results that it had.
        if previous and (
            not found.exists
            or (_stands(previous, work.entry, traces) and previous.path not in lacking)
        ):
            plan.done.append(previous.path)
        else:
            plan.todo.append(work)
    return plan


def _phantoms(discovery: Discovery, catalog: Catalog) -> Iterator[str]:
    """Names that an earlier job mistyped, and files that have been gzipped or gunzipped since."""
    named = {found.file.path for found in discovery.found}
    for path, entry in catalog.current.items():
        twin = path.removesuffix(".gz") if path.endswith(".gz") else f"{path}.gz"
        if path not in named and (
            entry.reason == NO_SUCH_INPUT
            or (twin in named and not catalog.folder.storage.stat(path))
        ):
            yield path


def _lacking_modules(catalog: Catalog) -> set[str]:
    stored = catalog.folder.files("hlo")
    return {
        row["path"]
        for rows in read_table(catalog, "modules", ["path", "sha256"])
        for row in rows.to_pylist()
        if module_name(row["sha256"]) not in stored
    }


def as_input(job: Job, found: Found, names: Names, previous: Entry | None) -> Input:
    run, host = names[found.file.path]
    entry = Entry(
        path=found.file.path,
        kind=found.kind,
        run=run,
        host=host,
        fingerprint=found.file.fingerprint,
        settings=settings_of(job, found.kind),
        sequence=next_sequence(previous),
        status="rejected" if found.problem else "ok",
        reason=found.problem,
    )
    return Input(entry, found.file.size)


def same_work(one: Entry, other: Entry) -> bool:
    fields = ("fingerprint", "settings", "run", "host")
    return all(getattr(one, field) == getattr(other, field) for field in fields)


def _stands(previous: Entry, wanted: Entry, traces: Mapping[str, int]) -> bool:
    # A job that was killed before it committed may have replaced a trace with another.
    return same_work(previous, wanted) and previous.traces.items() <= traces.items()


def balance(inputs: Sequence[Input], workers: int) -> list[list[Input]]:
    """One list a worker, of about equal size. A file above a fair share gets more threads."""
    fair_share = sum(work.size + _FILE_OVERHEAD_BYTES for work in inputs) / workers
    bins: list[tuple[int, int, list[Input]]] = [(0, index, []) for index in range(workers)]
    for work in sorted(inputs, key=lambda work: -work.size):
        load, index, contents = bins[0]
        threads = min(workers, int(work.size / fair_share + 0.9))
        contents.append(work._replace(threads=threads) if threads > 1 else work)
        heapq.heapreplace(bins, (load + work.size + _FILE_OVERHEAD_BYTES, index, contents))
    return [contents for _, _, contents in bins if contents]
