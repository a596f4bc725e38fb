"""The ops of one plane, and the stretches of time that belong to each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.hlo import HloProtoMap
from xfleet.measures._intervals import NO_SPANS, Labelled, Rows, nesting_order
from xfleet.measures._search import counts_until
from xfleet.measures._sweep import SpanType, Sweep, rows_with
from xfleet.measures.ops._classify import OpTable, Role, Setting, kinds_for_input
from xfleet.measures.ops._corrections import (
    NO_CORRECTIONS,
    Corrections,
    in_row_order,
    overruns,
    until_completion,
)
from xfleet.measures.ops._pools import Pools
from xfleet.measures.runtimes import _names as names
from xfleet.xspace import MAX_PS, Line, Mask, Plane, Times

BACKLOG = -1
_CHUNK = 1 << 15
_SHORT_THREAD = 32  # Events. NumPy takes longer over its calls than over so few.


class Segments(NamedTuple):
    """Self time: stretches in which an op is the innermost on its thread."""

    start: Times
    end: Times
    op: Times
    slot: Times  # How many edges come before it, or BACKLOG.


class PlaneOps:
    def __init__(
        self, plane: Plane, modules: HloProtoMap, horizon_ps: int, drives_devices: bool = False
    ) -> None:
        """No kernel can have ended after `horizon_ps`. See `Setting` for `drives_devices`."""
        self.plane = plane
        self.is_device = names.is_device(plane)
        self.is_chip = names.is_chip(plane.name)
        self.lines, self.has_kernels, traceme = plane.lines, False, []
        if self.is_device:
            self.lines, self.has_kernels = names.op_lines(plane)
            traceme = [line for line in plane.lines if line.name == names.TRACEME_LINE]
        self.lines = [*self.lines, *traceme]  # A TPU's wait for its peers is among those spans.
        on_traceme = {k for line in traceme for k in np.unique(plane.kind[line.rows]).tolist()}
        for_input = [] if self.is_device else np.flatnonzero(kinds_for_input(plane)).tolist()
        setting = Setting(self.is_device, self.has_kernels, drives_devices, on_traceme, for_input)
        given = setting, [(module.program_id, module.sha256) for module in modules]
        table = plane.kinds.once(OpTable, lambda: OpTable(plane.kinds, modules, setting), given)
        self.op_table, self.ops, self.with_role = table, table.ops, table.with_role
        self.op_of_kind, self.span_types = table.of_kind, table.span_types
        self.is_aggregate = table.is_aggregate
        self.backlog = NO_CORRECTIONS.rows
        """Kernels that were launched before the recording, once `Launches` has found them."""
        if self.has_kernels:
            may_wait = self._kinds_of(self.with_role(Role.COLLECTIVE))
            self.corrections = overruns(plane, self.lines, may_wait, horizon_ps)
            self._early = in_row_order(*map(self._early_starts, self.lines))
        else:
            self.corrections = NO_CORRECTIONS if self.is_device else until_completion(plane)
            self._early = NO_CORRECTIONS

    def _early_starts(self, stream: Line) -> Corrections:
        """For how long each kernel that was launched early waits for the one before it.

        A stream on which kernels often overtake each other shows a graph's branches instead.
        """
        start = self.plane.start_ps[stream.rows]
        order = np.argsort(start, kind="stable")
        start, end = start[order], (start + self.durations(stream.rows))[order]
        free_at = np.append(0, np.maximum.accumulate(end)[:-1])
        overlaps, overtakes = start < free_at, end < free_at
        if overtakes.sum() > thresholds.MOST_OVERTAKING_KERNELS * overlaps.sum():
            return NO_CORRECTIONS
        is_early = overlaps & ~overtakes
        return Corrections(order[is_early] + stream.rows.start, (free_at - start)[is_early])

    def durations(self, rows: slice | Rows) -> Times:
        """The corrected lengths of some events, in ascending order of row."""
        durations: Times = self.plane.duration_ps[rows]
        places, corrected = self.corrections.among(rows)
        if len(places):
            durations = durations.copy()
            durations[places] = corrected
        return durations

    def spans(self, rows: slice | Rows) -> tuple[Times, Times]:
        """When some events began to work, and when they ended, in ascending order of row."""
        start = self.plane.start_ps[rows]
        end, (places, waits) = start + self.durations(rows), self._early.among(rows)
        if len(places):
            start = start.copy()
            start[places] += waits
        return start, end

    def rows_named(self, matches: Callable[[str], object]) -> Rows:
        """Its events with such a name, but for a host's launches, which may have their kernel's."""
        chosen = [
            (self.is_device or not names.is_launch(kind)) and bool(matches(kind.name))
            for kind in self.plane.kinds
        ]
        return np.sort(rows_of_kinds(self.plane, chosen & ~self.is_aggregate, self.lines))

    def rows_between(self, since: int, until: int, lines: Sequence[Line]) -> Rows:
        """The events on some lines that reach into that time, in ascending order."""
        found = [np.empty(0, np.intp)]
        for part in _in_chunks(sorted(lines, key=lambda line: line.rows.start), _CHUNK):
            start = self.plane.start_ps[part]
            reaches = (start <= until) & (start + self.durations(part) >= since)
            found.append(part.start + np.flatnonzero(reaches))
        rows: Rows = np.concatenate(found)
        return np.compress(~self.is_aggregate[self.plane.kind[rows]], rows)

    def _kinds_of(self, chosen: Mask) -> Mask:
        """The kinds of event that some ops have, apart from aggregates."""
        kinds: Mask = np.append(chosen, False)[self.op_of_kind] & ~self.is_aggregate
        return kinds

    def in_file_order(self, of_kind: NDArray[np.integer], groups: Rows) -> Rows:
        """Indices that sort some groups of kinds, such as ops, by their first event."""
        first = np.full(len(of_kind) + 1, np.iinfo(np.int64).max)
        np.minimum.at(first, of_kind, self.plane.first_position)
        return np.argsort(first[groups], kind="stable")

    @cached_property
    def time_of_kind(self) -> Times:
        time = np.zeros(len(self.plane.kinds), np.int64)
        for part in _in_chunks(self.lines, _CHUNK):
            np.add.at(time, self.plane.kind[part], self.durations(part))
        return time

    def op_rows(self, chosen: Mask) -> Rows:
        """The events of some ops."""
        return np.sort(rows_of_kinds(self.plane, self._kinds_of(chosen), self.lines), kind="stable")

    @property
    def runs_xla(self) -> bool:
        return bool(self.op_table.by_module)

    @property
    def has_own_clock(self) -> bool:
        """A TPU's clock times its ops exactly, but drifts from the one that steps are on."""
        stats = self.plane.stat_names.values()
        return self.is_device and not self.has_kernels and names.DEVICE_DURATION in stats

    @cached_property
    def swept_lines(self) -> list[Line]:
        """Its lines, for `segments`. Short threads that are alike and adjacent go as one."""
        if self.is_device:
            return self.lines

        def is_short(line: Line) -> bool:
            return line.rows.stop - line.rows.start < _SHORT_THREAD and line is not self.main_line

        swept: list[Line] = []
        for (are_short, _), alike in groupby(self.lines, lambda t: (is_short(t), _is_runtimes(t))):
            lines = list(alike)
            if are_short:
                at_a_time = _CHUNK // _SHORT_THREAD
                groups = (lines[at : at + at_a_time] for at in range(0, len(lines), at_a_time))
                lines = [
                    g[0]._replace(rows=slice(g[0].rows.start, g[-1].rows.stop)) for g in groups
                ]
            swept += lines
        return swept

    def segments(
        self, line: Line, edges: Times, tally: Times, on_own_clock: bool = False
    ) -> Iterator[Segments]:
        """The self time on one of `swept_lines`, in pieces. Its events are added to `tally`."""
        if self.has_kernels:
            yield from self._whole_events(line, edges, tally)
            return
        rows, plane = line.rows, self.plane
        start, duration, kind = plane.start_ps[rows], self.durations(rows), plane.kind[rows]
        if on_own_clock:
            start = plane.integers(names.DEVICE_OFFSET, rows, start)
            duration = plane.integers(names.DEVICE_DURATION, rows, duration)
            for times in (start, duration):
                times.clip(0, MAX_PS, out=times)
        span_types = self._span_types_on(line)
        # Most threads hold only the runtime's spans, and what looks like annotations inside them.
        may_count = (span_types != SpanType.MARKER) & (span_types != SpanType.CALLBACK)
        may_count &= self.op_of_kind >= 0
        if not any(may_count[kind[at : at + _CHUNK]].any() for at in range(0, len(kind), _CHUNK)):
            return
        sweep = Sweep(self.op_of_kind, span_types, edges, tally)
        yield from swept(sweep, start, duration, kind, self._thread_of(rows))

    def by_name(self, pools: Pools) -> tuple[Times, Times]:
        """The tally and the self time of each name that it had before it was pooled."""
        tally, self_ps = new_tally(len(pools.names)), np.zeros(len(pools.names), np.int64)
        name = np.where(self.op_of_kind[pools.kind_now] >= 0, pools.name, -1).astype(np.int32)
        for line in self.swept_lines:
            sweep = Sweep(name, self._span_types_on(line)[pools.kind_now], NO_SPANS.start, tally)
            events = (
                self.plane.start_ps[line.rows],
                self.durations(line.rows),
                pools.kind[line.rows],
            )
            for start, end, op, _ in swept(sweep, *events, self._thread_of(line.rows)):
                np.add.at(self_ps, op, end - start)
        return tally, self_ps

    def _thread_of(self, rows: slice) -> Rows | None:
        """For each of some events, unless they are all on one."""
        ends = self.plane.line_ends
        first, last = counts_until(ends, np.array([rows.start, rows.stop - 1]))
        return counts_until(ends, np.arange(rows.start, rows.stop)) if first < last else None

    def _span_types_on(self, line: Line) -> NDArray[np.uint8]:
        if self.is_device or line is self.main_line:
            return self.span_types
        # Other threads spend their lives in some Python call, which explains nothing.
        span_types = np.where(self.span_types == SpanType.PYTHON, SpanType.MARKER, self.span_types)
        if _is_runtimes(line):
            span_types[span_types == SpanType.ANNOTATION] = SpanType.CALLBACK
        return span_types.astype(np.uint8)

    @cached_property
    def main_line(self) -> Line | None:
        """The thread that marks the steps, else the process's first, a caller, or the busiest."""
        is_marker = (self.span_types == SpanType.MARKER) & ~self.is_aggregate
        is_call = np.array([names.framework_of(k.name) is not None for k in self.plane.kinds], bool)

        def has_early(is_chosen: Mask) -> list[bool]:
            """For each line: whether one of its first events is of such a kind."""
            rows = np.append(rows_of_kinds(self.plane, is_chosen, self.lines), MAX_PS)
            rows.sort(kind="stable")
            return list(rows[rows.searchsorted(first)] < np.minimum(end, first + _CHUNK))

        users = [line for line in self.lines if not _is_runtimes(line)]
        first, end = np.array([(t.rows.start, t.rows.stop) for t in users]).reshape(-1, 2).T
        is_stated = [line.id == self.plane.stats.get(names.MAIN_THREAD) for line in users]
        signs = has_early(is_marker), is_stated, has_early(is_call), end - first
        priorities = [*zip(*signs, strict=True)]
        return users[priorities.index(max(priorities))] if users else None

    def _whole_events(self, stream: Line, edges: Times, tally: Times) -> Iterator[Segments]:
        for rows in _in_chunks([stream], _CHUNK):
            is_op = self.span_types[kind := self.plane.kind[rows]] == SpanType.OP
            op = self.op_of_kind[kind[is_op]].astype(np.int64)
            add_to_tally(tally, op, self.durations(rows)[is_op])
            start, end = (times[is_op] for times in self.spans(rows))
            slot = counts_until(edges, start)
            if len(self.backlog):
                slot[np.isin(rows.start + np.flatnonzero(is_op), self.backlog)] = BACKLOG
            yield Segments(start, end, op, slot)


def _is_runtimes(thread: Line) -> bool:
    return bool(names.RUNTIME_THREAD.match(thread.name))


def swept(
    sweep: Sweep, start: Times, duration: Times, kind: NDArray[np.int32], thread: Rows | None = None
) -> Iterator[Segments]:
    """Feeds it some events, a piece at a time. With no `thread` for each, they are of one."""
    order = nesting_order(start, duration, thread)
    for at in range(0, len(kind), _CHUNK):
        rows = slice(at, at + _CHUNK) if order is None else order[at : at + _CHUNK]
        threads, is_last = None if thread is None else thread[rows], at + _CHUNK >= len(kind)
        yield Segments(*sweep.feed(start[rows], duration[rows], kind[rows], threads, is_last))


def innermost(start: Times, end: Times) -> Labelled:
    """Each instant goes to the span that began last. The labels are indices of the spans."""
    every = np.arange(len(start), dtype=np.int32)
    if (end > start).all() and (start[1:] >= end[:-1]).all():
        return Labelled(start.copy(), end.copy(), every)
    types = np.full(len(start), SpanType.OP, np.uint8)
    sweep = Sweep(every, types, NO_SPANS.start, new_tally(len(start)))
    pieces = (piece[:3] for piece in swept(sweep, start.copy(), end - start, every))
    begin, finish, span = np.hstack([NO_SPANS, *pieces])
    return Labelled(begin, finish, span.astype(np.int32))


def rows_of_kinds(plane: Plane, chosen: Mask | Sequence[bool], lines: Sequence[Line]) -> Rows:
    """The events of some kinds, on some lines."""
    chosen = np.asarray(chosen, bool)
    if not chosen.any():
        return np.empty(0, np.intp)
    is_chosen = chosen.view(np.uint8)
    found = [
        rows_with(plane.kind[part], is_chosen, part.start) for part in _in_chunks(lines, 8 * _CHUNK)
    ]
    return found[0] if len(found) == 1 else np.concatenate([np.empty(0, np.intp), *found])


def _stretches(lines: Iterable[Line]) -> Iterator[slice]:
    """The rows of some lines. There may be a million, so those that follow on are joined."""
    start = stop = 0
    for line in lines:
        if line.rows.start != stop:
            if start < stop:
                yield slice(start, stop)
            start = line.rows.start
        stop = line.rows.stop
    if start < stop:
        yield slice(start, stop)


def _in_chunks(lines: Iterable[Line], size: int) -> Iterator[slice]:
    for rows in _stretches(lines):
        for at in range(rows.start, rows.stop, size):
            yield slice(at, min(at + size, rows.stop))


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
