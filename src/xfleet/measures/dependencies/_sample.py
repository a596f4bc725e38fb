"""Chooses the steps whose graphs are kept. Hosts must choose alike, without asking each other."""

import numpy as np

from xfleet import limits
from xfleet.measures.steps._steps import Steps
from xfleet.xspace import Mask, Times

_FEWEST_STEPS = 5  # The first only sets the others going.
_MOST_STALLS = 4
_MOST_KINDS = 4


def sampled_steps(steps: Steps, events: Times, is_stall: Mask) -> list[slice]:
    """Stretches of steps: the first of each kind, and one around each of the worst stalls.

    `events` has how many each step holds.
    """
    is_chosen = np.zeros(steps.size, bool)

    def choose(first: int, last: int) -> None:
        wider = is_chosen.copy()
        wider[max(first, 0) : last + 1] = True
        is_chosen[:] = wider if events[wider].sum() <= limits.MOST_REPLAYED_EVENTS else is_chosen

    size = max(limits.REPLAYED_EVENTS // max(int(events.mean()), 1), _FEWEST_STEPS)
    size = min(size, limits.REPLAYED_STEPS)
    if size >= steps.size and events.sum() <= limits.MOST_REPLAYED_EVENTS:
        return [slice(0, steps.size)]
    kinds = sorted((rows for _, rows in steps.by_kind()), key=len, reverse=True)
    for rows in kinds[:_MOST_KINDS]:
        if not is_chosen[rows].any():
            first = max(int(rows[0]) - 1, 0)
            for length in sorted({1, 2, _FEWEST_STEPS, size}):
                choose(first, first + length - 1)
            size = _FEWEST_STEPS

    stalls = np.flatnonzero(is_stall)
    # The longest, and then others from all over, since the first few may have one cause.
    spread = np.linspace(0, len(stalls) - 1, min(len(stalls), _MOST_STALLS - 1)).astype(np.intp)
    for stall in [*stalls[np.argsort(-steps.periods[stalls])[:1]], *stalls[spread]]:
        choose(stall - 1, stall + 1)
    edges = np.flatnonzero(np.diff(is_chosen, prepend=False, append=False)).tolist()
    return [*map(slice, edges[::2], edges[1::2])]
