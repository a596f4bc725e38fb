"""Reads the results of runs back, as the records that the analyses returned, or as views."""

import difflib
import json
import math
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from xfleet import XfleetError, analysis
from xfleet.analysis import (
    BudgetPart,
    Finding,
    OpTimes,
    Overview,
    Pair,
    PastRun,
    Replayable,
    Summary,
)
from xfleet.inputs import LATEST
from xfleet.results import _tables as tables
from xfleet.results._stage import changed_runs
from xfleet.run import Loader, Run, profiles_by_run
from xfleet.store import Catalog, RunEntry, Views, rows_by_entry, with_details
from xfleet.tables import Table, by_column, conformed, repeated, unpacked
from xfleet.words import first_of

Row = dict[str, Any]

_RUNS_NAMED = 10


class Results:
    """Those of a folder at one moment, for one thread.

    A run that has none yet is analysed in memory, as while its job is running, or if an earlier
    release stored it. With `stored_only`, it has those that it was last given, or none.
    """

    def __init__(self, catalog: Catalog, *, stored_only: bool = False) -> None:
        self.catalog = with_details(catalog)
        self.profiles = profiles_by_run(self.catalog)
        self._stored_only = stored_only
        self._entries = {entry.run: entry for entry in self.catalog.current(RunEntry).values()}
        self._in_memory: dict[tuple[str, Table[Run]], pa.Table] = {}

    @cached_property
    def stale(self) -> frozenset[str]:
        return frozenset(() if self._stored_only else changed_runs(self.catalog))

    @property
    def failures(self) -> dict[str, str]:
        """Why the last job could not analyse some runs."""
        return {run: entry.failure for run, entry in self._entries.items() if entry.failure}

    @cached_property
    def names(self) -> list[str]:
        """The runs that have profiles, oldest first. Those with no wall clock come last."""
        return sorted(self.profiles, key=lambda run: (self._clock_of(run) or math.inf, run))

    def _clock_of(self, run: str) -> int:
        return min(filter(None, (entry.wall_clock_ns for entry in self.profiles[run])), default=0)

    def resolve(self, wanted: str) -> str:
        """The run of that name, else the only one that starts so, else the one in that folder.

        `latest` is the newest in a folder of that name, or if there is none, of all.
        """
        if wanted != LATEST and wanted in self.profiles:
            return wanted
        in_folder = [
            run
            for run, entries in self.profiles.items()
            if any(_folder_of(entry.key).endswith(f"/{wanted}") for entry in entries)
        ]
        if wanted == LATEST and self.profiles:
            if LATEST in in_folder:
                return LATEST  # Jobs give that name to the newest there.
            return max(in_folder or self.profiles, key=lambda run: (self._clock_of(run), run))
        matches = [run for run in self.names if wanted and run.startswith(wanted)]
        if len(found := matches or in_folder) == 1:
            return found[0]
        if matches:
            first = ", ".join(first_of(matches, _RUNS_NAMED))
            raise XfleetError(f"{len(matches):,} runs start with {wanted}: {first}")
        closest = difflib.get_close_matches(wanted, self.names, len(self.names) + 1, cutoff=0)
        known = ", ".join(first_of(closest, _RUNS_NAMED)) or "none"
        raise XfleetError(f"there is no run {wanted}; there are: {known}")

    def tables(self, table: Table[Run], runs: Iterable[str], *columns: str) -> dict[str, pa.Table]:
        """The rows of each run that has any, with some of the table's columns, or all."""
        runs = [run for run in runs if run in self.profiles]
        names = [*(columns or table.own_schema.names)]
        self._analyse(stale := [run for run in runs if run in self.stale], table)
        entries = (self._entries.get(run) for run in runs if run not in self.stale)
        current = [e for e in entries if e and e.versions.get(table.name) == table.version]
        found = {e.run: rows for e, rows in rows_by_entry(self.catalog, table, current, names)}
        found |= {run: self._in_memory[run, table].select(names) for run in stale}
        return {run: found[run] for run in runs if run in found and len(found[run])}

    def rows(self, table: Table[Run], runs: Iterable[str]) -> dict[str, list[Row]]:
        """With every column, and with a list for any run."""
        found = self.tables(table, runs).items()
        return defaultdict(list, {run: rows.to_pylist() for run, rows in found})

    def _analyse(self, runs: Sequence[str], needed: Table[Run]) -> None:
        if not (runs := [run for run in runs if (run, needed) not in self._in_memory]):
            return
        loader = Loader(self.catalog, runs)
        for name in runs:
            if needed is tables.STEP_JOINS:  # A query of steps need not wait for every analysis.
                joins = by_column(loader.step_joins(name), tables.STEP_JOINS.columns)
                self._in_memory[name, needed] = pa.table(joins, tables.STEP_JOINS.own_schema)
                continue
            run = loader.load(name)
            for table in tables.RUN_TABLES:
                rows = pa.Table.from_batches(table.batches(run), table.own_schema)
                self._in_memory[name, table] = rows

    def history(self, runs: Iterable[str]) -> list[PastRun]:
        """Oldest first. A run's job depends on the others that are given."""
        return analysis.history(self._records("past", PastRun, runs).values())

    def runs(self, history: Sequence[PastRun]) -> dict[str, Row]:
        """Their rows of the view `runs`."""
        rows = self.rows(tables.RUNS, [past.run for past in history])
        return {past.run: rows[past.run][0] | {"job": past.job} for past in history}

    def findings(self, runs: Iterable[str]) -> dict[str, list[Finding]]:
        found = defaultdict(list)
        for run, rows in self.rows(tables.FINDINGS, runs).items():
            for row in rows:
                evidence = json.loads(row.pop("evidence"))
                found[run].append(Finding(**row, evidence=evidence, run=run))
        return found

    def budgets(self, runs: Iterable[str]) -> dict[str, list[BudgetPart]]:
        found = self.rows(tables.BUDGETS, runs).items()
        return defaultdict(list, {run: [BudgetPart(**row) for row in rows] for run, rows in found})

    def summaries(self, runs: Iterable[str]) -> dict[str, Summary]:
        return self._records("summary", Summary, runs)

    def overviews(self, runs: Iterable[str]) -> dict[str, Overview]:
        return self._records("overview", Overview, runs)

    def replayable(self, run: str) -> Replayable | None:
        rows = self.tables(tables.RUN_GRAPHS, [run]).get(run)
        return unpacked(Replayable, rows["replayable"][0]) if rows else None

    def op_times(self, pair: Pair) -> tuple[OpTimes, OpTimes]:
        """Behind the two sides of a verdict."""
        sides, by_kind = (pair.before, pair.after), dict[str, dict[str, OpTimes]]
        by_run = self._records("op_times", by_kind, [side.run for side in sides])
        before, after = (by_run[side.run][side.name] for side in sides)
        return analysis.times_behind(pair, before, after)

    def cause_of_change(self, baseline: str, run: str, step: str, is_slower: bool) -> str | None:
        summaries = self.summaries([baseline, run])
        pair = analysis.step_changes(summaries[baseline], summaries[run], step=step)[0]
        return analysis.cause_of_change(pair, *self.op_times(pair), is_slower)

    def any_op_times(self, run: str) -> OpTimes:
        """Of its main kind of step, or else of its whole capture."""
        by_kind = self._records("op_times", dict[str, dict[str, OpTimes]], [run])[run]
        found = (times["typical"] for times in by_kind.values() if "typical" in times)
        return next(found, OpTimes([], [], 1))

    def _records(self, column: str, kind: Any, runs: Iterable[str]) -> dict[str, Any]:
        decoder = msgspec.msgpack.Decoder(kind, dec_hook=lambda _, values: np.array(values))
        found = self.tables(tables.SUMMARIES, runs, column).items()
        return {run: decoder.decode(rows[column][0].as_buffer()) for run, rows in found}


def _folder_of(path: str) -> str:
    return posixpath.dirname(path).removesuffix("/plugins/profile")


class ResultViews(Views):
    """The views of a folder. For a run whose stored rows are stale, they show its `Results`."""

    def __init__(self, catalog: Catalog, runs: Collection[str] | None = None) -> None:
        super().__init__(catalog, tables.all_tables(), runs)
        self._results: Results | None = None
        self._results_for: object = None  # The catalog's entries at that time.
        self._updated: set[Table[Run]] = set()

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        if self._results_for is not self.catalog.latest:
            self._results, self._results_for, self._updated = None, self.catalog.latest, set()
        needed = {each for table in self.named_in(query) for each in self.stored_in(table.view_sql)}
        for table in needed.intersection(tables.RUN_TABLES) - self._updated:
            self._results = self._results or Results(self.catalog)
            self._update(table, self._results)
            self._updated.add(table)
        return super().sql(query, parameters)

    def _update(self, table: Table[Run], results: Results) -> None:
        runs = sorted(run for run in results.stale if self._runs is None or run in self._runs)
        if table is tables.RUNS:  # A run's job depends on the others, so it is never stored.
            wanted = results.names if self._runs is None else self._runs
            about = results.runs(results.history(wanted))
            rows = [row | {"run": run} for run, row in about.items()]
            self.substitute(table, {*runs, *about}, pa.Table.from_pylist(rows, table.stored_schema))
            return
        pieces = [
            conformed(rows.append_column("run", repeated(run, len(rows))), table.stored_schema)
            for run, rows in results.tables(table, runs).items()
        ]
        self.substitute(table, runs, pa.concat_tables([table.stored_schema.empty_table(), *pieces]))
