"""Views whose tables of runs are always up to date."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from xfleet.fleet._by_run import changed_runs, unstored_rows
from xfleet.fleet._tables import RUN_TABLES, all_tables
from xfleet.store import Catalog, Views


class SummarizedViews(Views):
    """Works them out in memory if a job is still running, was killed, or came before them."""

    def __init__(self, catalog: Catalog, runs: Collection[str] | None = None) -> None:
        super().__init__(catalog, all_tables(), runs)
        self._summarized: object = None  # The entries for which they are up to date.

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        latest = self.catalog.latest
        views = " ".join(table.view or "" for table in self.named_in(query))
        if self._summarized is not latest and {*RUN_TABLES} & {*self.named_in(f"{query} {views}")}:
            runs = [r for r in changed_runs(self.catalog) if self._runs is None or r in self._runs]
            for table, rows in unstored_rows(self.catalog, runs).items():
                self.substitute(table, runs, rows)
            self._summarized = latest
        return super().sql(query, parameters)
