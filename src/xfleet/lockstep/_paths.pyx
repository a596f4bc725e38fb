# cython: language_level=3, wraparound=False
"""The longest paths through a graph. Every index is checked, since graphs are also read back."""

from libc.stdint cimport int32_t, uint8_t

import numpy as np


def edges_in_order(const int32_t[::1] source, const int32_t[::1] target, const int32_t[::1] by_time):
    cdef Py_ssize_t nodes = by_time.shape[0]
    cdef int32_t[::1] by_source = np.argsort(source, kind="stable").astype(np.int32)
    cdef Py_ssize_t[::1] first = np.append(0, np.cumsum(np.bincount(source, minlength=nodes)))
    cdef Py_ssize_t[::1] awaited = np.bincount(target, minlength=nodes)
    cdef int32_t[::1] ready = np.empty(nodes, np.int32)
    cdef uint8_t[::1] is_ready = np.zeros(nodes, np.uint8)
    result = np.empty(source.shape[0], np.int32)
    cdef int32_t[::1] order = result
    cdef Py_ssize_t node, at, edge, done, found = 0, edges = 0, earliest = 0

    for node in range(nodes):
        if not awaited[node]:
            ready[found], is_ready[node] = node, True
            found += 1
    for done in range(nodes):
        if done == found:  # Only a wrong match makes nodes wait in a circle. The earliest goes on.
            while is_ready[by_time[earliest]]:
                earliest += 1
            ready[found], is_ready[by_time[earliest]] = by_time[earliest], True
            found += 1
        for at in range(first[ready[done]], first[ready[done] + 1]):
            edge = by_source[at]
            node = target[edge]
            if is_ready[node]:
                continue
            order[edges] = edge
            edges += 1
            awaited[node] -= 1
            if not awaited[node]:
                ready[found], is_ready[node] = node, True
                found += 1
    return result[:edges]


def relax(
    const int32_t[:] order,
    const int32_t[::1] source,
    const int32_t[::1] target,
    const double[::1] length,
    double[::1] time,
):
    result = np.full(time.shape[0], -1, np.int32)
    cdef int32_t[::1] last_edge = result
    cdef Py_ssize_t at, edge
    cdef double arrival
    with nogil:
        for at in range(order.shape[0]):
            edge = order[at]
            arrival = time[source[edge]] + length[edge]
            if arrival > time[target[edge]]:
                time[target[edge]], last_edge[target[edge]] = arrival, edge
    return result


def path_to(Py_ssize_t node, const int32_t[::1] last_edge, const int32_t[::1] source):
    result = np.empty(last_edge.shape[0], np.int32)
    cdef int32_t[::1] path = result
    cdef Py_ssize_t size = 0
    while last_edge[node] >= 0:
        path[size] = last_edge[node]
        node = source[last_edge[node]]
        size += 1
    return result[:size][::-1].copy()
