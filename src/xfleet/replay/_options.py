"""What a replay is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from xfleet import UsageError


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """How nodes are replayed.

    Raises:
        UsageError: There are fewer than two repeats, or the timeout is out of range.
    """

    device: str = "CPU:0"
    """The device to run on. No GPU has been tested."""
    repeats: int = 10
    """How many times each node runs on the same inputs."""
    op_determinism: bool = False
    """Whether to turn on TensorFlow's deterministic kernels."""
    seed: int = 0
    """The seed of the generated inputs."""
    timeout_seconds: float = 30
    """The time limit for all the repeats of one node."""
    max_elements: int = 1 << 25
    """A node is skipped if its inputs, or its outputs, have more elements than this in all."""

    def __post_init__(self) -> None:
        if self.repeats < 2:
            raise UsageError("it takes at least 2 repeats to see a difference")
        if not 0 < self.timeout_seconds <= 10**8:
            raise UsageError("the timeout must be above 0 seconds, and at most 1e8")


class Verdict(NamedTuple):
    """The result of replaying one node."""

    verdict: Literal["deterministic", "nondeterministic", "random", "skipped", "failed"]
    """`deterministic` if all repeats gave the same bits; `random` for a random op."""
    reason: str | None = None
    """Why it was skipped, or failed."""
    largest_difference: float | None = None
    """The largest difference between repeats, if it is nondeterministic."""
