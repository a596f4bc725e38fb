"""The stage by run: works out the tables of each run once, after its profiles are committed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from xfleet import StorageError, explain_bug
from xfleet.fleet._explain import FINDINGS
from xfleet.fleet._names import is_read_profile, profiles_of
from xfleet.fleet._run_data import load_runs
from xfleet.fleet._tables import RUN_TABLES, all_tables
from xfleet.store import (
    Catalog,
    DamagedFileError,
    InputEntry,
    PendingCommit,
    Removal,
    RunEntry,
    Views,
    basis_of,
    columns_of,
    next_sequence,
    read_shard,
)
from xfleet.tables import Table, conformed


def changed_runs(catalog: Catalog) -> list[str]:
    """Those whose stored tables are missing or old, and those that have no profiles any more."""
    profiles: dict[str, list[InputEntry]] = defaultdict(list)
    for entry in filter(is_read_profile, catalog.current(InputEntry).values()):
        profiles[entry.run].append(entry)
    stored = {e.run: None if e.lost else e.basis for e in catalog.current(RunEntry).values()}
    return sorted(
        run for run in {*profiles, *stored} if stored.get(run) != _basis(profiles.get(run, []))
    )


def store_runs(catalog: Catalog, runs: Iterable[str]) -> None:
    """Commits the tables of some runs. A bug in one costs only that run, until the next job."""
    views, pending = Views(catalog, all_tables()), PendingCommit(catalog.folder)
    for data in load_runs(views, runs):
        run = data.name
        key = f"#run/{run}"
        sequence = next_sequence(catalog.latest.get(key))
        if not data.profiles:
            pending.add(Removal(key=key, sequence=sequence))
            continue
        entry = RunEntry(key=key, sequence=sequence, run=run, basis=_basis(data.profiles))
        try:
            pending.add(entry, [(table, table.batches(data)) for table in RUN_TABLES])
        except (StorageError, DamagedFileError):
            raise
        except Exception as error:
            pending.add(entry.replace(basis="", failure=explain_bug(error, f"the run {run}")))
    if pending.entries:
        pending.finish()


def unstored_rows(catalog: Catalog, runs: Sequence[str]) -> dict[Table[Any], pa.Table]:
    """What `store_runs` would commit."""
    parts = {table: [table.stored_schema.empty_table()] for table in RUN_TABLES}
    views = Views(catalog, all_tables())
    for data in load_runs(views, (run for run in runs if profiles_of(catalog, run))):
        for table, some in parts.items():
            for rows in map(pa.table, table.batches(data)):
                rows = rows.append_column("run", pa.repeat(data.name, len(rows)))
                some.append(conformed(rows, table.stored_schema))
    return {table: pa.concat_tables(some) for table, some in parts.items()}


def top_findings(catalog: Catalog, runs: Sequence[str]) -> list[tuple[str, str]]:
    """The costliest two of each of some runs, as stored, with the name of the run."""
    found = []
    for shard in catalog.shards(FINDINGS.name, runs):
        for rows in read_shard(catalog.folder, shard, columns_of(FINDINGS, "run", "rank", "text")):
            found += [row for row in rows.to_pylist() if row["run"] in runs and row["rank"] <= 2]
    found.sort(key=lambda row: (runs.index(row["run"]), row["rank"]))
    return [(row["run"], row["text"]) for row in found]


def _basis(profiles: Sequence[InputEntry]) -> str:
    return basis_of(profiles, [(table.name, table.version) for table in RUN_TABLES])
