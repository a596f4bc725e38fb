# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False
"""Passes over the events of a thread in time order, without the GIL.

Given a `thread` for each event, one pass takes several threads, one after another.
"""

cimport cython
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t

from xfleet.measures._search cimport count_until

import numpy as np

from xfleet.measures._search import require_length

cpdef enum SpanType:
    MARKER  # Takes no part.
    OP
    ANNOTATION  # Looks like the user's, but inside a runtime span it is the runtime's.
    CALLBACK  # The same on a thread of the runtime, where the user's code runs only inside an op.
    PYTHON  # Counts only where nothing else accounts for the time.
    RUNTIME  # Leaves its time to what it is inside, unless it has an op of its own.

cdef enum:
    END, CHARGED, SPAN_TYPE  # The columns of the stack.


def is_in_nesting_order(
    const int64_t[:] start, const int64_t[:] duration, const Py_ssize_t[:] thread
):
    """Whether the events come by thread and start, and outermost first."""
    require_length(start.shape[0], duration, thread)
    cdef Py_ssize_t row
    cdef bint is_in_order = True
    with nogil:
        for row in range(1, start.shape[0]):
            if thread is not None and thread[row] != thread[row - 1]:
                is_in_order = thread[row] > thread[row - 1]
            elif start[row] == start[row - 1]:
                is_in_order = duration[row] <= duration[row - 1]
            else:
                is_in_order = start[row] > start[row - 1]
            if not is_in_order:
                break
    return is_in_order


@cython.final
cdef class Sweep:
    """Gives each instant of a thread to the innermost op, as segments cut at `edges`.

    `tally` has a row an op: occurrences, total, minimum and maximum duration.
    """

    cdef const int32_t[::1] ops
    cdef const uint8_t[::1] span_types
    cdef const int64_t[::1] edges
    cdef int64_t[:, ::1] tally, stack, segments
    cdef Py_ssize_t depth, count, slot, thread
    cdef int64_t now

    def __cinit__(self, ops, span_types, edges, tally):
        self.ops, self.span_types, self.edges, self.tally = ops, span_types, edges, tally
        if len(ops) != len(span_types) or ops.max(initial=-1) >= len(tally) or tally.shape[1] != 4:
            raise ValueError("the tables do not fit together")
        self.stack = np.empty((0, 3), np.int64)

    def feed(self, const int64_t[::1] start, const int64_t[::1] duration,
             const int32_t[::1] kind, const Py_ssize_t[::1] thread, bint is_last):
        """Takes the next events, outermost first. Returns rows of start, end, op and slot."""
        cdef Py_ssize_t row, size = start.shape[0]
        require_length(size, duration, kind, thread)
        stack = np.empty((self.depth + size, 3), np.int64)
        stack[: self.depth] = self.stack[: self.depth]
        self.stack, self.count = stack, 0
        self.segments = np.empty((4, 2 * size + 64), np.int64)
        with nogil:
            for row in range(size):
                if thread is not None and thread[row] != self.thread:
                    self.advance(INT64_MAX)
                    self.thread, self.now, self.slot = thread[row], 0, 0
                if 0 <= kind[row] < self.ops.shape[0] and self.span_types[kind[row]] != MARKER:
                    self.advance(start[row])
                    self.push(kind[row], start[row], duration[row])
            if is_last:
                self.advance(INT64_MAX)
        return np.asarray(self.segments)[:, : self.count]

    cdef inline int advance(self, int64_t until) except -1 nogil:
        while self.depth and self.stack[self.depth - 1, END] <= until:
            self.charge(self.stack[self.depth - 1, END])
            self.depth -= 1
        if self.depth:
            self.charge(until)
        self.now = max(self.now, until)
        return 0

    cdef inline int charge(self, int64_t until) except -1 nogil:
        cdef int64_t end, op = self.stack[self.depth - 1, CHARGED]
        while op >= 0 and self.now < until:
            self.slot = count_until(&self.edges[0], self.edges.shape[0], self.now, self.slot)
            end = min(until, self.edges[self.slot]) if self.slot < self.edges.shape[0] else until
            if self.count == self.segments.shape[1]:
                self.grow()
            self.segments[0, self.count] = self.now
            self.segments[1, self.count] = end
            self.segments[2, self.count] = op
            self.segments[3, self.count] = self.slot
            self.count += 1
            self.now = end
        self.now = max(self.now, until)
        return 0

    cdef int grow(self) except -1 with gil:
        larger = np.empty((4, 2 * self.count), np.int64)
        larger[:, : self.count] = self.segments
        self.segments = larger
        return 0

    cdef inline void push(self, int32_t kind, int64_t start, int64_t duration) noexcept nogil:
        cdef int64_t op = self.ops[kind], span_type = self.span_types[kind]
        cdef int64_t outer_op = self.stack[self.depth - 1, CHARGED] if self.depth else -1
        cdef int64_t outer = self.stack[self.depth - 1, SPAN_TYPE] if self.depth else PYTHON
        if (
            span_type == ANNOTATION and outer == RUNTIME
            or span_type == CALLBACK and outer != OP and outer != CALLBACK
            or span_type == PYTHON and outer != PYTHON
        ):
            return
        if op >= 0:
            self.tally[op, 0] += 1
            self.tally[op, 1] = min(self.tally[op, 1], INT64_MAX - duration) + duration
            self.tally[op, 2] = min(self.tally[op, 2], duration)
            self.tally[op, 3] = max(self.tally[op, 3], duration)
        elif outer_op >= 0:  # It may outlast the op that it began in, but cannot prolong it.
            duration = min(duration, self.stack[self.depth - 1, END] - start)
        self.stack[self.depth, END] = start + duration
        self.stack[self.depth, CHARGED] = op if op >= 0 else outer_op
        self.stack[self.depth, SPAN_TYPE] = span_type
        self.depth += 1


def lanes(
    const int64_t[::1] start, const int64_t[::1] end, int most, const Py_ssize_t[::1] thread=None
):
    """Puts each event, outermost first, in the first lane where it nests or stands alone."""
    require_length(start.shape[0], end, thread)
    if most < 1:
        raise ValueError("there is no lane")
    result = np.empty(start.shape[0], np.int32)
    cdef int32_t[::1] lane_of = result
    cdef int64_t[::1] parent = np.empty(start.shape[0], np.int64), top = np.full(most, -1)
    cdef Py_ssize_t row, lane = 0
    with nogil:
        for row in range(start.shape[0]):
            if thread is not None and row and thread[row] != thread[row - 1]:
                top[:] = -1
            for lane in range(most):
                while top[lane] >= 0 and end[top[lane]] <= start[row]:
                    top[lane] = parent[top[lane]]
                if top[lane] < 0 or end[row] <= end[top[lane]]:
                    break
            parent[row], top[lane], lane_of[row] = top[lane], row, lane
    return result


def enclosing(const int64_t[::1] start, const int64_t[::1] end, const uint8_t[::1] is_chosen,
              const uint8_t[::1] begins_thread):
    """For each event, outermost first, the innermost chosen other one that it starts in, or -1."""
    require_length(start.shape[0], end, is_chosen, begins_thread)
    result = np.empty(start.shape[0], np.int32)
    cdef int32_t[::1] around = result
    cdef Py_ssize_t row
    cdef int32_t top = -1
    with nogil:
        for row in range(start.shape[0]):
            if begins_thread[row]:
                top = -1
            while top >= 0 and end[top] <= start[row]:
                top = around[top]
            around[row] = top
            if is_chosen[row]:
                top = row
    return result


def rows_with(const int32_t[::1] kind, const uint8_t[::1] is_chosen, Py_ssize_t first):
    """The events of the chosen kinds, counted from `first`."""
    cdef Py_ssize_t row, count = 0, kinds = is_chosen.shape[0]
    result = np.empty(kind.shape[0], np.intp)
    cdef Py_ssize_t[::1] rows = result
    with nogil:
        for row in range(kind.shape[0]):
            rows[count] = first + row
            count += 0 <= kind[row] < kinds and is_chosen[kind[row]] != 0
    return result[:count].copy()
