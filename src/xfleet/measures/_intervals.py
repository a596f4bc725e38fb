"""Arithmetic on spans of time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.measures._search import covered, merge, paint
from xfleet.measures._sweep import is_in_nesting_order
from xfleet.xspace import Mask, Times

Rows = NDArray[np.intp]  # Indices, usually of a plane's events.

_PIECE = 1 << 16
_MOST_SORTED = 1 << 20  # Spans. More are joined by halves, which shrink where they overlap.


class Intervals(NamedTuple):
    """Spans that are sorted and do not touch."""

    start: Times
    end: Times

    @classmethod
    def of(cls, start: Times, end: Times) -> "Intervals":
        """The union of spans. Its arguments are overwritten."""
        # Which end belongs to which start makes no difference to the union.
        start.sort(kind="stable")  # Which is quick on sorted runs.
        end.sort(kind="stable")
        count = merge(start, end)
        return cls(start[:count].copy(), end[:count].copy())

    @classmethod
    def union(cls, covers: Iterable["Intervals"]) -> "Intervals":
        filled = [cover for cover in covers if len(cover.start)]
        if len(filled) <= 1:
            return filled[0] if filled else cls(np.empty(0, np.int64), np.empty(0, np.int64))
        if len(filled) > 2 and sum(len(cover.start) for cover in filled) > _MOST_SORTED:
            half = len(filled) // 2
            filled = [cls.union(filled[:half]), cls.union(filled[half:])]
        starts, ends = zip(*filled, strict=True)
        return cls.of(np.concatenate(starts), np.concatenate(ends))

    def within(self, start: Times, end: Times) -> Times:
        """How much it covers of each span from `start` to `end`."""
        if not len(start):
            return end - start
        # Only the stretch in question, since callers walk a long capture a piece at a time.
        part = slice(self.end.searchsorted(start.min()), self.start.searchsorted(end.max()))
        return covered(np.ascontiguousarray(self.start[part]), self.end[part], start, end)

    def between(self, edges: Times) -> Times:
        """How much it covers from each of some ascending times to the next."""
        return self.within(edges[:-1], edges[1:])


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
        start, label = np.ascontiguousarray(self.start), self.label.astype(np.int32, copy=False)
        return paint(start, self.end, label, times, labels)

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


def nesting_order(start: Times, duration: Times, thread: Rows | None = None) -> Rows | None:
    """By thread and start, and the longer of two that start together first. None if it is so."""
    if is_in_nesting_order(start, duration, thread):
        return None
    order = np.argsort(start, kind="stable")
    if thread is not None:
        order = order[np.argsort(thread[order], kind="stable")]
    with_next = np.append(np.diff(start[order]) == 0, False)
    is_tied = with_next | np.roll(with_next, 1)
    tied = order[is_tied]
    keys = [-duration[tied], start[tied], *([] if thread is None else [thread[tied]])]
    order[is_tied] = tied[np.lexsort(keys)]
    return order
