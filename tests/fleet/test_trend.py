"""Tags, jobs and `xfleet trend`."""

import re

import numpy as np
import pytest

from benchmarks import gate
from tests.support.commands import SAMPLE_PROFILE, put, query, xfleet
from tests.support.jobs import ingest, noisy, write_run, write_steps
from xfleet.analysis._change_points import find_changes
from xfleet.pipelines import Job, run

DAY_ONE = 1_800_000_000
RUNS = np.arange(30)


def tags(output):
    return {run: dict(tags) for run, tags in query(output, "SELECT run, tags FROM runs")}


@pytest.mark.slow
def test_tagging_reads_no_file_again_and_spares_the_older_runs(tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    put(logs / "night1/h.xplane.pb", SAMPLE_PROFILE.read_bytes())
    run(Job(logs, output, tags={"commit": "a", "note": "x=1, 'y'"}))
    rows = query(output, "FROM step_ops ORDER BY ALL")

    summary = run(Job(logs, output, tags={"commit": "b", "job": "lm"}))
    assert (summary.files, summary.unchanged) == (1, 1)
    assert tags(output) == {"night1": {"commit": "b", "job": "lm", "note": "x=1, 'y'"}}
    assert query(output, "FROM step_ops ORDER BY ALL") == rows

    put(logs / "night2/h.xplane.pb", SAMPLE_PROFILE.read_bytes())
    xfleet("run", logs, "--output", output, "--tag", "commit=c", "--tag=job=lm", "--tag=branch=x")
    xfleet("run", logs, "--output", output, "--tag", "commit=d")  # That night's job wrote nothing.
    xfleet("run", logs / "night1", "--output", output, "--tag", "note=")
    expected = {
        "night1": {"commit": "b", "job": "lm"},
        "night2": {"commit": "c", "job": "lm", "branch": "x"},
    }
    assert tags(output) == expected
    assert query(output, "SELECT DISTINCT job FROM runs") == [("lm",)]

    xfleet("run", logs, "--output", output, "--events")
    assert tags(output) == expected
    xfleet("run", logs.rename(tmp_path / "moved"), "--output", output, "--events", "--tag=k=v")
    assert tags(output) == {run: its | {"k": "v"} for run, its in expected.items()}


def test_a_tag_needs_a_key_and_a_value(tmp_path):
    ran = xfleet("run", SAMPLE_PROFILE, "--output", tmp_path, "--tag", "abc123")
    assert (ran.status, "not KEY=VALUE" in ran.err) == (2, True)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    for night in range(12):
        jobs = {
            "op": {"a/dot.1": 30, "b/dot.2": 20 + 5 * (night >= 7)},
            "scope": {"a/dot.1": 30, **{f"b/dot.{n}": 5 - (night >= 4) for n in (2, 3, 4, 5)}},
            "last": {"a/dot.1": 30 + 6 * (night == 11)},
        }
        for index, (job, ops) in enumerate(jobs.items()):
            steps = noisy(ops, 8, seed=10 * night + index)
            write_steps(folder / job / f"n{night}", steps, DAY_ONE + 1000 * night + index)
        write_steps(folder / f"unclocked/n{night}", noisy({"dot.1": 40 * 1.01**night}, 8, night))
    return ingest(folder)


def test_each_jobs_changes_with_their_causes(history):
    ran = xfleet("trend", history, "--format=json")
    assert [list(row)[:5] for row in ran.rows] == [
        ["run", "job", "step_ms", "change", "cause"]
    ] * 48
    assert [row["run"] for row in ran.rows[9:15]] == [
        *("unclocked/n9", "unclocked/n10", "unclocked/n11", "op/n0", "scope/n0", "last/n0")
    ]
    assert [(r["run"], r["change"], r["cause"]) for r in ran.rows if r["change"]] == [
        ("scope/n4", "faster", "b"),
        ("op/n7", "slower", "dot.2"),
    ]
    drifts = {row["job"]: row["drift_percent"] for row in ran.rows if row["drift_percent"]}
    assert drifts == {"unclocked": pytest.approx(1, abs=0.1)}
    assert "Its latest run, last/n11, takes +" in ran.err


def test_a_change_in_another_kind_of_step_and_in_which_is_the_main_one(tmp_path):
    for night in range(8):
        prefill = noisy({"dot.1": 9 if night < 4 else 15}, 6, night, "prefill")
        write_steps(
            tmp_path / f"serve/n{night}", prefill + noisy({"dot.2": 10}, 6, night, "decode")
        )
    rows = xfleet("trend", ingest(tmp_path), "--format=json").rows
    assert {row["job"] for row in rows} == {"serve"}
    assert [(r["run"], r["step_name"], r["change"]) for r in rows if r["change"]] == [
        ("serve/n4", "prefill", "slower")
    ]


@pytest.mark.parametrize("times", [[10] * 6 + [12, 15], [10] * 20 + [12, 15], [10, 10, 20]])
def test_a_history_that_ends_badly_never_got_faster(times):
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(0, 0.005, len(times))
        fit = find_changes(np.log(times) + noise)
        assert all(change.size > 0 for change in fit.changes)
        assert fit.changes or (fit.is_last_odd and fit.last_residual > 0)


def test_only_some_runs(history):
    assert len(xfleet("trend", history, "--runs", "op/*", "--format=json").rows) == 12
    assert "no run matches x*" in xfleet("trend", history, "--runs=x*").err


def test_the_report_holds_a_run_against_the_one_before_it_in_its_job(history, monkeypatch):
    monkeypatch.setattr("xfleet.report._changes.RUNS_EXAMINED", 9)
    ran = xfleet("report", history)
    (alarm,) = (line for line in (ran.out + ran.err).splitlines() if " against " in line)
    assert ("in last/n11 against" in alarm, "in last/n10 " in alarm) == (True, True)


def test_a_host_that_is_slow_in_run_after_run(tmp_path):
    for night in range(5):
        late = {"dot.1": 15} if night in (2, 3, 4) else None
        write_run(tmp_path / f"often/n{night}", {"dot.1": 10}, steps=6, late=late, seed=night)
        late = late if night == 2 else None
        write_run(tmp_path / f"once/n{night}", {"dot.1": 10}, steps=6, late=late, seed=night)
    said = xfleet("trend", ingest(tmp_path)).err
    (habit,) = (line for line in said.splitlines() if "run after run" in line)
    assert habit.startswith("host-0 is slow in run after run of often/jit_step: in 3 of its last 3")


def test_two_real_jobs_that_drift(shared, tmp_path):
    xfleet("run", shared.parent / "cases/diff/nightly", "--output", tmp_path)
    page = (tmp_path / "report.html").read_text()
    drifts = re.findall(r"(\w+)/jit_train_step drifts: [^<]*the cause is load_batch", page)
    assert set(drifts) == {"small", "large"}
    pairs = re.findall(
        r" in (\w+)/night\d against .*? in (\w+)/night", xfleet("report", tmp_path).err
    )
    assert set(pairs) == {("large", "large")}
    ran = xfleet("trend", tmp_path, "--format=json")
    assert {row["job"]: row["drift_percent"] for row in ran.rows} == {
        f"{job}/jit_train_step": pytest.approx(4, abs=0.5) for job in ("small", "large")
    }
    assert ran.err.count("the cause is load_batch") == 2


def test_a_jump_is_dated_and_a_flat_history_is_quiet():
    assert gate.dated(400) >= 380
    for noise in (0.002, 0.01, 0.03):
        assert sum(bool(gate.changes(seed, np.ones(30), noise)) for seed in range(200)) < 10


@pytest.mark.slow
@pytest.mark.parametrize("runs", [3, 4, 5, 6, 7, 8, 10, 12, 16])
def test_a_short_flat_history_is_quiet_too(runs):
    for noise in (0.01, 0.03, 0.05):
        assert sum(bool(gate.changes(seed, np.ones(runs), noise)) for seed in range(300)) < 15


@pytest.mark.parametrize(
    ("runs", "jump", "noise"), [(4, 0.2, 0.01), (6, 0.1, 0.01), (8, 0.3, 0.03)]
)
def test_a_short_history_still_shows_a_plain_jump(runs, jump, noise):
    levels = 1 + jump * (np.arange(runs) >= runs // 2)
    found = ([c.at for c in gate.changes(seed, levels, noise)] for seed in range(100))
    assert sum(each == [runs // 2] for each in found) >= 90


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (1 + 0.06 * ((RUNS >= 10) & (RUNS < 16)), [(10, False), (16, False)]),
        (1 + 0.3 * (RUNS == 12), []),
        (1.003**RUNS, [(1, True)]),
        (1.004**RUNS * (1 + 0.1 * (RUNS >= 20)), [(1, True), (20, False)]),
    ],
    ids=["undone", "spike", "drift", "both"],
)
def test_other_histories(levels, expected):
    found = ([(c.at, c.is_drift) for c in gate.changes(seed, levels)] for seed in range(100))
    assert sum(each == expected for each in found) >= 90
