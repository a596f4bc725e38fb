"""Builds an XSpace of events that come as columns, with no Python for each event."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import heap
from xfleet.protos.xplane_pb2 import XEventMetadata, XLine, XPlane
from xfleet.xspace._encode import EventTable, encoded_columns
from xfleet.xspace._model import Mask, Times
from xfleet.xspace._serialize import (
    LineOfRows,
    known_stats,
    plane_header,
    slices_by_track,
    stat_messages,
    write_plane,
)

_MANY_EVENTS = 500_000


class Title(NamedTuple):
    """All that some events have in common."""

    name: str
    category: str
    link: str = ""
    """The name of the stat that holds each one's own `link`."""
    stats: Mapping[str, Any] = {}
    """Those that are None or empty are left out."""


class Events(NamedTuple):
    start: Times  # In nanoseconds.
    end: Times
    track: Times  # A number for its line.
    title: NDArray[np.int32]  # Into some titles.
    link: Times  # What ties it to another event, or -1.

    @classmethod
    def joined(cls, parts: list["Events"]) -> "Events":
        """Empties `parts`, so that only one column at a time is held twice."""
        none = np.empty(0, np.int64)
        columns = [*zip(cls(none, none, none, none.astype(np.int32), none), *parts, strict=True)]
        parts.clear()
        joined = cls._make([np.concatenate(columns.pop(0)) for _ in cls._fields])
        if len(joined.start) > _MANY_EVENTS:
            heap.release()
        return joined

    def take(self, rows: Times | Mask) -> "Events":
        return Events._make(column[rows] for column in self)

    def sort(self) -> None:
        """By track, then by time, and the longer of two that start together first."""
        order = np.lexsort((-self.end, self.start, self.track))
        for column in self:
            column[:] = column[order]

    def by_track(self) -> dict[int, slice]:
        """The rows of each, once they are sorted."""
        return slices_by_track(self.track)


class SpaceBuilder:
    def __init__(self, zero: int, timestamp_ns: int) -> None:
        """The events' time `zero` is `timestamp_ns` since the epoch, or 0 if that is unknown."""
        self._zero, self._timestamp_ns = zero, timestamp_ns
        self._file, self._table = io.BytesIO(), EventTable()

    def add_plane(
        self,
        name: str,
        number: int,
        stats: Mapping[str, Any],
        events: Events,
        titles: Sequence[Title],
        line_of: Callable[[int], tuple[int, str]],
    ) -> None:
        """`line_of` gives the id and the name of a track. The events are sorted in place."""
        kinds: dict[tuple[str, str], int] = {}
        ids, shared = np.zeros((len(titles), 2), np.int64), [b""] * len(titles)
        for at in np.flatnonzero(np.bincount(events.title)).tolist():
            title, stat_ids = titles[at], self._table.stat_ids
            link = stat_ids.setdefault(title.link, len(stat_ids) + 1) if title.link else 0
            ids[at] = kinds.setdefault((title.name, title.category), len(kinds) + 1), link
            shared[at] = known_stats(self._table, title.stats)
        stats_of = partial(stat_messages, self._table)
        metadata = {
            category: XEventMetadata(stats=stats_of({"cat": category})).SerializeToString()
            for category in sorted({category for _, category in kinds})
        }
        plane = XPlane(id=number, name=name.encode(), stats=stats_of(stats))
        names, besides = [name for name, _ in kinds], [metadata[category] for _, category in kinds]
        header = plane_header(plane, self._table, np.arange(1, len(kinds) + 1), names, besides)

        def encode(rows: Times) -> bytes:
            start, end, _, title, link = events.take(rows)
            times_ps = (start - self._zero) * 1000, (end - start) * 1000
            return encoded_columns(*times_ps, title, link, ids, shared)

        events.sort()
        lines = (
            LineOfRows(self._line(*line_of(track)), np.arange(rows.start, rows.stop))
            for track, rows in events.by_track().items()
        )
        write_plane(self._file, header, lines, encode)

    def serialized(self) -> memoryview:
        return self._file.getbuffer()

    def _line(self, number: int, name: str) -> bytes:
        line = XLine(id=number, name=name.encode(), timestamp_ns=self._timestamp_ns)
        return line.SerializeToString()
