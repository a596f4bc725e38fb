import json
import re
from pathlib import Path

import duckdb
import pytest

from tests.support.commands import ROOT, SAMPLES, put, query, xfleet
from tests.support.traces import read_json
from xfleet.cli._rows import print_dicts
from xfleet.fleet import Fleet
from xfleet.results import all_tables

QUERIES = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/queries.md").read_text(), re.DOTALL)
CONTRACT = {
    "files": "path kind run host status reason events events_dropped",
    "modules": "run host name program_id sha256 heap_trace_events peak_bytes",
    "nodes": "hash op occurrences",
    "ops": "run host device module name category occurrences total_ps self_ps",
    "steps": "run host device step start_ps duration_ps compute_ps collective_ps idle_ps",
}


@pytest.fixture(scope="module")
def output(tmp_path_factory, shared):
    """With a run that is put together from two jobs, so that one host has another program."""
    folder = tmp_path_factory.mktemp("sql")
    inputs = [SAMPLES, shared / "profiles/rocm-jax-gemm", folder / "mixed"]
    for host, run in enumerate(["healthy", "healthy", "regression"]):
        put(
            folder / f"mixed/{host}.xplane.pb.gz",
            (ROOT / f"tests/data/faults/{run}/worker-0.xplane.pb.gz").read_bytes(),
        )
    flags = ["--events", "--max_events=3000", "--name_pattern=/(?P<run>mixed)/"]
    xfleet("run", *inputs, "--output", folder / "out", *flags)
    return folder / "out"


@pytest.mark.parametrize("sql", QUERIES, ids=range(len(QUERIES)))
def test_each_query_in_the_docs_finds_something(output, sql):
    assert len(QUERIES) >= 10
    assert xfleet("sql", output, sql, "--format=json").rows


@pytest.mark.parametrize("view", CONTRACT)
def test_the_fixed_columns_are_there(sample_output, view):
    columns = [row[0] for row in query(sample_output, f"DESCRIBE {view}")]
    assert set(CONTRACT[view].split()) <= set(columns)


@pytest.mark.parametrize("view", [table.name for table in all_tables() if table.view])
def test_every_column_is_documented(sample_output, view):
    columns = {row[0] for row in query(sample_output, f"DESCRIBE {view}")} - {"run", "host"}
    section = (ROOT / "docs/views.md").read_text().split(f"## {view}\n")[1].split("##")[0]
    assert columns == set(re.findall(r"^\| `(\w+)`", section, re.MULTILINE)) - {"run", "host"}


def test_the_events_table_equals_the_trace(faults):
    trace = read_json((faults / "traces/healthy/worker-1.trace.json.gz").read_bytes())
    rows = query(
        faults,
        """SELECT name, start_ps, greatest(duration_ps, 1), args FROM events
           WHERE run = 'healthy' AND host = 'worker-1'""",
    )
    assert [(*row[:3], json.loads(row[3])) for row in rows] == [e[2:] for e in trace.events]


def test_formats(sample_output):
    sql = (
        "SELECT sum(x) AS total, -1.5::DOUBLE AS real, '-x' AS text, [1] AS list FROM range(3) t(x)"
    )
    assert xfleet("sql", sample_output, sql, "--format=json").rows == [
        {"total": 3, "real": -1.5, "text": "-x", "list": [1]}
    ]
    assert (
        xfleet("sql", sample_output, sql, "--format=csv").out
        == "total,real,text,list\r\n3,-1.5,'-x,[1]\r\n"
    )
    assert xfleet("sql", sample_output, sql).out.splitlines()[2] == "    3  -1.500  -x    [1]"
    assert xfleet("sql", sample_output, "FROM events", "--format=json").rows == []


def test_a_time_that_python_cannot_hold_is_a_message(sample_output):
    ran = xfleet("sql", sample_output, "SELECT 'infinity'::TIMESTAMP AS t, INTERVAL 1 DAY")
    assert (ran.status, "cannot print t" in ran.err, "::TEXT" in ran.err) == (1, True, True)


def test_csv_cannot_steer_a_terminal(capsys):
    print_dicts([{"name": "\x1b[2J"}], "csv")
    assert capsys.readouterr().out == "name\r\n\\x1b[2J\r\n"


def test_errors_are_messages(sample_output, tmp_path):
    wrong = xfleet("sql", sample_output, "SELECT hots FROM ops")
    assert (wrong.status, wrong.out) == (1, "")
    assert "hots" in wrong.err
    assert "no FORMAT file" in xfleet("sql", tmp_path, "FROM ops").err


def test_a_query_gets_a_part_of_the_memory_and_spills_in_private(
    sample_output, tmp_path, monkeypatch
):
    def setting(name):
        return fleet.sql(f"SELECT current_setting('{name}')")[0][0].as_py()

    monkeypatch.chdir(tmp_path)
    fleet = Fleet(sample_output)
    ((default,),) = duckdb.sql("SELECT current_setting('memory_limit')").fetchall()
    ratio = (
        f"parse_formatted_bytes('{default}') / parse_formatted_bytes('{setting('memory_limit')}')"
    )
    assert fleet.sql(f"SELECT {ratio}")[0][0].as_py() > 3
    fleet.sql("SET threads = 1; SET memory_limit = '20MB'")
    fleet.sql("CREATE TEMP TABLE large AS SELECT hash(range) FROM range(5000000)")
    spill = Path(setting("temp_directory"))
    assert (any(spill.iterdir()), spill.parent.stat().st_mode & 0o777) == (True, 0o700)
    assert list(tmp_path.iterdir()) == []
