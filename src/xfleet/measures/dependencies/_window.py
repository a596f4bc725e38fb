"""Puts a host's thread and its workers' ops together, as the graph of some consecutive steps."""

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Rows, distinct_times
from xfleet.measures.calls._plane_calls import PlaneCalls
from xfleet.measures.dependencies._beside import Beside
from xfleet.measures.dependencies._graph import EARLIER, THREAD, Builder, Ids
from xfleet.measures.dependencies._issued import UNLAUNCHED, Ops, described
from xfleet.measures.dependencies._streams import Streams, typical_by
from xfleet.measures.dependencies._thread import Host, Thread, step_at
from xfleet.measures.dependencies._waits import WaitFinder, Waits
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.xspace import MAX_PS, Mask, Times


class Window:
    def __init__(self, edges: Times, on_thread: Times, host: Host, launches: Launches) -> None:
        """`edges` has a row for each worker: when its first step begins, and when each ends."""
        self.graph, self._edges, self._launches = Builder(), edges, launches
        self._on_thread = on_thread
        self._thread = Thread(host, int(on_thread[0]), int(on_thread[-1]), self.graph)
        self._ops: list[Ops] = []
        self._pieces: list[tuple[Rows, Rows, Times]] = []
        self.has_thread = bool(host.calls)
        """Whether the profile shows how the thread and the ops wait for each other."""

    def add_worker(self, worker: PlaneOps, ops: Ops, calls: PlaneCalls | None) -> None:
        edges = self._edges[len(self._ops)]
        step = ops.steps_among(edges)
        earlier = ops.take((step == EARLIER) & (ops.end > self._thread.start))
        # An execution may hold many steps.
        has_begun = (ops.row < 0) & (ops.start < edges[-1])
        inside = ops.take((step != EARLIER) & ((step < len(edges) - 1) | has_begun))
        found = described(worker, inside, edges, calls, self._thread, self.graph)
        is_launched = bool(self._thread.host.calls) or (found.ops.launched != UNLAUNCHED).any()
        self.has_thread |= bool(is_launched)
        # With no thread to end a step, what the host does after the last op still belongs to it.
        ends = edges[:0] if is_launched else edges[1:]
        stream = np.full(len(ends), ops.stream.max(initial=0) + 1)
        closing = Ops.of(ends, ends, np.full(len(ends), UNLAUNCHED), stream=stream)
        joined = Ops.joined([earlier, found.ops, closing])
        order = np.argsort(joined.stream, kind="stable")
        first_stream = max((each.stream.max(initial=-1) + 1 for each in self._ops), default=0)
        place = sum(len(each.start) for each in self._ops) + np.argsort(order)
        self._pieces.append((place[len(earlier.start) + found.op], found.work, found.ps))
        self._ops.append(joined._replace(stream=joined.stream + first_stream).take(order))

    def link(self, is_stall: Mask) -> Ids:
        """Returns the graph's `closes`."""
        graph, (workers, edges) = self.graph, self._edges.shape
        ops = Ops.joined(self._ops)
        lane = np.repeat(np.arange(workers), [len(each.start) for each in self._ops])
        steps = map(Ops.steps_among, self._ops, self._edges)
        streams = Streams(ops, lane, np.concatenate([*steps]), graph)
        op, work, ps = map(np.concatenate, zip(*self._pieces, strict=True))
        graph.add_pieces(streams.task[op], work, ps)
        times, step = self._edges.ravel(), np.tile(np.arange(edges) - 1, workers)
        closes = graph.add_tasks(np.arange(workers).repeat(edges), step.clip(0), times, times)
        closes = closes.reshape(workers, edges)

        streams.link_in_order(closes[:, 0])
        streams.link_late_ops()
        streams.link_unlaunched(closes[:, 0], self._edges, is_stall, self._thread.host)
        is_last = (streams.step != EARLIER) & (
            np.roll(~ops.follows | (np.diff(streams.step, prepend=0) != 0), -1)
        )
        last = np.flatnonzero(is_last)
        graph.link(streams.task[last], closes[lane[last], streams.step[last] + 1])
        graph.link(closes[:, :-1].ravel(), closes[:, 1:].ravel())
        if self.has_thread:
            self._link_thread(streams, closes, last)
        return closes.ravel().astype(np.int32)

    def _link_thread(self, streams: Streams, closes: Rows, last: Rows) -> None:
        """Each of its tasks ends at a launch, at either end of a wait, or with a step."""
        graph, thread, ops = self.graph, self._thread, streams.ops
        beside = Beside(thread, self._on_thread, graph)
        waits = WaitFinder(thread, streams, self._launches, graph).all(beside.other_threads())
        waits = beside.with_unrecorded_loaders(waits)
        wait = np.searchsorted(waits.end, self._on_thread, side="right")
        on_thread = np.minimum(self._on_thread, np.append(waits.start, MAX_PS)[wait])
        launched = ops.launched.clip(thread.start, thread.end)
        sends = np.clip(thread.collectives[1:], thread.start, thread.end)
        end = distinct_times(on_thread, launched, waits.start, waits.end, *sends)
        woken = np.searchsorted(end, waits.end)
        start = np.append(end[:1], end[:-1])
        start[woken] = end[woken]
        step = step_at(on_thread, end)
        task = graph.add_tasks(THREAD, step, start, end)
        span, work, ps = thread.pieces(start, end)
        graph.add_pieces(task[span], work, ps)

        wake = np.zeros(len(end), np.int64)
        wake[woken] = _typical_wake(waits, streams.longest_latency)
        graph.link(task[:-1], task[1:], wake[1:])
        known, at = waits.take(waits.task >= 0), woken[waits.task >= 0]
        graph.link(known.task, task[at], wake[at], known.work)
        streams.link_launches(task[np.searchsorted(end, launched)])
        streams.link_joins(self._may_join(streams))

        # A thread that runs ahead sets the pace of the steps as soon as it is the slower.
        ends = np.searchsorted(end, on_thread)
        is_pinned = np.isin(waits.task, streams.task[streams.step == EARLIER]) & (step[woken] == 0)
        on_thread[0] = waits.end[is_pinned].max(initial=on_thread[0])
        for lane, edges in enumerate(self._edges):
            graph.link(task[ends[1:]], closes[lane, 1:], max(int((edges - on_thread).min()), 0))
        if thread.host.calls:  # A step has no result without its collectives.
            after = ends[streams.step[last] + 1] + 1
            fits = (after < len(task)) & (ops.end[last] <= end[after - 1])
            graph.link(streams.task[last[fits]], task[after[fits]])

    def _may_join(self, streams: Streams) -> Mask:
        """Collectives, the first ops of a step, and each launch after `cudaStreamWaitEvent`."""
        ops, calls = streams.ops, self._launches
        chosen: Mask = ops.is_collective | (np.diff(streams.step, prepend=EARLIER) != 0)
        launched = np.flatnonzero(ops.is_first & (ops.call >= 0))
        launched = launched[np.argsort(ops.launched[launched], kind="stable")]
        told = calls.start[calls.called(names.STREAM_WAIT)]
        after = np.searchsorted(ops.launched[launched], told[told >= self._thread.start])
        chosen[launched[after[after < len(launched)]]] = True
        return chosen & (ops.call >= 0)


def _typical_wake(waits: Waits, longest_ps: int) -> Times:
    """How long each usually lasts past its task's end. A busy host wakes later from a long one."""
    _, first, wait = np.unique(waits.end, return_index=True, return_inverse=True)
    done = waits.start[first]
    np.maximum.at(done, wait, waits.ready)
    longest = (thresholds.LATE_WAKE * (done - waits.start[first])).astype(np.int64)
    return typical_by(waits.work[first], waits.end[first] - done, longest.clip(longest_ps))[wait]
