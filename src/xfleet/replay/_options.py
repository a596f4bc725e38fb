"""What a replay is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from xfleet import UsageError


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """docs/nodes.md explains each."""

    device: str = "CPU:0"
    repeats: int = 10
    op_determinism: bool = False
    seed: int = 0
    timeout_seconds: float = 30
    """For all the repeats of one node."""
    max_elements: int = 1 << 25
    """Of a node's inputs together, and of its outputs."""

    def __post_init__(self) -> None:
        if self.repeats < 2:
            raise UsageError("it takes at least 2 repeats to see a difference")
        if not 0 < self.timeout_seconds <= 10**8:
            raise UsageError("the timeout must be above 0 seconds, and at most 1e8")


class Verdict(NamedTuple):
    """How one node fared."""

    verdict: Literal["deterministic", "nondeterministic", "random", "skipped", "failed"]
    reason: str | None = None
    largest_difference: float | None = None
