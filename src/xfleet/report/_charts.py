"""The geometry of the page's pictures. Places are percentages of a picture's width and height."""

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from xfleet.analysis import Finding, Lane, OpCost, Timeline
from xfleet.measures import Role
from xfleet.run import Op
from xfleet.wording import BudgetLine
from xfleet.words import scaled

PARTS = {"compute": "compute", "collective": "collectives", "transfer": "transfers", "idle": "idle"}
# In percent of the typical step. They are fixed, so that one hiccup cannot make the rest look calm.
SHADES = (2, 5, 10, 25, 50)
_MOST_TICKS = 6
_RANKS_NAMED = 12
_CROWDED = 6  # Points that are nearer than this share a label.


def place_of(finding: Finding, parts: Sequence[BudgetLine]) -> float:
    """Where its cost begins on the bar of the budget: under the part that it is found in."""
    part = {"op": "compute", "collective": "collective", "transfer": "transfer"}.get(finding.kind)
    before = takewhile(lambda each: each.part != (part or "idle"), parts)
    return 100 * float(max(min(sum(each.share for each in before), 1 - (finding.share or 0)), 0))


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


class Axis(NamedTuple):
    """In powers of ten."""

    low: int
    high: int

    @classmethod
    def around(cls, values: Sequence[float]) -> "Axis":
        low, high = math.log10(min(values)), math.log10(max(values))
        return cls(math.floor(low - 0.1), math.ceil(high + 0.1))

    def place(self, value: float) -> float:
        return round(100 * (math.log10(value) - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[float]:
        stride = math.ceil((self.high - self.low + 1) / _MOST_TICKS)
        return [10.0**power for power in range(self.low, self.high + 1, stride)]


class Roofline(NamedTuple):
    points: list[tuple[float, float]]  # The costliest first.
    labels: dict[tuple[float, float], list[int]]  # The ranks of the ops that are around there.
    roof: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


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
    across, up = map(Axis.around, zip(*ridge, *(each[1:] for each in known), strict=True))
    roof = []
    if flops and bandwidth:
        first = max(10.0**across.low, 10.0**up.low / bandwidth)
        roof = [(first, first * bandwidth), *ridge, (10.0**across.high, flops)]
    points = {rank: (across.place(x), 100 - up.place(y)) for rank, x, y in known}
    labels: dict[tuple[float, float], list[int]] = {}
    for rank, point in list(points.items())[:_RANKS_NAMED]:
        near = next((each for each in labels if math.dist(each, point) < _CROWDED), point)
        labels.setdefault(near, []).append(rank)
    return Roofline(
        list(points.values()),
        labels,
        [(across.place(x), 100 - up.place(y)) for x, y in roof],
        [(across.place(x), f"{x:,g}") for x in across.ticks()],
        [(100 - up.place(y), scaled(y, "")) for y in up.ticks()],
    )


def _flops_a_byte(op: Op, bandwidth: float | None) -> float | None:
    """A TPU's op may find its bytes in a faster memory. Its efficiency counts only the others."""
    if op.bound == "memory" and op.efficiency and op.flops_per_second and bandwidth:
        return op.flops_per_second / (op.efficiency * bandwidth)
    return op.flops / op.bytes_accessed if op.flops and op.bytes_accessed else None


def trend_points(times: Sequence[float]) -> list[tuple[float, float]]:
    """The height starts at zero, so that noise does not look like a change."""
    top = max(times) or 1
    return [
        (round(100 * index / max(len(times) - 1, 1), 2), round(100 - 100 * ms / top, 2))
        for index, ms in enumerate(times)
    ]
