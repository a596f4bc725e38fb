"""Writes what was made of one worker's inputs to the output folder, as commits."""

import time
from functools import partial
from typing import NamedTuple

from xfleet import UsageError
from xfleet.inputs._input import tables_of
from xfleet.inputs._steps import LoadedInput, batches_of, is_worse_than_earlier, rejected
from xfleet.measures import Measures
from xfleet.nodes import NODES, Sightings
from xfleet.store import (
    Folder,
    InputEntry,
    PendingCommit,
    Stamp,
    module_name,
    trace_name,
    trace_stamp,
)
from xfleet.trace import why_refused

# Bounds the work that a crash loses, and paces the progress bar.
_COMMIT_SECONDS = 3


class Committed(NamedTuple):
    paths: list[str]
    hashes: list[tuple[str, str]]  # The kind of input, and a module or node that it had.


class Bundle:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._stored_modules: set[str] = set()
        self._begin()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._began > _COMMIT_SECONDS

    def add(self, loaded: LoadedInput) -> InputEntry:
        """Writes its traces and modules, and keeps its rows for the commit. Returns its entry."""
        if loaded._work.output != self._folder.root:
            raise UsageError(f"{loaded.path} was not matched by the job that is to commit it")
        entry, earlier = loaded._entry, loaded._work.earlier
        if is_worse_than_earlier(loaded):
            return entry
        try:
            entry = entry.replace(files=self._write_traces(loaded))
            self._store_modules(loaded)
            if entry.status == "rejected":
                self._pending.add(entry)
            elif isinstance(nodes := loaded._source, Sightings):  # Thousands of small files.
                count = len(nodes.occurrences)
                self._pending.add_unbuilt(entry.replace(versions={}), NODES, nodes, count)
            else:  # It gets the versions of just those tables that are built.
                tables = tables_of(entry) if loaded._source is not None else []
                rows = [(table, batches_of(loaded, table)) for table in tables]
                self._pending.add(entry.replace(versions={}), rows)
        except Exception as error:
            self._folder.delete(entry.files.keys() - (earlier.files.keys() if earlier else set()))
            entry = (failed := rejected(loaded, error))._entry
            if not is_worse_than_earlier(failed):
                self._pending.add(entry)
        return entry

    def commit(self) -> list[str]:
        """Returns the keys of the inputs."""
        entries = self._pending.entries
        if entries:
            self._pending.finish()
        self._begin()
        return [entry.key for entry in entries]

    def _begin(self) -> None:
        self._pending = PendingCommit(self._folder)
        self._began = time.monotonic()

    def _write_traces(self, loaded: LoadedInput) -> dict[str, Stamp]:
        if not ((traces := loaded.traces) and (options := loaded._work.settings.traces)):
            return {}
        named = partial(trace_name, f"{loaded.run}/{loaded.host}", options.format)
        writers = {
            named(part if options.trim == "split" else None): partial(traces.write, part=part)
            for part in range(traces.parts)
        }
        if loaded._stalls and not why_refused(loaded._stalls):
            writers[named("stalls")] = partial(loaded._stalls.write)
        threads = loaded._work.threads
        return {
            name: trace_stamp(name, self._folder.write(name, partial(write, threads=threads)))
            for name, write in writers.items()
        }

    def _store_modules(self, loaded: LoadedInput) -> None:
        """Straight from the worker, under a name made of the content: no bytes are shuffled."""
        for module in loaded._source.modules if isinstance(loaded._source, Measures) else ():
            if (name := module_name(module.sha256)) not in self._stored_modules:
                self._folder.write_once(name, module.data)
            self._stored_modules.add(name)


def hashes_in(loaded: LoadedInput) -> set[tuple[str, str]]:
    """Those of its modules or its nodes, each with the kind of input."""
    source, kind = loaded._source, loaded._entry.kind
    if isinstance(source, Measures):
        return {(kind, module.sha256) for module in source.modules}
    return {(kind, each) for each, *_ in source.descriptions} if source else set()
