"""What a step is: its period, its kind, and whether it is trusted or an outlier."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures.runtimes._marks import NO_REQUESTS, UNKNOWN
from xfleet.measures.runtimes._names import TRAINING
from xfleet.xspace import Mask, Times

# What showed where the steps are.
MARKERS = "markers"
FUNCTION_CALLS = "function calls"
EXECUTIONS = "module executions"
REPETITION = "repetition"
WHOLE_CAPTURE = "(whole capture)"  # Also the name of that one step.
BETWEEN_REQUESTS = "(between requests)"  # A kind that holds a serving engine's pauses.
NOT_STEPS = (WHOLE_CAPTURE, BETWEEN_REQUESTS)
FORWARD_ONLY = "forward only"  # In brackets, after the name of the kind that trains.

SIZES = "batch_size", "tokens", "context_tokens"
NO_NUMBER = np.iinfo(np.int64).min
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
    sizes: Times  # A column for each of `SIZES`, which only a serving step has. Else UNKNOWN.
    place: Times  # Stands in for the job's number, or is NO_NUMBER to count each kind apart.
    source: str

    @classmethod
    def of(
        cls,
        name: Names | str,
        marked_as: Times | None,
        start: Times,
        end: Times,
        source: str,
        sizes: Times | None = None,
    ) -> "Steps":
        order = np.lexsort((-end, start))
        latest = np.maximum.accumulate(end[order])
        # A step inside another is the same one, marked again.
        order = order[np.diff(latest, prepend=-1) > 0]
        # `np.full` would make a copy of the text for each.
        names = (
            np.array([name], object).repeat(len(order)) if isinstance(name, str) else name[order]
        )
        no_numbers = np.broadcast_to(NO_NUMBER, len(order))  # There may be a million steps.
        numbers = no_numbers if marked_as is None else marked_as[order]
        start, end = start[order], end[order]
        start[1:] = np.maximum(start[1:], end[:-1])
        sizes = (
            np.broadcast_to(UNKNOWN, (len(order), len(SIZES))) if sizes is None else sizes[order]
        )
        return cls(names, numbers, start, end, sizes, no_numbers, source)

    def take(self, rows: Rows) -> "Steps":
        return Steps._make([*(column[rows] for column in self[:-1]), self.source])

    def counted_together(self) -> "Steps":
        """For hosts that run their steps in lockstep, though not always of the same kind."""
        return self._replace(place=np.arange(self.size))

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def tokens(self) -> Times:
        return self.sizes[:, 1]

    @property
    def is_serving(self) -> bool:
        return bool((self.sizes != UNKNOWN).any())

    @property
    def edges(self) -> Times:
        return np.column_stack([self.start, self.end]).ravel()

    @property
    def origins(self) -> Times:
        """When the gap before each began. The first has none."""
        return np.append(self.start[:1], self.end[:-1])

    def at(self, times: Times) -> Rows:
        """The step whose period has each time, or `size` for none."""
        return np.where(times < self.start[0], self.size, np.searchsorted(self.end, times, "right"))

    def count_in_periods(self, times: Times) -> Times:
        return np.bincount(self.at(times), minlength=self.size + 1)[:-1]

    def by_kind(self) -> Iterator[tuple[str, Rows]]:
        if len(kinds := dict.fromkeys(self.name.tolist())) == 1:
            return zip(kinds, [np.arange(self.size)], strict=True)
        return ((name, np.flatnonzero(self.name == name)) for name in kinds)

    def numbers(self) -> Times:
        """Rising within each kind. Where the job's numbers start again, these count on."""
        numbers = np.empty(self.size, np.int64)
        for _, rows in self.by_kind():
            marked = self.marked_as[rows]
            if marked.min() < -_LARGEST_NUMBER or marked.max() > _LARGEST_NUMBER:
                place = self.place[rows]
                numbers[rows] = np.arange(len(rows)) if NO_NUMBER in place else place
            else:
                numbers[rows] = np.append(marked[0], np.diff(marked).clip(1)).cumsum()
        return numbers

    def joined(self, other: "Steps") -> "Steps":
        names = np.append(self.name, other.name)
        numbers = np.append(self.marked_as, other.marked_as)
        start, end = np.append(self.start, other.start), np.append(self.end, other.end)
        return Steps.of(names, numbers, start, end, self.source)

    def lasting_until(self, end: Times, not_before: int = 0) -> "Steps":
        """No step ends earlier than it did. One that ends later puts off the start of the next."""
        end = np.maximum.accumulate(np.maximum(self.end, end).clip(not_before))
        return self._replace(start=np.maximum(self.start, np.append(not_before, end[:-1])), end=end)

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
    kinds = [(name, durations) for name, durations in kinds if name not in NOT_STEPS]
    names = {name for name, _ in kinds}
    claims = [
        (bool(TRAINING.search(name)), name != NO_REQUESTS, len(durations), durations.sum(), name)
        for name, durations in kinds
        if name.rpartition(" (")[0] not in names  # Such as `step (forward only)` beside `step`.
    ]
    return max(claims)[-1] if claims else None


def main_kind_among(timelines: Iterable[Steps]) -> str | None:
    kinds = ((name, (s.end - s.start)[rows]) for s in timelines for name, rows in s.by_kind())
    return main_kind(kinds)


def trusted_steps(is_complete: Sequence[Mask]) -> Sequence[Mask]:
    """For one kind on some workers: the complete steps, or all if the capture cut them all."""
    is_any_complete = any(each.any() for each in is_complete)
    return is_complete if is_any_complete else [~each for each in is_complete]


def size_classes(tokens: Times) -> Times:
    """The same for serving steps of about as many tokens, and -1 for any other step."""
    logs = np.log(tokens.clip(1)) / np.log1p(thresholds.LIKE_SIZE)
    return np.where(tokens == UNKNOWN, -1, logs.astype(np.int64))


def outliers(periods: Times, tokens: Times) -> Mask:
    """Which of a worker's steps of one kind take far longer than its others of like size."""
    is_outlier, size = np.zeros(len(periods), bool), size_classes(tokens)
    for alike in (size == each for each in np.unique(size)):
        if alike.sum() >= thresholds.FEWEST_STEPS_FOR_OUTLIER:
            excess = periods[alike] - (usual := np.median(periods[alike]))
            noise = thresholds.OUTLIER_DEVIATIONS * np.median(np.abs(excess))
            is_outlier[alike] = excess > max(thresholds.OUTLIER_EXCESS * usual, noise)
    return is_outlier
