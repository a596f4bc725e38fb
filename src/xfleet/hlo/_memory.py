"""The peak memory of a module, from its buffer assignment."""

from collections import Counter
from collections.abc import Mapping

from xfleet.protos.hlo_pb2 import BufferAllocationProto, BufferAssignmentProto, HeapSimulatorTrace

_Event = HeapSimulatorTrace.Event


def peak_bytes(assignment: BufferAssignmentProto, memory_space: int = 0) -> int:
    """What lasts the whole run, plus the most that temporary buffers ever hold at once."""
    # Thread-local allocations are on a stack, not in the memory space.
    allocations = [
        allocation
        for allocation in assignment.buffer_allocations
        if allocation.color == memory_space and not allocation.is_thread_local
    ]
    lasting = sum(allocation.size for allocation in allocations if _lasts(allocation))
    trace = _temporary_trace(assignment, allocations)
    sizes = {buffer.id: buffer.size for buffer in assignment.logical_buffers}
    return lasting + (_replay(trace, sizes) if trace else 0)


def _lasts(allocation: BufferAllocationProto) -> bool:
    return (
        allocation.is_entry_computation_parameter
        or allocation.is_constant
        or allocation.maybe_live_out
    )


def _temporary_trace(
    assignment: BufferAssignmentProto, allocations: list[BufferAllocationProto]
) -> HeapSimulatorTrace | None:
    """The trace of the first temporary allocation that has one, else the space's longest."""
    traces = [trace for trace in assignment.heap_simulator_traces if trace.events]
    owner = {held.logical_buffer_id: a.index for a in allocations for held in a.assigned}
    # Older files leave buffer_allocation_index out, so go by the buffers themselves.
    by_allocation = {owner.get(trace.events[0].buffer_id): trace for trace in reversed(traces)}
    for allocation in allocations:
        if not _lasts(allocation) and allocation.index in by_allocation:
            return by_allocation[allocation.index]
    in_space = (trace for trace in traces if trace.events[0].buffer_id in owner)
    return max(in_space, key=lambda trace: len(trace.events), default=None)


def _replay(trace: HeapSimulatorTrace, sizes: Mapping[int, int]) -> int:
    canonical: dict[int, int] = {}
    users: Counter[int] = Counter()
    live = peak = 0
    for event in trace.events:
        if event.kind == _Event.SHARE_WITH:
            shared = event.share_with_canonical_id
            canonical[event.buffer_id] = canonical.get(shared, shared)
        buffer = canonical.get(event.buffer_id, event.buffer_id)
        if event.kind != _Event.FREE:
            users[buffer] += 1
            if users[buffer] == 1:
                live += sizes.get(buffer, 0)
                peak = max(peak, live)
        elif users[buffer]:
            users[buffer] -= 1
            if not users[buffer]:
                live -= sizes.get(buffer, 0)
    return peak
