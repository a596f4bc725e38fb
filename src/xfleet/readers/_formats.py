"""The formats of profile: how to know each, and how to read it."""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from xfleet import BadInputError, limits
from xfleet.readers._archives import why_packed
from xfleet.readers._contents import (
    Pieces,
    Stream,
    digest_of,
    head_of,
    refuse_pointer,
    size_of,
    view_contents,
)
from xfleet.readers._jax_json import read_jax_json
from xfleet.readers._json_heads import HEAD_BYTES, is_all_header, is_json, is_utf16, writer_of
from xfleet.readers._kineto import read_kineto
from xfleet.readers._nsight import read_nsight
from xfleet.readers._nsight_tables import Export
from xfleet.readers._riegeli import SIGNATURE, read_riegeli
from xfleet.readers._sqlite import SIGNATURE as SQLITE
from xfleet.readers._sqlite import opened
from xfleet.readers._xspace import read_xspace
from xfleet.storage import Storage, absolute, printable, process_in, whole_file
from xfleet.xspace import Profile

_PEEK_FIRST_ABOVE = 64 * limits.MIB
# Browsers and file managers mark a second file of one name just before its last dot.
_COPY_MARK = r"(?: ?\(\d+\)| \d+|(?: -)? copy(?: \d+| \(\d+\))?| \((?:another )?copy\))"
_ENDINGS = re.compile(
    rf"(?:\.(?:xplane|pb|riegeli|pt|trace|json|sqlite3?|db|nsys-rep|qdrep|gz){_COPY_MARK}?(?:-\d+-of-\d+)?)+\Z",
    re.IGNORECASE,
)
_OF_ANOTHER_FORMAT = re.compile(r"\.(pb|riegeli|json)(-\d+-of-\d+)?(\.gz)?\Z")
_NSIGHT_REPORT = re.compile(rb"NVIDIA Tegra Profiler Report")


class Reader(NamedTuple):
    recognises: Callable[[bytes], bool]
    """Given the start of the contents."""
    read: Callable[[Pieces, int], Profile]
    """Given the contents in pieces, and how many threads it may use."""


def _is_riegeli(head: bytes) -> bool:
    return SIGNATURE.startswith(head[: len(SIGNATURE)])


def plain_name(path: str) -> str:
    """The path with the endings that its profiler gave it: `W.XPLANE (1).PB` is `W.xplane.pb`."""
    return _ENDINGS.sub(lambda endings: without_copy_marks(endings[0]).lower(), path)


def without_copy_marks(name: str) -> str:
    return re.sub(rf"{_COPY_MARK}(?=\.|\Z)", "", name, flags=re.IGNORECASE)


def is_named_json(path: str) -> bool:
    return plain_name(path).endswith((".json", ".json.gz"))


def is_named_export(path: str) -> bool:
    """Whether it has the ending that Nsight Systems gives every SQLite export."""
    return plain_name(whole_file(path)).endswith((".sqlite", ".sqlite.gz"))


def may_be_an_export(path: str) -> bool:
    """Whether its name leaves open that it is Nsight Systems' SQLite export."""
    return not _OF_ANOTHER_FORMAT.search(plain_name(whole_file(path)))


def _whole(read: Callable[[memoryview, int], Profile]) -> Callable[[Pieces, int], Profile]:
    def read_whole(pieces: Pieces, threads: int) -> Profile:
        first, *rest = pieces
        return read(memoryview(b"".join([first, *rest]) if rest else first), threads)

    return read_whole


# To add a format, list its reader here and its file names in `inputs/_file_names.py`.
READERS = [
    Reader(_is_riegeli, _whole(read_riegeli)),
    Reader(lambda head: writer_of(head) == "kineto", read_kineto),
    Reader(lambda head: writer_of(head) == "jax", read_jax_json),
    Reader(lambda head: head[0] >= 8 and not is_json(head), _whole(read_xspace)),
]


class ProfileFile:
    def __init__(self, storage: Storage, path: str, size: int) -> None:
        self._storage, self._path, self._size = storage, path, size
        self.digest: str | None = None
        """Once it has been read, even if it was no profile."""

    def read(self, threads: int = 1, *, every_process: bool = False) -> Profile:
        """Raises BadInputError if it is no profile. Of several processes, its path says which."""
        if is_named_json(self._path):
            return self._read_in_pieces(threads)
        may_be_database = may_be_an_export(self._path)
        if may_be_database or _PEEK_FIRST_ABOVE < self._size <= limits.FILE_BYTES:
            head = head_of(self._storage, self._path, HEAD_BYTES)
            if may_be_database and head.startswith(SQLITE):
                process = process_in(self._path)
                return self._read_export(process or (None if every_process else 0), threads)
            _reader_for(self._path, head)
        contents = view_contents(self._storage, self._path, self._size)
        head = bytes(contents.data[:HEAD_BYTES])
        self.digest, reader = contents.digest, _reader_for(self._path, head)
        return _with_damage(lambda: reader.read([contents.data], threads), lambda: contents.damage)

    def _read_export(self, process: int | None, threads: int) -> Profile:
        """A database is queried where it lies, and not read from end to end."""
        stream = Stream(self._storage, self._path, self._size)
        try:
            with opened(self._storage, self._path, stream) as database:
                return read_nsight(Export(database), process, threads)
        finally:
            self.digest = stream.digest or digest_of(self._storage, self._path, self._size)

    def _read_in_pieces(self, threads: int) -> Profile:
        """JSON is many times the size of its events, so it is never held whole."""
        pieces: Iterator[bytes] = iter(stream := Stream(self._storage, self._path, self._size))
        first = next(pieces, b"")
        while len(first) < limits.JSON_VALUE_BYTES and is_all_header(first):
            if not (more := b"".join(islice(pieces, 1 + len(first) // limits.MIB))):
                break
            first += more
        reader = _reader_for(self._path, first)
        profile = _with_damage(
            lambda: reader.read(chain([first], pieces), threads), lambda: stream.damage
        )
        self.digest = stream.digest
        return profile


def read_profile(path: str | os.PathLike[str], flags: Sequence[str] = ()) -> Profile:
    """Reads one profile, in any format that the job reads.

    The formats are XSpace, Riegeli, PyTorch's JSON, JAX's JSON and Nsight Systems' SQLite export,
    each gzipped or not. Of an export, it has the planes of every process, or of the one that the
    path ends in, as in `report.sqlite#process1`.

    Args:
        path: A local path, or a `gs://` or `s3://` URL.
        flags: How to reach a bucket, such as `["--s3_endpoint_url=..."]`.

    Returns:
        The profile. If only part of the file could be read, its `damage` says why.

    Raises:
        BadInputError: The file is missing, cannot be opened, or is not a profile.
        StorageError: The disk or bucket kept failing.
        UsageError: A bucket flag is malformed.
    """
    storage, location = Storage.from_flags(flags), absolute(path)
    try:
        if file := storage.stat(location):
            return ProfileFile(storage, location, file.size).read(every_process=True)
        is_folder = storage.is_folder(location)
        reason = "it is a folder: pass one profile in it" if is_folder else "there is no such file"
    except BadInputError as error:
        reason = str(error)
    except OSError as error:
        reason = error.strerror or str(error)
    raise BadInputError(f"cannot read {printable(os.fspath(path))}: {reason}")


def read_profile_from(storage: Storage, path: str) -> Profile:
    """Raises BadInputError if there is no profile at that path."""
    return ProfileFile(storage, path, size_of(storage, path)).read()


def _with_damage(read: Callable[[], Profile], outer: Callable[[], str | None]) -> Profile:
    try:
        profile = read()
    except BadInputError as error:
        if type(error) is BadInputError and outer():
            raise BadInputError(f"{outer()}; {error}") from None
        raise
    profile.damage = "; ".join(filter(None, [outer(), profile.damage])) or None
    return profile


def _reader_for(path: str, head: bytes) -> Reader:
    refuse_pointer(head)
    name = plain_name(whole_file(path))
    if name.endswith((".nsys-rep", ".qdrep")) or _NSIGHT_REPORT.match(head):
        report = re.sub("^-", "./-", posixpath.basename(path))  # Or it would be a flag.
        command = f"nsys export --type sqlite {shlex.quote(report)}"
        raise BadInputError(f"it is a report of Nsight Systems: export it with `{command}`")
    if not head:
        cause = ", as happens when a capture is over 2 GB: capture fewer steps"
        is_xspace = not (is_named_json(path) or is_named_export(path))
        raise BadInputError(f"it is empty (0 bytes){cause if is_xspace else ''}")
    if head.startswith(SQLITE):
        raise BadInputError("it is an SQLite database: if Nsight exported it, name it *.sqlite")
    if reason := why_packed(head):
        raise BadInputError(reason)
    if is_utf16(head):
        raise BadInputError("it is text in UTF-16: save it as UTF-8")
    if is_named_export(path):
        raise BadInputError("it is not an SQLite database: it is corrupt from byte offset 0")
    if name.endswith(".riegeli") and not _is_riegeli(head):
        raise BadInputError("it is not in Riegeli format: it is corrupt from byte offset 0")
    if is_named_json(path) and not is_json(head):
        raise BadInputError('it is not a JSON trace: it does not begin with "{"')
    for reader in READERS:
        if reader.recognises(head):
            return reader
    if writer_of(head) == "xfleet":
        raise BadInputError("it is JSON that xfleet wrote: pass the profile that it was made from")
    if is_json(head):
        raise BadInputError("it is JSON, but not a trace of PyTorch's or JAX's")
    raise BadInputError("it is not an XSpace: it is corrupt from byte offset 0")
