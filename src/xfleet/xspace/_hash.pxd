# The hash by which kinds of event are told apart, and known again.

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from xfleet.xspace._wire cimport VARINT, Field


cdef inline uint64_t mix(uint64_t state, uint64_t value) noexcept nogil:
    state = (state ^ value) * 0x9E3779B97F4A7C15ULL
    return (state ^ state >> 29) + 0x632BE59BD9B4E019ULL


cdef inline uint64_t mix_value(uint64_t state, Field* field) noexcept nogil:
    cdef const uint8_t* at
    cdef uint64_t word
    # The constant keeps a value from passing for the id of a stat.
    state = mix(mix(state + 0xC2B2AE3D27D4EB4FULL, field.tag), field.value)
    if field.tag & 7 != VARINT:
        at = field.body.at
        while field.body.end - at >= 8:
            memcpy(&word, at, 8)
            state = mix(state, word)
            at += 8
        word = 0
        memcpy(&word, at, field.body.end - at)
        state = mix(state, word)
    return state
