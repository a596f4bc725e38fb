"""Whether a kind of step got slower."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from xfleet import UnclearError, XfleetError
from xfleet.fleet._caveats import HOW_TO_MARK_STEPS, framework_of
from xfleet.fleet._diff._step_series import StepSeries, load_series
from xfleet.fleet._kinds import StepKind, kinds_of
from xfleet.fleet._run_data import RunData
from xfleet.fleet._statistics import Mean, margin
from xfleet.measures import WHOLE_CAPTURE
from xfleet.store import Views
from xfleet.words import listed

Measure = Literal["typical", "overall"]
Verdict = Literal["slower", "faster", "same", "unclear"]

CHANCE = 0.01  # That two runs of one job are called different.
SMALLEST_CHANGE = 0.005
DEFAULT_TOLERANCE = 5.0  # Percent.
_CHANCE_OF_SAME = 0.1  # Up or down: so a change of the tolerance is called the same in 5%.


@dataclass(frozen=True)
class StepChange:
    """The verdict on one kind of step. Times are in milliseconds."""

    step_name: str
    measure: Measure
    """Which of the two step times the next five are about."""
    verdict: Verdict
    baseline_ms: float
    run_ms: float
    percent: float
    noise_ms: float
    """A smaller change may be chance. Infinite if each run has a single step."""
    baseline_overall_ms: float
    run_overall_ms: float

    def is_slower_by(self, percent: float) -> bool:
        return self.verdict == "slower" and self.percent > percent


class Pair(NamedTuple):
    """A verdict, and what it rests on."""

    change: StepChange
    before: StepSeries
    after: StepSeries
    steps_needed: int | None  # In each run, to settle one that noise leaves unclear.
    most_percent: float  # The largest growth that the noise leaves room for.


def step_changes(
    views: Views,
    baseline: RunData,
    run: RunData,
    *,
    step: str | None = None,
    overall: bool = False,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Iterator[Pair]:
    """Stalls that recur are a part of the job, so they get a verdict even without `overall`."""
    for old, new in _like_kinds(baseline, run, step):
        before, after = load_series(views, baseline, old), load_series(views, run, new)
        if not overall:
            yield judge_change(before, after, "typical", tolerance)
        if overall or before.stalls_recur or after.stalls_recur:
            yield judge_change(before, after, "overall", tolerance)


def steps_of(run: RunData) -> dict[str, StepKind]:
    """The main kind first."""
    return {kind.name: kind for kind in kinds_of(run) if kind.name != WHOLE_CAPTURE}


def _like_kinds(
    baseline: RunData, run: RunData, step: str | None
) -> list[tuple[StepKind, StepKind]]:
    old, new = steps_of(baseline), steps_of(run)
    for each, kinds in [(baseline, old), (run, new)]:
        if not kinds:
            advice = HOW_TO_MARK_STEPS[framework_of(each)].rstrip(".")
            raise UnclearError(f"{each.name} has no steps to compare. {advice}")
        if step is not None and step not in kinds:
            error = UnclearError if step in old | new else XfleetError
            raise error(f"{each.name} has no step {step}; it has {listed(list(kinds))}")
    if step is not None:
        return [(old[step], new[step])]
    pairs = [(old[name], new[name]) for name in old.keys() & new.keys()]
    gone = [kind for name, kind in old.items() if name not in new]
    come = [kind for name, kind in new.items() if name not in old]
    pairs += zip(gone[:1], come[:1], strict=False)  # It may have been renamed.
    return sorted(pairs, key=lambda pair: (-sum(kind.is_main for kind in pair), pair[0].name))


def why_incomparable(before: StepSeries, after: StepSeries) -> str | None:
    """With the remedy."""
    if doubted := [each.run.name for each in (before, after) if each.kind.is_doubted]:
        return f"no profile of {listed(doubted)} is sound. Record again"
    if before.runs_ahead != after.runs_ahead:
        return "the steps of only one of them wait for their ops. Record both in the same way"
    if before.kind.name != after.kind.name and not (before.kind.is_main or after.kind.is_main):
        return "they may not be one kind of step. A gate passes over them until they have one name"
    return None


def judge_change(before: StepSeries, after: StepSeries, measure: Measure, tolerance: float) -> Pair:
    """`tolerance` is the change, in percent, that `same` must rule out."""
    raw = before.kind.overall_ms, after.kind.overall_ms
    if measure == "typical":
        old, new = before.kind.step_ms, after.kind.step_ms
        means = before.typical(after), after.typical(before)
        # The test is on trimmed means, and must agree with the medians that are shown.
        changes = [_log_ratio(old, new), means[1].value - means[0].value]
    else:
        old, new = before.overall_ms(after), after.overall_ms(before)
        means = before.overall(after), after.overall(before)
        changes = [_log_ratio(old, new)]
        if not before.stalls_as_often_as(after):  # A stall that does not count leaves a doubt.
            changes.append(_log_ratio(*raw))
    noise = max(margin(*means, CHANCE), SMALLEST_CHANGE)
    limit = max(math.log1p(tolerance / 100), 2 * SMALLEST_CHANGE)
    leeway = margin(*means, _CHANCE_OF_SAME)
    verdict: Verdict = "unclear"
    if min(changes) > noise or max(changes) < -noise:
        verdict = "slower" if changes[0] > 0 else "faster"
    elif max(map(abs, changes)) + leeway < limit:
        verdict = "same"
    if why_incomparable(before, after):
        verdict = "unclear"
    change = StepChange(
        step_name=after.kind.name,
        measure=measure,
        verdict=verdict,
        baseline_ms=round(old, 6),
        run_ms=round(new, 6),
        percent=round(100 * (new / old - 1), 3) if old else 0.0,
        noise_ms=round(old * math.expm1(min(noise, 50)), 6) if noise < math.inf else noise,
        baseline_overall_ms=raw[0],
        run_overall_ms=raw[1],
    )
    steps = [len(before.usual), len(after.usual)]
    needed = _steps_needed(means, steps, abs(changes[0]), limit)
    return Pair(change, before, after, needed, 100 * math.expm1(min(changes[0] + leeway, 50)))


def _steps_needed(
    means: tuple[Mean, Mean], steps: list[int], change: float, limit: float
) -> int | None:
    """To show a change of this size, or else to rule out one of `limit`."""
    if not (variance := max(mean.error**2 * n for mean, n in zip(means, steps, strict=True))):
        return None
    error_needed = max(change / 3, (limit - change) / 2)
    return max(math.ceil(2 * variance / error_needed**2), 2 * min(steps), 5)


def _log_ratio(old: float, new: float) -> float:
    return math.log(max(new, 1e-9) / max(old, 1e-9))
