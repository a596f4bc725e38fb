"""What we want to know of a module, worked out once a process however many hosts ran it."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from google.protobuf.message import DecodeError

from xfleet.hlo._memory import peak_bytes
from xfleet.protos.hlo_pb2 import HloProto

_REMEMBERED = 1024


class Analysis(NamedTuple):
    module_name: str
    instructions: int
    heap_trace_events: int
    peak_bytes: int
    opcodes: Mapping[str, str]  # By instruction name.


_lock = threading.Lock()
_analyses: dict[str, Analysis | None] = {}


def analyse(sha256: str, data: bytes) -> Analysis | None:
    """None if the bytes are not an HloProto."""
    with _lock:
        analysis = _analyses.pop(sha256) if sha256 in _analyses else _analyse(data)
        _analyses[sha256] = analysis
        if len(_analyses) > _REMEMBERED:
            del _analyses[next(iter(_analyses))]
        return analysis


def _analyse(data: bytes) -> Analysis | None:
    try:
        proto = HloProto.FromString(data)
    except DecodeError:
        return None
    if not proto.HasField("hlo_module"):
        return None
    computations = proto.hlo_module.computations
    traces = proto.buffer_assignment.heap_simulator_traces
    return Analysis(
        module_name=proto.hlo_module.name,
        instructions=sum(len(computation.instructions) for computation in computations),
        heap_trace_events=sum(len(trace.events) for trace in traces),
        peak_bytes=peak_bytes(proto.buffer_assignment),
        opcodes={op.name: op.opcode for each in computations for op in each.instructions},
    )
