"""Analyses each run once, after its profiles are committed, and commits the results."""

from collections.abc import Sequence

from xfleet import StorageError, explain_bug, heap, store
from xfleet.results._tables import RUN_TABLES
from xfleet.run import Loader, profiles_by_run
from xfleet.store import Catalog, DamagedFileError, PendingCommit, Removal, RunEntry


def changed_runs(catalog: Catalog) -> list[str]:
    """The runs whose stored results are missing or out of date, or whose profiles are all gone."""
    keys = _cache_keys(catalog)
    stored = {e.run: None if e.lost else e.cache_key for e in catalog.current(RunEntry).values()}
    return sorted(run for run in keys | stored if run not in keys or stored.get(run) != keys[run])


def store_runs(catalog: Catalog, runs: Sequence[str]) -> None:
    """Commits the results of some runs. A bug in one costs only that run, until the next job."""
    heap.release()
    pending, loader = PendingCommit(catalog.folder), Loader(catalog, runs)
    cache_keys = _cache_keys(catalog)
    for name in runs:
        key = f"#run/{name}"
        sequence = store.next_sequence(catalog.latest.get(key))
        if name not in cache_keys:
            pending.add(Removal(key=key, sequence=sequence))
            continue
        entry = RunEntry(key=key, sequence=sequence, run=name, cache_key=cache_keys[name])
        try:
            run = loader.load(name)
            pending.add(entry, [(table, table.batches(run)) for table in RUN_TABLES])
        except (StorageError, DamagedFileError):
            raise
        except Exception as error:
            pending.add(entry.replace(cache_key="", failure=explain_bug(error, f"the run {name}")))
    if pending.entries:
        pending.finish()


def _cache_keys(catalog: Catalog) -> dict[str, str]:
    versions = [(table.name, table.version) for table in RUN_TABLES]
    rejected = profiles_by_run(catalog, rejected=True)  # A missing rank is a doubt.
    return {
        run: store.cache_key_of(profiles, versions, [e.host for e in rejected.get(run, [])])
        for run, profiles in profiles_by_run(catalog).items()
    }
