"""How full PyTorch's allocators got, and what held the memory then."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet import limits
from xfleet.measures._intervals import Rows
from xfleet.measures.calls._host_calls import HostCalls
from xfleet.measures.calls._places import Place
from xfleet.measures.runtimes import _names as names
from xfleet.xspace import HOST_PLANE, distinct_rows


class Allocation(NamedTuple):
    """The live tensors of one op at one place."""

    op: str | None
    scope: str | None
    source: str | None
    phase: str | None
    tensors: int | None
    """None for all that was allocated before the recording."""
    bytes: int


class MemoryPeak(NamedTuple):
    allocated_bytes: int
    reserved_bytes: int | None
    live: list[Allocation]
    """They add up to the peak. The largest comes first."""


def memory_peaks(host: HostCalls, gpus: Sequence[str]) -> Iterator[tuple[str, MemoryPeak]]:
    """By the name of the device's plane. Traces from before 2022 have no totals, and so no peak."""
    plane = host.plane
    rows = np.flatnonzero(host.nesting.named(names.MEMORY_EVENT.__eq__))
    rows = rows[plane.integers(names.TOTAL_ALLOCATED, rows) >= 0]
    rows = rows[np.argsort(plane.start_ps[rows], kind="stable")]
    is_on_host = plane.integers(names.DEVICE_KIND, rows, names.CPU_KIND) == names.CPU_KIND
    device = np.where(is_on_host, -1, plane.integers(names.DEVICE_ID, rows, 0).clip(0))
    numbers = np.unique(device)[: limits.MEASURED_PLANES].tolist()
    planes = {number: f"{names.DEVICE_PLANE}GPU:{number}" for number in numbers if number >= 0}
    if len(planes) == len(gpus):  # ROCm's kernels count the machine's CPUs among its devices.
        planes = dict(zip(planes, gpus, strict=True))
    for number in numbers:
        own = rows[device == number]
        allocated = plane.integers(names.TOTAL_ALLOCATED, own)
        reserved = int(plane.integers(names.TOTAL_RESERVED, own).max())
        peak = int(allocated[at := allocated.argmax()])
        found = MemoryPeak(
            peak, reserved if reserved > 0 else None, _live(host, own[: at + 1], peak)
        )
        yield planes.get(number, HOST_PLANE), found


def _live(host: HostCalls, events: Rows, total: int) -> list[Allocation]:
    """An allocation is live if it is the last thing that happened at its address."""
    latest = events[::-1][np.unique(host.plane.integers(names.ADDRESS, events)[::-1], True)[1]]
    sizes = host.plane.integers(names.BYTES, latest, 0)
    rows, sizes = latest[sizes > 0], sizes[sizes > 0]
    nesting = host.nesting
    op = nesting.around(nesting.is_op & ~nesting.named(names.ALLOCATING_OP.match))[rows]
    op = np.where(op >= 0, op, host.op[rows])
    places, place = host.places.of(rows)
    first, which = distinct_rows(np.where(op >= 0, host.plane.kind[op], -1), place)
    held, tensors = Counter[tuple[str | None, Place]](), Counter[tuple[str | None, Place]]()
    for at, size, count in zip(first, np.bincount(which, sizes), np.bincount(which), strict=True):
        key = nesting.name_of(op[at]) if op[at] >= 0 else None, places[place[at]]
        held[key] += int(size)
        tensors[key] += int(count)
    live = [Allocation(op, *place, tensors[op, place], size) for (op, place), size in held.items()]
    if (earlier := total - held.total()) > 0:
        live.append(Allocation(None, None, None, None, None, earlier))
    return sorted(live, key=lambda allocation: -allocation.bytes)
