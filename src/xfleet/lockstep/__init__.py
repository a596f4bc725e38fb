"""Who waits for whom among the workers of a run: functions of its compact timelines."""

from xfleet.lockstep._arrays import (
    evenly,
    greatest_by,
    lower_median,
    members_of,
    numbered,
)
from xfleet.lockstep._graph import NO_START, Graph, Ids, Timing
from xfleet.lockstep._judge import Holdup, Judgement, judge
from xfleet.lockstep._lateness import lags, roles_of
from xfleet.lockstep._matching import PAIRWISE, Meetings, match_collectives
from xfleet.lockstep._recording import Collective, Floats, Indices, Recording, Spans
from xfleet.lockstep._replay import transfers
from xfleet.lockstep._stages import stages_of
from xfleet.lockstep._suspects import Kind
from xfleet.lockstep._waits import is_a_wait

__all__: list[str] = []
