"""A decoded profile.

A plane has millions of events but only hundreds of *kinds* of event. Two events are of one kind
when they share their metadata, carry the same stats in the same order, and agree on the labels.
Python reasons about kinds; NumPy and the kernel apply the result to the events.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.protos import xplane_pb2
from xfleet.xspace import _scan

Value = int | float | str | bytes
Times = NDArray[np.int64]
Mask = NDArray[np.bool_]

HOST_PLANE = "/host:CPU"

# Stats that say what an event is, rather than how one occurrence of it went.
LABELS = frozenset(["hlo_category", "hlo_module", "hlo_op", "program_id", "step_name"])
DEVICE_LABELS = LABELS | {"tf_op"}  # On the host, it is on every allocation.


class Signature(NamedTuple):
    """What the events of one kind have in common, apart from their metadata."""

    key: int
    stats: tuple[str | None, ...]  # In wire order. None for a stat with no value.
    labels: Mapping[str, Value]
    occurrences: int | None  # Set on an aggregate, which has no start.


class Kind(NamedTuple):
    name: str
    display_name: str
    constants: Mapping[str, Value]  # The stats on the metadata.
    signature: Signature

    def label(self, name: str) -> Value | None:
        return self.signature.labels.get(name, self.constants.get(name))


class Line(NamedTuple):
    id: int  # The display id, where there is one.
    name: str
    timestamp_ns: int
    rows: slice  # Of the plane's columns.


@dataclass(eq=False)
class Plane:
    id: int
    name: str
    stats: Mapping[str, Value]
    lines: list[Line]
    kinds: list[Kind]
    stat_names: Mapping[int, str]
    missing_ids: int  # Of those that it uses, and its dictionaries lack.
    header: xplane_pb2.XPlane = field(repr=False)  # All but the lines.
    data: memoryview = field(repr=False)
    # One entry an event, in wire order.
    position: NDArray[np.uint32]
    start_ps: Times
    duration_ps: Times
    kind: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.kind)

    def integers(
        self, stat: str, rows: slice | NDArray[np.integer], default: int | Times = -1
    ) -> Times:
        """The value of an integer stat on each of some events."""
        positions = self.position[rows]
        values = np.full(len(positions), default, np.int64)
        if ids := sorted(key for key, name in self.stat_names.items() if name == stat):
            _scan.integers(self.data, positions, np.array(ids, np.int64), values)
        return values

    def line_of(self, rows: NDArray[np.integer]) -> NDArray[np.intp]:
        """The index of the line that each of some events, in ascending order, is on."""
        ends = np.searchsorted(rows, np.array([line.rows.stop for line in self.lines], rows.dtype))
        return np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))


@dataclass(eq=False)
class Profile:
    """One XSpace, ready to be turned into traces, tables and modules."""

    planes: list[Plane] = field(repr=False)
    """The columns. Their layout is not part of the public API."""
    warnings: list[str]
    """What the profiler complained of, and what had to be mended."""
    damage: str | None
    """Why some of the file could not be read. The planes that were whole are kept."""
    time_base_ns: int
    """What was subtracted from every time to bring it into range. Usually 0."""
    wall_clock_ns: int | None
    """Time zero in nanoseconds since the epoch, where the file says."""
