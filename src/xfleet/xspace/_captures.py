"""Tells apart the XSpaces of a file in which several were written one after another."""

from collections import Counter
from collections.abc import Sequence

from xfleet.xspace._model import ENVIRONMENT_PLANE, HOST_PLANE, Plane


def captures_in(planes: Sequence[Plane]) -> list[list[Plane]]:
    """The planes of each. Protobuf joins them without a seam, so a name that repeats marks one."""
    counts = Counter(plane.name for plane in planes)
    most = max(counts[HOST_PLANE], counts[ENVIRONMENT_PLANE])
    captures: list[list[Plane]] = [[]]
    names: set[str] = set()
    for plane in planes:
        if plane.name in names and len(captures) < most:
            captures.append([])
            names.clear()
        captures[-1].append(plane)
        names.add(plane.name)
    return captures


def start_of(capture: Sequence[Plane]) -> int | None:
    """In nanoseconds since the epoch, where it says."""
    stats = (plane.stats.get("profile_start_time") for plane in capture)
    return next((value for value in stats if isinstance(value, int)), None)
