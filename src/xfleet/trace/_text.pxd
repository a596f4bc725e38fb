# Numbers, text and protobuf framing. Each function writes at `at`, where the caller has
# reserved room, and returns the new end. Some scribble up to OVERRUN bytes past that end, since
# whole words are quicker than exact lengths.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

cdef extern from * nogil:
    int trailing_zeros "__builtin_ctzll"(uint64_t)

cdef enum:
    WORST_ESCAPE = 6  # The most bytes that put_text writes for one: \u001f.
    OVERRUN = 32


cdef inline uint8_t* put(uint8_t* at, const void* source, size_t size) noexcept nogil:
    memcpy(at, source, size)
    return at + size


cdef inline uint8_t* put_padded(uint8_t* at, const uint8_t* source, size_t size) noexcept nogil:
    """For a source that is followed by OVERRUN bytes to spare."""
    cdef size_t done = OVERRUN
    memcpy(at, source, OVERRUN)
    while done < size:
        memcpy(at + done, source + done, OVERRUN)
        done += OVERRUN
    return at + size


cdef inline uint64_t in_each_byte(uint8_t value) noexcept nogil:
    return value * 0x0101010101010101ULL


cdef inline uint64_t eight_digits(uint64_t value) noexcept nogil:
    """A digit in each byte. The word is split in two, four and eight, all parts at once."""
    cdef uint64_t parts = value // 10000 | (value % 10000) << 32
    cdef uint64_t high = (parts * 10486 >> 20) & 0x0000007F0000007FULL  # Over 100.
    parts = high | (parts - 100 * high) << 16
    high = (parts * 103 >> 10) & 0x000F000F000F000FULL  # Over 10.
    return high | (parts - 10 * high) << 8


cdef inline uint8_t* put_digits(uint8_t* at, uint64_t digits, int count) noexcept nogil:
    """The last `count` of eight."""
    digits = (digits | in_each_byte(b"0")) >> 8 * (8 - count)
    memcpy(at, &digits, 8)
    return at + count


cdef inline uint8_t* put_leading(uint8_t* at, uint64_t value) noexcept nogil:
    """Of up to eight digits."""
    cdef uint64_t digits = eight_digits(value)
    return put_digits(at, digits, 8 - (trailing_zeros(digits | 1ULL << 56) >> 3))


cdef inline uint8_t* put_unsigned(uint8_t* at, uint64_t value) noexcept nogil:
    cdef uint64_t high = value // 100000000U
    if not high:
        return put_leading(at, value)
    if high < 100000000U:
        at = put_leading(at, high)
    else:
        at = put_digits(put_leading(at, high // 100000000U), eight_digits(high % 100000000U), 8)
    return put_digits(at, eight_digits(value % 100000000U), 8)


cdef inline uint8_t* put_signed(uint8_t* at, uint64_t bits) noexcept nogil:
    if <int64_t>bits < 0:
        return put_unsigned(put(at, "-", 1), ~bits + 1)
    return put_unsigned(at, bits)


cdef inline uint8_t* put_three_digits(uint8_t* at, uint32_t value) noexcept nogil:
    cdef uint32_t hundreds = value // 100, tens = value // 10
    cdef uint32_t digits = hundreds | (tens - 10 * hundreds) << 8 | (value - 10 * tens) << 16
    digits |= <uint32_t>in_each_byte(b"0")
    memcpy(at, &digits, 4)
    return at + 3


cdef inline uint8_t* put_microseconds(uint8_t* at, uint64_t picoseconds) noexcept nogil:
    cdef uint64_t nanoseconds = picoseconds // 1000U, microseconds = picoseconds // 1000000U
    at = put(put_unsigned(at, microseconds), ".", 1)
    at = put_three_digits(at, nanoseconds - 1000 * microseconds)
    if picoseconds == 1000 * nanoseconds:  # As host clocks count.
        return at
    return put_three_digits(at, picoseconds - 1000 * nanoseconds)


cdef inline bint is_plain(uint64_t word) noexcept nogil:
    """Whether no byte is a control, a quote, a backslash or beyond ASCII."""
    cdef uint64_t controls = word - in_each_byte(0x20)
    cdef uint64_t quotes = (word ^ in_each_byte(b'"')) - in_each_byte(1)
    cdef uint64_t backslashes = (word ^ in_each_byte(b"\\")) - in_each_byte(1)
    return (word | controls | quotes | backslashes) & in_each_byte(0x80) == 0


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
    cdef uint64_t word
    cdef int size
    while end - text >= 8:
        memcpy(&word, text, 8)
        if not is_plain(word):
            break
        at = put(at, &word, 8)
        text += 8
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
