"""Steps from marks, from repetition and from what they run, on simulated traces."""

import numpy as np
import pytest

from tests.support.commands import query, xfleet
from tests.support.pytorch import Job, findings, read, simulated
from xfleet.fleet import Fleet, diff_runs
from xfleet.measures import main_kind
from xfleet.measures.runtimes._marks import UNKNOWN, serving_mark

RUNS = {}


def run(ranks=1, **written):
    def register(simulate):
        def write(folder):
            simulate(job := Job(ranks))
            job.write(folder, **written)

        RUNS[simulate.__name__] = write

    return register


@run()
def two_optimizers(job):
    for _ in range(6):
        job.forward()
        job.backward()
        job.optimizer("Optimizer.step#Muon.step")
        job.optimizer()
        job.sync()


@run()
def unmarked_training(job):
    job.kernel(0.2, "normal_kernel", "aten::normal_")
    for _ in range(7):
        job.forward()
        job.backward()
        job.optimizer(mark=None)
    job.kernel(0.1, "norm_kernel", "aten::norm")


@run()
def unmarked_inference(job):
    for _ in range(9):
        job.forward()
    job.sync(None, "cudaDeviceSynchronize")


@run(since_us=2040)
def unmarked_from_mid_step(job):
    for _ in range(8):
        job.python(2)
        job.forward()
        job.sync()


@run()
def one_pass(job):
    job.forward(layers=24)
    job.sync()


@run()
def one_pass_of_bare_layers(job):
    for _ in range(24):
        job.kernel(1)
        job.kernel(0.1, "layer_norm_kernel", "aten::native_layer_norm")
    job.sync()


@run()
def one_pass_with_a_sync_in_each_layer(job):
    job.kernel(0.05, "embedding_kernel", "aten::embedding")
    for _ in range(24):
        job.kernel(1)
        job.sync("aten::nonzero")
    job.kernel(0.05, "softmax_kernel", "aten::_log_softmax")


@run()
def one_update(job):
    job.forward(layers=24)
    job.backward(layers=24)


@run()
def validation_between(job):
    for step in job.steps(16):
        job.train() if step % 4 == 0 else (job.forward(), job.sync())


@run()
def prefill_and_decode(job):
    for step in job.steps(12):
        job.decode(3, "prefill_attention_kernel") if step % 6 == 0 else job.decode(0.5)


@run()
def a_stall_and_a_recompile(job):
    for step in job.steps(12):
        if step == 3:
            job.kernel(40, "sort_kernel", "aten::sort")
        if step == 6:
            job.python(300, "_compile.compile_inner (dynamo_timed)")
        name = "fused_attention" if step >= 6 else "plain_attention"
        job.kernel(8, name, name)
        job.train()


@run()
def accumulation_cut_at_both_ends(job):
    for step in job.steps(17):
        job.forward()
        job.backward()
        if step % 4 == 1:
            job.optimizer(mark=None)
        job.sync()


@run()
def a_skipped_update(job):
    for step in job.steps(8):
        job.forward()
        job.backward()
        if step != 3:  # As when a gradient overflows.
            job.optimizer()
        job.sync()


@run(4)
def a_rank_with_extra_work_for_a_while(job):
    for step in job.steps(16):
        if step >= 8:
            with job.only(2):
                job.kernel(20, "sort_kernel", "aten::sort")
        job.train()


@run(4, since_us=[0, 0, 0, 30_000])
def a_rank_that_records_from_later(job):
    for _ in job.steps(16, "step[DECODE bs=8]"):
        with job.graph():
            job.kernel([4, 6, 4, 4])
            job.collective(0.2)
        job.sync()


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return simulated(tmp_path_factory, RUNS)


def kinds(output, run):
    sql = f"SELECT step_name, steps, step_ms FROM step_kinds WHERE run = '{run}'"
    return query(output, f"{sql} AND step_name[1] <> '(' ORDER BY is_main_kind DESC, 1")


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("two_optimizers", [("train", 6, 13.55)]),
        ("unmarked_training", [("step", 7, 13.0)]),
        ("unmarked_inference", [("step", 9, 4.5)]),
        ("unmarked_from_mid_step", [("step", 7, 6.5)]),
        ("one_pass", []),
        ("one_pass_of_bare_layers", []),
        ("one_pass_with_a_sync_in_each_layer", []),
        ("one_update", []),
        ("validation_between", [("ProfilerStep", 4, 13), ("ProfilerStep (forward only)", 12, 4.5)]),
        (
            "prefill_and_decode",
            [
                ("ProfilerStep (decode_attention_kernel)", 10, 6.1),
                ("ProfilerStep (prefill_attention_kernel)", 2, 16.1),
            ],
        ),
        ("a_stall_and_a_recompile", [("ProfilerStep", 12, 21)]),
        ("accumulation_cut_at_both_ends", [("ProfilerStep", 3, 50.6)]),
        ("a_skipped_update", [("ProfilerStep", 8, 13)]),
        ("a_rank_with_extra_work_for_a_while", [("ProfilerStep", 16, 24.6)]),
    ],
)
def test_the_kinds_of_step(output, run, expected):
    assert kinds(output, run) == [(*each[:2], pytest.approx(each[2], 0.02)) for each in expected]


def test_steps_that_were_inferred_are_said_to_be(output):
    assert [f["reason"] for f in findings(output, "unmarked_training", "doubt")] == [
        "repeating_work"
    ]


def test_unnumbered_steps_are_joined_by_when_they_end(output):
    (slow,) = findings(output, "a_rank_that_records_from_later", "slow_host")
    assert (slow["hosts"], slow["cost_ms"]) == (["rank-1"], pytest.approx(2, 0.05))
    sql = "SELECT min(step), max(step) FROM steps WHERE run ^@ 'a_rank_that' AND host = 'rank-3'"
    assert query(output, sql) == [(5, 15)]


def test_any_span_can_mark_steps(tmp_path):
    job = Job()
    for step in job.steps(9, "phase {}"):
        with job.span(f"loop/{'fit' if step < 6 else 'score'}/{step}"):
            job.train() if step < 6 else (job.forward(), job.sync())
    job.write(tmp_path / "in/run")
    output = read(tmp_path / "in", "--step_marker", r"loop/(?P<kind>\w+)/")
    assert [row[:2] for row in kinds(output, "run")] == [("fit", 6), ("score", 3)]

    read(tmp_path / "in", "--step_marker", "^phase")  # A change of it reads the file again.
    assert [row[:2] for row in kinds(output, "run")] == [("phase", 6), ("phase (forward only)", 3)]

    read(tmp_path / "in", "--step_marker", "no such span")
    assert query(output, "SELECT fault FROM doubts") == [("marker_not_found",)]
    ran = xfleet("run", tmp_path / "in", "--output", output, "--step_marker", "(")
    assert (ran.status, "step marker is not a valid regular expression" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "is_training"),
    [
        ("train", 1),
        ("jit_train_step", 1),
        ("pretraining", 1),
        ("MyTrainer", 1),
        ("apply_constraints", 0),
    ],
)
def test_train_is_a_word(name, is_training):
    chosen = main_kind([(name, np.ones(2)), ("other", np.ones(9))])
    assert chosen == (name if is_training else "other")


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("execute_context_0(0)_generation_24(24)", ("decode", 24, 24)),
        ("execute_context_1(888_788544)_generation_0(0)", ("prefill", 1, 888)),
        ("execute_context_2(100)_generation_3(3)", ("mixed", 5, 103)),
        ("execute_context_0(0)_generation_0(0)", None),
        (
            "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk9sqsq32sqsk9)",
            ("decode", 32, 32),
        ),
        ("step[EXTEND bs=2 toks=700]", ("prefill", 2, 700)),
        ("step[DECODE bs=32 dp=1]", ("decode", 32, 32)),
        ("step[MIXED bs=9 toks=300]", ("mixed", 9, 300)),
        ("step[DRAFT bs=9]", None),
        ("[Executor] _forward_step 7: 1 ctx reqs, 64 ctx tokens, 3 gen reqs", ("mixed", 4, 67)),
        ("[Executor] _forward_step: 0 ctx reqs, 3 gen reqs", ("decode", 3, 3)),
        ("[Executor] _forward_step: 2 ctx reqs, 0 gen reqs", ("prefill", 2, UNKNOWN)),
    ],
)
def test_the_marks_of_serving_engines(name, mark):
    assert serving_mark(name) == mark


def serve(folder, batches, slowdown=1, pause_ms=0):
    """A prefill, and a decode for each batch. Both take longer with their tokens."""
    job = Job(seed=sum(batches))
    for at, batch in enumerate(batches):
        if at % 4 == 0:
            job.python(pause_ms)
            with job.span("execute_context_1(512)_generation_0(0)"):
                job.decode(5, "prefill_attention_kernel")
        with job.span(f"execute_context_0(0)_generation_{batch}({batch})"):
            job.decode(slowdown * batch / 32)
    job.write(folder)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    runs = {
        "quiet": lambda folder: serve(folder, [8, 8, 8, 64] * 6, pause_ms=200),
        "busy": lambda folder: serve(folder, [64, 64, 64, 8, 256] * 6),
        "slower": lambda folder: serve(folder, [64, 64, 64, 8] * 6, slowdown=1.5),
        "other": lambda folder: serve(folder, [20] * 12),
    }
    return simulated(tmp_path_factory, runs)


def test_each_phase_has_its_time_and_its_tokens_a_second(served):
    out = xfleet("explain", served, "--run=other").out
    assert "12 `decode` steps: typical 6.58 ms, overall 6.57 ms, 3,043 tokens a second" in out
    assert "3 `prefill` steps: typical 24.1 ms" in out
    sizes = "SELECT DISTINCT step_name, batch_size, tokens FROM all_steps WHERE run = 'other'"
    assert sorted(query(served, sizes)) == [("decode", 20, 20), ("prefill", 1, 512)]


def test_neither_a_large_step_nor_a_wait_for_requests_is_a_fault(served):
    assert {f["kind"] for run in ("quiet", "busy") for f in findings(served, run)} == {"op"}
    assert "5 pauses between requests" in xfleet("explain", served, "--run=quiet").out


def test_a_change_in_traffic_is_no_regression(served):
    ran = xfleet("diff", served, "quiet", "busy", "--fail_over=5", "--summary", "--format=json")
    assert (ran.status, [row["verdict"] for row in ran.rows]) == (0, ["same", "same"])


def test_a_regression_shows_through_a_change_in_traffic(served):
    diff = diff_runs(Fleet(served), "quiet", "slower")
    assert (diff.is_slower_by(5), diff.rows[0].name) == (True, "decode_attention_kernel")
    assert diff.rows[0].growth_ms == pytest.approx(diff.run_ms - diff.baseline_ms, 0.02)


def test_with_no_size_in_common_there_is_no_verdict(served):
    ran = xfleet("diff", served, "quiet", "other", "--fail_over=5")
    assert (ran.status, "no steps of like size" in ran.err) == (5, True)
