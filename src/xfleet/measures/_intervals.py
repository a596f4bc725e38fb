"""Arithmetic on spans of time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.xspace import Mask, Times

Rows = NDArray[np.intp]  # Indices, usually of a plane's events.

_PIECE = 1 << 16


class Intervals(NamedTuple):
    """Spans that are sorted and do not touch."""

    start: Times
    end: Times

    @classmethod
    def of(cls, start: Times, end: Times) -> "Intervals":
        """The union of spans. Sorts its arguments in place."""
        # Which end belongs to which start makes no difference to the union.
        start.sort(kind="stable")  # Which is quick on sorted runs.
        end.sort(kind="stable")
        opens = np.ones(len(start) + 1, bool)
        opens[1:-1] = start[1:] > end[:-1]
        return cls(start[opens[:-1]], end[opens[1:]])

    @classmethod
    def union(cls, covers: Iterable["Intervals"]) -> "Intervals":
        filled = [cover for cover in covers if len(cover.start)]
        if len(filled) <= 1:
            return filled[0] if filled else cls(np.empty(0, np.int64), np.empty(0, np.int64))
        starts, ends = zip(*filled, strict=True)
        return cls.of(np.concatenate(starts), np.concatenate(ends))

    def within(self, start: Times, end: Times) -> Times:
        """How much it covers of each span from `start` to `end`."""
        if not len(start):
            return end - start
        before = self._covered_before(start.min(), end.max())
        return before(end) - before(start)

    def between(self, edges: Times) -> Times:
        """How much it covers from each of some ascending times to the next."""
        return np.diff(self._covered_before(edges[0], edges[-1])(edges))

    def _covered_before(self, earliest: int, latest: int) -> Callable[[Times], Times]:
        # Only the stretch in question, since callers walk a long capture a piece at a time.
        part = slice(np.searchsorted(self.end, earliest), np.searchsorted(self.start, latest))
        starts, ends = self.start[part], self.end[part]
        if not len(starts):
            return np.zeros_like
        through = np.cumsum(ends - starts)

        def before(time: Times) -> Times:
            last = np.maximum(np.searchsorted(starts, time) - 1, 0)
            covered: Times = through[last] - (ends[last] - time.clip(starts[last], ends[last]))
            return covered

        return before


class Labelled(NamedTuple):
    """Spans that are sorted and do not overlap, each with a number that is not negative."""

    start: Times
    end: Times
    label: NDArray[np.int32]

    @classmethod
    def outermost(cls, start: Times, end: Times, label: NDArray[np.integer]) -> "Labelled":
        """Each instant goes to the span that has been open for longest."""
        if (order := nesting_order(start, end - start)) is not None:
            start, end, label = start[order], end[order], label[order]
        is_outer = np.append(True, end[1:] > np.maximum.accumulate(end)[:-1])[: len(end)]
        start, end = start[is_outer], end[is_outer]
        start[1:] = np.maximum(start[1:], end[:-1])
        return cls(start, end, label[is_outer].astype(np.int32))

    def around(self, others: "Labelled") -> "Labelled":
        """Those of its spans in which some of the others start."""
        before, through = (np.searchsorted(others.start, times) for times in self[:2])
        return self.only(through > before)

    def only(self, chosen: Mask) -> "Labelled":
        return Labelled(self.start[chosen], self.end[chosen], self.label[chosen])

    def paint(self, times: Times, labels: NDArray[np.int32]) -> Mask:
        """Sets `labels` at the `times` that its spans cover, and returns which those are."""
        if not (len(self.start) and len(times)):
            return np.zeros(len(times), bool)
        span = np.searchsorted(self.start, times, side="right") - 1
        inside: Mask = (span >= 0) & (times < self.end[span])
        labels[inside] = self.label[span[inside]]
        return inside

    def at(self, times: Times, otherwise: int) -> Rows:
        """The label at each time."""
        labels = np.full(len(times), otherwise, np.int32)
        self.paint(times, labels)
        return labels.astype(np.intp)


NO_SPANS = Labelled(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int32))


def distinct_times(*arrays: Times) -> Times:
    """Ascending. For arrays that are sorted already, this is many times faster than `np.unique`."""
    times = np.concatenate(arrays)
    times.sort(kind="stable")
    distinct: Times = times[np.append(True, times[1:] != times[:-1])[: len(times)]]
    return distinct


def in_pieces(times: Times, overlap: int = 0) -> Iterator[Times]:
    """Slices of `times`, to bound the memory that working on them takes."""
    return (times[at : at + _PIECE + overlap] for at in range(0, len(times) - overlap, _PIECE))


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
