"""The views of a folder, whose tables of runs are always up to date."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from xfleet.results._reading import Results
from xfleet.results._tables import RUN_TABLES, RUNS, all_tables
from xfleet.run import Run
from xfleet.store import Catalog, Views
from xfleet.tables import Table, conformed, repeated


class ResultViews(Views):
    """Where a run's stored rows are out of date, they show what `Results` works out instead."""

    def __init__(self, catalog: Catalog, runs: Collection[str] | None = None) -> None:
        super().__init__(catalog, all_tables(), runs)
        self._results: Results | None = None
        self._results_for: object = None  # The catalog's entries at that time.
        self._updated: set[Table[Run]] = set()

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        if self._results_for is not self.catalog.latest:
            self._results, self._results_for, self._updated = None, self.catalog.latest, set()
        needed = {each for table in self.named_in(query) for each in self.stored_in(table.view_sql)}
        for table in needed.intersection(RUN_TABLES) - self._updated:
            self._results = self._results or Results(self.catalog)
            self._update(table, self._results)
            self._updated.add(table)
        return super().sql(query, parameters)

    def _update(self, table: Table[Run], results: Results) -> None:
        runs = sorted(run for run in results.stale if self._runs is None or run in self._runs)
        if table is RUNS:  # A run's job depends on the others, so it is never stored.
            about = results.runs(results.names if self._runs is None else list(self._runs))
            rows = [row | {"run": run} for run, row in about.items()]
            self.substitute(table, {*runs, *about}, pa.Table.from_pylist(rows, table.stored_schema))
            return
        pieces = [
            conformed(rows.append_column("run", repeated(run, len(rows))), table.stored_schema)
            for run, rows in results.tables(table, runs).items()
        ]
        self.substitute(table, runs, pa.concat_tables([table.stored_schema.empty_table(), *pieces]))
