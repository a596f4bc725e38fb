"""The events of a plane's collectives, and the steps that they belong to."""

from typing import NamedTuple

import numpy as np

from xfleet.measures._classify import Role
from xfleet.measures._intervals import Intervals
from xfleet.measures._plane_ops import PlaneOps
from xfleet.measures._stamps import Rows
from xfleet.measures._steps import Steps
from xfleet.xspace import Times

MOST_EVENTS = 20_000  # On a plane. Past it, the later steps keep only their totals.


class CollectiveEvents(NamedTuple):
    """In the order of their starts. One between two steps belongs to the second."""

    rows: Rows
    step: Rows
    times: Times  # Their starts, and their ends.
    origin: Times  # When the gap before the step began.

    @classmethod
    def of(cls, plane_ops: PlaneOps, steps: Steps) -> "CollectiveEvents":
        rows = plane_ops.op_rows(plane_ops.with_role(Role.COLLECTIVE) & (steps.size > 0))
        times = np.stack(plane_ops.spans(rows))
        slot = np.searchsorted(steps.edges, times[0], side="right")
        kept = np.flatnonzero((slot > 0) & (slot < 2 * steps.size))
        kept = kept[np.argsort(times[0, kept], kind="stable")]
        if len(kept) > MOST_EVENTS:
            kept = kept[slot[kept] // 2 < slot[kept[MOST_EVENTS]] // 2]
        step = slot[kept] // 2
        return cls(rows[kept], step, times[:, kept], steps.origins[step])

    def covered_by(self, busy: Intervals) -> Times:
        """How much of the time from `origin` to each of `times` it covers."""
        return np.stack([busy.within(self.origin, each) for each in self.times])
