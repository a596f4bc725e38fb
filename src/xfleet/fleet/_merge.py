"""One trace of several hosts, on one clock."""

from collections.abc import Sequence
from dataclasses import replace
from typing import IO, Any

import numpy as np

from xfleet._errors import BadInputError, UsageError, XfleetError
from xfleet._ingest.contents import read_profile
from xfleet._store.storage import Storage
from xfleet.fleet._step_times import check_run, lateness, load_step_times
from xfleet.fleet._stragglers import find_late
from xfleet.fleet._views import Fleet
from xfleet.trace import TraceOptions, convert_profile
from xfleet.trace._gzip import write_gzip
from xfleet.trace._processes import Process
from xfleet.trace._write import json_pieces, write_proto
from xfleet.xspace import Profile
from xfleet.xspace._clock import MAX_PS


class MergedTrace:
    """Made from the profiles themselves, since a stored trace may be trimmed."""

    def __init__(
        self, fleet: Fleet, storage: Storage, run: str, hosts: Sequence[str], options: TraceOptions
    ) -> None:
        check_run(fleet, run)
        self.hosts = list(dict.fromkeys(hosts or _slowest_and_median(fleet, run)))
        self._traces = [
            convert_profile(_read(fleet, storage, run, host), options) for host in self.hosts
        ]
        self.events_dropped = sum(traces.events_dropped for traces in self._traces)
        self.events = sum(traces.events for traces in self._traces)
        if not self.events:
            raise XfleetError(f"{', '.join(self.hosts)} of {run} have no events in those steps")

        clocks = [traces._profile.wall_clock_ns for traces in self._traces]
        self.unaligned = [host for host, ns in zip(self.hosts, clocks, strict=True) if ns is None]
        self._zero_ns = min(filter(None, clocks), default=0)
        self._shifts_ps = [((ns or self._zero_ns) - self._zero_ns) * 1000 for ns in clocks]
        if max(self._shifts_ps) > MAX_PS:
            raise XfleetError(f"the clocks of {', '.join(self.hosts)} are more than 53 days apart")

    def write(self, file: IO[bytes], name: str) -> None:
        """In the format that the end of the file's name calls for."""
        processes: list[Process] = []
        for host, traces, shift in zip(self.hosts, self._traces, self._shifts_ps, strict=True):
            for process in traces._processes_of(0):
                number, title = len(processes) + 1, f"{host} {process.name}"
                processes.append(replace(process, id=number, name=title, shift_ps=shift))
        metadata: dict[str, Any] = {"events": self.events, "events_dropped": self.events_dropped}
        if self._zero_ns:
            metadata["wall_clock_ns"] = str(self._zero_ns)
        if name.endswith(".pb.gz"):
            raise UsageError("a merged trace is *.json.gz, *.json or *.pb")
        if name.endswith(".pb"):
            write_proto(file, processes, metadata)
        elif name.endswith(".gz"):
            write_gzip(file, json_pieces(processes, metadata), threads=1)
        else:
            file.writelines(block for piece in json_pieces(processes, metadata) for block in piece)


def _slowest_and_median(fleet: Fleet, run: str) -> list[str]:
    times = load_step_times(fleet, run)
    if not times.hosts:
        rows = fleet._rows(
            "SELECT host FROM files WHERE run = $run AND events > 0 ORDER BY host LIMIT 2", run=run
        )
        return [row["host"] for row in rows]
    late, usual = find_late(times), np.nanmean(lateness(times)[0], axis=1)
    cost = {
        host: (late[host].cost_ms if host in late else 0, lag)
        for host, lag in zip(times.hosts, usual, strict=True)
    }
    slowest_first = sorted(times.hosts, key=cost.__getitem__, reverse=True)
    return [slowest_first[0], slowest_first[len(slowest_first) // 2]]


def _read(fleet: Fleet, storage: Storage, run: str, host: str) -> Profile:
    entries = fleet._catalog.current.values()
    entry = next((entry for entry in entries if (entry.run, entry.host) == (run, host)), None)
    if entry is None:
        raise XfleetError(f"{run} has no host {host}")
    if (file := storage.stat(entry.path)) is None:
        raise XfleetError(f"merging needs the profile of {host}, and {entry.path} is gone")
    try:
        return read_profile(storage, file.path, file.size)
    except BadInputError as error:
        raise XfleetError(f"cannot merge {entry.path}: {error}") from None
