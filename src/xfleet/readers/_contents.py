"""The bytes of an input, whether it is gzipped or not."""

import gzip
import io
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import xxhash
from isal import igzip, isal_zlib

from xfleet import BadInputError, limits
from xfleet.storage import Storage, process_in, process_path, whole_file

Data = TypeVar("Data", bound=bytes | memoryview)
Pieces = Iterable[bytes | memoryview]

_GZIP = b"\x1f\x8b\x08"
_LFS = b"version https://git-lfs"
_READ_AT_A_TIME = 16 * limits.MIB
_CORRUPT_GZIP = (gzip.BadGzipFile, isal_zlib.error, zlib.error)
# What a file from `open_contents` may raise.
READ_ERRORS = (BadInputError, EOFError, *_CORRUPT_GZIP)


class UnreadableInputError(BadInputError):
    """The file could not be opened, which says nothing of what is in it."""


class Contents(NamedTuple, Generic[Data]):
    data: Data
    damage: str | None

    @property
    def digest(self) -> str | None:
        """Tells this content from any other, wherever it is. An empty file has none."""
        return f"{len(self.data)}:{xxhash.xxh3_128_hexdigest(self.data)}" if self.data else None


def size_of(storage: Storage, path: str) -> int:
    """0 if there is no telling. Reading the file then says why."""
    with suppress(OSError):
        return file.size if (file := storage.stat(path)) else 0
    return 0


def read_contents(storage: Storage, path: str, size: int | None = None) -> Contents[bytes]:
    """The bytes of a file, decompressed if it is gzipped. Its `size` saves a look at it."""
    _refuse_if_too_large(size_of(storage, path) if size is None else size)
    return _contents_of(read_input(storage, path))


def view_contents(storage: Storage, path: str, size: int) -> Contents[bytes | memoryview]:
    """The same, but quicker for a large file."""
    _refuse_if_too_large(size)
    with _opening():
        data = storage.view(path, size)
    return _contents_of(data)


def _contents_of(data: Data) -> Contents[Data | bytes]:
    refuse_pointer(head := bytes(data[: len(_LFS)]))
    return Contents(*_decompress(bytes(data))) if head.startswith(_GZIP) else Contents(data, None)


def refuse_pointer(start: bytes) -> None:
    if start.startswith(_LFS):
        raise BadInputError("it is a Git LFS pointer, not the file itself: run `git lfs pull`")


def read_input(storage: Storage, path: str, size: int | None = None, start: int = 0) -> bytes:
    with _opening():
        return storage.read(path, size, start=start)


@contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # Only those that are about the file get this far.
        raise UnreadableInputError(f"it cannot be opened: {error.strerror or error}") from error


class Stream:
    """The contents of a file, a piece at a time. The rest is known after the last."""

    def __init__(self, storage: Storage, path: str, size: int) -> None:
        _refuse_if_too_large(size)
        self._storage, self._path, self._size = storage, path, size
        self.digest: str | None = None
        self.damage: str | None = None

    def __iter__(self) -> Iterator[bytes]:
        hashed, length = xxhash.xxh3_128(), 0
        for piece in self._pieces():
            hashed.update(piece)
            length += len(piece)
            yield piece
        digest = process_path(f"{length}:{hashed.hexdigest()}", process_in(self._path))
        self.digest = digest if length else None

    def _pieces(self) -> Iterator[bytes]:
        piece, start = read_input(self._storage, self._path, _READ_AT_A_TIME), 0
        if piece.startswith(_GZIP):
            whole = piece if len(piece) < _READ_AT_A_TIME else read_input(self._storage, self._path)
            self.damage = _measure(whole)
            with suppress(EOFError):
                yield from _inflate(whole)
            return
        while piece:
            yield from (piece[at : at + limits.MIB] for at in range(0, len(piece), limits.MIB))
            if len(piece) < _READ_AT_A_TIME:
                return
            start += len(piece)
            piece = read_input(self._storage, self._path, _READ_AT_A_TIME, start)


class _InputFile(io.RawIOBase):
    """Fetches only the ranges that are read."""

    def __init__(self, storage: Storage, path: str, size: int) -> None:
        self._storage, self._path, self._size, self._position = storage, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position)
        data = read_input(self._storage, self._path, size, self._position) if size > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def open_contents(storage: Storage, path: str, size: int) -> "io.BufferedReader[io.RawIOBase]":
    """For looking at a few places in a file. Under gzip, only a seek forwards is quick."""
    _refuse_if_too_large(size)
    raw: io.RawIOBase = _InputFile(storage, path, size)
    file = io.BufferedReader(raw, 1 << 16)
    return igzip.open(file) if file.peek().startswith(_GZIP) else file


def head_of(storage: Storage, path: str, size: int) -> bytes:
    """Up to that much of the start of a file's contents."""
    if not (data := read_input(storage, path, size)).startswith(_GZIP):
        return data
    head = bytearray()
    with suppress(EOFError, *_CORRUPT_GZIP):
        for piece in _inflate(data, size):
            head += piece
            if len(head) >= size:
                break
    return bytes(head[:size])


def tail_of(storage: Storage, path: str, size: int, length: int) -> bytes:
    """At least the last `length` bytes of a file's contents. Under gzip, that reads all of it."""
    if not read_input(storage, path, len(_GZIP)).startswith(_GZIP):
        return read_input(storage, path, length, max(size - length, 0))
    return b"".join(deque(Stream(storage, path, size), maxlen=length // limits.MIB + 2))


def digest_of(storage: Storage, path: str, size: int) -> str | None:
    """That of the file's `Contents`, or None if it cannot be read."""
    with suppress(BadInputError):
        deque(stream := Stream(storage, path, size), maxlen=0)
        return stream.digest
    return None


def likely_length(storage: Storage, path: str, size: int) -> int:
    """The length of a file's contents modulo 2^32, from at most four of its bytes."""
    if ".gz" in whole_file(path)[-16:].lower() and size >= 4:
        with suppress(BadInputError):
            return int.from_bytes(read_input(storage, path, 4, size - 4), "little")
    return size % (1 << 32)


def length_in(digest: str) -> int:
    """What `likely_length` gives for a file with that digest."""
    return int(digest.partition(":")[0]) % (1 << 32)


def decompression_limit(size: int) -> int:
    by_ratio = max(size * limits.COMPRESSION_RATIO, limits.RATIO_EXEMPT_BYTES)
    return min(by_ratio, limits.DECOMPRESSED_BYTES)


def refuse_over(size: int, limit: int) -> None:
    if size > limit:
        raise BadInputError(
            f"it decompresses to over {limit // limits.MIB:,} MiB, the limit for a file of its size"
        )


def _refuse_if_too_large(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise BadInputError(f"it is over {limits.FILE_BYTES // limits.GIB} GiB, the size limit")


def _decompress(data: bytes) -> tuple[bytes, str | None]:
    damage, contents = _measure(data), io.BytesIO()
    with suppress(EOFError):
        contents.writelines(_inflate(data))
    return contents.getvalue(), damage


def _measure(data: bytes) -> str | None:
    """Before anything is kept, so that a bomb is refused in constant memory. Returns the damage."""
    limit, size, damage = decompression_limit(len(data)), 0, None
    try:
        for chunk in _inflate(data):
            refuse_over(size := size + len(chunk), limit)
    except EOFError:
        damage = f"its gzip stream is cut short at byte offset {len(data)}"
    except _CORRUPT_GZIP as error:
        raise BadInputError(f"its gzip stream is corrupt: {error}") from None
    if damage and not size:
        raise BadInputError(damage)
    return damage


def _inflate(data: bytes, at_a_time: int = limits.MIB) -> Iterator[bytes]:
    """Yields all that comes before a cut, and then raises EOFError. Padding is passed over."""
    file, done = igzip.open(io.BytesIO(data)), 0
    with suppress(EOFError, gzip.BadGzipFile):
        while piece := file.read1(at_a_time):
            done += len(piece)
            yield piece
        return
    # isal drops what it has inflated in a read that fails. Python's slower reader does not.
    with gzip.open(io.BytesIO(data)) as again:
        again.seek(done)
        try:
            yield from iter(partial(again.read1, at_a_time), b"")
        except gzip.BadGzipFile as error:
            if "Not a gzipped file" not in str(error):
                raise
