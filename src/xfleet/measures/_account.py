"""Adds up the self time of one plane, by op and by step."""

import numpy as np

from xfleet.measures._activity import Activity, Segments, new_tally
from xfleet.measures._classify import Role
from xfleet.measures._intervals import Cover
from xfleet.measures._steps import Steps
from xfleet.xspace._model import Line, Times

# Steps times ops. Past it, the lightest ops of a plane share one column.
MOST_CELLS = 2_000_000
_FEWEST_COLUMNS = 32


class Account:
    def __init__(self, activity: Activity, steps: Steps) -> None:
        self.activity, self.steps = activity, steps
        self.tally = new_tally(len(activity.ops))
        self.self_ps = np.zeros(len(activity.ops), np.int64)
        self.detailed = self._heaviest_ops()
        self._column = np.full(len(activity.ops), len(self.detailed))
        self._column[self.detailed] = np.arange(len(self.detailed))
        # With a row for before the first step and for after the last, and a column for the rest.
        self._cells = np.zeros((len(steps.number) + 2, len(self.detailed) + 1), np.int64)
        self._hidden = np.zeros(self._cells.shape, np.int64)
        self._host_lines: list[Line] = []

        covers: dict[Role, list[Cover]] = {Role.COMPUTE: [], Role.COLLECTIVE: []}
        has_role = {role: activity.with_role(role) for role in (*covers, Role.HOST)}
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
                if line not in self._host_lines[-1:] and has_role[Role.HOST][segments.op].any():
                    self._host_lines.append(line)

        computing = Cover.union(covers.pop(Role.COMPUTE))
        self.compute_ps = computing.within(steps.start, steps.end)
        self.busy = Cover.union([computing, *covers[Role.COLLECTIVE]])
        self._add_aggregates()

    @property
    def self_by_step(self) -> Times:
        return self._cells[1:-1]

    @property
    def hidden_by_step(self) -> Times:
        return self._hidden[1:-1]

    def hide_behind(self, busy: Cover) -> None:
        """Discounts host work that ops overlap: it waits for them, or costs the step nothing."""
        activity = self.activity
        is_host = activity.with_role(Role.HOST)
        for line in self._host_lines:
            for segments in activity.segments(line, self.steps.edges, new_tally(len(is_host))):
                host = Segments(*(column[is_host[segments.op]] for column in segments))
                self._add(self._hidden, host, busy.within(host.start, host.end))

    def _add(self, cells: Times, segments: Segments, amounts: Times) -> None:
        np.add.at(
            cells.ravel(), segments.slot * cells.shape[1] + self._column[segments.op], amounts
        )

    def _heaviest_ops(self) -> Times:
        activity = self.activity
        columns = max(MOST_CELLS // (len(self.steps.number) + 2), _FEWEST_COLUMNS)
        if len(activity.ops) <= columns:
            return np.arange(len(activity.ops))
        time = np.zeros(len(activity.ops) + 1, np.int64)  # The last takes the events with no op.
        np.add.at(time, activity.op_of_kind, activity.time_of_kind())
        return np.sort(np.argsort(-time[:-1], kind="stable")[:columns])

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
