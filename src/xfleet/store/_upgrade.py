"""Works out what format 2 records and format 1 did not. It only reads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from xfleet.measures import MODULES
from xfleet.nodes import NODES
from xfleet.storage import FileInfo, Pattern
from xfleet.store import _format_1
from xfleet.store._catalog import Catalog, Shard
from xfleet.store._commits import Commit, ShardInfo, new_commit_id
from xfleet.store._entries import AnyEntry, IndexEntry, InputEntry, ModelEntry, Stamp
from xfleet.store._files import FILES, INPUT_DETAILS
from xfleet.store._folder import FORMAT_VERSION, NODES_FILE, DamagedFileError, Folder, index_name
from xfleet.store._indexes import FILE_INDEXES, NODE_INDEXES
from xfleet.store._shards import columns_of, read_shard


def upgraded_commits(catalog: Catalog, lost: Sequence[Commit]) -> list[Commit]:
    """The commits to write, in their order, with some that were `lost`.

    Those of format 1 keep their ids and their shards.
    """
    old = [commit for commit in catalog.commits.values() if commit.format == 1]
    commits = [*lost, *catalog.folder.map(lambda commit: completed(catalog.folder, commit), old)]
    has_unclaimed = bool(commits) or catalog.format_version == 1
    return [*(_claims_to_indexes(catalog, commits) if has_unclaimed else ()), *commits]


def with_details(catalog: Catalog) -> Catalog:
    """A copy whose entries have their clocks and counts, which format 1 kept only in its rows."""
    catalog = catalog.copy()
    if old := [commit for commit in catalog.commits.values() if commit.format == 1]:
        upgraded = catalog.folder.map(lambda commit: completed(catalog.folder, commit), old)
        catalog.assume([*catalog.commits.values(), *upgraded])
    return catalog


def completed(folder: Folder, commit: Commit) -> Commit:
    """With what only its shards and the folder's files say."""
    files = rows_of(folder, commit.id, commit.shards, FILES.name, FILES.plain_schema)
    sizes = columns_of(MODULES, "sha256", "bytes")
    modules = rows_of(folder, commit.id, commit.shards, MODULES.name, sizes)
    rows = {row["path"]: row for row in files}
    return Commit(
        format=FORMAT_VERSION,
        id=commit.id,
        shards=commit.shards,
        modules={row["sha256"]: row["bytes"] for row in modules},
        entries=[_completed(folder, entry, rows.get(entry.key)) for entry in commit.entries],
    )


def _completed(folder: Folder, entry: AnyEntry, row: dict[str, Any] | None) -> AnyEntry:
    if isinstance(entry, InputEntry):
        if row is None:
            return entry.replace(fingerprint="")
        return entry.replace(size=row["bytes"], **{name: row[name] for name in INPUT_DETAILS})
    if isinstance(entry, ModelEntry) and entry.status != "rejected":
        pattern, wrote = Pattern(folder.path(entry.run)), _format_1.MODEL_FILES[entry.kind]
        files = (each for each in folder.storage.search(pattern) if isinstance(each, FileInfo))
        names = (file.path.removeprefix(f"{pattern.root}/") for file in files)
        ours = [f"{entry.run}/{name}" for name in names if wrote.fullmatch(name)]
        return entry.replace(files=_stamps(folder, ours))
    return entry


def _claims_to_indexes(catalog: Catalog, commits: list[Commit]) -> Iterator[Commit]:
    """Every job writes these. The record file was written only if there were nodes."""
    has_nodes = any(NODES.name in commit.shards for commit in commits)
    claims = {
        FILE_INDEXES: [index_name(FILES.name), index_name(MODULES.name)],
        NODE_INDEXES: [index_name(NODES.name), *[NODES_FILE] * has_nodes],
    }
    for key, names in claims.items():
        if key not in catalog.latest:
            stamps = _stamps(catalog.folder, names)
            ours = {n: s for n, s in stamps.items() if n == NODES_FILE or _may_be_avro(s)}
            entry = IndexEntry(key=key, sequence=0, cache_key="", files=ours)
            yield Commit(id=new_commit_id(), entries=[entry])


def _may_be_avro(stamp: Stamp) -> bool:
    return b"Obj\x01".startswith(stamp.head[:4])


def _stamps(folder: Folder, names: list[str]) -> dict[str, Stamp]:
    sizes = ((name, folder.size_of(name)) for name in names)
    return {n: Stamp(size, folder.read(n, 32)) for n, size in sizes if size is not None}


def rows_of(
    folder: Folder, commit_id: str, shards: Mapping[str, ShardInfo], table: str, schema: Any
) -> list[dict[str, Any]]:
    """A damaged shard gives none. It is repaired after the upgrade."""
    if table in shards:
        with suppress(DamagedFileError):
            shard = Shard(table, commit_id, shards[table].size)
            return [row for rows in read_shard(folder, shard, schema) for row in rows.to_pylist()]
    return []
