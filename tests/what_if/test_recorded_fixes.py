"""Real jobs, recorded before and after one fix. The gain is predicted from the first alone."""

import json
import re

import pytest

from tests.support.commands import ROOT, query, xfleet
from xfleet.fleet import Fleet, explain_run, what_if

OWN = ROOT / "tests/data/fixes"
PREDICTIONS = json.loads((OWN / "predictions.json").read_text())
SHARED = {
    "jax-input-partly-hidden": ["--scale=load_batch=0.5"],
    "jax-sync-removed": ["--no_sync=log_loss"],
    "torch-two-late-ranks": ["--scale=augment=0", "--hosts=rank-0"],
    "torch-all-reduce-partly-hidden": ["--scale=gloo:all_reduce=0.25"],
}


def read(folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("fixes")
    flags = "--trace_format=none", "--no_report"
    assert xfleet("run", folder, "--output", output, *flags).status == 0
    return output


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return read(OWN, tmp_path_factory)


@pytest.fixture(scope="module")
def theirs(shared, tmp_path_factory):
    return read(shared / "fixes", tmp_path_factory)


def real_gain_ms(output, job):
    steps = dict(query(output, "SELECT run, overall_ms FROM runs"))
    return steps[f"{job}/before"] - steps[f"{job}/after"]


@pytest.mark.parametrize("job", SHARED)
def test_the_shared_fixes(shared, theirs, job):
    real = json.loads((shared / "fixes/expected.json").read_text())[job]
    (row,) = xfleet("whatif", theirs, f"--run={job}/before", *SHARED[job], "--format=json").rows
    assert row["gain_ms"] == pytest.approx(real["gain_ms"], rel=0.15)


def predicted_gain_ms(output, job, **change):
    (row,) = what_if(Fleet(output), f"{job}/before", **change).rows
    return row.gain_ms


@pytest.mark.parametrize(
    "job", sorted(PREDICTIONS.keys() - {"jax-fewer-layers", "jax-no-recompiling"})
)
def test_our_own_fixes(own, job):
    predicted = predicted_gain_ms(own, job, **PREDICTIONS[job]["change"])
    assert predicted == pytest.approx(real_gain_ms(own, job), rel=0.15, abs=1)


@pytest.fixture(scope="module", params=["gpu-fixes", "nsight"])
def on_a_gpu(request, tmp_path_factory):
    """The same jobs on an H100, as their frameworks recorded them and as Nsight Systems did."""
    return read(OWN.parent / request.param, tmp_path_factory)


@pytest.mark.parametrize(
    ("job", "change"),
    [
        ("torch-kernel", {"scale": {"rank_scores": 0}}),
        ("torch-graphs", {"scale": {"host": 0}}),
        ("jax-sync", {"no_sync": ["log_loss"]}),
    ],
)
def test_fixes_on_a_gpu(on_a_gpu, job, change):
    predicted = predicted_gain_ms(on_a_gpu, job, **change)
    assert predicted == pytest.approx(real_gain_ms(on_a_gpu, job), rel=0.15)


def test_a_host_that_becomes_the_limit_gains_less_than_predicted(on_a_gpu):
    predicted = predicted_gain_ms(on_a_gpu, "torch-sync", no_sync=["log_loss"])
    assert 1 < predicted / real_gain_ms(on_a_gpu, "torch-sync") < 1.35


@pytest.mark.parametrize("on_a_gpu", ["gpu-fixes"], indirect=True)
def test_diff_of_jaxs_fixes_on_a_gpu(on_a_gpu):
    closes_the_loop(on_a_gpu, "jax-kernel", "in `rank_scores`, has shrunk")
    closes_the_loop(on_a_gpu, "jax-graphs", "the host's dispatching")


def test_a_side_effect_is_not_predicted_until_it_is_asked_about(own):
    """With fewer layers in `mlp`, the unchanged ops of `embed` also ran twice as fast."""
    job, asked = "jax-fewer-layers", {"mlp": 0.25}
    real = real_gain_ms(own, job)
    assert 0.7 * real < predicted_gain_ms(own, job, scale=asked) < 0.85 * real
    with_it = predicted_gain_ms(own, job, scale=asked | {"embed": 0.5})
    assert with_it == pytest.approx(real, rel=0.05)


def test_nor_is_the_contention_for_cores_while_a_function_compiles(own):
    """The step's own ops ran slower meanwhile. That is a finding too, so `diff` has it."""
    job = "jax-no-recompiling"
    predicted = predicted_gain_ms(own, job, **PREDICTIONS[job]["change"])
    assert 0.7 < predicted / real_gain_ms(own, job) < 0.85
    closes_the_loop(own, job, "the stalls in `backend_compile_and_load`")


def test_two_late_ranks_promise_no_more_than_the_fix_gave(theirs):
    first, *_, last = explain_run(Fleet(theirs), "torch-two-late-ranks/before").findings[:3]
    assert (first.kind, first.hosts, first.cause) == ("slow_host", ["rank-0"], "augment")
    assert first.gain_ms == pytest.approx(real_gain_ms(theirs, "torch-two-late-ranks"), rel=0.1)
    assert "on rank-1 is the limit" in first.text
    assert (last.kind, last.gain_ms) == ("host_bound", 0) and last.cost_ms > first.cost_ms


def closes_the_loop(output, job, subject):
    said = " ".join(xfleet("diff", output, f"{job}/before", f"{job}/after").err.split())
    assert re.search(rf"Finding \d of the baseline, .*?{re.escape(subject)}", said)
    *_, predicted = re.findall(r"predicts (?:a gain of at most )?([\d.]+) ms", said)
    (gained,) = re.findall(r"step gained ([\d.]+) ms", said)
    assert float(gained) == pytest.approx(real_gain_ms(output, job), abs=0.06)
    assert float(predicted) == pytest.approx(float(gained), rel=0.15)


@pytest.mark.parametrize(
    ("job", "subject"),
    [
        ("jax-input-to-a-thread", "`load_batch`, now costs a step"),
        ("jax-faster-loader-thread", "`next_batch`, has shrunk"),
        ("jax-fewer-layers", "`mlp`, has shrunk"),
        ("jax-fewer-layers-until-input", "`mlp`, has shrunk"),
        ("jax-shorter-checkpoints", "the stalls in `save_checkpoint`"),
        ("torch-all-reduce-overlapped", "`update_metrics`, now costs a step"),
        ("torch-ddp-straggler", "the lag of rank-1 in `tokenize`"),
        ("torch-faster-stage", "`last_stage`, has shrunk"),
        ("torch-loader-worker", "the wait for input"),
        ("torch-op-removed", "`aten::sort`, has shrunk"),
    ],
)
def test_diff_says_what_was_predicted_and_what_was_gained(own, job, subject):
    closes_the_loop(own, job, subject)


@pytest.mark.parametrize(
    ("job", "subject"),
    [
        ("jax-input-partly-hidden", "the wait for input in `load_batch`"),
        ("jax-sync-removed", "the sync in"),
        ("torch-two-late-ranks", "the lag of rank-0"),
        ("torch-all-reduce-partly-hidden", "`gloo:all_reduce`"),
    ],
)
def test_diff_of_the_shared_fixes(theirs, job, subject):
    closes_the_loop(theirs, job, subject)


@pytest.mark.parametrize("job", PREDICTIONS)
def test_diff_credits_no_fix_where_nothing_has_shrunk(own, job):
    for baseline, run in [("before", "before"), ("after", "before")]:
        assert "predicts" not in xfleet("diff", own, f"{job}/{baseline}", f"{job}/{run}").err


def test_nothing_is_gained_behind_a_loader_whose_worker_is_never_idle(own):
    """Its one worker takes 50 ms for a batch, and is not in the trace."""
    (row,) = what_if(Fleet(own), "torch-loader-worker/after", scale={"update_metrics": 0}).rows
    assert row.gain_ms < 0.1 and "_MultiProcessingDataLoaderIter" in row.next_bound


def test_input_that_shrinks_by_a_trace_of_a_late_start_is_still_work(tmp_path):
    """On worker-0 it is 0.015 ms shorter for each ms. The job without its fault gained 21.5 ms."""
    assert xfleet("run", ROOT / "tests/data/steady-input", "--output", tmp_path).status == 0
    first = explain_run(Fleet(tmp_path), "latest").findings[0]
    assert (first.hosts, first.gain_ms) == (["worker-3"], pytest.approx(24.7, abs=0.5))
