"""Viewers stack the events of a thread, and drop one that neither nests nor follows."""

from dataclasses import replace

import numpy as np

from xfleet.measures._sweep import lanes
from xfleet.trace._processes import Process, Thread, unused_ids

_MOST_LANES = 1000


def spread_overlaps(process: Process) -> Process:
    """Moves such events to extra threads. All others keep their thread id."""
    row_threads = process.thread_ids(slice(None))
    start = process.plane.start_ps[process.rows]
    end = start + np.maximum(process.plane.duration_ps[process.rows], 1)
    order = np.lexsort((-end, start, row_threads))
    threads, fresh = dict(process.threads), unused_ids(process.threads)
    for rows in filter(len, np.split(order, np.flatnonzero(np.diff(row_threads[order])) + 1)):
        lane = lanes(start[rows], end[rows], _MOST_LANES)
        ids = [int(row_threads[rows[0]]), *(next(fresh) for _ in range(lane.max()))]
        name, sort_index = threads[ids[0]]
        for number, extra in enumerate(ids[1:], start=1):
            threads[extra] = Thread(f"{name} (overlap {number})", sort_index or ids[0])
        row_threads[rows] = np.array(ids, np.uint32)[lane]
    return replace(process, threads=threads, row_threads=row_threads)
