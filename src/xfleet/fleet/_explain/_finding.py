"""One thing that costs a step time, or that keeps us from telling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Confidence = Literal["firm", "tentative"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The view `findings` says what each field means."""

    kind: str
    text: str
    advice: str
    cost_ms: float | None = None
    share: float | None = None
    hosts: Sequence[str] = ()
    device: str | None = None
    cause: str | None = None
    step: int | None = None
    confidence: Confidence = "firm"
    step_name: str | None = None
    scope: str | None = None
    source: str | None = None
    shown_on: str | None = None
    """The host on which `step` shows it, for one that is about them all. It is not in the view."""
