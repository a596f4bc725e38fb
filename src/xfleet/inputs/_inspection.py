"""Looks at the traces and modules in a folder: which are missing, and which are not ours."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from xfleet.inputs._input import Input
from xfleet.measures import MODULES
from xfleet.store import (
    TRACE_NAME,
    Catalog,
    DamagedFileError,
    InputEntry,
    Ownership,
    columns_of,
    module_name,
    obstacles,
    read_shard,
    trace_name,
    traces_of,
)


class Inspection:
    """Each listing is made once, and only if it is needed."""

    def __init__(self, catalog: Catalog, runs: Collection[str]) -> None:
        self._catalog, self._folder, self._runs = catalog, catalog.folder, runs

    def lacks_files(self, entry: InputEntry) -> bool:
        """A job that was killed before it committed may also have replaced a trace with another."""
        has_traces = all(self._traces.get(name) == s.size for name, s in entry.files.items())
        return not has_traces or (bool(entry.host) and entry.key in self._lacking_modules)

    def clashes(self, work: Input) -> list[str]:
        """What of the user's is in the way of an input's traces."""
        entry, options = work.entry, work.settings.traces
        if not (options and entry.host) or entry.reason:
            return []
        stem = f"{entry.run}/{entry.host}"
        whole = trace_name(stem, options.format, None)
        if options.trim == "split":
            first = trace_name(stem, options.format, 0)
            names = [first, *(n for n in self._parts[stem] if n[-3:] == whole[-3:])]
        else:
            names = [whole, trace_name(stem, options.format, "stalls")]
        sizes = {name: self._traces[name] for name in names if name in self._traces}
        return [*self._ownership.foreign(sizes), *obstacles(self._folder, names[:1])]

    @cached_property
    def _ownership(self) -> Ownership:
        return Ownership(self._catalog)

    @cached_property
    def _traces(self) -> dict[str, int]:
        return {name: file.size for name, file in traces_of(self._folder, self._runs).items()}

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        parts = defaultdict(list)
        for name in self._traces:
            if (trace := TRACE_NAME.fullmatch(name)) and trace[2]:
                parts[trace[1]].append(name)
        return parts

    @cached_property
    def _lacking_modules(self) -> set[str]:
        sizes = {name: file.size for name, file in self._folder.files("hlo").items()}
        keys: set[str] = set()
        for shard in self._catalog.shards(MODULES.name, self._runs):
            modules = self._catalog.commits[shard.commit_id].modules
            if lacking := {sha for sha, n in modules.items() if sizes.get(module_name(sha)) != n}:
                with suppress(DamagedFileError):  # The repair reads its inputs again.
                    schema = columns_of(MODULES, "path", "sha256")
                    for rows in read_shard(self._folder, shard, schema):
                        keys |= {r["path"] for r in rows.to_pylist() if r["sha256"] in lacking}
        return keys
