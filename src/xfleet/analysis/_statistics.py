"""Arithmetic that several analyses share."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from xfleet import thresholds
from xfleet.lockstep import Floats, Indices
from xfleet.measures import SIZES, UNKNOWN
from xfleet.run import StepKind
from xfleet.xspace import Times

K = TypeVar("K")


class Mean(NamedTuple):
    value: float
    error: float  # Its standard error. 0 for a single sample.
    samples: int  # Those that it rests on.
    variance: float  # Of one of them.

    @classmethod
    def of(cls, values: Floats, trim: float = 0) -> "Mean":
        """Leaves out that share at each end, if there are enough (Yuen)."""
        return means_of(values[np.newaxis], trim)[0]

    def over(self, divisor: float) -> "Mean":
        value, error, samples, variance = self
        return Mean(value / divisor, error / divisor, samples, variance / divisor**2)

    def with_error(self, more: float) -> "Mean":
        error = math.hypot(self.error, more)
        return self._replace(error=error, variance=error**2 * self.samples)


def means_of(rows: Floats, trim: float) -> list[Mean]:
    """`Mean.of` each row."""
    size = rows.shape[1]
    cut = int(size * trim) if size >= thresholds.FEWEST_TO_TRIM else 0
    samples = size - 2 * cut
    kept = np.sort(rows)[:, cut : size - cut] if cut else rows
    winsorized = rows.clip(kept[:, :1], kept[:, -1:]) if cut else rows
    variances = winsorized.var(axis=1) * size / max(samples - 1, 1)
    pairs = zip(kept.mean(axis=1).tolist(), variances.tolist(), strict=True)
    return [Mean(mean, math.sqrt(each / samples), samples, each) for mean, each in pairs]


def margin(one: Mean, other: Mean, chance: float) -> float:
    """The difference that chance exceeds so often, up or down. Infinite if nothing shows it."""
    if (freedom := float(one.samples + other.samples - 2)) < 1:
        return math.inf
    variance = one.error**2 + other.error**2
    few = min(one, other, key=lambda each: (each.samples, -each.variance))
    if few.samples < thresholds.FEWEST_TO_TRIM:
        # So few cannot show their own noise, so the two share theirs (Student), unless it is more.
        pooled = sum((each.samples - 1) * each.variance for each in (one, other)) / freedom
        if few.samples > 1 and few.variance > pooled:
            freedom = min(freedom, 2 * (few.samples - 1))
        variance = max(variance, pooled * (1 / one.samples + 1 / other.samples))
    elif variance:  # Welch.
        freedom = variance**2 / sum(each.error**4 / (each.samples - 1) for each in (one, other))
    return t_quantile(freedom, chance) * math.sqrt(variance)


def t_quantile(freedom: float, chance: float) -> float:
    """What Student's t exceeds so often, up or down."""
    from scipy.special import stdtrit  # Which takes long to import.

    return float(stdtrit(freedom, 1 - chance / 2))


def all_grew(usual: Floats, growth: Floats) -> bool:
    """Whether nearly all the time is in ops that have at least half their part in the growth."""
    if np.count_nonzero(usual) < 2:
        return False
    part = usual * growth.sum() / usual.sum()
    if (growth - part).max() > thresholds.ONE_OP_STANDS_OUT * growth.sum():
        return False
    grown = np.where(growth > part / 2, usual, 0)
    longest = usual.argmax()  # It may dwarf the rest, which must have grown too.
    rest_grew = 2 * (grown.sum() - grown[longest]) >= usual.sum() - usual[longest]
    return bool(grown.sum() >= thresholds.ALL_OPS_GREW * usual.sum() and rest_grew)


def ranked(amounts: Iterable[tuple[K, float]]) -> list[tuple[K, float]]:
    """The total of each key, the largest first."""
    totals: dict[K, float] = defaultdict(float)
    for key, amount in amounts:
        totals[key] += amount
    return sorted(totals.items(), key=lambda item: -item[1])


def medians_by(group: Indices, values: Floats) -> Floats:
    """For each group from 0 up, of which none may be empty."""
    ordered, sizes = values[np.lexsort((values, group))], np.bincount(group)
    first = np.cumsum(sizes) - sizes
    medians: Floats = (ordered[first + (sizes - 1) // 2] + ordered[first + sizes // 2]) / 2
    return medians


def median_periods(kind: StepKind) -> Floats:
    """For each of its `numbers`, over the workers."""
    return medians_by(kind.step_of_row, kind.steps.period_ms)


def median_sizes(kind: StepKind) -> Times:
    """Likewise, its `SIZES`."""
    if kind.sizes is None or not kind.is_serving:
        return np.full((kind.count, len(SIZES)), UNKNOWN)
    columns = [medians_by(kind.step_of_row, each.astype(float)) for each in kind.sizes.T]
    return np.column_stack(columns).astype(np.int64)
