"""Robust statistics, and arithmetic by group."""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from xfleet.lockstep._recording import Floats, Indices


def spread(deviations: Floats) -> float:
    """A standard deviation that ignores the largest quarter of the deviations."""
    return float(np.quantile(np.abs(deviations), 0.75)) / NormalDist().inv_cdf(0.875)


def binomial_tail(least: Indices, trials: int, rate: Floats) -> Floats:
    """The chance of so many successes or more. Importing SciPy for it would slow a small job."""
    count = np.arange(trials + 1)
    log_ways = np.append(0, np.cumsum(np.log((trials - count[:-1]) / count[1:])))
    tails = (
        np.exp(log_ways[k:] + count[k:] * np.log(p) + (trials - count[k:]) * np.log1p(-p)).sum()
        for k, p in zip(least.tolist(), rate.tolist(), strict=True)
    )
    return np.fromiter(tails, float)


def lower_median(values: Floats) -> Floats:
    """Along the first axis, ignoring NaN. Of two hosts in the middle, the faster is normal."""
    middle = (np.isfinite(values).sum(axis=0, keepdims=True) - 1) // 2
    result: Floats = np.take_along_axis(np.sort(values, axis=0), middle, axis=0)[0]
    return result


def numbered(*columns: NDArray[np.generic]) -> Indices:
    """A number for each distinct row of some columns, from 0 up."""
    numbers = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        numbers = np.unique(numbers * len(values) + codes, return_inverse=True)[1]
    return numbers


def members_of(group: Indices) -> list[Indices]:
    """The positions that have each value, for the values that occur."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1) if len(group) else []


def place_in_run(*columns: Indices) -> Indices:
    """How many equal rows come directly before each."""
    position = np.arange(len(columns[0]))
    opens = np.any([np.diff(column, prepend=-1) != 0 for column in columns], axis=0)
    return position - np.maximum.accumulate(np.where(opens, position, 0))


def greatest_by(group: Indices, values: Floats) -> Floats:
    """For each value, the greatest of its group."""
    greatest = np.full(group.max(initial=0) + 1, -np.inf)
    np.maximum.at(greatest, group, values)
    return greatest[group]


def mean_by(group: Indices, values: Floats, weights: Floats) -> Floats:
    """For each value, the mean of its group. NaN if that has no weight."""
    with np.errstate(invalid="ignore"):
        return (np.bincount(group, values * weights) / np.bincount(group, weights))[group]


def quantile_by(group: Indices, values: Floats, quantile: float = 0.5) -> Floats:
    """For each group from 0 up, of which none may be empty. Of two values, the lower."""
    sizes = np.bincount(group)
    chosen = np.cumsum(sizes) - sizes + ((sizes - 1) * quantile).astype(np.intp)
    result: Floats = values[np.lexsort((values, group))[chosen]]
    return result


def evenly(size: int, most: int) -> Indices:
    """Up to `most` positions from the first to the last."""
    return np.linspace(0, size - 1, min(most, size)).astype(np.intp)
