# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Walks a plane's events into columns, without the GIL."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from xfleet.xspace._hash cimport mix, mix_value
from xfleet.xspace._wire cimport *

import numpy as np


class MalformedError(ValueError):
    """The argument is the offset of the first field that is not protobuf."""


def separate(const uint8_t[::1] message, int number):
    """Takes a repeated field out of a message, so that protobuf can parse the little that is left.

    Returns the position of each occurrence, the other fields, and how many bytes were sound.
    """
    cdef uint64_t wanted = number << 3 | DELIMITED
    cdef Cursor whole = over(message), cursor = whole
    cdef Field field
    cdef const uint8_t* mark = whole.at
    cdef Py_ssize_t count = 0, rest_size = 0
    with nogil:
        while next_field(&cursor, &field) == FOUND:
            if field.tag == wanted:
                count += 1
            else:
                rest_size += cursor.at - mark
            mark = cursor.at
    whole.end = mark

    positions = np.empty(count, np.int64)
    rest = bytearray(rest_size)
    cdef int64_t[::1] position = positions
    cdef uint8_t* out = rest
    with nogil:
        cursor, mark, count = whole, whole.at, 0
        while next_field(&cursor, &field) == FOUND:
            if field.tag == wanted:
                position[count] = mark - whole.at
                count += 1
            else:
                memcpy(out, mark, cursor.at - mark)
                out += cursor.at - mark
            mark = cursor.at
    return positions, rest, whole.end - whole.at


def body(const uint8_t[::1] message, uint64_t position):
    """The slice of `message` that holds the body of the field at `position`."""
    cdef Cursor whole = over(message), found = body_at(whole, position)
    return slice(found.at - whole.at, found.end - whole.at)


cdef struct Event:
    int64_t metadata_id
    int64_t offset
    int64_t duration
    uint64_t signature

cdef struct StatDictionary:
    const int64_t* ids
    const uint8_t* is_label
    Py_ssize_t count


# Added before mixing, so that no other part of a signature can pass for the id of a stat.
cdef uint64_t NO_VALUE = 0x165667B19E3779F9ULL
cdef uint64_t AN_AGGREGATE = 0x27D4EB2F165667C5ULL


cdef inline uint64_t sign(uint64_t state, Stat* stat, StatDictionary* known) noexcept nogil:
    """Adds a stat to a signature: which it is, and its value if that says what the event is."""
    if stat.field.tag == STAT_UNSET:
        return mix(state + NO_VALUE, stat.id)
    state = mix(state, stat.id)
    cdef Py_ssize_t entry = index_of(stat.id, known.ids, known.count)
    if entry >= 0 and known.is_label[entry]:
        return mix_value(state, &stat.field)
    # A dangling reference makes a kind of its own, which is how Python gets to hear of it.
    if stat.field.tag == STAT_REF and index_of(stat.field.value, known.ids, known.count) < 0:
        return mix_value(state, &stat.field)
    return state


cdef inline bint read_event(Cursor body, StatDictionary* known, Event* event) noexcept nogil:
    cdef Field field
    cdef Stat stat, small
    cdef int status
    cdef bint is_aggregate = False
    cdef uint64_t occurrences = 0
    event[0] = Event(0, 0, 0, 0)
    while True:
        while take_small_stat(&body, &small):
            event.signature = sign(event.signature, &small, known)
        status = next_field(&body, &field)
        if status != FOUND:
            break
        if field.tag == EVENT_STAT:
            if not read_stat(field.body, &stat):
                return False
            event.signature = sign(event.signature, &stat, known)
        elif field.tag == EVENT_METADATA_ID:
            event.metadata_id = field.value
        elif field.tag == EVENT_DURATION:
            event.duration = field.value
        elif field.tag == EVENT_OFFSET:
            event.offset, is_aggregate = field.value, False
        elif field.tag == EVENT_OCCURRENCES:
            event.offset, is_aggregate, occurrences = 0, True, field.value
    if is_aggregate:
        event.signature = mix(event.signature + AN_AGGREGATE, occurrences)
    return status == END


cdef enum:
    SLOTS_A_ROW = 8  # Sparse, since each collision is a branch that the processor guesses wrong.


@cython.final
cdef class Kinds:
    """Numbers each distinct pair of metadata id and signature, by open addressing."""

    cdef int64_t[:, ::1] rows  # Metadata id, signature, where its first event is.
    cdef int32_t[::1] slots  # A row, or -1.
    cdef Py_ssize_t count

    def __cinit__(self):
        self.rows = np.empty((256, 3), np.int64)
        self.slots = np.full(SLOTS_A_ROW * 256, -1, np.int32)

    cdef inline int32_t* slot(self, int64_t metadata_id, int64_t signature) noexcept nogil:
        cdef uint64_t mask = self.slots.shape[0] - 1, at = mix(signature, metadata_id) & mask
        cdef int32_t row
        while True:
            row = self.slots[at]
            if row < 0 or self.rows[row, 0] == metadata_id and self.rows[row, 1] == signature:
                return &self.slots[at]
            at = (at + 1) & mask

    cdef inline int32_t number(self, Event* event, int64_t position) except -1 nogil:
        cdef int32_t* slot = self.slot(event.metadata_id, event.signature)
        cdef int32_t row = slot[0]
        if row < 0:
            row = slot[0] = self.count
            self.rows[row, 0] = event.metadata_id
            self.rows[row, 1] = event.signature
            self.rows[row, 2] = position
            self.count += 1
            if self.count == self.rows.shape[0]:
                self.grow()
        return row

    cdef int grow(self) except -1 with gil:
        cdef int32_t row
        self.rows = np.concatenate([self.rows, self.rows])
        self.slots = np.full(SLOTS_A_ROW * len(self.rows), -1, np.int32)
        for row in range(self.count):
            self.slot(self.rows[row, 0], self.rows[row, 1])[0] = row
        return 0


def events(
    const uint8_t[::1] plane,
    const uint32_t[::1] positions,
    const int64_t[::1] stat_ids,
    const uint8_t[::1] is_label,
    int64_t[::1] offset,
    int64_t[::1] duration,
    int32_t[::1] kind,
):
    """Fills in the last three. Returns each kind's metadata id, signature and first position."""
    cdef Py_ssize_t row, count = positions.shape[0]
    if len(is_label) != len(stat_ids) or not count == len(offset) == len(duration) == len(kind):
        raise ValueError("the columns differ in length")
    cdef StatDictionary known = StatDictionary(&stat_ids[0], &is_label[0], stat_ids.shape[0])
    cdef Cursor whole = over(plane)
    cdef Kinds kinds = Kinds()
    cdef Event event
    with nogil:
        for row in range(count):
            if not read_event(body_at(whole, positions[row]), &known, &event):
                with gil:
                    raise MalformedError(positions[row])
            offset[row] = event.offset
            duration[row] = event.duration
            kind[row] = kinds.number(&event, positions[row])
    return np.asarray(kinds.rows)[: kinds.count]


def referred_sizes(
    const uint8_t[::1] plane,
    const uint32_t[::1] positions,
    const int64_t[::1] stat_ids,
    const int64_t[::1] sizes,
):
    """For each event, the total size of the texts that its stats refer to, as names or values."""
    if sizes.shape[0] != stat_ids.shape[0]:
        raise ValueError("sizes needs an entry for each id")
    found = np.zeros(positions.shape[0], np.int64)
    cdef int64_t[::1] totals = found
    cdef Cursor whole = over(plane), event
    cdef Stat stat
    cdef Py_ssize_t row, entry
    with nogil:
        for row in range(positions.shape[0]):
            event = body_at(whole, positions[row])
            while take_stat(&event, &stat):
                entry = index_of(stat.id, &stat_ids[0], stat_ids.shape[0])
                totals[row] += sizes[entry] if entry >= 0 else 0
                if stat.field.tag == STAT_REF:
                    entry = index_of(stat.field.value, &stat_ids[0], stat_ids.shape[0])
                    totals[row] += sizes[entry] if entry >= 0 else 0
    return found


def texts(
    const uint8_t[::1] plane, const uint32_t[::1] positions, const int64_t[::1] stat_ids
):
    """The distinct values of a text stat with one of the sorted ids, and each event's, or -1."""
    cdef Cursor whole = over(plane), event
    cdef Stat stat
    cdef Py_ssize_t row
    cdef dict numbers = {}
    result = np.full(positions.shape[0], -1, np.int64)
    cdef int64_t[::1] which = result
    for row in range(positions.shape[0] if stat_ids.shape[0] else 0):
        event = body_at(whole, positions[row])
        while take_stat(&event, &stat):
            if stat.field.tag == STAT_TEXT:
                if index_of(stat.id, &stat_ids[0], stat_ids.shape[0]) >= 0:
                    text = (<const char*>stat.field.body.at)[: stat.field.value]
                    which[row] = numbers.setdefault(text, len(numbers))
    return list(numbers), result


def integers(
    const uint8_t[::1] plane,
    const uint32_t[::1] positions,
    const int64_t[::1] stat_ids,
    int64_t[::1] values,
    bint may_repeat,
):
    """Overwrites `values` where the event has an integer stat with one of the sorted ids.

    If an event `may_repeat` that stat, all of it is read, since the last wins.
    """
    if values.shape[0] != positions.shape[0]:
        raise ValueError("values needs an entry for each position")
    cdef Cursor whole = over(plane), event
    cdef Stat stat
    cdef Py_ssize_t row
    with nogil:
        for row in range(positions.shape[0]):
            event = body_at(whole, positions[row])
            while take_stat(&event, &stat):
                if stat.field.tag in (STAT_INT, STAT_UINT):
                    if index_of(stat.id, &stat_ids[0], stat_ids.shape[0]) >= 0:
                        values[row] = stat.field.value
                        if not may_repeat:
                            break
