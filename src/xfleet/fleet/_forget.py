"""Drops runs from an output folder."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase

from xfleet import XfleetError
from xfleet.fleet._by_run import changed_runs, store_runs
from xfleet.storage import side_by_side
from xfleet.store import (
    Catalog,
    FolderInUseError,
    InputEntry,
    Removal,
    SourceEntry,
    commit_entries,
    delete_unwanted_files,
    exclusive,
    modules_in_use,
    next_sequence,
    prepare,
    preview,
    refresh_indexes,
    remove_empty_folders,
    tidy,
)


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


def forget_runs(
    catalog: Catalog, criteria: Criteria, *, dry_run: bool = False
) -> tuple[list[Forgotten], int]:
    """Returns the runs, and how many modules went with them. The catalog is opened `to_mend`."""
    chosen = _choose(preview(catalog), criteria)
    rows = [_describe(run, entries) for run, entries in sorted(chosen.items())]
    if dry_run or not chosen:
        return rows, 0
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(catalog.folder))
        except FolderInUseError:
            is_alone = False  # A `watch` has it, and has prepared it. Removals are safe beside one.
        else:
            is_alone = True
            prepare(catalog)
        if catalog.format_version == 1:
            raise XfleetError(f"stop the older xfleet that is writing to {catalog.folder.root}")
        modules = modules_in_use(catalog).keys()
        entries = [entry for run in chosen for entry in catalog.of_run(run, SourceEntry)]
        commit_entries(catalog.folder, list(map(_removal, entries)))
        catalog.refresh()
        delete_unwanted_files(catalog, modules_too=True)
        remove_empty_folders(catalog.folder, [name for e in entries for name in e.files])
        if is_alone:  # Else the job clears their rows. The views hide them already.
            store_runs(catalog, [run for run in changed_runs(catalog) if run in chosen])
            tidy(catalog)
        refresh_indexes(catalog)
        return rows, len(modules - modules_in_use(catalog).keys())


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
    return not stat(paths[0]) and not any(side_by_side(stat, paths[1:], near=paths[0]))


def _describe(run: str, entries: Sequence[SourceEntry]) -> Forgotten:
    sizes = [stamp.size for entry in entries for stamp in entry.files.values()]
    return Forgotten(run, len(entries), len(sizes), sum(sizes))


def _removal(entry: SourceEntry) -> Removal:
    forgotten = None
    if isinstance(entry, InputEntry):  # Only what it takes to know the file again.
        forgotten = entry.replace(files={}, versions={}, rows=None, settings="{}", warnings=())
    return Removal(key=entry.key, sequence=next_sequence(entry), forgotten=forgotten)
