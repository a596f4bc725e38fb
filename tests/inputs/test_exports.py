"""Finding Nsight's exports, putting their processes in runs, and following them from job to job."""

import gzip
import random
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from tests.support.buckets import bucket_folder
from tests.support.commands import as_a_user, put, query, xfleet
from tests.support.nsight import CALLS, KERNELS, ONE_PROCESS, TWO_PROCESSES, edited, later
from xfleet import BadInputError
from xfleet.inputs import _members, _twins
from xfleet.readers import read_profile
from xfleet.transforms import ReadInputs

BOTH = ["a-process0", "a-process1"]


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def job(tmp_path, logs):
    def run(*arguments):
        flags = "--output", tmp_path / "out", "--no_report", "--direct_num_workers=1"
        return xfleet("run", *(arguments or [logs]), *flags)

    return run


@pytest.fixture
def runs(tmp_path):
    sql = "SELECT run, list(host ORDER BY host) FROM files WHERE status = 'ok' GROUP BY run"
    return lambda: dict(query(tmp_path / "out", sql))


@pytest.fixture
def rejected(tmp_path):
    sql = "SELECT parse_filename(path), reason FROM files WHERE status = 'rejected'"
    return lambda: dict(query(tmp_path / "out", sql))


def other_database(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:  # Its schema takes several pages.
        database.executescript(
            "".join(f"CREATE TABLE t{n} (StringIds{'x' * 99});" for n in range(99))
        )
    return path


def test_files_of_nodes_that_ran_together_are_one_run(logs, job, runs):
    edited(TWO_PROCESSES, logs / "a.sqlite")
    edited(TWO_PROCESSES, logs / "b.sqlite", later(1))
    assert job().status == 0
    assert runs() == {"logs": [*BOTH, "b-process0", "b-process1"]}


@pytest.mark.parametrize("seconds", [15, 300, 86_400])
def test_captures_in_turn_are_runs_of_their_own(logs, job, runs, seconds):
    edited(TWO_PROCESSES, logs / "z.sqlite")
    edited(TWO_PROCESSES, logs / "a.sqlite", later(seconds))
    assert job().status == 0
    assert runs() == {"logs": ["z-process0", "z-process1"], "logs~2": BOTH}


def test_captures_that_one_process_made_in_turn_are_runs_of_their_own(logs, job, runs):
    edited(ONE_PROCESS, logs / "a.1.sqlite")
    edited(ONE_PROCESS, logs / "a.2.db", later(1))
    job()
    assert runs() == {"logs": ["a.1"], "logs~2": ["a.2"]}


def test_nodes_that_began_apart_are_one_run_if_they_share_collectives(shared, logs, job, runs):
    """A first kernel that is long before the others stands for a node that started sooner."""
    source = shared / "nsight/mfu-2gpu-before/mfu_2gpu_before.sqlite"
    early = f"UPDATE {KERNELS} SET start = start - 5e9, end = end - 5e9 WHERE rowid <= 2"
    edited(source, logs / "a.sqlite", early)
    edited(source, logs / "b.sqlite")
    edited(TWO_PROCESSES, logs / "sweep/a.sqlite")
    edited(TWO_PROCESSES, logs / "sweep/b.sqlite", later(3))
    job()
    assert {run: len(hosts) for run, hosts in runs().items()} == {
        "logs": 4,
        "sweep": 2,
        "sweep~2": 2,
    }


def test_in_a_folder_for_each_node_every_process_has_its_folders_name(logs, job, runs):
    for node in (0, 1):
        edited(TWO_PROCESSES, logs / f"rank{node}/a.sqlite", later(node / 100))
    job()
    assert [*runs().values()] == [[f"rank{node}-{host}" for node in (0, 1) for host in BOTH]]


def test_a_process_that_is_cut_out_of_its_file_loses_its_rows(logs, job, runs):
    edited(TWO_PROCESSES, logs / "a.sqlite")
    job()
    second = "(SELECT max(globalPid) >> 24 FROM PROCESSES WHERE pid < 3125)"
    script = f"""DELETE FROM {KERNELS} WHERE globalPid >> 24 = {second};
        DELETE FROM {CALLS} WHERE globalTid >> 24 = {second}"""
    edited(TWO_PROCESSES, logs / "a.sqlite", script)
    for _ in range(2):
        assert job().status == 0 and runs() == {"logs": ["a"]}


def test_a_report_that_is_newer_than_its_export_is_refused(logs, job, rejected, monkeypatch):
    monkeypatch.setattr(_twins, "_COPYING_SECONDS", 0)
    edited(ONE_PROCESS, logs / "a.sqlite")
    time.sleep(0.02)
    put(logs / "a.nsys-rep", b"NVIDIA Tegra Profiler Report")
    assert job().status == 3 and [*rejected()] == ["a.nsys-rep"]


def test_a_rerun_opens_nothing(logs, job, monkeypatch):
    edited(TWO_PROCESSES, logs / "a.sqlite")
    job()
    _members._header.cache_clear()
    monkeypatch.setattr(sqlite3, "connect", None)
    done = job()
    assert done.status == 0 and "(2 unchanged since the last job)" in done.out


@pytest.mark.parametrize("name", ["b.sqlite", "a.sqlite.gz"])
def test_the_processes_follow_their_file(tmp_path, logs, job, runs, name):
    old = edited(TWO_PROCESSES, logs / "a.sqlite")
    job()
    if name.endswith(".gz"):
        put(logs / name, gzip.compress(old.read_bytes()))
        old.unlink()
    else:
        old.rename(logs / name)
    assert "(2 unchanged since the last job)" in job().out
    rows = query(tmp_path / "out", "SELECT host, parse_filename(path) FROM files ORDER BY 1")
    assert rows == [(BOTH[0], name), (BOTH[1], f"{name}#process1")]


@pytest.mark.parametrize("name", ["a (1).sqlite", "a.db"])
def test_a_copy_counts_once(logs, job, runs, name):
    shutil.copy(edited(TWO_PROCESSES, logs / name), logs / "a.sqlite")
    job()
    assert runs() == {"logs": BOTH}


@pytest.mark.parametrize(("source", "hosts"), [(TWO_PROCESSES, BOTH), (ONE_PROCESS, ["a"])])
def test_a_capture_that_is_overwritten_keeps_its_results(logs, job, runs, source, hosts):
    edited(TWO_PROCESSES, logs / "a.sqlite")
    job()
    edited(source, logs / "a.sqlite", later(3600))
    job()
    ((old, kept),) = (each for each in runs().items() if each[0] != "logs")
    assert old.startswith("logs~2027") and kept == BOTH and runs()["logs"] == hosts


def test_an_export_that_was_still_being_written_gets_all_its_processes(logs, job, runs, rejected):
    whole = edited(TWO_PROCESSES, logs / "a.sqlite").read_bytes()
    put(logs / "a.sqlite", whole[: len(whole) // 2])
    assert job().status == 3
    put(logs / "a.sqlite", whole)
    assert job().status == 0
    assert (runs(), rejected()) == ({"logs": BOTH}, {})


def test_a_name_pattern_names_every_process(logs, job, runs):
    edited(TWO_PROCESSES, logs / "x_node7.sqlite")
    job()
    job(logs, r"--name_pattern=(?P<run>x)_(?P<host>node\d)")
    assert runs() == {"x": ["node7-process0", "node7-process1"]}


def test_a_path_given_to_the_transform_yields_every_process(logs):
    path = str(edited(TWO_PROCESSES, logs / "a.sqlite"))
    with beam.Pipeline("FnApiRunner") as pipeline:
        hosts = pipeline | beam.Create([path]) | ReadInputs() | beam.Map(lambda each: each.host)
        assert_that(hosts, equal_to(BOTH))


def test_a_report_is_refused_until_it_is_exported(logs, job, runs, rejected):
    put(logs / "my run.nsys-rep", b"NVIDIA Tegra Profiler Report 36398880.\n")
    assert job().status == 3
    assert "`nsys export --type sqlite 'my run.nsys-rep'`" in rejected()["my run.nsys-rep"]
    edited(ONE_PROCESS, logs / "my run.sqlite")
    assert job().status == 0
    assert (runs(), rejected()) == ({"logs": ["my run"]}, {})


@pytest.mark.parametrize("name", ["study.sqlite", "study.db"])
def test_another_database_is_passed_over_unless_it_is_named(logs, job, runs, rejected, name):
    other = other_database(logs / name)
    put(logs / "Thumbs.db", b"no database")
    edited(ONE_PROCESS, logs / "a.db")
    assert job().status == 0 and runs() == {"logs": ["a"]}
    assert job(other).status == 3
    assert rejected() == {name: "it is an SQLite database, but not an export of Nsight Systems"}


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[:-5000], "cut short or damaged"),
        (lambda data: data[:-10], "cut short or damaged"),
        (lambda data: data[:100], "cut short or damaged"),
        (lambda data: data[:4096] + bytes(len(data) - 4096), "cut short or damaged"),
        (lambda data: bytes(16) + data[16:], "not an SQLite database"),
        (lambda data: gzip.compress(data)[:-5000], "gzip stream is cut short"),
        (lambda data: b"", "empty (0 bytes)"),
    ],
)
def test_a_damaged_export_is_rejected_alone(logs, job, runs, rejected, damage, reason):
    put(logs / "bad.sqlite", damage(edited(TWO_PROCESSES, logs / "a.sqlite").read_bytes()))
    assert job().status == 3
    ((name, said),) = rejected().items()
    assert name == "bad.sqlite" and reason in said and runs() == {"logs": BOTH}


def test_random_damage_is_never_a_bug(logs):
    whole, choose, refused = gzip.decompress(ONE_PROCESS.read_bytes()), random.Random(0), 0
    for _ in range(60):
        data, at = bytearray(whole), choose.randrange(len(whole) - 200)
        data[at : at + 200] = choose.randbytes(200)
        try:
            read_profile(put(logs / "a.sqlite", data))
        except BadInputError:
            refused += 1
    assert 0 < refused < 60


def test_a_view_in_place_of_a_table_is_not_run(logs, job, runs):
    forever = "WITH RECURSIVE n(globalPid) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT * FROM n"
    edited(
        ONE_PROCESS, logs / "a.sqlite", f"DROP TABLE {KERNELS}; CREATE VIEW {KERNELS} AS {forever}"
    )
    assert job().status == 0 and runs() == {"logs": ["a"]}


def test_an_export_is_left_as_it_was_whatever_its_name(tmp_path, logs, runs):
    export = edited(ONE_PROCESS, logs / "a?mode=rw#%41 é.sqlite", "PRAGMA journal_mode = WAL")
    before = export.read_bytes(), export.stat().st_mtime_ns
    export.chmod(0o444)
    logs.chmod(0o555)
    assert as_a_user("run", logs, "--output", tmp_path / "out", "--no_report").status == 0
    assert (export.read_bytes(), export.stat().st_mtime_ns) == before
    assert list(logs.iterdir()) == [export] and len(runs()["logs"]) == 1


@pytest.mark.parametrize("kind", ["gcs", "s3"])
@pytest.mark.slow
def test_from_a_bucket_with_no_copy_left_behind(request, kind, tmp_path, job, runs, monkeypatch):
    root, flags = request.getfixturevalue(kind)
    folder = bucket_folder(root, flags)
    folder.write_bytes("logs/a.sqlite", gzip.decompress(TWO_PROCESSES.read_bytes()))
    folder.write_bytes("logs/study.sqlite", other_database(tmp_path / "study.sqlite").read_bytes())
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert job(f"{root}/logs", *flags).status == 0
    assert runs() == {"logs": BOTH} and not [p for p in scratch.iterdir() if p.is_file()]
    assert sorted(folder.files("logs")) == ["logs/a.sqlite", "logs/study.sqlite"]
