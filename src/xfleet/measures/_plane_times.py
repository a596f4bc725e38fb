"""Adds up the self time of one plane, by op and by step."""

from collections import defaultdict
from itertools import chain

import numpy as np

from xfleet.measures._classify import Role
from xfleet.measures._collective_events import CollectiveEvents
from xfleet.measures._intervals import Intervals
from xfleet.measures._plane_ops import PlaneOps, Segments, new_tally
from xfleet.measures._steps import NO_STEPS, Steps
from xfleet.measures._strips import Strips
from xfleet.xspace import Line, Mask, Times

# Steps times ops. Past it, the lightest ops of a plane share one row.
MOST_CELLS = 1_000_000
_FEWEST_ROWS = 32
_NO_SLOT = np.zeros(1, np.int64)

# Each instant belongs to the first of these that is running.
BUSY_ROLES = (Role.COMPUTE, Role.COLLECTIVE, Role.TRANSFER)

ByLine = dict[int, list[Intervals]]  # By a line's first row.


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
        self._hidden = np.zeros(self._self.shape, np.int64)
        self._column = np.append(steps.size, np.arange(1, 2 * steps.size + 1) // 2)
        self.ran_in_step = np.zeros(self._self.shape, bool)
        """The same cells, but true only if the op ran inside the step itself."""
        self._lines_with: dict[Role, list[Line]] = {role: [] for role in Role}

        pieces = self._sweep()
        self._hide_side_streams(pieces[Role.COMPUTE])
        self.busy = Intervals.union([])
        self.exposed_by_slot: dict[Role, Times] = {}
        self.strips = Strips(steps)
        self.collectives = CollectiveEvents.of(plane_ops, steps)
        self.exposed_by_collective: dict[Role, Times] = {}
        """In its step, up to the start and up to the end of each."""
        for role in BUSY_ROLES:
            # The ops of one line do not overlap, so nothing on a TPU's is hidden.
            lines = [line for line in self._lines_with[role] if line.name != "XLA Ops"]
            if len(self.busy.start):
                self._hide(plane_ops.with_role(role), lines, self.busy)
            self.busy = Intervals.union([self.busy, *chain(*pieces.pop(role).values())])
            self.busy_by_slot = (
                np.pad(self.busy.between(self._edges), 1) if steps.size else _NO_SLOT
            )
            self.exposed_by_slot[role] = self.busy_by_slot - sum(self.exposed_by_slot.values())
            self.strips.add(self.busy)
            covered = self.collectives.covered_by(self.busy)
            self.exposed_by_collective[role] = covered - sum(self.exposed_by_collective.values())
        if plane_ops.has_own_clock:
            self._retime_ops()
        self._add_aggregates()

    def by_step(self, rows: slice) -> tuple[Times, Times]:
        """The self time and the exposed time of some rows."""
        self_ps = self._self[rows, :-1]
        return self_ps, self_ps - self._hidden[rows, :-1]

    def hide_behind(self, busy: Intervals) -> None:
        """Discounts what only waits for the workers' ops, or runs beside them at no cost."""
        is_helper = self.plane_ops.is_device and not self.plane_ops.is_chip
        roles = tuple(Role) if is_helper else (Role.HOST, Role.WAIT)
        if is_helper:
            self._hidden[:] = 0
        lines = {line.rows.start: line for role in roles for line in self._lines_with[role]}
        self._hide(self.plane_ops.with_role(*roles), list(lines.values()), busy)

    def _sweep(self) -> dict[Role, ByLine]:
        """Adds up the self time. Returns when the ops of each role ran."""
        plane_ops = self.plane_ops
        pieces: dict[Role, ByLine] = {role: defaultdict(list) for role in BUSY_ROLES}
        has_role = {role: ops for role in Role if (ops := plane_ops.with_role(role)).any()}
        for line in plane_ops.lines:
            for segments in plane_ops.segments(line, self._edges, self.tally):
                length = segments.end - segments.start
                np.add.at(self.self_ps, segments.op, length)
                cells = self._cells_of(segments)
                np.add.at(self._self.ravel(), cells, length)
                self.ran_in_step.ravel()[cells[segments.slot & 1 == 1]] = True
                for role, ops in has_role.items():
                    if not (chosen := ops[segments.op]).any():
                        continue
                    if line not in self._lines_with[role][-1:]:
                        self._lines_with[role].append(line)
                    if role in pieces:
                        pieces[role][line.rows.start].append(
                            Intervals.of(segments.start[chosen], segments.end[chosen])
                        )
        return pieces

    def _hide_side_streams(self, computing: ByLine) -> None:
        """A kernel holds nothing up while the GPU's busiest stream computes too."""
        if self.plane_ops.has_kernels and len(computing) > 1:
            main = max(
                computing, key=lambda at: sum((p.end - p.start).sum() for p in computing[at])
            )
            others = [line for line in self._lines_with[Role.COMPUTE] if line.rows.start != main]
            ops = self.plane_ops.with_role(Role.COMPUTE)
            self._hide(ops, others, Intervals.union(computing[main]))

    def _hide(self, ops: Mask, lines: list[Line], cover: Intervals) -> None:
        for line in lines if self.steps.size else ():
            for segments in self.plane_ops.segments(line, self._edges, new_tally(len(ops))):
                some = Segments(*(column[ops[segments.op]] for column in segments))
                hidden = cover.within(some.start, some.end)
                np.add.at(self._hidden.ravel(), self._cells_of(some), hidden)

    def _cells_of(self, segments: Segments) -> Times:
        cells: Times = self._row[segments.op] * self._self.shape[1] + self._column[segments.slot]
        return cells

    def _heaviest_ops(self) -> Times:
        plane_ops = self.plane_ops
        rows = max(MOST_CELLS // (self.steps.size + 2), _FEWEST_ROWS)
        if len(plane_ops.ops) <= rows:
            return np.arange(len(plane_ops.ops))
        time = np.zeros(len(plane_ops.ops) + 1, np.int64)  # The last takes the events with no op.
        np.add.at(time, plane_ops.op_of_kind, plane_ops.time_of_kind())
        return np.sort(np.argsort(-time[:-1], kind="stable")[:rows])

    def _retime_ops(self) -> None:
        self.tally, self.self_ps[:] = new_tally(len(self.tally)), 0
        for line in self.plane_ops.lines:
            for segments in self.plane_ops.segments(line, NO_STEPS.edges, self.tally, True):
                np.add.at(self.self_ps, segments.op, segments.end - segments.start)

    def _add_aggregates(self) -> None:
        """An aggregate stands for many occurrences, and has no place in time."""
        plane_ops = self.plane_ops
        kinds = np.flatnonzero(plane_ops.is_aggregate & (plane_ops.op_of_kind >= 0))
        if not len(kinds):
            return
        time, events = plane_ops.time_of_kind(), np.bincount(plane_ops.plane.kind)
        for kind in kinds[time[kinds] > 0]:
            op, each = plane_ops.op_of_kind[kind], plane_ops.plane.kinds[kind].signature.occurrences
            self.tally[op, :2] += events[kind] * min(max(each or 0, 1), 1 << 31), time[kind]
            self.self_ps[op] += time[kind]
