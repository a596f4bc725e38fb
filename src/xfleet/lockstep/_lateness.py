"""Which workers are peers, and which of them are late and do not only look it."""

import math
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import binomial_tail, lower_median, members_of, numbered, spread
from xfleet.lockstep._matching import PAIRWISE, Meetings
from xfleet.lockstep._recording import Floats, Indices, Mask, Recording

HANDOVERS = (*PAIRWISE, "permute")  # The collectives by which stages pass data on.

# Given fast workers and slow ones: the time a step that the slow spend on work that the fast lack.
ExtraWork = Callable[[Indices, Indices], float]


def roles_of(recording: Recording) -> Indices:
    """Workers that run the same collectives as often have one role, such as a pipeline's stage.

    A collective that a worker runs only now and then, or under another name, makes no other role.
    """
    spans, (workers, steps) = recording.spans, recording.work.shape
    if not len(spans.step):
        return np.zeros(workers, np.intp)
    kinds = np.array([each.kind for each in recording.collectives])
    kind = numbered(kinds)[spans.collective]
    counts = np.zeros((steps, workers, kind.max() + 1))
    np.add.at(counts, (spans.step, spans.worker, kind), 1)
    usual = lower_median(counts[np.unique(spans.step)])
    # The two ends of a pipeline send and receive as often, but begin with a different one.
    is_pairwise = np.isin(kinds, HANDOVERS)[spans.collective]
    chosen = np.flatnonzero(is_pairwise & (usual[spans.worker, kind] > 0))
    chosen = chosen[np.argsort(spans.start[chosen], kind="stable")]
    first = np.full(workers, -1)
    present, earliest = np.unique(spans.worker[chosen], return_index=True)
    first[present] = kind[chosen[earliest]]
    return numbered(first, *usual.T)


def split_stages(recording: Recording, meetings: Meetings, role: Indices, late: Mask) -> Indices:
    """A pipeline's middle stages look alike. Late workers that fill a group of theirs are one."""
    spans = recording.spans
    is_pairwise = np.isin([each.kind for each in recording.collectives], HANDOVERS)
    if not (late.any() and is_pairwise.any()):
        return role
    chosen = meetings.is_matched & ~is_pairwise[spans.collective]
    memberships = np.unique(meetings.group[chosen] * len(role) + spans.worker[chosen])
    group, worker = np.divmod(memberships, len(role))
    is_apart = np.zeros(len(role), bool)
    for rows in members_of(group):
        members = worker[rows]
        is_a_stage = len(set(role[members])) == 1 < len(set(recording.host[members]))
        is_apart[members] |= is_a_stage and late[members].all()
    return numbered(role, is_apart)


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
    typical = np.maximum(np.median(own[judged] - lag, axis=1), thresholds.SMALLEST_STALL * step_ms)
    usual = _usual(lag)
    # In each step, one lag of each role is zero by construction.
    freedom = 1 - len(set(role[judged])) / len(judged)
    noise = spread(lag - usual[:, None]) / freedom
    error = _error(noise / typical.mean(), steps)
    steady = _stand_out(usual / typical, error, thresholds.TENTATIVE_ALARM_CHANCE)
    firmly = _stand_out(usual / typical, error, thresholds.FIRM_ALARM_CHANCE)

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
        typical = max(float(np.median(own[peers[order[: thresholds.FEWEST_FAST_WORKERS]]])), 1e-12)
        noise = spread(lag - usual[:, None]) / max(float(np.median(own[peers])), typical)
        error = _error(noise, own.shape[1])
        ordered = usual[order] / typical
        if not (size := _fast_group(ordered, error, thresholds.TENTATIVE_ALARM_CHANCE)):
            continue
        fast, slow = peers[order[:size]], peers[order[size:]]
        lag = own[slow] - own[fast].mean(axis=0)
        usual_lag = np.median(lag, axis=1)
        if 2 * extra_work_ms(fast, slow) < usual_lag.mean():
            is_firm = _are_apart(ordered, size, error, thresholds.FIRM_ALARM_CHANCE)
            for worker, lags_ms, lag_ms in zip(slow.tolist(), lag, usual_lag, strict=True):
                found[worker] = Lateness(lags_ms > lag_ms / 2, lag_ms, is_firm, is_steady=True)
    return found


class FastFew(NamedTuple):
    workers: Indices
    lead_ms: float  # In each step, over a typical worker of their role.


def fast_few(own: Floats, role: Indices, extra_work_ms: ExtraWork) -> FastFew | None:
    """Those that are clearly quicker at the same work, but too few to be the reference."""
    found = []
    for peers in members_of(role):
        lead = np.median(own[peers], axis=0) - own[peers]
        usual, typical = np.median(lead, axis=1), max(float(np.median(own[peers])), 1e-12)
        error = _error(spread(lead - usual[:, None]) / typical, own.shape[1])
        is_fast = _stand_out(usual / typical, error, thresholds.TENTATIVE_ALARM_CHANCE)
        if is_fast.any():
            few = FastFew(peers[is_fast], float(usual[is_fast].mean()))
            if 2 * extra_work_ms(few.workers, peers[~is_fast]) < few.lead_ms:
                found.append(few)
    return max(found, key=lambda few: few.lead_ms, default=None)


def _fast_group(ordered: Floats, error: float, chance: float) -> int | None:
    """The size of the minority that a gap separates from the rest, if there is one."""
    by_share = math.ceil(thresholds.LEAST_FAST_WORKER_SHARE * len(ordered))
    least = max(thresholds.FEWEST_FAST_WORKERS, by_share)
    gaps = np.diff(ordered)[least - 1 : (len(ordered) - 1) // 2]
    size = least + int(gaps.argmax()) if len(gaps) else None
    return size if size and _are_apart(ordered, size, error, chance) else None


def _are_apart(ordered: Floats, size: int, error: float, chance: float) -> bool:
    """Whether all past the first `size` stand out from those. The slow may be alike, or not."""
    fast, slow = ordered[:size], ordered[size:]
    lead, gap = slow[0] - fast.mean(), slow[0] - fast[-1]
    if not 2 * gap > lead:
        return False
    from scipy.special import stdtrit  # Which takes long to import.

    margins = []
    for groups in ([fast], [fast, slow]):
        freedom = sum(len(group) - 1 for group in groups) + thresholds.EXPECTED_SPREAD_WEIGHT
        squares = sum(group.var() * len(group) for group in groups)
        variance = (squares + _expected_squares(error)) / freedom
        reach = stdtrit(freedom, 1 - chance / len(ordered))
        margins.append(reach * math.sqrt(variance * (1 + 1 / size)))
    return bool(lead > min(margins))


def _expected_squares(error: float) -> float:
    return thresholds.EXPECTED_SPREAD_WEIGHT * (thresholds.EXPECTED_WORKER_SPREAD**2 + error**2)


def _error(noise: float, steps: int) -> float:
    """Of a median over the steps. Both are shares of a worker's own time."""
    return math.sqrt(math.pi / 2 / steps) * noise if steps > 1 else thresholds.EXPECTED_STEP_NOISE


def _stalling(
    excess: Floats, machine: Indices, noise: float, step_ms: float
) -> Iterator[tuple[int, Lateness]]:
    """Those that stall often, or for long, while other machines do not."""
    # Nobody waits for one that is far less late than another.
    excess = np.where(2 * excess < excess.max(axis=0), 0, excess)
    stalls = excess > max(thresholds.STALL_DEVIATIONS * noise, thresholds.SMALLEST_STALL * step_ms)
    long_stalls = stalls & (excess > thresholds.LONG_STALL * step_ms)
    often = _stall_often(stalls, machine)
    for index in np.flatnonzero(often | long_stalls.any(axis=1)).tolist():
        late = stalls[index] if often[index] else long_stalls[index]
        # Too few for statistics, but too long to ignore, if the others have nothing like them.
        alike = excess[machine != machine[index]] > excess[index, late].min() / 3
        if often[index] or late.sum() > 2 * alike.any(axis=0).sum():
            is_long = 2 * long_stalls[index].sum() > late.sum()
            is_rare = late.mean() <= thresholds.RARE_STALL_STEP_SHARE and is_long
            lag_ms, recurs = excess[index, late].mean(), late.sum() > 1
            yield index, Lateness(late, lag_ms, is_firm=recurs, is_rare_and_long=is_rare)


def _usual(lag: Floats) -> Floats:
    """The mean of the middle half of each row, but no more than twice its median."""
    cut = (lag.shape[1] + 1) // 4
    middle = np.sort(lag, axis=1)[:, cut : lag.shape[1] - cut]
    usual: Floats = np.minimum(middle.mean(axis=1), 2 * np.maximum(lower_median(lag.T), 0))
    return usual


def _stand_out(usual: Floats, error: float, chance: float) -> Mask:
    """Goes up from the middle, comparing each with all below it, until one does not fit."""
    ordered, below = np.sort(usual), np.arange(1, len(usual))
    mean = np.cumsum(ordered)[:-1] / below
    squares = np.cumsum(ordered**2)[:-1] - below * mean**2
    freedom = below - 1 + thresholds.EXPECTED_SPREAD_WEIGHT
    variance = (squares + _expected_squares(error)) / freedom
    scale, level = np.sqrt(variance * (1 + 1 / below)), 1 - chance / len(usual)

    def beyond_reach(reach: Floats | float) -> Floats:
        return ordered[1:][(ordered[1:] > mean + reach * scale) & (2 * below >= len(usual))]

    # Student's t reaches further than the normal, which often saves importing SciPy.
    if len(beyond := beyond_reach(NormalDist().inv_cdf(level))):
        from scipy.special import stdtrit

        beyond = beyond_reach(stdtrit(freedom, level))
    is_late: Mask = usual >= beyond.min(initial=np.inf)
    return is_late


def _stall_often(stalls: Mask, machine: Indices) -> Mask:
    """Which workers stall in more steps than the rate on the other machines can explain."""
    counts, steps, machines = stalls.sum(axis=1), stalls.shape[1], len(set(machine))
    worst = np.zeros(machine.max() + 1)
    np.maximum.at(worst, machine, counts)
    rate = (worst.sum() - worst[machine] + 1) / ((machines - 1) * steps + 2)
    often: Mask = counts >= thresholds.FEWEST_FREQUENT_STALLS
    chance = binomial_tail(counts[often], steps, rate[often])
    often[often] = chance < thresholds.FIRM_ALARM_CHANCE / machines
    return often
