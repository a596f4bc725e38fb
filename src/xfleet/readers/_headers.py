"""Finds out who recorded a profile, and when, from a few places in its file.

That is enough to put most files in their runs before any is read.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import IO

import msgspec
import numpy as np
from google.protobuf.message import DecodeError

from xfleet import BadInputError, limits
from xfleet.protos.xplane_pb2 import XLine, XPlane, XSpace
from xfleet.readers._contents import (
    READ_ERRORS,
    Stream,
    UnreadableInputError,
    decompression_limit,
    head_of,
    open_contents,
    read_input,
    tail_of,
)
from xfleet.readers._formats import is_named_json, may_be_an_export, plain_name
from xfleet.readers._json_heads import (
    HEAD_BYTES,
    base_time_ns,
    is_json,
    read_json_head,
    writer_of,
)
from xfleet.readers._loose_json import value_of
from xfleet.readers._nsight_tables import ID_MASK, OWN_TABLE, Export
from xfleet.readers._riegeli import SIGNATURE, read_riegeli
from xfleet.readers._sqlite import SIGNATURE as SQLITE
from xfleet.readers._sqlite import first_definitions, opened
from xfleet.storage import Storage
from xfleet.xspace import ENVIRONMENT_PLANE, YEAR_2001_SECONDS, stray_events

_RANK = re.compile(rb'"distributedInfo"\s*:\s*{[^{}]*?"rank"\s*:\s*"?(\d{1,9})')
_START_US = re.compile(rb'"ph"\s*:\s*"[XB]"[^{}]{0,2000}?"ts"\s*:\s*"?(\d{1,17})')
_ANY_TIME_US = re.compile(rb'"ts"\s*:\s*"?(\d{1,17})')
_END_US = re.compile(rb'"Record Window End"[^{}]{0,200}?"ts"\s*:\s*"?(\d{1,17})')
_HOST_PID = re.compile(rb'"(?:cpu_op|user_annotation)"[^{}]{0,2000}?"pid"\s*:\s*"?(\d{1,9})')
_FIRST_RECORDS_BYTES = 8 * limits.MIB
_LAST_PLANE_BYTES = 4096


class Header(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a profile says of its capture. None is for what it does not say."""

    began: float | None = None
    """In seconds since the epoch. PyTorch's may count from a base time that was not reached."""
    ended: float | None = None
    is_pytorch: bool = False
    rank: int | None = None
    world_size: int | None = None
    pid: int | None = None
    processes: int | None = None
    """Only for an export of Nsight Systems: how many it holds. They share this header."""

    @property
    def is_of_a_process(self) -> bool:
        """Whether its profiler is started for each rank or node, and not for a whole job."""
        return self.is_pytorch or self.processes is not None


def read_header(storage: Storage, path: str, size: int) -> Header:
    """An empty one for a file that is no profile. It may raise UnreadableInputError."""
    try:
        if is_named_json(path):
            return _of_json(storage, path, size)
        if size > HEAD_BYTES and plain_name(path).endswith(".pb"):
            tail = read_input(storage, path, _LAST_PLANE_BYTES, size - _LAST_PLANE_BYTES)
            if header := _of_last_plane(tail):
                return header
        with open_contents(storage, path, size) as file:
            start = file.peek(128)
            if start.startswith(SIGNATURE):
                profile = read_riegeli(head_of(storage, path, _FIRST_RECORDS_BYTES))
                return Header(began=profile.wall_clock_ns / 1e9 if profile.wall_clock_ns else None)
            if start.startswith(SQLITE) and may_be_an_export(path):
                return _of_export(storage, path, size)
            if is_json(start):
                return _of_json(storage, path, size)
            return _of_xspace(file, max(size, decompression_limit(size)))
    except UnreadableInputError:
        raise
    except READ_ERRORS:
        return Header()


def is_an_export(storage: Storage, path: str, size: int) -> bool | None:
    """Whether a database is Nsight Systems', from a page or two. None for a damaged one."""
    with suppress(*READ_ERRORS), open_contents(storage, path, size) as file:
        if page := first_definitions(file):
            return bool(re.search(f"table({OWN_TABLE.pattern})", page.decode("latin-1")))
    return None


def _of_export(storage: Storage, path: str, size: int) -> Header:
    with opened(storage, path, Stream(storage, path, size)) as database:
        export = Export(database)
        main, (zero, epoch_ns) = export.main_process, export.clock()
        # The session may be far longer than the work, as in a window of a capture.
        times = main.began, main.ended
        began, ended = ((epoch_ns + ns - zero) / 1e9 if epoch_ns else None for ns in times)
        return Header(began, ended, pid=main.key & ID_MASK, processes=len(export.processes))


def _of_json(storage: Storage, path: str, size: int) -> Header:
    if writer_of(head := read_json_head(storage, path)) != "kineto":
        return Header()
    # PyTorch may state its rank and its base time last. Under gzip only the rank is worth that.
    ends, has_rank = head, _RANK.search(head)
    if not (has_rank and plain_name(path).endswith(".gz")):
        with suppress(BadInputError):
            ends += tail_of(storage, path, size, HEAD_BYTES if has_rank else limits.MIB)
    about = value_of("distributedInfo", ends)
    about = about if isinstance(about, dict) else {}
    rank, end, pid = _RANK.search(ends), _END_US.search(ends), _HOST_PID.search(head)
    base, first = base_time_ns(ends) / 1e9, _first_event_us(head)
    return Header(
        began=None if first is None else base + first / 1e6,
        ended=base + int(end[1]) / 1e6 if end and first is not None else None,
        is_pytorch=True,
        rank=int(rank[1]) if rank else _count(about.get("rank")),
        world_size=_count(about.get("world_size")),
        pid=int(pid[1]) if pid else None,
    )


def _first_event_us(head: bytes) -> int | None:
    starts = np.array([*map(int, _START_US.findall(head) or _ANY_TIME_US.findall(head))], np.int64)
    starts = starts[~stray_events(starts, np.zeros_like(starts), starts == 0) & (starts > 0)]
    return int(starts.min()) if len(starts) else None


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 31 else None


def _of_last_plane(tail: bytes) -> Header | None:
    """Profilers write the times of the capture last, so one read of an XSpace will do."""
    name = tail.rfind(ENVIRONMENT_PLANE.encode())
    for start in range(max(name - 20, 0), name):  # Its tag, length and id come before that.
        with suppress(DecodeError):
            if planes := XSpace.FromString(tail[start:]).planes:
                return _of_environment(planes[0])
    return None


def _of_xspace(file: IO[bytes], end: int) -> Header:
    """Skips from plane to plane, until the one with the times of the capture.

    Before there was such a plane, some profilers dated each line.
    """
    dates = []
    with suppress(DecodeError, ValueError, *READ_ERRORS):
        for number, length in islice(_fields(file, end), limits.PLANES):
            if number != XSpace.PLANES_FIELD_NUMBER:
                continue
            data = file.read(min(length, HEAD_BYTES))
            is_environment = length <= HEAD_BYTES and ENVIRONMENT_PLANE.encode() in data[:64]
            if is_environment and (header := _of_environment(XPlane.FromString(data))):
                return header
            if (seconds := _first_lines_timestamp(data) / 1e9) > YEAR_2001_SECONDS:
                dates.append(seconds)
    return Header(began=median(dates) if dates else None)


def _of_environment(plane: XPlane) -> Header | None:
    times = {
        plane.stat_metadata[stat.metadata_id].name: (stat.uint64_value or stat.int64_value) / 1e9
        for stat in plane.stats
    }
    began = times.get(b"profile_start_time")
    return Header(began=began, ended=times.get(b"profile_stop_time")) if began else None


def _first_lines_timestamp(plane: bytes) -> int:
    with suppress(ValueError):
        for number, length in islice(_fields(file := io.BytesIO(plane), len(plane)), 8):
            if number == XPlane.LINES_FIELD_NUMBER:
                line = dict(islice(_fields(file, min(file.tell() + length, len(plane))), 4))
                return line.get(XLine.TIMESTAMP_NS_FIELD_NUMBER, 0)
    return 0


def _fields(file: IO[bytes], end: int) -> Iterator[tuple[int, int]]:
    """The number of each, with its value, or with its length and `file` at its start."""
    while file.tell() < end:
        (number, wire_type), value = divmod(_varint(file), 8), _varint(file)
        if not number or wire_type not in (0, 2):
            raise ValueError("no field of an XSpace")
        after = file.tell() + value * (wire_type == 2)
        yield number, value
        if after >= end:
            return
        file.seek(after)


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("no varint")
