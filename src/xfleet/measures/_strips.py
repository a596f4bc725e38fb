"""A coarse timeline of each step, which lets the report draw it without the trace.

A strip cuts the gap before a step, and then the step, into equally many bins. A bin has a byte for
each of compute, collectives and transfers: its share, of 255.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.measures._intervals import Intervals
from xfleet.measures._steps import Steps

_MOST_BINS = 48
_BINS_IN_ALL = 1 << 16
_ROLES = 3
_FULL = 255


class Strips:
    def __init__(self, steps: Steps) -> None:
        bins = min(max(_BINS_IN_ALL // (2 * steps.size + 1), 1), _MOST_BINS)
        start, end = (times[:-1] for times in steps.slots()) if steps.size else (steps.start,) * 2
        inside = np.outer(end - start, np.arange(bins) / bins).astype(np.int64)
        self._edges = np.append(start[:, None] + inside, end[-1:])
        self._size = steps.size
        self._busy: list[NDArray[np.uint8]] = []

    def add(self, busy: Intervals) -> None:
        """Takes when the next role, or any before it, runs."""
        if self._size:
            share = busy.between(self._edges) / np.maximum(np.diff(self._edges), 1)
            self._busy.append(np.rint(_FULL * share).astype(np.uint8))

    def by_step(self) -> pa.Array:
        data = np.diff(np.column_stack(self._busy), prepend=np.uint8(0)).tobytes()
        each = pa.binary(len(data) // self._size)
        return pa.Array.from_buffers(each, self._size, [None, pa.py_buffer(data)]).cast(pa.binary())


def read_strip(strip: bytes) -> NDArray[np.float64]:
    """For the gap and for the step: a row for each bin, with the share of each role."""
    return np.frombuffer(strip, np.uint8).reshape(2, -1, _ROLES) / _FULL
