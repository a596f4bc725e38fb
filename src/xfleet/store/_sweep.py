"""Deletes what a job wrote but never committed, because it was killed."""

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import compress

from xfleet.storage import TEMPORARY_PREFIX, FileInfo, Pattern, is_url
from xfleet.store._catalog import Catalog
from xfleet.store._entries import Entry, ModelEntry
from xfleet.store._folder import Folder, module_name, parents_of
from xfleet.store._ownership import Ownership
from xfleet.store._recovery import SHARD_NAME, keys_in
from xfleet.store._signatures import TRACE_NAME

# While others write, a file with no commit may just be waiting for one.
_ABANDONED_AFTER_SECONDS = 6 * 3600
_RUNS_LISTED_ONE_BY_ONE = 20

_MODULE = re.compile(r"hlo/[0-9a-f]{64}\.hlo_proto\.pb")
_TEMPORARY = re.compile(rf"(.*/)?{re.escape(TEMPORARY_PREFIX)}[0-9a-f]{{32}}", re.DOTALL)


def sweep(catalog: Catalog, planned: Collection[Entry] = (), *, is_alone: bool) -> list[str]:
    """Looks at the traces and the folders of the `planned` entries, and at all shared files.

    `is_alone` says that the caller holds the lock, and that none of its workers has begun.
    Returns the shards with no commit that stay, since their rows may be the only copy.
    """
    folder = catalog.folder
    files = dict(_files(folder, planned))
    catalog.refresh()  # After the listing, so that no commit of those files is missed.
    committed = {name for commit in catalog.commits.values() for name in commit.shard_sizes}
    committed |= {module_name(sha256) for c in catalog.commits.values() for sha256 in c.modules}
    ownership, stems = Ownership(catalog), {f"{entry.run}/{entry.host}" for entry in planned}

    accounted_for = catalog.latest.keys() | {entry.key for entry in planned}

    def is_only_copy(name: str) -> bool:
        """The rows of a whole run never are: they are made from those of its inputs."""
        keys = keys_in(folder, name, files[name].size) if SHARD_NAME.fullmatch(name) else ()
        return any(key not in accounted_for and not key.startswith("#run/") for key in keys)

    def is_left_over(name: str) -> bool:
        if SHARD_NAME.fullmatch(name) or _TEMPORARY.fullmatch(name):
            return name not in spared
        if _MODULE.fullmatch(name):
            is_unused = is_alone and not spared
            return is_unused and name == module_name(hashlib.sha256(folder.read(name)).hexdigest())
        trace = TRACE_NAME.fullmatch(name)
        return bool(trace and trace[1] in stems and ownership.is_ours(name, files[name].size))

    before = float("inf") if is_alone else time.time() - _ABANDONED_AFTER_SECONDS
    uncommitted = [
        name
        for name, file in files.items()
        if name not in committed and not ownership.is_recorded(name) and file.modified < before
    ]
    spared = set(compress(uncommitted, folder.map(is_only_copy, uncommitted)))
    folder.delete(filter(is_left_over, uncommitted))
    return sorted(spared)


def remove_empty_folders(folder: Folder, deleted: Collection[str]) -> None:
    """Those that held nothing but some files of ours that have been deleted."""
    for parent in sorted(parents_of(deleted), reverse=True) if not is_url(folder.root) else ():
        with suppress(OSError):
            os.rmdir(folder.path(parent))


def traces_of(folder: Folder, runs: Collection[str]) -> dict[str, FileInfo]:
    """All that is in the folders of traces of some runs, and perhaps more."""
    places = (
        [f"traces/{run}" for run in runs] if len(runs) < _RUNS_LISTED_ONE_BY_ONE else ["traces"]
    )
    return {name: file for some in folder.map(folder.files, places) for name, file in some.items()}


def _files(folder: Folder, planned: Collection[Entry]) -> Iterator[tuple[str, FileInfo]]:
    for files in folder.map(folder.files, ["hlo", "tables"]):
        yield from files.items()
    yield from traces_of(folder, {entry.run for entry in planned if entry.host}).items()
    if is_url(folder.root):  # Where a write needs no temporary file.
        return
    models = {entry.run for entry in planned if isinstance(entry, ModelEntry)}
    temporary = f"{TEMPORARY_PREFIX}*"
    places = ("commits", "indexes", "nodes", *models)
    patterns = [Pattern(folder.path(place), ("**", temporary)) for place in places]
    for pattern in [Pattern(folder.root, (temporary,)), *patterns]:
        for found in folder.storage.search(pattern):
            if isinstance(found, FileInfo):
                yield found.path.removeprefix(f"{folder.root}/"), found
