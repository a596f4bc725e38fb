"""The record format: an 8-byte little-endian length, then a NodeDef. No header, no checksum."""

import struct

from xfleet import limits
from xfleet.nodes._scan import whole_records

_LENGTH = struct.Struct("<Q")
_FIRST_TAGS = (b"\x0a", b"\x12")  # A NodeDef starts with its name, or else its op.


def frame_record(record: bytes) -> bytes:
    """Encodes one record for a record file.

    Args:
        record: A serialized NodeDef.

    Returns:
        The record with its length in front.
    """
    return _LENGTH.pack(len(record)) + record


def split_records(data: bytes) -> tuple[list[bytes], str | None]:
    """The whole records, and what is wrong with the rest if anything is left."""
    records, at = whole_records(data, limits.RECORD_BYTES)
    if at == len(data):
        return records, None
    if at + _LENGTH.size <= len(data):
        (length,) = _LENGTH.unpack_from(data, at)
        if not 0 < length <= limits.RECORD_BYTES:
            return records, (
                f"the record at byte offset {at} claims a length of {length:,} bytes "
                f"(the limit is {limits.RECORD_BYTES // limits.MIB} MiB)"
            )
    return records, f"the last record, at byte offset {at}, is cut short"


def looks_like_records(start: bytes) -> bool:
    """Whether the first nine bytes of a file could be those of a record file."""
    length = int.from_bytes(start[:8], "little")
    return start[8:9] in _FIRST_TAGS and 0 < length <= limits.RECORD_BYTES
