"""The time of each op over all the workers and steps of one kind."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from xfleet.fleet._op_sums._grids import CountedSteps, Grid, Grouping, HostGrids, grown
from xfleet.lockstep import Indices
from xfleet.measures import BUSY_ROLES, Op, Role
from xfleet.xspace import PS_PER_MS


class Total(NamedTuple):
    module: str | None
    name: str
    role: str
    exposed_ms: float
    self_ms: float
    usual_ms: float  # Exposed, in the steps that are no outliers.
    step: int  # Of those, the one in which it is longest. The earliest of equals.


class Totals:
    def __init__(self, ops: list[Op], counted: Mapping[str, Mapping[str, CountedSteps]]) -> None:
        self._groups = Grouping(ops, lambda op: op[:2] if op.role in BUSY_ROLES else None)
        self._computing = Grouping(ops, lambda op: op.role == Role.COMPUTE or None)
        is_first = np.concatenate([c.is_first for its in counted.values() for c in its.values()])
        self._samples, self._gaps = len(is_first), int(np.sum(~is_first))
        self._sums = np.zeros((0, 5))  # Three times, and how often it ran: in all, and first.
        self._longest = np.zeros((0, 2))  # Its time, and the step.
        self._on_cpus = np.zeros(2)  # The time of the ops, and that in which any ran.

    def add(self, host: HostGrids) -> None:
        for grid in host.grids:
            if counted := host.counted.get(grid.device):
                self._add(grid, np.searchsorted(host.steps, counted.step), counted)

    def _add(self, grid: Grid, columns: Indices, steps: CountedSteps) -> None:
        if grid.device.startswith("/host:"):
            time = self._computing.regrouped(grid).exposed_ps.sum(axis=0)[columns]
            self._on_cpus += time @ (steps.compute_ps > 0), (time > 0) @ steps.compute_ps
        _, ops, self_ps, exposed = self._groups.regrouped(grid)
        self_ps, exposed = self_ps.take(columns, axis=1), exposed.take(columns, axis=1)
        self._sums = grown(self._sums, len(self._groups))
        self._longest = grown(self._longest, len(self._groups), -np.inf)
        ran, every = self_ps > 0, np.ones(len(columns))
        sums = exposed @ every, self_ps @ every, exposed @ ~steps.is_outlier, ran.sum(axis=1)
        self._sums[ops] += np.column_stack([*sums, ran[:, steps.is_first].sum(axis=1)])

        exposed[:, steps.is_outlier | steps.is_stall], exposed[~ran] = -1, -np.inf
        time, step = exposed.max(axis=1), steps.step[exposed.argmax(axis=1)]
        longest, its_step = self._longest[ops].T
        wins = (time > longest) | ((time == longest) & (step < its_step))
        self._longest[ops[wins]] = np.column_stack([time, step])[wins]

    @property
    def threads(self) -> float:
        """How many ops run side by side on a CPU, while any does."""
        ops_ps, busy_ps = self._on_cpus
        return max(float(ops_ps / busy_ps), 1) if busy_ps else 1

    def __iter__(self) -> Iterator[Total]:
        rows = zip(self._groups.members.items(), self._sums.tolist(), self._longest, strict=True)
        for ((module, name), ops), (*times, cells, firsts), (_, step) in rows:
            if cells:
                # An op between two steps counts with the second, so the first step alone lacks
                # it. Like the budget, the totals make up for that gap.
                scale = self._samples / cells if cells == self._gaps and not firsts else 1
                exposed, self_ms, usual = (time / PS_PER_MS * scale for time in times)
                yield Total(
                    module, name, min(op.role for op in ops), exposed, self_ms, usual, int(step)
                )
