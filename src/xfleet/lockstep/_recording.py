"""What a run's workers did in the steps that they share. All times are in milliseconds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Collective(NamedTuple):
    """A collective op, as some workers have it."""

    module: str | None
    name: str
    kind: str
    group_name: str | None = None
    """The same on all the members of a group, if the profile tells them."""
    group_size: int | None = None
    element_bytes: int | None = None


class Spans(NamedTuple):
    """Each execution of a collective on a worker, sorted by collective, worker and start."""

    collective: Indices
    worker: Indices
    step: Indices
    start: Floats  # On its host's clock.
    end: Floats
    exposed: Floats
    bytes: Floats  # NaN if unknown.
    work: Floats  # Two rows: how much of the step's work came before its start, and its end.
    idle: Floats  # Likewise.

    def take(self, rows: Indices) -> "Spans":
        return Spans._make(column[..., rows] for column in self)

    @classmethod
    def none(cls) -> "Spans":
        index, time, pair = np.empty(0, np.intp), np.empty(0), np.empty((2, 0))
        return cls(index, index, index, time, time, time, time, pair, pair)


class Recording(NamedTuple):
    """A matrix has a row for each worker, and a column for each step with the gap before it."""

    host: Indices  # Of each worker.
    start: Floats  # Of each worker's first step, on its host's clock.
    work: Floats  # Computing or copying.
    blocked: Floats  # In collectives, with nothing computing.
    idle: Floats
    preparing: Floats  # The part of `idle` that is clearly the host's own doing, such as input.
    collectives: Sequence[Collective]
    spans: Spans
    machine: Indices | None = None  # Of each worker, if several hosts are known to share one.
    has_devices: bool = True  # Else a worker may wait for a core before it leaves a collective.

    @property
    def period(self) -> Floats:
        return self.work + self.blocked + self.idle

    @property
    def step_ms(self) -> float:
        return float(np.median(self.period))
