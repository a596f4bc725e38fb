"""Drops runs from an output folder."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from xfleet import XfleetError
from xfleet.storage import NoRoomError, side_by_side
from xfleet.store._catalog import Catalog
from xfleet.store._entries import Entry, InputEntry, Removal, RunEntry, SourceEntry, next_sequence
from xfleet.store._indexes import refresh_indexes
from xfleet.store._leases import FolderInUseError
from xfleet.store._lock import exclusive
from xfleet.store._preparing import prepare, preview
from xfleet.store._sweep import remove_empty_folders
from xfleet.store._tidy import (
    delete_superseded_commits,
    delete_unwanted_files,
    make_room,
    modules_in_use,
    tidy,
)
from xfleet.store._writing import commit_entries


@dataclass(frozen=True)
class Forgotten:
    """A run, or a model, with how much it had in the folder."""

    run: str
    inputs: int
    files: int
    """Its traces, or what was written for a model."""
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """A run is chosen if it meets all that are given."""

    globs: Sequence[str] = ()
    older_than_seconds: float | None = None
    missing: bool = False


class Forgetting(NamedTuple):
    runs: list[Forgotten]
    modules: int = 0
    """How many went with them."""
    unfinished: str | None = None
    """Why their rows could only be hidden, or the indexes not rebuilt."""


def forget_runs(catalog: Catalog, criteria: Criteria, *, dry_run: bool = False) -> Forgetting:
    """Drops the runs that meet the criteria. The catalog is opened `to_repair`."""
    chosen = _choose(previewed := preview(catalog), criteria)
    rows = [_describe(run, entries) for run, entries in sorted(chosen.items())]
    if dry_run or not chosen:
        return Forgetting(rows)
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(catalog.folder))
        except FolderInUseError:
            is_alone = False  # A `watch` has it, and has prepared it. Removals are safe beside one.
        else:
            is_alone = True
        modules = {sha256 for commit in catalog.commits.values() for sha256 in commit.modules}
        try:
            _commit_removals(catalog, chosen, is_alone)
        except NoRoomError:
            make_room(catalog, [entry for entries in chosen.values() for entry in entries])
            # Repairs can wait, but an upgrade or a recovery cannot.
            _commit_removals(catalog, chosen, is_alone and previewed is not catalog)
        delete_unwanted_files(catalog, modules_too=True)
        traces = [name for entries in chosen.values() for entry in entries for name in entry.files]
        remove_empty_folders(catalog.folder, traces)
        unfinished = None
        try:
            if is_alone:  # Else the job clears their rows. The views hide them already.
                delete_superseded_commits(catalog)  # First, since it needs no room and makes some.
                tidy(catalog)
            refresh_indexes(catalog)
        except NoRoomError as error:
            unfinished = str(error)
        return Forgetting(rows, len(modules - modules_in_use(catalog).keys()), unfinished)


def _commit_removals(catalog: Catalog, runs: Collection[str], is_to_prepare: bool) -> None:
    if is_to_prepare:
        prepare(catalog)
    if catalog.format_version == 1:
        raise XfleetError(f"stop the older xfleet that is writing to {catalog.folder.root}")
    catalog.refresh()
    kinds = (SourceEntry, RunEntry)
    entries = [e for run in runs for e in catalog.of_run(run, Entry) if isinstance(e, kinds)]
    commit_entries(catalog.folder, list(map(_removal, entries)))
    catalog.refresh()


def _choose(catalog: Catalog, criteria: Criteria) -> dict[str, list[SourceEntry]]:
    runs: dict[str, list[SourceEntry]] = defaultdict(list)
    for entry in catalog.current(SourceEntry).values():
        runs[entry.run].append(entry)
    named = set() if criteria.globs else set(runs)
    for glob in criteria.globs:
        matches = {glob} if glob in runs else {run for run in runs if fnmatchcase(run, glob)}
        if not matches:
            raise XfleetError(f"no run matches {glob}")
        named |= matches
    return {
        run: runs[run]
        for run in named
        if criteria.older_than_seconds is None or _age(runs[run]) > criteria.older_than_seconds
        if not criteria.missing or _are_gone(catalog, runs[run])
    }


def _age(entries: Sequence[SourceEntry]) -> float:
    """Since the last of them was captured, or where a file does not say, since it was written."""

    def captured_at(entry: SourceEntry) -> float:
        clock_ns = entry.wall_clock_ns if isinstance(entry, InputEntry) else None
        return clock_ns / 1e9 if clock_ns else entry.written_at

    # A file that was rejected has no clock, and must not keep an old run young.
    read = [entry for entry in entries if entry.status != "rejected"]
    return time.time() - max(map(captured_at, read or entries))


def _are_gone(catalog: Catalog, entries: Sequence[SourceEntry]) -> bool:
    stat, paths = catalog.folder.storage.stat, [entry.path for entry in entries]
    copies = (path for e in entries if isinstance(e, InputEntry) for path in e.copies)
    paths += (path for path in copies if not isinstance(catalog.latest.get(path), InputEntry))
    return not stat(paths[0]) and not any(side_by_side(stat, paths[1:], near=paths[0]))


def _describe(run: str, entries: Sequence[SourceEntry]) -> Forgotten:
    sizes = [stamp.size for entry in entries for stamp in entry.files.values()]
    return Forgotten(run, len(entries), len(sizes), sum(sizes))


def _removal(entry: Entry) -> Removal:
    forgotten = None
    if isinstance(entry, InputEntry):  # Only what it takes to know the file again.
        forgotten = entry.replace(files={}, versions={}, rows=None, settings="{}", warnings=())
    return Removal(key=entry.key, sequence=next_sequence(entry), forgotten=forgotten)
