"""Ties each kernel and copy to the call on the host that launched it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Intervals, Rows
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_kinds
from xfleet.measures.runtimes import _names as names
from xfleet.xspace import MAX_PS, PS_PER_MS, Mask, Times, rows_with_ids

NOT_RECORDED = -1
BEFORE_RECORDING = -2
_LONGEST_CALL = 40


class Launched(NamedTuple):
    """The kernels and copies of one GPU."""

    rows: Rows
    call: Rows  # Into the calls, or one of the two values above.


class Launches:
    """The host's calls of a GPU's runtime. Each array has an entry for each call."""

    def __init__(self, planes: Sequence[PlaneOps]) -> None:
        hosts = [each for each in planes if not each.is_device]
        self.host = next((h for h in hosts if any(map(names.is_launch, h.plane.kinds))), None)
        self.rows = self.start = self.end = ids = np.empty(0, np.int64)
        if host := self.host:
            is_call = [names.is_launch(kind) for kind in host.plane.kinds]
            self.rows = np.sort(rows_of_kinds(host.plane, is_call, host.lines), kind="stable")
            self.start, self.end = host.spans(self.rows)
            ids = host.plane.integers(names.CORRELATION_ID, self.rows)
        self.on = {gpu: _launched(gpu, ids) for gpu in planes if gpu.has_kernels}

        for gpu, (rows, call) in self.on.items():
            gpu.backlog = rows[call == BEFORE_RECORDING] if (call >= 0).any() else rows[:0]

        self.events = np.zeros(len(ids), np.int64)
        """How many kernels and copies it launched."""
        self.collectives = np.zeros(len(ids), np.int64)
        """How many of those are collectives."""
        self.compute_ps = np.zeros(len(ids), np.int64)
        """The time of those that compute, and do not merely cast or copy."""
        self.copied_at = np.full(len(ids), MAX_PS)
        """When its copy ended, if it has one."""
        for gpu, (rows, call) in self.on.items():
            rows, call = rows[call >= 0], call[call >= 0]
            op, (start, end) = gpu.op_of_kind[gpu.plane.kind[rows]], gpu.spans(rows)
            is_cast = np.array([each.name in names.COPYING_OPS for each in gpu.ops], bool)
            computes = (gpu.with_role(Role.COMPUTE) & ~is_cast)[op]
            copies = gpu.with_role(Role.TRANSFER)[op]
            self.events += np.bincount(call, minlength=len(ids))
            np.add.at(self.collectives, call, gpu.with_role(Role.COLLECTIVE)[op])
            np.add.at(self.compute_ps, call[computes], (end - start)[computes])
            self.copied_at[call[copies]] = end[copies]

    def called(self, name: re.Pattern[str]) -> Mask:
        """Which calls have that in their names. Some profilers name a launch after its kernel."""
        if not self.host:
            return np.zeros(0, bool)
        has_it = np.array(
            [bool(name.search(k.name[:_LONGEST_CALL])) for k in self.host.plane.kinds], bool
        )
        chosen: Mask = has_it[self.host.plane.kind[self.rows]]
        return chosen

    def in_order(self, chosen: Mask) -> Rows:
        """Some calls, by when they began."""
        calls = np.flatnonzero(chosen)
        return calls[np.argsort(self.start[calls], kind="stable")]

    def backlog_end(self, gpu: PlaneOps, since: int) -> int:
        """When it is through with the work that was launched before the recording.

        It is 0 unless that work has kept it busy `since` some time. The work may not be in the
        profile, and then shows only in how long the first launch is queued.
        """
        if gpu not in self.on or not (is_own := self.on[gpu].call >= 0).any():
            return 0
        call, (start, end) = self.on[gpu].call, gpu.spans(self.on[gpu].rows)
        first = np.flatnonzero(is_own)[start[is_own].argmin()]
        if start[first] - self.end[call[first]] > thresholds.LONGEST_LAUNCH_DELAY_MS * PS_PER_MS:
            return int(start[first])
        backlog = Intervals.of(start[call == BEFORE_RECORDING], end[call == BEFORE_RECORDING])
        until = int(min(backlog.end.max(initial=0), start[first]))
        return (
            until
            if 2 * backlog.between(np.array([since, max(since, until)]))[0] > until - since
            else 0
        )

    def gaps_in_queue(self, gpu: PlaneOps) -> Intervals:
        """Between two kernels, of which the second was already launched. No host causes those."""
        rows, call = self.on.get(gpu, Launched(self.rows[:0], self.rows[:0]))
        if not (call >= 0).any():
            return Intervals.union([])
        start, end = gpu.spans(rows)
        order = np.argsort(start, kind="stable")
        free_at, start, call = np.maximum.accumulate(end[order])[:-1], start[order][1:], call[order]
        is_queued = (call[1:] >= 0) & (
            (self.end[call[1:].clip(0)] <= free_at) | (call[1:] == call[:-1])
        )
        is_queued &= free_at < start
        if (start - free_at)[is_queued].sum() < thresholds.SMALLEST_QUEUE_GAPS * np.ptp(end):
            return Intervals.union([])
        return Intervals.of(free_at[is_queued], start[is_queued])


def _launched(gpu: PlaneOps, call_ids: Times) -> Launched:
    rows = gpu.op_rows(np.ones(len(gpu.ops), bool))
    if not len(call_ids):
        return Launched(rows, np.full(len(rows), NOT_RECORDED))
    ids = gpu.plane.integers(names.CORRELATION_ID, rows)
    call = rows_with_ids(call_ids, ids)  # Whose -1 is NOT_RECORDED.
    # Ids count up, so one below all that were recorded is from before.
    call[(ids > 0) & (ids < call_ids[call_ids > 0].min(initial=MAX_PS))] = BEFORE_RECORDING
    return Launched(rows, call)
