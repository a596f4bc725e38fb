"""The buffers that are live when a module's memory peaks."""

from typing import NamedTuple

from xfleet.hlo._memory import find_peak
from xfleet.hlo._origins import origin_of
from xfleet.hlo._program import Program
from xfleet.hlo._shapes import part_of, shape_text
from xfleet.protos.hlo_pb2 import BufferAllocationProto, HloProto, LogicalBufferProto


class Buffer(NamedTuple):
    bytes: int
    shape: str | None
    op: str | None
    scope: str | None
    source: str | None
    purpose: str


def peak_buffers(data: bytes) -> list[Buffer]:
    """Of a serialized HloProto, the largest first."""
    program = Program((proto := HloProto.FromString(data)).hlo_module)
    ops = [op for computation in program.computations for op in computation.instructions]
    by_id, by_name = {op.id: op for op in ops}, {op.name.encode(): op for op in ops}
    buffers = {buffer.id: buffer for buffer in proto.buffer_assignment.logical_buffers}

    def describe(buffer: LogicalBufferProto, purpose: str) -> Buffer:
        at = buffer.defined_at
        op = by_name.get(at.instruction_name) or by_id.get(at.instruction_id)
        if op is None:
            return Buffer(buffer.size, None, None, None, None, purpose)
        scope, source, _ = origin_of(op, program)
        shape = shape_text(part_of(op.shape, at.shape_index))
        return Buffer(buffer.size, shape, op.name, scope, source, purpose)

    peak = find_peak(proto.buffer_assignment)
    found = [describe(buffers[key], "temporary") for key in peak.temporary if key in buffers]
    for allocation in peak.lasting:
        ids = (held.logical_buffer_id for held in allocation.assigned)
        if held := [buffers[key] for key in ids if key in buffers]:
            found.append(describe(max(held, key=lambda each: each.size), _purpose(allocation)))
    return sorted(found, key=lambda buffer: (-buffer.bytes, buffer.op or ""))


def _purpose(allocation: BufferAllocationProto) -> str:
    if allocation.is_entry_computation_parameter:
        return "parameter"
    return "constant" if allocation.is_constant else "output"
