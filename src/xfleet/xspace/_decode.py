"""Bytes to a Profile. The kernel takes the events out, and protobuf parses what is left."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from xfleet import _limits
from xfleet._errors import BadInputError
from xfleet.protos.xplane_pb2 import XEvent, XLine, XPlane, XSpace
from xfleet.xspace import _scan
from xfleet.xspace._clock import rebase
from xfleet.xspace._dictionary import Dictionary, text
from xfleet.xspace._model import Kind, Line, Plane, Profile, Signature, Times

M = TypeVar("M", bound=Message)
T = TypeVar("T")
R = TypeVar("R")

_SMALLEST_SHARE = 1 << 15  # Of a plane's events, to be worth a thread.


def decode_profile(data: bytes | memoryview, *, threads: int = 1) -> Profile:
    """Decodes a serialized XSpace. A damaged one yields the planes that are whole.

    Raises BadInputError if it is damaged and no plane is whole.
    """
    space = memoryview(data).toreadonly()
    positions, rest, sound = _scan.separate(space, XSpace.PLANES_FIELD_NUMBER)
    if len(positions) > _limits.PLANES:
        raise BadInputError(f"it has more than {_limits.PLANES:,} planes, which is the limit")
    try:
        header = XSpace.FromString(rest)
    except DecodeError:
        raise BadInputError("it is not an XSpace: its top-level fields are malformed") from None

    planes, damage = [], []
    warnings = [f"profiler error: {text(error)}" for error in header.errors]
    warnings += [f"profiler warning: {text(warning)}" for warning in header.warnings]
    # Side by side, so that Python names the events of one while the kernel scans another.
    decode = partial(_decode_if_whole, space, threads)
    for position, plane in zip(positions, _map(decode, positions.tolist(), threads), strict=True):
        if plane is None:
            damage.append(f"the plane at byte offset {position} is corrupt")
            continue
        planes.append(plane)
        if plane.missing_ids:
            warnings.append(
                f"{plane.name}: {plane.missing_ids} ids are missing from its dictionaries "
                "and were given placeholder names"
            )
    if sound < len(space):
        damage.append(f"it is cut short or corrupt from byte offset {sound} of {len(space)}")
    if damage and not planes:
        raise BadInputError(f"{damage[0]}, and no plane is whole; or it is not an XSpace")

    time_base_ns, wall_clock_ns = rebase(planes, warnings)
    return Profile(planes, warnings, "; ".join(damage[:3]) or None, time_base_ns, wall_clock_ns)


def _map(function: Callable[[T], R], items: Sequence[T], threads: int) -> Iterable[R]:
    if min(threads, len(items)) <= 1:
        return map(function, items)
    with ThreadPoolExecutor(threads) as pool:
        return pool.map(function, items)


def _split(message: memoryview, schema: type[M], number: int) -> tuple[M, NDArray[np.int64]]:
    """A message without one repeated field, and where each occurrence of that field is."""
    positions, rest, sound = _scan.separate(message, number)
    if sound < len(message):
        raise _scan.MalformedError(sound)
    return schema.FromString(rest), positions


def _decode_if_whole(space: memoryview, threads: int, position: int) -> Plane | None:
    try:
        return _decode_plane(space[_scan.body(space, position)], threads)
    except (_scan.MalformedError, DecodeError):
        return None


def _decode_plane(data: memoryview, threads: int) -> Plane:
    if len(data) > _limits.PLANE_BYTES:
        raise BadInputError("one of its planes is over 4 GiB, which is the limit")
    header, line_positions = _split(data, XPlane, XPlane.LINES_FIELD_NUMBER)
    if len(line_positions) > _limits.LINES:
        raise BadInputError(f"a plane has more than {_limits.LINES:,} lines, which is the limit")
    lines, positions = _find_events(data, line_positions)

    dictionary = Dictionary(header)
    offset, duration, kind, kinds = _decode_events(data, positions, dictionary, threads)
    return Plane(
        id=header.id,
        name=text(header.name),
        stats=dictionary.stats(header.stats),
        lines=lines,
        kinds=kinds,
        stat_names=dictionary.stat_names,
        missing_ids=dictionary.missing,
        header=header,
        data=data,
        position=positions,
        start_ps=offset,
        duration_ps=duration,
        kind=kind,
    )


def _decode_events(
    plane: memoryview, positions: NDArray[np.uint32], dictionary: Dictionary, threads: int
) -> tuple[Times, Times, NDArray[np.int32], list[Kind]]:
    """Each thread numbers the kinds in its share of the events; they are renumbered here."""
    size = len(positions)
    offset, duration = np.empty((2, size), np.int64)
    kind = np.empty(size, np.int32)
    ids = np.array(sorted(dictionary.stat_names), np.int64)
    is_label = np.array(
        [dictionary.stat_names[key] in dictionary.labels for key in ids.tolist()], np.uint8
    )

    def scan(part: slice) -> Times:
        return _scan.events(
            plane, positions[part], ids, is_label, offset[part], duration[part], kind[part]
        )

    share = max(-(-size // threads), _SMALLEST_SHARE)
    parts = [slice(at, at + share) for at in range(0, size, share)]
    kinds: dict[tuple[int, int], int] = {}
    signatures: dict[int, Signature] = {}
    for part, found in zip(parts, _map(scan, parts, threads), strict=True):
        numbers = []
        for metadata_id, key, position in zip(*found.T.tolist(), strict=True):
            if key not in signatures:
                example = XEvent.FromString(bytes(plane[_scan.body(plane, position)]))
                signatures[key] = dictionary.signature(key, example)
            numbers.append(kinds.setdefault((metadata_id, key), len(kinds)))
        if part.start:
            kind[part] = np.array(numbers, np.int32)[kind[part]]
    return offset, duration, kind, [dictionary.kind(id, signatures[key]) for id, key in kinds]


def _find_events(
    plane: memoryview, line_positions: NDArray[np.int64]
) -> tuple[list[Line], NDArray[np.uint32]]:
    lines = []
    positions = [np.empty(0, np.uint32)]
    count = 0
    for line_position in line_positions.tolist():
        span = _scan.body(plane, line_position)
        line, found = _split(plane[span], XLine, XLine.EVENTS_FIELD_NUMBER)
        found += span.start
        positions.append(found.astype(np.uint32))
        name = text(line.display_name or line.name)
        rows = slice(count, count + len(found))
        lines.append(Line(line.display_id or line.id, name, line.timestamp_ns, rows))
        count = rows.stop
    return lines, np.concatenate(positions)
