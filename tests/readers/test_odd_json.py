"""What PyTorch and its relatives really write: invalid JSON, unset times, and older forms."""

import gzip
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.captures import NOON, pytorch_capture, read, save
from tests.support.commands import put, query, xfleet
from tests.support.formats import kineto, span
from tests.support.traces import written
from xfleet import BadInputError
from xfleet.inputs import discover, named_inputs, processed
from xfleet.readers._kineto import read_kineto
from xfleet.storage import Storage
from xfleet.trace import convert_profile

BASE = {"baseTimeNanoseconds": 10**18}


def events(name="op", **args):
    return [
        span("user_annotation", "ProfilerStep#1", 1, 70),
        span("python_function", name, 2, 9),
        span("kernel", "ncclDevKernel_AllReduce", 30, 30, pid=0, **args, correlation=1),
        span("user_annotation", name, 40, 9),
    ]


def in_pieces(text, size):
    return read_kineto(text[at : at + size] for at in range(0, len(text), size))


def trace_of(profile):
    assert profile.damage is None
    return written(convert_profile(profile))


@pytest.mark.parametrize("size", [40, 10**6])
@pytest.mark.parametrize(
    "name",
    [
        'load "tiles"',
        '{"device": "cpu", "dtype": "float32"}(12): run',
        'x = Library("_test", "IMPL")\n(1): <module>',
        'say "a", "b": c',
        'cache["key"]',
        '"',
        "aten::\x01",
        r"app\data.py(27): load_batch",
        "C:\\logs\\",
    ],
)
def test_a_name_that_was_not_escaped_is_read_as_it_is(name, size):
    pasted = kineto(*events("@"), indent=1, **BASE).replace(b"@", name.encode())
    profile = in_pieces(pasted, size)
    assert trace_of(profile) == trace_of(read_kineto([kineto(*events(name), **BASE)]))
    assert profile.warnings == []


@given(st.text(' ab"\\:,[]{}\n', max_size=12))
def test_no_name_costs_the_other_events(name):
    spans = [
        span("cpu_op", "before", 1, 1),
        span("cpu_op", "@", 3, 1),
        span("cpu_op", "after", 5, 1),
    ]
    profile = read_kineto(
        [kineto(*spans, span("cpu_op", "last", 7, 1)).replace(b"@", name.encode())]
    )
    (host,) = profile.planes
    assert {"before", "after", "last"} <= set(host.kinds.names)
    assert len(host) == 4 or profile.damage


def test_a_windows_path_that_happens_to_be_valid_json():
    text = kineto(span("python_function", "@", 1, 1)).replace(b"@", rb"src\train\net.py(3): f")
    assert read_kineto([text]).planes[0].kinds.names == {r"src\train\net.py(3): f"}


@pytest.mark.parametrize("size", [40, 10**6])
@pytest.mark.parametrize("value", [b"", b"NaN", b"inf", b"-inf", b"1e999", b"0x7f", b"(1, 2)"])
def test_a_value_that_is_no_json_costs_only_itself(value, size):
    text = kineto(*events(before=1, **{"Process Group Description": "@"}, dtype="Float"), **BASE)
    profile = in_pieces(text.replace(b'"@"', value), size)
    without = read_kineto([kineto(*events(before=1, dtype="Float"), **BASE)])
    assert trace_of(profile) == trace_of(without)
    assert profile.warnings == ["1 values that are not valid JSON, such as NaN, were left out"]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".json", ".json.gz"])
@pytest.mark.parametrize(
    "more",
    [
        b'"note": "say "hi""',
        b'"path": "C:\\users"',
        b'"loss": nan',
        b'"env": "%b"' % (b"x" * 3_000_000),
    ],
    ids=["quote", "backslash", "nan", "long"],
)
@pytest.mark.parametrize("at", [b'"schemaVersion"', b'"distributedInfo"', b'"baseTime'])
def test_whatever_else_the_header_holds(tmp_path, suffix, more, at):
    files = [data.replace(at, more + b", " + at) for data in pytorch_capture(NOON, 3)]
    pack = gzip.compress if suffix.endswith(".gz") else bytes
    save(tmp_path / "logs", map(pack, files), "trace{}" + suffix)
    inputs = named_inputs(Storage(), discover(Storage(), [str(tmp_path / "logs")]).found)
    loaded = [processed(work, Storage()) for work in inputs]
    assert [(e.run, e.host, e.status, e.profile.wall_clock_ns // 10**9) for e in loaded] == [
        ("logs", f"rank-{rank}", "ok", NOON) for rank in range(3)
    ]


def halves(event):
    shared = {key: event[key] for key in ("pid", "tid")}
    begin = {key: value for key, value in event.items() if key != "dur"} | {"ph": "B"}
    return begin, shared | {"ph": "E", "ts": event["ts"] + event["dur"]}


def test_a_span_in_two_halves_and_a_pid_that_is_text():
    whole = trace_of(read_kineto([kineto(*events(), **BASE)]))
    paired = [half for event in events() for half in halves(event)]
    assert trace_of(read_kineto([kineto(*paired, **BASE)])) == whole
    as_text = [event | {"pid": f"GPU {event['pid']}"} for event in events()]
    assert trace_of(read_kineto([kineto(*as_text, **BASE)])) == whole


def test_one_process_under_two_spellings_is_no_merged_trace():
    spans = [span("cpu_op", "op", n, 1, pid=pid) for n, pid in enumerate([7, "7", 7], 1)]
    spans.append(span("cuda_runtime", "cudaMalloc", 5, 1, pid="runtime") | {"args": []})
    profile = read_kineto([kineto(*spans)])
    assert (len(profile.planes[0]), profile.damage) == (4, None)


def test_what_is_left_out_is_counted():
    others = [{"ph": phase, "name": "x", "pid": 1, "tid": 1, "ts": 5} for phase in "CCbeOBsfM"]
    assert sorted(read_kineto([kineto(*events(), *others)]).warnings) == [
        "1 begin or end events with no partner were left out",
        "1 unknown events were left out",
        "2 async events were left out",
        "2 counter events were left out",
    ]


def test_the_older_exporters_array_with_a_gpu(tmp_path):
    def old(name, ts, dur, pid):
        return {"name": name, "ph": "X", "ts": ts, "dur": dur, "tid": 0, "pid": pid, "args": {}}

    spans = [old("aten::linear", 1, 9, "CPU functions"), old("aten::addmm", 2, 7, "CPU functions")]
    spans += [
        old("aten::linear", 5, 50, "CUDA functions"),
        old("aten::addmm", 6, 48, "CUDA functions"),
    ]
    put(tmp_path / "logs/a.json", json.dumps(spans).encode())
    read(tmp_path / "logs", tmp_path / "out")
    on_the_gpu = "SELECT name, total_ps FROM ops WHERE device = '/device:GPU:0'"
    assert query(tmp_path / "out", on_the_gpu) == [("aten::addmm", 48 * 10**6)]


@pytest.mark.parametrize("pid", ["[TP{:02}] 83".format, lambda rank: 1000 + rank])
def test_a_merged_trace_is_refused_as_such(pid):
    merged = [
        event | {"pid": pid(rank)} for rank in (0, 1) for event in [span("cpu_op", "op", 1, 1)]
    ]
    with pytest.raises(BadInputError, match="traces of 2 processes, merged"):
        read_kineto([kineto(*merged)])


@pytest.mark.slow
@pytest.mark.parametrize("is_from_the_epoch", [False, True])
@pytest.mark.parametrize(
    ("strays", "at"),
    [([0], 0), ([0], 9), ([0] * 900, 0), ([17], 0), ([2**52], 0), ([-1e12], 9), (["late"], 9)],
)
def test_no_stray_event_sets_the_clock(tmp_path, is_from_the_epoch, strays, at):
    now_us, base_us = int(time.time()) * 10**6, 0
    if not is_from_the_epoch:
        base_us = now_us - 49 * 86_400 * 10**6
    spans = [span("cpu_op", "op", now_us - base_us + 10 * n, 5) for n in range(30)]
    starts = [now_us - base_us + 3600 * 10**6 if ts == "late" else ts for ts in strays]
    spans[at:at] = [span("kernel", "lost", ts, 0, pid=0) for ts in starts]
    put(tmp_path / "logs/a.json", kineto(*spans, baseTimeNanoseconds=base_us * 1000))
    read(tmp_path / "logs", output := tmp_path / "out")
    assert query(output, "SELECT wall_clock_ns // 1000, events, warnings FROM files") == [
        (now_us, 30, [f"{len(strays)} events with impossible times were left out"])
    ]
    assert xfleet("forget", output, "--older_than=30d", "--format=json").rows == []


def test_a_long_silence_in_a_capture_loses_nothing():
    hour = 3600 * 10**6
    spans = [span("cpu_op", "op", 1 + at * hour + n, 1) for at in (0, 1) for n in range(20)]
    spans += [span("user_annotation", "compile", -hour, hour)]
    profile = read_kineto([kineto(*spans)])
    assert (len(profile.planes[0]), profile.warnings) == (41, [])


@pytest.mark.parametrize(
    ("case", "steps", "step_ms", "cause"),
    [
        ("quotes-in-annotation", 10, 24.0, 'load "tiles"'),
        ("quotes-in-kernel-names", 10, 28.9, None),
        ("backslash-in-frames", 10, 25.3, r"app\data.py(27): load_batch"),
        ("backslash-in-trace-name", 8, 14.0, None),
        ("event-array", 10, 15.2, None),
    ],
)
def test_the_cases(pytorch_cases, tmp_path, case, steps, step_ms, cause):
    read(pytorch_cases / "reading" / case, tmp_path)
    assert query(tmp_path, "SELECT steps, step_ms FROM runs") == [
        (steps, pytest.approx(step_ms, abs=0.1))
    ]
    findings = query(tmp_path, "SELECT kind, cause FROM findings WHERE kind <> 'op' ORDER BY kind")
    # Each step ends in `item()`. The older exporter does not show the GPU that this waits for.
    syncs = [("sync", "aten::item")] if cause or case == "event-array" else []
    assert findings == ([("host_bound", cause)] if cause else []) + syncs


def test_the_kernel_with_quotes_in_its_name_counts_as_compute(pytorch_cases, tmp_path):
    read(pytorch_cases / "reading/quotes-in-kernel-names", tmp_path)
    share = "SELECT sum(compute_ps) / sum(period_ps) FROM steps"
    assert query(tmp_path, share) == [(pytest.approx(0.99, abs=0.01),)]


def test_the_case_of_unset_times(pytorch_cases, tmp_path):
    read(pytorch_cases / "reading/zero-after-base", tmp_path)
    assert query(tmp_path, "SELECT host, warnings FROM files WHERE len(warnings) > 0") == [
        ("rank-2", ["5 events with impossible times were left out"])
    ]
    assert query(tmp_path, "SELECT max(wall_clock_ns) - min(wall_clock_ns) < 1e6 FROM files") == [
        (True,)
    ]
