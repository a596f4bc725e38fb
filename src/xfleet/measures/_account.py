"""Adds up the self time of one plane, by op and by step."""

import numpy as np

from xfleet.measures._activity import Activity, Segments, new_tally
from xfleet.measures._classify import Role
from xfleet.measures._intervals import Cover
from xfleet.measures._steps import NO_STEPS, Steps
from xfleet.xspace._model import Line, Times

# Steps times ops. Past it, the lightest ops of a plane share one row.
MOST_CELLS = 1_000_000
_FEWEST_ROWS = 32


class Account:
    def __init__(self, activity: Activity, steps: Steps) -> None:
        self.activity, self.steps = activity, steps
        self.tally = new_tally(len(activity.ops))
        self.self_ps = np.zeros(len(activity.ops), np.int64)
        self.detailed = self._heaviest_ops()
        self._row = np.full(len(activity.ops), len(self.detailed))
        self._row[self.detailed] = np.arange(len(self.detailed))
        # With a row for the other ops, and a column for before the first step and after the last.
        self._cells = np.zeros((len(self.detailed) + 1, len(steps.number) + 2), np.int64)
        self._hidden = np.zeros(self._cells.shape, np.int64)
        self._host_lines: list[Line] = []

        covers: dict[Role, list[Cover]] = {Role.COMPUTE: [], Role.COLLECTIVE: []}
        has_role = {role: activity.with_role(role) for role in covers}
        self._is_host = activity.with_role(Role.HOST, Role.WAIT)
        for line in activity.lines:
            for segments in activity.segments(line, steps.edges, self.tally):
                length = segments.end - segments.start
                np.add.at(self.self_ps, segments.op, length)
                if not len(steps.number):
                    continue
                self._add(self._cells, segments, length)
                for role, found in covers.items():
                    chosen = has_role[role][segments.op]
                    found.append(Cover.of(segments.start[chosen], segments.end[chosen]))
                if line not in self._host_lines[-1:] and self._is_host[segments.op].any():
                    self._host_lines.append(line)

        computing = Cover.union(covers.pop(Role.COMPUTE))
        self.compute_ps = computing.within(steps.start, steps.end)
        self.busy = Cover.union([computing, *covers[Role.COLLECTIVE]])
        if activity.has_own_clock:
            self._retime_ops()
        self._add_aggregates()

    @property
    def self_by_step(self) -> Times:
        return self._cells[:, 1:-1]

    @property
    def hidden_by_step(self) -> Times:
        return self._hidden[:, 1:-1]

    def hide_behind(self, busy: Cover) -> None:
        """Discounts host work that ops overlap: it waits for them, or costs the step nothing."""
        activity = self.activity
        is_host = self._is_host
        for line in self._host_lines:
            for segments in activity.segments(line, self.steps.edges, new_tally(len(is_host))):
                host = Segments(*(column[is_host[segments.op]] for column in segments))
                self._add(self._hidden, host, busy.within(host.start, host.end))

    def _add(self, cells: Times, segments: Segments, amounts: Times) -> None:
        np.add.at(cells.ravel(), self._row[segments.op] * cells.shape[1] + segments.slot, amounts)

    def _heaviest_ops(self) -> Times:
        activity = self.activity
        rows = max(MOST_CELLS // (len(self.steps.number) + 2), _FEWEST_ROWS)
        if len(activity.ops) <= rows:
            return np.arange(len(activity.ops))
        time = np.zeros(len(activity.ops) + 1, np.int64)  # The last takes the events with no op.
        np.add.at(time, activity.op_of_kind, activity.time_of_kind())
        return np.sort(np.argsort(-time[:-1], kind="stable")[:rows])

    def _retime_ops(self) -> None:
        self.tally, self.self_ps[:] = new_tally(len(self.tally)), 0
        for line in self.activity.lines:
            for segments in self.activity.segments(line, NO_STEPS.edges, self.tally, True):
                np.add.at(self.self_ps, segments.op, segments.end - segments.start)

    def _add_aggregates(self) -> None:
        """An aggregate stands for many occurrences, and has no place in time."""
        activity = self.activity
        kinds = np.flatnonzero(activity.is_aggregate & (activity.op_of_kind >= 0))
        if not len(kinds):
            return
        time, events = activity.time_of_kind(), np.bincount(activity.plane.kind)
        for kind in kinds[time[kinds] > 0]:
            op, each = activity.op_of_kind[kind], activity.plane.kinds[kind].signature.occurrences
            self.tally[op, :2] += events[kind] * min(max(each or 0, 1), 1 << 31), time[kind]
            self.self_ps[op] += time[kind]
