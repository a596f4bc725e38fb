"""Gets a folder ready to be written to: of the current format, and with its damage repaired."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xfleet.storage import FileInfo
from xfleet.store._catalog import Catalog
from xfleet.store._entries import Entry, SourceEntry
from xfleet.store._files import FILES
from xfleet.store._folder import FORMAT_FILE, FORMAT_VERSION, Folder, shard_name
from xfleet.store._recovery import lost_commits
from xfleet.store._rewriting import revise
from xfleet.store._upgrade import upgraded_commits
from xfleet.words import counted


class Repairs(NamedTuple):
    """What `prepare` found to be wrong, by the keys of entries."""

    lost: list[str]
    """They had rows in a damaged shard."""
    recovered: list[str]
    """Their commits were lost, and have been rebuilt."""

    def notes(self, folder: Folder) -> Iterator[str]:
        if self.recovered:
            yield (
                f"The commits of {counted(len(self.recovered), 'input')} were missing from "
                f"{folder.path('commits')}, and have been rebuilt from the tables."
            )


def preview(catalog: Catalog) -> Catalog:
    """A catalog as it will be once upgraded and recovered, for planning. Nothing is written."""
    lost = lost_commits(catalog, catalog.folder.files("tables"))
    if upgraded := upgraded_commits(catalog, lost):
        catalog = catalog.copy()
        catalog.assume([*catalog.commits.values(), *upgraded])
    return catalog


def prepare(catalog: Catalog) -> Repairs:
    """Makes, upgrades or repairs the folder of a catalog that was opened `to_repair`.

    If it is stopped half way, the next call goes on.
    """
    folder = catalog.folder
    catalog.refresh()
    catalog.has_lost_entries = False
    listed_for, shards = set(catalog.commits), folder.files("tables")
    lost = lost_commits(catalog, shards)
    upgraded = upgraded_commits(catalog, lost)
    if catalog.format_version != FORMAT_VERSION:
        folder.write_bytes(FORMAT_FILE, f"{FORMAT_VERSION}\n".encode(), durable=True)
        catalog.format_version = FORMAT_VERSION
    for commit in upgraded:
        commit.write(folder)
    if upgraded:
        catalog.assume([*catalog.commits.values(), *upgraded])
        catalog.refresh()
    for commit_id, sizes in catalog.listing.sizes.items():
        if commit_id not in catalog.commits:  # Unreadable, and with no shards to recover it from.
            folder.delete(sizes)
        elif len(sizes) < 2 or len(set(sizes.values())) > 1:
            catalog.commits[commit_id].write(folder)
    recovered = [e.key for commit in lost for e in commit.entries if isinstance(e, SourceEntry)]
    if catalog.commits.keys() != listed_for:
        shards = folder.files("tables")
    return Repairs(_repair_shards(catalog, shards), list(dict.fromkeys(recovered)))


def refresh_and_recover(catalog: Catalog) -> list[str]:
    """For a job without end, whose folder may lose commits under it. Returns what to say of it."""
    catalog.refresh()
    return list(prepare(catalog).notes(catalog.folder)) if catalog.has_lost_entries else []


def open_prepared(folder: Folder) -> Catalog:
    """For a step that writes, and cannot count on an earlier one to have called `prepare`."""
    catalog = Catalog(folder, to_repair=True)
    is_readable = catalog.listing.sizes.keys() == catalog.commits.keys()
    if not (catalog.is_of_this_format and is_readable):
        prepare(catalog)
    return catalog


def is_damaged(catalog: Catalog) -> bool:
    """Whether some commit or shard cannot be read, for a catalog that was opened `to_repair`."""
    if catalog.listing.sizes.keys() != catalog.commits.keys():
        return True
    shards = catalog.folder.files("tables")
    return bool(_damaged_shards(catalog, shards) or lost_commits(catalog, shards))


def _damaged_shards(catalog: Catalog, shards: Mapping[str, FileInfo]) -> set[str]:
    """Those that a listing, made since the last refresh, lacks or has with another size."""
    commits = dict(catalog.commits)
    sizes = {name: file.size for name, file in shards.items()}
    damaged = {
        name: commit.id
        for commit in commits.values()
        for name, size in commit.shard_sizes.items()
        if sizes.get(name) != size
    }
    if damaged:  # A `tidy` that has deleted a shard has deleted its commit first.
        catalog.refresh()
    return {name for name, commit_id in damaged.items() if commit_id in catalog.commits}


def _repair_shards(catalog: Catalog, shards: Mapping[str, FileInfo]) -> list[str]:
    """Keeps the rows that are left of damaged commits, and notes in each entry what it lost.

    Returns the keys of those entries.
    """
    if not (damaged := _damaged_shards(catalog, shards)):
        return []
    revised: dict[str, Entry] = {}
    losers = []
    for commit in catalog.commits.values():
        if tables := [t for t in commit.shards if shard_name(t, commit.id) in damaged]:
            for entry in filter(catalog.is_current, commit.entries):
                # The rows of `files` are made afresh from the entries.
                lost = [t for t in tables if t != FILES.name and entry.may_have_rows_in(t)]
                left = entry.without_rows_in(lost) if lost else entry
                revised[entry.key] = left.replace(sequence=entry.sequence + 1)
                losers += [entry.key] * bool(lost)
    revise(catalog, revised, damaged=damaged)
    return losers
