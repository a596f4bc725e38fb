"""Works out what format 2 records and format 1 did not. It only reads."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from xfleet.measures import MODULES
from xfleet.nodes import NODES
from xfleet.storage import FileInfo, Pattern
from xfleet.store import _format_1
from xfleet.store._catalog import Catalog, Shard
from xfleet.store._commits import COMMIT_ID, Commit, ShardInfo, new_commit_id
from xfleet.store._entries import AnyEntry, IndexEntry, InputEntry, ModelEntry, Stamp
from xfleet.store._files import FILES, INPUT_DETAILS
from xfleet.store._folder import FORMAT_VERSION, NODES_FILE, DamagedFileError, Folder, index_name
from xfleet.store._indexes import FILE_INDEXES, NODE_INDEXES
from xfleet.store._shards import columns_of, read_shard

_SHARD = re.compile(rf"tables/(\w+)/({COMMIT_ID})\.parquet")
_RECOVERED = "its commit was lost, so its rows were taken from the shards that are left"


def upgraded_commits(catalog: Catalog) -> list[Commit]:
    """The commits to write, in their order. Those of format 1 keep their ids and their shards."""
    old = [commit for commit in catalog.commits.values() if commit.format == 1]
    is_old = bool(old) or catalog.format_version == 1
    unreadable = catalog.listing.sizes.keys() - catalog.commits.keys()
    if not (is_old or unreadable):
        return []
    # In format 2, shards with no trace of a commit are those of a job that was killed.
    orphans = {key: s for key, s in _orphans(catalog).items() if is_old or key in unreadable}
    recovered = [_recovered(catalog, key, shards) for key, shards in orphans.items()]
    commits = catalog.folder.map(lambda c: _upgraded(catalog.folder, c), [*recovered, *old])
    return [*(_claims_to_indexes(catalog, commits) if is_old else ()), *commits]


def _orphans(catalog: Catalog) -> dict[str, dict[str, ShardInfo]]:
    orphans: dict[str, dict[str, ShardInfo]] = defaultdict(dict)
    for name, file in catalog.folder.files("tables").items():
        if (shard := _SHARD.fullmatch(name)) and shard[2] not in catalog.commits:
            orphans[shard[2]][shard[1]] = ShardInfo(file.size)
    return orphans


def _recovered(catalog: Catalog, commit_id: str, shards: dict[str, ShardInfo]) -> Commit:
    """A commit from its rows in `files`. Any other entry of those inputs wins over it."""
    commit = Commit(format=1, id=commit_id, shards=shards, entries=[])
    entries = []
    for row in _rows(catalog.folder, commit, FILES.name, FILES.plain_schema):
        traces = {name: catalog.folder.size_of(name) or 0 for name in row["traces"]}
        row |= {"sequence": 0, "fingerprint": "", "settings": "{}", "traces": traces}
        entry = _format_1.entry_from(row | {"warnings": [*row["warnings"], _RECOVERED]})
        entries.append(entry.replace(versions=dict.fromkeys(shards, 1)))
    return msgspec.structs.replace(commit, entries=entries)


def _upgraded(folder: Folder, commit: Commit) -> Commit:
    rows = {row["path"]: row for row in _rows(folder, commit, FILES.name, FILES.plain_schema)}
    modules = _rows(folder, commit, MODULES.name, columns_of(MODULES, "sha256", "bytes"))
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
    """Every job of format 1 wrote these. The record file was written only if there were nodes."""
    has_nodes = any(NODES.name in commit.shards for commit in commits)
    claims = {
        FILE_INDEXES: [index_name(FILES.name), index_name(MODULES.name)],
        NODE_INDEXES: [index_name(NODES.name), *[NODES_FILE] * has_nodes],
    }
    for key, names in claims.items():
        if key not in catalog.latest:
            stamps = _stamps(catalog.folder, names)
            ours = {n: s for n, s in stamps.items() if n == NODES_FILE or _may_be_avro(s)}
            entry = IndexEntry(key=key, sequence=0, basis="", files=ours)
            yield Commit(id=new_commit_id(), entries=[entry])


def _may_be_avro(stamp: Stamp) -> bool:
    return b"Obj\x01".startswith(stamp.head[:4])


def _stamps(folder: Folder, names: list[str]) -> dict[str, Stamp]:
    sizes = ((name, folder.size_of(name)) for name in names)
    return {n: Stamp(size, folder.read(n, 32)) for n, size in sizes if size is not None}


def _rows(folder: Folder, commit: Commit, table: str, schema: Any) -> list[dict[str, Any]]:
    """None of a shard that is damaged: mending comes next."""
    if table in commit.shards:
        with suppress(DamagedFileError):
            shard = Shard(table, commit.id, commit.shards[table].size)
            return [row for rows in read_shard(folder, shard, schema) for row in rows.to_pylist()]
    return []
