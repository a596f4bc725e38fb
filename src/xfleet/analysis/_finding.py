"""The record that every analysis of a run returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from xfleet.analysis._fix import Fix
from xfleet.lockstep import Kind

Evidence = Mapping[str, Any]

DOUBT = "doubt"
_STRAGGLER_KINDS = frozenset(Kind)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something that slows a run down, or a reason to doubt that: a row of the view `findings`."""

    kind: str
    """Such as `host_bound`, `op`, `slow_host` or `doubt`."""
    reason: str
    """A stable code for why, such as `launches` or `missing_ranks`."""
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """Every number and name that `text` rests on."""
    step_name: str | None = None
    """The kind of step that it is about."""
    cost_ms: float | None = None
    """What it adds to an overall step."""
    gain_ms: float | None = None
    """The most that fixing only this would save a step. None if that is not known."""
    hosts: Sequence[str] = ()
    """Those that it is about. Empty means all."""
    device: str | None = None
    """If it is about one."""
    cause: str | None = None
    """The op or annotation with the largest part in it. That one's own time is in `evidence`."""
    scope: str | None = None
    """The scope that it is about. `layer*` stands for similar layers."""
    source: str | None = None
    """The line of code to look at."""
    step: int | None = None
    """The step in which it shows best, or after which a stall comes."""
    confidence: Literal["firm", "tentative"] = "firm"
    """`tentative` if the profiles show the cost but leave the reason open."""
    fix: Fix | None = field(default=None, repr=False, compare=False)
    """What the replay changes to find `gain_ms`. It is not stored, and not part of the API."""

    # `explain` fills these in.
    run: str = ""
    """The name of its run."""
    id: str = ""
    """Unique in its run. It is the same in another run with that problem, however it is worded."""
    share: float | None = None
    """`cost_ms` as a share of the overall step, from 0 to 1."""
    rank: int = 0
    """From 1: by gain, or by cost where the gain is not known."""

    # `wording` fills these in, from the rest.
    text: str = ""
    """What was found, in a few sentences."""
    advice: str = ""
    """What to try."""

    @property
    def worth(self) -> tuple[float, float]:
        """What findings are ranked by: the gain, or else the cost, and then the cost."""
        cost = -1 if self.cost_ms is None else self.cost_ms
        return cost if self.gain_ms is None else self.gain_ms, cost

    @property
    def is_holdup(self) -> bool:
        """Whether it says that some workers keep the others waiting."""
        return self.kind in _STRAGGLER_KINDS and "share_of_steps" in self.evidence

    @property
    def names_straggler(self) -> bool:
        """Whether it blames its `hosts`. One stall with no known cause is too little for that."""
        is_one_odd_step = self.kind == Kind.STALLS and self.evidence.get("late_steps") == 1
        return self.is_holdup and bool(self.hosts) and not (is_one_odd_step and not self.cause)
