"""Closes the loop: what a baseline's replay says of the change that a later run has made."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from xfleet import thresholds
from xfleet.analysis._finding import Finding
from xfleet.analysis._fix import Change, Selection
from xfleet.analysis._gains import Replayable
from xfleet.analysis._step_changes import Pair
from xfleet.analysis._what_if import Scenario
from xfleet.measures import Role


class Shrunk(NamedTuple):
    """A finding of a baseline, of which a later run has less."""

    finding: Finding
    before_ms: float | None  # The time of its work. None for a wait that is gone.
    after_ms: float | None
    predicted_ms: float  # The gain, from the baseline alone.


class Outcome(NamedTuple):
    """For one kind of step."""

    shrunk: list[Shrunk]
    predicted_ms: float  # For all of those together.
    gained_ms: float
    is_real: bool


def outcome(
    pair: Pair, findings: Sequence[Finding], before: Replayable, after: Replayable
) -> Outcome | None:
    """Replays the baseline with its `findings` cut by as much as the later run has cut them."""
    old_kind, new_kind = pair.before.name, pair.after.name
    if old_kind not in before.graph.kinds or new_kind not in after.graph.kinds:
        return None
    if not _serve_alike(pair):
        return None
    old, new, shrunk, changes = Scenario(before.graph), Scenario(after.graph), [], []

    def times(change: Change, later: Change) -> tuple[float, float]:
        later = later._replace(step_name=new_kind)
        return float(old.time_of(change, old_kind).max()), float(new.time_of(later, new_kind).max())

    for finding in findings:
        if finding.step_name != old_kind or not (fix := before.fixes.get(finding.id)):
            continue
        change, was, now = fix.changes[0], None, None
        if fix.cost_ms:
            was, now = times(change, after.fixes.get(finding.id, fix).changes[0])
            if change.selection.ops:  # Others may have taken their place.
                whole = change._replace(selection=Selection([Role.COMPUTE]))
                now = max(now, was + times(whole, whole)[1] - times(whole, whole)[0])
            least_ms = thresholds.SMALLEST_FINDING * pair.change.baseline_overall_ms
            if was - now < max(thresholds.SHRUNK * was, least_ms):
                continue
            change = change._replace(factor=now / was)
        elif not _is_gone(old.waits_of(change), new.waits_of(change._replace(step_name=new_kind))):
            continue
        changes.append(change)
        predicted_ms = Scenario(before.graph, [change]).against(old, old_kind).gain_ms
        shrunk.append(Shrunk(finding, was, now, predicted_ms))
    if not shrunk:
        return None
    together = Scenario(before.graph, changes).against(old, old_kind).gain_ms
    gained_ms = pair.change.baseline_overall_ms - pair.change.run_overall_ms
    return Outcome(shrunk, together, gained_ms, pair.change.is_real)


def _is_gone(before: Mapping[object, float], after: Mapping[object, float]) -> bool:
    """Both have how often a step waits at each place."""
    left = sum(min(after.get(place, 0), count) for place, count in before.items())
    return left < thresholds.SHRUNK * sum(before.values())


def _serve_alike(pair: Pair) -> bool:
    """Under a lighter load a step has less of everything, though nothing was fixed."""
    sides = pair.before, pair.after
    less, more = sorted(mean(size[1] for size in side.sizes) if side.sizes else 0 for side in sides)
    return bool(more - less <= thresholds.SMALLEST_FINDING * abs(more))
