"""Who waits for whom among the workers of a run: functions of its compact timelines."""

from xfleet.lockstep._arrays import (
    Floats,
    Indices,
    evenly,
    greatest_by,
    lower_median,
    members_of,
    numbered,
)
from xfleet.lockstep._judge import Holdup, Judgement, judge
from xfleet.lockstep._matching import Meetings
from xfleet.lockstep._recording import Collective, Recording, Spans
from xfleet.lockstep._suspects import Kind
from xfleet.thresholds import FEWEST_STEPS, FEWEST_WORKERS

__all__: list[str] = []
