"""Commits entries again, with their rows: as they are, or changed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from xfleet.store._catalog import Catalog, Shard
from xfleet.store._commits import Commit
from xfleet.store._entries import Entry, InputEntry, Removal
from xfleet.store._files import FILES
from xfleet.store._ownership import Ownership
from xfleet.store._shards import open_shards
from xfleet.store._writing import PendingCommit

# What one replacement may take in. A change to one entry rewrites all of its commit.
_MOST_COMMITS = 64
_MOST_BYTES = 32 << 20
_MOST_ENTRIES = 2000


def revise(
    catalog: Catalog, entries: Mapping[str, Entry], *, damaged: Collection[str] = ()
) -> None:
    """Replaces current entries, given by their keys, and keeps their rows.

    Each must have a higher sequence than what it replaces. One that has a new key is removed
    under the old one. `damaged` names shards not to read.
    """
    if not entries:
        return
    vacated = entries.keys() - {entry.key for entry in entries.values()}

    def keys_in(commit: Commit) -> list[str]:
        return [e.key for e in commit.entries if e.key in entries and catalog.is_current(e)]

    def write(group: Sequence[Commit]) -> None:
        keys = [key for commit in group for key in keys_in(commit)]
        removals = [
            Removal(key=key, sequence=entries[key].sequence) for key in keys if key in vacated
        ]
        rewrite(catalog, group, {key: entries[key] for key in keys}, removals, damaged)

    catalog.folder.map(write, list(in_groups(filter(keys_in, catalog.commits.values()))))
    catalog.refresh()


def relocate(catalog: Catalog, entries: Mapping[str, Entry]) -> None:
    """As `revise`, for inputs that may take over each other's paths and names.

    Traces are copied to their new names. Whoever makes way is committed first, so a crash between
    two commits loses nothing.
    """
    pending = dict(entries)
    while pending:
        held = {name: key for key in pending for name in catalog.latest[key].files}
        making_way = {
            key for key, e in pending.items() if isinstance(e, InputEntry) and e.overwritten_at
        }
        ready = {
            key: entry
            for key, entry in pending.items()
            if all(held.get(name, key) == key for name in entry.files)
            and (entry.key == key or entry.key not in making_way)
        }
        _copy_traces(catalog, ready)
        # Those that swap names in a circle get their traces from being read again.
        ready = ready or {key: entry.replace(fingerprint="") for key, entry in pending.items()}
        revise(catalog, ready)
        pending = {key: entry for key, entry in pending.items() if key not in ready}


def _copy_traces(catalog: Catalog, entries: Mapping[str, Entry]) -> None:
    folder = catalog.folder
    copies = {
        new: (old, stamp.size)
        for key, entry in entries.items()
        for (old, stamp), new in zip(catalog.latest[key].files.items(), entry.files, strict=True)
        if old != new
    }
    theirs = set(Ownership(catalog).clashes(list(copies))) if copies else set()

    def copy(new: str) -> None:
        old, size = copies[new]
        if new not in theirs and folder.size_of(old) == size:
            folder.write_bytes(new, folder.read(old))

    folder.map(copy, list(copies))


def rewrite(
    catalog: Catalog,
    commits: Sequence[Commit],
    entries: Mapping[str, Entry],
    more: Sequence[Entry] = (),
    damaged: Collection[str] = (),
) -> None:
    """Writes one commit of `entries`, each with the rows that its key has in `commits`."""
    pending = PendingCommit(catalog.folder, replacing=[commit.id for commit in commits])
    tables = {table for commit in commits for table in commit.shards} - {FILES.name}
    for table in sorted(tables):
        shards = [s for s in _shards(catalog, commits, table, entries) if s.name not in damaged]
        if shards:
            pending.copy(table, open_shards(catalog.folder, shards), entries)
    pending.entries += [*entries.values(), *more]
    if pending.entries:
        pending.finish()


def in_groups(commits: Iterable[Commit]) -> Iterator[list[Commit]]:
    """As many together as one commit should hold."""
    group: list[Commit] = []
    size = entries = 0
    for commit in commits:
        size, entries = size + size_of(commit), entries + len(commit.entries)
        if group and (len(group) == _MOST_COMMITS or size > _MOST_BYTES or entries > _MOST_ENTRIES):
            yield group
            group, size, entries = [], size_of(commit), len(commit.entries)
        group.append(commit)
    if group:
        yield group


def size_of(commit: Commit) -> int:
    return sum(shard.size for shard in commit.shards.values())


def _shards(
    catalog: Catalog, commits: Sequence[Commit], table: str, keys: Collection[str]
) -> Iterator[Shard]:
    for commit in commits:
        if table in commit.shards:
            shard = catalog.shard(commit, table)
            hidden = {*shard.hidden, *(e.key for e in commit.entries if e.key not in keys)}
            if any(e.key not in hidden and e.may_have_rows_in(table) for e in commit.entries):
                yield shard._replace(hidden=hidden)
