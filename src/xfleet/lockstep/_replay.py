"""The graph of all a run's workers and steps, in which a worker's own time is one piece.

It is coarse enough to hold a whole fleet, and so to try each suspect on.
"""

from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import greatest_by, mean_by, numbered, place_in_run, quantile_by
from xfleet.lockstep._graph import NO_START, Graph, Ids
from xfleet.lockstep._matching import Meetings
from xfleet.lockstep._recording import Floats, Indices, Mask, Recording

NO_SPAN = -1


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
    """Its nodes are the marks, and then the meetings.

    A step whose spans are not known ends in one meeting of all the workers.
    """

    def __init__(self, recording: Recording, meetings: Meetings, role: Indices) -> None:
        self.recording, self.marks = recording, _marks_of(recording, role)
        spans, marks, (workers, steps) = recording.spans, self.marks, recording.work.shape
        closes = np.flatnonzero(marks.span == NO_SPAN)
        self._closings = closes[1::2].reshape(workers, steps).astype(np.int32)
        self._firsts = np.append(0, self._closings[:-1, -1] + 1)
        self._following = np.delete(np.arange(len(marks.span), dtype=np.int32), self._firsts)

        # A span with no peer meets only itself, and so does a step whose spans are known.
        of_span = np.where(meetings.is_matched, meetings.meeting, np.arange(len(spans.step)))
        meeting = np.append(of_span, 0)[marks.span]
        cell, is_detailed = marks.cell[closes], np.bincount(spans.step, minlength=steps) > 0
        step = cell % steps
        meeting[closes] = len(of_span) + np.where(is_detailed[step], steps + cell, step)
        self._closing_transfer = np.zeros(len(marks.span))
        self._closing_transfer[closes] = (recording.blocked.min(axis=0) * ~is_detailed)[step]
        self._nodes = len(meeting) + meeting.max() + 1
        nodes = (
            (len(meeting) + each).astype(np.int32) for each in (meeting, of_span[marks.queued])
        )
        self._graph = self._edges(*nodes)

        start = recording.start - (meetings.offsets[recording.host] if recording.host.any() else 0)
        is_known = is_detailed[0] and np.isfinite(start).all()
        start = start - start.min() if is_known else np.zeros(workers)
        transfer = transfers(recording, meetings)
        self.recorded = Scenario(recording.work, recording.idle, marks.work, start, transfer)

    def _edges(self, meeting: Ids, queued: Ids) -> Graph:
        """Along each worker's marks, between each mark and its meeting, and along each queue."""
        marks, steps = self.marks, self.recording.work.shape[1]
        mark, recorded = np.arange(len(meeting), dtype=np.int32), np.zeros(self._nodes)
        recorded[: len(mark)] = marks.cell % steps + (marks.work + marks.idle) / 3
        recorded[len(mark) :] = steps  # So it is a worker that goes on, and not its meeting.
        source = [self._following - 1, np.where(marks.is_need, meeting, mark), queued[0]]
        target = [self._following, np.where(marks.is_need, mark, meeting), queued[1]]
        return Graph.of(np.concatenate(source), np.concatenate(target), recorded)

    def periods(self, scenario: Scenario) -> Floats:
        """Of each step, as a mean over the workers."""
        time = self._graph.replay(*self._lengths(scenario)).time
        ends: Floats = time[self._closings].mean(axis=0)
        return np.diff(ends, prepend=scenario.start.mean())

    def step_ms(self, scenario: Scenario) -> float:
        return float(self.periods(scenario).mean())

    def slack_after_longest_gap(self, scenario: Scenario) -> Floats:
        """By worker and step: how much longer that gap could be, with the run ending no later."""
        cell, idle = self.marks.cell, self.marks.idle
        gap = np.where(place_in_run(cell) == 0, idle, np.diff(idle, prepend=0))
        slack = np.where(gap == greatest_by(cell, gap), self._slack(scenario), -np.inf)
        return greatest_by(cell, slack)[self._closings]

    def _lengths(self, scenario: Scenario) -> tuple[Floats, Floats]:
        """The length of each edge, and the start of each node."""
        own, marks, along = scenario.own, self.marks, len(self._following)
        progress = (np.cumsum(own, axis=1) - own).take(marks.cell)
        progress += scenario.done * scenario.work.take(marks.cell)
        progress += marks.idle * scenario.idle.take(marks.cell)
        start = np.full(self._nodes, NO_START)
        start[self._firsts] = scenario.start + progress[self._firsts]
        # Filled in place, since a run may have a million marks.
        length = np.empty(len(self._graph.source))
        own_time, transfer, queued = np.split(length, [along, along + len(marks.span)])
        np.diff(progress).take(self._following - 1, out=own_time, mode="clip")
        np.append(scenario.transfer, 0).take(marks.span, out=transfer, mode="wrap")
        transfer += self._closing_transfer
        transfer *= marks.is_need
        queued[:] = scenario.transfer[marks.queued[0]]
        return length, start

    def _slack(self, scenario: Scenario) -> Floats:
        """For each mark: how much later its worker could come to it."""
        (length, start), marks = self._lengths(scenario), len(self.marks.span)
        time, last = self._graph.replay(length, start).time, self._closings[:, -1]
        deadline = np.full(self._nodes, np.inf)
        deadline[last] = time[last].max()
        comes = start[:marks]
        comes[self._following] = time[self._following - 1] + length[: len(self._following)]
        return self._graph.latest(length, deadline)[:marks] - comes


def transfers(recording: Recording, meetings: Meetings) -> Floats:
    """A span with no peer may have waited too, so it counts as one of its op's shortest."""
    spans, op = recording.spans, numbered(recording.spans.collective)
    transfer = np.where(meetings.is_matched, meetings.transfer, spans.end - spans.start)
    shortest = np.minimum(transfer, quantile_by(op, transfer, 0.05)[op])
    return np.where(meetings.is_matched, transfer, shortest)
