"""What we want to know of a module, worked out once a process however many hosts ran it."""

import threading
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from google.protobuf.message import DecodeError

from xfleet.hlo._collectives import describe_collectives
from xfleet.hlo._instructions import describe_instructions
from xfleet.hlo._memory import find_peak
from xfleet.hlo._shapes import shape_text
from xfleet.protos.hlo_pb2 import HloProto

T = TypeVar("T")


class ModuleFacts(NamedTuple):
    module_name: str
    instructions: int
    heap_trace_events: int
    peak_bytes: int
    opcodes: Mapping[str, str]  # By instruction name.
    signature: str  # The shapes of its arguments.
    devices: int | None  # How many it runs on at once, on all hosts.


class _ByHash(Generic[T]):
    """Remembers a function of a module's bytes without keeping them, as `lru_cache` would."""

    def __init__(self, function: Callable[[bytes], T], most: int) -> None:
        self._function, self._most = function, most
        self._lock = threading.Lock()
        self._results: dict[str, T] = {}

    def __call__(self, sha256: str, data: bytes) -> T:
        with self._lock:
            results = self._results
            results[sha256] = results.pop(sha256) if sha256 in results else self._function(data)
            if len(results) > self._most:
                del results[next(iter(results))]
            return results[sha256]


def _analyse(data: bytes) -> ModuleFacts | None:
    """None if the bytes are not an HloProto."""
    try:
        proto = HloProto.FromString(data)
    except DecodeError:
        return None
    if not proto.HasField("hlo_module"):
        return None
    computations = proto.hlo_module.computations
    traces = proto.buffer_assignment.heap_simulator_traces
    entry = (each for each in computations if each.id == proto.hlo_module.entry_computation_id)
    parameters = (op for each in entry for op in each.instructions if op.opcode == "parameter")
    partitions = proto.hlo_module.device_assignment.partitions
    return ModuleFacts(
        module_name=proto.hlo_module.name,
        instructions=sum(len(computation.instructions) for computation in computations),
        heap_trace_events=sum(len(trace.events) for trace in traces),
        peak_bytes=find_peak(proto.buffer_assignment).bytes,
        opcodes={op.name: op.opcode for each in computations for op in each.instructions},
        signature=" ".join(sorted(shape_text(op.shape) for op in parameters)),
        devices=sum(len(partition.ids) for partition in partitions) or None,
    )


analyse = _ByHash(_analyse, most=1024)
# Apart, since it takes longer, and a profile also carries modules that did not run in it.
instructions_of = _ByHash(describe_instructions, most=256)
collectives_of = _ByHash(describe_collectives, most=256)
