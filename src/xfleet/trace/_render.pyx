# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
# cython: cdivision=True
"""Renders events from their kind's template, without the GIL."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdio cimport snprintf
from libc.string cimport memcmp, memcpy, memmove

from xfleet.trace._text cimport *
from xfleet.xspace._wire cimport *

import numpy as np

cpdef enum Syntax:
    JSON  # Chrome trace events, each after a comma.
    ARGS  # The args alone, one JSON object a line.
    PROTO  # Occurrences of Trace.trace_events.
    PERFETTO  # Packets that begin events. The process is their sequence, and a thread a track.

cdef enum:
    BLOCK = 1 << 18  # Small enough that the compressor finds it in the cache.
    SLACK = 160 + OVERRUN  # Room for all the numbers and punctuation of one event or one arg.

cdef enum:  # Of protos/perfetto.proto.
    BEGIN_EVENT = 1
    END_EVENT = 2
    INSTANT_EVENT = 3
    USES_INTERNED_TEXT = 2


@cython.final
cdef class Texts:
    """A list of byte strings that can be read without the GIL, and by put_padded."""

    cdef bytes joined
    cdef const uint8_t* start
    cdef const int64_t[::1] bounds

    def __cinit__(self, list texts):
        self.joined = b"".join([*texts, bytes(OVERRUN)])
        self.start = self.joined
        self.bounds = np.cumsum([0, *map(len, texts)], dtype=np.int64)

    cdef inline Cursor get(self, Py_ssize_t index) noexcept nogil:
        if not 0 <= index < self.bounds.shape[0] - 1:
            return Cursor(self.start, self.start)
        return Cursor(self.start + self.bounds[index], self.start + self.bounds[index + 1])


cdef struct Output:
    void* buffer  # A bytearray.
    uint8_t* start
    uint8_t* at
    uint8_t* end
    # What a JSON event starts with, which changes only with its thread.
    int64_t opened_for
    uint8_t[64 + OVERRUN] opening
    int opening_size
    # Formatting a double is slow, and most repeat the one before.
    double last_double
    char[32] last_text
    int last_size


cdef inline int reserve(Output* out, Py_ssize_t size) except -1 nogil:
    return resize(out, size + SLACK + BLOCK + BLOCK // 4) if out.end - out.at < size + SLACK else 0


cdef int resize(Output* out, Py_ssize_t room) except -1 with gil:
    cdef Py_ssize_t used = out.at - out.start
    if PyByteArray_Resize(<bytearray>out.buffer, used + room):
        raise MemoryError
    out.start = <uint8_t*>PyByteArray_AS_STRING(<bytearray>out.buffer)
    out.at, out.end = out.start + used, out.start + used + room
    return 0


cdef inline uint8_t* put_double(Output* out, uint8_t* at, double value) noexcept nogil:
    if isnan(value):  # Whatever its sign.
        return put(at, "nan", 3)
    if out.last_size == 0 or memcmp(&value, &out.last_double, sizeof(double)):
        out.last_double = value
        out.last_size = snprintf(out.last_text, 32, "%g", value)
    return put(at, out.last_text, out.last_size)


cdef inline uint8_t* open_packet(uint8_t* at, uint64_t picoseconds,
                                 uint32_t sequence) noexcept nogil:
    """Its body begins two bytes on."""
    at = put_varint(put_varint(open_field(at, 1), 8 << 3), picoseconds // 1000)
    return put_varint_field(at, 10, sequence)


def end_packets(const int64_t[::1] end_ps, const uint32_t[::1] tracks, uint32_t sequence):
    """Perfetto's packets that end the latest event on a track."""
    if tracks.shape[0] != end_ps.shape[0]:
        raise ValueError("tracks needs an entry for each end")
    cdef Output out
    cdef Py_ssize_t index
    cdef uint8_t* event
    cdef uint8_t* at
    buffer = bytearray()
    out.buffer, out.start, out.at, out.end = <void*>buffer, NULL, NULL, NULL
    reserve(&out, 0)
    with nogil:
        for index in range(end_ps.shape[0]):
            reserve(&out, 0)
            event = open_field(open_packet(out.at, end_ps[index], sequence), 11)
            at = put_varint_field(put_varint_field(event, 9, END_EVENT), 11, tracks[index])
            out.at = close_field(out.at + 2, close_field(event, at))
    resize(&out, 0)
    return buffer


@cython.final
cdef class Renderer:
    """Renders the events of one plane. Several threads may use it at once.

    A kind's `head` is all that its events share. Its `keys` hold what to write before the value
    of each stat in turn, or nothing for a stat that is left out.
    """

    cdef Syntax syntax
    cdef const uint8_t[::1] data
    cdef const uint32_t[::1] position
    cdef const int64_t[::1] start, duration, first_key, ref_ids, first_arrow, arrows
    cdef const int32_t[::1] kind
    cdef Texts heads, keys, refs

    def __cinit__(self, Syntax syntax, plane, Texts heads not None, first_key,
                  Texts keys not None, dict refs):
        self.syntax = syntax
        self.data, self.position, self.kind = plane.data, plane.position, plane.kind
        self.start, self.duration = plane.start_ps, plane.duration_ps
        self.first_key = np.array(first_key, np.int64)
        self.heads, self.keys = heads, keys
        ids = sorted(refs)
        self.ref_ids, self.refs = np.array(ids, np.int64), Texts([refs[key] for key in ids])
        if self.first_key.shape[0] != len(plane.kinds):
            raise ValueError("first_key needs an entry for each kind")
        self.first_arrow = self.arrows = np.empty(0, np.int64)

    def add_arrows(self, const int64_t[::1] first, const int64_t[::1] number):
        """For each event, the range of the ids of Perfetto's flows that it takes part in."""
        if not first.shape[0] == number.shape[0] == self.kind.shape[0]:
            raise ValueError("the arrows need an entry for each event")
        self.first_arrow, self.arrows = first, number

    def block(self, const uint32_t[::1] rows, const uint32_t[::1] threads, uint32_t process,
              int64_t shift):
        """Renders events until a block is full. Returns it, and how many of `rows` it holds."""
        if threads.shape[0] != rows.shape[0]:
            raise ValueError("threads needs an entry for each row")
        cdef Output out
        cdef Py_ssize_t done = 0
        cdef uint32_t row
        buffer = bytearray()
        out.start = out.at = out.end = NULL
        out.buffer, out.last_size, out.opened_for = <void*>buffer, 0, -1
        reserve(&out, 0)
        with nogil:
            while done < rows.shape[0] and out.at - out.start < BLOCK:
                row = rows[done]
                if row >= self.kind.shape[0]:
                    with gil:
                        raise IndexError(row)
                if self.syntax == PROTO:
                    self.proto_event(&out, row, process, threads[done], shift)
                elif self.syntax == PERFETTO:
                    self.begin_packet(&out, row, process, threads[done], shift)
                else:
                    self.json_event(&out, row, process, threads[done], shift)
                done += 1
        resize(&out, 0)
        return buffer, done

    cdef inline int json_event(self, Output* out, uint32_t row, uint32_t process,
                               uint32_t thread, int64_t shift) except -1 nogil:
        cdef Cursor head = self.heads.get(self.kind[row])
        reserve(out, head.end - head.at)
        cdef uint8_t* at = out.at
        if self.syntax == JSON:
            if out.opened_for != thread:
                at = put_unsigned(put(out.opening, ',\n{"ph":"X","pid":', 18), process)
                at = put(put_unsigned(put(at, ',"tid":', 7), thread), ',"ts":', 6)
                out.opened_for, out.opening_size = thread, at - out.opening
            at = put_padded(out.at, out.opening, out.opening_size)
            at = put_microseconds(at, <uint64_t>self.start[row] + shift)
            # Viewers do not draw an event of no duration.
            at = put_microseconds(put(at, ',"dur":', 7), max(self.duration[row], 1))
        out.at = put_padded(at, head.at, head.end - head.at)
        self.args(out, row)
        if out.at > out.start and out.at[-1] == b",":  # Every arg ends in one.
            out.at[-1] = b"}"
        out.at = put(out.at, "}" if self.syntax == JSON else "\n", 1)
        return 0

    cdef inline int proto_event(self, Output* out, uint32_t row, uint32_t process,
                                uint32_t thread, int64_t shift) except -1 nogil:
        cdef Cursor head = self.heads.get(self.kind[row])
        reserve(out, head.end - head.at)
        cdef uint8_t* at = open_field(out.at, 4)
        cdef Py_ssize_t body = at - out.start
        at = put_varint_field(at, 1, process)
        at = put_varint_field(at, 2, thread)
        at = put_varint_field(at, 9, <uint64_t>self.start[row] + shift)
        at = put_varint_field(at, 10, self.duration[row])
        out.at = put(at, head.at, head.end - head.at)
        self.args(out, row)
        out.at = close_field(out.start + body, out.at)
        return 0

    cdef inline int begin_packet(self, Output* out, uint32_t row, uint32_t sequence,
                                 uint32_t track, int64_t shift) except -1 nogil:
        cdef Cursor head = self.heads.get(self.kind[row])
        reserve(out, head.end - head.at)
        cdef Py_ssize_t packet = out.at + 2 - out.start
        cdef uint8_t* at = open_packet(out.at, <uint64_t>self.start[row] + shift, sequence)
        at = open_field(put_varint_field(at, 13, USES_INTERNED_TEXT), 11)
        cdef Py_ssize_t event = at - out.start
        cdef int64_t index, arrow
        at = put_varint_field(at, 9, BEGIN_EVENT if self.duration[row] else INSTANT_EVENT)
        out.at = put(put_varint_field(at, 11, track), head.at, head.end - head.at)
        self.args(out, row)
        for index in range(self.arrows[row] if self.arrows.shape[0] else 0):
            reserve(out, 0)
            arrow = self.first_arrow[row] + index
            out.at = put(put_varint(out.at, 47 << 3 | FIXED64), &arrow, 8)
        out.at = close_field(out.start + packet, close_field(out.start + event, out.at))
        return 0

    cdef inline int args(self, Output* out, uint32_t row) except -1 nogil:
        cdef Cursor whole = Cursor(&self.data[0], &self.data[0] + self.data.shape[0])
        cdef Cursor event = body_at(whole, self.position[row]), found, key, ref = whole
        cdef Py_ssize_t slot = self.first_key[self.kind[row]], size
        cdef Stat stat
        cdef uint8_t* entry
        cdef uint8_t* value
        cdef bint is_read
        while slot >= 0:
            is_read = take_small_stat(&event, &stat)
            if not (is_read or next_stat(&event, &found)):
                break
            key = self.keys.get(slot)
            slot += 1
            if key.at == key.end or not (is_read or read_stat(found, &stat)):
                continue
            size = key.end - key.at
            if stat.field.tag == STAT_REF:
                ref = self.refs.get(
                    index_of(stat.field.value, &self.ref_ids[0], self.ref_ids.shape[0])
                )
                size += ref.end - ref.at
            elif stat.field.tag == STAT_TEXT:
                size += WORST_ESCAPE * stat.field.value
            reserve(out, size)
            if self.syntax == PROTO:
                entry = open_field(out.at, 11)
                value = open_field(put(entry, key.at, key.end - key.at), 2)
                out.at = close_field(entry, close_field(value, self.value(out, value, &stat, ref)))
            elif self.syntax == PERFETTO:
                entry = open_field(out.at, 4)
                value = put(entry, key.at, key.end - key.at)
                out.at = close_field(entry, self.typed_value(out, value, &stat, ref))
            else:
                value = put_padded(out.at, key.at, key.end - key.at)
                out.at = put(self.value(out, value, &stat, ref), '",', 2)
        return 0

    cdef inline uint8_t* typed_value(self, Output* out, uint8_t* at, Stat* stat,
                                     Cursor ref) noexcept nogil:
        cdef double real
        if stat.field.tag == STAT_REF and ref.at != ref.end:
            return put(at, ref.at, ref.end - ref.at)
        if stat.field.tag == STAT_INT or stat.field.tag == STAT_UINT:
            at = put_varint(at, (4 if stat.field.tag == STAT_INT else 3) << 3)
            return put_varint(at, stat.field.value)
        if stat.field.tag == STAT_DOUBLE:
            real = double_of(stat)
            return put(put_varint(at, 5 << 3 | FIXED64), &real, 8)
        at = open_field(at, 6)
        return close_field(at, self.value(out, at, stat, ref))

    cdef inline uint8_t* value(self, Output* out, uint8_t* at, Stat* stat,
                               Cursor ref) noexcept nogil:
        if stat.field.tag == STAT_REF:
            return put_padded(at, ref.at, ref.end - ref.at)
        if stat.field.tag & 7 == VARINT and stat.field.value < 10:
            at[0] = c"0" + stat.field.value
            return at + 1
        if stat.field.tag == STAT_INT:
            return put_signed(at, stat.field.value)
        if stat.field.tag == STAT_UINT:
            return put_unsigned(at, stat.field.value)
        if stat.field.tag == STAT_TEXT:
            return put_text(at, stat.field.body.at, stat.field.body.end, self.syntax <= ARGS)
        if stat.field.tag == STAT_DOUBLE:
            return put_double(out, at, double_of(stat))
        return put(at, "<opaque bytes>", 14)
