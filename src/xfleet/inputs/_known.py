"""The inputs that a folder knows of, as they are once moved files have been followed."""

import posixpath
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from xfleet.inputs._discovery import ABSENT, FoundFile
from xfleet.inputs._input import versions_for
from xfleet.inputs._job import Job
from xfleet.storage import FileInfo, place_of
from xfleet.store import (
    Catalog,
    Entry,
    InputEntry,
    Removal,
    find_moves,
    is_unchanged,
    next_sequence,
    twin_of,
)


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
        removals = catalog.current(Removal).values() if watch else ()
        self._forgotten = {each.key: each.forgotten for each in removals if each.forgotten}
        self.entries = self._committed | self._in_flight
        self.revised: dict[str, InputEntry] = {}
        self.removals: list[Entry] = []
        self._sequence = 0

    def is_in_flight(self, key: str) -> bool:
        return key in self._in_flight

    def has_results(self, key: str) -> bool:
        entry = self.entries.get(key) if key not in self._in_flight else self._committed.get(key)
        return entry is not None and entry.status != "rejected"

    def next_sequence(self, key: str) -> int:
        """Above that of the key's entry, and of everything else that this plan has decided."""
        own = next_sequence(self._catalog.latest.get(key), self.entries.get(key))
        self._sequence = max(own, self._sequence + 1)
        return self._sequence

    def stays_forgotten(self, found: FoundFile) -> bool:
        entry = self._forgotten.get(found.key)
        return entry is not None and (not found.exists or is_unchanged(entry, found.file))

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
        return checked

    def follow_moves(self, found: Sequence[FoundFile], job: Job) -> None:
        """An input that has left its path, and whose contents are at another, is now that one."""
        known = self._forgotten | self.entries
        unchanged = {
            each.key: each.file
            for each in found
            if each.exists and each.key in known and is_unchanged(known[each.key], each.file)
        }
        arrivals = [each.file for each in found if each.exists and each.key not in unchanged]
        arrivals += self._copies_left_alone(found, unchanged)
        sources = [entry for key, entry in known.items() if key not in unchanged]
        moves = find_moves(self._storage, list(dict.fromkeys(arrivals)), sources, _places(job))

        moved = {}
        for entry, file, is_certain in moves:
            sequence = max(map(self.next_sequence, [entry.key, entry.key_at(file.path)]))
            moved[entry.key] = entry.at(file).replace(sequence=sequence)
            if entry.key in self._in_flight or not (is_certain or entry.key in self._forgotten):
                moved[entry.key] = moved[entry.key].replace(fingerprint="")  # So it is read.
        self._move(moved)

    def revise(self, key: str, entry: InputEntry) -> None:
        self.revised[key] = self.entries[entry.key] = entry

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
            self.removals.append(Removal(key=key, sequence=self.next_sequence(key)))
            del self.entries[key]

    def damaged_but_present(self, job: Job, besides: Collection[str]) -> Iterator[InputEntry]:
        """Inputs of earlier jobs that have lost rows, to be read as they were then."""
        places = _places(job)
        for key, entry in self.entries.items():
            is_wanted = entry.lost and key not in besides and place_of(entry.path) in places
            if is_wanted and (file := self._stat(entry.path)):
                found = FoundFile(file, entry.kind, entry.run, entry.host)
                again = new_entry(found, entry.settings, self.next_sequence(key))
                yield again.replace(tags=entry.tags)

    def _move(self, moved: Mapping[str, InputEntry]) -> None:
        taken = {entry.key for entry in moved.values()}
        was_forgotten = {key for key in moved if key not in self.entries}
        for key in moved:
            self.entries.pop(key, None)
            self._forgotten.pop(key, None)
        for key, entry in moved.items():
            if key in was_forgotten:
                self._forgotten[entry.key] = entry
                self.removals.append(
                    Removal(key=entry.key, sequence=entry.sequence, forgotten=entry)
                )
            elif key in self._committed:
                # The rows that it has are those of its commit, even if newer ones are in flight.
                file = FileInfo(entry.path, entry.size, entry.modified, entry.fingerprint)
                self.revise(key, self._committed[key].at(file).replace(sequence=entry.sequence))
            else:
                self.entries[entry.key] = entry
            if key not in self.revised and key not in taken:
                self.removals.append(Removal(key=key, sequence=entry.sequence))
        for key in moved.keys() | taken:
            self._in_flight.pop(key, None)

    def _copies_left_alone(
        self, found: Sequence[FoundFile], unchanged: Mapping[str, FileInfo]
    ) -> Iterator[FileInfo]:
        """Files that were taken for copies, because they were seen before the original left.

        gzip, and a move to another disk or within a bucket, copy first and then delete.
        """
        if not self._watch:
            twins = self.entries.keys() - {each.key for each in found if each.exists}
            yield from (file for key, file in unchanged.items() if twin_of(key) in twins)
            return
        departed = (self.entries.get(each.key) for each in found if not each.exists)
        originals = {_plain_name(entry.key): entry for entry in departed if entry}
        since = time.time() - self._watch.settle_seconds
        for copy in self.entries.values() if originals else ():
            original = originals.get(_plain_name(copy.key))
            if original is None or copy.sequence <= original.sequence:
                continue
            is_recent = copy.modified > since and copy.digest in (None, original.digest)
            if is_recent or copy.key == twin_of(original.key):
                yield from filter(None, [self._stat(copy.path)])

    def _stat(self, path: str) -> FileInfo | None:
        with suppress(OSError):
            return self._storage.stat(path)
        return None


def new_entry(found: FoundFile, settings: str, sequence: int) -> InputEntry:
    """The entry of a file that is yet to be read, under the names that `found` has."""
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
    )
    return entry.at(found.file).replace(versions=versions_for(entry))


def _places(job: Job) -> set[str]:
    """Where an input of an earlier job may be looked for: a bucket may need other credentials."""
    return {"", *map(place_of, (*job.inputs, job.output))}


def _plain_name(path: str) -> str:
    return posixpath.basename(path).removesuffix(".gz")
