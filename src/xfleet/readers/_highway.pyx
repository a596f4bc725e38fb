# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""HighwayHash-64 with Riegeli's key. Brotli has no checksum, so only this shows damage."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

cdef struct State:
    uint64_t[4] v0, v1, mul0, mul1

cdef uint64_t[4] FIRST = [
    0xDBE6D5D5FE4CCE2FULL, 0xA4093822299F31D0ULL, 0x13198A2E03707344ULL, 0x243F6A8885A308D3ULL
]
cdef uint64_t[4] SECOND = [
    0x3BD39E10CB0EF593ULL, 0xC0ACF169B5F18A8CULL, 0xBE5466CF34E90C6CULL, 0x452821E638D01377ULL
]
cdef uint8_t[16] ZIPPER = [3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7]
cdef const char* KEY = b"Riegeli/records\nRiegeli/records\n"


cdef inline uint64_t swapped(uint64_t lane) noexcept nogil:
    return lane >> 32 | lane << 32


cdef inline void add_zipped(const uint64_t* lanes, uint64_t* to) noexcept nogil:
    cdef uint64_t[4] zipped
    cdef int at
    for at in range(32):
        (<uint8_t*>zipped)[at] = (<const uint8_t*>lanes)[(at & 16) + ZIPPER[at & 15]]
    for at in range(4):
        to[at] += zipped[at]


cdef inline void update(State* state, const void* packet) noexcept nogil:
    cdef uint64_t[4] lanes
    cdef int i
    memcpy(lanes, packet, 32)
    for i in range(4):
        state.v1[i] += state.mul0[i] + lanes[i]
        state.mul0[i] ^= <uint32_t>state.v1[i] * (state.v0[i] >> 32)
        state.v0[i] += state.mul1[i]
        state.mul1[i] ^= <uint32_t>state.v0[i] * (state.v1[i] >> 32)
    add_zipped(state.v1, state.v0)
    add_zipped(state.v0, state.v1)


cdef void update_with_rest(State* state, const uint8_t* rest, uint64_t size) noexcept nogil:
    cdef uint8_t[32] packet
    cdef uint32_t[8] halves
    cdef uint64_t odd = size & 3, whole = size - odd
    cdef int i
    memcpy(halves, state.v1, 32)
    for i in range(8):
        halves[i] = halves[i] << size | halves[i] >> (32 - size)
        state.v0[i >> 1] += size << 32 * (i & 1)
    memcpy(state.v1, halves, 32)
    memset(packet, 0, 32)
    memcpy(packet, rest, whole)
    if size & 16:
        memcpy(&packet[28], rest + size - 4, 4)
    elif odd:
        packet[16], packet[17], packet[18] = rest[whole], rest[whole + odd // 2], rest[size - 1]
    update(state, packet)


def riegeli_hash(const uint8_t[::1] data):
    """For a little-endian machine."""
    cdef State state
    cdef uint64_t[4] lanes
    cdef Py_ssize_t packet, size = data.shape[0]
    cdef int i, turn
    with nogil:
        memcpy(lanes, KEY, 32)
        for i in range(4):
            state.mul0[i], state.v0[i] = FIRST[i], FIRST[i] ^ lanes[i]
            state.mul1[i], state.v1[i] = SECOND[i], SECOND[i] ^ swapped(lanes[i])
        for packet in range(size // 32):
            update(&state, &data[32 * packet])
        if size % 32:
            update_with_rest(&state, &data[size - size % 32], size % 32)
        for turn in range(4):
            for i in range(4):
                lanes[i] = swapped(state.v0[i ^ 2])
            update(&state, lanes)
    return state.v0[0] + state.v1[0] + state.mul0[0] + state.mul1[0]
