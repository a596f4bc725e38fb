import os
import subprocess

import pytest

from benchmarks import fleets
from tests.support.commands import COMMAND, put, xfleet
from tests.support.jobs import ingest, write_run
from tests.support.spaces import MS, event, host, line, plane, space

OPS = {"fusion.1": 20, "fusion.2": 10, "fusion.3": 2, "dot.4": 8, "copy.5": 1}
RUNS = {
    "base": OPS,
    "again": OPS,
    "renumbered": {"fusion.3": 20, "fusion.1": 10, "fusion.2": 2, "dot.9": 8, "copy.12": 1},
    "slower": {"fusion.2": 20, "fusion.3": 10, "fusion.4": 25, "dot.5": 8, "sort.6": 3},
    "grown": OPS | {"fusion.2": 20},
}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed, (name, ops) in enumerate(RUNS.items()):
        write_run(folder / name, ops, seed=seed)
    write_run(folder / "noisy-1", OPS, steps=5, noise=0.3, seed=3)
    write_run(folder / "noisy-2", OPS, steps=5, noise=0.3, seed=4)
    return ingest(folder)


def changes(output, baseline, run):
    rows = xfleet("diff", output, baseline, run, "--format=json").rows
    assert next(iter(rows[0])) == "name"
    growth = [row["growth_ms"] for row in rows]
    assert growth == sorted(growth, reverse=True)
    real = (row for row in rows if row["change"] != "noise")
    return [(r["name"], r["change"], round(r["growth_ms"]), r["baseline_name"]) for r in real]


@pytest.mark.parametrize("run", ["again", "renumbered"])
def test_nothing_changed(output, run):
    assert changes(output, "base", run) == []
    assert xfleet("diff", output, "base", run, "--fail_over=0").status == 0


def test_the_op_that_grew_is_found_among_renumbered_ones_and_not_what_waits_for_it(output):
    assert changes(output, "base", "slower") == [
        ("fusion.4", "slower", 23, "fusion.3"),
        ("sort.6", "new", 3, None),
        ("copy.5", "vanished", -1, None),
    ]
    assert changes(output, "base", "grown") == [("fusion.2", "slower", 10, None)]


def test_the_gate(output):
    def status(*arguments):
        return xfleet("diff", output, *arguments).status

    assert status("base", "grown") == 0
    assert status("base", "grown", "--fail_over=20%") == 4
    assert status("base", "grown", "--fail_over=30") == 0
    assert status("grown", "base", "--fail_over=0") == 0
    assert status("base", "missing") == 1


@pytest.mark.parametrize("closed", ["stdout", "stderr"])
def test_the_gate_holds_when_the_reader_has_left(output, closed):
    read, write = os.pipe()
    os.close(read)  # As `| head` does.
    with open(write, "wb") as pipe:
        command = [*COMMAND, "diff", output, "base", "grown", "--fail_over=5"]
        assert subprocess.run(command, timeout=300, **{closed: pipe}).returncode == 4


def test_a_difference_within_the_noise_passes_the_gate(output):
    pairs = [("noisy-1", "noisy-2"), ("noisy-2", "noisy-1")]
    results = [xfleet("diff", output, *pair, "--fail_over=0") for pair in pairs]
    assert [result.status for result in results] == [0, 0]
    assert all("within the noise" in result.err and "0.0%" not in result.err for result in results)


def test_a_stall_that_recurs_is_a_regression_and_a_slow_first_step_is_not(tmp_path):
    for seed, (run, slow) in enumerate({"base": [], "warm-up": [0], "saves": [9, 19, 29]}.items()):
        work = fleets.work_times(seed, 4, 30, host_spread=0)
        work[:, slow] += 400
        fleets.write_run(tmp_path / run, work, ops=2)
    output = ingest(tmp_path)
    assert xfleet("diff", output, "base", "warm-up", "--fail_over=5").status == 0
    assert xfleet("diff", output, "base", "saves", "--fail_over=25").status == 4


def test_renumbered_kernels_and_one_slow_chip(tmp_path):
    def write(run, kernels, slow_chip=0):
        markers = [event("train", 200 * n * MS, 200 * MS, step_num=n) for n in range(6)]
        chips = []
        for chip in range(4):
            events = []
            for at in range(0, 1200, 200):
                for name, ms in kernels.items():
                    ms += slow_chip * (name == ("gemm" if chip == 0 else "ncclAllReduce"))
                    events.append(event(name, at * MS, ms * MS))
                    at += ms
            chips.append(plane(f"/device:GPU:{chip}", line(*events), id=chip))
        put(tmp_path / run / "h.xplane.pb", space(host(*markers), *chips))

    write("a", {"loop_add_fusion_2.kd": 50, "gemm": 20, "ncclAllReduce": 5})
    write("b", {"loop_add_fusion_3.kd": 50, "gemm": 20, "ncclAllReduce": 5}, slow_chip=30)
    assert changes(ingest(tmp_path), "a", "b") == [("gemm", "slower", 30, None)]


def test_real_regressions(faults, shared_output):
    assert changes(faults, "healthy", "regression")[0][:2] == ("sort.7", "new")
    assert changes(faults, "healthy", "between")[0][:2] == ("write_metrics", "new")
    assert xfleet("diff", faults, "healthy", "between", "--fail_over=20").status == 4
    assert changes(shared_output, "healthy", "slow-input")[0][:3] == ("load_batch", "slower", 59)


def test_a_small_op_that_shrank_does_not_pass_for_renumbering(tmp_path):
    write_run(tmp_path / "a", {"fusion.1": 1, "fusion.2": 2})
    write_run(tmp_path / "b", {"fusion.1": 41, "fusion.2": 1}, noise=0.001)
    assert changes(ingest(tmp_path), "a", "b") == [
        ("fusion.1", "slower", 40, None),
        ("fusion.2", "faster", -1, None),
    ]


def test_a_python_function_that_moved_in_its_file_is_the_same(tmp_path):
    for run, name, ms in [("a", "$data.py:7 load", 50), ("b", "$data.py:12 load", 60)]:
        markers = [event("train", ms * n * MS, ms * MS, step_num=n) for n in range(6)]
        calls = [event(name, ms * n * MS, ms * MS) for n in range(6)]
        put(tmp_path / run / "h.xplane.pb", space(host(*markers, *calls)))
    assert changes(ingest(tmp_path), "a", "b") == [
        ("data.py:12 load", "slower", 10, "data.py:7 load")
    ]


def test_it_says_when_steps_run_ahead_of_their_ops(tmp_path):
    for run, ms in [("blocking", 50), ("ahead", 10)]:
        markers = [event("train", ms * n * MS, ms * MS, step_num=n) for n in range(6)]
        ops = [event("dot", 50 * n * MS, 50 * MS, hlo_op="dot") for n in range(6)]
        threads = line(*markers), line(*ops, id=2, name="tf_XLA")
        put(tmp_path / run / "h.xplane.pb", space(plane("/host:CPU", *threads)))
    said = xfleet("diff", ingest(tmp_path), "blocking", "ahead").err
    assert "The steps of ahead hold only 20% of its op time" in said
    assert "The steps of blocking" not in said


def test_a_span_that_grew_with_the_ops_inside_it_is_not_the_cause(tmp_path):
    def write(run, overhead, each):
        period = (overhead + 5 * each) * MS
        main, ops = [], []
        for n in range(6):
            at = n * period
            main += [event("train", at, period, step_num=n), event("apply", at, period)]
            ops += [
                event(o, at + i * each * MS, each * MS, hlo_op=o) for i, o in enumerate("abcde")
            ]
        threads = line(*main), line(*ops, id=2, name="tf_XLA")
        put(tmp_path / run / "h.xplane.pb", space(plane("/host:CPU", *threads)))

    write("base", overhead=2, each=10)
    write("ops", overhead=17, each=20)
    write("host", overhead=17, each=10)
    output = ingest(tmp_path)
    assert [row[0] for row in changes(output, "base", "ops")] == [*"abcde"]
    assert changes(output, "base", "host") == [("apply", "slower", 15, None)]
