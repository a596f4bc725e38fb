"""A run's stored rows, host by host, as arrays."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.lockstep import Indices, members_of
from xfleet.measures import (
    HOST_OPS,
    KERNELS,
    POSSIBLE_WAITS,
    PROFILE_TABLES,
    STEP_OPS,
)
from xfleet.run._model import Worker
from xfleet.store import Catalog, InputEntry, rows_by_entry
from xfleet.tables import Table
from xfleet.xspace import Times, distinct_rows

_ROWS_IN_A_BATCH = 1_000_000
_CELLS_A_ROW = 10  # So many cells of `host_ops` take the memory of a row of another table.
_CELLS_OF_A_POSSIBLE_WAIT = 2000

Number = TypeVar("Number", np.int64, np.float64)
HostRows = tuple[InputEntry, pa.Table]
Profiles = Mapping[str, Sequence[InputEntry]]  # By run.


class Batch:
    """Small runs share a shard, so their rows are read together. A large run is alone in one."""

    def __init__(self, catalog: Catalog, profiles: Profiles) -> None:
        self.catalog, self.profiles = catalog, profiles
        self._held: dict[object, dict[str, list[HostRows]]] = {}

    def rows(
        self, run: str, table: Table[Any], columns: str, hosts: Collection[str] | None = None
    ) -> Iterator[HostRows]:
        """`columns` are names with spaces between them. A host's rows may come in two parts."""
        if hosts is not None or len(self.profiles) == 1:
            entries = [e for e in self.profiles[run] if hosts is None or e.host in hosts]
            return rows_by_entry(self.catalog, table, entries, columns.split())
        if (key := (table, columns)) not in self._held:
            entries = [entry for of_run in self.profiles.values() for entry in of_run]
            by_run = defaultdict(list)
            for entry, rows in rows_by_entry(self.catalog, table, entries, columns.split()):
                by_run[entry.run].append((entry, rows))
            self._held[key] = by_run
        return iter(self._held[key][run])


def in_batches(profiles: Profiles) -> Iterator[Profiles]:
    batch: dict[str, Sequence[InputEntry]] = {}
    load = 0
    for run, entries in profiles.items():
        size = sum(map(_rows_to_hold, entries))
        if batch and load + size > _ROWS_IN_A_BATCH:
            yield batch
            batch, load = {}, 0
        batch[run] = entries
        load += size
    if batch:
        yield batch


def _rows_to_hold(entry: InputEntry) -> int:
    if entry.rows is None:  # Format 1 did not say.
        return _ROWS_IN_A_BATCH
    held = (table for table in PROFILE_TABLES if table not in (STEP_OPS, KERNELS))
    cells = entry.rows.get(STEP_OPS.name, 0) if HOST_OPS.name in entry.rows else 0
    cells += _CELLS_OF_A_POSSIBLE_WAIT * entry.rows.get(POSSIBLE_WAITS.name, 0)
    return sum(entry.rows.get(table.name, 0) for table in held) + cells // _CELLS_A_ROW


class Labels:
    """Numbers the distinct values of some text columns, over any number of tables."""

    def __init__(self, columns: str, known: Iterable[tuple[Any, ...]] = ()) -> None:
        self._columns = columns.split()
        self._numbers = {value: number for number, value in enumerate(known)}
        self._last: tuple[pa.Table, Indices] | None = None

    @property
    def values(self) -> list[tuple[Any, ...]]:
        return list(self._numbers)

    def of(self, rows: pa.Table) -> Indices:
        rows = rows.select(self._columns)
        if not (self._last and rows.equals(self._last[0])):  # Hosts mostly have the same.
            values, which = distinct(rows, *self._columns)
            self._last = rows, np.array([*map(self.number, values)], np.intp)[which]
        return self._last[1].copy()

    def number(self, value: tuple[Any, ...]) -> int:
        return self._numbers.setdefault(value, len(self._numbers))


def distinct(rows: pa.Table, *names: str) -> tuple[list[tuple[Any, ...]], Indices]:
    """The distinct values of some text columns as they first come, and which each row has."""
    columns = [rows[name].combine_chunks() for name in names]
    codes = [column.indices.fill_null(-1).to_numpy() for column in columns]
    # Equal rows mostly follow one another, which saves sorting them all.
    is_new = np.ones(len(rows), bool)
    is_new[1:] = np.any([each[1:] != each[:-1] for each in codes], axis=0)
    starts = np.flatnonzero(is_new)
    first, which = distinct_rows(*(each[starts] for each in codes))
    # The codes depend on which other hosts share the row group, and the order must not.
    order = np.argsort(first)
    first, which = first[order], np.argsort(order)[which]
    texts = (column.take(starts[first]).dictionary_decode() for column in columns)
    values = zip(*(each.to_numpy(zero_copy_only=False) for each in texts), strict=True)
    return list(values), np.repeat(which, np.diff(starts, append=len(rows)))


def grouped(rows: pa.Table, *names: str) -> Iterator[tuple[tuple[Any, ...], Indices]]:
    """Each distinct value of some text columns, with the positions of its rows."""
    values, which = distinct(rows, *names)
    return zip(values, members_of(which), strict=True)


def integers(rows: pa.Table, name: str, if_null: int = 0) -> Times:
    values: Times = rows[name].fill_null(if_null).to_numpy()
    return values


def compact(values: NDArray[Number]) -> NDArray[Number]:
    """Not to be written to. A run may have a million steps, and many columns hold one value."""
    is_constant = values.size and values.min() == values.max()
    return np.broadcast_to(values.flat[0], values.shape) if is_constant else values


def worker_at(entry: InputEntry, plane: str) -> Worker:
    """A plane's name ends in `#2` where a file joins two captures of the same device."""
    return Worker(str(entry.host), re.sub(r"#\d+$", "", plane))
