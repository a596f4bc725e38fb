"""What a run opens with: its step, what can be gained, and the findings that matter most."""

from collections.abc import Sequence
from typing import NamedTuple

from xfleet import wording
from xfleet.analysis import DOUBT, BudgetPart, Finding, first_to_fix
from xfleet.measures import WHOLE_CAPTURE

_MOST_SHOWN = 5
_LEAST_SHARE_SHOWN = 0.02
_LEAST_SHARE_TO_FIX = 0.01


class Headline(NamedTuple):
    step_name: str
    overall_ms: float
    first: Finding | None  # The one to fix first. None if this kind of step has no finding.

    @property
    def is_worth_fixing(self) -> bool:
        gain_ms, _ = self.first.worth if self.first else (0, 0)
        return gain_ms >= _LEAST_SHARE_TO_FIX * self.overall_ms > 0


def headline(findings: Sequence[Finding], main: tuple[str, float] | None) -> Headline | None:
    """Of the `main` kind of step, with its time, unless the run is explained as something else."""
    explained = {f.step_name: f.evidence["overall_ms"] for f in findings if f.step_name}
    times = dict([main] if main else []) | explained
    in_order = [WHOLE_CAPTURE, *(name for name in times if name in explained), *times]
    if not (name := next((name for name in in_order if name in times), None)):
        return None
    return Headline(name, times[name], first_to_fix([f for f in findings if f.step_name == name]))


def main_step_of(budget: Sequence[BudgetPart]) -> tuple[str, float] | None:
    if not budget:
        return None
    name = budget[0].step_name
    return name, sum(part.cost_ms for part in budget if part.step_name == name)


class Cards(NamedTuple):
    """In the order of rank, after the one to fix first."""

    first: list[Finding]
    more: list[Finding]
    doubts: list[Finding]
    left_out: int  # Stragglers, where much of a fleet is late.


def cards_of(findings: Sequence[Finding], head: Headline | None) -> Cards:
    shown = wording.abridged(findings)
    cards = Cards([], [], [], len(findings) - len(shown))
    for finding in sorted(shown, key=lambda each: not (head and each is head.first)):
        if finding.kind == DOUBT:
            cards.doubts.append(finding)
        else:
            (cards.first if len(cards.first) < _room_for(finding) else cards.more).append(finding)
    return cards


def _room_for(finding: Finding) -> int:
    """It is folded away once so many are shown. A sick host is news whatever it costs."""
    is_news = finding.kind == "memory" or finding.kind.startswith("slow_")
    if is_news and finding.confidence == "firm":
        return 2 * _MOST_SHOWN
    return _MOST_SHOWN if (finding.share or 0) >= _LEAST_SHARE_SHOWN else 1
