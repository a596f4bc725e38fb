"""The lasting changes in a noisy series: jumps, and drifts that no two neighbours show."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._statistics import t_quantile
from xfleet.lockstep import Floats, Indices, lower_median

_MOST_CHANGES = 24


class Change(NamedTuple):
    at: int  # The first of the series that it affects.
    size: float  # In all, by the end of the series.
    is_drift: bool


class Fit(NamedTuple):
    changes: list[Change]
    noise: float
    last_residual: float
    is_last_odd: bool  # The last of the series is further from the fit than noise explains.


def find_changes(values: Floats, least_noise: float = 0) -> Fit:
    """`values` are logarithms. Each is known to be uncertain by at least `least_noise`."""
    kept = _without_spikes(values, least_noise)
    model = _Model(values, kept, least_noise)
    terms: list[int] = []
    best = terms
    # One change can hide another, as when it is undone, so look two further before giving up.
    while len(terms) < min(_MOST_CHANGES, len(best) + 2, len(kept) - 2):
        terms = model.improved([*terms, model.best_addition(terms)])
        if model.score(terms) < model.score(best):
            best = terms
    sizes, residuals = model.fit(best)
    changes = [model.change(term, size) for term, size in zip(best, sizes[1:], strict=True)]
    noise, last = math.sqrt(model.variance(best)), values[-1] - (values[kept] - residuals)[-1]
    changes = sorted(each for each in changes if abs(each.size) > thresholds.SMALLEST_CHANGE)
    is_last_odd = abs(last) > _reach_of(noise, freedom=len(kept) - 1 - len(best))
    return Fit(changes, noise, float(last), bool(is_last_odd))


def _reach_of(noise: float, freedom: int) -> float:
    """How far a run may stray by chance, given noise that so few runs showed."""
    by_chance = t_quantile(max(freedom, 1), thresholds.ODD_RUN_CHANCE) * noise
    most = thresholds.SPIKE_DEVIATIONS * thresholds.MOST_RUN_NOISE
    return max(thresholds.SPIKE_DEVIATIONS * noise, min(by_chance, most))


def _without_spikes(values: Floats, least_noise: float) -> Indices:
    """Leaves out the lone runs that stand far above or below both neighbours, and such a last."""
    steps = np.diff(values)
    if len(steps) < 2:
        return np.arange(len(values))
    usual = np.median(steps) if len(steps) > 2 else steps[np.abs(steps).argmin()]
    noise = float(lower_median(np.abs(steps - usual))) / 0.6745 / math.sqrt(2)
    noise = max(noise, least_noise, thresholds.EXPECTED_RUN_NOISE / 2)
    limit = _reach_of(noise, freedom=len(steps) // 2)
    into, out_of = np.append(0, steps - usual), np.append(usual - steps, steps[-1] - usual)
    return np.flatnonzero((np.minimum(into, out_of) < limit) & (np.maximum(into, out_of) > -limit))


class _Model:
    """A level, and some terms. Each is a jump at a run, or a ramp from one to the end."""

    def __init__(self, values: Floats, runs: Indices, least_noise: float) -> None:
        self._values, self._runs, self._least_noise = values[runs], runs, least_noise
        size = len(runs)
        self._starts = np.tile(np.arange(1, max(size - thresholds.LASTING_RUNS + 1, 1)), 2)
        self._is_ramp = np.arange(len(self._starts)) >= len(self._starts) // 2
        since = np.maximum(runs[:, None] - runs[self._starts - 1], 0)
        self._columns = np.where(self._is_ramp, since / since[-1:], since > 0)
        places = math.log(max(size - thresholds.LASTING_RUNS, 1))
        # Near the end, a ramp and a jump look alike, and a jump is the likelier.
        weight = np.where(self._is_ramp, 4.5 * (self._starts > 1), 2.5)
        self._penalty = thresholds.CHANGE_EVIDENCE + places * weight
        # Each choice that the fit is free to make, of a start or a run to leave out, adds chances.
        choices = (~self._is_ramp | (self._starts > 1)) + 2 * (size < len(values))
        unknown = 1 - least_noise**2 / self.variance([])  # The share that only these runs show.
        chances = unknown * (1 + choices) / max(size - 2, 1)
        self._penalty += thresholds.SHORT_HISTORY_EVIDENCE * chances

    def change(self, term: int, size: float) -> Change:
        return Change(int(self._runs[self._starts[term]]), float(size), bool(self._is_ramp[term]))

    def fit(self, terms: Sequence[int]) -> tuple[Floats, Floats]:
        design = self._design(terms)
        sizes = np.linalg.lstsq(design, self._values)[0].astype(np.float64)
        return sizes, self._values - design @ sizes

    def variance(self, terms: Sequence[int]) -> float:
        return float(self._variance(self._squares(terms))[0])

    def score(self, terms: Sequence[int]) -> float:
        """The lower, the better."""
        penalty = self._penalty[list(terms)].sum()
        penalty += thresholds.FURTHER_CHANGE_EVIDENCE * len(terms[1:])
        return float(self._misfit(self._squares(terms))[0] + penalty)

    def best_addition(self, terms: Sequence[int]) -> int:
        basis = np.linalg.qr(self._design(terms))[0]
        novel, residuals = self._columns - basis @ (basis.T @ self._columns), self.fit(terms)[1]
        gain = (residuals @ novel) ** 2 / np.maximum((novel**2).sum(axis=0), 1e-9)
        scores = self._misfit(residuals @ residuals - gain) + self._penalty
        for term in terms:  # Two in a row would only fit one odd run.
            scores[np.abs(self._starts - self._starts[term]) < thresholds.LASTING_RUNS] = np.inf
        return int(scores.argmin())

    def improved(self, terms: list[int]) -> list[int]:
        """Chooses each term again, now that the others are known."""
        for _ in range(2 * len(terms) if len(terms) > 1 else 0):
            terms = [*terms[1:], self.best_addition(terms[1:])]
        return terms

    def _squares(self, terms: Sequence[int]) -> Floats:
        return np.array([np.sum(self.fit(terms)[1] ** 2)])

    def _design(self, terms: Sequence[int]) -> Floats:
        return np.column_stack([np.ones(len(self._values)), self._columns[:, list(terms)]])

    def _variance(self, squares: Floats) -> Floats:
        expected = thresholds.WORTH_OF_EXPECTED_NOISE * thresholds.EXPECTED_RUN_NOISE**2
        learnt = (squares + expected) / (len(self._values) - 1 + thresholds.WORTH_OF_EXPECTED_NOISE)
        return np.maximum(learnt, self._least_noise**2)

    def _misfit(self, squares: Floats) -> Floats:
        variance = self._variance(squares)
        misfit: Floats = (len(self._values) - 1) * np.log(variance) + squares / variance
        return misfit
