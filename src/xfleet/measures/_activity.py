"""The ops of one plane, and the stretches of time that belong to each."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.hlo import HloProtoMap
from xfleet.measures import _classify
from xfleet.measures._classify import Op, Role
from xfleet.measures._intervals import nesting_order
from xfleet.measures._sweep import Nature, Sweep
from xfleet.xspace._clock import MAX_PS
from xfleet.xspace._model import Line, Mask, Plane, Times

_CHUNK = 1 << 15


class Segments(NamedTuple):
    """Self time: stretches in which an op is the innermost on its thread."""

    start: Times
    end: Times
    op: Times
    slot: Times  # How many edges come before it.


class Activity:
    def __init__(self, plane: Plane, modules: HloProtoMap) -> None:
        self.plane = plane
        self.is_device = _classify.is_device(plane)
        self.lines, self.has_kernels = (
            _classify.op_lines(plane) if self.is_device else (plane.lines, False)
        )
        found = [
            (_classify.device_op(kind, modules, self.has_kernels), Nature.OP)
            if self.is_device
            else _classify.host_op(kind, modules)
            for kind in plane.kinds
        ]
        # A collective may run other kernels beside NCCL's; it is still one op.
        ops: dict[tuple[str | None, str], Op] = {}
        for op in filter(None, (op for op, _ in found)):
            if op[:2] not in ops or op.role == Role.COLLECTIVE:
                ops[op[:2]] = op
        index = {key: number for number, key in enumerate(ops)}
        self.ops = list(ops.values())
        self.op_of_kind = np.array([index[op[:2]] if op else -1 for op, _ in found], np.int32)
        self._natures = np.array([nature for _, nature in found], np.uint8)
        self.is_aggregate = np.array(
            [k.signature.occurrences is not None for k in plane.kinds], bool
        )
        self._natures[self.is_aggregate] = Nature.MARKER

    def with_role(self, *roles: Role) -> Mask:
        return np.array([op.role in roles for op in self.ops], bool)

    def time_of_kind(self) -> Times:
        time = np.zeros(len(self.plane.kinds), np.int64)
        for line in self.lines:
            np.add.at(time, self.plane.kind[line.rows], self.plane.duration_ps[line.rows])
        return time

    def op_rows(self, chosen: Mask) -> NDArray[np.intp]:
        """The events of some ops."""
        of_kind = np.append(chosen, False)[self.op_of_kind] & ~self.is_aggregate
        kinds = self.plane.kind
        found = [np.flatnonzero(of_kind[kinds[line.rows]]) + line.rows.start for line in self.lines]
        return np.concatenate([np.empty(0, np.intp), *found])

    @property
    def has_own_clock(self) -> bool:
        """A TPU's clock times its ops exactly, but drifts from the one that steps are on."""
        stats = self.plane.stat_names.values()
        return self.is_device and not self.has_kernels and "device_duration_ps" in stats

    def segments(
        self, line: Line, edges: Times, tally: Times, on_own_clock: bool = False
    ) -> Iterator[Segments]:
        """The self time on one line, a piece at a time. Its events are added to `tally`."""
        start, duration = self.plane.start_ps[line.rows], self.plane.duration_ps[line.rows]
        kind = self.plane.kind[line.rows]
        if self.has_kernels:
            yield from self._whole_events(start, duration, kind, edges, tally)
            return
        if on_own_clock:
            start = self.plane.integers("device_offset_ps", line.rows, start)
            duration = self.plane.integers("device_duration_ps", line.rows, duration)
            for times in (start, duration):
                times.clip(0, MAX_PS, out=times)
        natures = self._natures_on(line)
        # Most threads hold only the runtime's spans, and what looks like annotations inside them.
        may_count = (
            (self.op_of_kind >= 0) & (natures != Nature.MARKER) & (natures != Nature.CALLBACK)
        )
        if not any(may_count[kind[at : at + _CHUNK]].any() for at in range(0, len(kind), _CHUNK)):
            return
        order = nesting_order(start, duration)
        sweep = Sweep(self.op_of_kind, natures, edges, tally)
        for at in range(0, len(kind), _CHUNK):
            rows = slice(at, at + _CHUNK) if order is None else order[at : at + _CHUNK]
            is_last = at + _CHUNK >= len(kind)
            yield Segments(*sweep.feed(start[rows], duration[rows], kind[rows], is_last))

    def _natures_on(self, line: Line) -> NDArray[np.uint8]:
        if self.is_device or line is self._main_line:
            return self._natures
        # Other threads spend their lives in some Python call, which explains nothing.
        natures = np.where(self._natures == Nature.PYTHON, Nature.MARKER, self._natures)
        if _classify.is_runtime_thread(line):
            natures[natures == Nature.ANNOTATION] = Nature.CALLBACK
        return natures.astype(np.uint8)

    @cached_property
    def _main_line(self) -> Line | None:
        """The thread that marks the steps, else the user's busiest."""
        is_marker = (self._natures == Nature.MARKER) & ~self.is_aggregate

        def claim(line: Line) -> tuple[bool, int]:
            kinds = self.plane.kind[line.rows]
            return bool(is_marker[kinds[:_CHUNK]].any()), len(kinds)

        users = (line for line in self.lines if not _classify.is_runtime_thread(line))
        return max(users, key=claim, default=None)

    def _whole_events(
        self, start: Times, duration: Times, kind: NDArray[np.int32], edges: Times, tally: Times
    ) -> Iterator[Segments]:
        for at in range(0, len(kind), _CHUNK):
            rows = at + np.flatnonzero(~self.is_aggregate[kind[at : at + _CHUNK]])
            op, lengths = self.op_of_kind[kind[rows]].astype(np.int64), duration[rows]
            add_to_tally(tally, op, lengths)
            slot = np.searchsorted(edges, start[rows], side="right")
            yield Segments(start[rows], start[rows] + lengths, op, slot)


def new_tally(rows: int) -> Times:
    """Occurrences, and total, minimum and maximum duration."""
    return np.tile(np.array([0, 0, MAX_PS, 0]), (rows, 1))


def add_to_tally(tally: Times, op: NDArray[np.integer], duration: Times) -> None:
    tally[:, 0] += np.bincount(op, minlength=len(tally))
    for column, combine in enumerate([np.add, np.minimum, np.maximum], start=1):
        values = tally[:, column].copy()  # `at` is many times faster on a contiguous array.
        combine.at(values, op, duration)
        tally[:, column] = values
