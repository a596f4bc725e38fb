"""The events that fall in the chosen time window and steps."""

from collections.abc import Iterator, Sequence

import numpy as np

from xfleet.measures import steps_of
from xfleet.trace._options import TraceOptions
from xfleet.trace._templates import visible
from xfleet.xspace import Mask, Plane, Profile

Range = tuple[int | None, int | None]


def select(
    planes: Sequence[Plane], options: TraceOptions, step_windows: Sequence[Range] | None
) -> list[Mask]:
    masks = [visible(plane) for plane in planes]
    for plane, mask in zip(planes, masks, strict=True):
        if options.window_ps != (None, None):
            mask &= overlapping(plane, [options.window_ps])
        if step_windows is not None:
            mask &= overlapping(plane, step_windows)
    return masks


def overlapping(plane: Plane, windows: Sequence[Range]) -> Mask:
    """Which events overlap any of the windows. There may be thousands of those."""
    never = np.iinfo(np.int64).max
    spans = sorted(
        (min(start or 0, never), never if end is None else min(end, never))
        for start, end in windows
    )
    starts, ends = np.array([(-never, -never), *spans], np.int64).T
    # Of the windows that start before an event ends, the one that reaches furthest decides.
    before = np.searchsorted(starts, plane.start_ps + np.maximum(plane.duration_ps, 1)) - 1
    mask: Mask = plane.start_ps < np.maximum.accumulate(ends)[before]
    return mask


def windows_of_steps(profile: Profile, ranges: Sequence[Range]) -> Iterator[tuple[int, int]]:
    """From when the first plane begins a range of steps to when the last one ends it."""
    planes = steps_of(profile)
    for first, last in ranges:
        spans = []
        for number, start, end in planes:
            chosen = (number >= (first or 0)) & (last is None or number <= last)
            if chosen.any():
                spans.append((int(start[chosen].min()), int(end[chosen].max())))
        if spans:
            yield min(start for start, _ in spans), max(end for _, end in spans)
