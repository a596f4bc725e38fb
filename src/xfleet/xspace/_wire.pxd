# cython: boundscheck=False, wraparound=False, initializedcheck=False
# The protobuf wire format. Every byte that the kernel reads from a file is read here,
# through a Cursor that knows where it must stop.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    MALFORMED = -1
    END = 0
    FOUND = 1

cdef enum:  # Wire types.
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5

cdef enum:  # Tags. A known field number with another wire type is an unknown field.
    EVENT_METADATA_ID = 1 << 3 | VARINT
    EVENT_OFFSET = 2 << 3 | VARINT
    EVENT_DURATION = 3 << 3 | VARINT
    EVENT_STAT = 4 << 3 | DELIMITED
    EVENT_OCCURRENCES = 5 << 3 | VARINT
    ENTRY_KEY = 1 << 3 | VARINT
    ENTRY_VALUE = 2 << 3 | DELIMITED
    METADATA_ID = 1 << 3 | VARINT
    METADATA_NAME = 2 << 3 | DELIMITED
    METADATA_DISPLAY_NAME = 4 << 3 | DELIMITED
    METADATA_STAT = 5 << 3 | DELIMITED
    STAT_ID = 1 << 3 | VARINT
    STAT_UNSET = 0
    STAT_DOUBLE = 2 << 3 | FIXED64
    STAT_UINT = 3 << 3 | VARINT
    STAT_INT = 4 << 3 | VARINT
    STAT_TEXT = 5 << 3 | DELIMITED
    STAT_BYTES = 6 << 3 | DELIMITED
    STAT_REF = 7 << 3 | VARINT

cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end

cdef struct Field:
    uint64_t tag
    uint64_t value  # The number, or the length of the body.
    Cursor body

cdef struct Stat:
    int64_t id
    Field field  # The value that was set last.


cdef inline Cursor over(const uint8_t[::1] data) noexcept nogil:
    return Cursor(&data[0], &data[0] + data.shape[0])


cdef inline bint read_varint(Cursor* cursor, uint64_t* value) noexcept nogil:
    cdef uint64_t result = 0
    cdef uint8_t byte
    cdef int shift = 0
    if cursor.at < cursor.end and cursor.at[0] < 0x80:
        value[0] = cursor.at[0]
        cursor.at += 1
        return True
    while cursor.at < cursor.end and shift < 70:
        byte = cursor.at[0]
        cursor.at += 1
        result |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            value[0] = result
            return True
        shift += 7
    return False


cdef inline bint read_token(Cursor* cursor, Field* field) noexcept nogil:
    """Reads a tag and its payload. A group's two ends are tokens with none."""
    cdef uint64_t wire_type, size
    if not read_varint(cursor, &field.tag):
        return False
    wire_type = field.tag & 7
    if wire_type == VARINT:
        return read_varint(cursor, &field.value)
    if wire_type == DELIMITED:
        if not read_varint(cursor, &size):
            return False
    elif wire_type == FIXED64:
        size = 8
    elif wire_type == FIXED32:
        size = 4
    else:
        return wire_type == GROUP_START or wire_type == GROUP_END
    if size > <uint64_t>(cursor.end - cursor.at):
        return False
    field.value = size
    field.body.at = cursor.at
    cursor.at += size
    field.body.end = cursor.at
    return True


cdef inline bint skip_group(Cursor* cursor) noexcept nogil:
    cdef Field inner
    cdef int64_t depth = 1
    while depth and read_token(cursor, &inner):
        depth += (inner.tag & 7 == GROUP_START) - (inner.tag & 7 == GROUP_END)
    return depth == 0


cdef inline int next_field(Cursor* cursor, Field* field) noexcept nogil:
    """Small enough to inline everywhere: it handles only a short field with a one-byte tag."""
    cdef const uint8_t* at = cursor.at
    cdef Cursor rest
    cdef int status
    if at == cursor.end:
        return END
    if 8 <= at[0] < 0x80:
        field.tag = at[0]
        if at[0] & 7 == VARINT:
            cursor.at += 1
            return FOUND if read_varint(cursor, &field.value) else MALFORMED
        if at[0] & 7 == DELIMITED and cursor.end - at >= 2 and at[1] < 0x80:
            if at[1] > cursor.end - at - 2:
                return MALFORMED
            field.value, cursor.at = at[1], at + 2 + at[1]
            field.body = Cursor(at + 2, cursor.at)
            return FOUND
    rest = cursor[0]  # A copy, so that the caller's cursor can stay in registers.
    status = next_field_of_any_form(&rest, field)
    cursor.at = rest.at
    return status


cdef inline int next_field_of_any_form(Cursor* cursor, Field* field) noexcept nogil:
    if not read_token(cursor, field) or field.tag < 8 or field.tag & 7 == GROUP_END:
        return MALFORMED
    if field.tag & 7 == GROUP_START:
        field.value, field.body.at = 0, cursor.at
        if not skip_group(cursor):
            return MALFORMED
        field.body.end = cursor.at
    return FOUND


cdef inline Cursor body_at(Cursor whole, uint64_t position) noexcept nogil:
    """The body of the delimited field that starts at `position`; empty if there is none."""
    cdef Field field
    if position < <uint64_t>(whole.end - whole.at):
        whole.at += position
        if next_field(&whole, &field) == FOUND and field.tag & 7 == DELIMITED:
            return field.body
    return Cursor(whole.end, whole.end)


cdef inline bint read_stat(Cursor body, Stat* stat) noexcept nogil:
    cdef Field field
    cdef int status
    cdef Cursor value
    # Nearly every stat is a one-byte id and then an integer or a reference.
    if body.end - body.at >= 4 and body.at[0] == STAT_ID and body.at[1] < 0x80:
        stat.id, stat.field.tag, value = body.at[1], body.at[2], Cursor(body.at + 3, body.end)
        if stat.field.tag in (STAT_UINT, STAT_INT, STAT_REF):
            if read_varint(&value, &stat.field.value) and value.at == value.end:
                return True
    stat.id = 0
    stat.field.tag = STAT_UNSET
    while True:
        status = next_field(&body, &field)
        if status != FOUND:
            return status == END
        if field.tag == STAT_ID:
            stat.id = <int64_t>field.value
        elif field.tag in (STAT_DOUBLE, STAT_UINT, STAT_INT, STAT_TEXT, STAT_BYTES, STAT_REF):
            stat.field = field


cdef inline bint take_small_stat(Cursor* event, Stat* stat) noexcept nogil:
    """If an event goes on with the commonest form: an id and a number, of one byte each."""
    cdef const uint8_t* at = event.at
    cdef uint32_t start
    if event.end - at < 6:
        return False
    memcpy(&start, at, 4)
    if start & 0x80FFFFFFU != EVENT_STAT | 4 << 8 | STAT_ID << 16 or at[5] >= 0x80:
        return False
    if at[4] != STAT_REF and at[4] != STAT_INT and at[4] != STAT_UINT:
        return False
    stat.id, stat.field.tag, stat.field.value, event.at = at[3], at[4], at[5], at + 6
    return True


cdef inline bint next_stat(Cursor* event, Cursor* stat) noexcept nogil:
    """Finds the next stat of an event that decoding has already found sound."""
    cdef Field field
    while next_field(event, &field) == FOUND:
        if field.tag == EVENT_STAT:
            stat[0] = field.body
            return True
    return False


cdef inline bint take_stat(Cursor* event, Stat* stat) noexcept nogil:
    """Finds and reads it."""
    cdef Cursor body
    return take_small_stat(event, stat) or next_stat(event, &body) and read_stat(body, stat)


cdef inline double double_of(const Stat* stat) noexcept nogil:
    cdef double value
    memcpy(&value, stat.field.body.at, 8)
    return value


cdef inline Py_ssize_t index_of(int64_t key, const int64_t* ids, Py_ssize_t count) noexcept nogil:
    """Where `key` is among sorted ids, or -1. Ids are usually dense, so guess before searching."""
    cdef Py_ssize_t low = 0, high = count, middle
    cdef uint64_t guess
    if count == 0:
        return -1
    guess = <uint64_t>key - <uint64_t>ids[0]
    if guess < <uint64_t>count and ids[guess] == key:
        return guess
    while low < high:
        middle = (low + high) >> 1
        if ids[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < count and ids[low] == key else -1
