"""Writes the planes of an XSpace whose events are rows of a table."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xfleet.protos.xplane_pb2 import XPlane, XSpace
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
    track = columns[Column.TRACK][rows]
    firsts = np.flatnonzero(np.diff(track, prepend=-1))
    parts = (rows[first:end] for first, end in pairwise([*firsts.tolist(), len(rows)]))
    return dict(zip(track[firsts].tolist(), parts, strict=True))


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
