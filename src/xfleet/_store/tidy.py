"""Clears what is superseded or was never committed, and merges small commits.

It is safe to stop at any point: a replacement is committed before the original is deleted.
"""

import re
import time
from collections.abc import Iterable, Iterator, Sequence

from xfleet._store.catalog import COMMIT_ID, Catalog, Commit, Shard
from xfleet._store.folder import module_name, shard_name
from xfleet._store.shards import PendingCommit, read_table
from xfleet._store.storage import TEMPORARY_PREFIX, FileInfo

_SMALL_BYTES = 4 << 20
_SMALL_INPUTS = 100
_SMALL_COMMITS_ALLOWED = 16
_MERGED_COMMITS = 64
# While other workers write, a file with no commit may just be waiting for one.
_ABANDONED_AFTER_SECONDS = 6 * 3600

_SHARD = re.compile(rf"tables/\w+/{COMMIT_ID}\.parquet")
_MODULE = re.compile(r"hlo/[0-9a-f]{64}\.hlo_proto\.pb")
_TRACE = re.compile(r"traces/(.+?)(\.part-\d+)?\.trace\.(json\.gz|pb)", re.DOTALL)


def tidy(catalog: Catalog, *, alone: bool = True) -> None:
    """`alone` says that nothing else is writing to the folder."""
    catalog.refresh()
    _clear_superseded(catalog)
    before = float("inf") if alone else time.time() - _ABANDONED_AFTER_SECONDS
    catalog.folder.delete(
        [name for name, file in _leftovers(catalog, alone) if file.modified < before]
    )


def forget(catalog: Catalog, paths: Iterable[str]) -> None:
    """Removes all that some inputs have added."""
    if gone := set(paths):
        catalog.current = {path: e for path, e in catalog.current.items() if path not in gone}
        _clear_superseded(catalog)


def _clear_superseded(catalog: Catalog) -> None:
    ever = {name for c in catalog.commits.values() for entry in c.entries for name in entry.traces}
    catalog.folder.delete(ever - _current_traces(catalog))
    for group in _to_rewrite(catalog):
        _rewrite(catalog, group)
    catalog.refresh()


def _current_traces(catalog: Catalog) -> set[str]:
    return {name for entry in catalog.current.values() for name in entry.traces}


def _to_rewrite(catalog: Catalog) -> Iterator[Sequence[Commit]]:
    small = []
    for commit in catalog.commits.values():
        if catalog.superseded(commit):
            yield [commit]
        elif len(commit.entries) < _SMALL_INPUTS and sum(commit.shards.values()) < _SMALL_BYTES:
            small.append(commit)
    if len(small) > _SMALL_COMMITS_ALLOWED:
        yield from (
            small[at : at + _MERGED_COMMITS] for at in range(0, len(small), _MERGED_COMMITS)
        )


def _rewrite(catalog: Catalog, commits: Sequence[Commit]) -> None:
    replacement = PendingCommit(catalog.folder)
    for commit in commits:
        superseded = {entry.path for entry in catalog.superseded(commit)}
        if kept := [entry for entry in commit.entries if entry.path not in superseded]:
            replacement.entries += kept
            for table in commit.shards:
                replacement.copy(Shard(table, commit.id, list(superseded)))
    if replacement.entries:
        replacement.finish()
    catalog.folder.delete(commit.name for commit in commits)
    catalog.folder.delete(shard_name(table, c.id) for c in commits for table in c.shards)


def _leftovers(catalog: Catalog, alone: bool) -> Iterator[tuple[str, FileInfo]]:
    """Files of ours that no commit vouches for. A user's own files are never among them."""
    folder = catalog.folder
    wanted = _current_traces(catalog)
    wanted |= {shard_name(table, c.id) for c in catalog.commits.values() for table in c.shards}
    for rows in read_table(catalog, "modules", ["sha256"]):
        wanted.update(map(module_name, rows["sha256"].unique().to_pylist()))
    hosts = {f"{entry.run}/{entry.host}" for entry in catalog.current.values()}

    for subfolder in ("commits", "hlo", "indexes", "nodes", "tables", "traces"):
        for name, file in folder.files(subfolder).items():
            if name not in wanted and (
                f"/{TEMPORARY_PREFIX}" in name
                or _SHARD.fullmatch(name)
                # However old, another worker may have just found it there and counted on it.
                or (alone and _MODULE.fullmatch(name))
                or ((trace := _TRACE.fullmatch(name)) and trace[1] in hosts)
            ):
                yield name, file
