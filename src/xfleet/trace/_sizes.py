"""How much text events come to. A file refers to its names, and a trace spells each one out."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from xfleet import limits
from xfleet.trace._templates import Rows
from xfleet.xspace import Plane, Profile, Times

_PIECE_EVENTS = 1 << 14
_PIECE_BYTES = 32 << 20
_SHORT = 4096  # References to no more letters than this are not worth looking for.


def why_too_large(profile: Profile, events: Iterable[tuple[Plane, Rows]]) -> str | None:
    """If some of its events pass the limit on what may be spelt out from one file."""
    size = sum(len(plane.data) for plane in profile.planes)
    most, total = max(limits.TRACE_RATIO * size, limits.RATIO_EXEMPT_BYTES), 0
    planes = [plane for plane in profile.planes if len(plane)]
    if sum(len(plane) * _longest(plane) for plane in planes) <= most:
        return None
    for plane, rows in events:
        if plane.is_shortened and len(rows):
            return "its event names and stats repeat more text than the limit allows"
        total += sum(int(sizes.sum()) for _, sizes in _sizes(plane, rows))
    if total <= most:
        return None
    return (
        f"its events come to {total / 1e6:,.0f} MB of text, "
        f"and the limit for a file of its size is {most / 1e6:,.0f} MB"
    )


def pieces_of(plane: Plane, rows: Rows) -> Iterator[slice]:
    """Parts of some rows that are each small enough to be held as text."""
    if _PIECE_EVENTS * _longest(plane) <= _PIECE_BYTES:
        yield from (slice(at, at + _PIECE_EVENTS) for at in range(0, len(rows), _PIECE_EVENTS))
        return
    for at, sizes in _sizes(plane, rows):
        cuts = [0, len(sizes)]
        if sizes.sum() > _PIECE_BYTES:
            cuts[1:1] = (np.flatnonzero(np.diff(sizes.cumsum() // _PIECE_BYTES)) + 1).tolist()
        yield from (slice(at + first, at + end) for first, end in pairwise(cuts))


def _longest(plane: Plane) -> float:
    """What no event's text exceeds. That mostly saves looking at each."""
    is_unknown = plane.is_shortened or _has_long_text(plane)
    return math.inf if is_unknown else int(plane.kinds.text_sizes.max(initial=0))


def _has_long_text(plane: Plane) -> bool:
    return max(map(len, plane.stat_names.values()), default=0) > _SHORT


def _sizes(plane: Plane, rows: Rows) -> Iterator[tuple[int, Times]]:
    of_kind, has_long_text = plane.kinds.text_sizes, _has_long_text(plane)
    for at in range(0, len(rows), _PIECE_EVENTS):
        some = rows[at : at + _PIECE_EVENTS]
        sizes = of_kind.take(plane.kind.take(some))
        yield at, np.maximum(sizes, plane.referred_sizes(some)) if has_long_text else sizes
