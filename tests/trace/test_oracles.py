"""Traces against those of TensorFlow and JAX."""

import functools
import gzip
from collections import Counter

import pytest

from tests.support.commands import SAMPLE_PROFILE
from tests.support.traces import convert, read_json, read_proto, written
from xfleet.trace import TraceOptions, convert_profile
from xfleet.xspace import decode_profile

PROFILES = [
    "cpu-tf2",
    "cpu-tf2.10-hlo",
    "cpu-tf2.9-legacy-hlo",
    "nvidia-tf2",
    "rocm-jax-attention",
    "rocm-jax-conv",
    "rocm-jax-gemm",
    "tpu-jax-inference",
]
# TensorFlow 2.10 shows the first two and hides the others; later releases do the opposite.
CHANGED_SINCE_2_10 = {"program_id", "symbol_id", "kernel_details", "bytes_accessed"}


def comparable(trace, ignored=(), shortest=0):
    return [
        (
            trace.processes[event.pid],
            event.tid,
            event.name,
            event.start,
            max(event.duration, shortest),
            tuple(sorted(item for item in event.args.items() if item[0] not in ignored)),
        )
        for event in trace.events
    ]


def threads(trace):
    return {(trace.processes[pid], tid): about for (pid, tid), about in trace.threads.items()}


@pytest.mark.parametrize("trace_format", ["json", "proto"])
@pytest.mark.parametrize("name", PROFILES)
def test_every_event_equals_tensorflows(shared, name, trace_format):
    folder = shared / "profiles" / name
    expected = read_proto(gzip.decompress(next(folder.glob("*.trace.pb.gz")).read_bytes()))

    ours = convert(next(folder.glob("*.xplane.pb")).read_bytes(), format=trace_format)

    same = functools.partial(
        comparable, ignored=CHANGED_SINCE_2_10, shortest=trace_format == "json"
    )
    assert same(ours) == same(expected)
    assert threads(ours) == threads(expected)
    assert sorted(ours.processes.values()) == sorted(expected.processes.values())


def test_tpu_ops_keep_the_stats_on_their_metadata(shared):
    trace = convert((shared / "profiles/tpu-jax-inference/tpu-host.xplane.pb").read_bytes())
    copy = next(event for event in trace.events if event.name == "copy-done.3")
    assert copy.args["hlo_category"] == "copy-done"
    assert copy.args["bytes_accessed"] == "5368709120"
    assert "flops" not in copy.args


@pytest.mark.parametrize("trace_format", ["json", "proto"])
def test_a_new_jax_profile_equals_jaxs_own_trace(tmp_path, trace_format):
    import jax

    step = jax.jit(lambda x: jax.numpy.tanh(x @ x).sum())
    step(x := jax.numpy.ones((64, 64)))
    with jax.profiler.trace(tmp_path):
        for number in range(3):
            with jax.profiler.StepTraceAnnotation("train", step_num=number):
                step(x).block_until_ready()

    theirs = read_json(next(tmp_path.rglob("*.trace.json.gz")).read_bytes())
    ours = convert(next(tmp_path.rglob("*.xplane.pb")).read_bytes(), format=trace_format)

    def at_nanoseconds(trace):  # JAX prints doubles, a hair off the true value.
        rows = comparable(trace)
        return Counter((*row[:3], round(row[3], -2), round(row[4], -2), row[5]) for row in rows)

    assert len(theirs.events) > 20
    assert at_nanoseconds(ours) == at_nanoseconds(theirs)


def test_tensorflow_reads_the_proto_in_the_same_process():
    from tensorflow.tsl.profiler.protobuf import trace_events_pb2

    profile = decode_profile(SAMPLE_PROFILE.read_bytes())
    data = written(convert_profile(profile, TraceOptions(format="proto")))
    assert read_proto(data, trace_events_pb2.Trace).events == read_proto(data).events != []
