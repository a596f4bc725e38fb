"""What each device is, how fast it can be, and how full its memory got."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.measures._capture import Capture
from xfleet.measures.ops._plane_ops import rows_of_kinds
from xfleet.measures.runtimes import _names as names
from xfleet.xspace import Plane, Times, Value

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
    flops: Times, hbm_bytes: Times, seconds: NDArray[np.float64], peaks: Peaks
) -> tuple[pa.Array, pa.Array]:
    """Which peak each piece of work comes nearest to, and what share of it that is."""
    is_known = (np.minimum(flops, hbm_bytes) >= 0) & (flops | hbm_bytes > 0) & (seconds > 0)
    is_known &= bool(peaks.flops and peaks.bytes_per_second)
    computing, moving = flops / (peaks.flops or 1), hbm_bytes / (peaks.bytes_per_second or 1)
    which = pa.array(1 * (computing >= moving), mask=~is_known)
    share = np.maximum(computing, moving) / np.where(is_known, seconds, 1)
    return pa.array(["memory", "compute"]).take(which), pa.array(share, mask=~is_known)


def describe_devices(capture: Capture, given: Sequence[Peaks]) -> Iterator[Device]:
    """The workers, and any other chip that has ops or allocations."""
    memory, framework = dict(_memory(capture)), _framework(capture)
    layer = capture.layers[0]
    for name, plane in capture.all_planes.items():
        is_used = name in layer.planes and layer.planes[name].tally[:, 0].any()
        if name in layer.workers or (names.is_chip(plane) and (is_used or plane.name in memory)):
            own, other = _stated_peaks(plane), _given_peaks(plane, given)
            size = int(_number(plane.stats, names.MEMORY_SIZE)) or None
            peak, capacity = memory.get(plane.name, (None, size))
            yield Device(
                name,
                _kind(plane),
                other.flops or own.flops,
                other.bytes_per_second or own.bytes_per_second,
                peak,
                capacity,
                framework,
            )


def _number(stats: Mapping[str, Value], name: str) -> float:
    value = stats.get(name)
    return value if isinstance(value, int | float) and 0 < value < 2**63 else 0


def _capability(plane: Plane) -> tuple[int, int]:
    major, minor = (int(_number(plane.stats, stat)) for stat in names.COMPUTE_CAPABILITY)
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


def _stated_peaks(plane: Plane) -> Peaks:
    def stat(name: str) -> float:
        return _number(plane.stats, name)

    is_amd = plane.stats.get(names.VENDOR) == names.AMD
    cores, hertz = stat(names.CORE_COUNT), stat(names.CLOCK_KHZ) * 1e3
    flops = stat(names.PEAK_TERAFLOPS) * 1e12 or gpu_flops(cores, hertz, _capability(plane), is_amd)
    bandwidth = stat(names.PEAK_GIGABYTES) * 1e9 or stat(names.MEMORY_BANDWIDTH)
    return Peaks(flops=flops, bytes_per_second=bandwidth or None)


def _given_peaks(plane: Plane, given: Sequence[Peaks]) -> Peaks:
    """Those of the same name, else the first of the same type."""
    name = _short_name(plane)
    alike = [each for each in given if each.device.partition(":")[0] == name.partition(":")[0]]
    return max(alike, key=lambda each: each.device == name, default=Peaks())


def _memory(capture: Capture) -> Iterator[tuple[str, tuple[int, int | None]]]:
    """The peak and the capacity of each device's allocator, by the name of its plane."""
    for host in (each.plane for each in capture.planes.values() if not each.is_device):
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


def _framework(capture: Capture) -> str | None:
    hosts = (each.plane for each in capture.planes.values() if not each.is_device)
    found = {names.framework_of(kind.name) for host in hosts for kind in host.kinds}
    modules = (m for ops in capture.planes.values() for m in ops.ops.columns["module"].dictionary)
    if any(module.as_py().startswith(names.JAX_MODULES) for module in modules):
        found.add(names.JAX)
    # A JAX job may well read its input with tf.data.
    return next((name for name in names.FRAMEWORK_SPANS if name in found), None)
