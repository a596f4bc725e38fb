"""Where a host's events come from: its profile, or else the traces that were stored of it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from xfleet import BadInputError, XfleetError
from xfleet.inputs import decode_settings
from xfleet.readers import ProfileFile
from xfleet.store import TRACE_NAME, Folder, InputEntry
from xfleet.trace import TraceOptions, Window, read_traces
from xfleet.words import counted
from xfleet.xspace import Profile


class Source(NamedTuple):
    profile: Profile
    note: str | None = None
    """If it is from stored traces: that, and what they lack."""


def source_of(folder: Folder, entry: InputEntry, windows: Sequence[Window]) -> Source:
    """It has at least the events in those windows, or with none, all."""
    if profile := _unchanged_profile(folder, entry):
        return Source(profile)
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
    return Source(profile, f"The {gone}, so this is its stored trace, {_what_it_lacks(entry)}.")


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
