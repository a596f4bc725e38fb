"""Reads an input's bytes, and says what a file is when it is not what it should be."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet
from isal import igzip_lib

from xfleet import _limits
from xfleet._errors import BadInputError
from xfleet._store.storage import Storage
from xfleet.xspace import Profile, decode_profile
from xfleet.xspace._model import Plane

_GZIP = b"\x1f\x8b\x08"
_RIEGELI = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
_LFS = b"version https://git-lfs"
_PEEK = 256
_PEEK_FIRST_ABOVE = 64 * _limits.MIB


class Contents(NamedTuple):
    data: bytes
    damage: str | None


def read_contents(storage: Storage, path: str, size: int) -> Contents:
    """The bytes of a file, decompressed if it is gzipped."""
    if size > _limits.FILE_BYTES:
        raise BadInputError(f"it is over {_limits.FILE_BYTES // _limits.GIB} GiB, the size limit")
    data = _read(storage, path)
    if data.startswith(_LFS):
        raise BadInputError("it is a Git LFS pointer, not the file itself: run `git lfs pull`")
    return _decompress(data) if data.startswith(_GZIP) else Contents(data, None)


def read_profile(storage: Storage, path: str, size: int | None = None, threads: int = 1) -> Profile:
    if size is None:
        size = file.size if (file := storage.stat(path)) else 0
    if _PEEK_FIRST_ABOVE < size <= _limits.FILE_BYTES:
        _refuse_other_formats(path, _read(storage, path, _PEEK))
    data, damage = read_contents(storage, path, size)
    _refuse_other_formats(path, data[:_PEEK])
    profile = decode_profile(data, threads=threads)
    profile.damage = "; ".join(filter(None, [damage, profile.damage])) or None
    if not any(map(_is_plausible, profile.planes)):
        if not profile.planes and any(w.startswith("profiler error") for w in profile.warnings):
            said = "; ".join(w for w in profile.warnings[:3] if w.isprintable())
            raise BadInputError(f"it is another kind of proto, or an XSpace with no planes; {said}")
        raise BadInputError(
            "it is not an XSpace but another kind of proto: pass the *.xplane.pb file"
            if profile.damage is None
            else f"it is not an XSpace, or {profile.damage}"
        )
    return profile


def _read(storage: Storage, path: str, size: int = -1) -> bytes:
    try:
        return storage.read(path, size)
    except OSError as error:  # Only those that are about the file get this far.
        raise BadInputError(f"it cannot be opened: {error.strerror or error}") from None


def _refuse_other_formats(path: str, start: bytes) -> None:
    if path.endswith(".riegeli") or start.startswith(_RIEGELI):
        raise BadInputError("it is in Riegeli format, which xfleet cannot read: save *.xplane.pb")
    if not start:
        raise BadInputError(
            "it is empty (0 bytes), which is what a capture over 2 GB leaves: capture fewer steps"
        )
    if start.startswith((b"{", b"[")):
        raise BadInputError("it is JSON, such as a converted trace: pass the *.xplane.pb file")
    if start[0] < 8:
        raise BadInputError("it is not an XSpace: it is corrupt from byte offset 0")


def _is_plausible(plane: Plane) -> bool:
    """Nearly any proto parses as an XSpace. Its fields then have the wrong wire types."""
    if plane.name.startswith(("/host:", "/device:")):
        return True
    unknown = UnknownFieldSet(plane.header)
    foreign = any(unknown[index].field_number <= 6 for index in range(len(unknown)))
    return not foreign and (len(plane) > 0 or plane.name == "Task Environment")


def _decompress(data: bytes) -> Contents:
    """Measures before it allocates, so that a bomb is refused in constant memory."""
    by_ratio = max(len(data) * _limits.COMPRESSION_RATIO, _limits.RATIO_EXEMPT_BYTES)
    limit = min(by_ratio, _limits.DECOMPRESSED_BYTES)
    size, damage = 0, None
    try:
        for chunk in _inflate(data):
            if (size := size + len(chunk)) > limit:
                raise BadInputError(
                    f"it decompresses to over {limit // _limits.MIB:,} MiB, "
                    "the limit for a file of its size"
                )
    except EOFError:
        damage = f"its gzip stream is cut short at byte offset {len(data)}"
    except igzip_lib.IsalError as error:
        raise BadInputError(f"its gzip stream is corrupt: {error}") from None
    if damage and not size:
        raise BadInputError(damage)
    contents = io.BytesIO()
    with suppress(EOFError):
        contents.writelines(_inflate(data))
    return Contents(contents.getvalue(), damage)


def _inflate(data: bytes) -> Iterator[bytes]:
    """Unlike gzip.open, yields all that comes before a cut."""
    while data.startswith(_GZIP):
        member = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        yield member.decompress(data, _limits.MIB)
        while not member.eof:
            if not (chunk := member.decompress(b"", _limits.MIB)) and not member.eof:
                raise EOFError
            yield chunk
        data = member.unused_data
