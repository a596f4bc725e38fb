"""Gains in public traces of GPUs and TPUs, for most of which no fix was recorded."""

import pytest

from tests.support.commands import query, xfleet
from tests.support.pytorch import findings
from xfleet.fleet import Fleet, what_if

RUNS = [
    *(f"pytorch/{name}" for name in ("resnet50-workers-0", "bert-small-h100", "qwen-h100")),
    *(f"pytorch/{name}" for name in ("resnet-checkpointing", "vllm-decode")),
    *(f"kineto/{name}" for name in ("nanoseconds", "dlrm-8rank")),
    *(f"fleets/{name}" for name in ("slow-worker", "long-last-stage", "jax-fsdp-a100")),
    *(f"profiles/{name}" for name in ("tpu-jax-inference", "rocm-jax-attention", "rocm-jax-conv")),
]


@pytest.fixture(scope="module")
def output(shared, tmp_path_factory):
    output, flags = tmp_path_factory.mktemp("real"), ["--trace_format=none", "--no_report"]
    assert xfleet("run", *(shared / run for run in RUNS), "--output", output, *flags).status == 0
    return output


def predicted(output, run, **change):
    return what_if(Fleet(output), run, **change).rows[0]


def test_resnet_gains_from_its_input_and_not_from_its_kernels(output):
    """With four workers in its loader, its median step was 126 ms."""
    run, instant = "resnet50-workers-0", {"enumerate(DataLoader)*": 0}
    with_input = predicted(output, run, scale=instant)
    with_kernels = predicted(output, run, scale={"kernels": 0.5})
    with_both = predicted(output, run, scale=instant | {"kernels": 0.5})
    assert 115 < with_input.predicted_ms < 135
    assert with_kernels.gain_ms < 3
    assert with_both.gain_ms > with_input.gain_ms + with_kernels.gain_ms + 5

    first, second, *_ = findings(output, run)
    assert (first["reason"], first["gain_ms"]) == ("input", pytest.approx(57.6, abs=1))
    assert second["cost_ms"] > 60 and second["gain_ms"] < 2
    assert "It is hidden: at 75% of the device's" in second["text"]


def test_bert_waits_for_its_host(output):
    answer = what_if(Fleet(output), "bert-small-h100", scale={"kernels": 0.5})
    assert answer.rows[0].gain_ms < 0.01 * answer.rows[0].overall_ms
    assert answer.rows[0].next_bound.startswith("host")
    assert "The profiler slows the host" in answer.findings[1]
    assert predicted(output, "bert-small-h100", scale={"host": 0.5}).gain_ms > 1.8


def test_a_host_behind_a_full_queue_does_not_bound_the_step(output):
    halved = predicted(output, "nanoseconds", scale={"kernels": 0.5})
    assert (halved.gain_ms, halved.next_bound) == (pytest.approx(47, rel=0.05), "kernels")


def test_one_faster_rank_still_waits_for_the_others(output):
    alone = predicted(output, "dlrm-8rank", scale={"host": 0.5}, hosts=["rank-0"])
    together = predicted(output, "dlrm-8rank", scale={"host": 0.5})
    assert alone.gain_ms < 1 and together.gain_ms > 4


def test_the_slow_worker_of_the_paper(output):
    """Its study gives a slowdown of 1.973, which is 23,170 ms."""
    first = findings(output, "slow-worker")[0]
    assert (first["kind"], first["gain_ms"]) == ("slow_host", pytest.approx(23_170, rel=0.05))
    assert (
        predicted(output, "slow-worker", scale={"kernels": 0.5}, hosts=["rank-004"]).gain_ms < 500
    )


def test_absent_ranks_are_said_to_limit_the_answer(output):
    said = "The absent ranks"
    assert all(said in row["text"] for row in findings(output, "resnet-checkpointing", "op"))
    assert not any(said in row["text"] for row in findings(output, "dlrm-8rank"))


def test_a_replay_that_misses_the_step_gives_no_gain(output):
    rows = findings(output, "rocm-jax-conv")
    assert [row["gain_ms"] for row in rows] == [None] * len(rows)
    (doubt,) = (row for row in rows if row["reason"] == "replay_misfit")
    assert doubt["evidence"]["replay_error"] > 0.05
    assert query(output, "FROM critical_path WHERE run = 'rocm-jax-conv'") == []


def test_the_critical_path_adds_up_to_the_step(output):
    rows = query(
        output,
        """SELECT run, sum(time_ms), any_value(overall_ms), min(time_ms)
           FROM critical_path JOIN step_kinds USING (run, step_name) GROUP BY run, step_name""",
    )
    assert len({run for run, *_ in rows}) == len(RUNS) - 1
    for run, path_ms, step_ms, least_ms in rows:
        assert path_ms == pytest.approx(step_ms, rel=1e-4) and least_ms >= 0, run


def test_the_path_of_a_step_is_what_it_waits_on(output):
    def share(run, condition):
        sql = f"sum(time_ms) FILTER ({condition}) / sum(time_ms)"
        return query(output, f"SELECT {sql} FROM critical_path WHERE run = '{run}'")[0][0]

    assert share("bert-small-h100", "part = 'host'") > 0.95
    assert share("nanoseconds", "part = 'compute'") > 0.95
    assert share("tpu-jax-inference", "part = 'transfer'") > 0.95
    assert share("slow-worker", "host = 'rank-000'") > 0.8


def test_findings_are_ranked_by_gain_and_none_gains_more_than_the_step(output):
    for (run,) in query(output, "SELECT run FROM runs"):
        priced = [row for row in findings(output, run) if row["cost_ms"] is not None]
        worth = [row["cost_ms"] if row["gain_ms"] is None else row["gain_ms"] for row in priced]
        assert worth == sorted(worth, reverse=True), run
    sql = "FROM findings JOIN step_kinds USING (run, step_name) WHERE gain_ms > overall_ms * 1.005"
    assert query(output, sql) == []
