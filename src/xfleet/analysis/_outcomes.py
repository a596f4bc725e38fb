"""Closes the loop: what a baseline's replay says of the change that a later run has made."""

from collections.abc import Sequence
from statistics import mean
from typing import Literal, NamedTuple

from xfleet import thresholds
from xfleet.analysis._finding import Finding
from xfleet.analysis._fix import Change, Selection
from xfleet.analysis._gains import Replayable
from xfleet.analysis._step_changes import Pair
from xfleet.analysis._what_if import Scenario
from xfleet.measures import Role

_CAN_OVERLAP = ("host_bound", "sync", "collective", "transfer")
_COMPUTE = Selection([Role.COMPUTE])


class Shrunk(NamedTuple):
    """A finding of a baseline, of which a later run has less."""

    finding: Finding
    how: Literal["less_work", "no_wait", "overlap"]
    before_ms: float  # The time of its work, or for an overlap its cost.
    after_ms: float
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
    """`findings` are those of both runs."""
    old_kind, new_kind = pair.before.name, pair.after.name
    can_replay = old_kind in before.graph.kinds and new_kind in after.graph.kinds
    if not (can_replay and _serve_alike(pair)):
        return None
    runs = _Runs(Scenario(before.graph), old_kind, Scenario(after.graph), new_kind)
    own = (f for f in findings if (f.run, f.step_name) == (pair.before.run, old_kind))
    priced = [(finding, before.fixes[finding.id]) for finding in own if finding.id in before.fixes]
    least_ms = thresholds.SMALLEST_FINDING * pair.change.baseline_overall_ms
    gained_ms = pair.change.baseline_overall_ms - pair.change.run_overall_ms
    is_faster = pair.change.verdict == "faster"

    def has_shrunk(was: float, now: float) -> bool:
        explains_the_gain = is_faster and 2 * (was - now) >= gained_ms
        return was - now >= least_ms and (was - now >= thresholds.SHRUNK * was or explains_the_gain)

    shrunk, changes = [], list[Change]()
    for finding, fix in priced:
        change = fix.changes[0]
        if fix.cost_ms:
            was, now = runs.times_of(change, after.fixes.get(finding.id, fix).changes[0].selection)
            if has_shrunk(was, now):
                alone = runs.predicted_ms([change._replace(factor=now / was)])
                shrunk.append(Shrunk(finding, "less_work", was, now, alone))
                # Two findings may be about the same work, which must not be cut twice.
                left = Scenario(before.graph, changes).time_of(change, old_kind)
                changes.append(change._replace(factor=now / max(left, now, 1e-12)))
        elif runs.has_lost_waits(change):
            shrunk.append(Shrunk(finding, "no_wait", 0, 0, runs.predicted_ms([change])))
            changes.append(change)

    if is_faster and 2 * runs.predicted_ms(changes) < gained_ms:
        costs = {f.id: f.cost_ms or 0 for f in findings if f.run == pair.after.run}
        for finding, fix in priced:
            was, now = finding.cost_ms or 0, costs.get(finding.id, 0)
            is_new = all(each.finding is not finding for each in shrunk)
            if is_new and finding.kind in _CAN_OVERLAP and has_shrunk(was, now):
                changes.append(fix.changes[0]._replace(is_background=finding.kind == "host_bound"))
                shrunk.append(Shrunk(finding, "overlap", was, now, runs.predicted_ms(changes[-1:])))
    if not shrunk:
        return None
    return Outcome(shrunk, runs.predicted_ms(changes), gained_ms, pair.change.is_real)


class _Runs(NamedTuple):
    old: Scenario
    old_kind: str
    new: Scenario
    new_kind: str

    def predicted_ms(self, changes: Sequence[Change]) -> float:
        return Scenario(self.old.graph, changes).against(self.old, self.old_kind).gain_ms

    def times_of(self, change: Change, later: Selection) -> tuple[float, float]:
        """What a change would take away in each run. `later` has the later run's names for ops."""
        if change.selection.ops:  # Others may have taken their place.
            was, now = self._times(change, later)
            all_was, all_now = self._times(change._replace(selection=_COMPUTE), _COMPUTE)
            return was, max(now, was - all_was + all_now)
        was, now = self._times(change, change.selection)
        # A shorter stall may pass for none, and a lag may be gone only as the peers are slower.
        if change.portion == "excess":
            all_was, all_now = self._times(change._replace(portion="all"), change.selection)
            now = max(now, was - all_was + all_now)
        return was, now

    def _times(self, change: Change, later: Selection) -> tuple[float, float]:
        afterwards = change._replace(selection=later, step_name=self.new_kind)
        was = self.old.time_of(change, self.old_kind)
        return was, self.new.time_of(afterwards, self.new_kind)

    def has_lost_waits(self, change: Change) -> bool:
        before = self.old.waits_of(change)
        after = self.new.waits_of(change._replace(step_name=self.new_kind))
        left = sum(min(after.get(place, 0), count) for place, count in before.items())
        return left < thresholds.SHRUNK * sum(before.values())


def _serve_alike(pair: Pair) -> bool:
    """Under a lighter load a step has less of everything, though nothing was fixed."""
    sides = pair.before, pair.after
    less, more = sorted(mean(size[1] for size in side.sizes) if side.sizes else 0 for side in sides)
    return bool(more - less <= thresholds.SMALLEST_FINDING * abs(more))
