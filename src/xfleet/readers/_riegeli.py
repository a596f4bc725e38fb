"""Reads `*.xplane.riegeli`, in which each record is a slice of one capture."""

import struct
from collections.abc import Iterator

import pyarrow as pa

from xfleet import BadInputError
from xfleet.readers._contents import decompression_limit, refuse_over
from xfleet.readers._highway import riegeli_hash
from xfleet.xspace import JoinedSpace, Profile, decode_profile

SIGNATURE = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
_BLOCK, _BLOCK_HEADER = 1 << 16, 24
# Its own hash, the size and hash of the data, a type with a count of records, and their size.
_CHUNK_HEADER = struct.Struct("<QQQQQ")
_CODECS = {ord("b"): "brotli", ord("z"): "zstd"}


class _DamageError(Exception):
    """What is wrong with one chunk."""


def read_riegeli(data: bytes | memoryview, threads: int = 1) -> Profile:
    """A damaged chunk is passed over. Raises BadInputError if no record is whole."""
    space, damage, records = JoinedSpace(), [], 0
    limit, decoded = decompression_limit(len(data)), 0
    for offset, chunk in _chunks(data):
        try:
            if isinstance(chunk, _DamageError):
                raise chunk
            for record in _records(*chunk, room=limit - decoded):
                decoded += len(record)
                if not space.add(record):
                    raise _DamageError("has a record that is not an XSpace")
                records += 1
        except _DamageError as error:
            damage.append(f"the Riegeli chunk at byte offset {offset} {error}")
    if not records:
        raise BadInputError(
            f"{damage[0]}, and no record is whole"
            if damage
            else "it is Riegeli, but has no records"
        )
    profile = decode_profile(space.serialized(), threads=threads)
    profile.damage = "; ".join(filter(None, [*damage[:3], profile.damage])) or None
    return profile


def _chunks(
    file: bytes | memoryview,
) -> Iterator[tuple[int, tuple[memoryview, int] | _DamageError]]:
    """Those that hold records: where each is in the file, and its data and number of records."""
    whole, payload = memoryview(file), _BLOCK - _BLOCK_HEADER
    data = memoryview(
        b"".join(whole[at + _BLOCK_HEADER : at + _BLOCK] for at in range(0, len(file), _BLOCK))
    )
    at = 0
    while at < len(data):
        offset, start = at + (at // payload + 1) * _BLOCK_HEADER, at + _CHUNK_HEADER.size
        header = bytes(data[at:start]).ljust(_CHUNK_HEADER.size, b"\0")
        own_hash, size, data_hash, word, _ = _CHUNK_HEADER.unpack(header)
        kind, count, body = chr(word & 0xFF), word >> 8, data[start : start + size]
        # Some writers leave the hashes out, and a header that is damaged can still be right.
        has_hashes = own_hash == riegeli_hash(header[8:])
        if start + size > len(data) or (kind not in "rspmt" and not has_hashes):
            yield offset, _DamageError("is cut short, or its header is damaged")
            return
        if kind == "t":
            raise BadInputError("its records are transposed, which xfleet cannot read")
        if kind == "r" and has_hashes and data_hash != riegeli_hash(body):
            yield offset, _DamageError("is damaged: its hash does not match")
        elif kind == "r":
            yield offset, (body, count)
        at = max(start + size, at + count * has_hashes)  # A chunk is padded to its count.


def _records(data: memoryview, count: int, room: int) -> Iterator[memoryview]:
    codec, (length, start) = data[0] if data else 0, _varint(data, 1)
    sizes = _decompressed(data[start : start + length], codec, room)
    values = _decompressed(data[start + length :], codec, room)
    at = end = 0
    for _ in range(count):
        size, at = _varint(sizes, at)
        if (end := end + size) > len(values):
            raise _DamageError("is damaged: its records do not fit in it")
        yield values[end - size : end]


def _decompressed(data: memoryview, codec: int, room: int) -> memoryview:
    if not codec:
        return data
    if codec not in _CODECS:
        raise _DamageError("has a compression that is neither Brotli nor Zstandard")
    size, start = _varint(data, 0)
    refuse_over(size, room)
    try:
        return memoryview(pa.decompress(data[start:], size, _CODECS[codec], asbytes=True))
    except (OSError, ValueError, pa.ArrowException):
        raise _DamageError("is damaged: it cannot be decompressed") from None


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise _DamageError("is damaged: a length in it is cut short")
