"""`xfleet stragglers`, on recorded jobs and on jobs made to a purpose."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.support.captures import NOON, jax_capture, job, pytorch_capture, save
from tests.support.commands import ROOT, SAMPLE_PROFILE, put, query, xfleet
from tests.support.fleets import work_times
from tests.support.fleets import write_run as write_devices
from tests.support.formats import kineto, span
from tests.support.jobs import ingest, write_run
from tests.support.simulator import KINDS, Cause, Design, Job
from tests.support.spaces import MS, event, host, line, plane, space
from xfleet.fleet._questions import UNEXPLAINED


def blamed(output):
    rows = xfleet("stragglers", output, "--format=json").rows
    return {(row["run"], row["host"], row["cause"]): row for row in rows}


def gate(output, *flags):
    return xfleet("stragglers", output, "--fail_over=5", "--format=json", *flags)


def verdicts(output):
    columns = "run", "host", "kind", "confidence"
    return sorted(tuple(map(row.get, columns)) for row in blamed(output).values())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Real runs from scripts/record_fleet.py."""
    output = tmp_path_factory.mktemp("holdups")
    assert xfleet("run", ROOT / "tests/data/holdups", "--output", output).status == 0
    return output


def test_the_shared_fleet(shared_output):
    ((key, row),) = blamed(shared_output).items()
    assert key == ("slow-input", "worker-2", "load_batch")
    assert row["share_of_steps"] == 1
    assert row["cost_ms"] == pytest.approx(69 - 17, abs=3)


def test_real_runs_with_other_causes(faults):
    assert {key: row["share_of_steps"] for key, row in blamed(faults).items()} == {
        ("compute", "worker-2", "sort.0"): 1,
        ("between", "worker-2", "write_metrics"): 1,
        ("sometimes", "worker-2", "collect_garbage"): 0.25,
    }


def test_real_runs_of_each_kind(recorded):
    assert verdicts(recorded) == [
        ("checkpoint", "worker-2", "outlier_step", "firm"),
        ("stage", "worker-2", "slow_group", "firm"),
        ("stage", "worker-3", "slow_group", "firm"),
        ("stage-host", "worker-2", "slow_host", "firm"),
    ]
    kinds = ", ".join(f"'{kind}'" for kind in KINDS)
    found = f"SELECT run, kind, hosts, cost_ms FROM findings WHERE kind IN ({kinds}) ORDER BY run"
    assert query(recorded, found) == [
        ("checkpoint", "outlier_step", ["worker-2"], pytest.approx(2 * 300 / 20, rel=0.1)),
        ("stage", "slow_group", ["worker-2", "worker-3"], pytest.approx(3 * 4, rel=0.1)),
        ("stage-host", "slow_host", ["worker-2"], pytest.approx(3 * 8, rel=0.1)),
        ("uneven", "imbalance", [], pytest.approx(24, rel=0.2)),
    ]
    assert "No host holds up" not in xfleet("stragglers", recorded).err


@pytest.mark.parametrize(
    ("run", "percent", "status"), [("checkpoint", 40, 4), ("checkpoint", 45, 0), ("uneven", 0, 0)]
)
def test_the_gate(recorded, run, percent, status):
    assert xfleet("stragglers", recorded, "--run", run, "--fail_over", percent).status == status


def test_a_collective_that_holds_the_step_up_is_given_with_its_bandwidth(recorded):
    ((text, rate),) = query(
        recorded,
        """SELECT text, bus_bytes_per_second FROM findings JOIN collectives USING (run)
           WHERE run = 'checkpoint' AND findings.kind = 'collective'""",
    )
    assert f"Its bus bandwidth is {rate / 1e6:.3g} MB/s" in text


def test_small_captures_give_a_tentative_answer_or_a_doubt(tmp_path):
    ops, late = {"dot.1": 10, "fusion.2": 5}, {"fusion.2": 9}
    for name, size in {"pair": {"hosts": 2}, "brief": {"steps": 4}, "one": {"steps": 1}}.items():
        write_run(tmp_path / name, ops, late=late, **size)
        write_run(tmp_path / f"{name}-well", ops, **size)
    write_run(tmp_path / "enough", ops, hosts=3, steps=5, late=late)

    output = ingest(tmp_path)

    assert verdicts(output) == [
        (run, "host-0", "slow_host", "firm" if run == "enough" else "tentative")
        for run in ("brief", "enough", "one", "pair")
    ]
    assert {cause for _, _, cause in blamed(output)} == {"fusion.2"}
    assert xfleet("stragglers", output, "--run=pair").status == 0
    gates = {"pair": 5, "brief": 5, "one": 5, "enough": 4, "brief-well": 5, "pair-well": 0}
    assert {run: gate(output, "--run", run).status for run in gates} == gates
    assert "pair: Record 3 hosts or more." in gate(output, "--run=pair").err
    assert gate(output, "--run=pair", "--fail_over=30").status == 0  # It costs a fifth.
    doubts = dict(query(output, "SELECT run, text FROM findings WHERE text ^@ 'Cannot tell'"))
    assert sorted(doubts) == ["brief-well", "one-well", "pair-well"]
    assert "too few workers" in xfleet("stragglers", output, "--run=pair-well").err
    assert "too few steps" in xfleet("stragglers", output, "--run=brief-well").err
    assert "there are: pair" in xfleet("stragglers", output, "--run=pairs").err


def test_a_host_whose_devices_recorded_nothing_is_not_blamed(tmp_path):
    write_devices(tmp_path / "run", work_times(0, 4, 30), ops=2)
    markers = [event("train", 110 * n * MS, 110 * MS, step_num=n) for n in range(30)]
    put(tmp_path / "run/blind.xplane.pb", space(host(*markers)))
    ran = gate(ingest(tmp_path))
    assert (ran.rows, "No verdict on run covers blind, which ran no" in ran.err) == ([], True)
    assert ran.status == 5


def test_the_gate_passes_only_a_run_that_it_could_examine(tmp_path):
    for run, ranks in {"whole": 4, "half": 8}.items():
        about = b'"distributedInfo": {"world_size": %d, ' % ranks
        files = [each.replace(b'"distributedInfo": {', about) for each in pytorch_capture(NOON)]
        save(tmp_path / run, files, "{}.pt.trace.json")
    recorded = [path.read_bytes() for path in sorted(SAMPLE_PROFILE.parent.glob("*.xplane.pb"))]
    save(tmp_path / "jax-whole", recorded, "{}.xplane.pb")
    save(tmp_path / "jax-three", recorded[:3], "{}.xplane.pb")
    save(tmp_path / "unreadable", [*jax_capture(NOON)[:3], b""], "{}.xplane.pb")
    save(tmp_path / "alone", jax_capture(NOON)[:1], "{}.xplane.pb")
    stepless = [space(host(event("dot", 0, (n + 1) * MS, hlo_op="dot"))) for n in range(3)]
    save(tmp_path / "stepless", stepless, "{}.xplane.pb")
    output = tmp_path / "out"
    assert job(tmp_path, output).status == 3

    for run in ("whole", "jax-whole"):
        assert gate(output, "--run", run, "--strict").status == 0
    for run, said in {
        "half": "half has only 4 of its job's 8 ranks",
        "jax-three": "only 3 of the 4 devices that share a collective",
        "unreadable": "unreadable lacks 3, which could not be read",
        "alone": "alone: Record all of the job's hosts.",
        "stepless": "stepless: Mark each step",
    }.items():
        ran = gate(output, "--run", run)
        assert (ran.status, ran.rows, said in ran.err) == (5, [], True), ran.err
        assert "No host holds up" not in ran.err
    flags = ["--strict", "--allow_unclear"]
    assert [gate(output).status, *(gate(output, flag).status for flag in flags)] == [5, 4, 0]
    assert xfleet("stragglers", output).status == 0


def test_a_cpu_that_stands_for_several_devices_is_no_missing_rank(tmp_path):
    script = """if True:
        import jax, jax.numpy as jnp, sys
        step = jax.pmap(lambda x: jax.lax.psum(x @ x, "i"), "i")
        step(x := jnp.ones((4, 64, 64))).block_until_ready()
        with jax.profiler.trace(sys.argv[1]):
            for number in range(6):
                with jax.profiler.StepTraceAnnotation("train", step_num=number):
                    step(x).block_until_ready()
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    subprocess.run([sys.executable, "-c", script, tmp_path], env=os.environ | flags, check=True)
    output = ingest(tmp_path)
    assert query(output, "SELECT max(group_size) FROM collectives") == [(4,)]
    assert "has only" not in gate(output).err


def test_most_hosts_are_slow_unless_the_fast_ones_do_less(tmp_path):
    work, stalls = work_times(0, 8, 20), np.ones((8, 20))
    is_slow = np.arange(8)[:, None] >= 3
    write_stalls(tmp_path / "ops", stalls, work * (1 + 0.3 * is_slow))
    write_stalls(tmp_path / "input", stalls + 30 * is_slow, work)
    write_stalls(tmp_path / "more", stalls, work * (1 + is_slow), executions=1 + is_slow[:, 0])
    output = ingest(tmp_path)
    assert sorted(blamed(output)) == [
        (run, f"host-{n}", cause)
        for run, cause in [("input", "refill"), ("ops", "dot")]
        for n in range(3, 8)
    ]
    assert [gate(output, "--run", run).status for run in ("ops", "input", "more")] == [4, 4, 5]


def test_ranks_with_larger_shapes_are_not_compared_with_the_others(tmp_path):
    def trace(rank, rows):
        events = []
        for step in range(8):
            at, us, link = 20_000 * step + 1, 10_000 if rank < 3 else 13_000, {"correlation": step}
            events += [
                span("user_annotation", f"ProfilerStep#{step}", at, 20_000),
                span("cpu_op", "aten::mm", at, 5, **{"Input Dims": [[rows, 4096], [4096, 4096]]}),
                span("cuda_runtime", "cudaLaunchKernel", at + 1, 1, **link),
                span("kernel", "gemm", at + 9, us, pid=0, **link),
                span("kernel", "ncclDevKernel_AllReduce", at + 9 + us, 19_000 - us, pid=0),
            ]
        return kineto(*events, rank=rank)

    for run, rows in {"same": 100, "larger": 130}.items():
        traces = [trace(rank, 100 if rank < 3 else rows) for rank in range(8)]
        save(tmp_path / run, traces, "{}.pt.trace.json")
    assert sorted(blamed(ingest(tmp_path))) == [
        ("same", f"rank-{n}", "aten::mm") for n in range(3, 8)
    ]


def test_one_fast_host_is_no_reference_but_leaves_the_gate_in_doubt(tmp_path):
    work = work_times(0, 8, 20) * (1 + 0.15 * (np.arange(8)[:, None] > 0))
    write_stalls(tmp_path / "run", np.ones((8, 20)), work)
    ran = gate(output := ingest(tmp_path))
    assert (ran.status, ran.rows, "but all may be: on host-0" in ran.err) == (5, [], True)
    assert gate(output, "--fail_over=20").status == 0


def test_a_run_of_which_nothing_could_be_read_does_not_pass(tmp_path):
    save(tmp_path / "well", jax_capture(NOON), "{}.xplane.pb")
    put(tmp_path / "lost/0.xplane.pb", b"")
    job(tmp_path, tmp_path / "out")
    ran = gate(tmp_path / "out")
    assert (ran.status, "No profile of lost could be read" in ran.err) == (5, True)


def write_stalls(
    folder, stall_ms, compute_ms, *, around_step=False, wait="all-reduce", skip=(), executions=None
):
    """Each host stalls in the annotation `refill`, computes, and waits for the others.

    `wait` is the op that it waits in, if any. `skip` has hosts with a step that they lack.
    `executions` says into how many ops the computing of each host is divided.
    """
    arrivals = ((stall_ms + compute_ms) * MS).astype(int)
    ends = np.cumsum(arrivals.max(axis=0) + MS).tolist()
    for index, stalls in enumerate((stall_ms * MS).astype(int).tolist()):
        main, ops = [], []
        for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if (index, number) in skip:
                continue
            ready, done = start + stalls[number], start + int(arrivals[index, number])
            main += [
                event("train", start, end - start, step_num=number),
                event("refill", start, (end if around_step else ready) - start),
            ]
            count = 1 if executions is None else int(executions[index])
            each = (done - ready) // count
            ops += [event("dot", ready + n * each, each, hlo_op="dot") for n in range(count)]
            ops += [event(wait, done, end - done, hlo_op=wait)] if wait else []
        threads = line(*main), line(*ops, id=2, name="tf_XLA")
        put(folder / f"host-{index}.xplane.pb", space(plane("/host:CPU", *threads)))


def test_stalls_are_found_under_noisy_ops_but_only_if_the_others_wait(tmp_path):
    compute = np.random.default_rng(0).uniform(60, 120, (4, 30))
    stalls = np.ones((4, 30))
    stalls[2, ::5] += 50
    write_stalls(tmp_path / "late", stalls, compute)
    write_stalls(tmp_path / "on-time", stalls, compute - stalls)
    ((key, row),) = blamed(ingest(tmp_path)).items()
    assert (key, row["share_of_steps"]) == (("late", "host-2", "refill"), 0.2)


def test_an_annotation_around_the_whole_step_is_not_the_cause(tmp_path):
    stalls = np.ones((4, 30))
    stalls[2] += 30
    write_stalls(tmp_path / "run", stalls, work_times(0, 4, 30), around_step=True)
    assert list(blamed(ingest(tmp_path))) == [("run", "host-2", UNEXPLAINED)]


def test_waits_that_are_untraced_or_have_an_unknown_name_and_steps_that_some_lack(tmp_path):
    well, stalls = work_times(0, 4, 30), np.ones((4, 30))
    slow = well * [[1], [1.3], [1], [1]]
    write_stalls(tmp_path / "untraced", stalls, slow, wait=None)
    write_stalls(tmp_path / "untraced-well", stalls, well, wait=None)
    write_stalls(tmp_path / "unknown", stalls, slow, wait="rendezvous")
    write_stalls(tmp_path / "ragged", stalls, slow, skip=[(0, 0), (0, 1), (1, 29), (3, 0)])
    output = ingest(tmp_path)
    assert verdicts(output) == [
        ("ragged", "host-1", "slow_host", "firm"),
        ("unknown", "host-1", "slow_host", "firm"),
        ("untraced", "host-1", "slow_host", "firm"),
    ]
    assert {cause for _, _, cause in blamed(output)} == {"dot"}
    assert "Cannot tell" in xfleet("stragglers", output, "--run=untraced-well").err
    assert query(output, "SELECT run FROM runs WHERE balanced_ms > 0 ORDER BY 1") == [
        ("ragged",),
        ("unknown",),
    ]


def test_much_waiting_is_never_all_clear(tmp_path):
    work, stalls = work_times(0, 4, 30), np.ones((4, 30))
    write_stalls(tmp_path / "most-are-slow", stalls, work * [[1.4], [1.4], [1.4], [1]])
    stalls[3, ::10] = 1000
    write_stalls(tmp_path / "one-is-missing", stalls, work)
    (tmp_path / "one-is-missing/host-3.xplane.pb").unlink()
    ran = gate(ingest(tmp_path))
    assert (ran.status, ran.rows, ran.err.count("but waiting for peers adds")) == (5, [], 2)


@pytest.mark.slow
def test_simulated_jobs_of_each_kind_from_their_files(tmp_path):
    causes = {}
    for seed, kind in enumerate(KINDS):
        design = Design.drawn(seed, kind, workers=8, steps=14)
        causes[kind] = design, *Cause.planted(design, kind, share=0.15)
        Job(design, [causes[kind][1]]).write(tmp_path / kind)
    output = ingest(tmp_path)
    for kind, (design, cause, gain) in causes.items():
        hosts = sorted({f"host-{worker // design.devices:03}" for worker in cause.workers})
        device = f"/device:GPU:{cause.workers[0] % 4}" if kind == "slow_device" else None
        its = f"run = '{kind}' AND kind IN {KINDS}"
        assert query(output, f"SELECT kind, hosts, device, cost_ms FROM findings WHERE {its}") == [
            (kind, hosts, device, pytest.approx(gain, rel=0.2))
        ]
        rows = xfleet("stragglers", output, "--run", kind, "--format=json").rows
        assert [(r["host"], r["device"], r["kind"]) for r in rows] == [
            (name, device, kind) for name in hosts
        ]


def test_slow_hardware_is_told_from_one_slow_op(tmp_path):
    design = Design(0, "fsdp", workers=4, devices=4, steps=8)
    Job(design, [Cause("slow_device", (2,), 0.3)]).write(tmp_path / "all")
    Job(design, [Cause("slow_device", (2,), 2, variant=1)]).write(tmp_path / "one")
    of_all, of_one = xfleet("stragglers", ingest(tmp_path)).err.splitlines()[:2]
    assert of_all.startswith("all: GPU:2 of host-000 is a straggler")
    assert float(re.search(r"all its ops take (\S+) times", of_all)[1]) == pytest.approx(
        1.3, abs=0.03
    )
    assert "straggler: `dot.2` takes" in of_one
