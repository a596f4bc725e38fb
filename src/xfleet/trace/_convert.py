"""A profile to the traces that its options ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from xfleet.trace import _trim
from xfleet.trace._gzip import write_gzip
from xfleet.trace._options import TraceOptions
from xfleet.trace._overlaps import spread_overlaps
from xfleet.trace._processes import Process, choose_planes, lay_out
from xfleet.trace._select import select
from xfleet.trace._templates import Rows
from xfleet.trace._write import json_pieces, write_proto
from xfleet.xspace._model import Mask, Plane, Profile


@dataclass(frozen=True, eq=False)
class Traces:
    """The events chosen from one profile. Nothing is rendered until `write`."""

    events: int
    """How many events were selected, before trimming."""
    events_dropped: int
    dropped_from_ps: int | None
    """When the first event that was dropped starts."""
    _profile: Profile
    _options: TraceOptions
    _processes: Sequence[Process]
    _parts: Sequence[Sequence[Rows]]

    @property
    def parts(self) -> int:
        """How many files it takes: one, unless the trim is "split"."""
        return len(self._parts)

    def write(self, file: IO[bytes], *, part: int = 0, threads: int = 1) -> None:
        """Writes gzipped JSON or a proto. The bytes do not depend on `threads`."""
        processes = self._processes_of(part)
        if self._options.format == "json":
            write_gzip(file, json_pieces(processes, self._metadata(part)), threads)
        else:
            write_proto(file, processes, self._metadata(part))

    def _processes_of(self, part: int) -> list[Process]:
        pairs = zip(self._processes, self._parts[part], strict=True)
        processes = [replace(process, rows=rows) for process, rows in pairs]
        return [*map(spread_overlaps, processes)] if self._options.spread_overlaps else processes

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
    """Selects and trims the events of a profile."""
    options = options or TraceOptions()
    planes = choose_planes(profile.planes, options.planes)
    selected = select(profile, planes, options)
    events = sum(int(np.count_nonzero(mask)) for mask in selected)

    over_limit = 0 < options.max_events < events
    kept = selected
    if over_limit and options.trim == "split":
        parts = _trim.split(planes, selected, options.max_events)
    else:
        if over_limit:
            trim = _trim.earliest if options.trim == "earliest" else _trim.longest
            kept = trim(planes, selected, options.max_events)
        parts = [[_trim.rows_of(mask) for mask in kept]]

    dropped = events - sum(len(rows) for part in parts for rows in part)
    dropped_from = _first_dropped(planes, selected, kept) if dropped else None
    processes = lay_out(profile.planes, planes)
    return Traces(events, dropped, dropped_from, profile, options, processes, parts)


def _first_dropped(planes: Sequence[Plane], selected: Sequence[Mask], kept: Sequence[Mask]) -> int:
    never = np.iinfo(np.int64).max
    return min(
        int(plane.start_ps.min(where=before ^ after, initial=never))
        for plane, before, after in zip(planes, selected, kept, strict=True)
    )
