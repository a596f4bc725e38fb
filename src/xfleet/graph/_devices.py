"""Devices: their names, which ops they run, and the files that describe them."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from functools import lru_cache
from importlib import resources
from typing import Any, NamedTuple

from xfleet import BadInputError, UsageError
from xfleet.graph._library import REF, Library, builtin_kernels, builtin_ops, kernel_for
from xfleet.graph._node import Node
from xfleet.protos.tensor_pb2 import DT_STRING
from xfleet.typed_files import load_text_tree, suggestion

_PART = re.compile(
    r"job:(?P<job>[\w*-]+)|replica:(?P<replica>\d+|\*)|task:(?P<task>\d+|\*)"
    r"|(?:device:)?(?P<type>[A-Za-z_]\w*|\*)(?::(?P<id>\d+|\*))?"
)
_BUNDLED = re.compile(r"/devices-(\w+)\.yaml$")
_HOST_ONLY = re.compile(r"Dataset|Summary|PyFunc|Table|Reader|Queue|^(Parse|Decode|Encode|String)")


class DeviceName(NamedTuple):
    """Any part may be left open."""

    job: str | None = None
    replica: str | None = None
    task: str | None = None
    type: str | None = None
    id: str | None = None

    def __str__(self) -> str:
        place = "".join(f"/{k}:{v}" for k, v in zip(self._fields[:3], self, strict=False) if v)
        return place + (
            f"/device:{self.type or '*'}:{self.id or '*'}" if self.type or self.id else ""
        )

    def agrees_with(self, other: "DeviceName") -> bool:
        return all(a is None or b is None or a == b for a, b in zip(self, other, strict=True))

    def filled_from(self, other: "DeviceName") -> "DeviceName":
        return DeviceName(*(a or b for a, b in zip(self, other, strict=True)))


LOCAL = DeviceName("localhost", "0", "0", None, "0")


@lru_cache(maxsize=4096)
def parse_device(name: str) -> DeviceName:
    parts: dict[str, str] = {}
    for piece in filter(None, name.split("/")):
        if not (found := _PART.fullmatch(piece)):
            raise BadInputError(f"{name!r} is not the name of a device")
        parts |= {
            key: value for key, value in found.groupdict().items() if value not in (None, "*")
        }
    if parts.get("type") in ("cpu", "gpu"):
        parts["type"] = parts["type"].upper()
    return DeviceName(**parts)


def full_name(name: str) -> str:
    """`GPU:1` is `/job:localhost/replica:0/task:0/device:GPU:1`."""
    return str(parse_device(name).filled_from(LOCAL))


@dataclass(frozen=True)
class Device:
    """A device to place ops on. It has the fields of TensorFlow's DeviceProperties, and more."""

    name: str
    """Such as `GPU:0`. It is expanded to the full name, with job, replica and task."""
    type: str = ""
    """Such as `CPU` or `GPU`. By default, the type in its name."""
    num_cores: float = 0
    """CPU cores, or a GPU's multiprocessors."""
    frequency: float = 0
    """The clock rate, in MHz."""
    bandwidth: float = 0
    """Memory bandwidth, in KB/s."""
    memory_size: float = 0
    """In bytes. 0 means unknown."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Further properties, such as a GPU's `{"architecture": "8.0"}`."""
    gigaops: float = 0
    """Operations per nanosecond. If set, it overrides the rate from cores and frequency."""
    overhead_ns: float = 0
    """The time to launch one kernel."""
    link_bandwidth: float = 0
    """Bandwidth to other devices, in KB/s."""
    supported_ops: Sequence[str] = ()
    """Globs of ops that it can run, overriding the rule for its type."""
    unsupported_ops: Sequence[str] = ()
    """Globs of ops that it cannot run, overriding the rule for its type."""
    model: str = ""
    """The name shown in estimates, such as `NVIDIA T4`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", full_name(self.name))
        object.__setattr__(self, "type", self.type or parse_device(self.name).type or "")


ONE_CPU = (Device("CPU:0", num_cores=4, frequency=2500, bandwidth=20e6),)


def supports(device: Device, node: Node, library: Library) -> bool:
    for verdict, patterns in ((False, device.unsupported_ops), (True, device.supported_ops)):
        if any(fnmatchcase(node.op, pattern) for pattern in patterns):
            return verdict
    if node.op not in builtin_ops():  # A function, or a custom op whose kernels we cannot know.
        return node.op in library.functions or device.type == "CPU"
    if kernel_for(node, device.type):
        return True
    if device.type == "CPU":
        return False
    # The bundled kernels are of a build for the CPU, so for accelerators this is a rule of thumb.
    dtypes = {dtype % REF for dtype in library.input_dtypes(node) + library.output_dtypes(node)}
    is_numeric = DT_STRING not in dtypes and not _HOST_ONLY.search(node.op)
    return is_numeric and (node.op not in builtin_kernels() or bool(kernel_for(node, "CPU")))


def read_devices(path: str | os.PathLike[str]) -> tuple[Device, ...]:
    """Reads a device file.

    Args:
        path: A YAML or JSON file that maps each device's name to its properties, optionally under
            the key `devices`. Or the name of a bundled file, such as `a100`.

    Returns:
        The devices, in the file's order.

    Raises:
        UsageError: The file cannot be read, or is invalid.
    """
    document = load_text_tree(_device_file(os.fspath(path)))
    described = document.get("devices", document)
    if not isinstance(described, dict) or not described:
        raise UsageError(f"{path} must map device names to their properties")
    try:
        devices = tuple(_device(name, properties or {}) for name, properties in described.items())
    except (ValueError, AttributeError, TypeError) as error:
        raise UsageError(f"{path}: {error}") from None
    if len({device.name for device in devices}) < len(devices):
        raise UsageError(f"{path} names one device twice")
    return devices


def _device_file(path: str) -> str:
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    files = sorted(map(str, resources.files("xfleet.configs").iterdir()))
    bundled = {found[1]: file for file in files if (found := _BUNDLED.search(file))}
    if path.lower() not in bundled:
        raise UsageError(f"there is no device file {path}; those bundled are {', '.join(bundled)}")
    return bundled[path.lower()]


# TensorFlow has these too, and nothing that we work out depends on them.
_IGNORED = re.compile(r"vendor|num_registers|l\d_cache_size|shared_memory_size\w+")


def _device(name: str, properties: Mapping[str, Any]) -> Device:
    known = {each.name: each.default for each in fields(Device)[1:]}
    values: dict[str, Any] = {}
    for key, value in properties.items():
        if _IGNORED.fullmatch(key):
            continue
        if key not in known:
            raise ValueError(f"{name} has the unknown property {key}{suggestion(key, known)}")
        if known[key] == 0:
            values[key] = _number(value, f"{key} of {name}")
        elif key == "environment":
            values[key] = {k: str(v) for k, v in value.items()}
        elif key in ("type", "model"):
            values[key] = str(value).upper() if key == "type" else str(value)
        else:
            values[key] = [value] if isinstance(value, str) else value
    if not parse_device(name).type or not parse_device(name).id:
        raise ValueError(f"{name} is not the name of one device, such as GPU:0")
    return Device(name, **values)


def _number(value: Any, what: str) -> float:
    with suppress(ValueError, TypeError):
        if 0 <= (number := float(value)) < math.inf:
            return number
    raise ValueError(f"{what} is {value!r}, not a plain number with no commas or unit")
