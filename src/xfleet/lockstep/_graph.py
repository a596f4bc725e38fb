"""The replay: each node is reached when the last of its edges has come in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.lockstep._paths import edges_in_order, path_to, relax
from xfleet.lockstep._recording import Floats

Ids = NDArray[np.int32]

NO_START = -np.inf  # Of a node that only its edges decide.


class Timing(NamedTuple):
    """For each node."""

    time: Floats
    last_edge: Ids  # -1 if its start decided.


class Graph(NamedTuple):
    """What waits for what. The lengths of its edges come with each question."""

    source: Ids
    target: Ids
    order: Ids

    @classmethod
    def of(
        cls, source: NDArray[np.integer], target: NDArray[np.integer], recorded: Floats
    ) -> "Graph":
        """`recorded` is about when each node was reached. It decides where a circle is cut."""
        ends = np.asarray(source, np.int32), np.asarray(target, np.int32)
        by_time = np.argsort(recorded, kind="stable").astype(np.int32)
        return cls(*ends, edges_in_order(*ends, by_time))

    def replay(self, length: Floats, start: Floats) -> Timing:
        """No node is reached before its `start`."""
        time = start.copy()
        return Timing(time, relax(self.order, self.source, self.target, length, time))

    def latest(self, length: Floats, deadline: Floats) -> Floats:
        """How late each node may be reached, with none missing its `deadline`."""
        time = -deadline
        relax(self.order[::-1], self.target, self.source, length, time)
        return -time

    def critical_path(self, timing: Timing, node: int) -> Ids:
        """The edges that decide when a node is reached, in order."""
        return path_to(node, timing.last_edge, self.source)
