"""Chooses the events of each host, and writes them side by side."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import IO, NamedTuple

from xfleet import UsageError, XfleetError
from xfleet.fleet._merge._alignment import Alignment
from xfleet.fleet._merge._sources import source_of
from xfleet.store import InputEntry
from xfleet.trace import (
    Format,
    Process,
    TraceOptions,
    convert_within,
    processes_of,
    side_by_side,
    windows_of_steps,
    write_trace,
)

_HOSTS_AT_ONCE = 2


class _Host(NamedTuple):
    processes: list[Process]
    events: int
    events_dropped: int
    note: str | None


def format_for(name: str) -> Format:
    """The one that the end of a file's name calls for."""
    if name.endswith(".pb.gz"):
        raise UsageError("a merged trace is *.pftrace, *.pftrace.gz, *.json, *.json.gz or *.pb")
    if name.removesuffix(".gz").endswith(
        (".pftrace", ".perfetto-trace", ".perfetto_trace", ".perfetto")
    ):
        return "perfetto"
    return "proto" if name.endswith(".pb") else "json"


class MergedTrace:
    def __init__(self, alignment: Alignment, options: TraceOptions) -> None:
        # It is for looking at, and older viewers drop events that partly overlap.
        self._alignment, self._options = alignment, replace(options, spread_overlaps=True)
        with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
            self._hosts = list(pool.map(self._convert, alignment.hosts, alignment.entries))
        self.events = sum(host.events for host in self._hosts)
        self.events_dropped = sum(host.events_dropped for host in self._hosts)
        self.notes = [host.note for host in self._hosts if host.note]
        """How it falls short of the profiles, apart from `events_dropped`."""
        if not self.events:
            none = f"{', '.join(alignment.hosts)} of {alignment.run} have no events in those steps"
            raise XfleetError(". ".join([none, *self.notes]))
        if unaligned := ", ".join(alignment.unaligned):
            self.notes.append(f"Not aligned, for lack of a wall clock: {unaligned}.")

    def write(self, file: IO[bytes], *, gzipped: bool, first_device: str | None = None) -> None:
        """Each host's processes begin with `first_device`, if it has one of that name."""

        def in_order(host: _Host) -> list[Process]:
            return sorted(host.processes, key=lambda process: process.plane.name != first_device)

        processes = side_by_side(
            (name, self._alignment.shifts_ps[name], in_order(host))
            for name, host in zip(self._alignment.hosts, self._hosts, strict=True)
        )
        metadata: dict[str, int | str] = {
            "events": self.events,
            "events_dropped": self.events_dropped,
        }
        if self._alignment.zero_ns:
            metadata["wall_clock_ns"] = str(self._alignment.zero_ns)
        write_trace(file, self._options.format, processes, metadata, gzipped)

    def _convert(self, host: str, entry: InputEntry) -> _Host:
        alignment, ranges = self._alignment, self._options.steps
        windows = list(alignment.windows_of(host, ranges))
        profile, note = source_of(alignment.folder, entry, windows)
        if not note and (own := alignment.in_own_numbers(host, ranges)):
            # The tables have the steps of its devices, and the host may be well ahead of those.
            windows += windows_of_steps(profile, own)
        traces = convert_within(profile, self._options, windows if ranges else None)
        processes = processes_of(traces, steps=alignment.steps_by_device(host))
        return _Host(processes, traces.events, traces.events_dropped, note)
