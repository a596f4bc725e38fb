import signal
import subprocess

from tests.support.commands import SAMPLE_PROFILE, SAMPLES, put, query, results, xfleet
from tests.support.waiting import eventually, files_in, watching

PROFILE = SAMPLE_PROFILE.read_bytes()
RECORDS = min((SAMPLES / "nodes").iterdir()).read_bytes()


def test_tags_go_to_new_runs_and_to_older_ones_that_lack_them(tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    put(logs / "old/h.xplane.pb", PROFILE)
    xfleet("run", logs, "--output", output, "--tag", "commit=a")
    with watching(logs, "--output", output, "--tag", "commit=b", "--tag", "job=lm"):
        put(logs / "new/h.xplane.pb", PROFILE)
        tags = "SELECT run, job, tags['commit'] FROM runs ORDER BY run"
        eventually(lambda: query(output, tags) == [("new", "lm", "b"), ("old", "lm", "a")])


def test_files_dropped_over_time_and_a_restart_give_what_one_batch_gives(tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "logs/out"
    profiles = sorted(SAMPLES.rglob("*.xplane.pb"))

    def drop(some):
        for path in some:
            put(logs / path.relative_to(SAMPLES), path.read_bytes())

    def count(view):
        return files_in(output) and query(output, f"SELECT count(*) FROM {view}")[0][0]

    with watching(logs, "--output", output):
        drop(profiles[:2])
        put(logs / "node_defs_1", RECORDS)
        eventually(lambda: count("files") == 3)
        assert "another xfleet job" in xfleet("run", logs, "--output", output).err
        drop(profiles[2:5])
        eventually(lambda: count("files") > 3)
    # That was kill -9.
    drop(profiles[5:7])
    with watching(logs, "--output", output, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        put(logs / "node_defs_1", RECORDS * 2)
        drop(profiles[7:])
        eventually(lambda: count("files") == 9 and count("nodes WHERE occurrences = 2") == 32)
        assert xfleet("stragglers", output, "--format=json").rows[0]["host"] == "worker-3"
        assert xfleet("run", logs, "--output", tmp_path / "batch").status == 0
        report = output / "report.html"  # It is the last to be written.
        eventually(lambda: report.exists() and "worker-3 is a straggler" in report.read_text())
        assert results(output) == results(tmp_path / "batch")

        job.send_signal(signal.SIGINT)
        out, err = job.communicate(timeout=60)
    assert (job.returncode, err) == (0, b"")
    assert b"worker-3.xplane.pb" in out


def test_a_file_that_is_not_whole_may_still_be_arriving(tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    for name, data in {
        "a.xplane.pb": PROFILE[:-9],
        "b.xplane.pb": b"",
        "node_defs": RECORDS[:-1],
    }.items():
        put(logs / name, data)
    put(logs / "c-0-of-2.xplane.pb", PROFILE)

    with watching(logs, "--output", output, "--settle_seconds=3600"):
        assert eventually(lambda: files_in(output)) == {"c-0-of-2.xplane.pb": "ok"}
        assert len(list((output / "traces/logs").iterdir())) == 1
        put(logs / "b.xplane.pb", PROFILE)
        eventually(lambda: files_in(output).get("b.xplane.pb") == "ok")
        assert len(files_in(output)) == 2

    with watching(logs, "--output", output, "--settle_seconds=4"):
        eventually(lambda: files_in(output).get("a.xplane.pb") == "partial")
        put(logs / "d.xplane.pb", b"")
        eventually(lambda: len(files_in(output)) == 6)
    assert sorted(files_in(output).values()) == [
        "ok",
        "ok",
        "partial",
        "partial",
        "rejected",
        "rejected",
    ]
