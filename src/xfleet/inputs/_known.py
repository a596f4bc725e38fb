"""The inputs that a folder knows of, brought up to date with the files that now hold them."""

import posixpath
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from xfleet.inputs._discovery import ABSENT, FoundFile
from xfleet.inputs._identity import identify
from xfleet.inputs._input import PROFILE, versions_for
from xfleet.inputs._job import Job
from xfleet.inputs._members import (
    header_of,
    is_another_capture,
    may_be_simultaneous,
    processes_in,
    rank_of,
    says_more,
    stored_header,
)
from xfleet.storage import FileInfo, place_of, printable, process_in, whole_file
from xfleet.store import (
    Catalog,
    Entry,
    InputEntry,
    Move,
    Removal,
    is_unchanged,
    next_sequence,
    twin_of,
)

_COPIES_REMEMBERED = 8


class Watch(NamedTuple):
    """What a job without end knows besides the folder."""

    in_flight: Mapping[str, InputEntry]
    """Sent off to be read, and not committed yet."""
    settle_seconds: float


class KnownInputs:
    def __init__(self, catalog: Catalog, watch: Watch | None) -> None:
        self._catalog, self._storage, self._watch = catalog, catalog.folder.storage, watch
        self._committed = catalog.current(InputEntry)
        self._in_flight = {
            key: entry
            for key, entry in (watch.in_flight if watch else {}).items()
            if key not in catalog.latest or entry.sequence > catalog.latest[key].sequence
        }
        removals = catalog.current(Removal).values()
        self.forgotten = {each.key: each.forgotten for each in removals if each.forgotten}
        self.entries = self._committed | self._in_flight
        self.revised: dict[str, InputEntry] = {}
        """Those that keep their rows, by the keys that they were committed under."""
        self.removals: list[Entry] = []
        self.new: set[str] = set()
        """The keys of the files whose contents have not been seen before."""
        self.misnamed: set[str] = set()
        """Those of entries that were named when their files could not say whose they are."""
        self._copies: dict[str, dict[str, str]] = defaultdict(dict)  # As in an entry, by its key.
        self._committed_as = {
            key: key for key in self._committed
        }  # By the keys that they now have.
        self._sequence = max((entry.sequence for entry in self._in_flight.values()), default=0)

    def is_in_flight(self, key: str) -> bool:
        return key in self._in_flight

    def as_committed(self, key: str) -> InputEntry | None:
        """What the folder has of the input that is now under a key."""
        return self._committed[self._committed_as[key]] if key in self._committed_as else None

    def results_of(self, key: str) -> InputEntry | None:
        """The entry that will have rows under a key, if nothing is read."""
        committed = self.as_committed(key)
        if not committed or committed.status == "rejected" or key in self.misnamed:
            return None
        return committed if key in self._in_flight else self.entries[key]

    def next_sequence(self, key: str) -> int:
        """Above that of the key's entry, and of everything else that this plan has decided."""
        own = next_sequence(self._catalog.latest.get(key), self.entries.get(key))
        self._sequence = max(own, self._sequence + 1)
        return self._sequence

    def stays_forgotten(self, found: FoundFile) -> bool:
        """A job that is given it reads it again, but `watch` does not."""
        is_forgotten = found.key in self.forgotten and found.key not in self.entries
        return bool(self._watch) and is_forgotten and found.key not in self.new

    def up_to_date(self, found: Sequence[FoundFile]) -> list[FoundFile]:
        """One for each path. Under `watch`, news comes in any order, and may be old."""
        if not self._watch:
            return list(found)
        newest = {each.key: each for each in sorted(found, key=lambda each: each.file.modified)}
        checked = []
        for each in map(newest.__getitem__, dict.fromkeys(each.key for each in found)):
            entry = self.entries.get(each.key)
            if entry and not each.problem and not is_unchanged(entry, each.file):
                file = self._stat(each.file.path)
                each = each._replace(file=file) if file else each.absent()
            checked.append(each)
            if entry and not each.exists:  # Its copies were no news while it was there.
                paths = {twin_of(entry.path), *entry.copies} - newest.keys()
                beside = (p for p in paths if posixpath.dirname(p) == posixpath.dirname(each.key))
                files = filter(None, map(self._stat, sorted(beside)))
                checked += (each._replace(file=file, problem=None) for file in files)
        return checked

    def recognise(self, found: Sequence[FoundFile], job: Job) -> set[str]:
        """Follows the inputs to the files that hold them. Returns the keys of needless copies."""
        files = {each.key: each for each in found if each.exists}
        known = self.forgotten | self.entries
        for key in self._in_flight.keys() & self._committed.keys() & files.keys():
            if not is_unchanged(known[key], files[key].file):  # Only this one has a digest.
                known[key] = self._committed[key]
        roots = [self._storage.identity(root) for root in {each.root for each in files.values()}]
        roots += job.inputs
        same, unreadable, copies, moves = identify(
            self._storage,
            files,
            known,
            _places(job),
            is_in_use=partial(self._is_watched, roots),
            is_left_behind=partial(self._is_left_behind, roots),
            suspects=self._copies_left_alone(found),
        )
        leaving = {move.entry.key for move in moves}
        taken = {printable(move.file.path) for move in moves}
        self.new = files.keys() - {*same, *unreadable, *copies, *taken}

        for key in same - copies.keys() - taken:
            self._touch(key, files[key].file)
        for key in {*copies, *taken} & self.entries.keys() - leaving:
            self._displace(key, is_repeated=key in same or key not in files)
        for key in self.new & known.keys() - leaving:
            self._make_way_for(files[key], known[key])
        self._move(moves)
        self._drop_departed_processes(files)
        self._drop_superseded([files[key] for key in self.new])
        for key, original in copies.items():
            self._copies[original][key] = files[key].file.fingerprint
        return set(copies)

    def copies_of(self, key: str) -> dict[str, str]:
        """Those that were known of, and those that were found now."""
        entry = self.entries.get(key) if key not in self.new else None
        copies = {**(entry.copies if entry else {}), **self._copies.get(key, {})}
        return dict([each for each in copies.items() if each[0] != key][-_COPIES_REMEMBERED:])

    def revise(self, key: str, entry: InputEntry) -> None:
        """Gives the committed input that is now under `key` another path, other names or tags."""
        committed_as = self._committed_as.pop(key)
        if earlier := self.revised.get(committed_as):  # Whatever takes its old key must win.
            sequence = earlier.sequence
        else:
            sequence = max(map(self.next_sequence, [key, entry.key]))
        del self.entries[key]
        self._in_flight.pop(key, None)
        self.revised[committed_as] = self.entries[entry.key] = entry.replace(sequence=sequence)
        self._committed_as[entry.key] = committed_as

    def rename(self, key: str, run: str, host: str | None) -> InputEntry | None:
        """Returns the entry to send off again, if it has not been committed yet."""
        if not (committed := self.as_committed(key)):
            return self.entries[key].replace(run=run, host=host, sequence=self.next_sequence(key))
        entry = committed if key in self._in_flight else self.entries[key]
        old, new = f"traces/{entry.run}/{entry.host}.", f"traces/{run}/{host}."
        former = entry.former_run if run == entry.run else entry.run
        files = {name.replace(old, new, 1): stamp for name, stamp in entry.files.items()}
        self.revise(key, entry.replace(run=run, host=host, files=files, former_run=former))
        return None

    def drop_placeholders(self, found: Sequence[FoundFile]) -> None:
        """Forgets the rows that only said what was missing, once nobody asks for it."""
        problems = {each.key for each in found if each.problem}
        departed = {each.key for each in found if not each.exists} - problems
        present = {each.key for each in found if each.exists}
        vacated = {posixpath.dirname(key) for key in self.revised.keys() - self.entries.keys()}
        for key, entry in list(self.entries.items()):
            if entry.fingerprint != ABSENT or key in problems or key in present:
                continue
            is_shard = bool(entry.modified)  # It is missing for as long as its set is there.
            if (
                (posixpath.dirname(key) in vacated)
                or key in departed
                or not (is_shard or self._watch)
            ):
                self.remove([key])

    def remove(self, keys: Iterable[str]) -> None:
        for key in sorted(self.entries.keys() & keys):
            committed_as = self._committed_as.pop(key, key)
            revised = self.revised.pop(committed_as, None)
            sequence = revised.sequence if revised else self.next_sequence(key)
            self.removals.append(Removal(key=committed_as, sequence=sequence))
            self._in_flight.pop(key, None)
            del self.entries[key]

    def damaged_but_present(self, job: Job, besides: Collection[str]) -> Iterator[InputEntry]:
        """Inputs of earlier jobs that have lost rows, to be read as they were then."""
        places = _places(job)
        for key, entry in self.entries.items():
            is_wanted = entry.lost and key not in besides and place_of(entry.path) in places
            if is_wanted and (file := self._stat(entry.path)):
                found = FoundFile(file, entry.kind, entry.run, entry.host, root="")
                again = new_entry(found, entry.settings, self.next_sequence(key))
                yield again.replace(tags=entry.tags, header=entry.header, copies=entry.copies)

    def _touch(self, key: str, file: FileInfo) -> None:
        """Its contents are the same, whatever its times and its rights now are."""
        entry = self.entries.get(key) or self.forgotten[key]
        if is_unchanged(entry, file) or key in self._in_flight:
            return
        if key not in self.entries:
            self._forget(_at(entry, file))
        elif entry.fingerprint:  # Else it is to be read again anyway.
            # It may have been half written when it was named, and whole when it was read.
            if entry.size != file.size and says_more(self._storage, entry, file):
                self.misnamed.add(key)
            self.revise(key, _at(entry, file))

    def _make_way_for(self, found: FoundFile, entry: InputEntry) -> None:
        """A file has other contents than its entry had."""
        key, results = found.key, self.results_of(found.key)
        if results and is_another_capture(self._storage, results, found.file):
            self.revise(key, results.overwritten())
            return
        if entry.kind == PROFILE and (not results or says_more(self._storage, results, found.file)):
            self.misnamed.add(key)
        if not entry.digest and entry.size == found.file.size:
            self.new.remove(key)  # Nothing shows that they are other contents.

    def _displace(self, key: str, *, is_repeated: bool) -> None:
        """Another input that is known has come to its path."""
        results = self.results_of(key)
        if results and results.status == "ok" and results.kind == PROFILE and not is_repeated:
            self.revise(key, results.overwritten())
        else:
            self.remove([key])

    def _drop_departed_processes(self, files: Mapping[str, FoundFile]) -> None:
        """A file with new contents may hold fewer."""
        for key in [key for key in self.entries if process_in(key) and key not in files]:
            if (first := whole_file(key)) not in self.new:
                continue
            if not processes_in(self._storage, files[first], None):
                continue  # It cannot be read, and all its processes keep their results.
            results = self.results_of(key)
            if results and is_another_capture(self._storage, results, files[first].file):
                self.revise(key, results.overwritten())
            else:
                self.remove([key])

    def _drop_superseded(self, new: Sequence[FoundFile]) -> None:
        """A rank records one capture at a time, so a second trace of that moment replaces it."""
        ranks: dict[tuple[str, int], list[InputEntry]] = defaultdict(list)
        for entry in self.entries.values() if new else ():
            if entry.overwritten_at and (rank := rank_of(entry)) is not None:
                ranks[posixpath.dirname(entry.key), rank].append(entry)
        for each in new if ranks else ():
            if (header := header_of(self._storage, each.file)).rank is not None:
                earlier = ranks[posixpath.dirname(each.key), header.rank]
                self.remove(e.key for e in earlier if may_be_simultaneous(stored_header(e), header))

    def _move(self, moves: Sequence[Move[InputEntry]]) -> None:
        """All leave before any arrives, since they may take each other's paths."""
        arrived, forgotten, committed_as = {}, [], {}
        for entry, file, is_certain in moves:
            key = entry.key
            if not entry.overwritten_at:  # If its file is still there, `forget` must know.
                self._copies[printable(file.path)][key] = entry.fingerprint
            if key not in self.entries:
                forgotten.append(_at(self.forgotten.pop(key), file))
                continue
            # The rows that it has are those of its commit, even if newer ones are in flight.
            moved = _at(self._committed.get(key, entry), file).replace(
                output=self._catalog.folder.root
            )
            if key in self._in_flight or not (is_certain and entry.fingerprint):
                moved = moved.replace(fingerprint="")  # So it is read.
            sequence = max(map(self.next_sequence, [key, moved.key]))
            arrived[moved.key] = moved = moved.replace(sequence=sequence)
            del self.entries[key]
            if self._committed_as.pop(key, None):
                self.revised[key], committed_as[moved.key] = moved, key
        self.entries |= arrived
        self._committed_as |= committed_as
        for entry in forgotten:
            self._forget(entry)
        left, taken = {move.entry.key for move in moves}, {*arrived, *(e.key for e in forgotten)}
        for key in left - taken - self.revised.keys():
            self.removals.append(Removal(key=key, sequence=self.next_sequence(key)))
        for key in left | taken:
            self._in_flight.pop(key, None)

    def _forget(self, entry: InputEntry) -> None:
        self.forgotten[entry.key] = entry = entry.replace(sequence=self.next_sequence(entry.key))
        self.removals.append(Removal(key=entry.key, sequence=entry.sequence, forgotten=entry))

    def _is_watched(self, roots: Sequence[str], entry: InputEntry) -> bool:
        """Whether its file is still among the inputs, although `watch` has no news of it."""
        file = self._stat(entry.path) if self._watch and _is_below(roots, entry) else None
        return file is not None and is_unchanged(entry, file)

    def _is_left_behind(self, roots: Sequence[str], entry: InputEntry) -> bool:
        """Whether the job is in a copy of the logs and the output, and its file is not."""
        return entry.output not in (None, self._catalog.folder.root) and not _is_below(roots, entry)

    def _copies_left_alone(self, found: Sequence[FoundFile]) -> Iterator[FileInfo]:
        """Files that `watch` took for new inputs, because it saw them before the original left.

        A move to another disk, or within a bucket, copies first and then deletes.
        """
        departed = (self.entries.get(each.key) for each in found if not each.exists)
        originals = {_plain_name(entry.key): entry for entry in departed if entry}
        for copy in self.entries.values() if originals and self._watch else ():
            original = originals.get(_plain_name(copy.key))
            if original is None or copy.key == original.key or copy.modified < original.modified:
                continue
            is_recent = self._watch and copy.modified > time.time() - self._watch.settle_seconds
            if is_recent and copy.digest in (None, original.digest):
                yield from filter(None, [self._stat(copy.path)])

    def _stat(self, path: str) -> FileInfo | None:
        with suppress(OSError):
            return self._storage.stat(path)
        return None


def new_entry(found: FoundFile, settings: str, sequence: int) -> InputEntry:
    """The entry of a file that is yet to be read, under the names that `found` has."""
    below = found.key.removeprefix(f"{printable(found.root)}/")
    entry = InputEntry(
        key="",
        fingerprint="",
        kind=found.kind,
        run=found.run,
        host=found.host,
        settings=settings,
        sequence=sequence,
        status="rejected" if found.problem else "ok",
        reason=found.problem,
        below_input=None if below == found.key else below,
    )
    return entry.at(found.file).replace(versions=versions_for(entry))


def _at(entry: InputEntry, file: FileInfo) -> InputEntry:
    """The same contents in that file. They came no later than they did."""
    return entry.at(file).replace(modified=entry.modified or file.modified)


def _is_below(roots: Sequence[str], entry: InputEntry) -> bool:
    return any(f"{entry.path}/".startswith(f"{root}/") for root in roots)


def _places(job: Job) -> set[str]:
    """Where an input of an earlier job may be looked for: a bucket may need other credentials."""
    return {"", *map(place_of, (*job.inputs, job.output))}


def _plain_name(path: str) -> str:
    return posixpath.basename(path).removesuffix(".gz")
