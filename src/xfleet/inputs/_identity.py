"""Works out which input each file holds. An input is its contents, wherever they are.

A file is hashed only if it has changed, or if its name and its length could be another's.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from xfleet.inputs._discovery import FoundFile
from xfleet.inputs._file_names import host_in, rank_folder_of, unnumbered
from xfleet.inputs._input import PROFILE
from xfleet.inputs._members import header_of, is_another_capture, rank_of
from xfleet.readers import is_named_json, length_in, likely_length, without_copy_marks
from xfleet.storage import FileInfo, Storage, printable, process_in, process_path, side_by_side
from xfleet.store import InputEntry, Move, digest_at, find_moves, is_unchanged, twin_of


class Identities(NamedTuple):
    """Files go by their keys. One that is in none of these has contents that are new."""

    same: set[str]
    """They hold the inputs of their own entries."""
    unreadable: set[str]
    """They have changed in some way, and cannot be opened."""
    copies: dict[str, str]
    """The key of the file that each repeats, under the same run and host."""
    moves: list[Move[InputEntry]]


def identify(
    storage: Storage,
    files: Mapping[str, FoundFile],
    known: Mapping[str, InputEntry],
    places: Collection[str],
    *,
    is_in_use: Callable[[InputEntry], bool],
    is_left_behind: Callable[[InputEntry], bool],
    suspects: Iterable[FileInfo] = (),
) -> Identities:
    """Compares files with entries, both by key. It looks only on disks and in the buckets `places`.

    An entry follows a copy of its file, unless that file is among `files` or `is_in_use`. One
    that `is_left_behind` follows its contents to another run's folder too.
    `suspects` are files that an entry may have moved to, though they have entries of their own.
    """
    same = {key for key in files.keys() & known if is_unchanged(known[key], files[key].file)}
    changed = sorted(files.keys() & known.keys() - same)
    verdicts = side_by_side(
        lambda key: _still_holds(storage, files[key].file, known[key]), changed, max(places)
    )
    unreadable = {key for key, verdict in zip(changed, verdicts, strict=True) if verdict is None}
    same.update(key for key, verdict in zip(changed, verdicts, strict=True) if verdict)
    staying = same | unreadable

    readable = {key: each for key, each in files.items() if key not in unreadable}
    copies: dict[str, str] = {}
    moves: dict[str, Move[InputEntry]] = {}
    for key, original in find_copies(storage, readable, known, same).items():
        entry = original.entry
        if entry and entry.key in moves:
            copies[key] = printable(moves[entry.key].file.path)
        elif entry and entry.key not in staying and not is_in_use(entry):
            moves[entry.key] = Move(entry, files[key].file, is_certain=True)
        else:
            copies[key] = original.key

    settled = {*staying, *copies, *(printable(move.file.path) for move in moves.values())}
    arrivals = [*(each.file for key, each in files.items() if key not in settled), *suspects]
    left = [entry for key, entry in known.items() if key not in staying and key not in moves]
    for move in find_moves(storage, list(dict.fromkeys(arrivals)), left, places, is_left_behind):
        if move.is_certain or not is_another_capture(storage, move.entry, move.file):
            moves[move.entry.key] = move
    return Identities(same, unreadable, copies, list(moves.values()))


def originals_of(
    storage: Storage, files: Mapping[str, FileInfo], known: Iterable[InputEntry]
) -> dict[str, InputEntry | None]:
    """For each of some files, an entry anywhere that has the same contents."""
    by_digest = {entry.digest: entry for entry in known if entry.digest}
    lengths = set(map(length_in, by_digest))

    def original_of(file: FileInfo) -> InputEntry | None:
        has_length = lengths and likely_length(storage, file.path, file.size) in lengths
        return by_digest.get(digest_at(storage, file) or "") if has_length else None

    originals = side_by_side(original_of, list(files.values()), max(files, default=""))
    return dict(zip(files, originals, strict=True))


def _still_holds(storage: Storage, file: FileInfo, entry: InputEntry) -> bool | None:
    """None if the file cannot be opened."""
    try:
        storage.read(file.path, min(file.size, 1))
    except OSError:
        return None
    if not entry.digest:
        return False
    length = length_in(entry.digest)
    may = file.size == entry.size or likely_length(storage, file.path, file.size) == length
    return may and digest_at(storage, file) == entry.digest


class Candidate(NamedTuple):
    """An entry, or a file that has none, which another may repeat."""

    key: str
    run: str
    who: str
    length: int | None  # Of its contents.
    entry: InputEntry | None
    file: FileInfo | None

    @property
    def seniority(self) -> tuple[bool, int, int, int, str]:
        """Of several that are the same, the lowest stays: `run` before `run~2`."""
        host = self.entry.host if self.entry else None
        return self.entry is None, len(self.run), len(host or ""), len(self.key), self.key

    def digest(self, storage: Storage) -> str | None:
        if self.entry and self.entry.digest:
            return self.entry.digest
        return digest_at(storage, self.file) if self.file else None


def find_copies(
    storage: Storage,
    files: Mapping[str, FoundFile],
    known: Mapping[str, InputEntry],
    same: Collection[str],
) -> dict[str, Candidate]:
    """The original of each file that is a copy. The files `same` hold their entries' inputs."""
    originals: dict[object, list[Candidate]] = defaultdict(list)

    def clues(each: Candidate, run: str) -> list[object]:
        """A copy has one in common with its original. A gzip's length may not be known."""
        folder = posixpath.basename(posixpath.dirname(each.key))
        return [(each.who, each.length, folder), (each.who, each.length, run), each.key]

    def keep(each: Candidate) -> None:
        for clue in clues(each, each.run):
            originals[clue].append(each)

    folders = set(map(posixpath.dirname, files))
    names = {*map(posixpath.basename, folders), *(each.run for each in files.values())}
    for key, entry in known.items():
        folder = posixpath.dirname(key)
        if key not in same and (entry.run in names or posixpath.basename(folder) in names):
            keep(_of_entry(storage, entry, may_look=folder in folders))

    arrivals = [each for key, each in files.items() if key not in same]
    candidates = side_by_side(partial(_of_file, storage), arrivals, max(files, default=""))
    candidates += (_of_entry(storage, known[key], may_look=True) for key in same)
    copies = {}
    for each in sorted(candidates, key=lambda each: each.seniority):
        found = files[each.key]
        others = (o for c in (*clues(each, found.run), twin_of(each.key)) for o in originals[c])
        if original := next((o for o in others if _repeats(storage, found, each, o)), None):
            copies[each.key] = original
        else:
            keep(each)
    return copies


def _repeats(storage: Storage, found: FoundFile, one: Candidate, other: Candidate) -> bool:
    if other.key == one.key or other.seniority > one.seniority:
        return False
    if one.entry and unnumbered(one.run) != unnumbered(other.run):
        return False
    if other.entry and other.entry.copies.get(one.key) == found.file.fingerprint:
        return True
    digest = one.digest(storage) if _is_in_the_place_of(found, other) else None
    return digest is not None and digest == other.digest(storage)


def _is_in_the_place_of(found: FoundFile, other: Candidate) -> bool:
    """In its folder, in the folder of its run's name, or in its folder of a copy of the input."""
    ours, theirs = posixpath.dirname(found.key), posixpath.dirname(other.key)
    if ours == theirs or (found.run == other.run and not rank_folder_of(found.key)):
        return True
    below = ours.removeprefix(found.root) or f"/{posixpath.basename(ours)}"
    return theirs.endswith(below) and not theirs.startswith(f"{found.root}/")


def _of_file(storage: Storage, found: FoundFile) -> Candidate:
    file, is_trace = found.file, found.kind == PROFILE and is_named_json(found.key)
    who = _who(found.key, header_of(storage, file).rank if is_trace else None)
    length = likely_length(storage, file.path, file.size)
    return Candidate(found.key, found.run, who, length, None, file)


def _of_entry(storage: Storage, entry: InputEntry, *, may_look: bool) -> Candidate:
    """One that is still being read has no digest, so its file stands for it."""
    file, length = None, length_in(entry.digest) if entry.digest else None
    if length is None and may_look:
        with suppress(OSError):
            if (there := storage.stat(entry.path)) and is_unchanged(entry, there):
                file, length = there, likely_length(storage, there.path, there.size)
    who = _who(entry.overwritten_at or entry.key, rank_of(entry))
    return Candidate(entry.key, entry.run, who, length, entry, file)


def _who(path: str, rank: int | None) -> str:
    name = without_copy_marks(host_in(path)).removesuffix(".gz") if rank is None else f"rank-{rank}"
    name = process_path(name, process_in(path))
    return f"{ranked.rank}/{name}" if (ranked := rank_folder_of(path)) else name
