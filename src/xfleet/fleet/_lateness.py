"""Tells the hosts that are late from those that only look it. docs/answers.md has the method."""

import math
from typing import NamedTuple

import numpy as np

from xfleet.fleet._statistics import (
    Floats,
    chance_of_at_least,
    critical_value,
    lower_median,
    spread,
)
from xfleet.xspace._model import Mask, Times

FEWEST_HOSTS = 3
FEWEST_STEPS = 5
# For each test, over the whole fleet however large.
_FALSE_ALARM_RATE = 0.002
_HOSTS_TO_KNOW_THEIR_SPREAD = 8
_FEWEST_STALLS = 3
_SMALLEST_STALL = 0.10  # As shares of the step.
_LONG_STALL = 1.0
_SMALLEST_COST_OF_STALLS = 0.02


class Late(NamedTuple):
    steps: Mask
    share: float
    cost_ms: float  # A step, on average over all of them.


def late_hosts(lag: Floats, step_ms: float) -> dict[int, Late]:
    """`lag` has a row a host and a column a step."""
    hosts, counts = len(lag), np.isfinite(lag).sum(axis=1)
    usual = np.nanmedian(lag, axis=1)
    # In a small fleet, one residual in each step is zero by construction.
    noise = spread(lag - usual[:, None], 0.75) * hosts / (hosts - 1)
    center = lower_median(usual)
    lag, usual = lag - center, usual - center

    always = usual > _steady_threshold(usual, noise, counts, step_ms)
    stalls = lag > max(4 * noise, _SMALLEST_STALL * step_ms)
    often = _stall_often(stalls.sum(axis=1), counts, ~always)
    # Too few for statistics, but too long to pass over.
    long_stalls = (stalls & (lag > _LONG_STALL * step_ms)).sum(axis=1)
    often |= long_stalls >= np.maximum(_FEWEST_STALLS, 3 * (long_stalls.sum() - long_stalls))
    found = {}
    for host in np.flatnonzero((always | often) & (counts >= FEWEST_STEPS)).tolist():
        steps = lag[host] > usual[host] / 2 if always[host] else stalls[host]
        cost_ms = float(lag[host, steps].sum() / counts[host])
        if always[host] or cost_ms > _SMALLEST_COST_OF_STALLS * step_ms:
            found[host] = Late(steps, float(steps.sum() / counts[host]), cost_ms)
    return found


def _stall_often(stalls: Times, counts: Times, peers: Mask) -> Mask:
    """Which hosts stall in more steps than the rate of the others can explain."""
    often = np.zeros(len(stalls), bool)
    all_stalls, all_steps = stalls[peers].sum(), counts[peers].sum()
    for host in np.flatnonzero(peers & (stalls >= _FEWEST_STALLS)):
        rate = (all_stalls - stalls[host] + 1) / (all_steps - counts[host] + 2)
        chance = chance_of_at_least(stalls[host], counts[host], rate)
        often[host] = chance < _FALSE_ALARM_RATE / len(stalls)
    return often


def _steady_threshold(usual: Floats, noise: float, counts: Times, step_ms: float) -> Floats:
    """What a host's median lag must exceed: chance, how hosts differ anyway, and what matters."""
    hosts = len(usual)
    chance = _FALSE_ALARM_RATE / hosts
    error_of_median = math.sqrt(math.pi / 2) * noise / np.sqrt(counts)
    threshold: Floats = critical_value(chance, counts.sum() / 2) * error_of_median
    if hosts >= _HOSTS_TO_KNOW_THEIR_SPREAD:
        freedom = max(hosts / 3, 12)  # A median deviation is worth a third as many samples.
        threshold = np.maximum(threshold, critical_value(chance, freedom) * spread(usual, 0.5))
    else:  # If one host is that far ahead of the median, another may well be that far behind.
        threshold = np.maximum(threshold, -usual.min())
    # A few hosts cannot show how much healthy ones differ, so it takes more to stand out.
    return np.maximum(threshold, (0.03 + 0.05 / hosts) * step_ms)
