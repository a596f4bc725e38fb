"""Reads some hosts' profiles again, or else their stored traces, and writes them as one."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import IO, NamedTuple

from xfleet import BadInputError, UsageError, XfleetError, trace
from xfleet.inputs import decode_settings
from xfleet.merge._alignment import Alignment
from xfleet.merge._focus import CRITICAL_PATH, Focus, arranged, told_apart
from xfleet.readers import ProfileFile
from xfleet.store import TRACE_NAME, Folder, InputEntry
from xfleet.trace import Format, Process, TraceOptions, Window
from xfleet.words import counted
from xfleet.xspace import Profile

_HOSTS_AT_ONCE = 2
_PERFETTO_ENDINGS = ".pftrace", ".perfetto-trace", ".perfetto_trace", ".perfetto"


class _Host(NamedTuple):
    processes: list[Process]
    events: int
    events_dropped: int
    note: str


def format_for(name: str) -> Format:
    """The one that the end of a file's name calls for."""
    if name.endswith(".pb.gz"):
        raise UsageError("a merged trace is *.pftrace, *.pftrace.gz, *.json, *.json.gz or *.pb")
    if name.removesuffix(".gz").endswith(_PERFETTO_ENDINGS):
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
        self.notes = [host.note for host in self._hosts if host.note]  # On what else it lacks.
        if not self.events:
            none = f"{alignment.run} has no events in those steps on {', '.join(alignment.hosts)}"
            raise XfleetError(". ".join([none, *self.notes]))
        if unaligned := ", ".join(alignment.unaligned):
            self.notes.append(f"Not aligned, for lack of a wall clock: {unaligned}.")

    def write(self, file: IO[bytes], *, gzipped: bool) -> None:
        by_host = (host.processes for host in self._hosts)
        self._write(file, self._side_by_side(self._alignment.hosts, by_host), gzipped)

    def write_in_focus(self, file: IO[bytes], focus: Focus) -> Window | None:
        """The rows that matter come first, with each host's beside the same of the others.

        Returns when the event that the focus names runs on the first host, if it is there.
        """
        hosts, shifts = self._alignment.hosts, self._alignment.shifts_ps
        # A culprit and its peer may be two devices of one host.
        devices = [focus.devices[at : at + 1] for at in range(len(hosts))]
        devices = devices if hosts[1:] else [focus.devices]
        by_host = [
            arranged(host.processes, focus, its_devices, shifts[name])
            for name, host, its_devices in zip(hosts, self._hosts, devices, strict=True)
        ]
        tiers = [tier for each in by_host for tier in each.tiers]
        joined = self._side_by_side(told_apart(hosts), (each.processes for each in by_host))
        processes = zip(tiers, joined, strict=True)
        in_order = [process for _, process in sorted(processes, key=lambda pair: pair[0])]
        self._write(file, in_order, gzipped=False)
        event, shift = by_host[0].event, shifts[hosts[0]]
        return (event.start_ps + shift, event.end_ps + shift) if event else None

    def _side_by_side(
        self, labels: Sequence[str], by_host: Iterable[Sequence[Process]]
    ) -> list[Process]:
        shifts = (self._alignment.shifts_ps[host] for host in self._alignment.hosts)
        return trace.side_by_side(zip(labels, shifts, by_host, strict=True))

    def _write(self, file: IO[bytes], processes: Sequence[Process], gzipped: bool) -> None:
        metadata = dict[str, int | str](events=self.events, events_dropped=self.events_dropped)
        if self._alignment.zero_ns:
            metadata["wall_clock_ns"] = str(self._alignment.zero_ns)
        trace.write_trace(file, self._options.format, processes, metadata, gzipped)

    def _convert(self, host: str, entry: InputEntry) -> _Host:
        alignment, ranges = self._alignment, self._options.steps
        windows = list(alignment.windows_of(host, ranges))
        profile, note = _source_of(alignment.folder, entry, windows)
        if not note and (own := alignment.in_own_numbers(host, ranges)):
            # The tables have the steps of its devices, and the host may be well ahead of those.
            windows += trace.windows_of_steps(profile, own)
        traces = trace.convert_within(profile, self._options, windows if ranges else None)
        processes = trace.processes_of(traces, steps=alignment.steps_by_device(host))
        path = alignment.critical_path(host, windows)
        if self._options.format == "perfetto" and traces.events and len(path.start):
            processes.insert(0, trace.as_process(CRITICAL_PATH, path, processes))
        return _Host(processes, traces.events, traces.events_dropped, note)


def _source_of(folder: Folder, entry: InputEntry, windows: list[Window]) -> tuple[Profile, str]:
    """A host's profile, or else its stored traces and a note on what they lack.

    It has at least the events in those windows, or with none, all.
    """
    if profile := _unchanged_profile(folder, entry):
        return profile, ""
    gone = f"profile of {entry.host} has changed or cannot be read at {entry.path}"
    names = [n for n in entry.files if TRACE_NAME.fullmatch(n) and n != entry.stalls_file]
    files = [folder.file_inside(name) for name in names]
    stalls = folder.file_inside(entry.stalls_file) if entry.stalls_file else None
    if not files or None in files:
        raise XfleetError(f"the {gone}, and the folder has no trace of it")
    try:
        profile = trace.read_traces(
            folder.storage, [file for file in files if file], windows, stalls
        )
    except BadInputError as error:
        raise XfleetError(f"the {gone}, and {error}") from None
    return profile, f"The {gone}, so this is its stored trace, {_what_it_lacks(entry)}."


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
    cuts = [f"by {flags[key]}" for key in flags if getattr(options, key) != getattr(whole, key)]
    if entry.events_dropped:
        since = (entry.dropped_from_ps or 0) / 1e9
        which = "the shortest" if options.trim == "longest" else f"from {since:,.3f} ms on"
        cuts.append(f"by {counted(entry.events_dropped, 'event')}, {which}")
        cuts[-1] += ", except in its stalled steps" if entry.stalls_file else ""
    return f"which was trimmed {' and '.join(cuts)}" if cuts else "which has all its events"
