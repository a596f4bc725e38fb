import os
import shutil
import time

import pytest

from tests.support.commands import SAMPLE_PROFILE, SAMPLES, put, query, results, xfleet
from tests.support.folders import FORMAT_1, contents, everything
from tests.support.spaces import event, host, plane, space
from tests.support.waiting import eventually, files_in, watching

DAY = 86400


def runs_in(output):
    return [run for (run,) in query(output, "SELECT DISTINCT run FROM files ORDER BY 1")]


@pytest.mark.slow
def test_a_forgotten_run_leaves_what_a_job_without_it_would(logs, output, tmp_path):
    other = SAMPLES.parent / "tests/data/faults/regression/worker-0.xplane.pb.gz"
    put(logs / "other/a.xplane.pb.gz", other.read_bytes())
    xfleet("run", logs, "--output", output)
    before = contents(output)
    flags = ["--run=base*", "--run=other", "--format=json"]

    rehearsed = xfleet("forget", output, *flags, "--dry_run")
    assert (contents(output), "Would drop 2 runs" in rehearsed.err) == (before, True)
    ran = xfleet("forget", output, *flags)

    assert [(row["run"], row["files"]) for row in ran.rows] == [("baseline", 4), ("other", 1)]
    assert ran.rows == rehearsed.rows
    modules = sum(name.startswith("hlo/") for name in before.keys() - contents(output).keys())
    assert modules > 0
    assert f"Dropped 2 runs, with 5 files and {modules} module" in ran.err
    inputs = logs / "nodes", logs / "plugins/profile/slow-host"
    xfleet("run", *inputs, "--output", tmp_path / "without")
    assert everything(output) == everything(tmp_path / "without")
    assert os.listdir(output / "traces") == ["slow-host"]

    xfleet("run", logs, "--output", output)
    xfleet("run", logs, "--output", tmp_path / "with")
    assert everything(output) == everything(tmp_path / "with")


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        (["--older_than=30d"], ["gone", "half", "new"]),
        (["--older_than", "7 weeks"], ["gone", "half", "new", "no-clock"]),
        (["--missing"], ["half", "new", "no-clock", "old"]),
        (["--missing", "--older_than=30d"], ["gone", "half", "new", "no-clock", "old"]),
        (["--run=n*", "--older_than=1h"], ["gone", "half", "new", "old"]),
    ],
)
def test_by_age_and_by_absence(tmp_path, output, flags, left):
    # The two hosts of `half` began three minutes either side of 30 days ago.
    ages = {"old/a": 60, "new/a": 0, "gone/a": 1, "half/a": 30.002, "half/b": 29.998}
    for name, days in ages.items():
        clock = {"profile_start_time": int((time.time() - days * DAY) * 1e9)}
        data = space(host(event(name)), plane("Task Environment", stats=clock))
        put(tmp_path / f"in/{name}.xplane.pb", data)
    no_clock = put(tmp_path / "in/no-clock/a.xplane.pb", space(host(event("op"))))
    os.utime(no_clock, (time.time() - 40 * DAY,) * 2)
    xfleet("run", tmp_path / "in", "--output", output)
    for name in ("gone/a", "half/a"):
        (tmp_path / f"in/{name}.xplane.pb").unlink()

    assert xfleet("forget", output, *flags).status == 0

    assert runs_in(output) == [run for (run,) in query(output, "SELECT run FROM runs ORDER BY 1")]
    assert runs_in(output) == left


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 2, "say which runs"),
        (["--older_than=30"], 2, "needs a unit"),
        (["--older_than=3m"], 2, "needs a unit"),
        (["--run=base"], 1, "no run matches base"),
    ],
)
def test_nothing_is_dropped_on_a_guess(sample_output, flags, status, message):
    ran = xfleet("forget", sample_output, *flags)
    assert (ran.status, message in ran.err) == (status, True)


def test_a_folder_of_format_1(output):
    shutil.copytree(FORMAT_1, output)
    assert xfleet("forget", output, "--run=slow-host", "--run=nodes").status == 0
    assert runs_in(output) == ["gpu"]
    assert [name for name in results(output) if "/" in name] == ["traces/gpu/host.trace.json.gz"]


@pytest.mark.slow
def test_watch_does_not_bring_a_run_back_until_it_changes(logs, output):
    def arrives(name):
        put(logs / f"later/{name}.xplane.pb", space(host(event(name))))
        eventually(lambda: f"{name}.xplane.pb" in files_in(output))

    with watching(logs, "--output", output):
        eventually(lambda: len(runs_in(output)) == 3 if files_in(output) else False)
        arrives("first")
        assert xfleet("forget", output, "--run=baseline").status == 0
        (logs / "plugins/profile/baseline").rename(logs / "archived")
        arrives("second")
        assert runs_in(output) == ["later", "nodes", "slow-host"]
        assert not (output / "traces/baseline").exists()
    with watching(logs, "--output", output):
        arrives("third")
        assert runs_in(output) == ["later", "nodes", "slow-host"]
        put(logs / "archived/worker-0.xplane.pb", SAMPLE_PROFILE.read_bytes() + b"\x12\x01a")
        eventually(lambda: "archived" in runs_in(output))
