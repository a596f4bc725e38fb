import os
import subprocess

import pytest

from benchmarks import gate
from tests.support import fleets
from tests.support.commands import COMMAND, put, xfleet
from tests.support.jobs import ingest, noisy, write_run, write_steps
from tests.support.simulator import Cause, Design, Job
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


def test_a_difference_within_the_noise_is_no_regression_and_no_pass(output):
    pairs = [("noisy-1", "noisy-2"), ("noisy-2", "noisy-1")]
    results = [xfleet("diff", output, *pair, "--fail_over=0") for pair in pairs]
    assert [result.status for result in results] == [5, 5]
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
    assert changes(ingest(tmp_path), "a", "b") == [
        ("gemm", "slower", 30, None),
        ("(remainder)", "faster", -30, None),  # The step is as long as it was.
    ]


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
    assert "(-80.0%): unclear" in said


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
    assert [row[0] for row in changes(output, "base", "ops")] == ["(remainder)", *"abcde"]
    assert changes(output, "base", "host") == [("apply", "slower", 15, None)]


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    layers = {f"layer{n}/{part}/dot.{n}{i}": 2 for n in range(9) for i, part in enumerate("ab")}
    one, saving = {"dot.1": 50}, {"dot.1": 50, "save_checkpoint": 900}
    runs = {
        "serve": noisy({"dot.1": 150}, 6, 0, "prefill") + noisy({"dot.2": 20}, 30, 1, "decode"),
        "mixed": noisy({"dot.1": 180}, 6, 2, "prefill") + noisy({"dot.2": 10}, 30, 3, "decode"),
        "layers": noisy(layers, 20, 4),
        "all": noisy(dict.fromkeys(layers, 2.06), 20, 5),
        "third": noisy({name: 2 + ("layer3" in name) for name in layers}, 20, 6),
        "plain": noisy(one, 20, 7),
        "saves": noisy(one, 9, 8) + noisy(saving, 1, 9) + noisy(one, 9, 10),
        "hiccup": noisy(one, 9, 8) + noisy({"": 900} | one, 1, 9) + noisy(one, 9, 10),
        "brief": noisy(one, 3, 11, noise=0.1),
        "tripled": noisy(one | {"load_batch": 100}, 3, 12, noise=0.1),
        "thrice": [each for n in range(25) for each in noisy(saving if n % 10 == 2 else one, 1, n)],
        "twice": [each for n in range(25) for each in noisy(saving if n % 10 == 7 else one, 1, n)],
        "oftener": [each for n in range(25) for each in noisy(saving if n % 8 == 2 else one, 1, n)],
        "warm": noisy({"dot.1": 500}, 3, 15) + noisy(one, 17, 16),
        "warm-long": noisy({"dot.1": 500}, 3, 17) + noisy(one, 37, 18),
        "renamed": noisy({"dot.1": 300}, 6, 0, "encode") + noisy({"dot.2": 20}, 30, 1, "decode"),
        "decode-only": noisy({"dot.2": 20}, 30, 19, "decode"),
        "prefill-only": noisy({"dot.1": 150}, 6, 20, "prefill"),
        "plain-renamed": noisy(one, 20, 21, "train_v2"),
        "eval-only": noisy({"dot.1": 15}, 20, 22, "eval"),
        "jittery": noisy({"dot.1": 60}, 12, 23, noise=0.08),
        "single": noisy(one, 1, 13),
        "single-slow": noisy({"dot.1": 99}, 1, 14),
    }
    for run, steps in runs.items():
        write_steps(folder / run, steps)
    put(folder / "no-steps/h.xplane.pb", space(host(event("dot", 0, MS, hlo_op="dot"))))
    write_steps(folder / "newer", runs["plain"], gpu_device_name="H100")
    return ingest(folder)


def summary(output, *arguments):
    ran = xfleet("diff", output, *arguments, "--summary", "--format=json")
    return {row["step_name"]: row["verdict"] for row in ran.rows}, ran.status


@pytest.mark.parametrize(
    ("arguments", "verdicts", "status"),
    [
        ("serve mixed --fail_over=10", {"decode": "faster", "prefill": "slower"}, 4),
        ("serve mixed --fail_over=25", {"decode": "faster", "prefill": "slower"}, 0),
        ("serve mixed --fail_over=10 --step=decode", {"decode": "faster"}, 0),
        ("plain saves --fail_over=10 --strict", {"train": "same"}, 0),
        ("plain saves --fail_over=10 --overall", {"train": "slower"}, 4),
        ("plain hiccup --fail_over=10 --overall", {"train": "unclear"}, 5),
        ("plain hiccup --fail_over=10 --overall --allow_unclear", {"train": "unclear"}, 0),
        ("plain hiccup --fail_over=10 --overall --strict", {"train": "unclear"}, 4),
        ("twice thrice --fail_over=10 --overall --strict", {"train": "same"}, 0),
        ("twice oftener --fail_over=10 --overall", {"train": "slower"}, 4),
        ("warm-long warm --fail_over=10 --strict", {"train": "same"}, 0),
        ("brief tripled --fail_over=100", {"train": "slower"}, 4),
        ("brief plain --strict", {"train": "unclear"}, 4),
        ("brief plain --strict --fail_over=40", {"train": "same"}, 0),
        ("plain single-slow --fail_over=50", {"train": "slower"}, 4),
        ("single single-slow --fail_over=50", {"train": "unclear"}, 5),
        ("single single-slow", {"train": "unclear"}, 0),
        ("plain single-slow --fail_over=50 --allow_unclear", {"train": "slower"}, 4),
    ],
)
def test_the_verdicts_and_their_mirror_images(kinds, arguments, verdicts, status):
    baseline, run, *flags = arguments.split()
    assert summary(kinds, baseline, run, *flags) == (verdicts, status)
    opposite = {"slower": "faster", "faster": "slower"}
    assert summary(kinds, run, baseline, *flags)[0] == {
        name: opposite.get(verdict, verdict) for name, verdict in verdicts.items()
    }


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("layers all", "All its ops changed alike, by +2.8%"),
        ("plain saves", "saves stalls in 1 step (9), mainly in save_checkpoint"),
        ("brief tripled", "accounts for all of it, is in load_batch"),
        ("brief plain", "steps in each run to tell"),
        ("plain hiccup --overall", "a stall with no known cause"),
        ("plain newer", "1 x H100 in newer against 1 host with 1 x GPU"),
        ("serve mixed --step=train", "serve has no step train; it has decode and prefill"),
    ],
)
def test_what_it_says(kinds, arguments, said):
    assert said in xfleet("diff", kinds, *arguments.split()).err


@pytest.mark.parametrize("by", ["op", "scope", "category"])
@pytest.mark.parametrize("runs", ["serve mixed", "layers third", "plain saves --overall"])
def test_the_rows_add_up_to_the_step_and_little_remains(kinds, runs, by):
    command = ["diff", kinds, *runs.split(), "--by", by, "--format=json"]
    rows, steps = xfleet(*command).rows, xfleet(*command, "--summary").rows
    for step in steps:
        its = {r["name"]: r["growth_ms"] for r in rows if r["step_name"] == step["step_name"]}
        growth = step["run_ms"] - step["baseline_ms"]
        assert sum(its.values()) == pytest.approx(growth, abs=1e-3)
        assert abs(its["(remainder)"]) < abs(growth) / 10


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("single single-slow", 5, "Record 5 or more of each"),
        ("serve decode-only", 0, "Only serve has steps called `prefill`."),
        ("serve renamed --strict", 0, "they may not be one kind of step"),
        ("serve prefill-only", 5, "The main step of serve, the `decode` step, is not in the other"),
        ("serve prefill-only --step=prefill", 0, "the same"),
        ("serve prefill-only --step=decode", 5, "prefill-only has no step decode"),
        ("serve prefill-only --step=decoed", 1, "serve has no step decoed"),
        ("plain plain-renamed", 0, "the same"),
        ("plain eval-only", 5, "The `eval` step may not be the `train` step renamed"),
        ("plain no-steps", 5, "no-steps has no steps to compare. Mark each step"),
        ("plain no-steps --strict", 4, "has no steps"),
        ("plain no-steps --allow_unclear", 0, "has no steps"),
        ("plain plain --strict --allow_unclear", 2, "not allowed with"),
    ],
)
def test_the_gate_passes_only_what_it_could_judge(kinds, arguments, status, said):
    ran = xfleet("diff", kinds, *arguments.split(), "--fail_over=5")
    assert (ran.status, said in ran.err) == (status, True), ran.err


def test_a_regression_that_is_within_its_noise_of_the_limit_does_not_pass(kinds):
    command = ["diff", kinds, "plain", "jittery"]
    (step,) = xfleet(*command, "--summary", "--format=json").rows
    statuses = [xfleet(*command, "--fail_over", step["percent"] + n).status for n in (-1, 1, 15)]
    assert (step["verdict"], statuses) == ("slower", [4, 5, 0])


def test_a_kernel_on_a_side_stream_and_one_hosts_stall(tmp_path):
    for run, (main, side) in {"a": (10, 2), "b": (12, 8)}.items():
        markers = [event("train", main * n * MS, main * MS, step_num=n) for n in range(6)]
        streams = (
            line(*(event(name, main * n * MS, ms * MS) for n in range(6)), name=f"Stream #{ms}")
            for name, ms in [("conv", side), ("gemm", main)]
        )
        put(tmp_path / run / "h.xplane.pb", space(host(*markers), plane("/device:GPU:0", *streams)))
    Job(design := Design(0, "data", 4, steps=10)).write(tmp_path / "well")
    Job(design, [Cause("outlier_step", (2,), 1)]).write(tmp_path / "stalls")
    output = ingest(tmp_path)
    assert changes(output, "a", "b") == [("gemm", "slower", 2, None)]
    top = xfleet("diff", output, "well", "stalls", "--overall", "--format=json").rows[0]
    assert (top["name"], top["growth_ms"]) == ("refill", pytest.approx(50, rel=0.05))


def test_rows_by_scope_and_when_all_ops_grew(kinds):
    rows = xfleet("diff", kinds, "layers", "third", "--by=scope", "--format=json").rows
    assert sorted(r["name"] for r in rows if r["change"] != "noise") == ["layer3/a", "layer3/b"]
    assert len(changes(kinds, "layers", "all")) == 18


def test_an_op_that_stands_out_is_named_though_all_the_others_grew_too(tmp_path):
    ops = {f"dot.{number}": 5 for number in range(20)}
    write_steps(tmp_path / "a", noisy(ops, 10, 0))
    write_steps(tmp_path / "b", noisy(dict.fromkeys(ops, 5.5) | {"dot.7": 13}, 10, 1))
    said = xfleet("diff", ingest(tmp_path), "a", "b").err
    assert ("The largest change is in dot.7" in said, "alike" in said) == (True, False)


def test_a_change_in_peak_memory_is_told(tmp_path):
    for run, peak in [("a", 2000 * 10**6), ("same", 2010 * 10**6), ("more", 3000 * 10**6)]:
        steps = [event("train", 10 * MS * n, 10 * MS, step_num=n) for n in range(6)]
        ops = [event("dot", 10 * MS * n, 9 * MS, hlo_op="dot") for n in range(6)]
        taken = event("MemoryAllocation", allocator_name="GPU_0_bfc", bytes_allocated=peak)
        device = plane("/device:GPU:0", line(*ops, name="Stream #1"))
        put(tmp_path / run / "h.xplane.pb", space(host(*steps, taken), device))
    output = ingest(tmp_path)
    assert "peaks at 3 GB in more against 2 GB in a." in xfleet("diff", output, "a", "more").err
    assert "memory" not in xfleet("diff", output, "a", "same").err


def test_a_real_change_of_program_with_the_scope_of_its_op(faults):
    ran = xfleet("diff", faults, "healthy", "regression", "--format=json")
    assert "96 instructions and 279 kB in regression against 61 instructions" in ran.err
    assert ran.rows[0]["scope"].endswith("/sort")


@pytest.mark.slow
@pytest.mark.parametrize("noise", gate.NOISES)
@pytest.mark.parametrize("steps", [2, 3, 5, 10, 50])
def test_the_stated_rates(noise, steps):
    for measure in ("typical", "overall"):
        found = gate.verdicts(noise, steps, 0, 1000, measure)
        assert found["slower"] + found["faster"] < 20
    assert gate.verdicts(noise, steps, 5, 400)["same"] < 26


def test_the_cases(shared, tmp_path):
    cases = shared.parent / "cases"
    inputs = [cases / "diff", cases / "steps/prefill-decode"]
    assert xfleet("run", *inputs, "--output", tmp_path, "--trace_format=none").status == 0
    saving = "checkpoints/base checkpoints/saving"
    for arguments, verdicts, status, top in [
        ("gap-shrinks/before gap-shrinks/after", {"train": "faster"}, 0, ("load_batch", -10)),
        ("hidden-collective/a hidden-collective/b", {"train": "slower"}, 4, ("gemm", 2)),
        (saving, {"train": "same"}, 0, None),
        (f"{saving} --overall", {"train": "slower"}, 4, ("save_checkpoint", 200)),
        ("three-steps/base three-steps/slow", {"train": "slower"}, 4, ("load_batch", 196)),
        ("base fast-decode", {"decode": "faster", "prefill": "same"}, 0, ("run_decode", -10)),
    ]:
        assert summary(tmp_path, *arguments.split(), "--fail_over=5") == (verdicts, status)
        rows = xfleet("diff", tmp_path, *arguments.split(), "--format=json").rows
        largest = max(rows, key=lambda row: abs(row["growth_ms"]))
        assert top in (None, (largest["name"], round(largest["growth_ms"])))
