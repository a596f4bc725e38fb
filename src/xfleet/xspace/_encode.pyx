# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Collects events from other formats as columns, and writes them out as an XSpace's."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport fabs, floor, llround
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from xfleet.xspace._wire cimport *

import msgspec
import numpy as np

cdef object as_json = msgspec.json.Encoder().encode

cdef enum:  # The columns. `Column` names them for Python.
    TRACK
    KIND
    START
    DURATION
    LINK  # What ties it to another event, or -1.
    START_US  # Of a JSON event, until `retime`. Its START is only what is left of a microsecond.
    STATS_END
    COLUMNS

cdef enum:
    LINE_EVENT = 4 << 3 | DELIMITED
    PLANE_ENTRY = 4 << 3 | DELIMITED
    PS_PER_US = 1000000

# In place of a duration, for the halves of a span.
SPAN_BEGIN, SPAN_END = -1, -2

cdef int64_t LONGEST_US = 1LL << 42  # 51 days, so that picoseconds fit.
cdef int64_t LATEST_US = 1LL << 53


@cython.final
cdef class Buffer:
    cdef uint8_t* data
    cdef Py_ssize_t size, room

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef inline int reserve(self, Py_ssize_t count) except -1:
        cdef void* larger
        if self.size + count > self.room:
            larger = PyMem_Realloc(self.data, 2 * (self.size + count))
            if not larger:
                raise MemoryError
            self.data, self.room = <uint8_t*>larger, 2 * (self.size + count)
        return 0

    cdef inline int put(self, const void* some, Py_ssize_t count) except -1:
        if count:
            self.reserve(count)
            memcpy(self.data + self.size, some, count)
            self.size += count
        return 0

    cdef inline int put_varint(self, uint64_t value) except -1:
        self.reserve(10)
        cdef uint8_t* at = self.data + self.size
        while value >= 0x80:
            at[0], value, at = value & 0x7F | 0x80, value >> 7, at + 1
        at[0] = value
        self.size = at + 1 - self.data
        return 0

    cdef inline int put_field(self, uint64_t tag, uint64_t value) except -1:
        self.put_varint(tag)
        return self.put_varint(value)

    cdef int put_stat(self, int64_t key, uint64_t tag, uint64_t value, const void* body) except -1:
        """`value` is the number, or the length of the body."""
        cdef uint64_t payload = varint_size(value) * (tag & 7 != FIXED64)
        payload += value * (tag & 7 != VARINT)
        self.put_field(EVENT_STAT, 1 + varint_size(key) + (tag != STAT_UNSET) * (1 + payload))
        self.put_field(STAT_ID, key)
        if tag & 7 == FIXED64:
            self.put_varint(tag)
        elif tag != STAT_UNSET:
            self.put_field(tag, value)
        return self.put(body, value) if tag & 7 != VARINT else 0

    cdef bytes contents(self):
        return (<char*>self.data)[: self.size] if self.size else b""


cdef inline int varint_size(uint64_t value) noexcept:
    cdef int size = 1
    while value >= 0x80:
        value, size = value >> 7, size + 1
    return size


cdef inline int64_t number_of(object key, dict numbers, int first) except -1:
    """A new key gets the next."""
    number = numbers.get(key)
    if number is None:
        number = numbers[key] = first + len(numbers)
    return number


cdef struct Time:
    int64_t us
    int64_t ps


cdef int read_time(object raw, Time* time) except -1:
    """Microseconds as JSON text. A double could not hold the nanoseconds of a date."""
    cdef Py_buffer view
    cdef Py_ssize_t at = 0
    cdef int64_t scale = 10 * PS_PER_US, tenths = 0
    cdef double rounded
    PyObject_GetBuffer(raw, &view, PyBUF_SIMPLE)
    cdef const uint8_t* text = <const uint8_t*>view.buf
    cdef Py_ssize_t size = view.len
    time[0] = Time(0, 0)
    if size >= 2 and text[0] == c'"':
        at, size = 1, size - 1
    while at < size and c"0" <= text[at] <= c"9" and time.us < LATEST_US:
        time.us, at = 10 * time.us + text[at] - c"0", at + 1
    if at < size and text[at] == c".":
        at += 1
        while at < size and c"0" <= text[at] <= c"9":
            scale //= 10
            tenths, at = tenths + scale * (text[at] - c"0"), at + 1
    time.ps = (tenths + 5) // 10
    PyBuffer_Release(&view)
    if at == size and time.us < LATEST_US:
        return 1
    try:  # A sign or an exponent.
        rounded = float(bytes(raw).strip(b'"'))
    except ValueError:
        return 0
    if not fabs(rounded) < LATEST_US:
        return 0
    time[0] = Time(<int64_t>floor(rounded), llround((rounded - floor(rounded)) * PS_PER_US))
    return 1


@cython.final
cdef class EventTable:
    """A row an event, with its stats in wire format. Tracks, kinds and stats go by number."""

    cdef Buffer rows, stats
    cdef readonly dict tracks, kinds, stat_ids, other_phases
    cdef readonly Py_ssize_t unusable
    cdef dict categories  # So that kinds share them.

    def __cinit__(self):
        self.rows, self.stats = Buffer(), Buffer()
        self.tracks, self.kinds, self.stat_ids, self.other_phases = {}, {}, {}, {}
        self.categories = {}

    def columns(self):
        """A copy."""
        return np.frombuffer(self.rows.contents(), np.int64).reshape(-1, COLUMNS).T

    def add_json(
        self, list events, tuple constants, str link, dict renamed, set integers, str of_process
    ):
        """Takes the spans and instants among some events of the Trace Event Format.

        A track is a pid and a tid. A kind is a name, a category and the args that are `constants`.
        Args in `integers` are numbers, even if they are written as text. An event with no category
        gets `of_process` and its pid for one, if that is set. Returns the metadata events.
        """
        cdef Time start, duration
        cdef int64_t[COLUMNS] row
        cdef dict args
        cdef str phase
        cdef list metadata = []
        for event in events:
            phase = event.ph
            if phase not in ("X", "i", "I", "B", "E"):
                self.other_phases[phase] = self.other_phases.get(phase, 0) + 1
                if phase == "M":
                    metadata.append(event)
                continue
            if not (
                read_time(event.ts, &start)
                and read_time(event.dur, &duration)
                and 0 <= duration.us < LONGEST_US
            ):
                self.unusable += 1
                continue
            args = event.args or {}
            category = event.cat or (of_process and f"{of_process}{event.pid}")
            kind = (event.name, self.categories.setdefault(category, category))
            if constants and args:
                kind += tuple([str(args.pop(name, "")) for name in constants])
            row[TRACK] = number_of((event.pid, event.tid), self.tracks, 0)
            row[KIND] = number_of(kind, self.kinds, 1)
            row[START_US], row[START] = start.us, start.ps
            row[DURATION] = duration.us * PS_PER_US + duration.ps
            if phase == "B" or phase == "E":
                row[DURATION] = SPAN_BEGIN if phase == "B" else SPAN_END
            value = args.get(link)
            row[LINK] = value if type(value) is int and 0 <= value < LATEST_US else -1
            for name, value in args.items():
                if integers and name in integers and type(value) is str and value.isdecimal():
                    value = int(value) if len(value) < 21 else value
                self.put_value(self.stats, renamed.get(name, name), value)
            row[STATS_END] = self.stats.size
            self.rows.put(row, sizeof(row))
        return metadata

    def retime(self, const int64_t[:] start, const int64_t[:] duration):
        """Gives every row those times, in picoseconds."""
        cdef int64_t* own
        cdef Py_ssize_t row
        if start.shape[0] != duration.shape[0]:
            raise ValueError("the columns differ in length")
        for row in range(start.shape[0]):
            own = <int64_t*>self.row_at(row)
            own[START], own[DURATION] = start[row], duration[row]

    def encoded_stats(self, dict values):
        """To be added to events by `encoded_events`."""
        cdef Buffer out = Buffer()
        for name, value in values.items():
            self.put_value(out, name, value)
        return out.contents()

    def stats_of(self, Py_ssize_t row):
        """Those of one event, in the same form."""
        cdef const int64_t* own = self.row_at(row)
        cdef int64_t first = self.row_at(row - 1)[STATS_END] if row else 0
        return (<char*>self.stats.data)[first : own[STATS_END]] if own[STATS_END] else b""

    cdef int put_value(self, Buffer out, object name, object value) except -1:
        cdef int64_t number, key = number_of(name, self.stat_ids, 1)
        cdef int overflow = 0
        cdef double real
        cdef bytes text
        if type(value) is int:
            number = PyLong_AsLongLongAndOverflow(value, &overflow)
            if not overflow:
                return out.put_stat(key, STAT_INT, number, NULL)
            if 0 <= value < 1 << 64:
                return out.put_stat(key, STAT_UINT, value, NULL)
        elif type(value) is float:
            real = value
            return out.put_stat(key, STAT_DOUBLE, 8, &real)
        text = value.encode() if type(value) is str else as_json(value)
        return out.put_stat(key, STAT_TEXT, len(text), <const char*>text)

    def add_renumbered(
        self,
        const uint8_t[::1] line,
        const int64_t[::1] positions,
        int64_t track,
        int64_t delay_ps,
        dict kinds,
        dict stat_ids,
    ):
        """Takes the events of a serialized line, under new ids. Raises ValueError if it is bad."""
        cdef Cursor whole = over(line), event
        cdef int64_t[COLUMNS] row
        cdef Py_ssize_t index
        cdef Field field
        cdef Stat stat
        cdef int status
        row[START_US] = 0
        for index in range(positions.shape[0]):
            event = body_at(whole, positions[index])
            row[TRACK], row[KIND], row[START], row[DURATION], row[LINK] = track, 0, delay_ps, 0, -1
            while True:
                status = next_field(&event, &field)
                if status != FOUND:
                    break
                if field.tag == EVENT_METADATA_ID:
                    row[KIND] = field.value
                elif field.tag == EVENT_OFFSET:
                    row[START] = field.value + <uint64_t>delay_ps
                elif field.tag == EVENT_DURATION:
                    row[DURATION] = field.value
                elif field.tag == EVENT_OCCURRENCES:
                    self.stats.put_field(field.tag, field.value)
                elif field.tag == EVENT_STAT:
                    stat.field.value, stat.field.body.at = 0, NULL
                    if not read_stat(field.body, &stat):
                        status = MALFORMED
                        break
                    if stat.field.tag == STAT_REF:
                        stat.field.value = <int64_t>stat_ids.get(<int64_t>stat.field.value, -1)
                    self.stats.put_stat(
                        stat_ids.get(stat.id, -1),
                        stat.field.tag,
                        stat.field.value,
                        stat.field.body.at,
                    )
            row[KIND], row[STATS_END] = kinds.get(row[KIND], -1), self.stats.size
            self.rows.put(row, sizeof(row))
            if status == MALFORMED:
                raise ValueError("an event is malformed")

    def encoded_events(self, const int64_t[::1] rows, const int64_t[::1] extra, list extras):
        """The field `events` of a line. A row gets the further stats `extras[extra[row]]`."""
        cdef Buffer out = Buffer()
        cdef const int64_t* own
        cdef int64_t first, row, size
        cdef Py_ssize_t index
        cdef bytes more
        for index in range(rows.shape[0]):
            row = rows[index]
            own = self.row_at(row)
            first = self.row_at(row - 1)[STATS_END] if row else 0
            more = b""
            if row < extra.shape[0] and 0 <= extra[row] < len(extras):
                more = extras[extra[row]]
            size = varint_size(own[KIND]) + varint_size(own[START]) + varint_size(own[DURATION])
            out.put_field(LINE_EVENT, 3 + size + own[STATS_END] - first + len(more))
            out.put_field(EVENT_METADATA_ID, own[KIND])
            out.put_field(EVENT_OFFSET, own[START])
            out.put_field(EVENT_DURATION, own[DURATION])
            if own[STATS_END] > first:
                out.put(self.stats.data + first, own[STATS_END] - first)
            out.put(<const char*>more, len(more))
        return out.contents()

    cdef inline const int64_t* row_at(self, Py_ssize_t row) except NULL:
        if not 0 <= row < self.rows.size // (COLUMNS * 8):
            raise IndexError(row)
        return <const int64_t*>self.rows.data + row * COLUMNS


def encoded_columns(
    const int64_t[::1] start,
    const int64_t[::1] duration,
    const int32_t[::1] title,
    const int64_t[::1] link,
    const int64_t[:, ::1] ids,
    list stats,
):
    """The field `events` of a line, with times in picoseconds.

    A title has `stats`, and two `ids`: of its kind, and of the stat for an event's link, or 0.
    """
    if not start.shape[0] == duration.shape[0] == title.shape[0] == link.shape[0]:
        raise ValueError("the columns differ in length")
    cdef Buffer out = Buffer(), event = Buffer()
    cdef Py_ssize_t row, at
    cdef bytes shared
    for row in range(start.shape[0]):
        at = title[row]
        if not (0 <= at < min(ids.shape[0], len(stats)) and ids.shape[1] == 2):
            raise IndexError(at)
        shared, event.size = stats[at], 0
        event.put_field(EVENT_METADATA_ID, ids[at, 0])
        event.put_field(EVENT_OFFSET, start[row])
        event.put_field(EVENT_DURATION, duration[row])
        if ids[at, 1] and link[row] >= 0:
            event.put_stat(ids[at, 1], STAT_INT, link[row], NULL)
        event.put(<const char*>shared, len(shared))
        out.put_field(LINE_EVENT, event.size)
        out.put(event.data, event.size)
    return out.contents()


def encoded_entries(const int64_t[::1] keys, list names, list besides):
    """A plane's dictionary of some kinds, counted from 1. `besides` is serialized metadata."""
    cdef Buffer out = Buffer()
    cdef bytes name, rest
    cdef int64_t key, size
    for key in keys:
        if not 0 < key <= min(len(names), len(besides)):
            raise IndexError(key)
        name, rest = names[key - 1].encode(), besides[key - 1]
        size = 1 + varint_size(len(name)) + len(name) + len(rest)
        out.put_field(PLANE_ENTRY, 2 + varint_size(key) + varint_size(size) + size)
        out.put_field(ENTRY_KEY, key)
        out.put_field(ENTRY_VALUE, size)
        out.put_field(METADATA_NAME, len(name))
        out.put(<const char*>name, len(name))
        out.put(<const char*>rest, len(rest))
    return out.contents()


def innermost(const int64_t[::1] start, const int64_t[::1] end, const int64_t[::1] times):
    """For each of some ascending times, which of some spans, outermost first, holds it, or -1."""
    if start.shape[0] != end.shape[0]:
        raise ValueError("the columns differ in length")
    result = np.empty(times.shape[0], np.int64)
    cdef int64_t[::1] found = result, stack = np.empty(start.shape[0] + 1, np.int64)
    cdef Py_ssize_t index, span = 0, depth = 0
    with nogil:
        stack[0] = -1
        for index in range(times.shape[0]):
            while span < start.shape[0] and start[span] <= times[index]:
                depth += 1
                stack[depth], span = span, span + 1
            while depth and end[stack[depth]] <= times[index]:
                depth -= 1
            found[index] = stack[depth]
    return result
