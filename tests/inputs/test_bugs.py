"""A bug of ours costs one input, is called a bug, and keeps its traceback."""

import os
from dataclasses import replace

import pyarrow.dataset
import pytest

from tests.support.commands import SAMPLES, put, query, results, xfleet, xfleet_process
from xfleet.measures._step_tables import STEP_OPS
from xfleet.results import RUNS

pytestmark = pytest.mark.slow

BUG = """
import xfleet.measures.time._plane_times as module
def hide_behind(self, busy, is_worker):
    return 1 / 0
module.PlaneTimes.hide_behind = hide_behind
"""


@pytest.fixture
def break_table():
    """Makes a spec's rows fail after the first few, for one host."""
    broken = {}

    def do(table, build):
        broken[table] = table.build
        object.__setattr__(table, "build", build)

    yield do, lambda: [object.__setattr__(t, "build", build) for t, build in broken.items()]
    for table, build in broken.items():
        object.__setattr__(table, "build", build)


@pytest.mark.parametrize("fault", ["an exception", "a value that does not fit"])
def test_rows_that_fail_half_way(tmp_path, sample_output, break_table, fault):
    build, calls = replace(STEP_OPS).build, iter(range(100))

    def failing(measures):
        yield from build(measures)
        if next(calls) == 2:
            yield {"step": [2**70]} if fault != "an exception" else {}["missing"]

    break_table[0](STEP_OPS, failing)
    ran = xfleet("run", SAMPLES, "--output", tmp_path)

    assert (ran.status, ran.out.count("That is a bug")) == (3, 1)
    for table in ("ops", "steps", "step_ops"):
        assert query(tmp_path, f"SELECT count(DISTINCT (run, host)) FROM {table}") == [(7,)]
    assert pyarrow.dataset.dataset(tmp_path / "tables/steps").count_rows() == 7 * 20
    assert len(list(tmp_path.rglob("*.trace.json.gz"))) == 7

    assert "9 unchanged" in xfleet("run", SAMPLES, "--output", tmp_path).out
    assert results(tmp_path) == results(sample_output)


def test_a_bug_in_the_stage_by_run(tmp_path, sample_output, break_table):
    build = RUNS.build
    break_table[0](RUNS, lambda run: build(run) if run.name == "baseline" else 1 / 0)
    ran = xfleet("run", SAMPLES, "--output", tmp_path, "--no_report")
    assert "No summary of the run slow-host: xfleet failed: ZeroDivisionError" in ran.out
    break_table[1]()
    xfleet("run", SAMPLES, "--output", tmp_path)
    assert results(tmp_path) == results(sample_output)


@pytest.mark.parametrize("mode", ["multi_threading", "multi_processing"])
def test_debugging_shows_the_traceback(tmp_path, mode):
    put(tmp_path / "site/sitecustomize.py", BUG.encode())
    paths = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "XFLEET_DEBUG": "1"}
    flags = ["--output", tmp_path / "out", f"--direct_running_mode={mode}"]
    ran = xfleet_process("run", min(SAMPLES.rglob("*.xplane.pb")), *flags, env=environment)
    assert (ran.status, "sitecustomize.py:4" in ran.out) == (3, True)
    assert "in hide_behind\n    return 1 / 0" in ran.err


def test_a_bug_is_not_a_malformed_model(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("xfleet.graph._transform.inline", lambda graph: [][0])
    ran = xfleet("transform", SAMPLES / "model", "--output", tmp_path)
    assert (ran.status, "That is a bug" in ran.err, "malformed" in ran.err) == (3, True, False)
    assert "_run_stages" in caplog.text
