"""Joins the graphs of some hosts at their collectives."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xfleet import thresholds
from xfleet.analysis._fix import FOR_PEERS
from xfleet.analysis._matched import absent_peers, matched, zero_ms_by_host
from xfleet.analysis._stragglers import Lockstep
from xfleet.lockstep import Floats, Ids, Indices, greatest_by, members_of, transfers
from xfleet.measures import EARLIER, NO_WORK, Activity, Links, Pieces, Role, Tasks, Work
from xfleet.run import INFERRED, HostGraph, Run, StepKind, Worker
from xfleet.xspace import Mask

T = TypeVar("T")
Columns = TypeVar("Columns", bound=tuple[Any, ...])

ON_THREAD = ""  # In place of a device, for the lane of a host's own thread.
_SAME_MS = 1e-6
_PASSIVE = (Activity.UNTRACED, Activity.WAITING, Activity.OTHER_HOSTS)


class Periods(NamedTuple):
    """Of the workers' steps. Those of a kind, so weighted, add up to its overall step."""

    lane: Ids
    step: Ids
    begin: Ids  # Nodes.
    end: Ids
    is_first: Mask  # Of a stretch of steps, so it begins as it was recorded.
    weight: Floats


class DraftEdges(NamedTuple):
    source: Indices
    target: Indices
    ms: Floats
    typical_ms: Floats
    task: Indices  # Whose lane and step it has.
    wait: Indices

    @classmethod
    def of(cls, source: Indices, target: Indices, ms: Floats | int, task: Indices) -> "DraftEdges":
        length = np.full(len(task), ms, float)
        return cls(source, target, length, length.copy(), task, np.full(len(task), NO_WORK))


class _Members(NamedTuple):
    """Each is one worker's part in one collective."""

    meeting: Indices
    arrival: Indices  # The task with whose start it arrives.
    need: Indices  # The one that ends with it.
    transfer: Floats
    is_matched: Mask
    is_inferred: Mask


class Draft:
    """Task `i` is edge `i`, from node `2 * i` to the next. The `task` of a piece is its edge."""

    def __init__(self, run: Run, graphs: Sequence[HostGraph]) -> None:
        self._run = run
        self.lanes: dict[Worker, int] = {}
        self.steps: dict[tuple[str, int], int] = {}
        self.works: dict[Work, int] = {}
        firsts = np.cumsum([0, *(len(each.graph.tasks.lane) for each in graphs)]).tolist()
        tasks, pieces, links, periods = zip(*map(self._renumbered, graphs, firsts), strict=True)
        self.tasks: Tasks = _joined(tasks)
        self.pieces: Pieces = _joined(pieces)
        self.periods: Periods = _joined(periods)
        self.recorded_ms = np.column_stack([self.tasks.start_ms, self.tasks.end_ms]).ravel()
        """For each node, on its own host's clock."""
        self.time = self.recorded_ms - self._clocks()[self.tasks.lane].repeat(2)
        """Likewise, on the run's."""
        every, (source, target, ms, typical_ms, wait) = np.arange(firsts[-1]), _joined(links)
        inside = DraftEdges.of(
            2 * every, 2 * every + 1, self.tasks.end_ms - self.tasks.start_ms, every
        )
        between = DraftEdges(2 * source + 1, 2 * target, ms, typical_ms, target, wait)
        self.edges = _joined([inside, between])

    def _renumbered(self, host: HostGraph, first: int) -> tuple[Tasks, Pieces, Links, Periods]:
        """The last of each list is for -1, which is `THREAD`, `EARLIER` and `NO_WORK`."""
        tasks, pieces, links = host.graph.tasks, host.graph.pieces, host.graph.links
        lanes = _numbers(self.lanes, [*host.workers, Worker(host.host, ON_THREAD)])
        steps = _numbers(self.steps, [*host.steps, ("", EARLIER)])
        works = np.append(_numbers(self.works, host.graph.works), np.int32(NO_WORK))
        closes = 2 * (host.graph.closes.reshape(len(host.workers), -1) + first) + 1
        lane, place = np.indices(closes[:, 1:].shape).reshape(2, -1)
        ends = closes[:, :-1].ravel(), closes[:, 1:].ravel()
        return (
            tasks._replace(lane=lanes[tasks.lane], step=steps[tasks.step]),
            Pieces(pieces.task + first, works[pieces.work], pieces.ms),
            links._replace(
                source=links.source + first, target=links.target + first, wait=works[links.wait]
            ),
            Periods(lanes[lane], steps[place], *ends, place == 0, np.zeros(len(lane))),
        )

    def _clocks(self) -> Floats:
        """For each lane: how far its host's clock is ahead of the run's."""
        run, zero_ms = self._run, zero_ms_by_host(self._run)
        found = matched(run, max(run.kinds, key=lambda kind: len(kind.collectives.spans.step)))
        hosts = sorted({worker.host for worker in found.workers})
        offsets = dict(zip(hosts, np.nan_to_num(found.meetings.offsets).tolist(), strict=True))
        return np.array([offsets.get(host, 0) - zero_ms[host] for host, _ in self.lanes])

    def meet_in(self, kind: StepKind) -> None:
        """A member's transfer begins once the last has arrived, and is all that is its own."""
        if not (found := [*self._members(kind)]):
            return
        members = _joined(found)
        members = _Members._make(c[np.unique(members.need, return_index=True)[1]] for c in members)
        self._call_collectives(members.need[members.is_inferred])
        meeting, arrival, need = np.unique(members.meeting, return_inverse=True)[1], *members[1:3]
        arrives, ends = self.time[2 * arrival], self.time[2 * need + 1]
        last, blocked = greatest_by(meeting, arrives), self._collective_ms()[need]
        # How long one that ran behind compute really took is not known.
        is_awaited = blocked > thresholds.LEAST_AWAITED_EXPOSURE * (ends - arrives)
        transfer = np.minimum(members.transfer, ends - last).clip(0) * is_awaited
        # What is left is the wait for hosts that are not replayed, or an error of the clocks.
        rest = np.where(
            is_awaited & members.is_matched, ends - last - transfer, np.minimum(ends - last, 0)
        )

        begins = len(self.time) + np.arange(len(need))
        meets, meeting_time = (
            len(self.time) + len(need) + meeting,
            np.zeros(meeting.max(initial=-1) + 1),
        )
        meeting_time[meeting] = last
        self.time = np.concatenate([self.time, ends - transfer, meeting_time])
        for_peers = self._waits_in(need)
        self._move_transfers(
            need[is_awaited],
            len(self.edges.ms) + np.flatnonzero(is_awaited),
            (transfer / blocked.clip(_SAME_MS))[is_awaited],
        )
        added = [
            DraftEdges.of(begins, 2 * need + 1, transfer, need),
            DraftEdges.of(2 * arrival, meets, 0, arrival),
            DraftEdges.of(2 * arrival, begins, 0, need),
            DraftEdges.of(meets, begins, rest, need)._replace(wait=for_peers),
        ]
        self.edges = _joined([self.edges, *added])

    def _members(self, kind: StepKind) -> Iterator[_Members]:
        """A span is known among its worker's tasks by its times."""
        if not len(kind.collectives.spans.step):
            return
        found, zero_ms = matched(self._run, kind), zero_ms_by_host(self._run)
        spans, meetings, tasks = found.recording.spans, found.meetings, self.tasks
        is_inferred = np.array([each.kind == INFERRED for each in found.recording.collectives])
        meeting = np.where(meetings.is_matched, meetings.meeting, np.arange(len(spans.step)))
        if len(found.workers) > 1 and absent_peers(self._run, kind) is None:
            transfer = transfers(found.recording, meetings)
        else:  # A wait for absent ranks stays as it is.
            transfer = np.where(meetings.is_matched, meetings.transfer, spans.end - spans.start)

        is_of_kind = np.array([name == kind.name for name, _ in self.steps])
        chosen = np.flatnonzero(is_of_kind[tasks.step] & (tasks.end_ms > tasks.start_ms))
        on_lane = {
            tasks.lane[chosen[at[0]]]: chosen[at]
            for at in members_of(tasks.lane[chosen].astype(np.intp))
        }
        is_collective = self._collective_ms() > 0
        for rows in members_of(spans.worker):
            worker = found.workers[spans.worker[rows[0]]]
            lanes = [worker] if worker.is_accelerator else [worker, Worker(worker.host, ON_THREAD)]
            if not (filled := [on_lane[at] for at in map(self.lanes.get, lanes) if at in on_lane]):
                continue
            own = np.concatenate(filled)
            own = own[np.argsort(~is_collective[own], kind="stable")]
            start, end = (times[rows] - zero_ms[worker.host] for times in (spans.start, spans.end))
            need, arrival = _task_at(own, tasks.end_ms, end), _task_at(own, tasks.start_ms, start)
            arrival = np.where(abs(tasks.start_ms[need] - start) < _SAME_MS, need, arrival)
            facts = transfer[rows], meetings.is_matched[rows], is_inferred[spans.collective[rows]]
            members = _Members(meeting[rows], arrival, need, *facts)
            yield _Members._make(column[(need >= 0) & (arrival >= 0)] for column in members)

    def _collective_pieces(self) -> Indices:
        """Those that are still on their tasks."""
        is_collective = np.array([work.part == Role.COLLECTIVE for work in self.works])
        return np.flatnonzero(
            is_collective[self.pieces.work] & (self.pieces.task < len(self.tasks.lane))
        )

    def _collective_ms(self) -> Floats:
        """For each task."""
        at = self._collective_pieces()
        return np.bincount(self.pieces.task[at], self.pieces.ms[at], len(self.tasks.lane)).astype(
            float
        )

    def _waits_in(self, tasks: Indices) -> Indices:
        """For each, the work of its wait for its peers. That has its collective's names."""
        at, works = self._collective_pieces(), [*self.works, FOR_PEERS]
        collective = np.full(len(self.tasks.lane), -1)
        collective[self.pieces.task[at]] = self.pieces.work[at]
        used, which = np.unique(collective[tasks], return_inverse=True)
        waits = [FOR_PEERS._replace(name=works[n].name, detail=works[n].detail) for n in used]
        return _numbers(self.works, waits)[which].astype(np.intp)

    def _call_collectives(self, tasks: Indices) -> None:
        """Those kernels turned out to be waits, which their own host could not know."""
        pieces, works = np.flatnonzero(np.isin(self.pieces.task, tasks)), list(self.works)
        old, which = np.unique(self.pieces.work[pieces], return_inverse=True)
        kernels = (works[at] for at in old.tolist())
        new = [
            each._replace(part=Role.COLLECTIVE, name=each.detail or each.name) for each in kernels
        ]
        self.pieces.work[pieces] = _numbers(self.works, new)[which]

    def _move_transfers(self, tasks: Indices, edges: Indices, share: Floats) -> None:
        """Of their collectives' time, that `share` goes to those edges, and the rest was a wait."""
        member = np.full(len(self.tasks.lane), -1)
        member[tasks] = np.arange(len(tasks))
        at = self._collective_pieces()
        at = at[member[self.pieces.task[at]] >= 0]
        of_piece = member[self.pieces.task[at]]
        self._shorten(at, self.pieces.ms[at].astype(float))
        self.pieces.ms[at] *= share[of_piece]
        self.pieces.task[at] = edges[of_piece]

    def _shorten(self, pieces: Indices, ms: Floats) -> None:
        by_edge = np.bincount(self.pieces.task[pieces], ms, len(self.edges.ms))
        for lengths in (self.edges.ms, self.edges.typical_ms):
            lengths -= np.minimum(by_edge, lengths.clip(0))

    def drop_untraced_waits(self, lockstep: Lockstep) -> None:
        """Idle time that the run's comparison of its workers has found to be a wait for peers."""
        recording, tasks = lockstep.recording, self.tasks
        waited = recording.work + recording.idle - lockstep.judgement.own
        waits = np.zeros((len(self.lanes) + 1, len(self.steps) + 1))
        steps = [self.steps.get((lockstep.kind.name, n), -1) for n in lockstep.steps.tolist()]
        for at in np.flatnonzero(
            waited.mean(axis=1) > thresholds.SMALLEST_FINDING * recording.step_ms
        ):
            for lane in (worker := lockstep.workers[at], Worker(worker.host, ON_THREAD)):
                waits[self.lanes.get(lane, -1), steps] = waited[at]
        is_passive = np.array([work.activity in _PASSIVE for work in self.works])
        pieces = np.flatnonzero(is_passive[self.pieces.work] & waits.any())
        task, ms = self.pieces.task[pieces], self.pieces.ms[pieces]
        cell = np.ravel_multi_index((tasks.lane[task], tasks.step[task]), waits.shape)
        dropped = ms * (waits.ravel()[cell] / np.bincount(cell, ms)[cell].clip(_SAME_MS)).clip(
            max=1
        )
        self._shorten(pieces, dropped)
        self.pieces.ms[pieces] -= dropped

    def doubt_named_waits(self) -> None:
        """A thread that waits for peers, where no op shows which, does not explain a step."""
        has_peers = len(self._run.hosts) > 1

        def is_a_wait(work: Work) -> bool:
            is_named_so = work.activity == Activity.WAITING and work.detail in work.annotations
            return work.activity == Activity.OTHER_HOSTS or (is_named_so and has_peers)

        at = np.array([*map(is_a_wait, self.works)])[self.pieces.work]
        typical_ms = self.edges.typical_ms
        typical_ms -= np.bincount(self.pieces.task[at], self.pieces.ms[at], len(typical_ms))


def _joined(parts: Sequence[Columns]) -> Columns:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def _numbers(known: dict[T, int], values: Sequence[T]) -> Ids:
    return np.array([known.setdefault(value, len(known)) for value in values], np.int32)


def _task_at(tasks: Indices, times: Floats, wanted: Floats) -> Indices:
    """The first of some tasks that has each of those times, or -1."""
    order = tasks[np.argsort(times[tasks], kind="stable")]
    found = order[np.searchsorted(times[order], wanted - _SAME_MS).clip(max=len(order) - 1)]
    return np.where(abs(times[found] - wanted) < _SAME_MS, found, -1)
