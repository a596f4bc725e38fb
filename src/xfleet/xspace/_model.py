"""A decoded profile.

A plane has millions of events but only hundreds of *kinds* of event. Two events are of one kind
when they share their metadata, carry the same stats in the same order, and agree on the labels.
Python reasons about kinds; NumPy and the kernel apply the result to the events.
"""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.protos import xplane_pb2
from xfleet.xspace import _scan
from xfleet.xspace._dictionary import Dictionary, text
from xfleet.xspace._kinds import Kind, Kinds, Value

Times = NDArray[np.int64]
Mask = NDArray[np.bool_]

HOST_PLANE = "/host:CPU"
METADATA_PLANE = "/host:metadata"  # Its dictionary of events holds the HLO modules.
ENVIRONMENT_PLANE = "Task Environment"


def distinct_rows(*columns: NDArray[np.integer] | Mask) -> tuple[Times, Times]:
    """The first row of each distinct combination, and which each row has. No value is below -1."""
    key, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if size * (radix := int(column.max(initial=0)) + 2) >= 2**62:
            key, size = np.unique(key, return_inverse=True)[1], len(key)
        key, size = key * radix + column + 1, size * radix
    return np.unique(key, return_index=True, return_inverse=True)[1:]


def rows_with_ids(ids: Times, wanted: Times) -> Times:
    """For each that is wanted, the first row with that id, or -1. A negative id is none."""
    if not len(ids):
        return np.full(len(wanted), -1)
    order = np.argsort(ids, kind="stable")
    rows: Times = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    rows[(ids[rows] != wanted) | (wanted < 0)] = -1
    return rows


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
    kinds: Kinds
    first_position: Times  # For each kind, that of its first event.
    stat_names: Mapping[int, str]
    missing_ids: int  # Of those that it uses, and its dictionaries lack.
    header: xplane_pb2.XPlane = field(repr=False)
    """All but the lines. Nor has it the dictionary of events, if that is only for `kinds`."""
    data: memoryview = field(repr=False)
    # One entry an event, in wire order.
    position: NDArray[np.uint32]
    start_ps: Times
    duration_ps: Times
    kind: NDArray[np.int32]
    is_shortened: bool = False  # Whether the text of its kinds was cut.
    unnamed_kinds: int = 0  # Those past the limit, which share its last kind.

    def __len__(self) -> int:
        return len(self.kind)

    def integers(
        self, stat: str, rows: slice | NDArray[np.integer], default: int | Times = -1
    ) -> Times:
        """The value of an integer stat on each of some events."""
        positions = self.position[rows]
        values = np.full(len(positions), default, np.int64)
        if len(ids := self._ids_of(stat)):
            _scan.integers(self.data, positions, ids, values, stat in self.kinds.repeated_stats)
        return values

    def texts(self, stat: str, rows: NDArray[np.integer]) -> tuple[list[str], Times]:
        """The distinct values of a text stat on some events, and which each has.

        The last is empty, and is that of the events without it.
        """
        values, which = _scan.texts(self.data, self.position[rows], self._ids_of(stat))
        return [*map(text, values), ""], np.where(which < 0, len(values), which)

    def _ids_of(self, stat: str) -> Times:
        return np.array(sorted(k for k, name in self.stat_names.items() if name == stat), np.int64)

    def sample(
        self, stat: str, most: int, names: Container[str] | None = None
    ) -> Iterator[tuple[Kind, list[Value]]]:
        """The kinds that have a stat, each with its values on some evenly spaced events."""
        dictionary, number = Dictionary(self.header), xplane_pb2.XEvent.STATS_FIELD_NUMBER
        is_chosen = [
            stat in k.signature.stats and (names is None or k.name in names) for k in self.kinds
        ]
        order = np.flatnonzero(np.array(is_chosen, bool)[self.kind])
        order = order[np.argsort(self.kind[order], kind="stable")]
        indices, firsts = np.unique(self.kind[order], return_index=True)
        for index, rows in zip(indices.tolist(), np.split(order, firsts[1:]), strict=False):
            positions = self.position[rows[:: len(rows) // most + 1]].tolist()
            bodies = (self.data[_scan.body(self.data, each)] for each in positions)
            found = (dictionary.stats(body, number) for body in bodies)
            yield self.kinds[index], [stats[stat] for stats in found if stat in stats]

    def referred_sizes(self, rows: NDArray[np.integer]) -> Times:
        """The letters that the stats of each of some events take from the dictionary."""
        ids, sizes = np.array([(k, len(v)) for k, v in sorted(self.stat_names.items())]).T.copy()
        return _scan.referred_sizes(self.data, self.position[rows], ids, sizes)

    def line_of(self, rows: NDArray[np.integer]) -> NDArray[np.intp]:
        """The index of the line that each of some events, in ascending order, is on."""
        ends = np.searchsorted(rows, self.line_ends.astype(rows.dtype))
        return np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))

    @cached_property
    def line_ends(self) -> NDArray[np.intp]:
        """The row after the last of each line."""
        return np.array([line.rows.stop for line in self.lines], np.intp)


@dataclass(eq=False)
class Profile:
    """One host's decoded profile, ready to be turned into traces, tables and modules."""

    planes: list[Plane] = field(repr=False)
    """The events, stored as columns. Their layout is not part of the public API."""
    warnings: list[str]
    """The profiler's own warnings, and what xfleet had to fix or leave out."""
    damage: str | None
    """Why part of the file could not be read, or None. The intact planes are kept."""
    time_base_ns: int
    """The offset subtracted from every timestamp to bring it into range. Usually 0."""
    wall_clock_ns: int | None
    """Time zero in nanoseconds since the epoch, or None if the file does not say."""
    machine: str | None = None
    """The name of the machine that recorded it, or None if the file does not say."""
    step_marker: str | None = None
    """Set this to a regular expression for the spans that mark its steps, as `--step_marker`."""
