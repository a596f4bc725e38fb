"""`xfleet explain` on real profiles, on recorded faults, and on jobs made to a purpose."""

import csv
import io
import shutil

import pytest

from tests.support.commands import ROOT, SAMPLE_PROFILE, put, query, xfleet
from tests.support.folders import FORMAT_1
from tests.support.jobs import ingest, write_run
from tests.support.planes import gpu, step, tpu
from tests.support.spaces import MS, Opaque, event, host, plane, space
from tests.support.tensorflow import tensorflow
from xfleet.hlo import HloProtoMap
from xfleet.measures import scope_path
from xfleet.xspace import decode_profile


def findings(output, run):
    return xfleet("explain", output, f"--run={run}", "--format=json").rows


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Real runs from scripts/record_slow_steps.py."""
    output = tmp_path_factory.mktemp("planted")
    assert xfleet("run", ROOT / "tests/data/slow-steps", "--output", output).status == 0
    return output


@pytest.fixture(scope="module")
def cases(shared, tmp_path_factory):
    output, folder = tmp_path_factory.mktemp("cases"), shared.with_name("cases")
    inputs = [folder / name for name in ("steps", "waits", "fleet", "diff/checkpoints")]
    assert xfleet("run", *inputs, "--output", output, "--no_report").status == 0
    return output


def line_of(text):
    lines = (ROOT / "scripts/record_slow_steps.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, start=1) if text in line)
    return f"record_slow_steps.py:{number}"


@pytest.mark.parametrize(
    ("run", "kind", "expected", "cost_ms"),
    [
        ("input", "host_bound", {"cause": "load_batch"}, 60),
        ("python", "host_bound", {"source": line_of("def next_batch")}, 60),
        ("checkpoint", "outlier_step", {"cause": "save_checkpoint"}, 2 * 300 / 10),
        ("recompile", "outlier_step", {"cause": "backend_compile_and_load", "step": 6}, None),
        ("layer", "op", {"scope": "layer2/mlp", "source": line_of("jnp.tanh")}, None),
    ],
)
def test_it_leads_with_the_planted_fault(planted, run, kind, expected, cost_ms):
    first = findings(planted, run)[0]
    assert (first["kind"], first["confidence"]) == (kind, "firm")
    assert {key: first[key] for key in expected} == expected
    assert first["share"] > 0.5
    assert cost_ms is None or first["cost_ms"] == pytest.approx(cost_ms, rel=0.05)


def test_nobody_is_sent_to_tune_an_op_that_hardly_counts(tmp_path):
    assert xfleet("run", ROOT / "tests/data/pytorch", "--output", tmp_path).status == 0
    _, op = xfleet("explain", tmp_path, "--format=json").rows
    assert (op["kind"], op["share"] < 0.01) == ("op", True)
    assert op["advice"].startswith("Leave it for later")


def test_a_healthy_job_has_only_its_ops_and_like_layers_are_one_finding(planted):
    assert [(each["kind"], each["scope"]) for each in findings(planted, "healthy")][:2] in (
        [("op", "layer*/attn"), ("op", "layer*/mlp")],
        [("op", "layer*/mlp"), ("op", "layer*/attn")],
    )


@pytest.mark.parametrize(
    ("run", "kind", "share", "words"),
    [
        ("tpu-jax-inference", "transfer", 0.97, ["copy-done", "host_offload_stress_test.py:29"]),
        ("rocm-jax-conv", "host_bound", 0.95, ["block_until_ready"]),
        ("rocm-jax-gemm", "host_bound", 0.63, ["dispatches", "generate_gemm_trace.py:31"]),
        ("rocm-jax-attention", "host_bound", 0.91, ["dispatches"]),
        ("nvidia-tf2", "host_bound", 0.98, ["of the capture"]),
        ("cpu-tf2", "op", 0.39, ["model/lstm_2"]),
        ("cpu-tf2.10-hlo", "outlier_step", 0.89, ["in step 0", "compiling"]),
        ("cpu-tf2.9-legacy-hlo", "host_bound", 1, ["nothing that the profile shows"]),
        ("slow-input", "slow_host", 0.54, ["worker-2", "load_batch"]),
    ],
)
def test_the_first_finding_of_each_real_profile(shared_output, run, kind, share, words):
    first = findings(shared_output, run)[0]
    assert (first["kind"], first["share"]) == (kind, pytest.approx(share, abs=0.02))
    assert [word for word in words if word not in first["text"]] == []


def test_every_budget_adds_up_and_findings_are_in_order(shared_output, planted, cases):
    for output in (shared_output, planted, cases):
        sums = query(
            output,
            """SELECT sum(cost_ms), any_value(overall_ms) FROM budgets
               JOIN step_kinds USING (run, step_name) GROUP BY run, step_name""",
        )
        assert len(sums) >= 6
        assert [parts for parts, _ in sums] == pytest.approx([whole for _, whole in sums], abs=1e-4)
        worth = "coalesce(gain_ms, cost_ms)"
        growing = f"{worth} > lag({worth}) OVER (PARTITION BY run ORDER BY rank) OR share > 1.001"
        assert query(output, f"FROM findings QUALIFY {growing}") == []


def test_a_stragglers_extra_op_takes_nothing_from_the_time_of_the_others(tmp_path):
    write_run(tmp_path / "run", {"dot": 10}, late={"extra": 5}, noise=0)
    found = findings(ingest(tmp_path), "run")
    assert [(f["cause"], f["cost_ms"]) for f in found if f["kind"] == "op"] == [("dot", 10)]


def test_advice_fits_the_framework_and_one_host_is_enough(shared_output):
    for run in ("cpu-tf2", "cpu-tf2.9-legacy-hlo", "cpu-tf2.10-hlo", "nvidia-tf2"):
        said = "".join(
            xfleet(c, shared_output, f"--run={run}")[1 + (c != "explain")]
            for c in ("explain", "stragglers")
        )
        assert [word for word in ("jax", "block_until_ready", "too few") if word in said] == []
    assert "too few workers" not in (shared_output / "report.html").read_text()


def test_one_run_has_one_typical_step_time(sample_output):
    ((typical,),) = query(sample_output, "SELECT step_ms FROM runs WHERE run = 'slow-host'")
    said = [
        xfleet("explain", sample_output, "--run=slow-host").out,
        xfleet("diff", sample_output, "baseline", "slow-host").err,
    ]
    assert all(f"{typical:.1f} ms" in each for each in said)
    (straggler,) = xfleet("stragglers", sample_output, "--format=json").rows
    assert straggler["step_ms"] == round(typical, 3)


@pytest.mark.parametrize(
    ("run", "step_name", "steps", "step_ms", "overall_ms"),
    [
        ("function-run/one-batch", "train_function", 1, 50.2, 50.2),
        ("prefill-decode/fast-decode", "decode", 60, 10.4, 11.3),
        ("eval-longer-than-train/train-slower", "train", 6, 13.05, 13.05),
        ("cut-edges/slower", "jit_train", 6, 120, 120),
        ("kernel-overrun/overrun", "train", 10, 2.1, 2.1),
        ("saving", "train", 20, 102, 302),
    ],
)
def test_the_step_times_of_the_cases(cases, run, step_name, steps, step_ms, overall_ms):
    ((*kind, typical, overall),) = query(
        cases, f"SELECT step_name, steps, step_ms, overall_ms FROM runs WHERE run = '{run}'"
    )
    assert kind == [step_name, steps]
    assert [typical, overall] == pytest.approx([step_ms, overall_ms], rel=0.005)


def test_who_is_blamed_in_the_cases(cases):
    blamed = query(cases, "SELECT run, hosts FROM findings WHERE kind = 'slow_host'")
    waits = query(cases, "SELECT run, ['h2'] FROM runs WHERE run[:4] IN ('gpu-', 'tpu-')")
    assert (sorted(blamed), len(waits)) == (sorted(waits), 10)
    assert [(f["kind"], f["hosts"]) for f in findings(cases, "no-device-events/empty")] == [
        ("doubt", ["h0", "h1", "h2"])
    ]
    assert findings(cases, "events-dropped/dropped")[-1]["hosts"] == ["h1"]
    for run in ("no-device-events/empty", "events-dropped/dropped"):
        assert "No host holds up" not in xfleet("stragglers", cases, f"--run={run}").err


@pytest.mark.parametrize(
    ("run", "steps", "hosts"),
    [("saving", "after steps 5 and 15", []), ("checkpoints", "after steps 103 and 108", ["w0"])],
)
def test_checkpoints_are_named(cases, run, steps, hosts):
    first = findings(cases, run)[0]
    assert (first["kind"], first["cause"], first["hosts"]) == (
        "outlier_step",
        "save_checkpoint",
        hosts,
    )
    assert (steps in first["text"], first["share"] > 0.6) == (True, True)


@pytest.mark.parametrize(
    ("baseline", "run", "percent"),
    [
        ("prefill-decode/base", "prefill-decode/fast-decode", -49),
        ("eval-longer-than-train/base", "eval-longer-than-train/train-slower", 30),
        ("cut-edges/base", "cut-edges/slower", 20),
    ],
)
def test_diff_compares_each_kind_of_step_with_its_own(cases, baseline, run, percent):
    ran = xfleet("diff", cases, baseline, run, "--fail_over=5")
    assert (f"({percent:+}." in ran.err, ran.status) == (True, 4 * (percent > 0))


def test_a_keras_job_with_slow_input_and_no_markers(tmp_path):
    import time

    tf = tensorflow()

    def slowly(x):
        time.sleep(0.05)
        return x

    data = tf.data.Dataset.from_tensors(tf.ones([8, 8])).repeat()
    batches = iter(data.map(lambda x: tf.py_function(slowly, [x], tf.float32)))

    @tf.function
    def train_function():
        return tf.reduce_sum(tf.ones([8, 8]) @ next(batches))

    train_function()
    with tf.profiler.experimental.Profile(str(tmp_path)):
        for _ in range(4):
            train_function()

    output = ingest(tmp_path)
    assert query(output, "SELECT step_name, steps FROM runs") == [("train_function", 4)]
    first = findings(output, "latest")[0]
    assert (first["kind"], "IteratorGetNext" in first["cause"]) == ("host_bound", True)
    assert (first["share"] > 0.5, "tf.data" in first["advice"]) == (True, True)


def test_a_device_that_is_nearly_full(tmp_path):
    modules = HloProtoMap()
    modules.add_profile(decode_profile(SAMPLE_PROFILE.read_bytes()))
    module = max(modules, key=lambda each: each.peak_bytes)
    allocations = [
        event(
            "MemoryAllocation",
            allocator_name=name,
            bytes_allocated=used,
            bytes_available=100 - used,
        )
        for name, used in [("GPU_0_bfc", 95), ("GPU_0_bfc", 50), ("gpu_host_bfc", 99)]
    ]
    metadata = plane("/host:metadata", stats={"module": Opaque(module.data)})
    put(
        tmp_path / "r/h.xplane.pb",
        space(host(step(0, 0, 9), *allocations), gpu(event("k")), metadata),
    )
    output = ingest(tmp_path)

    (finding,) = (each for each in findings(output, "r") if each["kind"] == "memory")
    buffers = xfleet("modules", output, "--buffers", "--format=json").rows
    assert sum(buffer["bytes"] for buffer in buffers) == module.peak_bytes
    assert (finding["device"], finding["cause"]) == ("/device:GPU:0", buffers[0]["op"])
    assert ("(95%)" in finding["text"], buffers[0]["shape"] in finding["text"]) == (True, True)
    assert xfleet("modules", output, "--buffers=missing(1)").status == 1


def test_a_module_of_two_runs_has_its_buffers_once(sample_output):
    totals = """SELECT sum(b.bytes) = peak FROM buffers AS b
                JOIN (SELECT DISTINCT sha256, peak_bytes AS peak FROM modules) USING (sha256)
                GROUP BY sha256, peak"""
    assert set(query(sample_output, totals)) == {(True,)}


def test_totals_by_scope_and_source_with_utilisation(tmp_path):
    ops = {
        "a": ("jit(f)/jvp(layer3)/attn/dot_general:", "m.py:5"),
        "b": ("jit(f)/transpose(jvp(layer3))/attn/dot_general:", "m.py:5"),
        "c": ("jit(f)/jvp(layer3)/mlp/tanh:", "m.py:9"),
    }
    constants = {
        name: {"tf_op": scope, "source": source, "flops": 10**9, "bytes_accessed": 10**5}
        for name, (scope, source) in ops.items()
    }
    events = [event(name, (4 * n + i) * MS, MS) for n in range(3) for i, name in enumerate(ops)]
    peaks = {"peak_teraflops_per_second": 2.0, "peak_hbm_bw_gigabytes_per_second": 1.0}
    steps = [event(str(n), 4 * n * MS, 4 * MS) for n in range(3)]
    put(tmp_path / "r/h.xplane.pb", space(tpu(events, steps, constants=constants, stats=peaks)))
    output = ingest(tmp_path)

    def totals(by):
        rows = xfleet("explain", output, f"--by={by}", "--format=json").rows
        return [(row[by], row["cost_ms"], row["flops"]) for row in rows]

    assert totals("scope") == [("layer3", 3, 3e9), ("layer3/attn", 2, 2e9), ("layer3/mlp", 1, 1e9)]
    assert totals("source") == [("m.py:5", 2, 2e9), ("m.py:9", 1, 1e9)]
    assert query(output, "SELECT DISTINCT bound, efficiency FROM ops") == [("compute", 0.5)]
    assert query(output, "SELECT flop_utilization FROM runs") == [(0.375,)]


def test_peaks_from_a_device_file(tmp_path):
    devices = put(tmp_path / "devices.yaml", b"CPU:0: {gigaops: 100, bandwidth: 20e6}")
    arguments = ["run", SAMPLE_PROFILE, "--output", output := tmp_path / "out"]
    xfleet(*arguments)
    assert query(output, "SELECT count(flops) > 0, count(bound) FROM ops") == [(True, 0)]
    assert xfleet(*arguments, "--devices", devices).status == 0
    assert query(output, "SELECT peak_flops, peak_bytes_per_second FROM devices") == [(1e11, 2e10)]
    assert set(query(output, "SELECT bound FROM ops")) == {("compute",), ("memory",), (None,)}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        (
            "jit(step)/jit(main)/transpose(jvp(Model))/layer_3/attn/dot_general",
            "Model/layer_3/attn",
        ),
        ("jit(f)/while/body/checkpoint/rematted_computation/mlp/add", "mlp"),
        ("jit(f)/vmap(jvp(a/b))/c/reduce_sum[axes=(0,) to=x/y]", "a/b/c"),
        (
            "gradient_tape/net/lstm/while/net/lstm/while_grad/body/_7/cell/Mul_grad/Mul",
            "net/lstm/cell",
        ),
        ("jit(f)/body/cond/branch_1_fun/cond/clip_grad/add", "body/cond/clip_grad"),
        ("net/body/cond_3/then/_5/mul", "net/body"),
        ("jit(f)/add", ""),
    ],
)
def test_scopes_are_the_users_own(name, path):
    assert "/".join(scope_path(name)) == path


def test_rows_are_those_of_the_view_and_run_ends_with_the_top_ones(planted):
    rows = xfleet("explain", planted, "--format=json").rows
    assert sorted(map(str, rows)) == sorted(
        map(str, xfleet("sql", planted, "FROM findings", "--format=json").rows)
    )
    listed = csv.DictReader(io.StringIO(xfleet("explain", planted, "--format=csv").out))
    assert [row["text"] for row in listed] == [row["text"] for row in rows]
    said = xfleet(
        "run", ROOT / "tests/data/slow-steps/input", "--output", planted, "--no_report"
    ).out
    assert findings(planted, "input")[0]["text"] in said


def test_older_rows_name_only_the_slow_host_and_ask_for_a_rerun(tmp_path):
    output = shutil.copytree(FORMAT_1, tmp_path / "out")
    slow, unread, old = findings(output, "slow-host")
    assert [each["kind"] for each in (slow, unread, old)] == ["slow_host", "doubt", "doubt"]
    assert unread["hosts"] == ["empty"]
    assert old["text"].startswith("An earlier xfleet")


def test_a_profile_with_nothing_in_it(tmp_path):
    put(tmp_path / "r/h.xplane.pb", space(host(event("only an annotation"))))
    assert "nothing to explain" in xfleet("explain", ingest(tmp_path)).out


def test_diff_and_explain_name_the_same_steps_for_a_stall_between_two(cases):
    said = xfleet("diff", cases, "saving", "saving").err
    assert "saving stalls after 2 steps (5 and 15), mainly in save_checkpoint" in said
