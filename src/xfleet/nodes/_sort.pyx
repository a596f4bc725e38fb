# cython: language_level=3
"""Sorts the attrs of a NodeDef without parsing it, which makes its repeats equal bytes."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy

from xfleet.xspace._wire cimport *

cdef enum:
    ATTR = 5 << 3 | DELIMITED
    KEY = 1 << 3 | DELIMITED
    MOST_ATTRS = 64

cdef struct Attr:
    Cursor key
    Cursor whole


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
    """A record that parses to the same node. One that is odd comes back as it is."""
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
