"""Writes the planes of an XSpace whose events are rows of a table."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from xfleet.protos.xplane_pb2 import XEvent, XPlane, XSpace
from xfleet.xspace._encode import EventTable, encoded_entries
from xfleet.xspace._model import Times

_EVENTS_AT_A_TIME = 1 << 16


class Column(IntEnum):
    """Of `EventTable.columns`."""

    TRACK = 0
    KIND = 1
    START = 2
    DURATION = 3
    LINK = 4
    START_US = 5


class LineOfRows(NamedTuple):
    header: bytes  # A serialized XLine, with no events.
    rows: Times


def in_track_order(columns: Times) -> Times:
    """The rows by track, then by time, and the longer of two that start together first."""
    return np.lexsort((-columns[Column.DURATION], columns[Column.START], columns[Column.TRACK]))


def rows_by_track(columns: Times, rows: Times) -> dict[int, Times]:
    """Divides some rows that are in that order."""
    parts = slices_by_track(columns[Column.TRACK][rows])
    return {track: rows[part] for track, part in parts.items()}


def slices_by_track(track: Times) -> dict[int, slice]:
    """Where each of some ascending tracks is."""
    firsts = np.flatnonzero(np.diff(track, prepend=-1))
    parts = (slice(*each) for each in pairwise([*firsts.tolist(), len(track)]))
    return dict(zip(track[firsts].tolist(), parts, strict=True))


def known_stats(table: EventTable, values: Mapping[str, Any]) -> bytes:
    """As an event has them. Those that are None or empty are left out."""
    return table.encoded_stats({name: v for name, v in values.items() if v not in (None, "")})


def stat_messages(table: EventTable, values: Mapping[str, Any]) -> Any:
    """The same as `XStat`s, for a plane or a kind."""
    return XEvent.FromString(known_stats(table, values)).stats


def plane_header(
    plane: XPlane, table: EventTable, kinds: Times, names: list[str], besides: list[bytes]
) -> bytes:
    """With the table's stats and some kinds in its dictionaries. See `encoded_entries`."""
    for name, key in table.stat_ids.items():
        plane.stat_metadata[key].name = name.encode()
    return plane.SerializeToString() + encoded_entries(kinds, names, besides)


def write_plane(
    file: io.BytesIO, header: bytes, lines: Iterable[LineOfRows], encode: Callable[[Times], bytes]
) -> None:
    """Appends one to a serialized XSpace.

    `header` is all of it but its lines, and `encode` gives the field `events` for some rows.
    """
    with _field(file, XSpace.PLANES_FIELD_NUMBER):
        file.write(header)
        for line, rows in lines:
            with _field(file, XPlane.LINES_FIELD_NUMBER):
                file.write(line)
                for at in range(0, len(rows), _EVENTS_AT_A_TIME):
                    file.write(encode(np.ascontiguousarray(rows[at : at + _EVENTS_AT_A_TIME])))


@contextmanager
def _field(file: io.BytesIO, number: int) -> Iterator[None]:
    """Its length is filled in afterwards, as a varint of five bytes, so that nothing is copied."""
    file.write(bytes([number << 3 | 2, 0, 0, 0, 0, 0]))
    start = file.tell()
    yield
    length = file.tell() - start
    file.seek(start - 5)
    file.write(bytes([length >> 7 * at & 0x7F | 0x80 * (at < 4) for at in range(5)]))
    file.seek(0, io.SEEK_END)
