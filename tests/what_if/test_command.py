"""`xfleet whatif`, the gains of findings and the critical path, as a user meets them."""

import shutil

import pytest

from tests.support.commands import ROOT, query, xfleet
from tests.support.pytorch import Job, findings, read, simulated
from tests.support.traces import read_perfetto
from xfleet import UsageError
from xfleet.fleet import Fleet, explain_run, what_if

SQUARES = [8192, 8192], [8192, 8192]
SQUARES_AT_PEAK_MS = 2 * 8192**3 / 989.4e9


def recording(step, size=1, steps=12, **options):
    def write(folder):
        job = Job(size)
        for number in job.steps(steps):
            step(job, number)
        job.write(folder, **options)

    return write


def serial(job, _):
    job.python(12, "load_batch")
    job.kernel(8)
    with job.span("log_loss"):
        job.sync()


def overlapped(job, _):
    job.kernel(15)
    job.python(20, "load_batch")
    job.sync()


def slow_product(job, _):
    job.kernel(10, "gemm", "aten::mm", *SQUARES)
    job.sync()


def unexplained(job, _):
    """The device sits idle for a third of the step, with its kernels launched."""
    job.kernel(5)
    job.gpu += 5000
    job.kernel(5)
    job.sync()


def late_stalls(job, number):
    serial(job, number)
    if number % 50 == 49:
        job.python(200, "save_checkpoint")


def two_kinds(folder):
    job = Job()
    for number in range(18):
        kind = "eval" if number % 3 == 2 else "train"
        with job.span(f"{kind}_step"):
            job.python(10, "load_batch")
            job.kernel(5 if kind == "eval" else 20)
            job.sync()
    job.write(folder)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    runs = {
        "serial": recording(serial),
        "overlapped": recording(overlapped),
        "slow-product": recording(slow_product),
        "unexplained": recording(unexplained),
        "stalls": recording(late_stalls, steps=220),
        "half": recording(lambda job, _: job.train(), 4, ranks=[0, 1]),
        "kinds": two_kinds,
    }
    return simulated(tmp_path_factory, runs, "--step_marker=(?P<kind>train|eval)_step")


def whatif(output, run, *question):
    return xfleet("whatif", output, "--run", run, *question, "--format=json")


def test_it_prints_a_row_and_a_sentence(output):
    ran = whatif(output, "serial", "--scale", "load_batch=0.25")
    assert ran.status == 0
    assert ran.rows == [
        {
            "step_name": "ProfilerStep",
            "overall_ms": pytest.approx(20, rel=0.01),
            "predicted_ms": pytest.approx(11, rel=0.01),
            "gain_ms": pytest.approx(9, rel=0.01),
            "next_bound": "kernels: aten::mm",
            "replay_error": pytest.approx(0, abs=0.001),
        }
    ]
    assert "ms, if nothing else changes; then compute, mostly `aten::mm`, is the limit" in ran.err


@pytest.mark.parametrize(
    ("question", "step_ms", "bound"),
    [
        ("--scale load_batch=1", 20, "host: load_batch"),
        ("--scale load_batch=2", 32, "host: load_batch"),
        ("--no_sync log_loss", 12, "host: load_batch"),
        ("--background load_batch", 12, "host: load_batch"),
        ("--background load_batch --scale load_batch=0.5", 8, "kernels: aten::mm"),
        ("--scale host=0 --scale kernels=0.5", 4, "kernels: aten::mm"),
    ],
)
def test_changes(output, question, step_ms, bound):
    (row,) = whatif(output, "serial", *question.split()).rows
    assert (row["predicted_ms"], row["next_bound"]) == (pytest.approx(step_ms, rel=0.02), bound)


@pytest.mark.parametrize(
    ("question", "status", "message"),
    [
        ("", 2, "name a change"),
        ("--scale load_batch", 2, "NAME=FACTOR"),
        ("--scale load_batch=fast", 2, "fast"),
        ("--scale load_batch=-1", 2, "negative"),
        ("--scale load_batch=nan", 2, "nan"),
        ("--scale host=1 --scale host=2", 2, "two factors"),
        ("--scale load_bach=0", 1, "did you mean load_batch?"),
        ("--scale host=0 --scale collectives=0", 1, "collectives matches no work"),
        ("--no_sync load_batch", 1, "it waits in log_loss"),
        ("--background kernels", 1, "kernels matches no host work"),
        ("--scale host=0 --hosts rank-7", 1, "has no host rank-7"),
        ("--scale host=0 --step decode", 1, "has no step decode; it has ProfilerStep"),
    ],
)
def test_a_question_that_cannot_be_answered(output, question, status, message):
    ran = whatif(output, "serial", *question.split())
    assert (ran.status, ran.out) == (status, "")
    assert message in ran.err


def test_the_library_refuses_the_same(output):
    with pytest.raises(UsageError, match="0 or more"):
        what_if(Fleet(output), "serial", scale={"host": float("inf")})


def test_each_kind_of_step_has_a_row_and_the_main_one_is_first(output):
    rows = whatif(output, "kinds", "--scale=kernels=0.5").rows
    assert [(row["step_name"], round(row["gain_ms"], 1)) for row in rows] == [
        ("train", 10),
        ("eval", 2.5),
    ]
    assert whatif(output, "kinds", "--scale=kernels=0.5", "--step=eval").rows == rows[1:]


def test_a_replay_that_does_not_fit_predicts_nothing(output):
    ran = whatif(output, "unexplained", "--scale=kernels=0.5")
    (row,) = ran.rows
    assert (ran.status, row["predicted_ms"], row["gain_ms"]) == (5, None, None)
    assert row["replay_error"] > 0.2
    assert "off the real one, and the limit is 5%" in ran.err
    rows = findings(output, "unexplained")
    assert {row["gain_ms"] for row in rows} == {None}
    assert "replay_misfit" in {row["reason"] for row in rows}


def test_stalls_past_the_first_steps_are_in_the_sample(output):
    (row,) = whatif(output, "stalls", "--scale=save_checkpoint=0.5").rows
    assert row["gain_ms"] == pytest.approx(4 * 100 / 220, rel=0.03)
    (stalls,) = findings(output, "stalls", "outlier_step")
    assert stalls["gain_ms"] == pytest.approx(4 * 200 / 220, rel=0.03)


def test_absent_ranks_are_named_as_a_limit(output):
    assert "The absent ranks" in whatif(output, "half", "--scale=kernels=0.5").err
    assert "absent" not in whatif(output, "serial", "--scale=kernels=0.5").err


def test_what_costs_much_and_gains_nothing_is_hidden_and_ranks_last(output):
    waiting, op = findings(output, "overlapped", "host_bound", "op")
    assert op["cost_ms"] > 2 * waiting["cost_ms"]
    assert (waiting["gain_ms"], op["gain_ms"]) == pytest.approx((5, 0), abs=0.1)
    assert "It is hidden: if that took no time" in op["text"]
    assert "hidden" not in waiting["text"]


def test_an_op_is_priced_at_a_rate_that_the_device_attains(output):
    (op,) = findings(output, "slow-product", "op")
    assert op["gain_ms"] == pytest.approx(10 - SQUARES_AT_PEAK_MS / 0.75, rel=0.02)
    assert "At 75% of the device's peak, which good kernels attain" in op["text"]


def test_the_top_three_together_gain_less_than_their_sum(output):
    explanation = explain_run(Fleet(output), "serial")
    gains = {finding.kind: finding.gain_ms for finding in explanation.findings[:3]}
    assert gains == pytest.approx({"host_bound": 12, "sync": 8, "op": 8}, rel=0.01)
    assert explanation.top_gain_ms == pytest.approx(20, rel=0.01)
    assert "top three findings all fixed" in xfleet("explain", output, "--run=serial").out


def test_the_critical_path_leaves_out_what_is_hidden(output):
    def path(run):
        sql = f"SELECT part, name, round(time_ms) FROM critical_path WHERE run = '{run}'"
        return query(output, f"{sql} AND time_ms > 0.5 ORDER BY 3 DESC")

    assert path("serial") == [("host", "load_batch", 12), ("compute", "aten::mm", 8)]
    assert path("overlapped") == [("host", "load_batch", 20)]


def test_a_timeline_marks_the_path_on_the_host_that_the_others_await(sample_output, tmp_path):
    hosts, to = ["worker-3", "worker-0"], tmp_path / "step.pftrace"
    merging = "--run=slow-host", "--hosts", *hosts, "--steps=104:106", "--to", to
    assert xfleet("merge", sample_output, *merging).status == 0
    trace = read_perfetto(to.read_bytes())
    loads = [event for event in trace.events if event.name == "load_batch"]
    marks = [event for event in loads if event.tid == "Critical path"]
    assert len(marks) >= 2
    for mark in marks:
        assert "worker-3" in trace.processes[mark.pid]
        (load,) = (
            e
            for e in loads
            if e not in marks
            and abs(e.start - mark.start) < 10**6
            and "worker-3" in trace.processes[e.pid]
        )
        assert mark.duration == pytest.approx(load.duration, rel=0.03)


def test_it_needs_only_the_output_folder(tmp_path):
    recording(serial)(tmp_path / "logs/run")
    moved = shutil.move(read(tmp_path / "logs"), tmp_path / "moved")
    shutil.rmtree(tmp_path / "logs")
    (row,) = whatif(moved, "run", "--scale=load_batch=0").rows
    assert row["gain_ms"] == pytest.approx(12, rel=0.01)


def test_a_folder_of_an_earlier_release_says_what_to_do(tmp_path):
    old = shutil.copytree(ROOT / "tests/data/format-2-complete", tmp_path / "old")
    ran = whatif(old, query(old, "SELECT run FROM runs WHERE steps > 0")[0][0], "--scale=host=0")
    assert (ran.status, ran.rows[0]["predicted_ms"]) == (5, None)
    assert "run the job again" in ran.err
