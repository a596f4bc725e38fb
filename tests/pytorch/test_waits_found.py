"""Waits, transfers and bubbles across ranks, on simulated traces."""

import numpy as np
import pytest

from tests.support.commands import query, xfleet
from tests.support.pytorch import Job, findings, read, simulated
from xfleet.lockstep import is_a_wait

SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
GENERIC = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"


def late(ranks, which, ms, usual=1):
    return np.where(np.isin(range(ranks), which), ms, usual)


def nameless_in_a_graph(folder, ahead_ms=0, groups=None):
    job = Job(4)
    for _ in job.steps(8):
        with job.graph():
            for _ in range(4):
                job.kernel(late(4, 1, 2))
                job.collective(0.1, "zorp", groups=groups)
            if groups:
                job.collective(0.1)
        job.sync()
    job.write(folder, ahead_ms=ahead_ms)


def nameless_beside_a_product(folder):
    job = Job(4)
    for _ in job.steps(8):
        for _ in range(4):
            job.kernel(late(4, 1, 2), op="FusedLinear")
            job.collective(0.1, "zorp", op="FusedLinear")
        job.collective(0.5)
        job.sync()
    job.write(folder)


def experts(folder):
    """Each rank's experts get a random load, and nobody is slow."""
    job = Job(8)
    for _ in job.steps(10, "step[DECODE bs=64]"):
        with job.graph():
            for _ in range(6):
                job.kernel(job.random.uniform(0.4, 0.6, 8), "attention_kernel")
                job.collective(0.1, "scatter_tokens")
                job.kernel(job.random.uniform(0.3, 1.5, 8), "expert_up")
                job.kernel(job.random.uniform(0.3, 1.5, 8), "expert_down")
                job.collective(0.1, "collect_tokens")
        job.sync()
    job.write(folder, ahead_ms=np.repeat([0, 3], 4))


def one_kernel_for_all(folder):
    job = Job(4)
    for _ in job.steps(6):
        job.forward()
        for kind, elements in [
            ("broadcast", 1),
            ("reduce", 1),
            ("all_to_all", 1),
            ("allreduce", 1),
            ("allreduce", 8),
        ]:
            job.collective(elements**0.5, GENERIC, kind=kind, elements=elements * 10**6)
        job.sync()
    job.write(folder)


def training(folder, ms=1, ranks=4, dtype="BFloat16", **written):
    job = Job(ranks)
    for _ in job.steps(8):
        job.train(ms, kind="allreduce", elements=10**7, dtype=dtype)
    job.write(folder, **written)


def cut_file(folder):
    training(folder, late(4, 2, 2))
    (path := folder / "rank2.pt.trace.json").write_bytes(path.read_bytes()[:4000])


def pipeline(folder, stages):
    job = Job(stages)
    for _ in job.steps(6):
        for order in (range(stages), range(stages)[::-1]):
            for tick in range(4 + stages - 1):
                busy = [order[at] for at in range(stages) if 0 <= tick - at < 4]
                with job.only(*busy):
                    job.kernel(2)
                for stage in reversed(busy):
                    if stage != order[-1]:
                        with job.only(stage, stage + order.step):
                            job.collective(0.05, SEND_RECV, "c10d::coalesced")
        job.sync()
    job.write(folder)


def irregular(folder):
    """Nothing repeats, so there are no steps. One rank also begins to record later."""
    job = Job(4)
    for size in job.random.permutation(12) * 2 + 1:
        for _ in range(size):
            job.kernel(late(4, 3, 0.3, 0.2))
        job.collective(0.2)
    job.write(folder, since_us=[0, 0, 1, 0])


def uneven_tokens(folder):
    job = Job(4)
    for _ in range(8):
        start = job.host.copy()
        job.kernel(late(4, 2, 8, 4))
        job.collective(0.2)
        job.sync()
        for rank, batch in enumerate(late(4, 2, 64, 32)):
            with job.only(rank):
                job.add("user_annotation", f"step[DECODE bs={batch}]", start, job.host)
    job.write(folder)


def late_profiler(folder):
    job = Job(4)
    job.host[3] = 500_000
    for _ in job.steps(8):
        job.train(late(4, 1, 1.5))
    job.write(folder, ahead_ms=[0, 40, -20, 5])


def first_step_stalls(folder):
    job = Job(4)
    for step in job.steps(8):
        job.python(late(4, 3, 500, 0) * (step == 0), "warm_the_cache")
        job.train()
    job.write(folder)


def nameless_triton(folder):
    job = Job(4)
    for _ in job.steps(8):
        job.kernel(late(4, 1, 8, 4))
        job.collective(0.1, "zorp", op="triton_dist::exchange")
        job.collective(0.1)
        job.sync()
    job.write(folder)


def one_collective(folder, *name, header=lambda rank: {}, **stated):
    job = Job(4)
    for _ in job.steps(6):
        job.forward()
        job.backward()
        job.collective(5, *name, **stated)
        job.sync()
    job.write(folder, header=header)


def rank_alone(rank):
    return {"distributedInfo": {"rank": rank}}


def gap_in_the_ranks(folder):
    job = Job(4)
    for _ in job.steps(6):
        job.train(late(4, 1, 2))
    job.write(folder, ranks=[0, 2, 3], header=rank_alone)


def another_gpu_and_one_slow_op(folder):
    job = Job(4)
    for _ in job.steps(8):
        job.kernel(late(4, 2, 9, 0.1), "index_kernel", "aten::index")
        job.train()
    model = "NVIDIA H100", "NVIDIA H200"
    job.write(folder, header=lambda r: {"deviceProperties": [{"id": 0, "name": model[r == 2]}]})


def late_profiler_at_a_barrier(folder):
    job = Job(4)
    job.host[3] = 300_000
    for _ in job.steps(6):
        start, job.host[:] = job.host.copy(), job.host.max() + 100
        job.add("user_annotation", "gloo:barrier", start, job.host - 5, tid=555)
        job.train()
    job.write(folder)


def buckets_on_cpus(folder):
    """Gloo reduces each on a thread of its own. They overlap only on the ranks that come early."""
    job = Job(4)
    for _ in job.steps(8):
        with job.span("aten::mm", "cpu_op"):
            job.python(late(4, 1, 30, 10))
        began, last = job.host.copy(), job.host.max()
        for bucket in range(3):
            start, end = began + 2000 * bucket, np.full(4, last + 2000 * bucket + 1000)
            job.add("user_annotation", "gloo:all_reduce", start, end, tid=500 + bucket)
        job.host[:] = end
    job.write(folder, header=lambda rank: {"deviceProperties": []})


def stall_in_a_kernel(folder):
    job = Job(4)
    for step in job.steps(12):
        job.kernel(late(4, 2, 60 if step in (4, 9) else 0.1, 0.1), "sort_kernel", "aten::sort")
        job.train()
    job.write(folder)


def machine(rank):
    return {"host_name": f"node-{rank // 4}"}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    runs = {
        "in-graph": nameless_in_a_graph,
        "clocks-apart": lambda folder: nameless_in_a_graph(folder, ahead_ms=[0, 7, -30, 2]),
        "in-pairs": lambda folder: nameless_in_a_graph(folder, groups=[[0, 1], [2, 3]]),
        "beside": nameless_beside_a_product,
        "experts": experts,
        "kinds": one_kernel_for_all,
        "wide": lambda folder: training(folder, dtype="Float"),
        "narrow": training,
        "absent": lambda folder: (
            training(folder, late(4, 2, 2), ranks=4) or (folder / "rank2.pt.trace.json").unlink()
        ),
        "cut": cut_file,
        "machine": lambda folder: training(folder, late(12, [4, 5, 6, 7], 1.5), 12, header=machine),
        "rank": lambda folder: training(folder, late(12, [5, 9], 1.5), 12, header=machine),
        "stages-4": lambda folder: pipeline(folder, 4),
        "stages-8": lambda folder: pipeline(folder, 8),
        "irregular": irregular,
        "tokens": uneven_tokens,
        "late-profiler": late_profiler,
        "first-stall": first_step_stalls,
        "triton": nameless_triton,
        "only-name": lambda folder: one_collective(
            folder, "sort_and_all_gather_kernel", "my::sort"
        ),
        "no-size": lambda folder: one_collective(folder, header=rank_alone),
        "scalar": lambda folder: one_collective(
            folder, kind="allreduce", elements=1, dtype="Float"
        ),
        "gap": gap_in_the_ranks,
        "another-gpu": another_gpu_and_one_slow_op,
        "barrier": late_profiler_at_a_barrier,
        "buckets": buckets_on_cpus,
        "kernel-stall": stall_in_a_kernel,
    }
    return simulated(tmp_path_factory, runs)


@pytest.mark.parametrize("run", ["in-graph", "clocks-apart", "in-pairs", "beside"])
def test_a_kernel_that_ends_together_is_a_wait_whatever_its_name(output, run):
    (slow,) = findings(output, run, "slow_host")
    assert (slow["hosts"], slow["confidence"]) == (["rank-1"], "firm")
    assert slow["cost_ms"] == pytest.approx(4, 0.05)
    (op,) = findings(output, run, "op")
    assert (op["cause"] == "zorp", op["cost_ms"]) == (False, pytest.approx(4, 0.02))
    split = f"SELECT transfer_ps / executions / 1e9 FROM collectives WHERE run = '{run}'"
    assert query(output, f"{split} AND name = 'zorp'") == [(pytest.approx(0.1, 0.1),)]


def test_uneven_experts_are_no_waits_and_no_straggler(output):
    waits = query(output, "SELECT name FROM collectives WHERE run = 'experts' ORDER BY 1")
    assert waits == [("collect_tokens",), ("scatter_tokens",)]
    assert [f for f in findings(output, "experts") if f["hosts"]] == []
    reasons = {(f["reason"], f["confidence"]) for f in findings(output, "experts", "collective")}
    assert ("late_peers", "tentative") in reasons and all(c == "tentative" for _, c in reasons)


@pytest.mark.parametrize("workers", [2, 3, 8, 32])
@pytest.mark.parametrize("executions", [2, 6, 12, 100])
def test_work_hardly_ever_passes_for_a_wait(workers, executions):
    """Whatever the clocks, and however the workers differ in it and before it."""
    random, passed = np.random.default_rng(workers * executions), 0
    for _ in range(200):
        steady, noise = 10 ** random.uniform(-3, -0.5, 2)
        before, own = (
            random.normal(1, steady, (workers, 1)) * random.normal(1, noise, (workers, executions))
            for _ in range(2)
        )
        start = before + 10 * np.arange(executions) + random.normal(0, 0.05, (workers, 1))
        passed += is_a_wait(start, start + own)
    assert passed <= (4 if workers == 2 else 1)


def test_one_kernel_has_a_row_and_a_bus_factor_for_each_kind_and_size(output):
    sql = (
        "SELECT kind, bytes / 1e6, bus_bytes_per_second / 1e9 FROM collectives WHERE run = 'kinds'"
    )
    expected = [
        ("all-reduce", 2, 3),
        ("all-reduce", 16, 24 / 8**0.5),
        ("all-to-all", 2, 1.5),
        ("broadcast", 2, 2),
        ("reduce", 2, 2),
    ]
    assert sorted(query(output, sql)) == [
        (*each[:2], pytest.approx(each[2], 0.02)) for each in expected
    ]
    (found,) = findings(output, "kinds", "collective")
    assert "(2.83 ms), an all-reduce of 16 MB among 4 workers" in found["text"]


def test_only_wide_gradients_are_told_to_be_narrower(output):
    advice = {run: findings(output, run, "collective")[0]["advice"] for run in ("wide", "narrow")}
    assert ["16 bits" in each for each in advice.values()] == [True, False]


@pytest.mark.parametrize("run", ["absent", "cut"])
def test_without_the_slow_rank_nothing_firm_is_said_of_the_network(output, run):
    (found,) = findings(output, run, "collective", "slow_link", "bubble")
    assert (found["confidence"], "rank-2" in found["text"]) == ("tentative", True)
    assert "bandwidth" not in found["text"]
    rates = f"SELECT bus_bytes_per_second FROM collectives WHERE run = '{run}'"
    assert {rate for (rate,) in query(output, rates)} <= {None}


def test_the_ranks_of_a_slow_machine_are_one_finding(output):
    (slow,) = findings(output, "machine", "slow_host")
    assert (len(slow["hosts"]), slow["text"][:23]) == (4, "The machine node-1, wit")
    assert (slow["cost_ms"], slow["gain_ms"]) == pytest.approx((6, 6), 0.05)
    assert sorted(f["hosts"] for f in findings(output, "rank", "slow_host")) == [
        ["rank-5"],
        ["rank-9"],
    ]
    assert query(output, "SELECT machine FROM devices WHERE run = 'rank' AND host = 'rank-9'") == [
        ("node-2",)
    ]


@pytest.mark.parametrize("stages", [4, 8])
def test_a_pipelines_bubble_has_its_share(output, stages):
    (found,) = (f for f in findings(output, f"stages-{stages}") if f["kind"] != "op")
    assert (found["kind"], found["confidence"]) == ("bubble", "firm")
    assert found["share"] == pytest.approx((stages - 1) / (stages + 3), abs=0.03)


def test_collectives_are_matched_with_no_steps(output):
    assert query(output, "SELECT steps FROM runs WHERE run = 'irregular'") == [(0,)]
    assert query(output, "SELECT last_host FROM collectives WHERE run = 'irregular'") == [
        ("rank-3",)
    ]
    (row,) = xfleet("stragglers", output, "--run=irregular", "--format=json").rows
    assert (row["host"], row["confidence"]) == ("rank-3", "tentative")


def test_a_rank_with_more_tokens_is_not_slow_hardware(output):
    (slow,) = findings(output, "tokens", "slow_host")
    assert (slow["reason"], "serves 64 tokens a step, and its peers 32" in slow["text"]) == (
        "more_tokens",
        True,
    )


def test_a_late_profiler_hides_no_straggler_and_is_none(output):
    found = [(f["reason"], f["hosts"]) for f in findings(output, "late-profiler") if f["hosts"]]
    assert found == [("one_op", ["rank-1"]), ("late_start", ["rank-3"])]
    sql = "SELECT overall_ms / step_ms FROM runs WHERE run = 'late-profiler'"
    assert query(output, sql) == [(pytest.approx(1, 0.01),)]


def test_a_stall_inside_the_first_step_is_no_late_profiler(output):
    found = [
        (f["kind"], f["hosts"], f["cause"]) for f in findings(output, "first-stall") if f["hosts"]
    ]
    assert found == [("outlier_step", ["rank-3"], "warm_the_cache")]


def test_only_compiled_triton_kernels_are_known_not_to_wait(output):
    assert query(output, "SELECT kind FROM collectives WHERE run = 'triton' AND name = 'zorp'") == [
        ("wait",)
    ]


@pytest.mark.parametrize(
    ("run", "why"), [("only-name", "Only its name"), ("no-size", "how many ranks")]
)
def test_a_transfer_that_may_be_something_else_is_tentative(output, run, why):
    (found,) = findings(output, run, "collective")
    assert (found["confidence"], why in found["text"]) == ("tentative", True)


def test_a_small_message_is_not_told_to_be_narrower(output):
    assert findings(output, "scalar", "collective")[0]["advice"].startswith("So little data")


def test_a_gap_in_the_ranks_numbers_is_a_missing_rank(output):
    (doubt,) = (f for f in findings(output, "gap") if f["reason"] == "missing_ranks")
    assert doubt["evidence"]["absent"] == ["rank-1"]


def test_another_gpu_is_not_the_cause_of_one_slow_op(output):
    (slow,) = findings(output, "another-gpu", "slow_host")
    assert (slow["reason"], slow["cause"]) == ("one_op", "aten::index")


def test_a_late_profiler_may_be_awaited_on_the_cpu(output):
    assert [f["reason"] for f in findings(output, "barrier") if f["hosts"]] == ["late_start"]
    assert query(output, "SELECT sum(cost_ms) FROM budgets WHERE run = 'barrier'") == [
        (pytest.approx(14.7, 0.02),)
    ]


def test_collectives_that_overlap_make_no_pipeline_of_data_parallel_ranks(output):
    found = findings(output, "buckets", "slow_host", "slow_group")
    assert [(f["kind"], f["hosts"]) for f in found] == [("slow_host", ["rank-1"])]
    assert query(output, "SELECT executions FROM collectives WHERE run = 'buckets'") == [
        (8 * 4 * 3,)
    ]


def test_a_stall_on_the_device_is_not_put_down_to_launches(output):
    (stall,) = findings(output, "kernel-stall", "outlier_step")
    assert (stall["hosts"], stall["reason"], stall["cause"]) == (["rank-2"], "one_op", "aten::sort")


def test_a_wait_is_no_op_that_regressed(tmp_path):
    for name, ms in {"before": 1, "after": 2}.items():
        job = Job(4)
        for _ in job.steps(8):
            job.kernel(late(4, 1, 4 * ms, 4))
            job.collective(0.1, "zorp", op="Exchange")
            job.sync()
        job.write(tmp_path / "in" / name)
    rows = xfleet("diff", read(tmp_path / "in"), "before", "after", "--format=json").rows
    assert [
        (row["name"], round(row["growth_ms"])) for row in rows if abs(row["growth_ms"]) > 0.1
    ] == [("aten::mm", 4)]
