"""How far two short, noisy series may differ by chance."""

import math
from typing import NamedTuple

import numpy as np

from xfleet.lockstep import Floats

ENOUGH_TO_TRIM = 5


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
    cut = int(size * trim) if size >= ENOUGH_TO_TRIM else 0
    kept, samples = np.sort(rows)[:, cut : size - cut], size - 2 * cut
    variances = rows.clip(kept[:, :1], kept[:, -1:]).var(axis=1) * size / max(samples - 1, 1)
    pairs = zip(kept.mean(axis=1).tolist(), variances.tolist(), strict=True)
    return [Mean(mean, math.sqrt(each / samples), samples, each) for mean, each in pairs]


def margin(one: Mean, other: Mean, chance: float) -> float:
    """The difference that chance exceeds so often, up or down. Infinite if nothing shows it."""
    from scipy.special import stdtrit  # Which takes long to import.

    if (freedom := float(one.samples + other.samples - 2)) < 1:
        return math.inf
    variance = one.error**2 + other.error**2
    few = min(one, other, key=lambda each: (each.samples, -each.variance))
    if few.samples < ENOUGH_TO_TRIM:
        # So few cannot show their own noise, so the two share theirs (Student), unless it is more.
        pooled = sum((each.samples - 1) * each.variance for each in (one, other)) / freedom
        if few.samples > 1 and few.variance > pooled:
            freedom = min(freedom, 2 * (few.samples - 1))
        variance = max(variance, pooled * (1 / one.samples + 1 / other.samples))
    elif variance:  # Welch.
        freedom = variance**2 / sum(each.error**4 / (each.samples - 1) for each in (one, other))
    return float(stdtrit(freedom, 1 - chance / 2)) * math.sqrt(variance)
