"""Tells the workers that are late from those that only look it."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xfleet.lockstep._arrays import Floats, Indices, Mask, lower_median, members_of, spread

# The chance of a false alarm that each test allows in a run, however many workers it has.
_FIRM = 0.002
_TENTATIVE = 0.04
# A few workers cannot show how much healthy ones differ, so we expect this share of their own
# time, and trust that as much as the word of four more workers.
_EXPECTED_SPREAD = 0.015
_WORTH_OF_EXPECTATION = 4
_EXPECTED_NOISE = 0.02  # From step to step, where there is one step.
_FEWEST_STALLS = 3
_SMALLEST_STALL = 0.10  # As shares of the step.
_LONG_STALL = 0.5
_RARELY = 1 / 3  # Of the steps.
# A fast group is the reference if it has so many workers, and this share of its role.
_FEWEST_FAST = 2
_LEAST_FAST_SHARE = 0.25

# Given fast workers and slow ones: the time a step that the slow spend on work that the fast lack.
ExtraWork = Callable[[Indices, Indices], float]


class Lateness(NamedTuple):
    steps: Mask
    lag_ms: float  # In those.
    is_firm: bool
    is_steady: bool = False
    is_rare_and_long: bool = False


def lags(own: Floats, role: Indices) -> Floats:
    """How much more own time each worker has in each step than a typical one of its role."""
    lag = own.copy()
    for peers in members_of(role):
        lag[peers] -= lower_median(own[peers])
    return lag


def late_workers(own: Floats, role: Indices, host: Indices, step_ms: float) -> dict[int, Lateness]:
    """`own` has a row for each worker, and a column for each step."""
    judged = np.flatnonzero(np.bincount(role)[role] > 1)
    if not len(judged):
        return {}
    lag, steps = lags(own, role)[judged], own.shape[1]
    typical = np.maximum(np.median(own[judged] - lag, axis=1), _SMALLEST_STALL * step_ms)
    usual = _usual(lag)
    # In each step, one lag of each role is zero by construction.
    freedom = 1 - len(set(role[judged])) / len(judged)
    noise = spread(lag - usual[:, None], 0.75) / freedom
    error = _error(noise / typical.mean(), steps)
    steady, firmly = (_stand_out(usual / typical, error, p) for p in (_TENTATIVE, _FIRM))

    machine = host[judged] if len(set(host[judged])) > 1 else np.arange(len(judged))
    excess = np.where(steady[:, None], 0, lag - usual[:, None])
    found = dict(_stalling(excess, machine, noise, step_ms))
    for index in np.flatnonzero(steady).tolist():
        late = lag[index] > usual[index] / 2
        found[index] = Lateness(late, usual[index], is_firm=firmly[index], is_steady=True)
    return {int(judged[index]): lateness for index, lateness in found.items()}


def slow_majorities(own: Floats, role: Indices, extra_work_ms: ExtraWork) -> dict[int, Lateness]:
    """Where most of a role is slow, its median is too, so those are compared with its fast ones."""
    found = {}
    for peers in members_of(role):
        lag = own[peers] - lower_median(own[peers])
        usual = np.median(lag, axis=1)
        order = np.argsort(usual, kind="stable")
        typical = max(float(np.median(own[peers[order[:_FEWEST_FAST]]])), 1e-12)
        noise = spread(lag - usual[:, None], 0.75) / max(float(np.median(own[peers])), typical)
        error = _error(noise, own.shape[1])
        if not (size := _fast_group(usual[order] / typical, error, _TENTATIVE)):
            continue
        fast, slow = peers[order[:size]], peers[order[size:]]
        lag = own[slow] - own[fast].mean(axis=0)
        usual_lag = np.median(lag, axis=1)
        if 2 * extra_work_ms(fast, slow) < usual_lag.mean():
            is_firm = _are_apart(usual[order] / typical, size, error, _FIRM)
            for worker, lags_ms, lag_ms in zip(slow.tolist(), lag, usual_lag, strict=True):
                found[worker] = Lateness(lags_ms > lag_ms / 2, lag_ms, is_firm, is_steady=True)
    return found


class FastFew(NamedTuple):
    workers: Indices
    lead_ms: float  # A step, on a typical one of their role.


def fast_few(own: Floats, role: Indices, extra_work_ms: ExtraWork) -> FastFew | None:
    """Those that are plainly quicker at the same work, but too few to be the reference."""
    found = []
    for peers in members_of(role):
        lead = np.median(own[peers], axis=0) - own[peers]
        usual, typical = np.median(lead, axis=1), max(float(np.median(own[peers])), 1e-12)
        error = _error(spread(lead - usual[:, None], 0.75) / typical, own.shape[1])
        if (is_fast := _stand_out(usual / typical, error, _TENTATIVE)).any():
            few = FastFew(peers[is_fast], float(usual[is_fast].mean()))
            if 2 * extra_work_ms(few.workers, peers[~is_fast]) < few.lead_ms:
                found.append(few)
    return max(found, key=lambda few: few.lead_ms, default=None)


def _fast_group(ordered: Floats, error: float, chance: float) -> int | None:
    """The size of the minority that a gap parts from the rest, if there is one."""
    least = max(_FEWEST_FAST, math.ceil(_LEAST_FAST_SHARE * len(ordered)))
    gaps = np.diff(ordered)[least - 1 : (len(ordered) - 1) // 2]
    size = least + int(gaps.argmax()) if len(gaps) else None
    return size if size and _are_apart(ordered, size, error, chance) else None


def _are_apart(ordered: Floats, size: int, error: float, chance: float) -> bool:
    """Whether all past the first `size` stand out from those. The slow may be alike, or not."""
    from scipy.special import stdtrit

    fast, slow = ordered[:size], ordered[size:]
    margins = []
    for groups in ([fast], [fast, slow]):
        freedom = sum(len(group) - 1 for group in groups) + _WORTH_OF_EXPECTATION
        squares = sum(group.var() * len(group) for group in groups)
        variance = (squares + _WORTH_OF_EXPECTATION * (_EXPECTED_SPREAD**2 + error**2)) / freedom
        reach = stdtrit(freedom, 1 - chance / len(ordered))
        margins.append(reach * math.sqrt(variance * (1 + 1 / size)))
    lead, gap = slow[0] - fast.mean(), slow[0] - fast[-1]
    return bool(lead > min(margins) and 2 * gap > lead)


def _error(noise: float, steps: int) -> float:
    """Of a median over the steps. Both are shares of a worker's own time."""
    return math.sqrt(math.pi / 2 / steps) * noise if steps > 1 else _EXPECTED_NOISE


def _stalling(
    excess: Floats, machine: Indices, noise: float, step_ms: float
) -> Iterator[tuple[int, Lateness]]:
    """Those that stall often, or for long, while other machines do not."""
    # Nobody waits for one that is far less late than another.
    excess = np.where(2 * excess < excess.max(axis=0), 0, excess)
    stalls = excess > max(4 * noise, _SMALLEST_STALL * step_ms)
    long_stalls, often = stalls & (excess > _LONG_STALL * step_ms), _stall_often(stalls, machine)
    for index in np.flatnonzero(often | long_stalls.any(axis=1)).tolist():
        late = stalls[index] if often[index] else long_stalls[index]
        # Too few for statistics, but too long to pass over, if the others have nothing like them.
        alike = excess[machine != machine[index]] > excess[index, late].min() / 3
        if often[index] or late.sum() > 2 * alike.any(axis=0).sum():
            is_rare = late.mean() <= _RARELY and 2 * long_stalls[index].sum() > late.sum()
            lag_ms, recurs = excess[index, late].mean(), late.sum() > 1
            yield index, Lateness(late, lag_ms, is_firm=recurs, is_rare_and_long=is_rare)


def _usual(lag: Floats) -> Floats:
    """The mean of the middle half of each row, but no more than twice its median."""
    cut = (lag.shape[1] + 1) // 4
    middle = np.sort(lag, axis=1)[:, cut : lag.shape[1] - cut]
    usual: Floats = np.minimum(middle.mean(axis=1), 2 * np.maximum(lower_median(lag.T), 0))
    return usual


def _stand_out(usual: Floats, error: float, chance: float) -> Mask:
    """Goes up from the middle, holding each against all below it, until one does not fit."""
    from scipy.special import stdtrit  # Which takes long to import.

    ordered, below = np.sort(usual), np.arange(1, len(usual))
    mean = np.cumsum(ordered)[:-1] / below
    squares = np.cumsum(ordered**2)[:-1] - below * mean**2
    freedom = below - 1 + _WORTH_OF_EXPECTATION
    variance = (squares + _WORTH_OF_EXPECTATION * (_EXPECTED_SPREAD**2 + error**2)) / freedom
    limit = mean + stdtrit(freedom, 1 - chance / len(usual)) * np.sqrt(variance * (1 + 1 / below))
    beyond = ordered[1:][(ordered[1:] > limit) & (2 * below >= len(usual))]
    is_late: Mask = usual >= beyond.min(initial=np.inf)
    return is_late


def _stall_often(stalls: Mask, machine: Indices) -> Mask:
    """Which workers stall in more steps than the rate on the other machines can explain."""
    from scipy.special import bdtrc

    counts, steps, machines = stalls.sum(axis=1), stalls.shape[1], len(set(machine))
    worst = np.zeros(machine.max() + 1)
    np.maximum.at(worst, machine, counts)
    rate = (worst.sum() - worst[machine] + 1) / ((machines - 1) * steps + 2)
    often: Mask = (counts >= _FEWEST_STALLS) & (bdtrc(counts - 1, steps, rate) < _FIRM / machines)
    return often
