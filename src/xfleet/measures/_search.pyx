# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Merges sorted spans and looks times up among them, without the GIL.

The times may come in any order, but mostly ascend. So each search starts where the last one ended.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t

import numpy as np


def require_length(Py_ssize_t size, *columns):
    if any([each is not None and len(each) != size for each in columns]):
        raise ValueError("the columns differ in length")


def counts_until(among, const int64_t[:] times):
    """What `np.searchsorted` gives from the right, several times faster."""
    cdef const int64_t[::1] ascending = np.ascontiguousarray(among)
    result = np.empty(times.shape[0], np.intp)
    cdef Py_ssize_t[::1] counts = result
    cdef Py_ssize_t index, count = 0
    with nogil:
        for index in range(times.shape[0]):
            count = count_until(&ascending[0], ascending.shape[0], times[index], count)
            counts[index] = count
    return result


def covered(
    const int64_t[::1] start, const int64_t[:] end, const int64_t[:] since, const int64_t[:] until
):
    """How much some sorted spans that do not overlap cover, from each `since` to its `until`."""
    require_length(start.shape[0], end)
    require_length(since.shape[0], until)
    result = np.empty(since.shape[0], np.int64)
    cdef int64_t[::1] lengths = result, totals = np.empty(start.shape[0] + 1, np.int64)
    cdef Py_ssize_t index, begun = 0
    with nogil:
        totals[0] = 0
        for index in range(start.shape[0]):
            totals[index + 1] = totals[index] + end[index] - start[index]
        for index in range(since.shape[0]):
            begun = count_until(&start[0], start.shape[0], since[index], begun)
            lengths[index] = still_to_run(end, begun, since[index]) - totals[begun]
            begun = count_until(&start[0], start.shape[0], until[index], begun)
            lengths[index] += totals[begun] - still_to_run(end, begun, until[index])
    return result


cdef inline int64_t still_to_run(
    const int64_t[:] end, Py_ssize_t begun, int64_t time
) noexcept nogil:
    return end[begun - 1] - time if begun and end[begun - 1] > time else 0


def paint(
    const int64_t[::1] start,
    const int64_t[:] end,
    const int32_t[:] label,
    const int64_t[:] times,
    int32_t[:] labels,
):
    """Sets `labels` at the times that some such spans cover, and returns which those are."""
    require_length(start.shape[0], end, label)
    require_length(times.shape[0], labels)
    result = np.zeros(times.shape[0], bool)
    cdef uint8_t[::1] is_inside = result.view(np.uint8)
    cdef Py_ssize_t index, begun = 0
    with nogil:
        for index in range(times.shape[0] if start.shape[0] else 0):
            begun = count_until(&start[0], start.shape[0], times[index], begun)
            if begun and times[index] < end[begun - 1]:
                labels[index], is_inside[index] = label[begun - 1], True
    return result


def merge(int64_t[:] start, int64_t[:] end):
    """Joins the spans that touch, in place, and returns how many are left. Both must ascend."""
    require_length(start.shape[0], end)
    cdef Py_ssize_t index, count = min(start.shape[0], 1)
    cdef bint is_apart
    with nogil:
        for index in range(1, start.shape[0]):
            is_apart = start[index] > end[count - 1]
            start[count] = start[index]
            count += is_apart
            end[count - 1] = end[index]
    return count
