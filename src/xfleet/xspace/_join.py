"""Joins XSpaces that are slices of one capture. Each has ids of its own."""

import io
from collections.abc import Container, Iterable
from functools import partial
from itertools import count

import numpy as np
from google.protobuf.message import DecodeError

from xfleet import BadInputError, limits
from xfleet.protos.xplane_pb2 import XEventMetadata, XLine, XPlane, XSpace, XStat
from xfleet.xspace import _scan
from xfleet.xspace._clock import MAX_PS
from xfleet.xspace._decode import split_field
from xfleet.xspace._encode import EventTable
from xfleet.xspace._serialize import (
    LineOfRows,
    in_track_order,
    rows_by_track,
    write_plane,
)


class JoinedSpace:
    """Planes are joined by name, and lines by id."""

    def __init__(self) -> None:
        self._header = XSpace()
        self._planes: dict[bytes, _JoinedPlane] = {}

    def add(self, record: memoryview) -> bool:
        """False if it is malformed. What came before the fault is kept."""
        try:
            header, positions = split_field(record, XSpace, XSpace.PLANES_FIELD_NUMBER)
            self._header.MergeFrom(header)
            for position in positions.tolist():
                data = record[_scan.body(record, position)]
                plane, lines = split_field(data, XPlane, XPlane.LINES_FIELD_NUMBER)
                if plane.name not in self._planes:
                    self._planes[plane.name] = _JoinedPlane(plane)
                if len(self._planes) > limits.PLANES:
                    raise BadInputError(f"it has more than {limits.PLANES:,} planes, the limit")
                self._planes[plane.name].add(plane, (data[_scan.body(data, at)] for at in lines))
        except BadInputError:
            raise
        except (ValueError, DecodeError):
            return False
        return True

    def serialized(self) -> memoryview:
        file = io.BytesIO()
        file.write(self._header.SerializeToString())
        while self._planes:
            self._planes.pop(next(iter(self._planes))).write(file)
        return file.getbuffer()


class _JoinedPlane:
    def __init__(self, first: XPlane) -> None:
        self._header = XPlane(id=first.id, name=first.name)
        self._events = EventTable()
        self._lines: dict[int, tuple[int, XLine]] = {}
        self._stat_ids: dict[bytes, int] = {}
        self._kind_ids: dict[bytes, int] = {}
        self._spare_ids = count(1)

    def add(self, plane: XPlane, lines: Iterable[memoryview]) -> None:
        stat_ids = {key: self._stat_id(key, each.name) for key, each in plane.stat_metadata.items()}
        entries = sorted(plane.event_metadata.items(), key=lambda item: item[0])
        kind_ids = {key: self._kind_id(key, entry, stat_ids) for key, entry in entries}
        known = {stat.metadata_id for stat in self._header.stats}  # The first value stays.
        _renumber(plane.stats, stat_ids)
        self._header.stats.extend(stat for stat in plane.stats if stat.metadata_id not in known)
        for data in lines:
            line, positions = split_field(data, XLine, XLine.EVENTS_FIELD_NUMBER)
            track, first = self._lines.setdefault(line.id, (len(self._lines), line))
            first.name = first.name or line.name
            delay_ps = (line.timestamp_ns - first.timestamp_ns) * 1000
            if abs(delay_ps) > MAX_PS:
                raise ValueError("the line has another clock")
            self._events.add_renumbered(data, positions, track, delay_ps, kind_ids, stat_ids)

    def write(self, file: io.BytesIO) -> None:
        columns = self._events.columns()
        rows, none = rows_by_track(columns, in_track_order(columns)), columns[0, :0]
        lines = (
            LineOfRows(line.SerializeToString(), rows.get(track, none))
            for track, line in self._lines.values()
        )
        encode = partial(self._events.encoded_events, extra=np.empty(0, np.int64), extras=[])
        write_plane(file, self._header.SerializeToString(), lines, encode)

    def _stat_id(self, key: int, name: bytes) -> int:
        if name not in self._stat_ids:
            self._stat_ids[name] = key = self._free(key, self._header.stat_metadata)
            self._header.stat_metadata[key].id, self._header.stat_metadata[key].name = key, name
        return self._stat_ids[name]

    def _kind_id(self, key: int, entry: XEventMetadata, stat_ids: dict[int, int]) -> int:
        """Names repeat on a TPU, so all of an entry is compared."""
        _renumber(entry.stats, stat_ids)
        entry.id = 0
        if (identity := entry.SerializeToString(deterministic=True)) not in self._kind_ids:
            self._kind_ids[identity] = entry.id = self._free(key, self._header.event_metadata)
            self._header.event_metadata[entry.id].CopyFrom(entry)
        return self._kind_ids[identity]

    def _free(self, key: int, taken: Container[int]) -> int:
        """The same one if it can be, since that of a module is also its program's id."""
        return key if key not in taken else next(n for n in self._spare_ids if n not in taken)


def _renumber(stats: Iterable[XStat], ids: dict[int, int]) -> None:
    for stat in stats:
        stat.metadata_id = ids.get(stat.metadata_id, -1)
        if stat.HasField("ref_value"):
            stat.ref_value = ids.get(stat.ref_value, -1)
