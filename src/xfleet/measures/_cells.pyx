# cython: language_level=3, initializedcheck=False, show_performance_hints=False
"""Adds to matrices of ops by steps in place, without the GIL. NumPy would make a dozen copies."""

from libc.stdint cimport int64_t, uint8_t, uint64_t


def add_segments(
    segments,
    const Py_ssize_t[::1] row_of_op,
    const Py_ssize_t[::1] column_of_slot,
    int64_t[::1] by_op,
    int64_t[:, ::1] by_cell,
    uint8_t[:, ::1] ran_in_step,
):
    """Adds each one's length to its op and to its cell. The odd slots are the steps."""
    cdef const int64_t[::1] start, end, op, slot
    cdef Py_ssize_t index, row, column
    start, end, op, slot = segments
    with nogil:
        for index in range(start.shape[0]):
            row, column = row_of_op[op[index]], column_of_slot[slot[index]]
            by_op[op[index]] += end[index] - start[index]
            by_cell[row, column] += end[index] - start[index]
            ran_in_step[row, column] |= slot[index] & 1


def keep_what_is_waited_for(
    int64_t[:, ::1] by_step,
    const Py_ssize_t[::1] rows,
    const Py_ssize_t[::1] columns,
    const uint8_t[::1] is_collective,
    const int64_t[:, :] self_ps,
    const int64_t[:, :] exposed_ps,
):
    """Takes a plane's exposed time where it is the greater, or for a collective the lesser.

    `rows` and `columns` say where its cells go. A column of -1 is left out. So is a cell with no
    self time, and -1 in `by_step` means that no plane has had any.
    """
    cdef Py_ssize_t op, step
    cdef int64_t own
    cdef int64_t* kept
    with nogil:
        for op in range(rows.shape[0]):
            for step in range(columns.shape[0]):
                if columns[step] < 0 or self_ps[op, step] <= 0:
                    continue
                own, kept = exposed_ps[op, step], &by_step[rows[op], columns[step]]
                if is_collective[op]:  # Without its sign, -1 is the greatest.
                    kept[0] = min(<uint64_t>own, <uint64_t>kept[0])
                else:
                    kept[0] = max(own, kept[0])
