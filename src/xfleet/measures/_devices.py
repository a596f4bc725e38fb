"""What each device is, how fast it can be, and how full its memory got."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_kinds
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.xspace import Plane, Times

# 16-bit operations a core and a cycle, from each compute capability on.
_NVIDIA_RATES = {(5, 0): 256, (7, 0): 1024, (8, 0): 2048, (8, 6): 1024, (9, 0): 4096, (10, 0): 8192}
_AMD_RATES = {(9, 4): 2048, (9, 5): 4096}


@dataclass(frozen=True)
class Peaks:
    """How fast a device can be."""

    device: str = ""
    """Such as `GPU:0`."""
    flops: float | None = None
    bytes_per_second: float | None = None


class Device(NamedTuple):
    device: str
    kind: str
    peak_flops: float | None
    peak_bytes_per_second: float | None
    peak_bytes: int | None
    capacity_bytes: int | None
    framework: str | None


def gpu_flops(
    cores: float, hertz: float, capability: tuple[int, int], is_amd: bool
) -> float | None:
    if is_amd:
        rate = _AMD_RATES.get(capability)
    else:
        rate = _NVIDIA_RATES.get(max((c for c in _NVIDIA_RATES if c <= capability), default=(0, 0)))
    return cores * hertz * (rate or 0) or None


def roofline(
    flops: Times, hbm_bytes: Times, seconds: NDArray[np.float64], device: Device | None
) -> tuple[pa.Array, pa.Array]:
    """Which peak each piece of work comes nearest to, and what share of it that is."""
    is_known = (np.minimum(flops, hbm_bytes) >= 0) & (flops | hbm_bytes > 0) & (seconds > 0)
    peak, bandwidth = (device.peak_flops, device.peak_bytes_per_second) if device else (None, None)
    is_known &= bool(peak and bandwidth)
    computing, moving = flops / (peak or 1), hbm_bytes / (bandwidth or 1)
    which = pa.array(1 * (computing >= moving), mask=~is_known)
    share = np.maximum(computing, moving) / np.where(is_known, seconds, 1)
    return pa.array(["memory", "compute"]).take(which), pa.array(share, mask=~is_known)


def describe_devices(
    planes: Mapping[str, Plane],
    times: Mapping[str, PlaneTimes],
    workers: Collection[str],
    given: Sequence[Peaks],
) -> Iterator[Device]:
    """The workers of one capture, and any other chip that has ops or allocations."""
    with_events = [each.plane_ops for each in times.values()]
    memory, framework = dict(_memory(with_events)), _framework(with_events)
    for name, plane in planes.items():
        is_used = name in times and times[name].tally[:, 0].any()
        if name in workers or (names.is_chip(plane.name) and (is_used or plane.name in memory)):
            size = int(_number(plane, names.MEMORY_SIZE)) or None
            peak_bytes, capacity = memory.get(plane.name, (None, size))
            flops, bandwidth = _peaks(plane, given)
            yield Device(name, _kind(plane), flops, bandwidth, peak_bytes, capacity, framework)


def _number(plane: Plane, stat: str) -> float:
    value = plane.stats.get(stat)
    return value if isinstance(value, int | float) and 0 < value < 2**63 else 0


def _capability(plane: Plane) -> tuple[int, int]:
    major, minor = (int(_number(plane, stat)) for stat in names.COMPUTE_CAPABILITY)
    return major, minor


def _kind(plane: Plane) -> str:
    if name := plane.stats.get(names.DEVICE_TYPE) or plane.stats.get(names.GPU_NAME):
        return str(name)
    if (capability := _capability(plane))[0]:
        vendor = plane.stats.get(names.VENDOR, names.NVIDIA)  # Older profilers knew no other.
        return f"{vendor!s} GPU {capability[0]}.{capability[1]}"
    return _short_name(plane).partition(":")[0]


def _short_name(plane: Plane) -> str:
    return plane.name.removeprefix(names.DEVICE_PLANE) if names.is_device(plane) else "CPU:0"


def _peaks(plane: Plane, given: Sequence[Peaks]) -> tuple[float | None, float | None]:
    """Those given for its name, else the first given for its type, else what the plane states."""
    name, stat = _short_name(plane), partial(_number, plane)
    alike = [each for each in given if each.device.partition(":")[0] == name.partition(":")[0]]
    chosen = max(alike, key=lambda each: each.device == name, default=Peaks())
    is_amd = plane.stats.get(names.VENDOR) == names.AMD
    cores, hertz = stat(names.CORE_COUNT), stat(names.CLOCK_KHZ) * 1e3
    flops = stat(names.PEAK_TERAFLOPS) * 1e12 or gpu_flops(cores, hertz, _capability(plane), is_amd)
    bandwidth = stat(names.PEAK_GIGABYTES) * 1e9 or stat(names.MEMORY_BANDWIDTH)
    return chosen.flops or flops, chosen.bytes_per_second or bandwidth or None


def _memory(planes: Sequence[PlaneOps]) -> Iterator[tuple[str, tuple[int, int | None]]]:
    """The peak and the capacity of each device's allocator, by the name of its plane."""
    for host in (each.plane for each in planes if not each.is_device):
        is_allocator = [names.ALLOCATED in kind.signature.stats for kind in host.kinds]
        if not len(rows := rows_of_kinds(host, is_allocator, host.lines)):
            continue
        used = host.integers(names.ALLOCATED, rows, 0) + host.integers(names.RESERVED, rows, 0)
        free, tpu = host.integers(names.AVAILABLE, rows), host.integers(names.INDEX_ON_HOST, rows)
        kind, peaks = host.kind[rows], dict[str, int]()
        keys = kind.astype(np.int64) << 32 | (tpu & 0xFFFF_FFFF)
        order = np.lexsort((-used, keys))
        highest = order[np.append(True, np.diff(keys[order]) != 0)]  # Of each key.
        for at in sorted(highest, key=lambda at: -used[at]):
            allocator = str(host.kinds[kind[at]].label(names.ALLOCATOR_NAME) or "")
            if device := names.plane_of_allocator(allocator, tpu[at]):
                peaks.setdefault(device, at)
        for device, at in peaks.items():
            yield device, (int(used[at]), int(used[at] + free[at]) if free[at] >= 0 else None)


def _framework(planes: Sequence[PlaneOps]) -> str | None:
    hosts = (each.plane for each in planes if not each.is_device)
    found = {names.framework_of(kind.name) for host in hosts for kind in host.kinds}
    modules = (m for each in planes for m in each.op_table.columns["module"].dictionary)
    if any(module.as_py().startswith(names.JAX_MODULES) for module in modules):
        found.add(names.JAX)
    # A JAX job may well read its input with tf.data.
    return next((name for name in names.FRAMEWORK_SPANS if name in found), None)
