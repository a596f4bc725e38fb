"""Rebuilds lost commits from the shards that they leave behind. It only reads."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from xfleet.storage import FileInfo
from xfleet.store._catalog import Catalog, Shard
from xfleet.store._commits import COMMIT_ID, Commit, ShardInfo, from_footer
from xfleet.store._entries import REPLAY_KEY, AnyEntry, InputEntry, ModelEntry, ReplayEntry
from xfleet.store._files import FILES, INPUT_DETAILS
from xfleet.store._folder import DamagedFileError, Folder
from xfleet.store._format_1 import MODEL_FILES
from xfleet.store._shards import ShardReader
from xfleet.store._signatures import trace_stamp
from xfleet.store._upgrade import completed, rows_of

SHARD_NAME = re.compile(rf"tables/(\w+)/({COMMIT_ID})\.parquet")
_COMMITTING_SECONDS = 60  # A worker writes a commit just after its last shard.


def lost_commits(catalog: Catalog, shards: Mapping[str, FileInfo]) -> list[Commit]:
    """Those that say something that the folder does not know. `shards` is a listing of `tables/`.

    A shard of `files` is written after its commit's others, so one that is there stands for all.
    """
    orphans: dict[str, dict[str, ShardInfo]] = defaultdict(dict)
    for name, file in shards.items():
        if (shard := SHARD_NAME.fullmatch(name)) and shard[2] not in catalog.commits:
            orphans[shard[2]][shard[1]] = ShardInfo(file.size)
    if not orphans:
        return []
    catalog.refresh()  # After the listing, so that no commit of those shards is missed.
    folder, ids = catalog.folder, sorted(orphans.keys() - catalog.commits.keys())
    tags = _tags_of_runs(folder, orphans)
    commits = folder.map(lambda key: _rebuilt(folder, key, orphans[key], tags), ids)

    def is_news(entry: AnyEntry) -> bool:
        known = catalog.latest.get(entry.key)
        return known is None or entry.sequence > known.sequence

    return [commit for commit in commits if any(map(is_news, commit.entries))]


def stand_in_for_lost_commits(catalog: Catalog) -> None:
    """For a query, which writes nothing. In a sound folder it costs one listing."""
    before = time.time() - _COMMITTING_SECONDS if catalog.commits else float("inf")
    if any(
        (shard := SHARD_NAME.fullmatch(name)) and shard[2] not in catalog.commits
        for name, file in catalog.folder.files(f"tables/{FILES.name}").items()
        if file.modified < before
    ):
        lost = lost_commits(catalog, catalog.folder.files("tables"))
        catalog.rebuilt = {commit.id: commit for commit in lost}
        catalog.assume([*catalog.commits.values(), *lost])


def keys_in(folder: Folder, name: str, size: int) -> set[str]:
    """Those of the entries that have rows in a shard. None if it is damaged."""
    found = SHARD_NAME.fullmatch(name)
    assert found
    with suppress(DamagedFileError):
        groups = ShardReader(folder, Shard(found[1], found[2], size)).row_groups(["path"])
        return {key for rows in groups for key in rows["path"].unique().to_pylist()}
    return set()


def _rebuilt(
    folder: Folder, commit_id: str, shards: dict[str, ShardInfo], tags: Mapping[str, dict[str, str]]
) -> Commit:
    if "replays" in shards:
        verdicts = ReplayEntry(key=REPLAY_KEY, sequence=0, versions={"replays": 1})
        return Commit(id=commit_id, shards=shards, entries=[verdicts])
    if files := shards.get(FILES.name):
        with suppress(DamagedFileError):
            footer = ShardReader(folder, Shard(FILES.name, commit_id, files.size)).footer
            if commit := from_footer(folder, footer):
                return commit.with_shard(FILES.name, files)
    rows = rows_of(folder, commit_id, shards, FILES.name, FILES.plain_schema)
    entries = [_from_row(folder, row, commit_id, shards, tags.get(row["run"], {})) for row in rows]
    # An input that failed half way may have left rows.
    void = tuple(row["path"] for row in rows if row["status"] == "rejected")
    shards = {t: s if t == FILES.name else ShardInfo(s.size, void) for t, s in shards.items()}
    return completed(folder, Commit(id=commit_id, shards=shards, entries=entries))


def _from_row(
    folder: Folder, row: dict[str, Any], commit_id: str, tables: Iterable[str], tags: dict[str, str]
) -> AnyEntry:
    """For a shard with no footer. Any other entry wins over it, and its input is read again."""
    shared: dict[str, Any] = {
        **{name: row[name] for name in ("kind", "run", "host", "status", "reason")},
        "key": row["path"],
        "sequence": 0,
        "fingerprint": "",
        "size": row["bytes"],
        "modified": int(commit_id[:20]) / 1e9,
        "warnings": tuple(row["warnings"]),
        "versions": dict.fromkeys(tables, 1),
    }
    if row["kind"] in MODEL_FILES:
        return ModelEntry(**shared)
    traces = {name: trace_stamp(name, folder.size_of(name) or 0) for name in row["traces"]}
    details = {name: row[name] for name in INPUT_DETAILS}
    return InputEntry(**shared, **details, files=traces, tags=tags)


def _tags_of_runs(
    folder: Folder, orphans: Mapping[str, dict[str, ShardInfo]]
) -> dict[str, dict[str, str]]:
    """A shard with no footer lacks them, but the table `runs` has them."""

    def rows() -> Iterator[dict[str, Any]]:
        for commit_id, shards in sorted(orphans.items()):
            if "runs" in shards:
                with suppress(DamagedFileError):
                    shard = ShardReader(folder, Shard("runs", commit_id, shards["runs"].size))
                    for some in shard.row_groups(["run", "tags"]):
                        yield from some.to_pylist()

    return {row["run"]: dict(row["tags"] or ()) for row in rows()}
