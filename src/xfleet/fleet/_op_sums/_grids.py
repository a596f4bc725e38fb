"""The rows of `all_step_ops` as matrices of ops by steps, one host at a time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.fleet._run_data import RunData
from xfleet.lockstep import Floats, Indices
from xfleet.measures import OTHER_STEP_OPS, STEP_OPS, Op
from xfleet.xspace import Mask, Times

K = TypeVar("K", bound=Hashable)

_COLUMNS = ["step_name", "device", *Op._fields, "step", "self_ps", "exposed_ps"]
# Rows of format 1 have no name for their kind of step.
_JOINS = """
    SELECT run, host, step_name, coalesce(step_name, main_kind, 'step') AS kind, shift
    FROM step_joins
"""
_COUNTED = """
    SELECT run, host, step_name, device, list(step) AS step, list(is_first) AS is_first,
           list(is_outlier) AS is_outlier, list(is_stall) AS is_stall,
           list(if(working_ps <= 1.05 * compute_ps, compute_ps, 0)) AS compute_ps
    FROM counted GROUP BY run, host, step_name, device
"""


class CountedSteps(NamedTuple):
    """Those of one worker that verdicts may rest on."""

    step: Times
    is_first: Mask
    is_outlier: Mask
    is_stall: Mask
    compute_ps: Times  # 0 if it also computed between the steps.


class Grid(NamedTuple):
    """Picoseconds on one device. An op did not run in a step where it has no self time."""

    device: str
    ops: Indices
    self_ps: Floats
    exposed_ps: Floats


class HostGrids(NamedTuple):
    host: str
    kind: str
    steps: Times  # The columns: those that count on any of its workers.
    grids: list[Grid]
    counted: dict[str, CountedSteps]  # By device.


class Grouping(Generic[K]):
    """Numbers the ops of a run by some key. Those with the key None are left out."""

    def __init__(self, ops: list[Op], key: Callable[[Op], K | None]) -> None:
        self.members: dict[K, list[Op]] = {}
        self._ops, self._key = ops, key
        self._numbers = defaultdict[K, int](count().__next__)
        self._of_op: Indices = np.empty(0, np.intp)

    def __len__(self) -> int:
        return len(self.members)

    def regrouped(self, grid: Grid) -> Grid:
        """With a row for each group."""
        if new := self._ops[len(self._of_op) :]:
            self._of_op = np.append(self._of_op, [*map(self._add, new)])
        kept = np.flatnonzero((group := self._of_op[grid.ops]) >= 0)
        groups, row = np.unique(group[kept], return_inverse=True)
        if len(groups) == len(kept):
            return Grid(grid.device, group[kept], grid.self_ps[kept], grid.exposed_ps[kept])
        sums = np.zeros((2, len(groups), grid.self_ps.shape[1]))
        for total, times in zip(sums, (grid.self_ps, grid.exposed_ps), strict=True):
            np.add.at(total, row, times[kept])
        return Grid(grid.device, groups, *sums)

    def _add(self, op: Op) -> int:
        if (key := self._key(op)) is None:
            return -1
        self.members.setdefault(key, []).append(op)
        return self._numbers[key]


class Grids:
    def __init__(self, run: RunData) -> None:
        self.ops: list[Op] = []
        """It grows as hosts are read. The rows of a grid are indices of it."""
        self._run = run
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._last: tuple[pa.Table, Indices] | None = None
        self._joins = {(row["host"], row["step_name"]): row for row in run.rows(_JOINS)}
        self.counted: dict[str, dict[str, dict[str, CountedSteps]]] = defaultdict(dict)
        """By kind of step, host and device."""
        for row in run.table(_COUNTED).to_pylist():
            order = np.argsort(row["step"])
            steps = CountedSteps._make(np.array(row[name])[order] for name in CountedSteps._fields)
            self.counted[row["step_name"]].setdefault(row["host"], {})[row["device"]] = steps

    def __iter__(self) -> Iterator[HostGrids]:
        for table in (STEP_OPS, OTHER_STEP_OPS):
            for host, rows in self._run.rows_by_host(table, *_COLUMNS):
                for name, its_rows in _apart(rows, "step_name"):
                    join = self._joins.get((host, name))
                    if join and (counted := self.counted[join["kind"]].get(host)):
                        steps = np.unique(np.concatenate([c.step for c in counted.values()]))
                        grids = [
                            self._grid(str(device), some, steps - join["shift"])
                            for device, some in _apart(its_rows, "device")
                        ]
                        yield HostGrids(host, join["kind"], steps, grids, counted)

    def _grid(self, device: str, rows: pa.Table, steps: Times) -> Grid:
        """The rows come op by op, so only the first of each needs to be named."""
        starts = _changes(rows, *Op._fields)
        ops, row = np.unique(
            self._numbered(rows.select(Op._fields).take(starts)), return_inverse=True
        )
        step = rows["step"].to_numpy()
        column = np.searchsorted(steps, step).clip(max=len(steps) - 1)
        cell = np.repeat(row * len(steps), np.diff(starts, append=len(rows))) + column
        cell[steps[column] != step] = size = len(ops) * len(steps)

        def matrix(name: str) -> Floats:
            cells = np.bincount(cell, rows[name].to_numpy(), size + 1)
            return np.asarray(cells[:size], np.float64).reshape(len(ops), len(steps))

        return Grid(device, ops, matrix("self_ps"), matrix("exposed_ps"))

    def _numbered(self, ops: pa.Table) -> Indices:
        """Most devices have just the ops of the one before."""
        ops = pa.table([column.cast(pa.string()) for column in ops.columns], ops.column_names)
        if not (self._last and self._last[0].equals(ops)):
            fields = list(zip(*ops.to_pydict().values(), strict=True))
            for op in fields:
                if self._numbers.setdefault(op, len(self.ops)) == len(self.ops):
                    self.ops.append(Op(*op))
            self._last = ops, np.array([self._numbers[op] for op in fields], np.intp)
        return self._last[1]


def grown(sums: Floats, rows: int, fill: float = 0) -> Floats:
    """With at least so many rows."""
    if rows <= len(sums):
        return sums
    return np.concatenate([sums, np.full((rows - len(sums), *sums.shape[1:]), fill)])


def _apart(rows: pa.Table, name: str) -> Iterator[tuple[str | None, pa.Table]]:
    """The rows that have each value of a label."""
    starts = _changes(rows, name)
    values = rows[name].take(starts).to_pylist()
    if len(set(values)) == len(values):
        sizes = np.diff(starts, append=len(rows))
        return zip(values, map(rows.slice, starts, sizes), strict=True)
    codes, one_of = _codes(rows, name), dict(zip(values, starts, strict=True))
    return ((value, rows.filter(codes == codes[at])) for value, at in one_of.items())


def _changes(rows: pa.Table, *names: str) -> Indices:
    """The first row, and those that differ from the one before in some label."""
    differs = np.zeros(len(rows), bool)
    differs[0] = True
    for name in names:
        codes = _codes(rows, name)
        differs[1:] |= codes[1:] != codes[:-1]
    return np.flatnonzero(differs)


def _codes(rows: pa.Table, name: str) -> NDArray[np.int32]:
    codes: NDArray[np.int32] = rows[name].chunk(0).indices.fill_null(-1).to_numpy()
    return codes
