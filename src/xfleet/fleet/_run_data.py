"""The stored rows of one run, as its analyses read them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from xfleet.fleet._counted import CREATE_COUNTED
from xfleet.fleet._names import profiles_of
from xfleet.store import Entry, Views, rows_by_entry
from xfleet.tables import Table

T = TypeVar("T")

_PROFILES_IN_A_BATCH = 256
_ROWS_IN_A_BATCH = 1_000_000


class RunData:
    """All that the tables of one run are built from. `load_runs` makes these."""

    def __init__(self, name: str, batch: "_Batch") -> None:
        self.name = name
        self.views = batch.views
        """They also have the other runs of its batch."""
        self.profiles = profiles_of(self.views.catalog, name)
        self._batch = batch
        self._rows: dict[str, list[dict[str, Any]]] = {}
        self._worked_out: dict[object, Any] = {}

    def once(self, work_out: Callable[["RunData"], T]) -> T:
        """For what several tables are built from."""
        if work_out not in self._worked_out:
            self._worked_out[work_out] = work_out(self)
        result: T = self._worked_out[work_out]
        return result

    def table(self, query: str) -> pa.Table:
        """Its part of the result of a query that has a column `run`, without that column.

        Besides the views, the query may read `counted`: the steps that verdicts may rest on.
        """
        rows = self._batch.result_of(query)
        return rows.filter(pc.equal(rows["run"], self.name)).drop_columns("run")

    def rows(self, query: str) -> list[dict[str, Any]]:
        if query not in self._rows:
            self._rows[query] = self.table(query).to_pylist()
        return [dict(row) for row in self._rows[query]]

    def rows_by_host(self, table: Table[Any], *columns: str) -> Iterator[tuple[str, pa.Table]]:
        """Stored rows, for a table that is too large to be held or joined whole."""
        for entry, rows in self._batch.rows_by_entry(table, columns):
            if entry.run == self.name:
                yield str(entry.host), rows


class _Batch:
    """Runs that share their queries, since for a small run nearly all the cost is in planning."""

    def __init__(self, views: Views, runs: Sequence[str]) -> None:
        self.views = views.of_runs(*runs)
        self._runs = runs
        self._results: dict[str, pa.Table] = {}
        self._stored: dict[object, list[tuple[Entry, pa.Table]]] = {}

    def rows_by_entry(
        self, table: Table[Any], columns: Sequence[str]
    ) -> Iterable[tuple[Entry, pa.Table]]:
        found = rows_by_entry(self.views.catalog, table, self._runs, columns)
        if len(self._runs) == 1:
            return found
        if (table, columns) not in self._stored:
            self._stored[table, columns] = list(found)
        return self._stored[table, columns]

    def result_of(self, query: str) -> pa.Table:
        for needed in [CREATE_COUNTED] * ("counted" in query) + [query]:
            if needed not in self._results:
                self._results[needed] = self.views.sql(needed)
        return self._results[query]


def load_runs(views: Views, names: Iterable[str]) -> Iterator[RunData]:
    for runs in _in_batches(views, names):
        batch = _Batch(views, runs)
        yield from (RunData(name, batch) for name in runs)


def _in_batches(views: Views, names: Iterable[str]) -> Iterator[list[str]]:
    runs: list[str] = []
    load = 0.0
    for name in names:
        profiles = profiles_of(views.catalog, name)
        rows = sum(sum((entry.rows or {}).values()) for entry in profiles)
        size = max(len(profiles) / _PROFILES_IN_A_BATCH, rows / _ROWS_IN_A_BATCH)
        if runs and load + size > 1:
            yield runs
            runs, load = [], 0
        runs.append(name)
        load += size
    if runs:
        yield runs
