"""What a step is: its period, its kind, and whether it is trusted or an outlier."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.xspace import Mask, Times

# What showed where the steps are.
MARKERS = "markers"
FUNCTION_CALLS = "function calls"
EXECUTIONS = "module executions"
WHOLE_CAPTURE = "(whole capture)"  # Also the name of that one step.

NO_NUMBER = np.iinfo(np.int64).min
TRAINING = re.compile("train", re.IGNORECASE)
_LARGEST_NUMBER = 1 << 61

Names = NDArray[np.object_]


class Steps(NamedTuple):
    """In time order, and never overlapping. They may be of several kinds, which go by name.

    Their `edges` cut time into slots: before the first step, each step and the gap after it.
    """

    name: Names
    marked_as: Times  # The job's own number, or NO_NUMBER.
    start: Times
    end: Times
    source: str

    @classmethod
    def of(
        cls, name: Names | str, marked_as: Times | None, start: Times, end: Times, source: str
    ) -> "Steps":
        order = np.lexsort((-end, start))
        latest = np.maximum.accumulate(end[order])
        # A step inside another is the same one, marked again.
        order = order[np.diff(latest, prepend=-1) > 0]
        names = np.full(len(order), name, object) if isinstance(name, str) else name[order]
        numbers = np.full(len(order), NO_NUMBER) if marked_as is None else marked_as[order]
        start, end = start[order], end[order]
        start[1:] = np.maximum(start[1:], end[:-1])
        return cls(names, numbers, start, end, source)

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def edges(self) -> Times:
        return np.column_stack([self.start, self.end]).ravel()

    @property
    def origins(self) -> Times:
        """When the gap before each began. The first has none."""
        return np.append(self.start[:1], self.end[:-1])

    def by_kind(self) -> Iterator[tuple[str, Rows]]:
        return ((name, np.flatnonzero(self.name == name)) for name in dict.fromkeys(self.name))

    def numbers(self) -> Times:
        """Rising within each kind. Where the job's numbers start again, these count on."""
        numbers = np.empty(self.size, np.int64)
        for _, rows in self.by_kind():
            marked = self.marked_as[rows]
            if marked.min() < -_LARGEST_NUMBER or marked.max() > _LARGEST_NUMBER:
                numbers[rows] = np.arange(len(rows))
            else:
                numbers[rows] = np.append(marked[0], np.diff(marked).clip(1)).cumsum()
        return numbers

    def joined(self, other: "Steps") -> "Steps":
        names = np.append(self.name, other.name)
        numbers = np.append(self.marked_as, other.marked_as)
        start, end = np.append(self.start, other.start), np.append(self.end, other.end)
        return Steps.of(names, numbers, start, end, self.source)

    def lasting_until(self, end: Times) -> "Steps":
        """No step ends earlier than it did. One that ends later puts off the start of the next."""
        end = np.maximum.accumulate(np.maximum(self.end, end))
        return self._replace(start=np.maximum(self.start, np.append(0, end[:-1])), end=end)

    def over_periods(self, by_slot: Times) -> Times:
        """Adds up the last axis over each step and the gap before it.

        The gap before the first was not recorded. It gets what its kind's median gap holds.
        """
        gaps = by_slot[..., :-1:2]
        totals: Times = by_slot[..., 1::2] + gaps
        totals[..., :1] -= gaps[..., :1]
        if len(others := np.flatnonzero(self.name == self.name[:1])[1:]):
            by_length = others[np.argsort((self.start - self.origins)[others], kind="stable")]
            middle = by_length[[(len(others) - 1) // 2, len(others) // 2]]
            totals[..., 0] += gaps[..., middle].sum(axis=-1) // 2
        return totals

    @property
    def periods(self) -> Times:
        start, end = self.slots()
        return self.over_periods(end - start)

    def slots(self) -> tuple[Times, Times]:
        """When each starts and ends. The first and the last are empty."""
        edges = self.edges
        return np.append(edges[:1], edges), np.append(edges, edges[-1:])


_NONE = np.empty(0, np.int64)
NO_STEPS = Steps.of("", None, _NONE, _NONE, MARKERS)


def main_kind(kinds: Iterable[tuple[str, Times]]) -> str | None:
    """The one that is named like `train`, else the one with the most steps on a worker.

    `kinds` has a name and the durations of its steps, for each kind on each worker.
    """
    claims = [
        (bool(TRAINING.search(name)), len(durations), durations.sum(), name)
        for name, durations in kinds
        if name != WHOLE_CAPTURE
    ]
    return max(claims)[-1] if claims else None


def main_kind_among(timelines: Iterable[Steps]) -> str | None:
    kinds = ((name, (s.end - s.start)[rows]) for s in timelines for name, rows in s.by_kind())
    return main_kind(kinds)


def trusted_steps(is_complete: Sequence[Mask]) -> Sequence[Mask]:
    """For one kind on some workers: the complete steps, or all if the capture cut them all."""
    is_any_complete = any(each.any() for each in is_complete)
    return is_complete if is_any_complete else [~each for each in is_complete]


def outliers(periods: Times) -> Mask:
    """Which of a worker's steps of one kind take far longer than its others."""
    if len(periods) < thresholds.FEWEST_STEPS_FOR_OUTLIER:
        return np.zeros(len(periods), bool)
    excess = periods - (usual := np.median(periods))
    noise = thresholds.OUTLIER_DEVIATIONS * np.median(np.abs(excess))
    is_outlier: Mask = excess > max(thresholds.OUTLIER_EXCESS * usual, noise)
    return is_outlier
