"""The phases of serving engines, on one rank and on several, on simulated traces."""

import pytest

from tests.support.commands import query, xfleet
from tests.support.pytorch import Job, findings, simulated
from xfleet.fleet import Fleet, diff_runs
from xfleet.measures.runtimes._marks import UNKNOWN, serving_mark

DEEP_EP = "deep_ep::internode_ll::dispatch", "deep_ep::internode_ll::combine"
DECODE, PREFILL = ("step[DECODE bs=32]", 0.3), ("step[EXTEND bs=1 toks=4096]", 4)
IDLE, UNMARKED = ("step[IDLE bs=0]", 0.002), (None, 0.002)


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
    found = serving_mark(name)
    assert (found and found[:3]) == mark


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


def with_contexts(folder, length, slowdown=1):
    job = Job()
    context = f"sq32sk{32 * length}sqsq32sqsk{32 * length}"
    for _ in job.steps(12, f"execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32({context})"):
        job.decode(slowdown * length / 1000)
    job.write(folder)


def with_sampling(folder, ms):
    job = Job()
    for step in range(24):
        with job.span("step[DECODE bs=32]" if step % 3 else "step[EXTEND bs=1 toks=2048]"):
            job.kernel(4 if step % 3 else 20)
        job.kernel(ms if step % 3 else 0.1, "top_p_kernel", "aten::sort")
        job.sync()
    job.write(folder)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    runs = {
        "quiet": lambda folder: serve(folder, [8, 8, 8, 64] * 6, pause_ms=200),
        "busy": lambda folder: serve(folder, [64, 64, 64, 8, 256] * 6),
        "slower": lambda folder: serve(folder, [64, 64, 64, 8] * 6, slowdown=1.5),
        "other": lambda folder: serve(folder, [20] * 12),
        "short": lambda folder: with_contexts(folder, 500),
        "long": lambda folder: with_contexts(folder, 2000),
        "short-slower": lambda folder: with_contexts(folder, 520, slowdown=2),
        "greedy": lambda folder: with_sampling(folder, 0.1),
        "top-p": lambda folder: with_sampling(folder, 3),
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


def test_longer_contexts_are_no_regression(served):
    statuses = [
        xfleet("diff", served, "short", run, "--fail_over=5").status
        for run in ("long", "short-slower")
    ]
    assert statuses == [5, 4]
    assert query(served, "SELECT DISTINCT context_tokens FROM steps WHERE run = 'long'") == [
        (64_000,)
    ]


def test_sampling_belongs_to_the_step_whose_tokens_it_picks(served):
    rows = xfleet("diff", served, "greedy", "top-p", "--summary", "--format=json").rows
    assert {row["step_name"]: row["verdict"] for row in rows} == {
        "decode": "slower",
        "prefill": "same",
    }


def data_parallel(folder, plan, kernels=DEEP_EP, experts_ms=0.4, groups=None):
    """Four ranks with requests of their own. `plan` gives the mark and the attention's time."""
    job = Job(4)
    for step in range(24):
        marks, attention_ms = zip(*(plan(step, rank) for rank in range(4)), strict=True)
        job.python(0.2)
        start = job.host.copy()
        with job.graph():
            for _ in range(4):
                job.kernel(attention_ms, "attention_kernel")
                job.collective(0.05, kernels[0], groups=groups)
                job.kernel(experts_ms, "experts_kernel")
                job.collective(0.05, kernels[1], groups=groups)
        for rank in (rank for rank in range(4) if marks[rank]):
            with job.only(rank):
                job.add("user_annotation", marks[rank], start, job.host)
        job.sync()
    job.write(folder)


def one_prefills(step, rank):
    return PREFILL if step % 3 == 0 and rank == 2 else DECODE


def each_prefills_in_turn(step, rank):
    return PREFILL if step % 3 == 0 and rank == step // 3 % 4 else DECODE


def prefills_grow(step, rank):
    tokens = 512 * 4 ** (step in (6, 15))
    return (
        (f"step[EXTEND bs=1 toks={tokens}]", tokens / 500)
        if one_prefills(step, rank) == PREFILL
        else DECODE
    )


def slow_in_prefill(step, rank):
    return DECODE if step % 3 else (PREFILL[0], 6 if rank == 1 else 4)


def late_and_askew(folder, ahead_ms):
    job, since = Job(4), 0
    for step, batch in enumerate(job.random.integers(8, 129, 30)):
        since = job.host[3] - 1 if step == 5 else since
        with job.span(f"step[DECODE bs={batch}]"):
            job.kernel(2 + batch / 20)
            job.collective(0.2)
        job.sync()
    job.write(folder, since_us=[0, 0, 0, since], ahead_ms=[0, 0, 0, ahead_ms])


def agreeing_on_the_cpu(folder):
    job = Job(4)
    for _ in range(16):
        job.python([0.2, 5, 0.2, 0.2], "process_results")
        start, job.host[:] = job.host.copy(), job.host.max() + 100
        job.add("user_annotation", "gloo:all_gather", start, job.host - 5, tid=555)
        with job.span("step[DECODE bs=8]"):
            job.kernel(8)
            job.collective(0.1)
        job.sync()
    job.write(folder)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    def planned(plan, **options):
        return lambda folder: data_parallel(folder, plan, **options)

    runs = {
        "one": planned(one_prefills),
        "turns": planned(each_prefills_in_turn),
        "nameless": planned(each_prefills_in_turn, kernels=("zorp", "blip")),
        "hot-expert": planned(each_prefills_in_turn, experts_ms=[0.4, 0.4, 0.4, 0.9]),
        "growing": planned(prefills_grow),
        "one-busy": planned(lambda step, rank: IDLE if rank else DECODE),
        "dummy": planned(lambda step, rank: UNMARKED if rank == 3 and 6 <= step < 16 else DECODE),
        "apart": planned(each_prefills_in_turn, groups=[[0], [1], [2], [3]]),
        "slow-prefill": planned(slow_in_prefill),
        "gloo": agreeing_on_the_cpu,
        **{f"askew{ms}": lambda folder, ms=ms: late_and_askew(folder, ms) for ms in (-9, 0, 3)},
    }
    return simulated(tmp_path_factory, runs)


@pytest.mark.parametrize(
    ("run", "phases", "holdups"),
    [
        ("one", {"decode": 16, "mixed": 8}, [("mixed", "more_tokens", ["rank-2"], 14.8)]),
        ("turns", {"decode": 16, "mixed": 8}, [("mixed", "more_tokens", [], 11.1)]),
        ("nameless", {"decode": 16, "mixed": 8}, [("mixed", "more_tokens", [], 11.1)]),
        (
            "hot-expert",
            {"decode": 16, "mixed": 8},
            [("mixed", "more_tokens", [], 11.4), ("decode", "one_op", ["rank-3"], 2)],
        ),
        ("one-busy", {"decode": 24}, [("decode", "more_tokens", ["rank-0"], 1.2)]),
        ("dummy", {"decode": 24}, []),
        ("slow-prefill", {"decode": 16, "prefill": 8}, [("prefill", "one_op", ["rank-1"], 8)]),
        ("gloo", {"decode": 16}, [("decode", "one_op", ["rank-1"], 4.8)]),
    ],
)
def test_ranks_in_lockstep_share_each_step(ranks, run, phases, holdups):
    assert (
        dict(query(ranks, f"SELECT step_name, steps FROM step_kinds WHERE run = '{run}'")) == phases
    )
    found = findings(ranks, run, "slow_host", "imbalance", "outlier_step")
    assert [(f["step_name"], f["reason"], f["hosts"], f["cost_ms"]) for f in found] == [
        (*each[:3], pytest.approx(each[3], 0.05)) for each in holdups
    ]
    transfers = [f for f in findings(ranks, run) if f["reason"] == "communication"]
    assert all(finding["cost_ms"] < 8 * 0.055 for finding in transfers)


def test_a_straggler_in_any_phase_trips_the_gate(ranks):
    ran = xfleet("stragglers", ranks, "--run=slow-prefill", "--fail_over=10")
    assert (ran.status, "No host holds up" in ran.out + ran.err) == (4, False)


def test_the_wait_for_a_peers_long_prefill_is_no_stall(ranks):
    assert [f for f in findings(ranks, "growing", "outlier_step") if not f["hosts"]] == []


def test_ranks_that_do_not_wait_for_each_other_keep_their_own_phases(ranks):
    phases = query(ranks, "SELECT step_name FROM step_kinds WHERE run = 'apart' ORDER BY 1")
    assert phases == [("decode",), ("prefill",)]


def test_the_views_have_each_ranks_own_phase(ranks):
    sql = "SELECT step_name, count(*) FROM all_steps WHERE run = 'dummy' AND host = 'rank-3'"
    assert dict(query(ranks, f"{sql} GROUP BY 1")) == {"decode": 14, "idle": 10}


def test_a_wait_on_the_cpu_is_no_sync_and_no_work_of_the_host(ranks):
    assert findings(ranks, "gloo", "sync", "host_bound") == []
    sql = "SELECT cost_ms FROM budgets WHERE run = 'gloo' AND activity = 'other hosts'"
    assert query(ranks, sql) == [(pytest.approx(0.75 * 4.8 + 0.1, 0.03),)]


@pytest.mark.parametrize("ahead_ms", [-9, 0, 3])
def test_steps_are_joined_by_their_lengths_whatever_the_clocks(ranks, ahead_ms):
    sql = f"SELECT min(step) FROM steps WHERE run = 'askew{ahead_ms}' AND host = 'rank-3'"
    assert query(ranks, sql) == [(5,)]
