"""The ops of one plane, and the stretches of time that belong to each."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.hlo import HloProtoMap
from xfleet.measures import _classify
from xfleet.measures._classify import Role
from xfleet.measures._input_pipeline import kinds_in_tf_data
from xfleet.measures._intervals import nesting_order
from xfleet.measures._ops import Setting, ops_of
from xfleet.measures._stamps import Corrections, Rows, overruns, until_completion
from xfleet.measures._sweep import SpanType, Sweep
from xfleet.xspace import MAX_PS, Line, Mask, Plane, Times

_CHUNK = 1 << 15


class Segments(NamedTuple):
    """Self time: stretches in which an op is the innermost on its thread."""

    start: Times
    end: Times
    op: Times
    slot: Times  # How many edges come before it.


class PlaneOps:
    def __init__(self, plane: Plane, modules: HloProtoMap, horizon_ps: int = MAX_PS) -> None:
        """No kernel can have ended after `horizon_ps`."""
        self.plane = plane
        self.is_device = _classify.is_device(plane)
        self.is_chip = self.is_device and not _classify.is_helper(plane)
        self.lines, self.has_kernels = (
            _classify.op_lines(plane) if self.is_device else (plane.lines, False)
        )
        traceme = [line for line in plane.lines if self.is_device and line.name == "XLA TraceMe"]
        self.lines = [*self.lines, *traceme]  # A TPU's wait for its peers is among those spans.
        setting = Setting(
            self.is_device,
            self.has_kernels,
            on_traceme={k for line in traceme for k in np.unique(plane.kind[line.rows]).tolist()},
            in_tf_data=[] if self.is_device else np.flatnonzero(kinds_in_tf_data(plane)).tolist(),
        )
        self.ops = ops_of(plane.kinds, modules, setting)
        self.op_of_kind, self.span_types = self.ops.of_kind, self.ops.span_types
        self.is_aggregate = self.ops.is_aggregate
        self.corrections = self._corrections(horizon_ps)

    def _corrections(self, horizon_ps: int) -> Corrections:
        if self.has_kernels:
            may_wait = self.kinds_of(self.with_role(Role.COLLECTIVE))
            return overruns(self.plane, self.lines, may_wait, horizon_ps)
        return Corrections.joined([]) if self.is_device else until_completion(self.plane)

    def durations(self, rows: slice | Rows) -> Times:
        return self.corrections.durations(self.plane, rows)

    def spans(self, rows: Rows) -> tuple[Times, Times]:
        """The starts and the ends of some events, in ascending order of row."""
        return self.plane.start_ps[rows], self.plane.start_ps[rows] + self.durations(rows)

    def kinds_of(self, chosen: Mask) -> Mask:
        """The kinds of event that some ops have, apart from aggregates."""
        kinds: Mask = np.append(chosen, False)[self.op_of_kind] & ~self.is_aggregate
        return kinds

    def with_role(self, *roles: Role) -> Mask:
        return self.ops.with_role(*roles)

    def in_file_order(self, of_kind: NDArray[np.integer], some: Rows) -> Rows:
        """Indices that sort some groups of kinds, such as ops, by their first event."""
        first = np.full(len(of_kind) + 1, np.iinfo(np.int64).max)
        np.minimum.at(first, of_kind, self.plane.first_position)
        return np.argsort(first[some], kind="stable")

    def time_of_kind(self) -> Times:
        time = np.zeros(len(self.plane.kinds), np.int64)
        for line in self.lines:
            np.add.at(time, self.plane.kind[line.rows], self.durations(line.rows))
        return time

    def op_rows(self, chosen: Mask) -> Rows:
        """The events of some ops."""
        return np.sort(rows_of_kinds(self.plane, self.kinds_of(chosen), self.lines), kind="stable")

    @property
    def has_own_clock(self) -> bool:
        """A TPU's clock times its ops exactly, but drifts from the one that steps are on."""
        stats = self.plane.stat_names.values()
        return self.is_device and not self.has_kernels and "device_duration_ps" in stats

    def segments(
        self, line: Line, edges: Times, tally: Times, on_own_clock: bool = False
    ) -> Iterator[Segments]:
        """The self time on one line, a piece at a time. Its events are added to `tally`."""
        start, duration = self.plane.start_ps[line.rows], self.durations(line.rows)
        kind = self.plane.kind[line.rows]
        if self.has_kernels:
            yield from self._whole_events(start, duration, kind, edges, tally)
            return
        if on_own_clock:
            start = self.plane.integers("device_offset_ps", line.rows, start)
            duration = self.plane.integers("device_duration_ps", line.rows, duration)
            for times in (start, duration):
                times.clip(0, MAX_PS, out=times)
        span_types = self._span_types_on(line)
        # Most threads hold only the runtime's spans, and what looks like annotations inside them.
        may_count = (
            (self.op_of_kind >= 0)
            & (span_types != SpanType.MARKER)
            & (span_types != SpanType.CALLBACK)
        )
        if not any(may_count[kind[at : at + _CHUNK]].any() for at in range(0, len(kind), _CHUNK)):
            return
        yield from swept(Sweep(self.op_of_kind, span_types, edges, tally), start, duration, kind)

    def _span_types_on(self, line: Line) -> NDArray[np.uint8]:
        if self.is_device or line is self.main_line:
            return self.span_types
        # Other threads spend their lives in some Python call, which explains nothing.
        span_types = np.where(self.span_types == SpanType.PYTHON, SpanType.MARKER, self.span_types)
        if _classify.is_runtime_thread(line):
            span_types[span_types == SpanType.ANNOTATION] = SpanType.CALLBACK
        return span_types.astype(np.uint8)

    @cached_property
    def main_line(self) -> Line | None:
        """The thread that marks the steps, else one that calls programs, else the busiest."""
        is_marker = (self.span_types == SpanType.MARKER) & ~self.is_aggregate
        is_call = np.array(
            [_classify.framework_of(k.name) is not None for k in self.plane.kinds], bool
        )

        def claim(line: Line) -> tuple[bool, bool, int]:
            kinds = self.plane.kind[line.rows]
            first = kinds[:_CHUNK]
            return bool(is_marker[first].any()), bool(is_call[first].any()), len(kinds)

        users = (line for line in self.lines if not _classify.is_runtime_thread(line))
        return max(users, key=claim, default=None)

    def _whole_events(
        self, start: Times, duration: Times, kind: NDArray[np.int32], edges: Times, tally: Times
    ) -> Iterator[Segments]:
        for at in range(0, len(kind), _CHUNK):
            rows = at + np.flatnonzero(self.span_types[kind[at : at + _CHUNK]] == SpanType.OP)
            op, lengths = self.op_of_kind[kind[rows]].astype(np.int64), duration[rows]
            add_to_tally(tally, op, lengths)
            slot = np.searchsorted(edges, start[rows], side="right")
            yield Segments(start[rows], start[rows] + lengths, op, slot)


def swept(
    sweep: Sweep, start: Times, duration: Times, kind: NDArray[np.int32]
) -> Iterator[Segments]:
    """Feeds it the events of one thread, a piece at a time."""
    order = nesting_order(start, duration)
    for at in range(0, len(kind), _CHUNK):
        rows = slice(at, at + _CHUNK) if order is None else order[at : at + _CHUNK]
        is_last = at + _CHUNK >= len(kind)
        yield Segments(*sweep.feed(start[rows], duration[rows], kind[rows], is_last))


def rows_of_kinds(plane: Plane, chosen: Mask | Sequence[bool], lines: Sequence[Line]) -> Rows:
    """The events of some kinds, on some lines."""
    chosen = np.asarray(chosen, bool)
    found = [
        np.flatnonzero(chosen[plane.kind[line.rows]]) + line.rows.start
        for line in (lines if chosen.any() else ())
    ]
    return np.concatenate([np.empty(0, np.intp), *found])


def rows_of_line(plane: Plane, name: str) -> Rows:
    lines = (line.rows for line in plane.lines if line.name == name)
    return np.concatenate([np.empty(0, np.intp), *(np.arange(r.start, r.stop) for r in lines)])


def new_tally(rows: int) -> Times:
    """Occurrences, and total, minimum and maximum duration."""
    return np.tile(np.array([0, 0, MAX_PS, 0]), (rows, 1))


def add_to_tally(tally: Times, op: NDArray[np.integer], duration: Times) -> None:
    tally[:, 0] += np.bincount(op, minlength=len(tally))
    for column, combine in enumerate([np.add, np.minimum, np.maximum], start=1):
        values = tally[:, column].copy()  # `at` is many times faster on a contiguous array.
        combine.at(values, op, duration)
        tally[:, column] = values
