"""Makes two runs' serving steps comparable, whatever traffic each run had."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._summary import StepSeries
from xfleet.lockstep import Floats, Indices, numbered
from xfleet.measures import size_classes


class LikeSizes(NamedTuple):
    """Only the steps whose size both runs have, each scaled as if it were of one common size."""

    before: StepSeries
    after: StepSeries
    batch_size: int
    tokens: int
    mismatch: float  # How far the paired sizes are still apart, as a logarithm.


def at_like_sizes(before: StepSeries, after: StepSeries) -> LikeSizes | None:
    """None if the runs share no size. Equal sizes are paired if enough steps have them."""
    sizes = np.array([*before.sizes, *after.sizes])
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
    if not (pairs := pairs_by(size)).any():
        return None

    def medians(values: Floats, each: int) -> list[float]:
        chosen = is_usual & (size == each)
        return [
            float(np.median(np.log(values[chosen & (is_after == side)]))) for side in (False, True)
        ]

    # Midway between the runs, so that a change shows alike at every size.
    scale, amount, mismatch = np.ones(len(pairs)), sizes.max(axis=1).clip(1).astype(float), 0.0
    for each in np.flatnonzero(pairs).tolist():
        scale[each] = np.exp(np.mean(medians(periods, each)))
        mismatch += float(np.ptp(medians(amount, each))) * pairs[each] / pairs.sum()
    common = pairs.argmax()
    scaled, is_kept = periods * scale[common] / scale[size], pairs[size] > 0

    def narrowed(series: StepSeries, side: bool) -> StepSeries:
        kept, ms = is_kept[is_after == side], scaled[is_kept & (is_after == side)]
        typical = float(np.median(ms))
        return replace(
            series,
            step_ms=typical,
            overall_ms=float(ms.mean()),
            steps=series.steps[kept],
            periods=ms,
            is_stall=series.is_stall[kept],
            hosts={
                host: own * typical / (series.step_ms or 1) for host, own in series.hosts.items()
            },
        )

    batch_size, tokens = sizes[size == common][0].tolist()
    return LikeSizes(narrowed(before, False), narrowed(after, True), batch_size, tokens, mismatch)
