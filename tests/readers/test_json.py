"""PyTorch's traces, and JAX's JSON."""

import gzip
import json
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import ROOT, SAMPLE_PROFILE, put, query, xfleet
from tests.support.formats import kineto, span
from tests.support.jobs import ingest
from tests.support.traces import read_json, written
from xfleet import BadInputError, limits
from xfleet.measures._intervals import Intervals
from xfleet.readers._kineto import read_kineto
from xfleet.trace import convert_profile
from xfleet.xspace import decode_profile

STEP = [
    span("kernel", "ncclDevKernel_AllReduce", 60, 30, pid=3, tid=20, correlation=2),
    span("user_annotation", "ProfilerStep#7", 0, 70),
    span("user_annotation", "enumerate(DataLoader)#_Iter.__next__", 0, 20),
    span("cpu_op", "aten::linear", 20, 10),
    span("cpu_op", "aten::addmm", 21, 8),
    span("cuda_runtime", "cudaLaunchKernel", 22, 1, correlation=1),
    span(
        "cpu_op",
        "record_param_comms",
        31,
        5,
        **{"In msg nelems": 64, "dtype": "BFloat16", "Group size": 2, "Ev Idx": 4},
    ),
    span("cuda_driver", "cuLaunchKernelEx", 32, 1, correlation=2),
    span("kernel", "sgemm", 30, 30, pid=3, tid=7, correlation=1),
    span("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 25, 5, pid=3, tid=7),
    span("gpu_user_annotation", "ProfilerStep#7", 25, 65, pid=3, tid=7),
    span("cuda_sync", "Stream Sync", 0, 90, pid=3, tid=-1),
    span("Trace", "PyTorch Profiler (0)", 0, 99, pid="Spans", tid="PyTorch Profiler"),
    {"ph": "f", "id": 1, "pid": 3, "tid": 7, "ts": 30, "cat": "ac2g", "name": "ac2g"},
]


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    output = tmp_path_factory.mktemp("json")
    assert (
        xfleet("run", shared / "kineto", shared / "jax-json", "--output", output, "--events").status
        == 0
    )
    return output


def test_what_a_trace_of_pytorch_gives(tmp_path):
    put(tmp_path / "r/any.json", kineto(*STEP, rank=5))
    output = tmp_path / "out"
    assert xfleet("run", tmp_path, "--output", output, "--events").status == 0

    parts = "duration_ps, compute_ps, collective_ps, transfer_ps"
    assert query(output, f"SELECT host, device, step, [{parts}] FROM steps") == [
        ("rank-5", "/device:GPU:3", 7, [us * 10**6 for us in (90, 30, 30, 5)])
    ]
    assert query(output, "SELECT op, name FROM kernels WHERE op <> name") == [
        ("aten::addmm", "sgemm")
    ]
    assert query(output, "SELECT time_ps FROM step_parts WHERE activity = 'input'") == [
        (20 * 10**6,)
    ]
    assert query(output, "SELECT bytes_accessed FROM ops WHERE role = 'collective'") == [(128,)]
    ((args,),) = query(output, "SELECT args FROM events WHERE name ^@ 'nccl'")
    assert json.loads(args) == {
        "cat": "kernel",
        "correlation_id": "2",
        "cpu_op": "record_param_comms",
        "In msg nelems": "64",
        "dtype": "BFloat16",
        "Group size": "2",
    }


@given(
    st.sampled_from([0, 1712195495519689]), st.lists(st.integers(0, 10**9), min_size=1, max_size=5)
)
def test_nanoseconds_are_kept_exactly(first_us, nanoseconds):
    base = 0 if first_us else 1_735_632_360 * 10**9
    text = kineto(
        *(
            span("cpu_op", "op", f"@{Decimal(first_us * 1000 + ns) / 1000:f}@", 0.001)
            for ns in nanoseconds
        ),
        baseTimeNanoseconds=base,
    )
    profile = read_kineto([text.replace(b'"@', b"").replace(b'@"', b"")])
    (host,) = profile.planes
    assert [profile.wall_clock_ns * 1000 + start for start in host.start_ps.tolist()] == sorted(
        (base + first_us * 1000 + ns) * 1000 for ns in nanoseconds
    )
    assert set(host.duration_ps) == {1000}


@pytest.mark.parametrize(
    "base", [b'"1735632360000000000"', b"1735632360000000000.0", b"1.73563236e+18"]
)
def test_a_base_time_that_another_tool_rewrote(base):
    text = kineto(*STEP, baseTimeNanoseconds="@").replace(b'"@"', base)
    assert read_kineto([text]).wall_clock_ns == 1_735_632_360 * 10**9


AWKWARD = [
    *STEP,
    span("cpu_op", 'a}, {"b": é', 40, 1, nested=[{"a": 1}, {"b": [2, None]}], big=2**64 - 1),
]


@given(st.integers(1, 700), st.sampled_from([None, 1]))
def test_pieces_of_any_size_give_the_same(size, indent):
    text = kineto(*AWKWARD, indent=indent, groups=[{"a": 1}, {"b": 2}], baseTimeNanoseconds=10**18)
    pieces = read_kineto(text[at : at + size] for at in range(0, len(text), size))
    whole = read_kineto([kineto(*AWKWARD, baseTimeNanoseconds=10**18)])
    assert (pieces.damage, pieces.wall_clock_ns) == (None, whole.wall_clock_ns)
    assert written(convert_profile(pieces)) == written(convert_profile(whole))


@pytest.mark.parametrize("bad", [b"inf", b"aten::linear", b"[1}"])
@pytest.mark.parametrize("size", [50, 10**6])
def test_a_malformed_event_costs_only_itself(bad, size):
    text = kineto(*STEP, baseTimeNanoseconds=10**18).replace(b'"aten::linear"', bad)
    profile = read_kineto(text[at : at + size] for at in range(0, len(text), size))
    others = read_kineto([kineto(*STEP[:3], *STEP[4:], baseTimeNanoseconds=10**18)])
    assert profile.damage.startswith("1 of its events had malformed JSON")
    assert written(convert_profile(profile)) == written(convert_profile(others))


def test_launches_without_their_kernels_carry_no_verdict(tmp_path):
    put(tmp_path / "r/a.json", kineto(*(each for each in STEP if each["pid"] != 3)))
    assert query(ingest(tmp_path), "SELECT DISTINCT kind FROM findings") == [("doubt",)]


def test_the_kernels_of_a_compiled_graph(tmp_path):
    fused = "triton_poi_fused__to_copy_all_gather_into_tensor_0"
    events = [
        span("cpu_op", "CompiledFunction", 0, 9),
        span("cuda_runtime", "cudaGraphLaunch", 1, 1, correlation=1),
        span("kernel", fused, 10, 5, pid=3, tid=7, correlation=1),
        span("kernel", "sgemm", 15, 5, pid=3, tid=7, correlation=1),
    ]
    put(tmp_path / "r/a.json", kineto(*events))
    ops = "SELECT name, role FROM ops WHERE device ^@ '/device' ORDER BY 1"
    assert query(ingest(tmp_path), ops) == [("sgemm", "compute"), (fused, "compute")]


def test_pythons_calls_lead_to_the_users_line(tmp_path):
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 100),
        span("python_function", "src/core.py(12): load_batch", 0, 70),
        span("python_function", "torch/_tensor.py(5): to", 10, 30),
        span("python_function", "torch/serialization.py(5): save", 50, 20),
        span("kernel", "sgemm", 70, 30, pid=3, tid=7),
    ]
    put(tmp_path / "r/a.json", kineto(*events))
    idle = "SELECT activity, source, time_ps FROM step_parts WHERE part = 'idle' ORDER BY 1"
    assert query(ingest(tmp_path), idle) == [
        ("checkpoint", "src/core.py:12", 20 * 10**6),
        ("input", "src/core.py:12", 50 * 10**6),
    ]


TRACE = kineto(*STEP, rank=0)
FILES = {
    "bom.json": (b"\xef\xbb\xbf" + TRACE, "ok", None),
    "latin.json": (TRACE.replace(b"sgemm", b"sg\xe9mm"), "ok", None),
    "misnamed.xplane.pb": (TRACE, "ok", None),
    "cut.json": (TRACE[:-300], "partial", "cut short or malformed after byte offset"),
    "cut.json.gz": (gzip.compress(TRACE, 0)[:-300], "partial", "gzip stream is cut short"),
    "bad.json": (TRACE.replace(b'"sgemm"', b"sgemm"), "partial", "malformed"),
    "headless.json": (TRACE[:60], "rejected", "no traceEvents"),
    "pasted.json": (b"```json\n" + TRACE + b"\n```", "rejected", 'does not begin with "{"'),
    "wide.json": (TRACE.decode().encode("utf-16"), "rejected", "UTF-16"),
    "config.json": (b'{"learning_rate": 0.1}', "rejected", "not a trace of PyTorch's or JAX's"),
    "ours.trace.json.gz": (
        written(convert_profile(decode_profile(SAMPLE_PROFILE.read_bytes()))),
        "rejected",
        "xfleet wrote",
    ),
}


def test_awkward_files_named_outright(tmp_path):
    paths = [put(tmp_path / name, data) for name, (data, _, _) in FILES.items()]
    output = tmp_path / "out"
    assert xfleet("run", *paths, "--output", output).status == 3
    found = query(output, "SELECT parse_filename(path), status, reason FROM files")
    assert {
        name: (status, FILES[name][2] in (reason or [None])) for name, status, reason in found
    } == {name: (status, True) for name, (_, status, _) in FILES.items()}


def test_in_a_folder_only_traces_are_read_and_never_our_own(tmp_path):
    for name in ("config.json", "ours.trace.json.gz", "bom.json"):
        put(tmp_path / "r" / name, FILES[name][0])
    for _ in range(2):
        assert query(ingest(tmp_path), "SELECT parse_filename(path) FROM files") == [("bom.json",)]


@pytest.mark.parametrize(("limit", "message"), [("NAMES", "names"), ("LINES", "threads")])
def test_limits(monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(BadInputError, match=f"more than 2 {message}"):
        read_kineto([TRACE])


def test_reading_stops_soon_after_a_fault(monkeypatch):
    monkeypatch.setattr(limits, "JSON_VALUE_BYTES", 5000)
    pieces = iter([TRACE[:-2] + b', {"', *[b"x" * 1000] * 100])
    assert "malformed" in read_kineto(pieces).damage
    assert len(list(pieces)) > 90


@pytest.mark.parametrize("run", ["dlrm-8rank", "nanoseconds", "rocm"])
def test_kernels_and_their_split_agree_with_hta(shared, real, run):
    answers = json.loads((shared / "kineto/hta-expected.json").read_text())[f"kineto/{run}"]
    theirs = answers.get("with_last_step_unrounded", answers["default"])
    of_kernels = f"""SELECT k.name, role FROM kernels k JOIN ops o USING (run, host, device)
                     WHERE o.name = op AND run = '{run}'"""
    roles = dict(query(real, of_kernels))
    for expected in theirs["temporal_breakdown"]:
        mine = f"run = '{run}' AND (host = 'rank-{expected['rank']}' OR run = 'rocm')"
        spans = "SELECT name, start_ps, start_ps + duration_ps FROM events"
        events = query(real, f"{spans} WHERE {mine} AND thread ^@ 'Stream #'")

        def union_us(*wanted, events=events):
            spans = Intervals.of(
                *np.array([e[1:] for e in events if roles[e[0]] in wanted]).T.copy()
            )
            return (spans.end - spans.start).sum() / 1e6, (spans.end[-1] - spans.start[0]) / 1e6

        (compute, _), (busy, whole) = (
            union_us("compute"),
            union_us("compute", "collective", "transfer"),
        )
        ((kernels,),) = query(real, f"SELECT sum(occurrences) FROM kernels WHERE {mine}")
        assert kernels == theirs["device_events"][str(expected["rank"])]
        assert [compute, busy - compute, whole - busy] == pytest.approx(
            [expected[f"{part}_time(us)"] for part in ("compute", "non_compute", "idle")], rel=0.01
        )


@pytest.mark.parametrize(
    ("run", "steps", "kind", "cause"),
    [
        ("dlrm-8rank", 1, "host_bound", "## backward ##"),
        ("nanoseconds", 5, "op", "aten::convolution_backward"),
        ("cpu-only", 1, "collective", "gloo:all_reduce"),
        ("jax-json", 1, "op", "convolution_bitcast_fusion.63"),
    ],
)
def test_the_first_finding_of_each_real_trace(real, run, steps, kind, cause):
    first = "SELECT steps, kind, cause FROM findings JOIN runs USING (run) WHERE rank = 1"
    assert query(real, f"{first} AND run = '{run}'") == [(steps, kind, cause)]


def test_ranks_are_merged_on_the_wall_clock(real, tmp_path):
    hosts, to = [f"rank-{rank}" for rank in range(8)], tmp_path / "m.json.gz"
    assert xfleet("merge", real, "--run=dlrm", "--hosts", *hosts, "--to", to).status == 0
    trace = read_json(to.read_bytes())
    ends = {}
    for each in (each for each in trace.events if each.name.startswith("ncclKernel_AllReduce")):
        ends[each.pid] = max(ends.get(each.pid, 0), each.start + each.duration)
    # The last all-reduce ends at once everywhere, though the captures began 7 ms apart.
    assert (len(ends), max(ends.values()) - min(ends.values()) < 0.2e9) == (8, True)


def test_a_trace_that_pytorch_recorded_with_slow_input(tmp_path):
    """From scripts/record_pytorch.py."""
    assert xfleet("run", ROOT / "tests/data/pytorch", "--output", tmp_path).status == 0
    first = xfleet("explain", tmp_path, "--format=json").rows[0]
    assert (first["kind"], first["step_name"]) == ("host_bound", "ProfilerStep")
    assert ("DataLoader" in first["cause"], "num_workers" in first["advice"]) == (True, True)
    assert first["cost_ms"] == pytest.approx(4 * 10, rel=0.1)


def test_jaxs_json_has_the_ops_and_steps_of_its_xspace_and_gives_way_to_it(tmp_path):
    import jax

    function, x = jax.jit(lambda x: jax.numpy.tanh(x @ x).sum()), np.ones((64, 64))
    function(x).block_until_ready()
    with jax.profiler.trace(tmp_path / "logs", create_perfetto_trace=True):
        for number in range(5, 8):
            with jax.profiler.StepTraceAnnotation("train", step_num=number):
                function(x).block_until_ready()
    (xspace,), output = (tmp_path / "logs").rglob("*.xplane.pb"), tmp_path / "out"

    def read():
        assert xfleet("run", tmp_path / "logs", "--output", output).status == 0
        ((path, warnings),) = query(output, "SELECT path, warnings FROM files")
        ops = "SELECT host, name, occurrences, total_ps FROM ops WHERE role = 'compute' ORDER BY 2"
        return (
            path,
            warnings,
            query(output, ops),
            query(output, "SELECT step, duration_ps FROM steps"),
        )

    hidden = xspace.rename(tmp_path / "hidden")
    path, (note,), *of_json = read()
    assert (path.endswith(".trace.json.gz"), "has no HLO" in note) == (True, True)
    hidden.rename(xspace)
    assert read() == (str(xspace), [], *of_json)
    ops, steps = of_json  # How many ops there are depends on what XLA fuses.
    assert ({occurrences for _, _, occurrences, _ in ops}, len(steps)) == ({3}, 3)
    xspace.unlink()
    assert read()[0] == str(xspace)


def test_the_stats_that_jaxs_json_keeps(real):
    assert query(
        real,
        """SELECT DISTINCT module ^@ 'jit_step_fun(', category, source[-26:], scope[-20:], flops > 0
           FROM ops WHERE name = 'convolution_bitcast_fusion.63'""",
    ) == [
        (
            True,
            "convolution fusion",
            "attention_interface.py:335",
            "mn,pn->mp/dot_general"[-20:],
            True,
        )
    ]
