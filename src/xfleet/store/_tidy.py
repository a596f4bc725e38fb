"""Clears what is superseded, and merges small commits.

It may be stopped at any point, and may run twice at once: a commit is deleted only when a fresh
look shows that others have taken over all that it says.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xfleet.measures import MODULES
from xfleet.storage import is_url
from xfleet.store._catalog import WORTH_A_PACK, Catalog
from xfleet.store._commits import Commit, commit_names, write_pack
from xfleet.store._entries import Entry, IndexEntry, InputEntry, RunEntry
from xfleet.store._folder import REPORT_FILE, DamagedFileError, module_name
from xfleet.store._ownership import Ownership
from xfleet.store._rewriting import in_groups, rewrite, size_of
from xfleet.store._shards import columns_of, read_shard
from xfleet.store._writing import module_sizes

_SMALL_BYTES = 4 << 20
_SMALL_ENTRIES = 100
_SMALL_COMMITS_ALLOWED = 16


def tidy(catalog: Catalog, *, is_reading_over: bool = True) -> None:
    """While inputs are being read modules stay, since a worker may have just counted on one."""
    while True:
        catalog.refresh()
        try:
            delete_unwanted_files(catalog, modules_too=is_reading_over)
            catalog.folder.map(merge_commits, parts_to_merge(catalog))
            break
        except DamagedFileError:
            if not catalog.refresh():  # Else another `tidy` got there first.
                raise
    delete_superseded_commits(catalog)
    _renew_pack(catalog)


def parts_to_merge(catalog: Catalog) -> list[Catalog]:
    """The heavy work of `tidy`, in pieces that any workers can do side by side."""
    return list(map(catalog.part, _to_rewrite(catalog)))


def merge_commits(part: Catalog) -> None:
    """Writes one commit in place of all of them. `tidy` then deletes those."""
    rewrite(part, list(part.commits.values()), part.latest)


def delete_unwanted_files(catalog: Catalog, *, modules_too: bool) -> None:
    """The files that only superseded entries wrote, if they are still what was written."""
    folder = catalog.folder
    wanted = {name: s.size for entry in catalog.latest.values() for name, s in entry.files.items()}
    old_sizes: dict[str, set[int]] = defaultdict(set)
    for entry in _superseded(catalog):
        for name, stamp in entry.files.items():
            # A trace is written before its commit. Other files come after, and may not have yet.
            is_replaced = isinstance(entry, InputEntry) or stamp.size == wanted.get(name)
            if name not in wanted or not is_replaced:
                old_sizes[name].add(stamp.size)
    ownership = Ownership(catalog)

    def is_unwanted(name: str) -> bool:
        if (size := folder.size_of(name)) is None:
            return False
        return size in old_sizes[name] if name in wanted else ownership.is_ours(name, size)

    verdicts = folder.map(is_unwanted, list(old_sizes))
    folder.delete(name for name, unwanted in zip(old_sizes, verdicts, strict=True) if unwanted)
    if modules_too:
        ever = {sha256 for commit in catalog.commits.values() for sha256 in commit.modules}
        folder.delete(map(module_name, sorted(ever - modules_in_use(catalog).keys())))


def modules_in_use(catalog: Catalog) -> dict[str, int]:
    """The size of each module that current rows refer to, by hash."""
    sizes: dict[str, int] = {}
    for shard in catalog.shards(MODULES.name):
        if not shard.hidden:
            sizes |= catalog.commits[shard.commit_id].modules
            continue
        for rows in read_shard(catalog.folder, shard, columns_of(MODULES, "sha256", "bytes")):
            sizes |= module_sizes(rows)
    return sizes


def make_room(catalog: Catalog, doomed: Sequence[Entry]) -> None:
    """On a full disk: deletes the files of some entries, and what the next job can write again."""
    folder, ownership = catalog.folder, Ownership(catalog)
    indexes = catalog.current(IndexEntry).values()
    names = [REPORT_FILE, *(name for entry in (*doomed, *indexes) for name in entry.files)]
    theirs = set(ownership.clashes(names))
    # Together these are longer than any commit of removals.
    copies = [
        commit_names(commit_id)[1]
        for commit_id, sizes in catalog.listing.sizes.items()
        if len(sizes) == 2 and len(set(sizes.values())) == 1
    ]
    folder.delete([*(name for name in names if name not in theirs), *copies])


def delete_superseded_commits(catalog: Catalog) -> None:
    catalog.refresh()
    dead = [c for c in catalog.commits.values() if not _current_entries(catalog, c)]
    catalog.folder.delete(name for commit in dead for name in commit_names(commit.id))
    catalog.folder.delete(name for commit in dead for name in commit.shard_sizes)
    if dead:
        catalog.refresh()


def _superseded(catalog: Catalog) -> Iterator[Entry]:
    return (e for c in catalog.commits.values() for e in c.entries if not catalog.is_current(e))


def _current_entries(catalog: Catalog, commit: Commit) -> list[Entry]:
    return [entry for entry in commit.entries if catalog.is_current(entry)]


def _to_rewrite(catalog: Catalog) -> Iterator[Sequence[Commit]]:
    # The results of runs change often, so they are not mixed with the rows of inputs.
    small: dict[bool, list[Commit]] = defaultdict(list)
    for commit in catalog.commits.values():
        if not _current_entries(catalog, commit) or isinstance(commit.entries[0], IndexEntry):
            continue
        has_void_rows = any(shard.void for shard in commit.shards.values())
        if has_void_rows or not all(map(catalog.is_current, commit.entries)):
            yield [commit]
        elif len(commit.entries) < _SMALL_ENTRIES and size_of(commit) < _SMALL_BYTES:
            small[isinstance(commit.entries[0], RunEntry)].append(commit)
    for commits in small.values():
        if len(commits) > _SMALL_COMMITS_ALLOWED:
            # By run, so that a question about one run opens few shards.
            groups = in_groups(sorted(commits, key=lambda commit: commit.entries[0].run))
            yield from (group for group in groups if len(group) > 1)


def _renew_pack(catalog: Catalog) -> None:
    packs = catalog.listing.packs
    packed_until = packs[-1].rpartition("/")[2] if packs else ""
    is_due = sum(commit_id > packed_until for commit_id in catalog.commits) > WORTH_A_PACK
    if is_due and is_url(catalog.folder.root):
        write_pack(catalog.folder, catalog.commits.values())
        catalog.folder.delete(packs)
