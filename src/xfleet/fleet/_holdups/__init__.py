"""Who holds a run up: `lockstep`'s judgement of its stored rows, with causes and in words."""

from xfleet.fleet._holdups._collectives import (
    CLOCKS,
    COLLECTIVES,
    collective_rows,
    with_clock_offsets,
)
from xfleet.fleet._holdups._conclusions import doubts_of, missing_ranks
from xfleet.fleet._holdups._examination import Examination, Verdict, examine
from xfleet.fleet._holdups._loading import DEVICE, Worker
from xfleet.fleet._holdups._tables import STRAGGLERS, VERDICTS
