"""Bytes to a Profile. The kernel takes the events out, and protobuf parses what is left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from xfleet import BadInputError, limits
from xfleet.protos.xplane_pb2 import XLine, XPlane, XSpace
from xfleet.xspace import _entries, _scan
from xfleet.xspace._clock import rebase
from xfleet.xspace._dictionary import Dictionary, text
from xfleet.xspace._kinds import Kinds, renumber
from xfleet.xspace._model import METADATA_PLANE, Line, Plane, Profile, Times
from xfleet.xspace._recognising import Examples, describe_kinds, distinct_kinds
from xfleet.xspace._surplus import OTHER_NAMES, keep_longest, most_kinds

M = TypeVar("M", bound=Message)
T = TypeVar("T")
R = TypeVar("R")

_SMALLEST_SHARE = 1 << 15  # Of a plane's events, to be worth a thread.


def decode_profile(data: bytes | memoryview, *, threads: int = 1) -> Profile:
    """Decodes a serialized XSpace. For a file in any format, use `read_profile`.

    Args:
        data: The uncompressed contents of an `.xplane.pb` file.
        threads: How many threads to decode with.

    Returns:
        The profile. If the data is damaged, it has the intact planes, and `damage` says why.

    Raises:
        BadInputError: No plane is intact, or the data exceeds a size limit.
    """
    space = memoryview(data).toreadonly()
    positions, rest, sound = _scan.separate(space, XSpace.PLANES_FIELD_NUMBER)
    if len(positions) > limits.PLANES:
        raise BadInputError(f"it has more than {limits.PLANES:,} planes, which is the limit")
    try:
        header = XSpace.FromString(rest)
    except DecodeError:
        raise BadInputError("it is not an XSpace: its top-level fields are malformed") from None

    planes, damage = [], []
    warnings = [f"profiler error: {text(error)}" for error in header.errors]
    warnings += [f"profiler warning: {text(warning)}" for warning in header.warnings]
    bodies = [space[_scan.body(space, position)] for position in positions.tolist()]
    work = list(zip(bodies, most_kinds([*map(len, bodies)]), strict=True))
    # Python names the kinds afterwards, since its hold on the GIL would stall the scans.
    scanned = _map(lambda each: _if_whole(partial(_scan_plane, *each, threads)), work, threads)
    decoded = (name_kinds and _if_whole(name_kinds) for name_kinds in scanned)
    for position, plane in zip(positions, decoded, strict=True):
        if plane is None:
            damage.append(f"the plane at byte offset {position} is corrupt")
            continue
        planes.append(plane)
        warnings += _what_was_renamed(plane)
    if sound < len(space):
        damage.append(f"it is cut short or corrupt from byte offset {sound} of {len(space)}")
    if damage and not planes:
        raise BadInputError(f"{damage[0]}, and no plane is whole; or it is not an XSpace")

    _shorten_if_too_wordy(planes, limits.KIND_TEXT_BYTES + 2 * len(space), warnings)
    time_base_ns, wall_clock_ns = rebase(planes, warnings)
    machine = text(header.hostnames[0]) if len(header.hostnames) == 1 else None
    summary = "; ".join(damage[:3]) or None
    return Profile(planes, warnings, summary, time_base_ns, wall_clock_ns, machine or None)


def _what_was_renamed(plane: Plane) -> Iterator[str]:
    if plane.missing_ids:
        yield (
            f"{plane.name}: {plane.missing_ids} ids are missing from its dictionaries "
            "and were given placeholder names"
        )
    if plane.unnamed_kinds:
        yield (
            f"{plane.name}: it is past the limit on kinds of event, so the "
            f"{plane.unnamed_kinds:,} with the least time are all called {OTHER_NAMES.name}"
        )


def _shorten_if_too_wordy(planes: Sequence[Plane], most: int, warnings: list[str]) -> None:
    """One long text can be referred to by thousands of kinds, and each would get a copy."""
    if sum(int(plane.kinds.text_sizes.sum()) for plane in planes) > most:
        kinds = (kind for plane in planes for kind in plane.kinds)
        longest = most // 8 // sum(2 + len(k.constants) + len(k.signature.labels) for k in kinds)
        warnings.append(
            f"its names and stats repeat too much text, and were cut to {longest:,} letters"
        )
        for plane in planes:
            plane.kinds, plane.is_shortened = plane.kinds.shortened(longest), True


def _map(function: Callable[[T], R], items: Sequence[T], threads: int) -> Iterable[R]:
    if min(threads, len(items)) <= 1:
        return map(function, items)
    with ThreadPoolExecutor(threads) as pool:
        return pool.map(function, items)


def split_field(message: memoryview, schema: type[M], number: int) -> tuple[M, NDArray[np.int64]]:
    """A message without one repeated field, and where each occurrence of that field is."""
    positions, rest = _without_field(message, number)
    return schema.FromString(rest), positions


def _without_field(message: memoryview, number: int) -> tuple[NDArray[np.int64], bytes]:
    positions, rest, sound = _scan.separate(message, number)
    if sound < len(message):
        raise _scan.MalformedError(sound)
    return positions, rest


def _if_whole(decode: Callable[[], T]) -> T | None:
    try:
        return decode()
    except (_scan.MalformedError, DecodeError):
        return None


def _scan_plane(data: memoryview, most_kinds: int, threads: int) -> Callable[[], Plane]:
    """Does the kernel's part of decoding it, and returns the rest."""
    if len(data) > limits.PLANE_BYTES:
        raise BadInputError("one of its planes is over 4 GiB, which is the limit")
    line_positions, rest = _without_field(data, XPlane.LINES_FIELD_NUMBER)
    if len(line_positions) > limits.LINES:
        raise BadInputError(f"a plane has more than {limits.LINES:,} lines, which is the limit")
    lines, positions = _find_events(data, line_positions)

    source = memoryview(rest)
    entry_positions, besides = _without_field(source, XPlane.EVENT_METADATA_FIELD_NUMBER)
    header = XPlane.FromString(besides)
    if header.name == METADATA_PLANE.encode() or not len(positions):
        header = XPlane.FromString(rest)
    dictionary = Dictionary(header)
    entries = _entries.hashed(source, entry_positions if len(positions) else entry_positions[:0])
    offset, duration, kind, examples = _decode_events(data, positions, dictionary, entries, threads)
    found = len(examples.position)
    if found > most_kinds:
        examples = examples.take(keep_longest(kind, duration, most_kinds))

    def name_kinds() -> Plane:
        kinds = describe_kinds(data, source, dictionary, examples)
        first_position = examples.position
        if unnamed_kinds := found - len(kinds):
            kinds = Kinds([*kinds, OTHER_NAMES])
            first_position = np.append(first_position, len(data))
        return Plane(
            id=header.id,
            name=text(header.name),
            stats=dictionary.stats(besides, XPlane.STATS_FIELD_NUMBER),
            lines=lines,
            kinds=kinds,
            first_position=first_position,
            stat_names=dictionary.stat_names,
            missing_ids=dictionary.missing,
            unnamed_kinds=unnamed_kinds,
            header=header,
            data=data,
            position=positions,
            start_ps=offset,
            duration_ps=duration,
            kind=kind,
        )

    return name_kinds


def _decode_events(
    plane: memoryview,
    positions: NDArray[np.uint32],
    dictionary: Dictionary,
    entries: Times,
    threads: int,
) -> tuple[Times, Times, NDArray[np.int32], Examples]:
    """Each thread numbers the kinds in its share of the events; they are renumbered here."""
    size = len(positions)
    offset, duration = np.empty((2, size), np.int64)
    kind = np.empty(size, np.int32)
    if not size:
        return offset, duration, kind, Examples._make(np.empty((5, 0), np.int64))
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
    found = list(_map(scan, parts, threads))
    counts, joined = [*map(len, found)], np.concatenate(found)
    del found
    examples, numbers = distinct_kinds(entries, *joined.T)
    for part, count in zip(parts, counts, strict=True):
        renumber(kind[part], numbers[:count])
        numbers = numbers[count:]
    return offset, duration, kind, examples


def _find_events(
    plane: memoryview, line_positions: NDArray[np.int64]
) -> tuple[list[Line], NDArray[np.uint32]]:
    lines = []
    positions = [np.empty(0, np.uint32)]
    count = 0
    for line_position in line_positions.tolist():
        span = _scan.body(plane, line_position)
        line, found = split_field(plane[span], XLine, XLine.EVENTS_FIELD_NUMBER)
        found += span.start
        positions.append(found.astype(np.uint32))
        name = text(line.display_name or line.name)
        rows = slice(count, count + len(found))
        lines.append(Line(line.display_id or line.id, name, line.timestamp_ns, rows))
        count = rows.stop
    return lines, np.concatenate(positions)
