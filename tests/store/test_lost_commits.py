"""With `commits/` gone, the shards still say what the folder holds."""

import shutil
import subprocess

import pytest

from tests.support.captures import DAY, NOON, commits_of_runs, jax_capture, job, read, save
from tests.support.commands import query, results, xfleet
from tests.support.folders import FORMAT_1, FORMAT_2_COMPLETE, contents, copy_format_2_inputs
from tests.support.waiting import eventually, watching

pytestmark = pytest.mark.slow


@pytest.fixture
def history(logs, output):
    """Three tagged nights and the samples. The inputs of the first two are gone."""
    for night in (1, 2, 3):
        save(logs / f"night{night}", jax_capture(NOON + night * DAY), "w{}.xplane.pb")
        job(logs, output, f"--tag=commit={night}")
    shutil.rmtree(logs / "night1"), shutil.rmtree(logs / "night2")
    return results(output)


def test_queries_answer_and_the_next_job_rebuilds_everything(logs, output, history):
    shutil.rmtree(output / "commits")
    before = contents(output)
    assert "commits, so this rests on what the tables say" in xfleet("runs", output).err
    assert (results(output), contents(output)) == (history, before)

    ran = read(logs, output)

    assert "The commits of 22 inputs were missing" in ran.out
    assert "14 unchanged" in ran.out
    assert (results(output), xfleet("runs", output).err) == (history, "")


@pytest.mark.parametrize("command", ["run", "forget"])
def test_one_commit_that_has_lost_both_its_files(logs, output, history, command):
    for path in output.rglob("*.json"):
        if b"night1/w" in path.read_bytes():
            path.unlink()
    if command == "run":
        read(logs, output)
        assert results(output) == history
    else:
        assert xfleet("forget", output, "--run=night3").status == 0
        assert commits_of_runs(output).items() >= {("night1", "1"), ("night2", "2")}


def test_commits_that_are_lost_under_watch(logs, output, history):
    with watching(logs, "--output", output, "--tag=commit=w", stdout=subprocess.PIPE) as watch:
        assert watch.stdout.readline().startswith(b"Watching")
        (output / "commits").rename(output.with_name("gone"))
        for path in (logs / "night3").iterdir():
            path.chmod(0o600)
        save(logs / "night4", jax_capture(NOON + 4 * DAY), "w{}.xplane.pb")
        assert any(b"have been rebuilt" in line for line in watch.stdout)
        nights = {"night1": "1", "night2": "2", "night3": "3", "night4": "w"}
        eventually(lambda: commits_of_runs(output).items() >= nights.items())


def test_shards_that_nothing_can_be_rebuilt_from_are_kept(logs, output, history):
    shutil.rmtree(output / "commits"), shutil.rmtree(output / "tables/files")
    (output / "nodes/node_defs_distinct").unlink()
    for _ in range(2):
        assert "whose commit is missing and cannot be rebuilt" in read(logs, output).out
        kept = f"SELECT DISTINCT run FROM '{output}/tables/ops/*.parquet' WHERE run ^@ 'night'"
        assert sorted(query(output, kept)) == [("night1",), ("night2",), ("night3",)]


@pytest.mark.parametrize("stored", [FORMAT_1, FORMAT_2_COMPLETE])
def test_a_stored_folder_whose_inputs_are_gone(tmp_path, output, stored):
    before = results(shutil.copytree(stored, output))
    shutil.rmtree(output / "commits")
    assert results(output) == before
    ran = xfleet("run", tmp_path / "nothing", "--output", output, "--no_report")
    assert "have been rebuilt from the tables" in ran.out
    after = results(output)
    assert [name for name in before if before[name] != after[name]] == ["files"]
    assert all(row in after["files"] for row in before["files"])


def test_recovered_inputs_of_format_2_are_not_new(tmp_path, output):
    logs = copy_format_2_inputs(tmp_path / "in")
    shutil.copytree(FORMAT_2_COMPLETE, output)
    read(logs, output)
    shutil.rmtree(output / "commits")
    save(logs / "night3", jax_capture(NOON), "w{}.xplane.pb")
    read(logs, output, "--tag=commit=c")
    tagged = {run: commit for run, commit in commits_of_runs(output).items() if commit}
    assert tagged == {"nightly/night1": "a", "nightly/night2": "b", "night3": "c"}
