"""The bytes of an input, whether it is gzipped or not."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import xxhash
from isal import igzip_lib

from xfleet import BadInputError, limits
from xfleet.storage import Storage

_GZIP = b"\x1f\x8b\x08"
_LFS = b"version https://git-lfs"
_READ_AT_A_TIME = 16 * limits.MIB


class UnreadableInputError(BadInputError):
    """The file could not be opened, which says nothing of what is in it."""


class Contents(NamedTuple):
    data: bytes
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


def read_contents(storage: Storage, path: str, size: int | None = None) -> Contents:
    """The bytes of a file, decompressed if it is gzipped. Its `size` saves a look at it."""
    _refuse_if_too_large(size_of(storage, path) if size is None else size)
    data = read_input(storage, path)
    refuse_pointer(data)
    return Contents(*_decompress(data)) if data.startswith(_GZIP) else Contents(data, None)


def refuse_pointer(start: bytes) -> None:
    if start.startswith(_LFS):
        raise BadInputError("it is a Git LFS pointer, not the file itself: run `git lfs pull`")


def read_input(storage: Storage, path: str, size: int | None = None, start: int = 0) -> bytes:
    try:
        return storage.read(path, size, start=start)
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
        self.digest = f"{length}:{hashed.hexdigest()}" if length else None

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


def head_of(storage: Storage, path: str, size: int) -> bytes:
    """Up to that much of the start of a file's contents."""
    head = read_input(storage, path, size)
    with suppress(EOFError, igzip_lib.IsalError):
        return next(_inflate(head), head)[:size]
    return b""


def digest_of(storage: Storage, path: str, size: int) -> str | None:
    """That of the file's `Contents`, or None if it cannot be read."""
    with suppress(BadInputError):
        deque(stream := Stream(storage, path, size), maxlen=0)
        return stream.digest
    return None


def likely_length(storage: Storage, path: str, size: int) -> int:
    """The length of a file's contents modulo 2^32, from at most four of its bytes."""
    if path.endswith(".gz") and size >= 4:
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
    except igzip_lib.IsalError as error:
        raise BadInputError(f"its gzip stream is corrupt: {error}") from None
    if damage and not size:
        raise BadInputError(damage)
    return damage


def _inflate(data: bytes) -> Iterator[bytes]:
    """Unlike gzip.open, yields all that comes before a cut."""
    while data.startswith(_GZIP):
        member = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        yield member.decompress(data, limits.MIB)
        while not member.eof:
            if not (chunk := member.decompress(b"", limits.MIB)) and not member.eof:
                raise EOFError
            yield chunk
        data = member.unused_data
