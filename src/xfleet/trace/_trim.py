"""Chooses the events of a trace that is over its limit.

Each function takes the planes, a mask of the candidates in each, and the limit.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from xfleet.trace._templates import Rows
from xfleet.xspace import Mask, Plane, Times

_CHUNK = 1 << 18


def rows_of(mask: Mask | Rows) -> Rows:
    """The events that a mask chooses. Given rows in its place, it returns those."""
    if mask.dtype != bool:
        return mask.astype(np.uint32, copy=False)
    if mask.all():
        return np.arange(len(mask), dtype=np.uint32)
    rows = np.empty(np.count_nonzero(mask), np.uint32)
    done = 0
    for part in _chunks(mask):
        found = np.flatnonzero(mask[part]) + part.start
        rows[done : done + len(found)] = found
        done += len(found)
    return rows


def earliest(planes: Sequence[Plane], masks: Sequence[Mask], limit: int) -> list[Mask]:
    """The first `limit` events to start, and any that start together with the last of them."""
    pairs = list(zip(planes, masks, strict=True))
    starts = (plane.start_ps[part][mask[part]] for plane, mask in pairs for part in _chunks(mask))
    cutoff = _nth_smallest(starts, limit)
    return [mask & (plane.start_ps <= cutoff) for plane, mask in pairs]


def longest(planes: Sequence[Plane], masks: Sequence[Mask], limit: int) -> list[Mask]:
    """The `limit` longest events. Those that tie for the last places are thinned evenly."""
    pairs = list(zip(planes, masks, strict=True))
    negated = (-p.duration_ps[part][mask[part]] for p, mask in pairs for part in _chunks(mask))
    cutoff = -_nth_smallest(negated, limit)
    kept = [mask & (plane.duration_ps > cutoff) for plane, mask in pairs]
    tied = [rows_of(mask & (plane.duration_ps == cutoff)) for plane, mask in pairs]
    places = limit - sum(map(np.count_nonzero, kept))
    winners = np.linspace(0, sum(map(len, tied)) - 1, places).round().astype(np.int64)
    for mask, rows in zip(kept, _pick(tied, winners), strict=True):
        mask[rows] = True
    return kept


def split(planes: Sequence[Plane], masks: Sequence[Mask], limit: int) -> list[list[Rows]]:
    """Every event, in parts of at most `limit` that follow one another in time."""
    starts = [plane.start_ps[mask] for plane, mask in zip(planes, masks, strict=True)]
    starts = [np.concatenate(starts)]
    order = np.argsort(starts.pop(), kind="stable")
    rows = [rows_of(mask) for mask in masks]
    return [_pick(rows, np.sort(order[at : at + limit])) for at in range(0, len(order), limit)]


def _pick(rows: Sequence[Rows], indices: Times) -> list[Rows]:
    """The entries at sorted `indices` of the concatenation of `rows`, still plane by plane."""
    offsets = np.cumsum([0, *map(len, rows)])
    bounds = np.searchsorted(indices, offsets)
    return [some[indices[bounds[i] : bounds[i + 1]] - offsets[i]] for i, some in enumerate(rows)]


def _chunks(mask: Mask | Rows) -> Iterator[slice]:
    return (slice(at, at + _CHUNK) for at in range(0, len(mask), _CHUNK))


def _nth_smallest(chunks: Iterable[Times], n: int) -> int:
    """Selects without sorting, and holds little more than `n` values at a time."""
    smallest = np.empty(0, np.int64)
    for chunk in chunks:
        if len(smallest) == n:
            chunk = chunk[chunk < smallest.max()]
        smallest = np.concatenate([smallest, chunk])
        if len(smallest) > n:
            smallest.partition(n - 1)
            smallest = smallest[:n]
    return int(smallest.max())
