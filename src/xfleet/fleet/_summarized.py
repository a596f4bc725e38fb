"""Views whose tables of runs are always up to date."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from xfleet import XfleetError
from xfleet.fleet._by_run import changed_runs, unstored_rows
from xfleet.fleet._jobs import SPLIT_JOBS, split_job_rows
from xfleet.fleet._tables import RUN_TABLES, all_tables
from xfleet.store import Catalog, Views


class SummarizedViews(Views):
    """Works them out in memory if a job is still running, was killed, or came before them."""

    def __init__(
        self, catalog: Catalog, runs: Collection[str] | None = None, *, stored_only: bool = False
    ) -> None:
        """With `stored_only`, runs are as they were when they were last summarised."""
        super().__init__(catalog, all_tables(), runs)
        self._stored_only = stored_only
        # The entries for which the tables of runs, and the jobs, are up to date.
        self._summarized: object = None
        self._split: object = None

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        latest = self.catalog.latest
        views = " ".join(table.view or "" for table in self.named_in(query))
        named = {*self.named_in(f"{query} {views}")}
        if (
            self._summarized is not latest
            and {*RUN_TABLES, SPLIT_JOBS} & named
            and not self._stored_only
        ):
            runs = [r for r in changed_runs(self.catalog) if self._runs is None or r in self._runs]
            for table, rows in unstored_rows(self.catalog, runs).items():
                self.substitute(table, runs, rows)
            self._summarized = latest
        if self._split is not latest and SPLIT_JOBS in named:
            self._split = latest  # First, since working them out is a query too.
            try:
                rows = split_job_rows(self)
            except XfleetError:
                self._split = None
                raise
            self.substitute(SPLIT_JOBS, rows["run"].to_pylist(), rows)
        return super().sql(query, parameters)
