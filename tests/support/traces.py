"""Reads both trace formats into one form."""

import gzip
import io
import json
from decimal import Decimal
from typing import NamedTuple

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


def convert(data, **options):
    options = TraceOptions(**options)
    read = read_json if options.format == "json" else read_proto
    return read(written(convert_profile(decode_profile(data), options)))
