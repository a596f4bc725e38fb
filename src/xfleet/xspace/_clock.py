"""Puts every event on one clock whose picoseconds are never negative and fit in 64 bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xfleet.xspace._captures import captures_in, start_of
from xfleet.xspace._model import Mask, Plane, Times

# About 53 days. A start plus a duration still fits.
MAX_PS = (1 << 62) - 1
PS_PER_MS = 1e9
YEAR_2001_SECONDS = 1e9  # A later time since the epoch is a date.
CLAMPED = "negative durations, or times more than 53 days apart, were clamped"
_INT64 = np.iinfo(np.int64)
_LONGEST_SILENCE_US = 600 * 10**6
_DAY_US = 86_400 * 10**6
_STRAY_SHARE = 0.1  # Of the events of the capture's main burst.


class _Offsets(NamedTuple):
    """The events of one line, as they came."""

    timestamp_ns: int
    values: Times
    durations: Times
    first: int
    last: int

    @property
    def is_epoch(self) -> bool:
        return self.timestamp_ns * 1000 > MAX_PS

    def delayed(self, nanoseconds: int) -> "_Offsets":
        """For a line that counts from the start of a later capture."""
        later = self._replace(timestamp_ns=self.timestamp_ns + nanoseconds)
        return self if self.is_epoch or later.is_epoch else later


def stray_events(start_us: Times, duration_us: Times, is_unset: Mask) -> Mask:
    """The few events that lie minutes from all the others, with no span between.

    A profiler that misses a timestamp leaves 0 or garbage, which must not date the capture.
    Events whose start `is_unset` are strays however many they are, unless others follow soon.
    """
    if not len(start_us) or np.ptp(start_us) <= _LONGEST_SILENCE_US:
        return np.zeros(len(start_us), bool)
    order = np.argsort(start_us)
    start, is_set = start_us[order], ~is_unset[order]
    busy_until = np.maximum.accumulate(start + duration_us[order].clip(0, _DAY_US) * is_set)
    burst = np.append(0, np.cumsum(start[1:] - busy_until[:-1] > _LONGEST_SILENCE_US))
    events = np.bincount(burst, is_set)
    is_few = (events < events.max()) & (events <= max(1, _STRAY_SHARE * events.max()))
    is_stray = np.empty(len(start), bool)
    is_stray[order] = is_few[burst]
    return is_stray


def rebase(planes: Sequence[Plane], warnings: list[str]) -> tuple[int, int | None]:
    """Turns offsets into start times, in place. Returns the time base and the wall clock."""
    captures = captures_in(planes)
    starts = list(map(start_of, captures))
    capture_ns = min((start for start in starts if start is not None), default=None)
    lines = [
        _Offsets(
            line.timestamp_ns,
            offsets,
            plane.duration_ps[line.rows],
            int(offsets.min()),
            int(offsets.max()),
        ).delayed(delay)
        for capture, start in zip(captures, starts, strict=True)
        for delay in [0 if start is None or capture_ns is None else start - capture_ns]
        for plane in capture
        for line in plane.lines
        if len(offsets := plane.start_ps[line.rows])
    ]
    if len(set(starts) - {None}) > 1:
        warnings.append(f"it joins {len(captures)} captures, which were put on one clock")
    epoch_ns = _epoch_base(lines, capture_ns, warnings)
    origins = [(line.timestamp_ns - line.is_epoch * epoch_ns) * 1000 for line in lines]

    first = min((at + line.first for at, line in zip(origins, lines, strict=True)), default=0)
    last = max((at + line.last for at, line in zip(origins, lines, strict=True)), default=0)
    early: list[Mask] = []
    counts_from_an_event = first < 0 or epoch_ns not in (0, capture_ns)
    if counts_from_an_event and last - first > _LONGEST_SILENCE_US * 10**6:
        early, first = _early_strays(lines, origins)
    strays = sum(map(np.count_nonzero, early))
    shift_ns = first // 1000 if first < 0 or last > MAX_PS or strays else 0
    for origin, line in zip(origins, lines, strict=True):
        _add(line, origin - shift_ns * 1000)
    if strays:
        for is_early, line in zip(early, lines, strict=True):
            line.values[is_early] = line.durations[is_early] = 0
        warnings.append(f"{strays:,} events with impossible times were moved to its start")

    clamped = last - shift_ns * 1000 > MAX_PS
    for durations in (plane.duration_ps for plane in planes if len(plane)):
        if durations.min() < 0 or durations.max() > MAX_PS:
            durations.clip(0, MAX_PS, out=durations)
            clamped = True
    if clamped:
        warnings.append(CLAMPED)

    zero_ns = epoch_ns or capture_ns
    time_base_ns = min(max(epoch_ns + shift_ns, _INT64.min), _INT64.max)
    if zero_ns is None or not 0 < zero_ns + shift_ns < _INT64.max - MAX_PS // 1000:
        return time_base_ns, None
    return time_base_ns, zero_ns + shift_ns


def _epoch_base(lines: Sequence[_Offsets], capture_ns: int | None, warnings: list[str]) -> int:
    """What to subtract from the lines that count from 1970; 0 if there are none."""
    earliest = min((line.timestamp_ns for line in lines if line.is_epoch), default=0)
    if not earliest or all(line.is_epoch for line in lines):
        return earliest
    if capture_ns is not None and abs(earliest - capture_ns) * 1000 < MAX_PS:
        return capture_ns
    warnings.append("its lines use two clocks; the epoch lines were moved to start at zero")
    return earliest


def _early_strays(lines: Sequence[_Offsets], origins: Sequence[int]) -> tuple[list[Mask], int]:
    """Those of each line, and the start of the first other event."""
    placed = list(zip(lines, origins, strict=True))
    start_us = np.concatenate([line.values // 10**6 + origin // 10**6 for line, origin in placed])
    duration_us = np.concatenate([line.durations // 10**6 for line in lines])
    is_stray = stray_events(start_us, duration_us, np.zeros(len(start_us), bool))
    ends = np.cumsum([len(line.values) for line in lines])
    early = np.split(start_us < start_us[~is_stray].min(), ends[:-1])
    return early, min(
        origin + int(line.values[~is_early].min())
        for (line, origin), is_early in zip(placed, early, strict=True)
        if not is_early.all()
    )


def _add(line: _Offsets, origin: int) -> None:
    """Adds `origin` to the offsets, stopping at MAX_PS."""
    if origin + line.first > MAX_PS:
        line.values[:] = MAX_PS
        return
    if origin + line.last > MAX_PS:
        line.values.clip(max=MAX_PS - origin, out=line.values)
    # Modulo 2^64, which is exact because the sums fit, although `origin` itself may not.
    unsigned = line.values.view(np.uint64)
    unsigned += np.uint64(origin % (1 << 64))
