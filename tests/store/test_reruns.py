import errno
import gzip
import os

import pyarrow.dataset
import pytest

from tests.support.commands import put, query, results, xfleet
from tests.support.spaces import event, host, space
from xfleet.fleet import Fleet
from xfleet.storage import Storage
from xfleet.storage._disk import Disk
from xfleet.store import Folder, _tidy, exclusive


def assert_as_if_clean(logs, output, *flags):
    xfleet("run", logs, "--output", clean := output.with_name("clean"), *flags)
    assert results(output) == results(clean)
    for table in ("files", "ops", "nodes", "modules"):  # As a plain Parquet reader sees them.
        counts = [
            pyarrow.dataset.dataset(f / "tables" / table).count_rows() for f in (output, clean)
        ]
        assert counts[0] == counts[1]


def stamps(output):
    return {path.name + path.parent.name: path.stat().st_mtime_ns for path in output.rglob("*.gz")}


def test_only_what_changed_is_read_again(logs, output):
    xfleet("run", logs, "--output", output)
    before = stamps(output)
    assert "10 unchanged" in xfleet("run", logs, "--output", output).out

    # The same size and the same mtime, but other content.
    changed = logs / "plugins/profile/baseline/worker-1.xplane.pb"
    times = changed.stat()
    changed.write_bytes(changed.read_bytes().replace(b"load_batch", b"read_batch"))
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    grown = next((logs / "nodes").iterdir())
    grown.write_bytes(grown.read_bytes() * 2)
    (output / "traces/slow-host/worker-0.trace.json.gz").unlink()

    assert "7 unchanged" in xfleet("run", logs, "--output", output).out
    assert sum(stamp != before[name] for name, stamp in stamps(output).items()) == 2
    assert_as_if_clean(logs, output)


@pytest.mark.slow
def test_new_settings_clear_the_old_results_but_not_the_users_files(logs, output):
    xfleet("run", logs, "--output", output, "--trim=split", "--max_events=100", "--events")
    assert (output / "traces/baseline/worker-0.part-003.trace.json.gz").exists()
    mine = put(output / "traces/baseline/mine.trace.json.gz", b"merged by hand")
    # Its module goes too.
    put(logs / "plugins/profile/baseline/worker-0.xplane.pb", space(host(event("other"))))
    put(logs / "plugins/profile/baseline/empty.xplane.pb", b"")
    flags = "--trim=split", "--max_events=300"

    assert xfleet("run", logs, "--output", output, *flags).status == 3
    assert xfleet("run", logs, "--output", output, *flags).status == 3

    mine.unlink()
    assert_as_if_clean(logs, output, *flags)


@pytest.mark.slow
def test_typos_gzipped_inputs_and_deleted_modules_are_repaired(logs, output):
    assert xfleet("run", logs, logs / "typo", "--output", output).status == 3
    plain = logs / "plugins/profile/baseline/worker-1.xplane.pb"
    put(plain.with_suffix(".pb.gz"), gzip.compress(plain.read_bytes()))
    plain.unlink()
    min((output / "hlo").iterdir()).unlink()
    put(logs / "._worker-0.xplane.pb", b"left by macOS")
    put(logs / "node_defs_README.txt", b"notes")
    assert xfleet("run", logs, "--output", output).status == 0
    assert_as_if_clean(logs, output)


@pytest.mark.slow
def test_inputs_that_a_later_job_does_not_name_stay(logs, output):
    for part in ("nodes", "plugins/profile/baseline", "plugins/profile/slow-host"):
        xfleet("run", logs / part, "--output", output)
    assert_as_if_clean(logs, output)


@pytest.mark.slow
def test_views_hide_superseded_rows_and_survive_their_clearing(logs, output, monkeypatch):
    xfleet("run", logs, "--output", output)
    put(logs / "plugins/profile/baseline/worker-0.xplane.pb", space(host(event("new"))))
    with monkeypatch.context() as patch:
        patch.setattr(_tidy, "_to_rewrite", lambda catalog: [])
        xfleet("run", logs, "--output", output)
    assert query(output, "SELECT name FROM ops WHERE run = 'baseline' AND host = 'worker-0'") == [
        ("new",)
    ]
    assert pyarrow.dataset.dataset(output / "tables/files").count_rows() == 11

    reader = Fleet(output)
    xfleet("run", logs, "--output", output)
    assert len(reader.sql("FROM files")) == 10
    assert_as_if_clean(logs, output)


def test_many_small_commits_are_merged(tmp_path, output, monkeypatch):
    monkeypatch.setattr(_tidy, "_SMALL_COMMITS_ALLOWED", 2)
    for number in range(3):
        put(tmp_path / f"logs/{number}.xplane.pb", space(host(event(f"op{number}"))))
        xfleet("run", tmp_path / "logs", "--output", output)
    assert len(list((output / "tables/ops").iterdir())) == 1
    assert query(output, "SELECT host, name FROM ops ORDER BY 1") == [
        (f"{n}", f"op{n}") for n in range(3)
    ]


def failing(monkeypatch, method, suffix, times):
    real, left = getattr(Disk, method), [times]

    def flaky(self, path, *arguments):
        if path.endswith(suffix) and left[0]:
            left[0] -= 1
            raise OSError(errno.EIO, "Input/output error")
        return real(self, path, *arguments)

    monkeypatch.setattr(Disk, method, flaky)
    monkeypatch.setattr("tenacity.nap.time.sleep", lambda seconds: None)
    return left


@pytest.mark.parametrize(
    ("method", "suffix"),
    [("read", "worker-1.xplane.pb"), ("write", ".gz"), ("write", ".parquet")],
)
@pytest.mark.slow
def test_a_passing_storage_error_is_retried(logs, output, monkeypatch, method, suffix):
    left = failing(monkeypatch, method, suffix, times=3)
    assert xfleet("run", logs, "--output", output).status == 0
    assert left == [0]
    assert_as_if_clean(logs, output)


@pytest.mark.parametrize("when", ["planning", "reading"])
def test_a_lasting_storage_error_fails_the_job_and_blames_no_file(logs, output, monkeypatch, when):
    known = logs / "nodes" if when == "planning" else logs
    xfleet("run", known, "--output", output, "--trace_format=none")
    failing(monkeypatch, "read", "slow-host/worker-1.xplane.pb", times=1000)
    ran = xfleet("run", logs, "--output", output, "--direct_num_workers=1")
    assert ran.status == 1
    assert ran.err.endswith("worker-1.xplane.pb: Input/output error\n")
    assert query(output, "FROM files WHERE status <> 'ok'") == []


def test_a_second_job_is_refused(logs, output):
    with exclusive(Folder.at(Storage(), output)):
        ran = xfleet("run", logs, "--output", output)
    assert (ran.status, "another xfleet job" in ran.err) == (1, True)


def test_a_newer_format_is_refused(logs, output):
    put(output / "FORMAT", b"3\n")
    for command in (["run", logs, "--output", output], ["sql", output, "FROM files"]):
        ran = xfleet(*command)
        assert (ran.status, "version 3, which is newer" in ran.err) == (1, True)
    assert os.listdir(output) == ["FORMAT"]
