"""The geometry of the page's pictures. Places are percentages, from the left and the bottom."""

import math
from bisect import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from xfleet.analysis import Lane, OpCost, PastRun, Timeline
from xfleet.measures import Role
from xfleet.run import Op
from xfleet.words import scaled

PARTS = {"compute": "compute", "collective": "collectives", "transfer": "transfers", "idle": "idle"}
# In percent of the typical step. They are fixed, so that one hiccup cannot make the rest look calm.
SHADES = (2, 5, 10, 25, 50)
_MOST_TICKS = 6
_RANKS_NAMED = 12
_LONGEST_LABEL = 9
_CROWDED = 6  # Points that are nearer than this share a label.
_NARROWEST_HISTORY = 0.2  # Of the step, so that noise does not look like a change.

Ticks = list[tuple[float, str]]


class TimeAxis(NamedTuple):
    """In milliseconds."""

    low: float
    high: float
    stride: float

    @classmethod
    def between(cls, low: float, high: float) -> "TimeAxis":
        least = (high - low or 1) / (_MOST_TICKS - 1)
        power = 10.0 ** math.floor(math.log10(least))
        return cls(low, high, next(n * power for n in (1, 2, 5, 10) if n * power >= least))

    @classmethod
    def up_to(cls, ms: float) -> "TimeAxis":
        return cls.between(0, ms or 1)

    @classmethod
    def around(cls, times: Sequence[float]) -> "TimeAxis":
        """It does not start at zero, where a drift of a few percent would look flat."""
        middle = (min(times) + max(times)) / 2
        reach = max(1.2 * (max(times) - middle), _NARROWEST_HISTORY / 2 * middle)
        return cls.between(max(middle - reach, 0), middle + reach or 1)

    def place(self, ms: float) -> float:
        return round(100 * (ms - self.low) / (self.high - self.low), 2)

    def ticks(self) -> Ticks:
        unit, size = ("s", 1e3) if self.stride >= 500 else ("ms", 1)
        numbers = range(math.ceil(self.low / self.stride), int(self.high / self.stride) + 1)
        times = (number * self.stride for number in numbers)
        return [(self.place(ms), f"{ms / size:,g} {unit}" if ms else "0") for ms in times]


def evenly_labelled(labels: Sequence[object], most: int) -> Ticks:
    """For things that each have an equal part of the width."""
    chosen = range(0, len(labels), math.ceil(len(labels) / most))
    return [(middle_of(at, len(labels)), str(labels[at])) for at in chosen]


def middle_of(at: int, count: int) -> float:
    return round(100 * (at + 0.5) / count, 2)


class History(NamedTuple):
    places: list[tuple[float, float]]
    x_ticks: Ticks
    y_ticks: Ticks


def history(runs: Sequence[PastRun], step_name: str) -> History:
    axis = TimeAxis.around(times := [run.kinds[step_name].ms for run in runs])
    places = [(middle_of(at, len(times)), axis.place(ms)) for at, ms in enumerate(times)]
    names = (run.run.rpartition("/")[2] for run in runs)
    labels = ["…" * (len(name) > _LONGEST_LABEL) + name[-_LONGEST_LABEL:] for name in names]
    return History(places, evenly_labelled(labels, 4), axis.ticks())


def heat_cells(cells: Sequence[float | None], step_ms: float) -> Markup:
    """In percent of the step. A template would take ten times as long over a thousand rows."""

    def cell(ms: float) -> str:
        shade = bisect(SHADES, percent := round(100 * ms / (step_ms or math.inf)))
        return f"<td class=s{shade}>{percent}" if shade else f"<td>{percent}"

    return Markup("".join("<td>" if ms is None else cell(ms) for ms in cells))


def length_of(timeline: Timeline) -> float:
    return max(timeline.culprit.edges[-1], timeline.normal.edges[-1]) or 1


def lane_outlines(lane: Lane, length_ms: float) -> list[tuple[str, str]]:
    """For each part, the SVG path of it and of those below. The one at the back comes first."""
    x = (100 * np.array(lane.edges) / length_ms).round(2)
    heights = [*np.cumsum(lane.shares, axis=0), np.ones(len(x) - 1)]
    outlines = []
    for part, height in zip(PARTS, heights, strict=True):
        y = (100 - 100 * height).round().clip(0)
        changes = np.flatnonzero(np.diff(y, prepend=100))
        corners = "".join(f"H{x[index]:g}V{y[index]:g}" for index in changes)
        if lane.totals[part] > 0:
            outlines.append((part, f"M{x[0]:g} 100{corners}H{x[-1]:g}V100Z"))
    return outlines[::-1]


class LogAxis(NamedTuple):
    """In powers of ten."""

    low: int
    high: int

    @classmethod
    def around(cls, values: Sequence[float]) -> "LogAxis":
        low, high = math.log10(min(values)), math.log10(max(values))
        return cls(math.floor(low - 0.1), math.ceil(high + 0.1))

    def place(self, value: float) -> float:
        return round(100 * (math.log10(value) - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[float]:
        stride = math.ceil((self.high - self.low + 1) / _MOST_TICKS)
        return [10.0**power for power in range(self.low, self.high + 1, stride)]


class Roofline(NamedTuple):
    points: dict[int, tuple[float, float]]  # By the rank of their op.
    labels: dict[tuple[float, float], list[int]]  # The ranks of the ops that are around there.
    roof: list[tuple[float, float]]
    x_ticks: Ticks
    y_ticks: Ticks


def roofline(ops: list[OpCost], flops: float | None, bandwidth: float | None) -> Roofline | None:
    """None if no op has known FLOPs and bytes. Without both peaks, it has no roof."""
    known = [
        (rank, intensity, op.flops_per_second)
        for rank, op in enumerate((cost.op for cost in ops), start=1)
        if op.role == Role.COMPUTE and op.flops_per_second
        if (intensity := _flops_a_byte(op, bandwidth))
    ]
    if not known:
        return None
    ridge = [(flops / bandwidth, flops)] if flops and bandwidth else []
    across, up = map(LogAxis.around, zip(*ridge, *(each[1:] for each in known), strict=True))
    roof = []
    if flops and bandwidth:
        first = max(10.0**across.low, 10.0**up.low / bandwidth)
        roof = [(first, first * bandwidth), *ridge, (10.0**across.high, flops)]
    points = {rank: (across.place(x), up.place(y)) for rank, x, y in known}
    labels: dict[tuple[float, float], list[int]] = {}
    for rank, point in list(points.items())[:_RANKS_NAMED]:
        near = next((each for each in labels if math.dist(each, point) < _CROWDED), point)
        labels.setdefault(near, []).append(rank)
    return Roofline(
        points,
        labels,
        [(across.place(x), up.place(y)) for x, y in roof],
        [(across.place(x), f"{x:,g}") for x in across.ticks()],
        [(up.place(y), scaled(y, "").strip()) for y in up.ticks()],
    )


def _flops_a_byte(op: Op, bandwidth: float | None) -> float | None:
    """A TPU's op may find its bytes in a faster memory. Its efficiency counts only the others."""
    if op.bound == "memory" and op.efficiency and op.flops_per_second and bandwidth:
        return op.flops_per_second / (op.efficiency * bandwidth)
    return op.flops / op.bytes_accessed if op.flops and op.bytes_accessed else None
