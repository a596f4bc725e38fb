# cython: language_level=3
"""What is done to every record of a file, before its repeats are told from the rest."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from xfleet.xspace._wire cimport *

cdef enum:
    ATTR = 5 << 3 | DELIMITED
    KEY = 1 << 3 | DELIMITED
    MOST_ATTRS = 64

cdef struct Attr:
    Cursor key
    Cursor whole


def whole_records(bytes data not None, uint64_t largest):
    """The records before the first that is cut short, empty or too large, and where that is."""
    cdef const uint8_t* start = data
    cdef uint64_t at = 0, size = len(data), length
    records = []
    while size - at >= 8:
        memcpy(&length, start + at, 8)
        if not 0 < length <= min(largest, size - at - 8):
            break
        records.append(start[at + 8 : at + 8 + length])
        at += 8 + length
    return records, at


cdef inline Cursor key_of(Cursor entry) noexcept nogil:
    cdef Cursor key = Cursor(entry.at, entry.at)
    cdef Field field
    while next_field(&entry, &field) == FOUND:
        if field.tag == KEY:
            key = field.body
    return key


cdef inline bint comes_before(Cursor one, Cursor other) noexcept nogil:
    if one.end - one.at != other.end - other.at:
        return one.end - one.at < other.end - other.at
    return memcmp(one.at, other.at, one.end - one.at) < 0


def with_attrs_sorted(bytes record not None):
    """The same node, in bytes that its repeats share. An odd record comes back as it is."""
    cdef const uint8_t* mark = record
    cdef Cursor cursor = Cursor(mark, mark + len(record))
    cdef bytes result = PyBytes_FromStringAndSize(NULL, len(record))
    cdef uint8_t* out = result
    cdef Attr[MOST_ATTRS] attrs
    cdef Attr attr
    cdef Field field
    cdef int count = 0, slot
    while cursor.at < cursor.end:
        if next_field(&cursor, &field) != FOUND or count == MOST_ATTRS:
            return record
        if field.tag == ATTR:
            # Stable, since the last of two with one key wins.
            attr, slot = Attr(key_of(field.body), Cursor(mark, cursor.at)), count
            while slot and comes_before(attr.key, attrs[slot - 1].key):
                attrs[slot] = attrs[slot - 1]
                slot -= 1
            attrs[slot] = attr
            count += 1
        else:
            memcpy(out, mark, cursor.at - mark)
            out += cursor.at - mark
        mark = cursor.at
    for attr in attrs[:count]:
        memcpy(out, attr.whole.at, attr.whole.end - attr.whole.at)
        out += attr.whole.end - attr.whole.at
    return result
