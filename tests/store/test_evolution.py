"""Tables gain columns, and folders of an earlier format stay whole."""

import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from tests.support.commands import put, query, results, xfleet
from tests.support.folders import (
    FORMAT_1,
    FORMAT_1_MODELS,
    FORMAT_2,
    FORMAT_2_COMPLETE,
    contents,
    copy_format_1_inputs,
    copy_format_2_inputs,
    cut,
    relocated,
)
from tests.support.spaces import event, host, space
from xfleet.measures import PROFILE_TABLES
from xfleet.measures._op_tables import OPS
from xfleet.results._tables import RUN_TABLES, all_tables
from xfleet.store import _tidy
from xfleet.tables import INTEGER, TEXT, Column, Table

VIEWS = ["files", "modules", "nodes", "ops", "kernels", "steps", "step_ops", "events"]
RETIRED_RESULTS = {"op_times", "overviews", "straggler_verdicts", "stragglers"}


def plane_rows(measures):
    planes = measures.profile.planes
    yield {"name": [plane.name for plane in planes], "events": [len(plane) for plane in planes]}


PLANES = Table(
    name="planes",
    version=1,
    row="A plane of a profile",
    columns=[Column("name", TEXT, "Its name"), Column("events", INTEGER, "How many it has")],
    build=plane_rows,
)


def ops_with_range(measures):
    return ({**ops, "range_ps": ops["max_ps"] - ops["min_ps"]} for ops in OPS.build(measures))


WIDER_OPS = replace(
    OPS,
    version=OPS.version + 1,
    columns=[*OPS.columns, Column("range_ps", INTEGER, "The longest less the shortest")],
    build=ops_with_range,
)


@pytest.fixture
def upgrade():
    """Turns this process into a later release, and with `undo` back again."""
    released = list(PROFILE_TABLES)

    def change(undo=False):
        later = [*(WIDER_OPS if table is OPS else table for table in released), PLANES]
        PROFILE_TABLES[:] = released if undo else later

    yield change
    change(undo=True)


@pytest.fixture
def old_folder(tmp_path, output):
    logs = copy_format_1_inputs(tmp_path / "logs")
    return logs, relocated(FORMAT_1, output, "gs://logs", logs)


def counts(output):
    return [query(output, f"SELECT count(*) FROM {view}")[0][0] for view in VIEWS]


def test_a_new_table_and_a_new_column_are_filled_in_an_old_folder(old_folder, upgrade):
    logs, output = old_folder
    (logs / "slow-host/worker-3.xplane.pb").unlink()
    upgrade()
    assert query(output, "SELECT count(*), count(range_ps) FROM ops") == [(37, 0)]
    assert query(output, "FROM planes") == []

    ran = xfleet("run", logs, "--output", output, "--events")

    assert "1 unchanged" in ran.out  # The record file, which has neither table.
    filled = "SELECT host, bool_and(range_ps IS NOT NULL) FROM ops GROUP BY host"
    assert dict(query(output, filled)) == {
        "worker-1": True,
        "worker-2": True,
        "worker-3": False,
        "host": False,
    }
    assert query(output, "SELECT host FROM planes WHERE events > 0 ORDER BY 1") == [
        ("worker-1",),
        ("worker-2",),
    ]
    assert "an earlier xfleet read 2 of the inputs" in xfleet("sql", output, "FROM ops").err
    assert "3 unchanged" in xfleet("run", logs, "--output", output, "--events").out


def test_old_and_new_shards_are_merged_and_an_older_release_loses_nothing(
    tmp_path, output, upgrade, monkeypatch
):
    def add(name):
        path = put(tmp_path / f"r/{name}.xplane.pb", space(host(event(name))))
        assert xfleet("run", path, "--output", output).status == 0

    add("old")
    upgrade()
    add("new")
    upgrade(undo=True)
    monkeypatch.setattr(_tidy, "_SMALL_COMMITS_ALLOWED", 2)
    add("again")
    upgrade()

    (shard,) = (output / "tables/ops").iterdir()
    assert pq.read_table(shard).num_rows == 3
    assert dict(query(output, "SELECT name, range_ps FROM ops")) == {
        "old": None,
        "new": 0,
        "again": None,
    }
    assert query(output, "SELECT host FROM planes") == [("new",)]


def test_format_1_answers_with_no_rerun_and_no_write(output):
    """The stored folders are what a release wrote. They must never be regenerated."""
    before = contents(shutil.copytree(FORMAT_1, output))
    assert counts(output) == [6, 3, 32, 37, 1, 60, 720, 2881]
    for command in (["stragglers"], ["diff", "slow-host", "slow"], ["modules"], ["runs"]):
        ran = xfleet(command[0], output, *command[1:], "--format=json")
        assert (ran.status, bool(ran.rows), "rests on older rows" in ran.err) == (0, True, True)
    assert xfleet("stragglers", output, "--format=json").rows[0]["cause"] == "load_batch"
    assert contents(output) == before


def test_format_2_opens_whole_and_takes_more_inputs(logs, output):
    before = contents(shutil.copytree(FORMAT_2, output))
    assert counts(output) == [6, 3, 32, 81, 0, 65, 945, 0]
    first = xfleet("explain", output, "--run=pytorch", "--format=json").rows[0]
    assert (first["kind"], "DataLoader" in first["cause"]) == ("host_bound", True)
    assert xfleet("stragglers", output, "--format=json").rows[0]["cause"] == "load_batch"
    assert contents(output) == before

    stored = results(output)
    assert xfleet("run", logs / "nodes", "--output", output).status == 0
    after = results(output)
    assert [name for name in stored if stored[name] != after[name]] == ["files", "nodes"]


@pytest.mark.slow
def test_a_complete_folder_of_format_2_has_every_released_table_and_loses_no_row(logs, output):
    before = contents(shutil.copytree(FORMAT_2_COMPLETE, output))
    stored = {path.name: pq.read_table(path).num_rows for path in (output / "tables").iterdir()}
    assert len(stored) == 29
    for table in all_tables():
        if table not in RUN_TABLES and table.name in stored:
            rows = sum(stored.pop(name) for name in table.stored_names)
            assert query(output, f"SELECT count(*) FROM stored.{table.name}") == [(rows,)], table
    # The rest are results, which are worked out again from those rows.
    assert stored.keys() - {table.name for table in RUN_TABLES} == RETIRED_RESULTS
    for table in ("runs", "step_kinds", "budgets", "scopes", "sources", "buffers", "collectives"):
        assert query(output, f"SELECT count(*) FROM stored.{table}") == [(stored[table],)], table
    for table, columns in [("findings", "run, kind, hosts"), ("runs", "run, hosts, steps, tags")]:
        as_stored = f"SELECT {columns} FROM read_parquet('{output}/tables/{table}/*')"
        assert query(output, f"{as_stored} EXCEPT SELECT {columns} FROM {table}") == []
    culprits = pq.read_table(output / "tables/stragglers")["culprit"].to_pylist()
    assert [row["host"] for row in xfleet("stragglers", output, "--format=json").rows] == culprits
    views = results(output)
    assert contents(output) == before

    assert xfleet("run", logs / "nodes", "--output", output).status == 0
    after = results(output)
    assert [name for name in views if views[name] != after[name]] == ["files", "nodes"]


def test_rows_with_the_gap_after_a_step_give_the_answers_of_new_rows(tmp_path):
    xfleet("run", copy_format_2_inputs(tmp_path / "in"), "--output", new := tmp_path / "new")
    for answers in (
        "SELECT run, step_ms, overall_ms FROM runs",
        "SELECT run, part, activity, cost_ms FROM budgets",
        "SELECT run, id, cost_ms FROM findings",
    ):
        chosen = f"{answers} WHERE run LIKE 'nightly/%' ORDER BY ALL"
        expected = [pytest.approx(row, abs=1e-3) for row in query(new, chosen)]
        assert expected
        assert query(FORMAT_2_COMPLETE, chosen) == expected


def test_rows_with_no_graphs_price_their_stragglers_and_say_what_else_it_takes(tmp_path):
    xfleet("run", copy_format_2_inputs(tmp_path / "in"), "--output", new := tmp_path / "new")
    gains = "SELECT run, kind, gain_ms FROM findings WHERE gain_ms IS NOT NULL AND {} ORDER BY ALL"
    of_stragglers = query(new, gains.format("kind = 'slow_host' AND run LIKE 'nightly/%'"))
    assert of_stragglers
    assert query(FORMAT_2_COMPLETE, gains.format("run LIKE 'nightly/%'")) == [
        (run, kind, pytest.approx(ms, rel=0.05)) for run, kind, ms in of_stragglers
    ]
    ran = xfleet("whatif", FORMAT_2_COMPLETE, "--run=nightly/night1", "--scale=host=0.5")
    assert (ran.status, "run the job again" in ran.err) == (5, True)


def test_format_1_takes_more_inputs_and_keeps_those_that_are_gone(logs, output):
    before = results(shutil.copytree(FORMAT_1, output))
    assert xfleet("run", logs / "nodes", "--output", output).status == 0
    assert query(output, "SELECT count(*), min(occurrences) FROM nodes") == [(32, 3)]
    after = results(output)
    assert [name for name in before if before[name] != after[name]] == ["files", "nodes"]
    assert all(row in after["files"] for row in before["files"])
    assert (output / "FORMAT").read_text() == "2\n"


def test_models_and_replays_of_format_1_stay(logs, output):
    before, files = results(shutil.copytree(FORMAT_1_MODELS, output)), contents(output / "tiny")
    assert [len(before[view]) for view in ("files", "estimates", "replays")] == [3, 2, 1]
    assert xfleet("run", logs / "plugins", "--output", output).status == 0
    after = results(output)
    assert all(before[view] == after[view] for view in ("estimates", "replays", "nodes"))
    assert all(row in after["files"] for row in before["files"])
    assert contents(output / "tiny") == files


@pytest.mark.parametrize("damage", [cut, lambda path: path.unlink()])
def test_a_commit_of_format_1_is_recovered_from_its_shards(old_folder, damage):
    logs, output = old_folder
    before = counts(output)
    shutil.rmtree(logs / "slow-host")
    damage(commit := max((output / "commits").iterdir()))
    if commit.exists():
        assert f"{commit} is cut short" in xfleet("sql", output, "FROM ops").err
    assert xfleet("run", logs, "--output", output).status == 0
    assert counts(output) == before
