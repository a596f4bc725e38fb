"""Finds the spans of different workers that are one execution of a collective: a meeting."""

from typing import NamedTuple

import numpy as np

from xfleet.lockstep._arrays import Floats, Indices, Mask, greatest_by
from xfleet.lockstep._clocks import guess_offsets
from xfleet.lockstep._matcher import Matcher
from xfleet.lockstep._recording import Recording
from xfleet.lockstep._series import candidates_in

_NEARLY_ALL = 0.98


class Meetings(NamedTuple):
    """An entry for each span, but for `offsets`."""

    meeting: Indices  # -1 if it has no peer.
    group: Indices  # The same for the meetings of one collective among the same workers.
    wait: Floats  # Until the last member arrived. NaN if it has no peer.
    transfer: Floats  # From then on.
    offsets: Floats  # How far each host's clock is ahead, or NaN.

    @property
    def is_matched(self) -> Mask:
        return self.meeting >= 0


def match_collectives(recording: Recording) -> Meetings:
    spans = recording.spans
    candidates = candidates_in(recording) if len(spans.start) else []
    matcher = Matcher(recording, candidates, guess := guess_offsets(recording, candidates))
    if guess.any() and matcher.is_sound().mean() < _NEARLY_ALL:
        # Series may be steady without being peers, so the clocks may have been right after all.
        as_stated = Matcher(recording, candidates, np.zeros_like(guess))
        matcher = max([as_stated, matcher], key=Matcher.links)
    # Matches give better offsets, and those give better matches.
    error = matcher.offsets - matcher.ahead
    if (error := np.nan_to_num(error - error[np.isfinite(error).argmax()])).any():
        matcher = Matcher(recording, candidates, matcher.ahead + error)
    meeting, group, offsets = matcher.meeting, matcher.group, matcher.offsets

    last_start = greatest_by(meeting + 1, matcher.start)
    wait = np.where(meeting < 0, np.nan, np.minimum(last_start, matcher.end) - matcher.start)
    return Meetings(meeting, group, wait, spans.end - spans.start - wait, offsets)
