"""Records to sentences and advice. Nothing here decides anything."""

from xfleet.wording._advice import how_to_mark_steps, how_to_record
from xfleet.wording._answers import (
    BUDGET_LABELS,
    BudgetLine,
    abridged,
    alarms,
    blind_spots,
    budget_lines,
    straggler_sentences,
)
from xfleet.wording._changes import (
    by_call_sentence,
    device_time_sentence,
    obstacle_sentence,
    setup_sentences,
    shift_sentence,
    stall_sentences,
    times_note,
    trend_sentences,
    verdict_sentence,
)
from xfleet.wording._findings import title_of, worded
from xfleet.wording._gains import (
    bound_called,
    outcome_sentence,
    prediction_sentences,
    premise_of,
    together_sentence,
    why_no_prediction,
)

__all__: list[str] = []
