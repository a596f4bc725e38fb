"""A worker's steps as a chain of marks.

At one mark it arrives at a meeting, and at a later one it needs the result. Between marks lies its
own time, which is all but the time in which collectives block it.
"""

from typing import NamedTuple

import numpy as np

from xfleet.lockstep._arrays import Floats, Indices, Mask, mean_by, numbered, place_in_run, ratio
from xfleet.lockstep._recording import Recording

NO_SPAN = -1
_AWAITED = 0.1  # With less of it exposed, a collective holds nothing up.
_AT_ONCE_MS = 0.02


class Marks(NamedTuple):
    """In order of worker and time. An arrival and a need with no span close each step."""

    span: Indices
    cell: Indices  # Worker times steps, plus step.
    is_need: Mask
    like: Indices  # The same for the same mark in other steps, and on others of its role.
    work: Floats  # The share of its step's that comes before it.
    idle: Floats
    queued: Indices  # Two rows: a span, and the one that had to wait for its stream.


def marks_of(recording: Recording, role: Indices) -> Marks:
    spans, steps = recording.spans, recording.work.shape[1]
    everyone, cells = np.arange(len(spans.start)), np.arange(recording.work.size)
    needed = np.flatnonzero(spans.exposed > _AWAITED * (spans.end - spans.start))
    place, queued = _places(recording, role), _queued(recording)
    cell, total_work, total_idle = spans.worker * steps + spans.step, recording.work, recording.idle
    parts = [
        (everyone, cell, spans.start, _work_at_arrival(recording, place, queued), spans.idle[0]),
        (needed, *(each[needed] for each in (cell, spans.end, spans.work[1], spans.idle[1]))),
        *[(np.full(len(cells), NO_SPAN), cells, *np.full((3, len(cells)), np.inf))] * 2,
    ]
    is_need = np.repeat([False, True, False, True], [len(part[0]) for part in parts])
    span, cell, time, work, idle = map(np.concatenate, zip(*parts, strict=True))
    # What ends as another begins comes first.
    order = np.lexsort((is_need == (span == NO_SPAN), time, cell))
    span, cell, is_need = span[order], cell[order], is_need[order]
    return Marks(
        span,
        cell,
        is_need,
        like=np.append(place + 1, 0)[span] * 2 + is_need,
        work=np.minimum(ratio(work[order], total_work.ravel()[cell]), 1),
        idle=np.minimum(ratio(idle[order], total_idle.ravel()[cell]), 1),
        queued=queued,
    )


def _places(recording: Recording, role: Indices) -> Indices:
    spans = recording.spans
    names = np.array([f"{each.module} {each.name}" for each in recording.collectives])
    op = numbered(names)[spans.collective]
    # PyTorch's groups share their kernels, so count over all of them.
    order, repeat = np.lexsort((spans.start, spans.worker, op)), np.empty_like(op)
    repeat[order] = place_in_run(op[order], spans.worker[order], spans.step[order])
    return numbered((op * len(role) + role[spans.worker]) * len(repeat) + repeat)


def _queued(recording: Recording) -> Indices:
    spans = recording.spans
    order = np.lexsort((spans.start, spans.worker))
    before, after = order[:-1], order[1:]
    is_queued = np.abs(spans.start[after] - spans.end[before]) < _AT_ONCE_MS
    is_queued &= (spans.worker[before] == spans.worker[after]) & (
        spans.step[before] == spans.step[after]
    )
    is_queued &= spans.work[0, after] > spans.work[0, before]
    return np.stack([before[is_queued], after[is_queued]])


def _work_at_arrival(recording: Recording, place: Indices, queued: Indices) -> Floats:
    """One that was queued was ready earlier: where it begins when it is not, if that is known."""
    spans, (before, after) = recording.spans, queued
    work: Floats = spans.work[0].copy()
    total = recording.work[spans.worker, spans.step]
    is_prompt = np.ones(len(work))
    is_prompt[after] = 0
    usual = np.nan_to_num(mean_by(place, ratio(work, total), is_prompt)) * total
    work[after] = usual[after].clip(work[before], work[after])
    return work
