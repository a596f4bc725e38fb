"""Which commits a folder has, and which of their entries and rows are current."""

import copy
import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from xfleet import XfleetError
from xfleet.storage import is_url
from xfleet.store import _format_1
from xfleet.store._commits import Commit, CommitListing, decode_commit, list_commits, read_pack
from xfleet.store._entries import Entry
from xfleet.store._folder import FORMAT_VERSION, DamagedFileError, Folder, shard_name

E = TypeVar("E", bound=Entry)

WORTH_A_PACK = 64  # Commits.


class Shard(NamedTuple):
    """The rows that one commit has in one table."""

    table: str
    commit_id: str
    size: int
    hidden: Collection[str] = ()  # The keys of the entries whose rows in it do not count.

    @property
    def name(self) -> str:
        return shard_name(self.table, self.commit_id)


def is_output(folder: Folder) -> bool:
    """Whether some job has written there."""
    return folder.storage.is_folder(folder.root) and bool(
        folder.format_version() or list_commits(folder).sizes
    )


class Catalog:
    """The state of a folder when `refresh` was last called."""

    def __init__(self, folder: Folder, *, to_repair: bool = False) -> None:
        """Unless it is opened `to_repair`, a commit that cannot be read is an error."""
        self.folder = folder
        self.format_version = folder.format_version()
        self.commits: dict[str, Commit] = {}
        self.listing = CommitListing({}, [])
        self.latest: dict[str, Entry] = {}
        """By key, removals too. Any change to the folder makes it a new dict."""
        self.rebuilt: Mapping[str, Commit] = {}
        """Commits that the folder has lost, and that count until it has them again."""
        self.has_lost_entries = False
        """Whether some have vanished since it was opened. Nothing of ours makes them do so."""
        self._to_repair = to_repair
        self._has_ties = False
        self._by_run: dict[str, list[Commit]] = {}
        self.refresh()

    @classmethod
    def of_output(cls, folder: Folder, *, to_repair: bool = False) -> "Catalog":
        """For a folder that some job must have written to."""
        catalog = cls(folder, to_repair=to_repair)
        if catalog.format_version is None and not catalog.listing.sizes:
            raise XfleetError(
                f"{folder.root} is not an output of xfleet: it has no FORMAT file. "
                "`xfleet run PROFILES --output DIR` makes one"
            )
        return catalog

    @property
    def is_of_this_format(self) -> bool:
        formats = {self.format_version, *(commit.format for commit in self.commits.values())}
        return formats == {FORMAT_VERSION}

    def copy(self) -> "Catalog":
        """One that can be refreshed without changing this one."""
        return copy.copy(self)

    def part(self, commits: Iterable[Commit]) -> "Catalog":
        """Just some commits, as they stand among all. It is small enough to send to a worker."""
        part = self.copy()
        part.commits, part.listing = {c.id: c for c in commits}, CommitListing({}, [])
        entries = (entry for commit in part.commits.values() for entry in commit.entries)
        part.latest = {entry.key: entry for entry in entries if self.is_current(entry)}
        part._by_run = _commits_by_run(part.commits.values())
        return part

    def refresh(self) -> bool:
        """Reads the commits that are new, and returns whether anything changed."""
        listing = list_commits(self.folder)
        if listing.sizes.keys() | self.rebuilt == self.commits.keys() and not self._has_ties:
            self.listing = listing
            return False
        commits = dict(self.commits)
        while True:
            # A listing is no snapshot: during `tidy` it can miss a commit and its replacement.
            # So list again, until nothing has vanished in between.
            earlier, listing = listing, list_commits(self.folder)
            if earlier.sizes.keys() <= listing.sizes.keys():
                with suppress(FileNotFoundError):
                    self._read_new(listing, commits)
                    break
        self.listing = listing
        self.rebuilt = {key: c for key, c in self.rebuilt.items() if key not in listing.sizes}
        listed = (commit for key in listing.sizes if (commit := commits.get(key)))
        return self.assume([*listed, *self.rebuilt.values()])

    def assume(self, commits: Iterable[Commit]) -> bool:
        """Takes these for all the commits, the last of each id. Returns whether that is news."""
        by_id = {commit.id: commit for commit in sorted(commits, key=lambda commit: commit.id)}
        latest, has_ties = _latest_entries(by_id.values())
        # A bundle that ran twice may have committed after its shards were swept away.
        broken: set[str] = set()
        while has_ties and (
            more := {
                commit.id
                for commit in _tie_winners(by_id.values(), latest)
                if commit.id not in broken and not self._is_whole(commit)
            }
        ):
            broken |= more
            latest, _ = _latest_entries(sorted(by_id.values(), key=lambda c: c.id not in broken))
        is_changed = by_id.keys() != self.commits.keys() or any(
            entry is not self.latest.get(key) for key, entry in latest.items()
        )
        if is_changed:
            self.has_lost_entries |= not self.latest.keys() <= latest.keys()
            self.commits, self.latest, self._has_ties = by_id, latest, has_ties
            self._by_run = _commits_by_run(by_id.values())
        return is_changed

    def current(self, kind: type[E]) -> dict[str, E]:
        """The entries of one class, by key."""
        return {key: entry for key, entry in self.latest.items() if isinstance(entry, kind)}

    def of_run(self, run: str, kind: type[E]) -> list[E]:
        entries = (entry for commit in self._commits_of([run]) for entry in commit.entries)
        return [e for e in entries if e.run == run and isinstance(e, kind) and self.is_current(e)]

    def is_current(self, entry: Entry) -> bool:
        return self.latest.get(entry.key) is entry

    def shards(self, table: str, runs: Collection[str] | None = None) -> Iterator[Shard]:
        """The shards of a table that may hold current rows, of some runs or of any."""
        for commit in self.commits.values() if runs is None else self._commits_of(runs):
            if table in commit.shards and any(
                (runs is None or entry.run in runs)
                and entry.may_have_rows_in(table)
                and self.is_current(entry)
                for entry in commit.entries
            ):
                yield self.shard(commit, table)

    def shard(self, commit: Commit, table: str) -> Shard:
        superseded = (entry.key for entry in commit.entries if not self.is_current(entry))
        about = commit.shards[table]
        return Shard(table, commit.id, about.size, {*superseded, *about.void})

    def _commits_of(self, runs: Collection[str]) -> Iterable[Commit]:
        return {c.id: c for run in runs for c in self._by_run.get(run, ())}.values()

    def _read_new(self, listing: CommitListing, commits: dict[str, Commit]) -> None:
        unread = listing.sizes.keys() - commits.keys()
        if len(unread) > WORTH_A_PACK and listing.packs and is_url(self.folder.root):
            packed = read_pack(self.folder, listing.packs[-1])
            commits.update((commit.id, commit) for commit in packed if commit.id in unread)

        def read(commit_id: str) -> None:
            if commit := self._read(commit_id, listing.sizes[commit_id]):
                commits[commit_id] = commit

        self.folder.map(read, sorted(unread - commits.keys()))

    def _read(self, commit_id: str, sizes: dict[str, int]) -> Commit | None:
        for name in sizes:
            document = self.folder.read(name)
            with suppress(ValueError):
                if _format_1.is_commit(document):
                    return _format_1.decode_commit(commit_id, document)
                return decode_commit(self.folder, document)
        if self._to_repair:
            return None
        raise DamagedFileError.about(self.folder.path(name), sizes[name], None)

    def _is_whole(self, commit: Commit) -> bool:
        sizes = commit.shard_sizes
        return self.folder.map(self.folder.size_of, list(sizes)) == list(sizes.values())


def _latest_entries(commits: Iterable[Commit]) -> tuple[dict[str, Entry], bool]:
    """Of two copies of one entry the later wins. Also returns whether there are such copies."""
    latest: dict[str, Entry] = {}
    has_ties = False
    for commit in commits:
        for entry in commit.entries:
            rival = latest.get(entry.key)
            if rival is None or entry.sequence >= rival.sequence:
                has_ties = has_ties or (rival is not None and entry.sequence == rival.sequence)
                latest[entry.key] = entry
    return latest, has_ties


def _commits_by_run(commits: Iterable[Commit]) -> dict[str, list[Commit]]:
    by_run: dict[str, list[Commit]] = {}
    for commit in commits:
        for run in {entry.run for entry in commit.entries}:
            by_run.setdefault(run, []).append(commit)
    return by_run


def _tie_winners(commits: Collection[Commit], latest: dict[str, Entry]) -> list[Commit]:
    tied = {
        entry.key
        for commit in commits
        for entry in commit.entries
        if (winner := latest[entry.key]) is not entry and winner.sequence == entry.sequence
    }
    return [c for c in commits if any(e.key in tied and latest[e.key] is e for e in c.entries)]


def cache_key_of(entries: Iterable[Entry], *more: object) -> str:
    """Changes when any of the entries does, so that what was made from them is known to be old."""
    text = repr([sorted((entry.key, entry.sequence) for entry in entries), *more])
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
