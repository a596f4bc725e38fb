"""`Fleet`, and the stage by run."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import SAMPLES, put, query, xfleet
from tests.support.spaces import MS, event, host, line, plane, space
from xfleet.fleet import Fleet, explain_run, find_stragglers, find_trend
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder, RunEntry


@pytest.mark.slow
def test_many_threads_share_one(sample_output):
    fleet = Fleet(sample_output)

    def ask(number):
        if number % 40 == 0:
            return fleet.refresh() is False and find_stragglers(fleet).rows[0].host == "worker-3"
        rows = fleet.sql("SELECT count(*) + $n AS n FROM steps, runs", {"n": number})
        return rows["n"][0].as_py() == 320 + number

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(ask, range(200)))


def test_it_answers_from_one_moment_until_it_is_refreshed(tmp_path):
    xfleet("run", SAMPLES / "plugins/profile/baseline", "--output", tmp_path)
    fleet = Fleet(tmp_path)
    fleet.sql("CREATE TABLE mine AS SELECT 1")
    xfleet("run", SAMPLES, "--output", tmp_path)
    assert len(fleet.sql("FROM steps, mine")) == 80
    assert (fleet.refresh(), fleet.refresh()) == (True, False)
    assert len(fleet.sql("FROM steps, mine")) == 160


def test_the_time_between_steps_counts(tmp_path):
    starts = [0, 10, 20, 30, 100]
    steps = [event(str(n), at * MS, 4 * MS, step_num=n) for n, at in enumerate(starts)]
    ops = [event("dot", at * MS, MS, hlo_module="jit_step") for at in starts]
    chips = [
        plane(f"/device:TPU:{n}", line(*steps, name="Steps"), line(*ops, id=2, name="XLA Ops"))
        for n in range(2)
    ]
    for name in "abc":
        put(tmp_path / f"team/night/{name}.xplane.pb", space(*chips))
    put(tmp_path / "no-steps/a.xplane.pb", space(host(event("op"))))
    xfleet("run", tmp_path, "--output", tmp_path / "out")

    rows = {row["run"]: row for row in xfleet("runs", tmp_path / "out", "--format=json").rows}

    expected = {"job": "team/jit_step", "hosts": 3, "devices": 6, "steps": 5, "tags": {}}
    expected |= {"step_ms": 10, "overall_ms": (10 + 10 + 10 + 70 + 4 + 6) / 5, "balanced_ms": None}
    assert expected.items() <= rows["team/night"].items()
    assert (rows["no-steps"]["steps"], rows["no-steps"]["step_ms"]) == (0, None)


def test_only_what_changed_is_summarised_and_indexed_again(tmp_path):
    logs, output = shutil.copytree(SAMPLES, tmp_path / "logs"), tmp_path / "out"

    def state():
        runs = Catalog(Folder.at(Storage(), output)).current(RunEntry).values()
        files = [*output.glob("indexes/*/*"), *output.glob("nodes/*")]
        return {run.run: run.sequence for run in runs} | {f.name: f.stat().st_ino for f in files}

    def changes():
        before = state()
        xfleet("run", logs, "--output", output)
        return sorted(name for name, value in state().items() if before.get(name) != value)

    xfleet("run", logs, "--output", output)
    assert changes() == []
    put(logs / "plugins/profile/baseline/more.xplane.pb", space(host(event("op"))))
    assert changes() == ["baseline", "files.avro", "modules.avro"]
    assert query(output, "SELECT hosts FROM runs ORDER BY run") == [(5,), (4,)]
    put(logs / "node_defs", min((logs / "nodes").iterdir()).read_bytes())
    assert changes() == ["files.avro", "modules.avro", "node_defs_distinct", "nodes.avro"]


def test_a_question_about_one_run_opens_no_shard_of_another(tmp_path):
    xfleet("run", SAMPLES / "plugins/profile/baseline", "--output", tmp_path)
    others = list(tmp_path.glob("tables/*/*"))
    xfleet("run", SAMPLES / "plugins/profile/slow-host", "--output", tmp_path)
    for shard in others:
        shard.unlink()
    assert xfleet("stragglers", tmp_path, "--run=slow-host", "--format=json").rows


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("sl", "slow-host: worker-3 is"),
        ("latest", "No host holds up baseline"),
        ("x", "there is no run x"),
    ],
)
def test_a_run_by_its_start_or_as_the_latest(sample_output, typed, said):
    assert said in xfleet("stragglers", sample_output, "--run", typed).err


def test_the_functions_return_what_the_commands_print(sample_output):
    explanation = explain_run(fleet := Fleet(sample_output), "slow")
    printed = xfleet("explain", sample_output, "--run=slow", "--format=json").rows
    assert [(f.id, f.text, f.gain_ms, f.evidence) for f in explanation.findings] == [
        (row["id"], row["text"], row["gain_ms"], json.loads(row["evidence"])) for row in printed
    ]
    ((overall_ms,),) = query(sample_output, "SELECT overall_ms FROM runs WHERE run = 'slow-host'")
    assert sum(part.cost_ms for part in explanation.budget) == pytest.approx(overall_ms)

    (finding,) = (finding for finding in explanation.findings if finding.kind == "slow_host")
    (straggler,) = find_stragglers(fleet).rows
    assert ([straggler.host], straggler.gain_ms) == (finding.hosts, round(finding.gain_ms, 3))

    printed = xfleet("trend", sample_output, "--format=json").rows
    trend = [(row.run, row.step_ms) for row in find_trend(fleet).rows]
    assert trend == [(row["run"], row["step_ms"]) for row in printed]


def test_sums_are_numbers_and_no_decimals(sample_output):
    sums = "SELECT sum(self_ps) AS whole, sum(occurrences * 0.5) AS half FROM ops"
    assert list(map(str, Fleet(sample_output).sql(sums).schema.types)) == ["int64", "double"]


def test_a_list_with_no_rows_says_why(sample_output):
    ran = xfleet("explain", sample_output, "--run=slow-host", "--by=scope")
    assert (ran.out, ran.err) == ("", "The profiles give no scope for any op.\n")
