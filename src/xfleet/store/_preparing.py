"""Gets a folder ready to be written to: of the current format, and with its damage mended."""

from xfleet.store._catalog import Catalog
from xfleet.store._entries import Entry
from xfleet.store._files import FILES
from xfleet.store._folder import FORMAT_FILE, FORMAT_VERSION, Folder, shard_name
from xfleet.store._rewriting import revise
from xfleet.store._upgrade import upgraded_commits


def preview(catalog: Catalog) -> Catalog:
    """A catalog as it will be once upgraded, for planning a job. Nothing is written."""
    if upgraded := upgraded_commits(catalog):
        catalog = catalog.copy()
        catalog.assume([*catalog.commits.values(), *upgraded])
    return catalog


def prepare(catalog: Catalog) -> list[str]:
    """Makes, upgrades or mends the folder of a catalog that was opened `to_mend`.

    If it is stopped half way, the next call goes on. Returns the keys of the entries that turned
    out to have lost rows.
    """
    folder = catalog.folder
    catalog.refresh()
    upgraded = upgraded_commits(catalog)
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
    return mend_shards(catalog)


def open_prepared(folder: Folder) -> Catalog:
    """For a step that writes, and cannot count on an earlier one to have called `prepare`."""
    catalog = Catalog(folder, to_mend=True)
    is_readable = catalog.listing.sizes.keys() == catalog.commits.keys()
    if not (catalog.is_of_this_format and is_readable):
        prepare(catalog)
    return catalog


def is_damaged(catalog: Catalog) -> bool:
    """Whether some commit or shard cannot be read, for a catalog that was opened `to_mend`."""
    return catalog.listing.sizes.keys() != catalog.commits.keys() or bool(damaged_shards(catalog))


def damaged_shards(catalog: Catalog) -> set[str]:
    """The names of those that are missing, or not of the size that was written."""
    commits = dict(catalog.commits)
    sizes = {name: file.size for name, file in catalog.folder.files("tables").items()}
    damaged = {
        name: commit.id
        for commit in commits.values()
        for name, size in commit.shard_sizes.items()
        if sizes.get(name) != size
    }
    if damaged:  # A `tidy` that has deleted a shard has deleted its commit first.
        catalog.refresh()
    return {name for name, commit_id in damaged.items() if commit_id in catalog.commits}


def mend_shards(catalog: Catalog) -> list[str]:
    """Keeps the rows that are left of damaged commits, and notes in each entry what it lost.

    Returns the keys of those entries.
    """
    if not (damaged := damaged_shards(catalog)):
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
