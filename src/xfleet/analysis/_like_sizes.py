"""Makes two runs' serving steps comparable, whatever traffic each run had."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._summary import StepSeries
from xfleet.lockstep import Floats, Indices, numbered
from xfleet.measures import size_classes
from xfleet.xspace import Times


class Size(NamedTuple):
    batch_size: int
    tokens: int
    weight: float  # Its share in the mix.


class LikeSizes(NamedTuple):
    """Only the steps whose size both runs have, scaled so that each run has one mix of sizes."""

    before: StepSeries
    after: StepSeries
    mix: list[Size]
    mismatch: float  # How far the paired sizes are still apart, as a logarithm.


def at_like_sizes(before: StepSeries, after: StepSeries) -> LikeSizes | None:
    """None if the runs share no size. Equal sizes are paired if enough steps have them."""
    sizes, context = np.hsplit(np.array([*before.sizes, *after.sizes]), [2])
    is_after = np.arange(len(sizes)) >= len(before.sizes)
    periods = np.append(before.periods, after.periods).clip(1e-9)
    is_usual = ~np.append(before.is_stall, after.is_stall)

    def pairs_by(size: Indices) -> Indices:
        sides = (size[is_usual & (is_after == side)] for side in (False, True))
        pairs: Indices = np.minimum(
            *(np.bincount(each, minlength=size.max() + 1) for each in sides)
        )
        return pairs

    equal, similar = numbered(*sizes.T), numbered(*size_classes(sizes).T)
    enough = min(thresholds.FEWEST_TO_TRIM, pairs_by(similar).sum())
    size = equal if pairs_by(equal).sum() >= enough else similar
    (shared,) = np.nonzero(pairs := pairs_by(size))

    def medians(values: Floats) -> Floats:
        """A row for each run, and a column for each shared size."""
        sides = (is_usual & (is_after == side) for side in (False, True))
        return np.array([[np.median(values[side & (size == s)]) for s in shared] for side in sides])

    def apart(counts: Times) -> Floats:
        """For each shared size, as a logarithm. 0 where a run does not say."""
        typical = medians(counts.astype(float))
        return np.where((typical > 0).all(axis=0), np.ptp(np.log(typical.clip(1)), axis=0), 0)

    pairs[shared[apart(context[:, 0]) > np.log1p(thresholds.LIKE_CONTEXT)]] = 0
    if not len(shared := np.flatnonzero(pairs)):
        return None
    weights = pairs[shared] / pairs.sum()

    # Each step against what is midway between the runs at its size: that leaves change and noise.
    typical, scale = medians(periods), np.ones(len(pairs))
    scale[shared] = np.sqrt(typical.prod(axis=0))

    def narrowed(series: StepSeries, side: int) -> StepSeries:
        kept, step_ms = pairs[size[is_after == side]] > 0, float(typical[side] @ weights)
        relative = (periods / scale[size])[is_after == side][kept]
        ms, growth = relative * step_ms / np.median(relative), step_ms / (series.step_ms or 1)
        return replace(
            series,
            step_ms=step_ms,
            overall_ms=float(ms.mean()),
            steps=series.steps[kept],
            periods=ms,
            is_stall=series.is_stall[kept],
            hosts={host: own * growth for host, own in series.hosts.items()},
        )

    mix = [
        Size._make([*sizes[size == s][0].tolist(), w])
        for s, w in zip(shared, weights.tolist(), strict=True)
    ]
    mismatch = (
        apart(sizes.max(axis=1)) + thresholds.ATTENTION_SHARE * apart(context[:, 0])
    ) @ weights
    return LikeSizes(narrowed(before, 0), narrowed(after, 1), mix, float(mismatch))
