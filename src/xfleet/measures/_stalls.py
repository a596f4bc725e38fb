"""The steps of a host that take far longer than its others."""

from collections.abc import Iterator

import numpy as np

from xfleet.measures._measure import Measures

# An outlier exceeds its worker's median period by both of these.
OUTLIER_EXCESS = 0.5  # Of that median.
OUTLIER_DEVIATIONS = 6  # Median ones.
FEWEST_FOR_AN_OUTLIER = 3  # Steps.


def stalled_steps(measures: Measures, neighbours: int = 0) -> Iterator[tuple[int, int]]:
    """When each outlier runs, with the gaps around it and so many steps on either side."""
    layers = (layer for capture in measures.captures for layer in capture.layers)
    for steps in (worker.steps for layer in layers for worker in layer.workers.values()):
        if steps.size < FEWEST_FOR_AN_OUTLIER:
            continue
        slot_start, slot_end = steps.slots()
        all_periods = steps.over_periods(slot_end - slot_start)
        origins, next_starts = steps.origins, np.append(steps.start[1:], steps.end[-1:])
        for _, rows in steps.by_kind():
            if len(rows) < FEWEST_FOR_AN_OUTLIER:
                continue
            excess = all_periods[rows] - (usual := np.median(all_periods[rows]))
            least = max(OUTLIER_EXCESS * usual, OUTLIER_DEVIATIONS * np.median(np.abs(excess)))
            for at in np.flatnonzero(excess > least):
                # The period runs to the next of its kind, and the stall may be anywhere in it.
                until = rows[at + 1] - 1 if at + 1 < len(rows) else rows[at]
                first, last = max(rows[at] - neighbours, 0), min(until + neighbours, steps.size - 1)
                yield int(origins[first]), int(next_starts[last])
