"""What a run opens with: its step, what can be gained, and the findings that matter most."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from xfleet import thresholds, wording
from xfleet.analysis import DOUBT, BudgetPart, Finding

_MOST_SHOWN = 5
_LEAST_SHARE_SHOWN = 0.02
_LEAST_SHARE_TO_FIX = 0.01
_TOGETHER = 3


class Headline(NamedTuple):
    step_name: str
    overall_ms: float
    first: Finding | None  # The one to fix first. None if this kind of step has no finding.
    top: int  # How many findings `top_gain_ms` is of.
    top_gain_ms: float | None  # Only if that is more than the first gains alone.

    @property
    def is_worth_fixing(self) -> bool:
        best_ms = max(self.top_gain_ms or 0, self.first.worth[0] if self.first else 0)
        return best_ms >= _LEAST_SHARE_TO_FIX * self.overall_ms > 0


def headline(
    budget: Sequence[BudgetPart], findings: Sequence[Finding], top_gain_ms: float | None
) -> Headline | None:
    """Of the first kind of step that is explained, if any is."""
    if not budget:
        return None
    name = budget[0].step_name
    overall_ms = sum(part.cost_ms for part in budget if part.step_name == name)
    own = [finding for finding in findings if finding.step_name == name]
    first = first_to_fix(own)
    more_ms = (top_gain_ms or 0) - ((first and first.gain_ms) or 0)
    adds_more = more_ms >= _LEAST_SHARE_TO_FIX * overall_ms
    return Headline(
        name, overall_ms, first, len(own[:_TOGETHER]), top_gain_ms if adds_more else None
    )


def first_to_fix(ranked: Sequence[Finding]) -> Finding | None:
    """The first, unless a firm finding on who keeps the others waiting comes near it.

    Its gain is what other workers attain. Most others are bounds, for work that is all gone.
    """
    best_ms = max((finding.worth[0] for finding in ranked if finding.advice), default=0)
    holdups = (
        finding
        for finding in ranked
        if finding.is_holdup and finding.confidence == "firm"
        if finding.worth[0] >= thresholds.STRAGGLER_LEADS * best_ms
        if finding.worth[0] >= thresholds.SMALLEST_FINDING * finding.evidence["overall_ms"]
    )
    return next(chain(holdups, ranked), None)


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
