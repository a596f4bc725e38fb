"""Small profiles that would cost far more than their size."""

import json
import random

from tests.support.spaces import plane, space
from xfleet.protos.xplane_pb2 import XPlane

LONG_TEXT = random.Random(0).randbytes(50_000).hex().encode()  # Which hardly compresses.


def _gpu(stat):
    gpu = XPlane(name=b"/device:GPU:0")
    gpu.stat_metadata[1].name, gpu.stat_metadata[2].name = stat, LONG_TEXT
    return gpu, gpu.lines.add(id=1, name=b"Stream #1")


def events_sharing_a_text(events):
    gpu, stream = _gpu(b"kernel_details")
    gpu.event_metadata[1].name = b"gemm"
    for at in range(events):
        added = stream.events.add(metadata_id=1, offset_ps=2000 * at, duration_ps=1000)
        added.stats.add(metadata_id=1, ref_value=2)
    return space(gpu)


def kinds_sharing_a_text(kinds):
    gpu, stream = _gpu(b"tf_op")
    for key in range(1, kinds + 1):
        gpu.event_metadata[key].name = b"gemm_%d" % key
        gpu.event_metadata[key].stats.add(metadata_id=1, ref_value=2)
        stream.events.add(metadata_id=key, offset_ps=2000 * key, duration_ps=1000)
    return space(gpu)


def distinct_names(names):
    thread = (host := plane("/host:CPU")).lines.add(id=1, name=b"python")
    for key in range(1, names + 1):
        host.event_metadata[key].name = b"request_%d" % key
        thread.events.add(metadata_id=key, offset_ps=2000 * key, duration_ps=1000)
    return space(host)


def many_planes(planes):
    devices = [XPlane(id=index, name=b"/device:TPU:%d" % index) for index in range(planes)]
    for device in devices:
        device.event_metadata[1].name = b"fusion.1"
        device.lines.add(id=1, name=b"XLA Ops").events.add(metadata_id=1, duration_ps=1000)
    return space(*devices)


def pytorch_trace(events, *, names=10, threads=1):
    """Ops in turn, in 20 steps. Its size is the same however many names and threads it has."""

    def span(category, name, thread, start, length):
        place = {"pid": 1, "tid": 10**5 + thread, "ts": 10**6 + start, "dur": length}
        return {"ph": "X", "cat": category, "name": name, **place}

    period = 2 * events // 20
    spans = [span("user_annotation", f"ProfilerStep#{n}", 0, n * period, period) for n in range(20)]
    for at in range(events):
        spans.append(span("cpu_op", f"aten::{at % names:06}", at % threads, 2 * at, 1))
    return json.dumps({"schemaVersion": 1, "traceEvents": spans}, separators=",:").encode()
