"""Planes as the processes of a trace, and lines as their threads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import count
from typing import NamedTuple

import numpy as np

from xfleet.trace._templates import Rows
from xfleet.xspace import HOST_PLANE, Mask, Plane, Times

_HOST_PROCESS_ID = 701
_DEVICE_FAMILIES = ("/device:GPU:", "/device:TPU:", "/device:CUSTOM:")
_UINT32 = 0xFFFF_FFFF


class Thread(NamedTuple):
    name: str
    sort_index: int  # 0 sorts by id.


class Arrows(NamedTuple):
    """For each event of a plane, the range of the ids of the arrows that start or end at it."""

    first: Times
    number: Times

    @classmethod
    def of(cls, plane: Plane, rows: Times, first: Times, number: Times | Mask) -> "Arrows":
        arrows = cls(np.zeros(len(plane), np.int64), np.zeros(len(plane), np.int64))
        arrows.first[rows], arrows.number[rows] = first, number
        return arrows


@dataclass(frozen=True, eq=False)
class Process:
    id: int
    name: str
    plane: Plane
    threads: dict[int, Thread]
    line_threads: Rows  # The thread id of each line.
    rows: Rows  # The events to write.
    row_threads: Rows | None = None  # The thread id of each of those, if not that of its line.
    shift_ps: int = 0  # Whole nanoseconds.
    arrows: Arrows | None = None

    def thread_ids(self, part: slice) -> Rows:
        """The thread id of each of `rows[part]`."""
        if self.row_threads is not None:
            return self.row_threads[part]
        return self.line_threads[self.plane.line_of(self.rows[part])]


def choose_planes(planes: Sequence[Plane], choice: str) -> list[Plane]:
    """The planes that `--planes` asks for, with TensorFlow's own choice first."""
    host = [plane for plane in planes if plane.name == HOST_PLANE][:1]
    families = ([p for p in planes if p.name.startswith(prefix)] for prefix in _DEVICE_FAMILIES)
    original = host + next(filter(None, families), [])
    if choice == "tensorflow":
        return original
    everything = dict.fromkeys([*original, *filter(len, planes)])
    return [plane for plane in everything if choice == "all" or fnmatchcase(plane.name, choice)]


def lay_out(all_planes: Sequence[Plane], chosen: Sequence[Plane]) -> list[Process]:
    """A process, with no events yet, for each chosen plane."""
    planes = list(filter(set(chosen).__contains__, all_planes))
    wanted = [_HOST_PROCESS_ID if p.name == HOST_PLANE else 1 + p.id for p in planes]
    ids = dict(zip(planes, distinct_ids(wanted), strict=True))
    return [_process(ids[plane], plane) for plane in chosen]


def side_by_side(hosts: Iterable[tuple[str, int, Sequence[Process]]]) -> list[Process]:
    """The processes of several hosts in one trace. Each host has a name, and a shift in time."""
    numbers: dict[tuple[str, int], int] = {}
    joined = []
    for index, (host, shift_ps, processes) in enumerate(hosts):
        for process in processes:
            number = numbers.setdefault((host, process.id), len(numbers) + 1)
            arrows = process.arrows and process.arrows._replace(
                first=process.arrows.first + (index << 40)
            )
            name = f"{host} {process.name}"
            joined.append(replace(process, id=number, name=name, shift_ps=shift_ps, arrows=arrows))
    return joined


def distinct_ids(wanted: Sequence[int]) -> list[int]:
    """Each id cut to 32 bits, or a fresh one if an earlier id came out the same."""
    cut = [value & _UINT32 for value in wanted]
    fresh = unused_ids(cut)
    first = {value: index for index, value in reversed(list(enumerate(cut)))}
    return [value if first[value] == index else next(fresh) for index, value in enumerate(cut)]


def unused_ids(used: Iterable[int]) -> Iterator[int]:
    taken = set(used)
    return (value for value in count(1) if value not in taken)


def _process(process_id: int, plane: Plane) -> Process:
    line_ids = list(dict.fromkeys(line.id for line in plane.lines))
    thread_id = dict(zip(line_ids, distinct_ids(line_ids), strict=True))
    threads = {
        thread_id[line.id]: Thread(line.name, ordinal if plane.name == HOST_PLANE else 0)
        for ordinal, line in enumerate(plane.lines, start=1)
    }
    line_threads = np.array([thread_id[line.id] for line in plane.lines], np.uint32)
    return Process(process_id, plane.name, plane, threads, line_threads, np.empty(0, np.uint32))
