"""Reads every format of trace into one form."""

import gzip
import io
import json
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from xfleet.protos import perfetto_pb2
from xfleet.protos.trace_pb2 import Trace
from xfleet.trace import TraceOptions, convert_profile
from xfleet.xspace import decode_profile


class Event(NamedTuple):
    pid: int
    tid: int
    name: str
    start: int
    duration: int
    args: dict


class Read(NamedTuple):
    processes: dict
    threads: dict  # (pid, tid) to (name, sort index).
    events: list
    metadata: dict

    @property
    def names(self):
        return [event.name for event in self.events]


def _no_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def _no_constants(constant):
    raise AssertionError(f"{constant} is not JSON")


def read_json(data):
    document = json.loads(
        gzip.decompress(data).decode(),
        parse_float=Decimal,
        parse_constant=_no_constants,
        object_pairs_hook=_no_repeats,
    )
    processes, names, order, events = {}, {}, {}, []
    for row in document["traceEvents"]:
        if row.get("ph") == "X":
            times = (int(row[key] * 1_000_000) for key in ("ts", "dur"))
            events.append(Event(row["pid"], row["tid"], row["name"], *times, row.get("args", {})))
        elif row.get("name") == "process_name":
            processes[row["pid"]] = row["args"]["name"]
        elif row.get("name") == "thread_name":
            names[row["pid"], row["tid"]] = row["args"]["name"]
        elif row.get("name") == "thread_sort_index":
            order[row["pid"], row["tid"]] = row["args"]["sort_index"]
    threads = {key: (names.get(key, ""), index) for key, index in order.items()}
    return Read(processes, threads, events, document["metadata"])


def read_proto(data, schema=Trace):
    trace = schema.FromString(data)
    return Read(
        {pid: device.name for pid, device in trace.devices.items()},
        {
            (pid, tid): (resource.name, resource.sort_index or tid)
            for pid, device in trace.devices.items()
            for tid, resource in device.resources.items()
        },
        [
            Event(e.device_id, e.resource_id, e.name, e.timestamp_ps, e.duration_ps, dict(e.args))
            for e in trace.trace_events
        ],
        dict(getattr(trace, "metadata", {})),
    )


def written(traces, **options):
    file = io.BytesIO()
    traces.write(file, **options)
    return file.getvalue()


def read_perfetto(data):
    """As the viewer does: by time, with ties in the order of the file, and a stack a track.

    A thread is the name of its track. Times are nanoseconds, and arrows are the arg `flows`.
    """
    packets = perfetto_pb2.Trace.FromString(gzip.decompress(data) if data[:1] != b"\n" else data)
    tracks = {p.track.id: p.track for p in packets.packets if p.HasField("track")}
    texts = {
        (packet.sequence, field.name, text.id): text.text
        for packet in packets.packets
        for field, some in packet.interned.ListFields()
        for text in some
    }

    def value(sequence, arg):
        field = arg.WhichOneof("value")
        return (
            texts[sequence, "arg_values", arg.text_id]
            if field == "text_id"
            else getattr(arg, field)
        )

    events, stacks = [], defaultdict(list)
    for packet in sorted(packets.packets, key=lambda packet: packet.timestamp_ns):
        event, sequence = packet.event, packet.sequence
        if event.type in (event.BEGIN, event.INSTANT):
            track, name = tracks[event.track], texts[sequence, "event_names", event.name_id]
            args = {texts[sequence, "arg_names", a.name_id]: value(sequence, a) for a in event.args}
            args |= {"flows": list(event.flows)} if event.flows else {}
            stacks[event.track].append(
                Event(track.parent, track.name, name, packet.timestamp_ns, 0, args)
            )
        if event.type in (event.END, event.INSTANT):
            begun = stacks[event.track].pop()
            events.append(begun._replace(duration=packet.timestamp_ns - begun.start))
    assert not any(stacks.values())
    notes = {note.name: note.value for note in packets.packets[0].notes.notes}
    processes = {event.pid: tracks[event.pid].name for event in events}
    return Read(processes, {}, sorted(events, key=lambda e: (e.start, -e.duration)), notes)


def convert(data, **options):
    options = TraceOptions(**options)
    read = {"json": read_json, "proto": read_proto, "perfetto": read_perfetto}[options.format]
    return read(written(convert_profile(decode_profile(data), options)))
