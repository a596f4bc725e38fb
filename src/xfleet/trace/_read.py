"""Reads our own traces back, for someone who has the output folder but not the profiles.

Each format is turned into the events of JAX's JSON. That takes a loop in Python, so whatever is
outside the time that is wanted is passed over first.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from xfleet import BadInputError
from xfleet.protos import perfetto_pb2, trace_pb2
from xfleet.readers import Stream, read_jax_json
from xfleet.storage import FileInfo, Storage
from xfleet.trace._perfetto import ROOT_TRACK
from xfleet.trace._sift import lines_within
from xfleet.xspace import MAX_PS, Profile

Window = tuple[int, int]

_EVENTS_A_PIECE = 1 << 13


class _Identity(msgspec.Struct):
    """What an event has in both of two traces. Its thread may differ, if overlaps were spread."""

    pid: int
    name: str
    ts: float = -1


_IDENTITY = msgspec.json.Decoder(_Identity, strict=False)


def read_traces(
    storage: Storage,
    files: Sequence[FileInfo],
    windows: Sequence[Window],
    stalls: FileInfo | None = None,
) -> Profile:
    """One host's trace, or its parts, as a profile with at least the events in those windows.

    Those of its `stalls` are added. With no windows it has them all.
    Raises BadInputError if a file is not whole.
    """
    starts, ends = zip(*windows or [(0, MAX_PS)], strict=True)
    window = min(starts), max(ends)
    events: Iterator[bytes] = (e for file in files for e in _events_in(storage, file, window))
    if stalls:
        events = _together(events, _events_in(storage, stalls, window))
    batches = iter(lambda: b",".join(islice(events, _EVENTS_A_PIECE)), b"")
    pieces = chain([b'{"traceEvents":[{}'], (b"," + batch for batch in batches), [b"]}"])
    return read_jax_json(pieces)


def _together(events: Iterable[bytes], more: Iterable[bytes]) -> Iterator[bytes]:
    """An event that both have counts once."""
    seen: Counter[tuple[int, str, int]] = Counter()
    for event in events:
        seen[_key_of(event)] += 1
        yield event
    for event in more:
        seen[key := _key_of(event)] -= 1
        if seen[key] < 0 or key[2] < 0:  # The names of threads have no time.
            yield event


def _key_of(event: bytes) -> tuple[int, str, int]:
    about = _IDENTITY.decode(event)
    return about.pid, about.name, math.floor(about.ts * 1000 + 0.5)


def _events_in(storage: Storage, file: FileInfo, window: Window) -> Iterator[bytes]:
    stream = Stream(storage, file.path, file.size)
    try:
        if file.path.endswith(".json.gz"):
            yield from _of_json(stream, window)
        else:
            read = _of_proto if file.path.endswith(".pb") else _of_perfetto
            yield from map(msgspec.json.encode, read(b"".join(stream), window))
    except (DecodeError, LookupError, ValueError) as error:
        raise BadInputError(f"{file.path} is damaged: {stream.damage or error}") from None
    if stream.damage:
        raise BadInputError(f"{file.path} is damaged: {stream.damage}")


def _of_json(pieces: Iterable[bytes], window: Window) -> Iterator[bytes]:
    """The first line has the names of processes and threads, and each other line an event."""
    blocks = _whole_lines(pieces)
    opening, _, rest = next(blocks, b"").partition(b"\n")
    opening = opening.removesuffix(b",").removesuffix(b"]}") + b"]}"
    yield from map(msgspec.json.encode, msgspec.json.decode(opening)["traceEvents"])
    for block in chain([rest], blocks):
        for line in lines_within(block, window[0] / 1e6, window[1] / 1e6).splitlines():
            yield line[:-1] if line.endswith(b",") else line.removesuffix(b"]}")


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        whole, newline, rest = (rest + piece).rpartition(b"\n")
        if newline:
            yield whole


def _of_proto(data: bytes, window: Window) -> Iterator[dict[str, Any]]:
    trace = trace_pb2.Trace.FromString(data)
    for pid, device in trace.devices.items():
        yield _naming("process", pid, 0, device.name)
        yield from (_naming("thread", pid, tid, r.name) for tid, r in device.resources.items())
    for event in trace.trace_events:
        start, end = event.timestamp_ps, event.timestamp_ps + event.duration_ps
        if start <= window[1] and end >= window[0]:
            args = dict(event.args)
            yield _event(event.device_id, event.resource_id, event.name, start, end, args)


def _of_perfetto(data: bytes, window: Window) -> Iterator[dict[str, Any]]:
    packets = perfetto_pb2.Trace.FromString(data).packets
    for _, sequence in groupby(packets, attrgetter("sequence")):
        yield from _of_sequence(sequence, window)


def _of_sequence(
    packets: Iterator[perfetto_pb2.Packet], window: Window
) -> Iterator[dict[str, Any]]:
    """We wrote its text, its tracks, its ends, and then its begins, in the order of their ends."""
    interned = next(packets).interned
    names, keys, values = (
        {each.id: each.text for each in texts}
        for texts in (interned.event_names, interned.arg_names, interned.arg_values)
    )
    places: dict[int, tuple[int, str]] = {}  # By track.
    ends: deque[int] = deque()
    for packet in packets:
        event, start = packet.event, packet.timestamp_ns * 1000
        if event.type == event.END:
            ends.append(start)
        elif event.type:
            end = start if event.type == event.INSTANT else ends.popleft()
            if start <= window[1] and end >= window[0]:
                args = {keys[arg.name_id]: _value_of(arg, values) for arg in event.args}
                yield _event(*places[event.track], names[event.name_id], start, end, args)
        elif (track := packet.track).parent == ROOT_TRACK:
            yield _naming("process", track.id, 0, track.name)
        elif track.parent:
            places[track.id] = track.parent, track.name
            yield _naming("thread", track.parent, track.name, track.name)


def _value_of(arg: perfetto_pb2.Arg, texts: dict[int, str]) -> object:
    field = arg.WhichOneof("value")
    return texts[arg.text_id] if field == "text_id" else getattr(arg, field or "text")


def _naming(what: str, pid: int, tid: object, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _event(pid: int, tid: object, name: str, start: int, end: int, args: object) -> dict[str, Any]:
    ts, dur = (f"{ps // 10**6}.{ps % 10**6:06}" for ps in (start, end - start))
    return {"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": ts, "dur": dur, "args": args}
