# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Reads a plane's dictionary of events, and stats by name. Protobuf takes long over each entry."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from xfleet.xspace._hash cimport mix_value
from xfleet.xspace._wire cimport *

import numpy as np

from xfleet.xspace._scan import MalformedError


def hashed(const uint8_t[::1] plane, const int64_t[::1] positions):
    """Of a dictionary of events: each one's key, position, and a hash of its value but for its id.

    Like protobuf, it passes over an entry that has any other field.
    """
    found = np.zeros((3, positions.shape[0]), np.int64)
    cdef int64_t[:, ::1] columns = found
    cdef Cursor whole = over(plane), entry
    cdef Field field
    cdef Py_ssize_t row, count = 0
    cdef uint64_t key, content
    cdef bint is_kept
    cdef int status
    with nogil:
        for row in range(positions.shape[0]):
            entry, key, content, is_kept = body_at(whole, positions[row]), 0, 0, True
            status = next_field(&entry, &field)
            while status == FOUND:
                if field.tag == ENTRY_KEY:
                    key = field.value
                elif field.tag != ENTRY_VALUE:
                    is_kept = False
                elif not mix_metadata(&content, field.body):
                    break
                status = next_field(&entry, &field)
            if status != END:
                with gil:
                    raise MalformedError(positions[row])
            columns[0, count], columns[1, count], columns[2, count] = key, positions[row], content
            count += is_kept
    return found[:, :count]


cdef inline bint mix_metadata(uint64_t* state, Cursor body) noexcept nogil:
    """False if it is malformed."""
    cdef Field field
    cdef Stat stat
    cdef int status = next_field(&body, &field)
    while status == FOUND:
        if field.tag == METADATA_STAT and not read_stat(field.body, &stat):
            return False
        if field.tag != METADATA_ID:
            state[0] = mix_value(state[0], &field)
        status = next_field(&body, &field)
    return status == END


def described(const uint8_t[::1] plane, const int64_t[::1] positions):
    """The names, display names and serialized stats of some of those entries.

    A position of -1 gives empty ones. Equal stats are one object.
    """
    cdef list names = [], display_names = [], all_stats = []
    cdef dict distinct = {}
    cdef Cursor whole = over(plane), entry
    cdef const uint8_t* mark
    cdef Field value, field
    cdef Py_ssize_t row
    name = display_name = own = None
    for row in range(positions.shape[0]):
        if not row or positions[row] != positions[row - 1]:
            name, display_name, fields = "", "", []
            entry = body_at(whole, positions[row])
            while next_field(&entry, &value) == FOUND:
                mark = value.body.at
                while value.tag == ENTRY_VALUE and next_field(&value.body, &field) == FOUND:
                    if field.tag == METADATA_NAME:
                        name = text_of(field.body)
                    elif field.tag == METADATA_DISPLAY_NAME:
                        display_name = text_of(field.body)
                    elif field.tag == METADATA_STAT:
                        fields.append(bytes_of(Cursor(mark, value.body.at)))
                    mark = value.body.at
            own = b"".join(fields)
            own = distinct.setdefault(own, own)
        names.append(name)
        display_names.append(display_name)
        all_stats.append(own)
    return names, display_names, all_stats


def stats(const uint8_t[::1] message, int number, name_of):
    """The name and the value of each stat in one field of a sound message. None if it has no value.

    `name_of` looks an id up in the dictionary of stats.
    """
    cdef Cursor cursor = over(message)
    cdef Field field
    cdef Stat stat
    cdef list found = []
    while next_field(&cursor, &field) == FOUND:
        if field.tag != <uint64_t>(number << 3 | DELIMITED) or not read_stat(field.body, &stat):
            continue
        if stat.field.tag == STAT_UNSET:
            found.append(None)
            continue
        if stat.field.tag == STAT_REF:
            value = name_of(<int64_t>stat.field.value)
        elif stat.field.tag == STAT_INT:
            value = <int64_t>stat.field.value
        elif stat.field.tag == STAT_UINT:
            value = stat.field.value
        elif stat.field.tag == STAT_DOUBLE:
            value = double_of(&stat)
        elif stat.field.tag == STAT_TEXT:
            value = text_of(stat.field.body)
        else:
            value = bytes_of(stat.field.body)
        found.append((name_of(stat.id), value))
    return found


cdef inline bytes bytes_of(Cursor body):
    return (<const char*>body.at)[: body.end - body.at]


cdef inline str text_of(Cursor body):
    return (<const char*>body.at)[: body.end - body.at].decode("utf-8", "replace")
