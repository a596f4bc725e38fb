"""A profile to the traces that its options ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from xfleet import BadInputError
from xfleet.measures import Measures, Spans, stalled_steps
from xfleet.trace import _trim
from xfleet.trace._formats import write_trace
from xfleet.trace._guides import with_guides
from xfleet.trace._options import TraceOptions
from xfleet.trace._overlaps import count_dropped, safe_from_rounding, spread_overlaps
from xfleet.trace._processes import Process, choose_planes, lay_out
from xfleet.trace._select import Range, overlapping, select, windows_of_steps
from xfleet.trace._sizes import why_too_large
from xfleet.trace._templates import Rows
from xfleet.xspace import Mask, Plane, Profile


@dataclass(frozen=True, eq=False)
class Traces:
    """The events selected from one profile. Nothing is rendered until `write`."""

    events: int
    """How many events were selected, before trimming."""
    events_dropped: int
    """How many of those were trimmed."""
    dropped_from_ps: int | None
    """When the first trimmed event starts, or None if none was trimmed."""
    _profile: Profile
    _options: TraceOptions
    _processes: Sequence[Process]
    _parts: Sequence[Sequence[Rows | Mask]]  # By plane. A single part has masks, to save room.
    _refusal: str | None

    @property
    def parts(self) -> int:
        """How many files the trace takes: one, unless `trim` is `split`."""
        return len(self._parts)

    def write(self, file: IO[bytes], *, part: int = 0, threads: int = 1) -> None:
        """Writes one trace file, gzipped unless the format is `proto`.

        Args:
            file: A binary file, open for writing.
            part: Which file to write, from 0 to `parts - 1`.
            threads: How many threads to use. The bytes written do not depend on it.

        Raises:
            BadInputError: The trace would exceed the size limit. Nothing has been written.
        """
        its, processes = self._options.format, processes_of(self, part)
        write_trace(file, its, processes, self._metadata(part), its != "proto", threads)

    def _metadata(self, part: int) -> dict[str, int | str]:
        metadata: dict[str, int | str] = {
            "events": self.events,
            "events_dropped": self.events_dropped,
            "trim": self._options.trim,
            # As text, because JavaScript would round these.
            "time_base_ns": str(self._profile.time_base_ns),
        }
        if self._profile.wall_clock_ns is not None:
            metadata["wall_clock_ns"] = str(self._profile.wall_clock_ns)
        if self.dropped_from_ps is not None:
            metadata["dropped_from_ps"] = self.dropped_from_ps
        if self._options.trim == "split":
            metadata |= {"part": part, "parts": self.parts}
        return metadata


def convert_profile(profile: Profile, options: TraceOptions | None = None) -> Traces:
    """Selects and trims the events of a profile, for a trace viewer.

    Args:
        profile: From `read_profile` or `decode_profile`.
        options: Which events to keep, and the format. By default, `TraceOptions()`.

    Returns:
        The trace, ready to `write`.
    """
    options = options or TraceOptions()
    windows = list(windows_of_steps(profile, options.steps)) if options.steps else None
    return convert_within(profile, options, windows)


def convert_within(
    profile: Profile, options: TraceOptions, step_windows: Sequence[Range] | None
) -> Traces:
    """The same, given when the chosen steps ran."""
    planes = choose_planes(profile.planes, options.planes)
    return _trimmed(profile, options, planes, select(planes, options, step_windows))


def _trimmed(
    profile: Profile, options: TraceOptions, planes: Sequence[Plane], selected: Sequence[Mask]
) -> Traces:
    events = sum(int(np.count_nonzero(mask)) for mask in selected)

    over_limit = 0 < options.max_events < events
    kept = selected
    if over_limit and options.trim == "split":
        parts: Sequence[Sequence[Rows | Mask]] = _trim.split(planes, selected, options.max_events)
    else:
        if over_limit:
            trim = _trim.earliest if options.trim == "earliest" else _trim.longest
            kept = trim(planes, selected, options.max_events)
        parts = [kept]

    dropped = events - sum(int(np.count_nonzero(mask)) for mask in kept)
    dropped_from = _first_dropped(planes, selected, kept) if dropped else None
    processes = lay_out(profile.planes, planes)
    refusal = why_too_large(profile, zip(planes, map(_trim.rows_of, kept), strict=True))
    return Traces(events, dropped, dropped_from, profile, options, processes, parts, refusal)


def trimmed_stalls(traces: Traces, measures: Measures) -> Traces | None:
    """A trace of the stalled steps that trimming has cut into. None if there are none.

    It has their neighbours too if they fit in the limit, and else the longest events that do.
    """
    profile, options = traces._profile, replace(traces._options, trim="longest")
    planes = choose_planes(profile.planes, options.planes)
    steps = list(windows_of_steps(profile, options.steps)) if options.steps else None
    selected = select(planes, options, steps)
    dropped = [mask.copy() for mask in selected]
    for mask, kept in zip(dropped, traces._parts[0], strict=True):
        mask[kept] = False
    starts = [plane.start_ps[mask] for plane, mask in zip(planes, dropped, strict=True)]
    lost = np.sort(np.concatenate(starts))
    pairs = zip(stalled_steps(measures), stalled_steps(measures, neighbours=1), strict=True)
    cut = [pair for pair in pairs if np.ptp(np.searchsorted(lost, pair[0]))]
    if not cut:
        return None

    def within(windows: Sequence[Range]) -> Traces:
        masks = [mask & overlapping(p, windows) for p, mask in zip(planes, selected, strict=True)]
        return _trimmed(profile, options, planes, masks)

    alone, with_neighbours = zip(*cut, strict=True)
    wide = within(with_neighbours)
    return within(alone) if wide.events_dropped else wide


def processes_of(
    traces: Traces, part: int = 0, steps: Mapping[str, Spans] | None = None
) -> list[Process]:
    """What is written of one part. `steps`, by device, fill the row of steps that it may lack."""
    if reason := why_refused(traces):
        raise BadInputError(f"the trace of a profile is refused: {reason}")
    processes, options = _with_events(traces, part), traces._options
    if options.format == "perfetto":
        return with_guides(traces._profile, processes, steps)
    if options.spread_overlaps and options.format == "json":
        processes = [*map(safe_from_rounding, processes)]
    return [*map(spread_overlaps, processes)] if options.spread_overlaps else processes


def why_refused(traces: Traces) -> str | None:
    """If it is past the limit of a trace."""
    return traces._refusal


def dropped_by_viewer(traces: Traces) -> int:
    """How many of its events Perfetto would not show, before its version 57."""
    if traces._options.format != "json" or traces._options.spread_overlaps or traces._refusal:
        return 0
    parts = (_with_events(traces, part) for part in range(traces.parts))
    return sum(count_dropped(process) for processes in parts for process in processes)


def _with_events(traces: Traces, part: int) -> list[Process]:
    pairs = zip(traces._processes, traces._parts[part], strict=True)
    return [replace(process, rows=_trim.rows_of(chosen)) for process, chosen in pairs]


def _first_dropped(planes: Sequence[Plane], selected: Sequence[Mask], kept: Sequence[Mask]) -> int:
    never = np.iinfo(np.int64).max
    return min(
        int(plane.start_ps.min(where=before ^ after, initial=never))
        for plane, before, after in zip(planes, selected, kept, strict=True)
    )
