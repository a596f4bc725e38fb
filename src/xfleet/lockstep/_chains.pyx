# cython: language_level=3
"""Runs each worker along its chain of marks, holding it where it needs its peers."""

from libc.stdint cimport uint8_t

import numpy as np


def delays(
    const Py_ssize_t[:] edges,
    const Py_ssize_t[:] meeting,
    const uint8_t[:] is_need,
    const double[:] progress,
    const double[:] transfer,
    const double[:] start,
):
    result = np.empty(len(meeting))
    cdef double[:] delay_at = result
    cdef double[:] delay = np.array(start)
    cdef Py_ssize_t[:] at = np.array(edges[:-1])
    cdef Py_ssize_t meetings = np.max(meeting, initial=0) + 1
    cdef double[:] ready = np.full(meetings, -np.inf)
    cdef Py_ssize_t[:] awaited = np.bincount(
        np.asarray(meeting)[np.asarray(is_need) == 0], minlength=meetings
    )
    cdef Py_ssize_t worker, mark, left = len(meeting), left_before
    cdef bint is_stuck = False

    while left:
        left_before = left
        for worker in range(at.shape[0]):
            for mark in range(at[worker], edges[worker + 1]):
                if not is_need[mark]:
                    ready[meeting[mark]] = max(
                        ready[meeting[mark]], progress[mark] + delay[worker] + transfer[mark]
                    )
                    awaited[meeting[mark]] -= 1
                elif awaited[meeting[mark]] and not is_stuck:
                    break
                else:
                    is_stuck = False
                    delay[worker] = max(
                        delay[worker], ready[meeting[mark]] + transfer[mark] - progress[mark]
                    )
                delay_at[mark] = delay[worker]
                at[worker] = mark + 1
                left -= 1
        # Only a wrong match makes workers wait in a circle. One of them then goes on.
        is_stuck = left == left_before
    return result
