"""Reads the parts of a kind's steps: what the host was doing, and where its stalls are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._statistics import ranked
from xfleet.measures import (
    ALLOCATING_CALL,
    OPTIMIZER_STEP,
    SURE_CHECKPOINT,
    SURE_INPUT_WORD,
    Activity,
)
from xfleet.run import Part, Place, StepKind

_STEPS_LISTED = 20
_CALLS_LISTED = 3
# For these, the span that showed the activity says more than what surrounds it.
_TELLING = set(Activity) - {Activity.DISPATCH, Activity.PYTHON, Activity.UNTRACED}
_REASONS = {Activity.DISPATCH: "launches", Activity.OTHER_HOSTS: "late_peers"}


class Timed(NamedTuple):
    """A name with its own time, and never that of a group which it leads."""

    name: str
    ms: float


class HostWork(NamedTuple):
    """The time that a host spends on one activity, and the spans with the largest parts in it."""

    activity: Activity
    ms: float
    call: Timed | None  # The span that showed the activity.
    within: Timed | None  # What the main thread was in, if that is another.
    source: str | None
    other_calls: Sequence[Timed] = ()  # The next longest.
    in_optimizer: bool = False  # Most of it.

    @property
    def reason(self) -> str:
        if self.in_optimizer:
            return "optimizer"
        return _REASONS.get(self.activity, self.activity.value)

    @property
    def cause(self) -> Timed | None:
        return (
            (self.call or self.within) if self.activity in _TELLING else (self.within or self.call)
        )

    @property
    def is_a_guess(self) -> bool:
        """Whether the activity rests on a vague word, or on no more than a call's length."""
        name = self.call.name.rpartition(": ")[2] if self.call else ""
        if self.activity == Activity.ALLOCATION:
            return not ALLOCATING_CALL.search(name)
        if self.activity == Activity.CHECKPOINT:
            return not (self.call and SURE_CHECKPOINT.search(self.call.name))
        return self.activity == Activity.INPUT and not SURE_INPUT_WORD.search(name)


def host_work(idle: Sequence[Part], steps: float = 1) -> HostWork:
    """The main activity of some idle parts, as a mean over so many steps."""
    name, ms = ranked((part.activity, part.ms) for part in idle)[0]
    activity, parts = Activity(name or Activity.UNTRACED), [p for p in idle if p.activity == name]

    def longest(field: str, among: Sequence[Part]) -> tuple[str | None, list[Part]]:
        """With its parts. Time that has no such name counts only if there is far more of it."""
        times = ((getattr(p, field), p.ms if getattr(p, field) else p.ms / 4) for p in among)
        top = ranked(times)[0][0]
        return top, [part for part in among if getattr(part, field) == top]

    if activity in _TELLING:
        detail, chosen = longest("detail", parts)
        cause = longest("cause", chosen)[0]
    else:
        cause, chosen = longest("cause", parts)
        detail = longest("detail", chosen)[0]

    def timed(name: str) -> Timed:
        return Timed(
            name, sum(part.ms for part in parts if name in (part.cause, part.detail)) / steps
        )

    calls = ranked((part.detail, part.ms) for part in parts if activity == Activity.ALLOCATION)
    worth_naming = thresholds.ACTIVITY_WORTH_NAMING * ms
    optimizing = sum(part.ms for part in parts if OPTIMIZER_STEP.match(part.cause or ""))
    return HostWork(
        activity,
        ms / steps,
        call=timed(detail) if detail else None,
        within=timed(cause) if cause and cause != detail else None,
        source=longest("source", chosen)[0],
        other_calls=[timed(n) for n, own in calls[1:_CALLS_LISTED] if n and own > worth_naming],
        in_optimizer=activity in (Activity.DISPATCH, Activity.PYTHON) and 2 * optimizing > ms,
    )


def where_stalls_are(kind: StepKind, stalls: Sequence[Place]) -> tuple[int, dict[str, Any]]:
    """The step to name for the first stall, and evidence that lists them all.

    People place a stall in a gap, such as a checkpoint, by the step that it follows.
    """
    places = {number: worker for worker, number in reversed(stalls)}
    numbers, worst = sorted(places), stalls[0][1]
    listed = numbers[:_STEPS_LISTED]
    before = {n: _step_before_stall(kind, (places[n], n)) for n in [*listed, worst]}
    evidence = {"stalls": len(numbers), "steps": listed, "shown_in_step": worst}
    if None in before.values():
        return worst, evidence
    return before[worst] or 0, evidence | {"after_steps": [before[number] for number in listed]}


def _step_before_stall(kind: StepKind, place: Place) -> int | None:
    """None unless most of the step's excess is in its gap."""
    steps, (worker, number) = kind.steps, place
    rows = np.flatnonzero(steps.worker == kind.workers.index(worker))
    at = int((steps.number[rows] == number).argmax())
    gap, period = (ms[rows[at]] - np.median(ms[rows]) for ms in (steps.gap_ms, steps.period_ms))
    return int(steps.number[rows[at - 1]]) if at and 2 * gap > period > 0 else None
