"""Reads the parts of a kind's steps: what the host was doing, and where its stalls are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xfleet.analysis._statistics import ranked
from xfleet.measures import Activity
from xfleet.run import Part, Place, StepKind

_STEPS_LISTED = 20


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

    @property
    def reason(self) -> str:
        return "launches" if self.activity == Activity.DISPATCH else self.activity.value

    @property
    def cause(self) -> Timed | None:
        # For these, the span that showed the activity says more than what surrounds it.
        is_telling = self.activity in (Activity.INPUT, Activity.COMPILING, Activity.CHECKPOINT)
        return (self.call or self.within) if is_telling else (self.within or self.call)


def host_work(idle: Sequence[Part], steps: float = 1) -> HostWork:
    """The main activity of some idle parts, as a mean over so many steps."""
    activity, ms = ranked((part.activity, part.ms) for part in idle)[0]
    parts = [part for part in idle if part.activity == activity]
    cause = ranked((part.cause, part.ms) for part in parts)[0][0]
    in_cause = [part for part in parts if part.cause == cause]
    detail = ranked((part.detail, part.ms) for part in in_cause)[0][0]
    source = ranked((part.source, part.ms) for part in in_cause)[0][0]

    def timed(name: str | None) -> Timed | None:
        own_ms = sum(part.ms for part in parts if name in (part.cause, part.detail))
        return Timed(name, own_ms / steps) if name else None

    within = timed(cause) if cause != detail else None
    known = Activity(activity or Activity.UNTRACED)
    return HostWork(known, ms / steps, timed(detail), within, source)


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
