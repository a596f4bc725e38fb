"""Adds up the self time of one plane, by op and by step."""

from collections import defaultdict
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._cells import add_segments
from xfleet.measures._intervals import Intervals, Rows
from xfleet.measures.ops._classify import BUSY_ROLES, Role
from xfleet.measures.ops._plane_ops import BACKLOG, PlaneOps, Segments, new_tally
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import EXECUTIONS, NO_STEPS, Steps
from xfleet.xspace import Line, Mask, Times

# Steps times ops. Past it, the lightest ops of a plane share one row.
MOST_CELLS = 1_000_000
MOST_EVENTS = 20_000  # Of collectives, on a plane. Past it, later steps keep only totals.
_FEWEST_ROWS = 32
_MOST_BINS = 48
_BINS_IN_ALL = 1 << 16
_FULL = 255

ByLine = dict[int, list[Intervals]]  # By a line's first row.


class CollectiveEvents(NamedTuple):
    """In the order of their starts. One between two steps belongs to the second."""

    rows: Rows
    step: Rows
    times: Times  # Their starts, and their ends.
    origin: Times  # When the gap before the step began.

    @classmethod
    def of(cls, plane_ops: PlaneOps, steps: Steps, rows: Rows) -> "CollectiveEvents":
        times = np.stack(plane_ops.spans(rows))
        slot = np.searchsorted(steps.edges, times[0], side="right")
        is_in_a_step = (slot > 0) & (slot < 2 * steps.size) & ~np.isin(rows, plane_ops.backlog)
        kept = np.flatnonzero(is_in_a_step)
        kept = kept[np.argsort(times[0, kept], kind="stable")]
        if len(kept) > MOST_EVENTS:
            kept = kept[slot[kept] // 2 < slot[kept[MOST_EVENTS]] // 2]
        step = slot[kept] // 2
        return cls(rows[kept], step, times[:, kept], steps.origins[step])

    def covered_by(self, busy: Intervals) -> Times:
        """How much of the time from `origin` to each of `times` it covers."""
        return np.stack([busy.within(self.origin, each) for each in self.times])


class PlaneTimes:
    def __init__(self, plane_ops: PlaneOps, steps: Steps) -> None:
        self.plane_ops, self.steps = plane_ops, steps
        self.tally = new_tally(len(plane_ops.ops))
        self.self_ps = np.zeros(len(plane_ops.ops), np.int64)
        heaviest = self._heaviest_ops()
        self.detailed = heaviest[plane_ops.in_file_order(plane_ops.op_of_kind, heaviest)]
        self._row = np.full(len(plane_ops.ops), len(self.detailed))
        self._row[self.detailed] = np.arange(len(self.detailed))
        self._edges = steps.edges
        # A row for each op and one for the other ops. What happens between two steps prepares
        # for the second, and shares its column. The last column is for outside all steps.
        self._self = np.zeros((len(self.detailed) + 1, steps.size + 1), np.int64)
        self._hidden: Times | None = None  # The same cells, once any of their time is.
        self._column = np.append(steps.size, np.arange(1, 2 * steps.size + 1) // 2)
        self.ran_in_step = np.zeros(self._self.shape, bool)
        """The same cells, but true only if the op ran inside the step itself."""
        self._lines_with: dict[Role, list[Line]] = {role: [] for role in Role}

        pieces = self._sweep()
        self._hide_side_streams(pieces[Role.COMPUTE])
        self.busy = Intervals.union([])
        self.busy_by_slot = np.zeros(2 * steps.size + 1, np.int64)
        self.exposed_by_slot: dict[Role, Times] = {}
        strips = _Strips(steps)
        rows = plane_ops.op_rows(plane_ops.with_role(Role.COLLECTIVE) & (steps.size > 0))
        self.collectives = CollectiveEvents.of(plane_ops, steps, rows)
        self.exposed_by_collective: dict[Role, Times] = {}
        """In its step, up to the start and up to the end of each."""
        for role in BUSY_ROLES:
            # The ops of one line do not overlap, so nothing on a TPU's is hidden.
            lines = [line for line in self._lines_with[role] if line.name != names.OP_LINE]
            if len(self.busy.start):
                self._hide(plane_ops.with_role(role), lines, self.busy)
            ran = [*chain(*pieces.pop(role).values())]
            self.busy = Intervals.union([self.busy, *ran])
            if adds_time := bool(steps.size and ran):
                self.busy_by_slot = np.pad(self.busy.between(self._edges), 1)
            strips.add(self.busy if adds_time else None)
            self.exposed_by_slot[role] = self.busy_by_slot - sum(self.exposed_by_slot.values())
            covered = self.collectives.covered_by(self.busy)
            self.exposed_by_collective[role] = covered - sum(self.exposed_by_collective.values())
        self.strips = strips.by_step() if steps.size else np.empty((0, 0), np.uint8)
        if plane_ops.has_own_clock:
            self._retime_ops()
        self._add_aggregates()

    @property
    def work_by_slot(self) -> Times:
        return self.exposed_by_slot[Role.COMPUTE] + self.exposed_by_slot[Role.COLLECTIVE]

    @cached_property
    def is_complete(self) -> Mask:
        """For each step."""
        return _complete_steps(self)

    def by_step(self, rows: slice) -> tuple[Times, Times]:
        """The self time and the exposed time of some rows, which may be one array."""
        self_ps = self._self[rows, :-1]
        return self_ps, self_ps if self._hidden is None else self_ps - self._hidden[rows, :-1]

    def step_of(self, rows: Rows) -> Rows:
        """For some events in ascending order. After the last step comes the one for all else."""
        slot = np.searchsorted(self._edges, self.plane_ops.spans(rows)[0], side="right")
        slot[np.isin(rows, self.plane_ops.backlog)] = BACKLOG
        return self._column[slot]

    def hide_behind(self, busy: Intervals, *, is_worker: bool) -> None:
        """Discounts what only waits for the workers' ops, or runs beside them at no cost."""
        is_helper = self.plane_ops.is_device and not self.plane_ops.is_chip
        is_aside = is_helper or not (is_worker or self.plane_ops.is_device)
        roles = tuple(Role) if is_aside else (Role.HOST, Role.WAIT)
        if is_aside:
            self._hidden = None
        lines = {line.rows.start: line for role in roles for line in self._lines_with[role]}
        self._hide(self.plane_ops.with_role(*roles), list(lines.values()), busy)

    def _sweep(self) -> dict[Role, ByLine]:
        """Adds up the self time. Returns when the ops of each role ran."""
        plane_ops = self.plane_ops
        pieces: dict[Role, ByLine] = {role: defaultdict(list) for role in BUSY_ROLES}
        has_role = {role: ops for role in Role if (ops := plane_ops.with_role(role)).any()}
        for line in plane_ops.swept_lines:
            for segments in plane_ops.segments(line, self._edges, self.tally):
                sums = self.self_ps, self._self, self.ran_in_step.view(np.uint8)
                add_segments(segments, self._row, self._column, *sums)
                for role, ops in has_role.items():
                    if not (chosen := ops.take(segments.op)).any():
                        continue
                    if line not in self._lines_with[role][-1:]:
                        self._lines_with[role].append(line)
                    if role in pieces:
                        chosen &= segments.slot != BACKLOG
                        ran = Intervals.of(*(times.compress(chosen) for times in segments[:2]))
                        pieces[role][line.rows.start].append(ran)
        return pieces

    def _hide_side_streams(self, computing: ByLine) -> None:
        """A kernel holds nothing up while the GPU's busiest stream computes too."""
        if self.plane_ops.has_kernels and len(computing) > 1:
            time = {at: sum((p.end - p.start).sum() for p in computing[at]) for at in computing}
            main = max(time, key=time.__getitem__)
            others = [line for line in self._lines_with[Role.COMPUTE] if line.rows.start != main]
            ops = self.plane_ops.with_role(Role.COMPUTE)
            self._hide(ops, others, Intervals.union(computing[main]))

    def _hide(self, ops: Mask, lines: list[Line], cover: Intervals) -> None:
        if not self.steps.size:
            return
        for line in lines:
            for segments in self.plane_ops.segments(line, self._edges, new_tally(len(ops))):
                at = np.flatnonzero(ops.take(segments.op))
                chosen = Segments(*(column.take(at) for column in segments))
                if not (hidden := cover.within(chosen.start, chosen.end)).any():
                    continue
                if self._hidden is None:
                    self._hidden = np.zeros_like(self._self)
                np.add.at(self._hidden.ravel(), self._cells_of(chosen), hidden)

    def _cells_of(self, segments: Segments) -> Times:
        cells: Times = self._row[segments.op] * self._self.shape[1] + self._column[segments.slot]
        return cells

    def _heaviest_ops(self) -> Times:
        plane_ops = self.plane_ops
        rows = max(MOST_CELLS // (self.steps.size + 2), _FEWEST_ROWS)
        if len(plane_ops.ops) <= rows:
            return np.arange(len(plane_ops.ops))
        time = np.zeros(len(plane_ops.ops) + 1, np.int64)  # The last takes the events with no op.
        np.add.at(time, plane_ops.op_of_kind, plane_ops.time_of_kind)
        return np.sort(np.argsort(-time[:-1], kind="stable")[:rows])

    def _retime_ops(self) -> None:
        self.tally, self.self_ps[:] = new_tally(len(self.tally)), 0
        for line in self.plane_ops.swept_lines:
            for segments in self.plane_ops.segments(line, NO_STEPS.edges, self.tally, True):
                np.add.at(self.self_ps, segments.op, segments.end - segments.start)

    def _add_aggregates(self) -> None:
        """An aggregate stands for many occurrences, and has no place in time."""
        plane_ops = self.plane_ops
        kinds = np.flatnonzero(plane_ops.is_aggregate & (plane_ops.op_of_kind >= 0))
        if not len(kinds):
            return
        time, events = plane_ops.time_of_kind, np.bincount(plane_ops.plane.kind)
        for kind in kinds[time[kinds] > 0]:
            op, each = plane_ops.op_of_kind[kind], plane_ops.plane.kinds[kind].signature.occurrences
            self.tally[op, :2] += events[kind] * min(max(each or 0, 1), 1 << 31), time[kind]
            self.self_ps[op] += time[kind]


def _complete_steps(worker: PlaneTimes) -> Mask:
    """A host's span is recorded whole or not at all, but ops stop where the capture does."""
    steps, plane_ops = worker.steps, worker.plane_ops
    is_complete = np.ones(steps.size, bool)
    if steps.size < 2:
        return is_complete
    if not (plane_ops.is_device or steps.source == EXECUTIONS):
        # PyTorch opens one more step after the last, and closes it as the profiler stops.
        sizes = np.array([steps.end - steps.start, worker.busy_by_slot[1::2]])
        others = sizes[:, :-1][:, steps.name[:-1] == steps.name[-1]]
        if others.size:
            is_short, is_empty = sizes[:, -1] < thresholds.EMPTY_STEP_SHARE * np.median(
                others, axis=1
            )
            is_complete[-1] = not (is_short and is_empty)
        return is_complete
    is_busy = np.append(plane_ops.with_role(*BUSY_ROLES)[worker.detailed], True)
    ops = worker.ran_in_step[is_busy, :-1].sum(axis=0)
    busy_ps = worker.busy_by_slot[1::2]
    for _, rows in steps.by_kind():
        if len(ran := rows[ops[rows] > 0]):
            # A device that is silent before or after was not being recorded.
            is_complete[rows] = (rows >= ran[0]) & (rows <= ran[-1])
            for edge, is_cut in zip(ran[[0, -1]], _cut_ends(ops[ran], busy_ps[ran]), strict=True):
                beyond = ops[:edge] if edge == ran[0] else ops[edge + 1 :]
                is_complete[edge] &= not is_cut or bool(beyond.any())
    return is_complete


def _cut_ends(ops: Times, busy_ps: Times) -> tuple[bool, bool]:
    """Whether the first step, and the last, hold less than any of those between them."""
    if len(ops) < 2:
        return False, False
    if len(ops) == 2:  # A first step may be the longer one, for warming up, but not the shorter.
        return bool(ops[0] < ops[1] or busy_ps[0] < busy_ps[1] / 2), bool(ops[1] < ops[0] / 2)
    inner = busy_ps[1:-1]
    usual = float(np.median(inner))
    if len(inner) > 2:
        noise = thresholds.CUT_STEP_DEVIATIONS * float(np.median(abs(inner - usual)))
    else:
        noise = thresholds.CUT_STEP_ASSUMED_NOISE * usual
    least = min(inner.min(), usual - max(thresholds.CUT_STEP_SHORTFALL * usual, noise))
    ends_agree = np.isclose(busy_ps[0], busy_ps[-1], thresholds.CUT_STEP_SHORTFALL)
    if len(ops) == 3 and ops[0] == ops[2] and ends_agree:
        return False, False  # The one between them is the odd one.
    is_cut = (ops < ops[1:-1].min()) | (busy_ps < least)
    return bool(is_cut[0]), bool(is_cut[-1])


class _Strips:
    """A coarse timeline of each step, which lets the report draw it without the trace.

    A strip cuts the gap before a step, and then the step, into equally many bins. A bin has a byte
    for each of compute, collectives and transfers: its share, of 255.
    """

    def __init__(self, steps: Steps) -> None:
        bins = min(max(_BINS_IN_ALL // (2 * steps.size + 1), 1), _MOST_BINS)
        start, end = (times[:-1] for times in steps.slots()) if steps.size else (steps.start,) * 2
        inside = np.outer(end - start, np.arange(bins) / bins).astype(np.int64)
        self._edges = np.append(start[:, None] + inside, end[-1:])
        self._size = steps.size
        self._busy = [np.zeros(len(self._edges[1:]), np.uint8)]

    def add(self, busy: Intervals | None) -> None:
        """Takes when the next role, or any before it, runs. None if that role never does."""
        if busy is None:
            self._busy.append(self._busy[-1])
        else:
            share = busy.between(self._edges) / np.maximum(np.diff(self._edges), 1)
            self._busy.append(np.rint(_FULL * share).astype(np.uint8))

    def by_step(self) -> NDArray[np.uint8]:
        busy = np.column_stack(self._busy)
        return (busy[:, 1:] - busy[:, :-1]).reshape(self._size, -1)


def read_strip(strip: bytes) -> NDArray[np.float64]:
    """For the gap and for the step: a row for each bin, with the share of each role."""
    return np.frombuffer(strip, np.uint8).reshape(2, -1, len(BUSY_ROLES)) / _FULL
