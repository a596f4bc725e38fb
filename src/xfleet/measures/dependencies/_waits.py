"""Where the host's thread waits, and for which op. A missed wait would pass for work of its own."""

from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Intervals, Labelled, Rows
from xfleet.measures.dependencies._graph import Builder, Work
from xfleet.measures.dependencies._issued import UNLAUNCHED
from xfleet.measures.dependencies._streams import (
    LONGEST_LATENCY_PS,
    SLOP_PS,
    TIME_SLICE_PS,
    Streams,
    medians_by,
)
from xfleet.measures.dependencies._thread import Thread, cut
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._launches import Launches
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._activities import Activity
from xfleet.xspace import MAX_PS, PS_PER_MS, Mask, Times, distinct_rows

_USUAL_CALL_PS = int(thresholds.LONGEST_USUAL_CALL_MS * PS_PER_MS)
_UNBLOCKED_LAUNCH_PS = int(thresholds.UNBLOCKED_LAUNCH_MS * PS_PER_MS)
_OWN_WORK = (Activity.INPUT, Activity.CHECKPOINT, Activity.COMPILING)


class Waits(NamedTuple):
    """One that awaits several tasks has a row for each."""

    start: Times
    end: Times
    task: Rows  # -1 if what it awaits is not in the profile.
    ready: Times  # When that ended.
    work: Rows

    def take(self, rows: Rows | Mask) -> "Waits":
        return Waits._make(column[rows] for column in self)

    def overlap(self, start: Times, end: Times) -> Mask:
        """For each of some spans, whether any of them does."""
        covered: Mask = Intervals.of(self.start.copy(), self.end.copy()).within(start, end) != 0
        return covered

    def merged(self, others: "Waits") -> "Waits":
        """By their ends."""
        both = Waits(*np.hstack([self, others]))
        return both.take(np.argsort(both.end, kind="stable"))


_NO_WAITS = Waits(*np.empty((5, 0), np.int64))


class Awaitable(NamedTuple):
    task: Rows
    issued: Times
    end: Times


class WaitFinder:
    def __init__(
        self, thread: Thread, streams: Streams, launches: Launches, graph: Builder
    ) -> None:
        self._thread, self._streams, self._launches, self._graph = thread, streams, launches, graph
        self._ops = streams.ops
        self._launch_times = np.unique(self._ops.launched[self._ops.launched != UNLAUNCHED])
        self._has_kernels = streams.has_kernels

    def all(self, background: Awaitable) -> Waits:
        """By time. Where two kinds claim a moment, the surer wins."""
        found, kinds = _NO_WAITS, [self._syncs(), self._full_queue(), self._inline()]
        kinds += self._polling(), self._named(self._silences(background, on_gpu=False), None)
        for waits in (each for each in kinds if len(each.end)):
            start = np.minimum(waits.start.clip(self._thread.start), waits.end - 1)
            is_free = ~found.overlap(start, waits.end)
            is_inside = (start >= self._thread.start) & (waits.end <= self._thread.end)
            found = found.merged(waits._replace(start=start).take(is_free & is_inside))
        return found

    def _syncs(self) -> Waits:
        """A call that launches a copy awaits its stream, prepares the copy, then awaits that."""
        calls, places = self._blocking_calls()
        if not len(calls.start):
            return _NO_WAITS
        call, start, length = cut(calls.start, calls.end, self._launch_times)
        end, place, ops = start + length, calls.label[call], self._ops

        def called(*patterns: str) -> Mask:
            chosen = [any(each in (p.name or "") for each in patterns) for p in places]
            return np.array(chosen, bool)[place]

        is_whole, has_copied = end == calls.end[call], start > calls.start[call]
        until = end + np.maximum(has_copied * thresholds.BLOCKING_COPY_OVERRUN * length, SLOP_PS)
        piece, op = self._drained(start, until.astype(np.int64), called(*names.DEVICE_SYNCS))
        is_kept = ~called(names.EVENT_SYNC)[piece] | (ops.end[op] > start[piece])
        piece, op = piece[is_kept], op[is_kept]
        done = start.copy()
        np.maximum.at(done, piece, ops.end[op])

        # An event, or a result, may be from the middle of a queue.
        latest = self._streams.last_to_end(end + SLOP_PS, np.arange(len(ops.end)))
        does_work = ~is_whole | called(names.FREE_CALL)
        is_later = (np.append(ops.end, 0)[latest] > done) & (end - done > _USUAL_CALL_PS)
        is_later &= ~does_work & (np.append(ops.issued, 0)[latest] < end)
        piece, op = np.append(piece, np.flatnonzero(is_later)), np.append(op, latest[is_later])

        copying = np.append(length[1:], 0) * thresholds.LONGEST_STAGING + LONGEST_LATENCY_PS
        does_work &= is_whole | (end - done < copying)
        end = np.where(does_work, np.minimum(done, end - 1).clip(start + 1), end)
        for_nothing = np.flatnonzero(
            ~does_work & ~np.isin(np.arange(len(end)), piece) & self._has_kernels
        )
        piece, op = np.append(piece, for_nothing), np.append(op, np.full(len(for_nothing), -1))
        first, which = distinct_rows(place, path := self._thread.path_at(start))
        works = (
            places[at]._replace(annotations=self._thread.paths[inside])
            for at, inside in zip(place[first].tolist(), path[first].tolist(), strict=True)
        )
        return self._for_ops(start[piece], end[piece], op, self._graph.numbers(works)[which][piece])

    def _blocking_calls(self) -> tuple[Labelled, list[Work]]:
        """Those that the budget knows, and the frees, which wait for the device too."""
        timeline, calls, thread = self._thread.host.timeline, self._launches, self._thread
        places = [
            Work(Role.WAIT, sync.call, sync.op, Activity.WAITING, source=sync.source)
            for sync in timeline.syncs
        ]
        spans = [np.array(timeline.sync_spans)]
        if calls.host and calls.host is thread.host.plane_ops:
            frees = calls.called(names.BLOCKING_FREE) & np.isin(calls.rows, thread.rows)
            kinds, which = np.unique(calls.host.plane.kind[calls.rows[frees]], return_inverse=True)
            spans.append(np.array([calls.start[frees], calls.end[frees], len(places) + which]))
            titles = (calls.host.plane.kinds[kind].name for kind in kinds)
            places += (Work(Role.WAIT, name, None, Activity.ALLOCATION) for name in titles)
        found = Labelled.outermost(*np.hstack(spans))
        found = found.only((found.end > thread.start) & (found.start < thread.end))
        return found._replace(end=found.end.clip(max=thread.end)), places

    def _drained(self, start: Times, until: Times, awaits_all: Mask) -> tuple[Rows, Rows]:
        """Pairs of a wait and the last op of a stream that was empty when it returned.

        It awaits the stream that was last issued to, and that which ran longest.
        """
        ops, issued, every = self._ops, self._ops.issued, np.arange(len(start))
        pairs, best = [np.empty((2, 0), np.intp)], np.full((2, len(start)), -1)
        keys = np.append(issued, -1), np.append(ops.end, -1)
        for on in ops.streams():
            last = on.start + np.searchsorted(np.maximum.accumulate(issued[on]), start, "right") - 1
            is_empty = (last >= on.start) & (ops.end[last] <= until)
            pairs.append(np.array([every, last])[:, is_empty & awaits_all])
            for chosen, key in zip(best, keys, strict=True):
                chosen[:] = np.where(is_empty & (key[last] > key[chosen]), last, chosen)
        pairs.append(np.array([every, best[0]])[:, best[0] >= 0])
        pairs.append(np.array([every, best[1]])[:, keys[1][best[1]] > start])
        wait, op = np.unique(np.hstack(pairs), axis=1)
        return wait, op

    def _full_queue(self) -> Waits:
        """Slow launches cluster where a stream has most queued. Each awaits the op so far back."""
        if not self._has_kernels:
            return _NO_WAITS
        ops, calls, found = self._ops, self._launches, [np.empty((3, 0), np.int64)]
        for on in ops.streams():
            own = on.start + np.flatnonzero(ops.is_first[on] & (ops.call[on] >= 0))
            done = np.searchsorted(np.maximum.accumulate(ops.end[on]), ops.launched[own], "right")
            depth = own - on.start - done
            if depth.max(initial=0) < thresholds.SHORTEST_LAUNCH_QUEUE:
                continue
            start, end, op = calls.start[ops.call[own]], ops.launched[own], on.start + done - 1
            is_full = (depth > thresholds.FULL_LAUNCH_QUEUE * depth.max()) & (done > 0)
            # Behind a slow device, every launch of a capture may be blocked.
            unblocked = np.append((end - start)[~is_full], _UNBLOCKED_LAUNCH_PS)
            usual = min(int(np.quantile(unblocked, 0.1)), _UNBLOCKED_LAUNCH_PS)
            is_blocked = is_full & (end - start > 2 * usual) & (ops.end[op] > start)
            found.append(np.array([start + usual, end, op])[:, is_blocked])
        start, end, op = np.hstack(found)
        start = np.maximum(start, self._last_launch_before(end))
        return self._inside_launches(start, end, op)

    def _inline(self) -> Waits:
        """XLA runs some programs on the thread that calls them."""
        if self._has_kernels or not len(inline := self._thread.inline_ops):
            return _NO_WAITS
        ops = self._ops
        op = np.flatnonzero(ops.is_last & (ops.launched != UNLAUNCHED))
        before, through = (np.searchsorted(inline, t[op]) for t in (ops.launched, ops.end))
        op = op[(through > before) & (self._last_launch_before(ops.end[op]) == ops.launched[op])]
        return self._inside_launches(ops.launched[op], ops.end[op], op)

    def _inside_launches(self, start: Times, end: Times, op: Rows) -> Waits:
        work = self._graph.numbers([Work(Role.WAIT, activity=Activity.DISPATCH)])
        return self._for_ops(start, end, op, work.repeat(len(op)))

    def _for_ops(self, start: Times, end: Times, op: Rows, work: Rows) -> Waits:
        task, ready = np.append(self._streams.task, -1), np.append(self._ops.end, 0)
        return Waits(start, end, task[op], ready[op], work)

    def _last_launch_before(self, times: Times) -> Times:
        found: Times = np.append(0, self._launch_times)[np.searchsorted(self._launch_times, times)]
        return found

    def _polling(self) -> Waits:
        """For a device, or for Gloo."""
        ops, on_gpu, last = self._ops, self._has_kernels, self._ops.is_last
        issued = np.minimum(ops.launched, ops.start)[last]
        waits = self._silences(Awaitable(self._streams.task[last], issued, ops.end[last]), on_gpu)
        is_for_peers = ops.is_collective[last].any() and not on_gpu
        return self._named(waits, Activity.OTHER_HOSTS if is_for_peers else Activity.WAITING)

    def _silences(self, tasks: Awaitable, on_gpu: bool) -> Waits:
        """Some waits leave only a gap in the thread's events. Their `work` is what it is in then.

        One that ends just after a task may be chance, so each place in the code is judged whole.
        """
        if not len(tasks.end):
            return _NO_WAITS
        (times, codes), order = self._thread.moments, np.argsort(tasks.end, kind="stable")
        start, end = np.maximum(times[:-1], self._last_launch_before(times[1:])), times[1:]
        ends = tasks.end[order]
        least_ms = thresholds.SHORTEST_POLLING_MS if on_gpu else thresholds.SHORTEST_SILENCE_MS
        at = np.flatnonzero(end - start > least_ms * PS_PER_MS)
        issued, done = (
            np.searchsorted(t, start[at], "right") for t in (np.sort(tasks.issued), ends)
        )
        if not len(at := at[issued > done]):
            return _NO_WAITS
        between = codes[:-1] * (codes.max() + 1) + codes[1:]
        alike = np.flatnonzero(np.isin(codes[:-1], codes[at]))  # A lookup, to leave few to sort.
        alike = alike[np.isin(between[alike], between[at])]
        start, end, at = start[alike], end[alike], np.searchsorted(alike, at)
        place = np.unique(between[alike], return_inverse=True)[1]
        at = at[self._may_wait(start[at], np.bincount(place[at])[place[at]])]

        last = np.searchsorted(ends, end, "right") - 1
        if not on_gpu:
            # A task's thread may wake this one, and lose its core before it notes its end.
            is_close = np.append(ends, MAX_PS)[last + 1] - end < TIME_SLICE_PS
            is_running = np.append(tasks.issued[order], MAX_PS)[last + 1] <= start
            last += is_close & is_running & (np.append(ends, 0)[last] <= start)
        ready = np.append(ends, 0)[last]
        wake = np.where(ready > start, abs(end - ready), end - start + LONGEST_LATENCY_PS)
        is_wait = _follow_their_tasks(place[at], (end - start)[at], wake[at], on_gpu)
        # A place that often blocks is a wait also in the steps in which it did not.
        blocks = np.bincount(place[at[is_wait]], minlength=len(place))
        is_chosen = blocks[place] >= thresholds.FEWEST_STEPS_FOR_OUTLIER
        is_chosen[at[is_wait]] = True
        at = np.flatnonzero(is_chosen & (last >= 0) & (end > start))
        start = np.where(ready[at] > start[at], start[at], end[at] - 1)
        task = tasks.task[order[last[at]]]
        return Waits(start, end[at], task, ready[at], self._thread.work_at(start))

    def _may_wait(self, times: Times, repeats: Rows) -> Mask:
        """Not in an op that computes. Nor in known work, unless it recurs enough to be judged."""
        used, work = np.unique(self._thread.work_at(times), return_inverse=True)
        works = [*map(self._graph.works.__getitem__, used.tolist())]
        is_op = [w.part == Role.COMPUTE and names.FRAMEWORK_OP.match(w.name or "") for w in works]
        is_known = np.array([w.activity in _OWN_WORK for w in works], bool)[work]
        is_judged = repeats >= thresholds.FEWEST_STEPS_FOR_OUTLIER
        may_wait: Mask = ~np.array([*map(bool, is_op)], bool)[work] & (~is_known | is_judged)
        return may_wait

    def _named(self, waits: Waits, activity: Activity | None) -> Waits:
        """A wait inside input, a checkpoint or compiling is a part of that."""
        if not len(waits.end):
            return waits
        used, which = np.unique(waits.work, return_inverse=True)
        named = (
            work._replace(
                part=Role.WAIT,
                activity=work.activity if work.activity in _OWN_WORK else activity or work.activity,
            )
            for work in map(self._graph.works.__getitem__, used.tolist())
        )
        return waits._replace(work=self._graph.numbers(named)[which])


def _follow_their_tasks(place: Rows, length: Times, wake: Times, on_gpu: bool) -> Mask:
    """Work keeps its length from step to step, and a wait its distance from a task's end."""
    soon_ms = thresholds.PROMPT_WAKE_ON_GPU_MS if on_gpu else thresholds.PROMPT_WAKE_MS
    soon = np.maximum(soon_ms * PS_PER_MS, thresholds.LATE_WAKE * medians_by(place, length))
    of_wake, of_length = (medians_by(place, abs(x - medians_by(place, x))) for x in (wake, length))
    is_wait: Mask = (medians_by(place, wake) < soon) & (of_wake <= 2 * of_length + SLOP_PS)
    return is_wait
