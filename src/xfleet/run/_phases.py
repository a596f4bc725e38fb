"""Serving ranks that run in lockstep share each step, though one may prefill while others decode.

Each host stored a step under its own phase. Here it gets one phase for all, or the ranks that wait
for a prefill would be compared only with each other, and their wait would pass for a transfer.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xfleet import thresholds
from xfleet.measures import MIXED, NO_REQUESTS, size_classes
from xfleet.run._rows import Batch, HostRows, integers
from xfleet.run._series import Series, join_numbers
from xfleet.tables import Table
from xfleet.xspace import Times


class SharedSteps(NamedTuple):
    """The steps of ranks in lockstep, by the run's numbers."""

    numbers: Times
    phases: list[str]
    sizes: Times  # On the rank with most tokens, which sets the pace.
    shifts: Mapping[str, int]  # By entry: from its host's numbers to the run's.

    def paced(self, series: Series) -> Series | None:
        """It with the shared numbers and sizes. None if its steps are not among these."""
        if not series.is_serving or (shift := self.shifts.get(series.entry.key)) is None:
            return None
        at = np.searchsorted(self.numbers, series.times["step"] + shift)
        return replace(series, shift=shift, shared_sizes=self.sizes[at])


def join_phases(serving: Sequence[Series]) -> None:
    """Gives each its `shift`. A host counts its steps through all phases."""
    whole = _whole_timelines(serving)
    join_numbers([*whole.values()])
    for series in serving:
        series.shift = whole[series.key[:2]].shift


def _whole_timelines(serving: Sequence[Series]) -> dict[tuple[str, str], Series]:
    on_plane = defaultdict(list)
    for series in serving:
        on_plane[series.key[:2]].append(series)

    def joined(phases: Sequence[Series]) -> Series:
        times = {name: np.concatenate([s.times[name] for s in phases]) for name in phases[0].times}
        order = np.argsort(times["start_ps"], kind="stable")
        every = np.ones(len(order), bool)
        times = {name: column[order] for name, column in times.items()}
        return replace(phases[0], times=times, is_complete=every, is_trusted=every)

    return {key: joined(phases) for key, phases in on_plane.items()}


def shared_steps(serving: Sequence[Series]) -> SharedSteps | None:
    """None unless ranks serve different requests, and yet take as long as each other over them."""
    if len({series.entry.key for series in serving}) < 2:
        return None
    names = sorted({str(series.step_name) for series in serving})
    phase = np.concatenate(
        [np.full(len(s.numbers), names.index(str(s.step_name))) for s in serving]
    )
    numbers, step = np.unique(np.concatenate([s.numbers for s in serving]), return_inverse=True)
    periods = np.concatenate([series.period_ps for series in serving])
    sizes = np.concatenate([series.own_sizes for series in serving])

    def ends(values: Times) -> Times:
        """For each step: the rows with the least value, and those with the greatest."""
        order, counts = np.lexsort((values, step)), np.bincount(step)
        return order[[np.cumsum(counts) - counts, np.cumsum(counts) - 1]]

    has_phase = np.zeros((len(numbers), len(names)), bool)
    has_phase[step, phase] = True
    fewest, most = ends(sizes[:, 1])
    if not (is_uneven := has_phase.sum(axis=1) > 1).any():
        is_uneven = size_classes(sizes[fewest, 1]) != size_classes(sizes[most, 1])
    shortest, longest = periods[ends(periods)][:, is_uneven]
    if 2 * (shortest > (1 - thresholds.LOCKSTEP_SPREAD) * longest).sum() <= is_uneven.sum():
        return None
    phases = [_phase_of({names[at] for at in np.flatnonzero(row)}) for row in has_phase]
    return SharedSteps(numbers, phases, sizes[most], {s.entry.key: s.shift for s in serving})


def _phase_of(of_ranks: set[str]) -> str:
    working = of_ranks - {NO_REQUESTS} or of_ranks
    return MIXED if len(working) > 1 else working.pop()


class InSharedPhases(Batch):
    """Gives the stored rows of a serving step the phase that its ranks share."""

    def __init__(self, batch: Batch, shared: SharedSteps, phases: Collection[str]) -> None:
        """`phases` are the names that the hosts gave their steps."""
        super().__init__(batch.catalog, batch.profiles)
        self._stored, self._shared, self._phases = batch, shared, pa.array(sorted(phases))

    def rows(
        self, run: str, table: Table[Any], columns: str, hosts: Collection[str] | None = None
    ) -> Iterator[HostRows]:
        is_by_step = {"step", "step_name"} <= set(columns.split())
        for entry, rows in self._stored.rows(run, table, columns, hosts):
            shift = self._shared.shifts.get(entry.key)
            yield entry, self._renamed(rows, shift) if is_by_step and shift is not None else rows

    def _renamed(self, rows: pa.Table, shift: int) -> pa.Table:
        numbers, own = self._shared.numbers, rows["step_name"].cast(pa.string())
        at = np.searchsorted(numbers, integers(rows, "step") + shift).clip(max=len(numbers) - 1)
        names = pc.if_else(pc.is_in(own, self._phases), pa.array(self._shared.phases).take(at), own)
        column = names.combine_chunks().dictionary_encode()
        return rows.set_column(rows.column_names.index("step_name"), "step_name", column)
