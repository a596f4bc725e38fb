"""Chooses the events of each host, and writes them side by side."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import IO, NamedTuple

from xfleet import BadInputError, UsageError, XfleetError
from xfleet.inputs import decode_settings
from xfleet.merge._alignment import Alignment
from xfleet.readers import ProfileFile
from xfleet.store import TRACE_NAME, Folder, InputEntry
from xfleet.trace import (
    Format,
    Process,
    TraceOptions,
    Window,
    convert_within,
    processes_of,
    read_traces,
    side_by_side,
    windows_of_steps,
    write_trace,
)
from xfleet.words import counted
from xfleet.xspace import Profile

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
        profile, note = _source_of(alignment.folder, entry, windows)
        if not note and (own := alignment.in_own_numbers(host, ranges)):
            # The tables have the steps of its devices, and the host may be well ahead of those.
            windows += windows_of_steps(profile, own)
        traces = convert_within(profile, self._options, windows if ranges else None)
        processes = processes_of(traces, steps=alignment.steps_by_device(host))
        return _Host(processes, traces.events, traces.events_dropped, note)


class _Source(NamedTuple):
    profile: Profile
    note: str | None = None
    """If it is from stored traces: that, and what they lack."""


def _source_of(folder: Folder, entry: InputEntry, windows: Sequence[Window]) -> _Source:
    """A host's profile, or else its stored traces.

    It has at least the events in those windows, or with none, all.
    """
    if profile := _unchanged_profile(folder, entry):
        return _Source(profile)
    gone = f"profile of {entry.host} has changed or cannot be read at {entry.path}"
    names = [n for n in entry.files if TRACE_NAME.fullmatch(n) and n != entry.stalls_file]
    files = [folder.file_inside(name) for name in names]
    stalls = folder.file_inside(entry.stalls_file) if entry.stalls_file else None
    if not files or None in files:
        raise XfleetError(f"the {gone}, and the folder has no trace of it")
    try:
        profile = read_traces(folder.storage, [file for file in files if file], windows, stalls)
    except BadInputError as error:
        raise XfleetError(f"the {gone}, and {error}") from None
    return _Source(profile, f"The {gone}, so this is its stored trace, {_what_it_lacks(entry)}.")


def _unchanged_profile(folder: Folder, entry: InputEntry) -> Profile | None:
    """A colleague may have no right to its bucket, or another file at its path."""
    with suppress(XfleetError, OSError):
        if found := folder.storage.stat(entry.path):
            profile = (file := ProfileFile(folder.storage, entry.path, found.size)).read()
            if file.digest == entry.digest if entry.digest else found.size == entry.size:
                return profile
    return None


def _what_it_lacks(entry: InputEntry) -> str:
    options, whole = decode_settings(entry.settings).traces or TraceOptions(), TraceOptions()
    flags = {"planes": "--planes", "window_ps": "--time_window", "steps": "--steps"}
    cuts = [
        f"by {flag}" for key, flag in flags.items() if getattr(options, key) != getattr(whole, key)
    ]
    if entry.events_dropped:
        since = (entry.dropped_from_ps or 0) / 1e9
        which = "the shortest" if options.trim == "longest" else f"from {since:,.3f} ms on"
        cuts.append(f"by {counted(entry.events_dropped, 'event')}, {which}")
        cuts[-1] += ", except in its stalled steps" if entry.stalls_file else ""
    return f"which was trimmed {' and '.join(cuts)}" if cuts else "which has all its events"
