# cython: language_level=3
"""Picks events out of our own JSON by their times, without parsing the rest or holding the GIL."""

from libc.string cimport memchr, memcmp, memcpy


def lines_within(bytes lines, double start_us, double end_us):
    """All but the lines whose event is surely outside that time."""
    cdef bytearray kept = bytearray(len(lines))
    cdef char* first = kept
    cdef char* out = first
    cdef const char* line = lines
    cdef const char* stop = line + len(lines)
    cdef const char* end
    cdef const char* at
    cdef double start, duration
    with nogil:
        while line < stop:
            end = <const char*>memchr(line, c"\n", stop - line)
            end = end + 1 if end else stop
            at = line
            start = whole_part(&at, end, b',"ts":', 6)
            duration = whole_part(&at, end, b',"dur":', 7)
            if start < 0 or duration < 0 or (start <= end_us and start + duration + 2 >= start_us):
                memcpy(out, line, end - line)
                out += end - line
            line = end
    return bytes(kept[: out - first])


cdef double whole_part(const char** at, const char* end, const char* key, int size) noexcept nogil:
    """Of the number after the next such key, or -1. Moves `at` past it."""
    cdef const char* here = at[0]
    cdef double number = 0
    while end - here > size and (here[0] != key[0] or memcmp(here, key, size)):
        here += 1
    if end - here <= size or not c"0" <= here[size] <= c"9":
        return -1
    here += size
    while here < end and c"0" <= here[0] <= c"9":
        number = 10 * number + (here[0] - c"0")
        here += 1
    at[0] = here
    return number
