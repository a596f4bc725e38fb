"""Whether a kind of step got slower, and what keeps a gate from ruling that out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._like_sizes import Size, at_like_sizes
from xfleet.analysis._op_times import Measure
from xfleet.analysis._statistics import Mean, margin
from xfleet.analysis._summary import StepSeries, Summary
from xfleet.lockstep import Floats

Verdict = Literal["slower", "faster", "same", "unclear"]


@dataclass(frozen=True)
class StepChange:
    """The verdict on one kind of step. Times are in milliseconds."""

    step_name: str
    """The kind of step, as the later run calls it."""
    measure: Measure
    """Which of the two step times the next five fields are about."""
    verdict: Verdict
    """`same` means that a change of the tolerance is ruled out."""
    baseline_ms: float
    """The step in the baseline."""
    run_ms: float
    """The step in the other run."""
    percent: float
    """How much longer it has become."""
    noise_ms: float
    """A smaller change may be chance. Infinite if each run has a single step."""
    baseline_overall_ms: float
    """The mean step in the baseline, with all its stalls."""
    run_overall_ms: float
    """The same in the other run."""

    @property
    def is_real(self) -> bool:
        """Whether the verdict is `slower` or `faster`."""
        return self.verdict in ("slower", "faster")

    def is_slower_by(self, percent: float) -> bool:
        """Returns whether the step really got slower, and by more than a limit.

        Args:
            percent: The limit.
        """
        return self.verdict == "slower" and self.percent > percent


class Pair(NamedTuple):
    """A verdict, and what it rests on."""

    change: StepChange
    before: StepSeries
    after: StepSeries
    has_like_stalls: bool  # So both are taken to stall equally often.
    why_unclear: str  # If it is.
    steps_needed: int | None  # In each run, to settle one that noise leaves unclear.
    most_percent: float  # The largest growth that the noise leaves room for.
    mix: Sequence[Size] = ()  # For serving steps: the sizes that both runs are compared at.

    @property
    def size(self) -> float:
        """Of a real change. It is the same whichever run is the baseline."""
        return abs(_log_ratio(self.change.baseline_ms, self.change.run_ms)) * self.change.is_real


class Obstacle(NamedTuple):
    reason: Literal["unpaired", "unclear", "renamed", "near_limit"]
    series: StepSeries
    pair: Pair | None = None


def step_changes(
    baseline: Summary,
    run: Summary,
    *,
    step: str | None = None,
    overall: bool = False,
    tolerance: float = thresholds.DEFAULT_TOLERANCE,
) -> list[Pair]:
    """The main kind first. Stalls that recur are a part of the job, so they get a verdict too."""
    pairs = []
    kinds = [(baseline.series[step], run.series[step])] if step else _like_kinds(baseline, run)
    for before, after in kinds:
        if not overall:
            pairs.append(judge_change(before, after, "typical", tolerance))
        if overall or before.stalls_recur or after.stalls_recur:
            pairs.append(judge_change(before, after, "overall", tolerance))
    return pairs


def _like_kinds(baseline: Summary, run: Summary) -> list[tuple[StepSeries, StepSeries]]:
    old, new = baseline.series, run.series
    pairs = [(old[name], new[name]) for name in old.keys() & new.keys()]
    gone = [series for name, series in old.items() if name not in new]
    added = [series for name, series in new.items() if name not in old]
    renamed = zip(gone[:1], added[:1], strict=False)
    pairs += (pair for pair in renamed if not all(each.sizes for each in pair))  # But no phase is.
    return sorted(pairs, key=lambda pair: (-sum(each.is_main for each in pair), pair[0].name))


def judge_change(before: StepSeries, after: StepSeries, measure: Measure, tolerance: float) -> Pair:
    """`tolerance` is the change, in percent, that `same` must rule out."""
    do_serve = bool(before.sizes and after.sizes)
    if like := at_like_sizes(before, after) if do_serve else None:
        before, after = like.before, like.after
    has_like_stalls, sides = _stall_alike(before, after), (before, after)
    if measure == "typical":
        old, new = before.step_ms, after.step_ms
        # Of the logarithms, so that a slower run is no noisier for being slower.
        means = [Mean.of(_log(series.usual), thresholds.TRIM) for series in sides]
        # The test is on trimmed means, and must agree with the medians that are shown.
        changes = [_log_ratio(old, new), means[1].value - means[0].value]
    else:
        old = _overall_ms(before, after, has_like_stalls)
        new = _overall_ms(after, before, has_like_stalls)
        means = [_overall_noise(*side, has_like_stalls) for side in [(before, old), (after, new)]]
        changes = [_log_ratio(old, new)]
        if not has_like_stalls:  # A stall that does not count leaves a doubt.
            changes.append(_log_ratio(before.overall_ms, after.overall_ms))
    if before.hosts.keys() != after.hosts.keys():  # Then how the hosts differ is noise too.
        means = list(map(_with_host_noise, means, sides))
    mismatch = like.mismatch if like else 0

    by_chance = margin(means[0], means[1], thresholds.DIFF_FALSE_ALARMS)
    noise = max(by_chance + mismatch, thresholds.SMALLEST_CHANGE)
    limit = max(math.log1p(tolerance / 100), 2 * thresholds.SMALLEST_CHANGE)
    leeway = margin(means[0], means[1], thresholds.DIFF_FALSE_SAME) + mismatch
    verdict: Verdict = "unclear"
    incomparable = "unlike_sizes" if do_serve and not like else _why_incomparable(before, after)
    if not incomparable:
        if min(changes) > noise or max(changes) < -noise:
            verdict = "slower" if changes[0] > 0 else "faster"
        elif max(map(abs, changes)) + leeway < limit:
            verdict = "same"
    change = StepChange(
        step_name=after.name,
        measure=measure,
        verdict=verdict,
        baseline_ms=round(old, 6),
        run_ms=round(new, 6),
        percent=round(100 * (new / old - 1), 3) if old else 0.0,
        noise_ms=round(old * math.expm1(min(noise, 50)), 6) if noise < math.inf else noise,
        baseline_overall_ms=before.overall_ms,
        run_overall_ms=after.overall_ms,
    )
    needed = _steps_needed(means, [len(before.usual), len(after.usual)], abs(changes[0]), limit)
    why_unclear = incomparable or _why_unsettled(change, sides, needed)
    most_percent = 100 * math.expm1(min(changes[0] + leeway, 50))
    mix = like.mix if like else []
    return Pair(change, before, after, has_like_stalls, why_unclear, needed, most_percent, mix)


def _stall_alike(one: StepSeries, other: StepSeries) -> bool:
    """Whether both stall for one reason, at rates that differ only by what a capture caught."""
    if not (one.is_stall.any() and other.is_stall.any()):
        return False
    if (one.causes or other.causes) and not one.causes.keys() & other.causes.keys():
        return False
    intervals = [np.diff(each.steps[each.is_stall]) for each in (one, other)]
    if all(map(len, intervals)) and not any(np.ptp(each) for each in intervals):
        return bool(intervals[0][0] == intervals[1][0])
    apart = abs(one.is_stall.mean() - other.is_stall.mean())
    return bool(apart <= sum(1.001 / size for size in {len(one.steps), len(other.steps)}))


def _overall_ms(series: StepSeries, other: StepSeries, has_like_stalls: bool) -> float:
    """With the stalls that count, as often as the two have them together if they are alike."""
    stall_ms = series.trusted_stall_ms
    if has_like_stalls and (stall_ms or other.trusted_stall_ms):
        rate = np.append(series.is_stall, other.is_stall).mean()
        stall_ms = series.stall_ms * float(rate / series.is_stall.mean())
    return series.overall_ms - series.stall_ms + stall_ms


def _overall_noise(series: StepSeries, overall_ms: float, has_like_stalls: bool) -> Mean:
    mean, share = Mean.of(_log(series.usual)), min(series.usual.mean() / (overall_ms or 1), 1)
    mean = mean._replace(error=mean.error * share, variance=mean.variance * share**2)
    if not has_like_stalls:
        return mean
    return mean.with_error(Mean.of(_log(series.periods[series.is_stall])).error * (1 - share))


def _with_host_noise(mean: Mean, series: StepSeries) -> Mean:
    hosts = _log(np.array([*series.hosts.values()]))
    return mean.with_error(hosts.std(ddof=1) / math.sqrt(len(hosts))) if len(hosts) > 1 else mean


def _why_incomparable(before: StepSeries, after: StepSeries) -> str | None:
    if before.is_doubted or after.is_doubted:
        return "no_sound_profile"
    if before.runs_ahead != after.runs_ahead:
        return "runs_ahead"
    if before.name != after.name and not (before.is_main or after.is_main):
        return "other_kind"
    return None


def _why_unsettled(change: StepChange, sides: Sequence[StepSeries], needed: int | None) -> str:
    if change.measure == "overall" and any(s.trusted_stall_ms < s.stall_ms for s in sides):
        return "unexplained_stall"
    if math.isinf(change.noise_ms) or not needed:
        return "few_steps"
    return "erratic" if change.noise_ms > change.baseline_ms else "noise"


def _steps_needed(means: list[Mean], steps: list[int], change: float, limit: float) -> int | None:
    """To show a change of this size, or else to rule out one of `limit`."""
    if not (variance := max(mean.error**2 * n for mean, n in zip(means, steps, strict=True))):
        return None
    error_needed = max(change / 3, (limit - change) / 2)
    return max(math.ceil(2 * variance / error_needed**2), 2 * min(steps), thresholds.FEWEST_TO_TRIM)


def obstacles(pairs: list[Pair], expected: list[Summary], tolerance: float) -> Iterator[Obstacle]:
    """The ways in which a step may have grown by over `tolerance` percent, unseen.

    The main step of each of the `expected` runs has to be among the pairs.
    """
    paired = {(series.run, series.name) for pair in pairs for series in (pair.before, pair.after)}
    for series in (series for summary in expected for series in summary.series.values()):
        if series.is_main and (series.run, series.name) not in paired:
            yield Obstacle("unpaired", series)
    for pair in pairs:
        change = pair.change
        if pair.why_unclear == "other_kind":
            continue
        if change.verdict == "unclear":
            yield Obstacle("unclear", pair.after, pair)
        elif change.verdict == "faster" and pair.before.name != pair.after.name:
            yield Obstacle("renamed", pair.after, pair)
        elif change.verdict == "slower" and change.percent <= tolerance < pair.most_percent:
            yield Obstacle("near_limit", pair.after, pair)


def _log(ms: Floats) -> Floats:
    return np.log(np.maximum(ms, 1e-9))


def _log_ratio(old: float, new: float) -> float:
    return math.log(max(new, 1e-9) / max(old, 1e-9))
