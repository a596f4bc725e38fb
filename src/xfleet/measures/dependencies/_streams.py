"""What each op had to wait for: its launch, its stream, or another stream."""

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures.dependencies._graph import EARLIER, Builder
from xfleet.measures.dependencies._issued import UNLAUNCHED, Ops
from xfleet.measures.dependencies._thread import Host, Thread
from xfleet.measures.time._activities import Activity
from xfleet.xspace import PS_PER_MS, Mask, Times, distinct_rows

SLOP_PS = int(thresholds.TIMESTAMP_ERROR_MS * PS_PER_MS)
LONGEST_LATENCY_PS = int(thresholds.LONGEST_LAUNCH_DELAY_MS * PS_PER_MS)
TIME_SLICE_PS = int(thresholds.TIME_SLICE_MS * PS_PER_MS)
_STREAM_WAKE_PS = int(thresholds.LONGEST_STREAM_WAKE_MS * PS_PER_MS)
_UNEXPLAINED = (Activity.UNTRACED, Activity.WAITING)


class Streams:
    """The ops of all of a host's workers, as tasks."""

    def __init__(self, ops: Ops, lane: Rows, step: Rows, graph: Builder) -> None:
        self.ops, self.lane, self.step, self._graph = ops, lane, step, graph
        self.task = graph.add_tasks(lane, step, ops.start, ops.end)
        self.has_kernels = bool((ops.call >= 0).any())
        self.longest_latency = LONGEST_LATENCY_PS if self.has_kernels else TIME_SLICE_PS
        self._free_at = np.where(ops.follows, np.roll(ops.end, 1), 0)
        self._is_launched = ops.is_first & (ops.launched != UNLAUNCHED)
        is_queued = ops.follows & (ops.issued <= self._free_at)
        self._before = self.last_to_end(ops.start + SLOP_PS // 10, np.arange(len(ops.start)))
        self._since_last_end = ops.start - np.append(ops.end, 0)[self._before]  # On any stream.
        delay = ops.start - np.where(is_queued, self._free_at, ops.launched)
        # Where streams take turns, most delays are waits for the other stream, and no latencies.
        has_waited = (delay > _STREAM_WAKE_PS) & (self._since_last_end < _STREAM_WAKE_PS)
        self._gap = self._typical(delay[is_queued & ops.is_first & ~has_waited])
        self._latency = self._typical(delay[self._is_launched & ~is_queued & ~has_waited])

    def _typical(self, latencies: Times) -> int:
        if not len(latencies):
            return 0
        return int(
            typical_by(np.zeros(len(latencies), np.intp), latencies, self.longest_latency)[0]
        )

    def link_in_order(self, origins: Rows) -> None:
        """`origins` has the task that begins the first step, for each lane."""
        ops, task = self.ops, self.task
        later = np.flatnonzero(ops.follows)
        gap = (ops.start - self._free_at)[later]
        # The ops of one launch, as of a graph, follow each other more closely.
        is_inner = (~ops.is_first & (ops.launched != UNLAUNCHED))[later]
        typical = np.where(is_inner, self._typical(gap[is_inner]), ops.is_first[later] * self._gap)
        self._graph.link(task[later - 1], task[later], typical)
        first = ~ops.follows | (np.roll(self.step, 1) == EARLIER)
        self._graph.link(origins[self.lane[first]], task[first])

    def link_launches(self, thread_at: Rows) -> None:
        """`thread_at` has, for each op, the thread's task that ends with its launch."""
        chosen = self._is_launched
        self._graph.link(thread_at[chosen], self.task[chosen], self._latency)

    def link_late_ops(self) -> None:
        """One that starts late has awaited the op that ended just before it."""
        ops = self.ops
        ready = np.maximum(
            self._free_at + self._gap, self._is_launched * (ops.launched + self._latency)
        )
        late = np.flatnonzero((ops.start - ready > SLOP_PS / 2) & (ops.launched != UNLAUNCHED))
        before, delay = self._before[late], self._since_last_end[late]
        fits = (
            (before >= 0)
            & (ops.start[before] < ops.start[late])
            & (ops.end[before] > self._free_at[late])
        )
        fits &= ~ops.is_first[late] | (delay < _STREAM_WAKE_PS)
        self._graph.link(self.task[before[fits]], self.task[late[fits]], self._typical(delay[fits]))

    def link_joins(self, may_wait: Mask) -> None:
        """Those ops await what was issued to their device's other streams, if it was done by then.

        Such a wait need not have blocked, and then it shows only once the step has changed.
        """
        ops, issued, joining = self.ops, self.ops.issued, np.flatnonzero(may_wait)
        for on in ops.streams():
            last = (
                on.start + np.searchsorted(np.maximum.accumulate(issued[on]), issued[joining]) - 1
            )
            fits = (last >= on.start) & (ops.end[last] <= ops.start[joining])
            fits &= (self.lane[joining] == self.lane[on.start]) & (
                ops.stream[joining] != ops.stream[on.start]
            )
            self._graph.link(self.task[last[fits]], self.task[joining[fits]], self._gap)

    def link_unlaunched(self, origins: Rows, edges: Times, is_stall: Mask, host: Host) -> None:
        """With no launch, an op follows whichever ended last, after what the host did meanwhile.

        `edges` has a row for each lane, which begins with the time of its origin.
        """
        ops = self.ops
        is_loose = (
            (ops.launched == UNLAUNCHED) & (self.step != EARLIER) & (ops.start > self._free_at)
        )
        if not is_loose.any():
            return
        thread, since = Thread(host, int(edges.min()), int(edges.max()), self._graph), edges[:, 0]
        for lane in np.unique(self.lane[is_loose]).tolist():
            own = np.flatnonzero(self.lane == lane)
            at = own[is_loose[own]]
            at = at[np.argsort(ops.start[at], kind="stable")]
            before = self.last_to_end(ops.start[at] - (ops.end[at] == ops.start[at]), own)
            has_one = (before >= 0) & (ops.end[before] > since[lane])
            source = np.where(has_one, self.task[before], origins[lane])
            start = np.minimum(np.where(has_one, ops.end[before], since[lane]), ops.start[at])
            gaps = self._graph.add_tasks(lane, self.step[at], start, ops.start[at])
            gap, work, ps = thread.pieces(start, ops.start[at])
            self._graph.add_pieces(gaps[gap], work, ps)
            self._graph.link(source, gaps)

            works = self._graph.works
            is_unexplained = [works[each].activity in _UNEXPLAINED for each in work.tolist()]
            unexplained = np.bincount(gap, ps * is_unexplained, len(at)).astype(np.int64)
            usual = self._usual_there(at, unexplained)
            excess = np.where(is_stall[self.step[at]], 0, unexplained - usual)
            self._graph.link(gaps, self.task[at], -excess)

    def _usual_there(self, at: Rows, gaps: Times) -> Times:
        """The median over the steps, at each op's place in its step. 0 if it does not recur."""
        opens = ~self.ops.follows | (np.diff(self.step, prepend=EARLIER) != 0)
        position = np.arange(len(opens))
        place = position - np.maximum.accumulate(np.where(opens, position, 0))
        group = distinct_rows(self.ops.stream[at], place[at])[1]
        recurs = np.bincount(group)[group] >= thresholds.FEWEST_STEPS_FOR_OUTLIER
        return np.where(recurs, medians_by(group, gaps), 0)

    def last_to_end(self, times: Times, among: Rows) -> Rows:
        """Of some ops, the one that ended last by each time, or -1."""
        order = among[np.argsort(self.ops.end[among], kind="stable")]
        found: Rows = np.append(-1, order)[np.searchsorted(self.ops.end[order], times, "right")]
        return found


def medians_by(group: Rows, values: Times) -> Times:
    """For each value, that of its group."""
    sizes, ordered = np.bincount(group), values[np.lexsort((values, group))]
    first = (np.cumsum(sizes) - sizes)[group]
    medians: Times = (
        ordered[first + (sizes[group] - 1) // 2] + ordered[first + sizes[group] // 2]
    ) // 2
    return medians


def typical_by(group: Rows, latencies: Times, longest: Times | int) -> Times:
    """For each: the mean of its group. They are skewed, but one far past the rest is no latency."""
    most = np.minimum(thresholds.LONGEST_USUAL_LATENCY * medians_by(group, latencies), longest)
    totals = np.bincount(group, np.minimum(latencies, most).clip(0))
    return (totals[group] / np.bincount(group)[group]).astype(np.int64)
