"""Viewers stack the events of a thread, and drop one that neither nests nor follows.

Perfetto also rounds a start and a duration to nanoseconds one by one, so that two events can
come to overlap that did not.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from xfleet.measures import lanes, nesting_order
from xfleet.trace._processes import Process, Thread, unused_ids
from xfleet.trace._templates import Rows
from xfleet.xspace import Times

_MOST_LANES = 1000
_COUNTED_AT_A_TIME = 1 << 18


def count_dropped(process: Process) -> int:
    """How many events Perfetto drops from its JSON. In a long trace, a few may be missed."""
    plane, dropped = process.plane, 0
    _, first, which = np.unique(process.line_threads, return_index=True, return_inverse=True)
    for at in range(0, len(process.rows), _COUNTED_AT_A_TIME):
        rows = process.rows[at : at + _COUNTED_AT_A_TIME]
        thread = first[which].take(plane.line_of(rows))  # Lines may share one.
        are_all = rows[-1] - rows[0] == len(rows) - 1
        chosen = slice(rows[0], rows[-1] + 1) if are_all else rows.astype(np.intp)
        start, duration = (
            _as_perfetto_reads(t[chosen]) for t in (plane.start_ps, plane.duration_ps)
        )
        if (order := nesting_order(start, duration, thread)) is not None:
            start, duration, thread = start[order], duration[order], thread[order]
        dropped += int(np.count_nonzero(lanes(start, start + duration, 2, thread)))
    return dropped


def safe_from_rounding(process: Process) -> Process:
    """With both ends of its events rounded, if the viewer would move the end of any."""
    plane = process.plane
    start, duration = plane.start_ps[process.rows], plane.duration_ps[process.rows]
    end_as_read = _as_perfetto_reads(start) + _as_perfetto_reads(duration)
    is_safe = (end_as_read == _as_perfetto_reads(start + duration)).all()
    return process if is_safe else in_nanoseconds(process)


def in_nanoseconds(process: Process) -> Process:
    """Rounding both ends keeps whatever nests or follows as it is."""
    plane = process.plane
    start, end = (
        (times + 500) // 1000 * 1000
        for times in (plane.start_ps, plane.start_ps + plane.duration_ps)
    )
    return replace(process, plane=replace(plane, start_ps=start, duration_ps=end - start))


def spread_overlaps(process: Process) -> Process:
    """Moves the events that partly overlap to extra threads. All others keep their thread id."""
    row_threads = process.thread_ids(slice(None))
    start = process.plane.start_ps[process.rows]
    end = start + np.maximum(process.plane.duration_ps[process.rows], 1)
    threads, fresh = dict(process.threads), unused_ids(process.threads)
    for rows in list(stacked(row_threads, start, end)):
        lane = lanes_of(start[rows], end[rows])
        ids = [int(row_threads[rows[0]]), *(next(fresh) for _ in range(lane.max()))]
        name, sort_index = threads[ids[0]]
        for number, extra in enumerate(ids[1:], start=1):
            threads[extra] = Thread(f"{name} (overlap {number})", sort_index or ids[0])
        row_threads[rows] = np.array(ids, np.uint32)[lane]
    return replace(process, threads=threads, row_threads=row_threads)


def stacked(threads: Rows, start: Times, end: Times) -> Iterator[Times]:
    """The indices of each thread's events, by start, and the outer of two first."""
    order = np.argsort(threads, kind="stable")
    for some in filter(len, np.split(order, np.flatnonzero(np.diff(threads[order])) + 1)):
        nesting = nesting_order(start[some], end[some] - start[some])
        yield some if nesting is None else some[nesting]


def lanes_of(start: Times, end: Times) -> Times:
    """For events as `stacked` orders them. The search is bounded: past it, each gets a new lane."""
    lane = lanes(start, end, _MOST_LANES).astype(np.int64)
    is_past = lane == _MOST_LANES - 1
    lane[is_past] += np.arange(np.count_nonzero(is_past))
    return lane


def _as_perfetto_reads(picoseconds: Times) -> Times:
    """Nanoseconds, by way of microseconds in a double."""
    nanoseconds = picoseconds / 1e6
    nanoseconds *= 1000
    nanoseconds += 0.5
    return nanoseconds.astype(np.int64)
