"""The peak memory of a module, from its buffer assignment."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from xfleet.protos.hlo_pb2 import BufferAllocationProto, BufferAssignmentProto, HeapSimulatorTrace

_Event = HeapSimulatorTrace.Event


class Peak(NamedTuple):
    bytes: int
    lasting: list[BufferAllocationProto]
    """The parameters, constants and outputs."""
    temporary: list[int]
    """The ids of the other buffers that are live then."""


def find_peak(assignment: BufferAssignmentProto, memory_space: int = 0) -> Peak:
    """What lasts the whole run, plus the most that temporary buffers ever hold at once."""
    # Thread-local allocations are on a stack, not in the memory space.
    allocations = [
        allocation
        for allocation in assignment.buffer_allocations
        if allocation.color == memory_space and not allocation.is_thread_local
    ]
    lasting = list(filter(_lasts, allocations))
    trace = _temporary_trace(assignment, allocations)
    sizes = {buffer.id: buffer.size for buffer in assignment.logical_buffers}
    events = trace.events if trace else []
    heap = _Heap(events, sizes)
    at_peak = _Heap(islice(events, heap.events_to_peak), sizes)
    return Peak(sum(each.size for each in lasting) + heap.peak, lasting, [*at_peak.live.values()])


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


class _Heap:
    """The state of a heap simulation after some events."""

    def __init__(self, events: Iterable[_Event], sizes: Mapping[int, int]) -> None:
        self.peak = self.events_to_peak = 0
        self.live: dict[int, int] = {}  # For each stretch of memory, the buffer that claimed it.
        canonical: dict[int, int] = {}
        users: Counter[int] = Counter()
        held = 0
        for count, event in enumerate(events, start=1):
            if event.kind == _Event.SHARE_WITH:
                shared = event.share_with_canonical_id
                canonical[event.buffer_id] = canonical.get(shared, shared)
            buffer = canonical.get(event.buffer_id, event.buffer_id)
            if event.kind != _Event.FREE:
                users[buffer] += 1
                if users[buffer] == 1:
                    self.live[buffer] = event.buffer_id
                    if (held := held + sizes.get(buffer, 0)) > self.peak:
                        self.peak, self.events_to_peak = held, count
            elif users[buffer]:
                users[buffer] -= 1
                if not users[buffer]:
                    del self.live[buffer]
                    held -= sizes.get(buffer, 0)
