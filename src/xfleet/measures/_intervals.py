"""Arithmetic on spans of time."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.xspace._model import Times


class Cover(NamedTuple):
    """Spans that are sorted and do not touch."""

    start: Times
    end: Times

    @classmethod
    def of(cls, start: Times, end: Times) -> "Cover":
        """The union of spans. Sorts its arguments in place."""
        # Which end belongs to which start makes no difference to the union.
        start.sort(kind="stable")  # Which is quick on sorted runs.
        end.sort(kind="stable")
        opens = np.ones(len(start) + 1, bool)
        opens[1:-1] = start[1:] > end[:-1]
        return cls(start[opens[:-1]], end[opens[1:]])

    @classmethod
    def union(cls, covers: Iterable["Cover"]) -> "Cover":
        filled = [cover for cover in covers if len(cover.start)]
        if len(filled) <= 1:
            return filled[0] if filled else cls(np.empty(0, np.int64), np.empty(0, np.int64))
        starts, ends = zip(*filled, strict=True)
        return cls.of(np.concatenate(starts), np.concatenate(ends))

    def within(self, start: Times, end: Times) -> Times:
        """How much of each of some spans it covers."""
        if not len(start):
            return end - start
        # Only the stretch in question, since callers walk a long capture a piece at a time.
        part = slice(np.searchsorted(self.end, start.min()), np.searchsorted(self.start, end.max()))
        starts, ends = self.start[part], self.end[part]
        if not len(starts):
            return np.zeros(len(start), np.int64)
        through = np.cumsum(ends - starts)

        def before(time: Times) -> Times:
            last = np.maximum(np.searchsorted(starts, time) - 1, 0)
            covered: Times = through[last] - (ends[last] - time.clip(starts[last], ends[last]))
            return covered

        return before(end) - before(start)


def nesting_order(start: Times, duration: Times) -> NDArray[np.intp] | None:
    """By start, and the longer of two that start together first. None if they are so already."""
    is_inside = (start[1:] == start[:-1]) & (duration[1:] <= duration[:-1])
    if ((start[1:] > start[:-1]) | is_inside).all():
        return None
    order = np.argsort(start, kind="stable")
    with_next = np.append(np.diff(start[order]) == 0, False)
    is_tied = with_next | np.roll(with_next, 1)
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((-duration[tied], start[tied]))]
    return order
