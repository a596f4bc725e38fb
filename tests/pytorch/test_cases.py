"""The right values of `../shared/cases/pytorch`, and of the real traces, from its README."""

import gzip
import json
import re
from hashlib import sha256

import pytest

from tests.support.commands import put, query, xfleet
from tests.support.pytorch import findings

pytestmark = pytest.mark.slow

MULTI_RANK = """devices/ascend devices/mixed-gpus devices/xpu layout/merged-beside-ranks
    layout/missing-ranks layout/rank-stated-last layout/replicas-share-ranks reading/zero-after-base
    steps/accumulation steps/kernels-only steps/optimizer-only steps/serving-annotations
    waits""".split()
COMMUNICATION = re.compile(r"ccl|all_?reduce|cross_device|userbuffers|::ep::|hcom_", re.IGNORECASE)


def read(*inputs, output):
    ran = xfleet("run", *inputs, "--output", output, "--trace_format=none", "--no_report")
    assert ran.status in (0, 3)
    return output


@pytest.fixture(scope="module")
def cases(pytorch_cases, tmp_path_factory):
    return read(pytorch_cases, output=tmp_path_factory.mktemp("cases"))


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    inputs = (shared / name for name in ("pytorch", "kineto", "fixes"))
    return read(*inputs, output=tmp_path_factory.mktemp("real"))


def about(ms):
    return pytest.approx(ms, rel=0.02)


def budget(output, run):
    sql = f"SELECT coalesce(activity, part), cost_ms FROM budgets WHERE run = '{run}'"
    return dict(query(output, sql))


@pytest.mark.parametrize(
    ("run", "steps", "step_ms", "culprit", "cost_ms"),
    [
        ("steps/optimizer-only/before", 8, 20.4, "rank-1", 5.5),
        ("steps/optimizer-only/after", 8, 23.4, "rank-1", 5.5),
        ("steps/serving-annotations/vllm", 8, 9.5, "rank-3", 2.5),
        ("steps/serving-annotations/sglang", 8, 9.5, "rank-3", 2.5),
        ("steps/kernels-only", 10, 22.7, "rank-1", 6),
        ("steps/accumulation/before", 2, 68.4, None, None),
        ("steps/accumulation/after", 2, 85.0, None, None),
        ("steps/train-and-validation-steps/before", 5, 14.6, None, None),
        ("steps/train-and-validation-steps/after", 5, 18.6, None, None),
        ("steps/warmup-backlog", 1, 13.2, None, None),
        ("steps/empty-last-step-cpu", 3, 12.0, None, None),
        ("devices/xpu", 10, 22.7, "rank-1", 6),
        ("devices/mixed-gpus", 10, 30.7, "rank-2", 15.8),
        ("waits/userbuffers", 10, 20.2, "rank-2", 5),
        ("waits/early-launch", 10, 10.0, "rank-1", 3),
        ("waits/other-expert-kernels", 8, 17.9, "rank-1", 6),
        ("waits/coalesced-groups/coalesced", 6, 19.7, "rank-1", 6),
        ("waits/coalesced-groups/stated", 6, 19.7, "rank-1", 6),
        ("waits/pipeline-bubble", 6, 32.8, None, None),
        ("waits/start-skew", 2, 16.1, None, None),
    ],
)
def test_steps_and_culprits(cases, run, steps, step_ms, culprit, cost_ms):
    times = query(cases, f"SELECT steps, step_ms, overall_ms FROM runs WHERE run = '{run}'")
    assert times == [(steps, about(step_ms), about(step_ms))]
    rows = xfleet("stragglers", cases, "--run", run, "--format=json").rows
    expected = [(culprit, about(cost_ms), "firm")] if culprit else []
    assert [(row["host"], row["cost_ms"], row["confidence"]) for row in rows] == expected
    assert findings(cases, run, "outlier_step") == []


@pytest.mark.parametrize(
    ("case", "percent", "cause"),
    [
        ("optimizer-only", 14.6, "aten::mm"),
        ("accumulation", 24.4, "ncclDevKernel_AllReduce"),
        ("train-and-validation-steps", 26.9, "aten::mm"),
    ],
)
def test_regressions_fail_the_gate(cases, case, percent, cause):
    runs = f"steps/{case}/before", f"steps/{case}/after"
    ran = xfleet("diff", cases, *runs, "--fail_over=10", "--format=json")
    assert (ran.status, f"(+{percent}%): slower" in ran.err) == (4, True)
    assert ran.rows[0]["name"].startswith(cause)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (
            "layout/missing-ranks",
            [("absent_peers", "tentative", 7.47), ("missing_ranks", "firm", None)],
        ),
        ("reading/graph-kernels-lost", [("lost_kernels", "firm", None)]),
        ("waits/pipeline-bubble", [("pipeline", "firm", 11.0)]),
        (
            "waits/start-skew",
            [
                ("communication", "firm", 1.5),
                ("late_start", "firm", None),
                ("few_steps", "firm", None),
            ],
        ),
        ("causes/recompile/as-ops", [("compiling", "firm", 126)]),
        ("causes/recompile/as-annotations", [("compiling", "firm", 126)]),
        ("causes/activation-checkpointing", [("launches", "firm", 4.3)]),
        ("causes/profiler-overhead", [("profiler_overhead", "firm", None)]),
        ("devices/mixed-gpus", [("other_device", "firm", 15.8)]),
        ("devices/mtia", []),
    ],
)
def test_all_that_is_said_besides_ops(cases, run, expected):
    said = [
        (f["reason"], f["confidence"], f["cost_ms"])
        for f in findings(cases, run)
        if f["kind"] != "op"
    ]
    assert said == [(*each[:2], each[2] and about(each[2])) for each in expected]


def test_devices_and_their_work(cases):
    assert budget(cases, "devices/mtia")["compute"] == about(15)
    assert budget(cases, "waits/other-expert-kernels")["collective"] == about(6.3)
    assert findings(cases, "devices/xpu", "slow_host")[0]["cause"] == "aten::mm"
    assert "A100" in findings(cases, "devices/mixed-gpus", "slow_host")[0]["cause"]
    (bubble,) = findings(cases, "waits/pipeline-bubble", "bubble")
    assert bubble["evidence"]["transfer_ms"] == about(1.1)


def with_nonsense_names(trace):
    for event in trace["traceEvents"] if isinstance(trace, dict) else trace:
        is_kernel = event.get("cat", "kernel") == "kernel" and event.get("ph") == "X"
        if "user_annotation" in event.get("cat", "") or (
            is_kernel and COMMUNICATION.search(event["name"])
        ):
            event["name"] = "z" + sha256(event["name"].encode()).hexdigest()[:8].translate(
                str.maketrans("0123456789", "qwxzjkvbgh")
            )
    return trace


def answers(output):
    """For each run: its steps, its culprits, and the split of its collectives, if it gives each."""
    found = {}
    for run, steps, step_ms in query(output, "SELECT run, steps, step_ms FROM runs"):
        said = [f for f in findings(output, run) if f["confidence"] == "firm"]
        found[run] = {
            "steps": steps and (steps, step_ms),
            "culprits": [
                (f["hosts"], f["share"]) for f in said if f["hosts"] and f["kind"] != "doubt"
            ],
            "split": [
                (f["reason"], f["share"]) for f in said if f["kind"] in ("collective", "bubble")
            ],
        }
    return found


def test_with_nonsense_for_names_nothing_is_firm_and_different(pytorch_cases, cases, tmp_path):
    for path in (path for case in MULTI_RANK for path in (pytorch_cases / case).rglob("*.gz")):
        trace = with_nonsense_names(json.loads(gzip.decompress(path.read_bytes())))
        copy = tmp_path / "in" / path.relative_to(pytorch_cases)
        put(copy, gzip.compress(json.dumps(trace).encode()))
    renamed, named = answers(read(tmp_path / "in", output=tmp_path / "out")), answers(cases)

    assert len(renamed) == 23
    withheld = set()
    for run, answer in renamed.items():
        for question, given in answer.items():
            right = named[run][question]
            if right and not given:
                withheld.add((run, question))
            elif question == "steps":
                assert given == (right[0], about(right[1])), run
            else:
                assert given == [(what, pytest.approx(share, 0.05)) for what, share in right], run
    # Two steps are too few to repeat. A kernel that only its timing shows to wait may also compute.
    assert [each for each in withheld if each[1] != "split"] == [("waits/start-skew", "steps")]
    assert len(withheld) <= 5


@pytest.mark.parametrize(
    ("run", "reason", "cause", "part", "ms"),
    [
        ("bert-small-h100", "launches", "aten::linear", "compute", 0.31),
        ("bert-small-mi300x", "launches", "aten::linear", "compute", 0.39),
        ("qwen-h100", "unfused", "aten::mul", "compute", 31.8),
        ("resnet-checkpointing", "absent_peers", "ncclDevKernel_Generic", "collective", 11.8),
        ("sglang-decode", "blocked", "hipMemcpyWithStream", "waiting", 463),
        ("vllm-decode", "costly", "vllm::moe_forward", "compute", 10.7),
        ("resnet50-workers-0", "input", "enumerate(DataLoader)", "input", 59.3),
        ("resnet50-workers-4", "launches", "aten::conv2d", "compute", 99.1),
        ("alexnet-syncs", "allocation", "cudaFree", "compute", 10.6),
        ("dlrm-8rank", "launches", "## backward ##", "compute", 1.06),
    ],
)
def test_the_first_finding_of_each_real_trace(real, run, reason, cause, part, ms):
    first = findings(real, run)[0]
    assert (first["reason"], first["cause"][: len(cause)]) == (reason, cause)
    assert budget(real, run)[part] == about(ms)


def test_their_details(real):
    def text(run):
        return xfleet("explain", real, "--run", run).out

    assert "3 `ProfilerStep` steps: typical 19.0 ms, overall 18.8 ms" in text(
        "resnet-checkpointing"
    )
    assert "1 `decode` step" in text("sglang-decode")
    assert "8.02 ms in `aten::conv2d`" in text("resnet50-workers-4")
    assert re.search("6,535 ms in `cudaFree`.* 1,946 ms in `cudaMalloc`", text("alexnet-syncs"))
    assert query(real, "SELECT run FROM runs WHERE 'capture' IN run") == []
    sql = "SELECT kind, executions / 8, transfer_ps / 8e9 FROM collectives WHERE run = 'dlrm-8rank'"
    kinds = sorted(query(real, sql))
    assert [row[:2] for row in kinds] == [("all-reduce", 3), ("all-to-all", 5)]
    assert sum(row[2] for row in kinds) == pytest.approx(0.21, abs=0.01)
    (slow,) = findings(real, "torch-two-late-ranks/before", "slow_host")
    assert slow["evidence"]["overall_ms"] - slow["gain_ms"] == about(56.9)
    (sync,) = findings(real, "jax-sync-removed/before", "sync")
    assert (sync["cause"], "`log_loss`" in sync["text"]) == ("np.asarray(jax.Array)", True)


@pytest.mark.parametrize(
    ("run", "word"),
    [
        ("bert-small-h100", "DataLoader"),
        ("resnet-checkpointing", "gradients"),
        ("sglang-decode", "CUDA graphs"),
        ("dlrm-8rank", "Send less"),
    ],
)
def test_advice_that_cannot_apply_is_not_given(real, run, word):
    assert word not in " ".join(finding["advice"] for finding in findings(real, run))
