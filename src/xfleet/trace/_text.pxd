# Numbers, text and protobuf framing. Each function writes at `at`, where the caller has
# reserved room, and returns the new end.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

cdef enum:
    WORST_ESCAPE = 6  # The most bytes that put_text writes for one: \u001f.


cdef inline uint8_t* put(uint8_t* at, const void* source, size_t size) noexcept nogil:
    memcpy(at, source, size)
    return at + size


cdef inline uint8_t* put_digits(uint8_t* at, uint64_t value, int count) noexcept nogil:
    """Exactly `count` digits, found two at a time."""
    cdef uint8_t* cursor = at + count
    cdef uint32_t pair
    while cursor - at >= 2:
        pair = value % 100
        value //= 100
        cursor -= 2
        cursor[0] = 48 + pair // 10
        cursor[1] = 48 + pair % 10
    if cursor > at:
        at[0] = 48 + value
    return at + count


cdef inline uint8_t* put_unsigned(uint8_t* at, uint64_t value) noexcept nogil:
    cdef int count = 1
    cdef uint64_t power = 10
    while count < 20 and value >= power:
        count += 1
        power *= 10
    return put_digits(at, value, count)


cdef inline uint8_t* put_signed(uint8_t* at, uint64_t bits) noexcept nogil:
    if <int64_t>bits < 0:
        return put_unsigned(put(at, "-", 1), ~bits + 1)
    return put_unsigned(at, bits)


cdef inline uint8_t* put_microseconds(uint8_t* at, uint64_t picoseconds) noexcept nogil:
    cdef uint32_t fraction = picoseconds % 1000000
    at = put(put_unsigned(at, picoseconds // 1000000), ".", 1)
    if fraction % 1000 == 0:  # Host clocks count nanoseconds.
        return put_digits(at, fraction // 1000, 3)
    return put_digits(at, fraction, 6)


cdef inline int utf8_sequence(const uint8_t* text, const uint8_t* end) noexcept nogil:
    """The length of the non-ASCII character at `text`, or minus the bytes to replace."""
    cdef uint8_t lead = text[0]
    cdef int seen = 1, size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    # The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
    cdef uint8_t low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    cdef uint8_t high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    if not 0xC2 <= lead <= 0xF4:
        return -1
    while seen < size:
        if seen == end - text or not low <= text[seen] <= high:
            return -seen
        seen, low, high = seen + 1, 0x80, 0xBF
    return size


cdef inline uint8_t* put_text(
    uint8_t* at, const uint8_t* text, const uint8_t* end, bint as_json
) noexcept nogil:
    """Valid UTF-8, with U+FFFD wherever Python's decoder would put one."""
    cdef const char* hex_digits = "0123456789abcdef"
    cdef uint8_t byte
    cdef int size
    while text < end:
        byte = text[0]
        if byte >= 0x80:
            size = utf8_sequence(text, end)
            at = put(at, text, size) if size > 0 else put(at, b"\xef\xbf\xbd", 3)
            text += size if size > 0 else -size
            continue
        if as_json and byte < 0x20:
            at = put(put(at, "\\u00", 4), hex_digits + (byte >> 4), 1)
            byte = hex_digits[byte & 15]
        elif as_json and (byte == b'"' or byte == b"\\"):
            at = put(at, "\\", 1)
        at[0] = byte
        at += 1
        text += 1
    return at


cdef inline uint8_t* put_varint(uint8_t* at, uint64_t value) noexcept nogil:
    while value >= 0x80:
        at[0] = <uint8_t>(value | 0x80)
        at += 1
        value >>= 7
    at[0] = <uint8_t>value
    return at + 1


cdef inline uint8_t* put_varint_field(uint8_t* at, int number, uint64_t value) noexcept nogil:
    return put_varint(put_varint(at, number << 3), value) if value else at


cdef inline uint8_t* open_field(uint8_t* at, int number) noexcept nogil:
    """Starts a delimited field, on the guess that one byte will hold its length."""
    return put_varint(at, number << 3 | 2) + 1


cdef inline uint8_t* close_field(uint8_t* body, uint8_t* end) noexcept nogil:
    cdef uint8_t[10] length
    cdef Py_ssize_t extra = put_varint(length, end - body) - length - 1
    if extra:
        memmove(body + extra, body, end - body)
    memcpy(body - 1, length, extra + 1)
    return end + extra
