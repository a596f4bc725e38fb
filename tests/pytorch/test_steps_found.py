"""Steps from marks, from repetition and from what they run, on simulated traces."""

import numpy as np
import pytest

from tests.support.commands import query, xfleet
from tests.support.pytorch import Job, findings, read, simulated
from xfleet.measures import main_kind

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
def one_pass_of_experts_with_a_plain_head(job):
    job.kernel(0.05, "embedding_kernel", "aten::embedding")
    for _ in range(24):
        job.kernel(0.1, "topk_kernel", "aten::topk")
        job.sync()
        job.kernel(1)
    job.kernel(2)


@run()
def one_pass_with_a_graph_for_each_layer(job):
    for _ in range(24):
        with job.graph():
            job.kernel(0.1, "norm_kernel")
            job.kernel(1)
        job.kernel(0.3, "attention_kernel", "vllm::attention")
    job.sync()


@run()
def setup_and_validation_with_no_marks(job):
    job.kernel(100, "qr_kernel", "aten::linalg_qr")
    job.sync()
    for step in range(12):
        job.train()
        for _ in range(10 * (step % 4 == 3)):
            job.forward()
            job.sync()


@run()
def saving_with_no_marks(job):
    for step in range(12):
        job.train()
        for _ in range(30 * (step == 5)):
            job.kernel(1, "copy_kernel", "aten::clone")


@run()
def validation_between_graphs(job):
    for step in job.steps(18):
        with job.graph():
            job.forward(layers=4 if step % 3 else 12)
            if step % 3 == 0:
                job.kernel(0.5, "multi_tensor_apply_kernel")
        job.sync()


@run()
def accumulation_with_an_unmarked_optimizer(job):
    for step in job.steps(24):
        job.forward()
        job.backward()
        if step % 4 == 3:
            job.kernel(0.5, "kOptimizer8bitBlockwise", "bitsandbytes::update")
        job.sync()


@run()
def a_scaler_that_starts_too_high(job):
    for step in job.steps(8):
        job.forward()
        job.backward()
        if step in (5, 7):
            job.optimizer()
        job.sync()


@run()
def phases_of_the_same_ops(job):
    for step in job.steps(24):
        job.kernel(2 if step % 8 else 32)
        job.kernel(*(0.4, "flash_splitkv") if step % 8 else (2, "flash_fwd"), op="aten::attention")
        job.kernel(0.05, "argmax_kernel", "aten::argmax")
        job.sync()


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
        ("one_pass_of_experts_with_a_plain_head", []),
        ("one_pass_with_a_graph_for_each_layer", []),
        ("one_update", []),
        (
            "setup_and_validation_with_no_marks",
            [("train", 12, 13), ("train (forward only)", 2, 45.2)],
        ),
        ("saving_with_no_marks", [("train", 12, 13)]),
        (
            "validation_between_graphs",
            [("ProfilerStep", 6, 13.8), ("ProfilerStep (forward only)", 12, 4.5)],
        ),
        ("accumulation_with_an_unmarked_optimizer", [("ProfilerStep", 6, 50.6)]),
        ("a_scaler_that_starts_too_high", [("ProfilerStep", 8, 12.5)]),
        (
            "phases_of_the_same_ops",
            [("ProfilerStep (flash_splitkv)", 21, 2.5), ("ProfilerStep (flash_fwd)", 3, 34.1)],
        ),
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


def test_setting_up_is_no_part_of_the_first_step(output):
    assert findings(output, "setup_and_validation_with_no_marks", "outlier_step") == []
    (stall,) = findings(output, "saving_with_no_marks", "outlier_step")
    assert stall["cause"] == "aten::clone"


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
