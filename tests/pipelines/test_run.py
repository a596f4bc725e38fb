import hashlib
import os
import pty
import subprocess
import sys
from contextlib import suppress

import fastavro
import pytest

from tests.support.commands import (
    COMMAND,
    ROOT,
    SAMPLE_PROFILE,
    SAMPLES,
    put,
    query,
    results,
    xfleet,
    xfleet_process,
)
from tests.support.traces import read_json, read_proto
from xfleet.nodes import read_node_file

PROFILE = SAMPLE_PROFILE.read_bytes()
RECORDS = next((SAMPLES / "nodes").iterdir()).read_bytes()


def index(output, name):
    (path,) = (output / "indexes" / name).glob("*.avro")
    with open(path, "rb") as file:
        return list(fastavro.reader(file))


def test_the_demo_is_quiet_and_says_what_it_wrote(tmp_path):
    ran = xfleet_process(
        "run", "--config=configs/demo.yaml", "--output", tmp_path, "--runner=DirectRunner", cwd=ROOT
    )
    assert (ran.status, ran.err) == (0, "")
    assert "Read 8 profiles" in ran.out
    assert "8 traces" in ran.out
    trace = read_json((tmp_path / "traces/baseline/worker-0.trace.json.gz").read_bytes())
    assert trace.names.count("train") == 20
    assert (tmp_path / "FORMAT").read_text() == "2\n"


def test_a_beam_flag_brings_no_warnings(tmp_path):
    ran = xfleet_process("run", SAMPLE_PROFILE, "--output", tmp_path, "--direct_num_workers=1")
    assert (ran.status, ran.err) == (0, "")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "run", SAMPLES, "--output", tmp_path]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=environment):
        os.close(theirs)
        shown = b""
        # To the end, or the job would block on a full terminal. Reading a closed one fails.
        with suppress(OSError):
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert b"Reading files" in shown
    assert b"10/10" in shown


def test_help_and_queries_do_not_import_beam(sample_output):
    script = f"""if True:
        import contextlib, sys
        from xfleet.cli import main
        with contextlib.suppress(SystemExit):
            main(["run", "--help"])
        assert not {{"apache_beam", "numpy", "duckdb"}} & set(sys.modules)
        assert main(["modules", {str(sample_output)!r}]) == 0
        assert "apache_beam" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_every_way_of_running_gives_the_same_nodes(shared, tmp_path):
    ways = {
        "one": ["--direct_num_workers=1"],
        "default": [],
        "threads": ["--direct_num_workers=2", "--direct_running_mode=multi_threading"],
        "processes": ["--direct_num_workers", "2", "--direct_running_mode", "multi_processing"],
    }
    for name, flags in ways.items():
        inputs = shared / "node_defs", shared / "fleet"
        assert xfleet("run", *flags, *inputs, "--output", tmp_path / name).status == 0
        assert results(tmp_path / name) == results(tmp_path / "one")
        assert index(tmp_path / name, "nodes") == index(tmp_path / "one", "nodes")

    output = tmp_path / "processes"
    assert query(output, "SELECT count(*), sum(occurrences) FROM nodes") == [(346, 866)]
    indexed = {(node["hash"], node["op"], node["occurrences"]) for node in index(output, "nodes")}
    assert indexed == set(query(output, "SELECT hash, op, occurrences FROM nodes"))
    (distinct,) = (output / "nodes").glob("node_defs_*")
    nodes, _ = read_node_file(distinct.read_bytes())
    assert {(node.hash, node.occurrences) for node in nodes} == {(h, 1) for h, _, _ in indexed}


def test_each_module_is_stored_once_as_it_came(shared, shared_output):
    rows = [row for row in index(shared_output, "modules") if row["run"] == "healthy"]
    assert len(rows) == 12
    assert {row["host"] for row in rows if row["name"] == "jit_train_step(4)"} == {
        f"worker-{n}" for n in range(4)
    }
    stored = {path.name: path.read_bytes() for path in (shared_output / "hlo").iterdir()}
    assert len(stored) == query(shared_output, "SELECT count(DISTINCT sha256) FROM modules")[0][0]
    for row in rows:
        data = stored[f"{row['sha256']}.hlo_proto.pb"]
        assert hashlib.sha256(data).hexdigest() == row["sha256"]
        assert (
            data in (shared / f"fleet/plugins/profile/healthy/{row['host']}.xplane.pb").read_bytes()
        )


def test_trimmed_proto_traces(tmp_path):
    ran = xfleet(
        "run", SAMPLE_PROFILE, "--output", tmp_path, "--trace_format=proto", "--max_events=50"
    )
    trace = read_proto((tmp_path / "traces/baseline/worker-0.trace.pb").read_bytes())
    (row,) = index(tmp_path, "files")
    assert len(trace.events) == row["events"] - row["events_dropped"] == 50
    assert f"Trimmed {row['events_dropped']} events" in ran.out


def test_no_traces_still_counts_events(tmp_path, sample_output):
    assert xfleet("run", SAMPLES, "--output", tmp_path, "--trace_format=none").status == 0
    assert not (tmp_path / "traces").exists()
    counts = "SELECT path, events, events_dropped FROM files ORDER BY path"
    assert query(tmp_path, counts) == query(sample_output, counts)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["logs"], {("r1", "a"), ("job/r2", "b"), ("logs", "c"), ("job", None)}),
        (["logs/plugins/profile/r1/"], {("r1", "a")}),
        (["logs/**/[ab].xplane.pb"], {("r1", "a"), ("job/r2", "b")}),
        (["logs/j*"], {("job/r2", "b"), ("job", None)}),
        (["logs/c.xplane.pb", "logs/renamed.bin"], {("logs", "c"), ("logs", "renamed.bin")}),
        (["logs/records.bin"], {("logs", None)}),
    ],
)
def test_inputs_and_their_names(tmp_path, monkeypatch, typed, expected):
    monkeypatch.chdir(tmp_path)
    for name in ["plugins/profile/r1/a", "job/plugins/profile/r2/b", "c"]:
        put(tmp_path / f"logs/{name}.xplane.pb", PROFILE)
        put(tmp_path / f"logs/{name}.trace.json.gz", b"a side file")
    put(tmp_path / "logs/job/node_defs_1", RECORDS)
    put(tmp_path / "logs/renamed.bin", PROFILE)
    put(tmp_path / "logs/records.bin", RECORDS)

    assert xfleet("run", *typed, "--output=out").status == 0
    assert set(query("out", "SELECT run, host FROM files")) == expected


def test_missing_shards_are_reported_until_they_arrive(tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    put(logs / "a.xplane.pb-00000-of-00002", PROFILE)
    put(logs / "b-00001-of-00002.xplane.pb", PROFILE)
    put(logs / "node_defs-00001-of-00002", RECORDS)

    ran = xfleet("run", logs, "--output", output)

    missing = [
        "a.xplane.pb-00001-of-00002",
        "b-00000-of-00002.xplane.pb",
        "node_defs-00000-of-00002",
    ]
    assert ran.status == 3
    assert all(f"{name}: shard" in ran.out for name in missing)
    for name in missing:
        put(logs / name, RECORDS if name.startswith("node") else PROFILE)
    assert xfleet("run", logs, "--output", output).status == 0
    assert query(output, "SELECT status, count(*) FROM files GROUP BY 1") == [("ok", 6)]
    assert len(list((output / "traces/logs").iterdir())) == 4


def test_nothing_matched(tmp_path):
    ran = xfleet("run", tmp_path / "*.xplane.pb", tmp_path / "typo", "--output", tmp_path / "out")
    assert ran.status == 1
    assert "nothing matched" in ran.err
    assert not (tmp_path / "out").exists()
