"""Knows a wait by what it does: it ends on all ranks at once, whenever each of them began it."""

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import evenly
from xfleet.lockstep._recording import Floats

_SAMPLED = 128


def is_a_wait(start: Floats, end: Floats) -> bool:
    """Both have a row for each worker, and a column for each execution of one kernel.

    Work that starts apart also ends apart, since its length is its own.
    """
    columns = evenly(start.shape[1], _SAMPLED)
    start, end = start[:, columns], end[:, columns]
    if len(start) < 2 or not len(columns):
        return False
    return _ends_together(start, end) or _ends_in_step(start, end)


def _ends_together(start: Floats, end: Floats) -> bool:
    """On the hosts' own clocks. That finds a rank which is always late by as much."""
    apart, ragged = (np.quantile(np.ptp(times, axis=0), 0.75) for times in (start, end))
    is_together = ragged < thresholds.WAIT_END_SPREAD * apart
    is_repeated = start.size - start.shape[1] >= thresholds.FEWEST_FOR_WAIT
    return bool(is_together and is_repeated and apart > thresholds.LEAST_WAIT_MS)


def _ends_in_step(start: Floats, end: Floats) -> bool:
    """Whatever the clocks and the groups: most workers have a peer whose ends theirs follow."""
    if start.shape[1] < thresholds.FEWEST_FOR_WAIT:
        return False

    def jitter(times: Floats) -> Floats:
        lead = times[:, None] - times[None, :]
        deviation = abs(lead - np.median(lead, axis=2, keepdims=True))
        return np.quantile(deviation, 0.75, axis=2) + thresholds.LEAST_CLOCK_JITTER_MS

    has_peer = (jitter(end) < thresholds.WAIT_END_JITTER * jitter(start)).any(axis=1)
    return bool(has_peer.mean() >= thresholds.LEAST_PEER_OVERLAP)
