"""Archives, which xfleet does not read: what each is, and what it holds."""

import bz2
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any, NamedTuple

import pyarrow as pa

from xfleet import limits
from xfleet.readers._contents import READ_ERRORS, open_contents
from xfleet.storage import Storage

_ZIP, _TAR = "a zip archive", "a tar archive"
_SIGNATURES = {
    _ZIP: re.compile(rb"PK(\x03\x04|\x05\x06)"),
    _TAR: re.compile(rb".{257}ustar(\x0000|  \x00)", re.DOTALL),
    "compressed with Zstandard": re.compile(rb"\x28\xb5\x2f\xfd"),
    "compressed with xz": re.compile(rb"\xfd7zXZ\x00"),
    "compressed with bzip2": re.compile(rb"BZh[1-9]1AY&SY"),
    "a 7z archive": re.compile(rb"7z\xbc\xaf\x27\x1c"),
    "a RAR archive": re.compile(rb"Rar!\x1a\x07"),
}
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "compressed with Zstandard": lambda file: pa.CompressedInputStream(file, "zstd"),
    "compressed with xz": lzma.open,
    "compressed with bzip2": bz2.open,
}
_FAULTS = (OSError, ValueError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
# A log folder may also hold data sets and checkpoints, and a tar has no list of its files.
_MOST_MEMBERS = 1000
_MOST_TAR_BYTES = 32 * limits.MIB


def why_packed(head: bytes) -> str | None:
    """What to tell the user, if those are the first bytes of an archive."""
    kind = _kind(head)
    return kind and f"it is {kind}: unpack it, and pass the unpacked files"


class Listing(NamedTuple):
    reason: str | None
    """As from `why_packed`."""
    members: dict[str, int]
    """The sizes of its first files, by name."""
    is_whole: bool


def look_into(storage: Storage, path: str, size: int) -> Listing:
    """What a file holds, as far as that is quick to find out."""
    reason, members, is_whole = None, {}, False
    with suppress(*READ_ERRORS, *_FAULTS), open_contents(storage, path, size) as file:
        reason = why_packed(head := file.read(512))
        file.seek(0)
        for name, length in islice(_members(file, _kind(head)), _MOST_MEMBERS):
            members[name] = length
        is_whole = 0 < len(members) < _MOST_MEMBERS
    return Listing(reason, members, is_whole)


def _kind(head: bytes) -> str | None:
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(head)), None)


def _members(file: IO[bytes], kind: str | None) -> Iterator[tuple[str, int]]:
    if kind == _ZIP:
        yield from ((each.filename, each.file_size) for each in zipfile.ZipFile(file).infolist())
    elif kind == _TAR or kind in _DECOMPRESSORS:
        stream = _DECOMPRESSORS[kind](file) if kind in _DECOMPRESSORS else file
        with tarfile.open(fileobj=stream, mode="r|", bufsize=io.DEFAULT_BUFFER_SIZE) as tar:
            for member in tar:
                if member.isfile():
                    yield member.name, member.size
                if member.offset_data + member.size > _MOST_TAR_BYTES:
                    raise ValueError("the rest is too far in")
