"""Replays the steps with other times for the workers' own work, and for transfers."""

from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import greatest_by, mean_by, numbered, place_in_run, quantile_by
from xfleet.lockstep._chains import delays
from xfleet.lockstep._matching import Meetings
from xfleet.lockstep._recording import Floats, Indices, Mask, Recording

NO_SPAN = -1

_NEVER_LATE = -1e12


class Marks(NamedTuple):
    """Each worker's steps as a chain of marks, in order of worker and time.

    At one mark it arrives at a meeting, and at a later one it needs the result. Between marks lies
    its own time, which is all but the time in which collectives block it. An arrival and a need
    with no span close each step.
    """

    span: Indices
    cell: Indices  # Worker times steps, plus step.
    is_need: Mask
    key: Indices  # The same for the same mark in other steps, and on others of its role.
    work: Floats  # The share of its step's that comes before it.
    idle: Floats
    queued: Indices  # Two rows: a span, and the one that had to wait for its stream.


def _marks_of(recording: Recording, role: Indices) -> Marks:
    spans, steps = recording.spans, recording.work.shape[1]
    everyone, cells = np.arange(len(spans.start)), np.arange(recording.work.size)
    duration = spans.end - spans.start
    needed = np.flatnonzero(spans.exposed > thresholds.LEAST_AWAITED_EXPOSURE * duration)
    place, queued = _places(recording, role), _queued(recording)
    cell = spans.worker * steps + spans.step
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
        key=np.append(place + 1, 0)[span] * 2 + is_need,
        work=np.minimum(_ratio(work[order], recording.work.ravel()[cell]), 1),
        idle=np.minimum(_ratio(idle[order], recording.idle.ravel()[cell]), 1),
        queued=queued,
    )


def _ratio(part: Floats, whole: Floats) -> Floats:
    """1 where the whole is 0."""
    return np.divide(part, whole, out=np.ones_like(part), where=whole > 0)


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
    is_queued = np.abs(spans.start[after] - spans.end[before]) < thresholds.QUEUED_COLLECTIVE_GAP_MS
    is_queued &= spans.worker[before] == spans.worker[after]
    is_queued &= spans.step[before] == spans.step[after]
    is_queued &= spans.work[0, after] > spans.work[0, before]
    return np.stack([before[is_queued], after[is_queued]])


def _work_at_arrival(recording: Recording, place: Indices, queued: Indices) -> Floats:
    """A queued span was ready earlier: where it begins in the steps in which it is not queued."""
    spans, (before, after) = recording.spans, queued
    work: Floats = spans.work[0].copy()
    total = recording.work[spans.worker, spans.step]
    is_prompt = np.ones(len(work))
    is_prompt[after] = 0
    usual = np.nan_to_num(mean_by(place, _ratio(work, total), is_prompt)) * total
    work[after] = usual[after].clip(work[before], work[after])
    return work


class Scenario(NamedTuple):
    work: Floats  # By worker and step.
    idle: Floats  # Likewise. Only what is the worker's own, and no wait.
    done: Floats  # By mark: the share of the step's work that comes before it.
    start: Floats  # By worker.
    transfer: Floats  # By span.

    @property
    def own(self) -> Floats:
        return self.work + self.idle


class Replay:
    """A step whose spans are not known ends in one meeting of all the workers.

    After the workers' chains comes one for each queue: it needs one span, and arrives at the next.
    """

    def __init__(self, recording: Recording, meetings: Meetings, role: Indices) -> None:
        self.recording, self.marks = recording, _marks_of(recording, role)
        spans, marks, (workers, steps) = recording.spans, self.marks, recording.work.shape
        self._closings = np.flatnonzero(marks.span == NO_SPAN)[1::2].reshape(workers, steps)
        self._span = np.append(marks.span, marks.queued.T)
        self._is_need = np.append(marks.is_need, [1, 0] * marks.queued.shape[1]).astype(np.uint8)
        queues = np.flatnonzero(place_in_run(spans.worker[marks.queued[0]]) == 0)
        queue_ends = np.append(len(marks.span) + 2 * queues[1:], len(self._span))
        self._edges = np.concatenate([[0], self._closings[:, -1] + 1, queue_ends])

        # A span with no peer meets only itself, and so does a step whose spans are known.
        of_span = np.where(meetings.is_matched, meetings.meeting, np.arange(len(spans.step)))
        self._meeting = np.append(of_span, 0)[self._span]
        closes = np.flatnonzero(self._span == NO_SPAN)
        cell, is_detailed = marks.cell[closes], np.bincount(spans.step, minlength=steps) > 0
        step = cell % steps
        self._meeting[closes] = len(of_span) + np.where(is_detailed[step], steps + cell, step)
        self._closing_transfer = np.zeros(len(self._span))
        self._closing_transfer[closes] = (recording.blocked.min(axis=0) * ~is_detailed)[step]

        start = recording.start - (meetings.offsets[recording.host] if recording.host.any() else 0)
        is_known = is_detailed[0] and np.isfinite(start).all()
        start = start - start.min() if is_known else np.zeros(workers)
        transfer = _transfers(recording, meetings)
        self.recorded = Scenario(recording.work, recording.idle, marks.work, start, transfer)

    def periods(self, scenario: Scenario) -> Floats:
        """Of each step, as a mean over the workers."""
        progress, transfer, start = self._chains(scenario)
        delay = delays(self._edges, self._meeting, self._is_need, progress, transfer, start)
        ends: Floats = (progress + delay)[self._closings].mean(axis=0)
        return np.diff(ends, prepend=scenario.start.mean())

    def step_ms(self, scenario: Scenario) -> float:
        return float(self.periods(scenario).mean())

    def slack_after_longest_gap(self, scenario: Scenario) -> Floats:
        """By worker and step: how much longer that gap could be, with the run ending no later."""
        cell, idle = self.marks.cell, self.marks.idle
        gap = np.where(place_in_run(cell) == 0, idle, np.diff(idle, prepend=0))
        slack = np.where(gap == greatest_by(cell, gap), self._slack(scenario)[: len(cell)], -np.inf)
        return greatest_by(cell, slack)[self._closings]

    def _chains(self, scenario: Scenario) -> tuple[Floats, Floats, Floats]:
        """The progress and the transfer at each mark, and the start of each chain."""
        own, cell = scenario.own, self.marks.cell
        progress = np.zeros(len(self._span))
        progress[: len(cell)] = (np.cumsum(own, axis=1) - own).ravel()[cell]
        progress[: len(cell)] += scenario.done * scenario.work.ravel()[cell]
        progress[: len(cell)] += self.marks.idle * scenario.idle.ravel()[cell]
        transfer = np.append(scenario.transfer, 0)[self._span] + self._closing_transfer
        start = np.full(len(self._edges) - 1, _NEVER_LATE)
        start[: len(own)] = scenario.start
        return progress, transfer * self._is_need, start

    def _slack(self, scenario: Scenario) -> Floats:
        progress, transfer, start = self._chains(scenario)
        delay = delays(self._edges, self._meeting, self._is_need, progress, transfer, start)
        last, end = self._closings[:, -1], np.full(len(start), _NEVER_LATE)
        end[: len(last)] = progress[last] - (progress + delay)[last].max()
        # Backwards, a need is an arrival.
        edges, is_need = len(progress) - self._edges[::-1], 1 - self._is_need[::-1]
        backwards = self._meeting[::-1], is_need, -progress[::-1], transfer[::-1], end[::-1]
        latest = -delays(edges, *backwards)[::-1]
        before = np.roll(delay, 1)
        before[self._edges[: len(last)]] = scenario.start
        return latest - before


def _transfers(recording: Recording, meetings: Meetings) -> Floats:
    """A span with no peer may have waited too, so it counts as one of its op's shortest."""
    spans, op = recording.spans, numbered(recording.spans.collective)
    transfer = np.where(meetings.is_matched, meetings.transfer, spans.end - spans.start)
    shortest = np.minimum(transfer, quantile_by(op, transfer, 0.05)[op])
    return np.where(meetings.is_matched, transfer, shortest)
