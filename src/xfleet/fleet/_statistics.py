"""Robust statistics for short, noisy series."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_NORMAL = NormalDist()


def critical_value(chance: float, degrees_of_freedom: float) -> float:
    """The value that Student's t exceeds with that chance, by the Cornish-Fisher series."""
    z, v = _NORMAL.inv_cdf(1 - chance), max(degrees_of_freedom, 1)
    return z + (z**3 + z) / (4 * v) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * v**2)


def spread(deviations: Floats, quantile: float) -> float:
    """A standard deviation that the values beyond a quantile have no say in."""
    return float(np.nanquantile(np.abs(deviations), quantile)) / _NORMAL.inv_cdf(0.5 + quantile / 2)


def lower_median(values: Floats) -> Floats:
    """Along the first axis, passing over NaN. Of two hosts in the middle, the faster is normal."""
    middle = (np.isfinite(values).sum(axis=0, keepdims=True) - 1) // 2
    result: Floats = np.take_along_axis(np.sort(values, axis=0), middle, axis=0)[0]
    return result


def chance_of_at_least(hits: int, tries: int, rate: float) -> float:
    """The upper tail of the binomial distribution."""

    def exactly(k: int) -> float:
        ways = math.lgamma(tries + 1) - math.lgamma(k + 1) - math.lgamma(tries - k + 1)
        return math.exp(ways + k * math.log(rate) + (tries - k) * math.log1p(-rate))

    return sum(map(exactly, range(hits, tries + 1)))


class Estimate(NamedTuple):
    mean: float
    error: float  # The standard error of the mean.
    samples: int


def robust_mean(values: Floats) -> Estimate:
    """Passes over a few odd steps, but not over stalls that recur, such as for checkpoints."""
    is_stall = values > 2 * np.median(values)
    if is_stall.sum() < 3:
        return _trimmed_mean(values)
    usual = _trimmed_mean(values[~is_stall])
    excess = (values[is_stall] - usual.mean) / len(values)
    # The capture might have held half a stall more or fewer.
    error = math.hypot(usual.error, excess.mean() / 2, excess.std() * math.sqrt(len(excess)))
    return Estimate(usual.mean + float(excess.sum()), error, usual.samples)


def _trimmed_mean(values: Floats) -> Estimate:
    """Leaves out a tenth at each end, so that one slow first step is not a regression (Yuen)."""
    size = len(values)
    cut = max(size // 10, int(size >= 5))
    kept = np.sort(values)[cut : size - cut]
    if len(kept) < 2:
        return Estimate(float(kept.sum()), math.inf, len(kept))
    variance = values.clip(kept[0], kept[-1]).var() * size / (len(kept) * (len(kept) - 1))
    return Estimate(float(kept.mean()), math.sqrt(variance), len(kept))


def noise_between(before: Estimate, after: Estimate, chance: float) -> float:
    """How large a difference has to be not to be chance."""
    variance = before.error**2 + after.error**2
    if not 0 < variance < math.inf:
        return variance
    # Welch's degrees of freedom.
    freedom = variance**2 / sum(e.error**4 / max(e.samples - 1, 1) for e in (before, after))
    return critical_value(chance, freedom) * math.sqrt(variance)
