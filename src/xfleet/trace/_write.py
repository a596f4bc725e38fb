"""Writes processes as Chrome JSON or as a Trace proto, a block at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

from msgspec.json import encode

from xfleet.protos import trace_pb2
from xfleet.trace._gzip import Piece
from xfleet.trace._processes import Process
from xfleet.trace._render import Renderer
from xfleet.trace._sizes import pieces_of
from xfleet.trace._templates import JSON, PROTO, Spelling, blocks, compile_renderer

Metadata = Mapping[str, int | str]

_NAMES_AT_A_TIME = 1000


def json_pieces(processes: Sequence[Process], metadata: Metadata) -> Iterator[Piece]:
    """Chrome JSON, in pieces that are rendered as they are iterated, by any thread."""
    document = {"displayTimeUnit": "ns", "metadata": {"highres-ticks": True, **metadata}}
    # The events go inside the closing brackets.
    yield chain([encode(document | {"traceEvents": []}).removesuffix(b"]}")], _names(processes))
    yield from _all_events(processes, JSON)
    yield [b"]}\n"]


def proto_pieces(processes: Sequence[Process], metadata: Metadata) -> Iterator[Piece]:
    """A serialized Trace. The events follow the devices as further occurrences of their field."""
    trace = trace_pb2.Trace(metadata={key: str(value) for key, value in metadata.items()})
    for process in processes:
        device = trace.devices[process.id]
        device.name, device.device_id = process.name, process.id
        for thread_id, (name, sort_index) in process.threads.items():
            resource = device.resources[thread_id]
            resource.name, resource.resource_id, resource.sort_index = name, thread_id, sort_index
    yield [trace.SerializeToString(deterministic=True)]
    yield from _all_events(processes, PROTO)


def _all_events(processes: Sequence[Process], spelling: Spelling) -> Iterator[Piece]:
    for process in processes:
        if len(process.rows):
            yield from event_pieces(compile_renderer(process.plane, spelling), process)


def event_pieces(renderer: Renderer, process: Process) -> Iterator[Piece]:
    for part in pieces_of(process.plane, process.rows):
        yield _piece(renderer, process, part)


def _piece(renderer: Renderer, process: Process, part: slice) -> Piece:
    rows, threads = process.rows[part], process.thread_ids(part)
    yield from blocks(renderer, rows, threads, process.id, process.shift_ps)


def _names(processes: Sequence[Process]) -> Piece:
    events, comma = chain.from_iterable(map(_naming_events, processes)), b""
    while some := [*islice(events, _NAMES_AT_A_TIME)]:
        yield comma + encode(some)[1:-1]
        comma = b","


def _naming_events(process: Process) -> Iterator[dict[str, object]]:
    where: dict[str, object] = {"ph": "M", "pid": process.id}
    if process.name:
        yield {**where, "name": "process_name", "args": {"name": process.name}}
    yield {**where, "name": "process_sort_index", "args": {"sort_index": process.id}}
    for thread_id, (name, sort_index) in sorted(process.threads.items()):
        where["tid"] = thread_id
        if name:
            yield {**where, "name": "thread_name", "args": {"name": name}}
        yield {
            **where,
            "name": "thread_sort_index",
            "args": {"sort_index": sort_index or thread_id},
        }
