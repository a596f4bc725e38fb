"""Knows a file again when it has left one path and appeared at another."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Generic, NamedTuple, TypeVar

from xfleet.readers import digest_of, length_in, likely_length
from xfleet.storage import (
    FileInfo,
    Storage,
    place_of,
    process_in,
    process_path,
    side_by_side,
    whole_file,
)
from xfleet.store import _format_1
from xfleet.store._entries import SourceEntry

E = TypeVar("E", bound=SourceEntry)

_DIGESTS_REMEMBERED = 100_000  # A job plans twice, and `watch` again and again.


class Move(NamedTuple, Generic[E]):
    entry: E
    file: FileInfo
    is_certain: bool  # Whether the contents are known to be the same.


def is_unchanged(entry: SourceEntry, file: FileInfo) -> bool:
    """Whether the file at an entry's path is the one that was read."""
    return entry.fingerprint == file.fingerprint or _format_1.is_same_object(
        entry.fingerprint, file
    )


@lru_cache(_DIGESTS_REMEMBERED)
def _digest(storage: Storage, file: FileInfo) -> str:
    if not (digest := digest_of(storage, file.path, file.size)):
        raise LookupError  # Which is not remembered: it may be readable next time.
    return digest


def digest_at(storage: Storage, file: FileInfo) -> str | None:
    """That of a file's contents. None if it has none, or cannot be read."""
    with suppress(LookupError):
        return _digest(storage, file)
    return None


def twin_of(path: str) -> str:
    """The path that gzip or gunzip would give a file."""
    whole = whole_file(path)
    twin = whole.removesuffix(".gz") if whole.endswith(".gz") else f"{whole}.gz"
    return process_path(twin, process_in(path))


def find_moves(
    storage: Storage,
    arrivals: Sequence[FileInfo],
    known: Collection[E],
    places: Collection[str],
    is_left_behind: Callable[[E], bool] = lambda _: False,
) -> list[Move[E]]:
    """Pairs files that are new at their paths with the entries whose contents they now have.

    Only entries on the local disks or in one of the buckets `places` are looked for. One that
    `is_left_behind` counts as gone from its path.
    """
    by_clue: dict[object, list[E]] = defaultdict(list)
    for entry in known if arrivals else ():
        if not place_of(entry.path) or place_of(entry.path) in places:
            for clue in _clues_of_entry(entry):
                by_clue[clue].append(entry)
    if not by_clue:
        return []
    digest = partial(digest_at, storage)
    near = max(places, default="")

    def has_left(entry: E) -> bool:
        if is_left_behind(entry):
            return True
        try:
            file = storage.stat(entry.path)
        except OSError:
            return False  # We cannot tell.
        if file is None or is_unchanged(entry, file):
            return file is None
        if entry.digest is None:
            return _size_and_time(file.fingerprint) != _size_and_time(entry.fingerprint)
        return digest(file) != entry.digest

    @cache
    def departed(clue: object) -> list[E]:
        verdicts = side_by_side(has_left, by_clue[clue], near)
        return [entry for entry, left in zip(by_clue[clue], verdicts, strict=True) if left]

    def has_candidates(clue: object, file: FileInfo) -> bool:
        others = any(entry.path != file.path for entry in by_clue.get(clue, ()))
        return others and bool(departed(clue))

    clues = side_by_side(lambda file: list(_clues_of_file(storage, file)), arrivals, near)
    suspects = {
        file: promising
        for file, some in zip(arrivals, clues, strict=True)
        if (promising := [clue for clue in some if has_candidates(clue, file)])
    }
    entries = {e.key: e for clue in set().union(*suspects.values()) for e in departed(clue)}
    # Renaming a folder leaves the fingerprints as they were, and then nothing has to be read.
    digests = {(e.fingerprint, process_in(e.path)): e.digest for e in entries.values()}
    needs_digest = {clue for e in entries.values() if e.digest for clue in _clues_of_entry(e)}

    def identities(file: FileInfo) -> list[object]:
        if needs_digest.isdisjoint(suspects[file]):
            return suspects[file]
        known_digest = digests.get((file.fingerprint, process_in(file.path))) or digest(file)
        return [*filter(None, [known_digest]), *suspects[file]]

    files = list(suspects)
    return list(
        _pair(dict(zip(files, side_by_side(identities, files, near), strict=True)), entries)
    )


def _clues_of_entry(entry: SourceEntry) -> Iterator[object]:
    """What a file must have in common with it to be worth a closer look."""
    if entry.digest:
        yield from {length_in(entry.digest), entry.size}
    elif size_and_time := _size_and_time(entry.fingerprint):
        yield size_and_time  # All that format 1 has to go by.
    yield twin_of(entry.path)


def _clues_of_file(storage: Storage, file: FileInfo) -> Iterator[object]:
    yield from {likely_length(storage, file.path, file.size), file.size}
    yield from filter(None, [_size_and_time(file.fingerprint), file.path])


def _size_and_time(fingerprint: str) -> tuple[str, ...]:
    """On a disk, the part of a fingerprint that a move keeps. Empty for no real file."""
    return tuple(fingerprint.split(":")[:2]) if ":" in fingerprint else ()


def _pair(files: Mapping[FileInfo, list[object]], entries: Mapping[str, E]) -> Iterator[Move[E]]:
    """Of several with equal contents, the ones whose paths end most alike belong together."""
    files, entries = dict(files), dict(entries)
    for depth in range(max((file.path.count("/") for file in files), default=0), -1, -1):
        free: dict[object, list[E]] = defaultdict(list)
        for entry in reversed(entries.values()):
            for identity in (
                [entry.digest, twin_of(entry.path)] if entry.digest else _clues_of_entry(entry)
            ):
                free[identity, _ending(entry.path, depth)].append(entry)
        for file, identities in list(files.items()):
            ending = _ending(file.path, depth)
            for identity in identities:
                candidates = free.get((identity, ending), [])
                while candidates and candidates[-1].key not in entries:
                    candidates.pop()
                if candidates and candidates[-1].path != file.path:
                    entry = entries.pop(candidates.pop().key)
                    del files[file]
                    is_certain = identity == entry.digest or entry.fingerprint == file.fingerprint
                    yield Move(entry, file, is_certain)
                    break


def _ending(path: str, depth: int) -> tuple[str, ...]:
    return tuple(path.removesuffix(".gz").split("/")[-depth:]) if depth else ()
