"""The real timings of jobs on several devices, against what their sources say of them."""

import gzip
import html
import json
import random
import re
from urllib.parse import parse_qs

import numpy as np
import pytest

from tests.support.commands import put, query, xfleet
from tests.support.jobs import ingest
from tests.support.serving import serving
from tests.support.traces import read_json
from xfleet.fleet import Fleet, results_of
from xfleet.protos.xplane_pb2 import XSpace

HOLDUPS = "('slow_host', 'slow_device', 'slow_group', 'slow_link', 'imbalance')"
CULPRITS = {"slow-worker": ("slow_host", [0]), "long-last-stage": ("slow_group", [6, 7])}


@pytest.fixture(scope="module")
def output(shared, tmp_path_factory):
    output = tmp_path_factory.mktemp("fleets")
    inputs = [shared / "fleets" / run for run in (*CULPRITS, "jax-fsdp-a100")]
    inputs += [shared / "kineto/dlrm-8rank"]
    inputs += [shared.parent / "cases/fleet" / run for run in ("checkpoints", "imbalance")]
    assert xfleet("run", *inputs, "--output", output, "--trace_format=none").status == 0
    return output


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "fleets/jax-fsdp-a100/expected.json").read_text())


def holdups(output, run):
    return query(
        output,
        f"SELECT kind, hosts, confidence FROM findings WHERE run = '{run}' AND kind IN {HOLDUPS}",
    )


def test_the_page_opens_each_finding_where_it_shows(output):
    with serving(output) as server:
        page = server.ask("/?run=slow-worker&run=jax-fsdp-a100&run=dlrm-8rank").body.decode()
    cards = re.findall(r'class="card (\w+)" id.*?href="#timeline\?(.*?)"', page, re.DOTALL)
    links = [(kind, parse_qs(html.unescape(link))) for kind, link in cards]
    (idle,) = (q for kind, q in links if (kind, q["run"]) == ("host_bound", ["slow-worker"]))
    assert idle["host"][0] in ("rank-052", "rank-056", "rank-060")
    assert "over twice as much is on rank-056, rank-060 and rank-052" in page
    # Its first step waits for seconds, in which no op can be seen.
    fsdp = [q for kind, q in links if kind == "op" and q["run"] == ["jax-fsdp-a100"]]
    assert fsdp and all(q["step"] != ["0"] for q in fsdp)


def test_the_grid_of_workers_does_not_blame_a_late_profiler(output):
    (overview,) = results_of(Fleet(output)).overviews(["jax-fsdp-a100"]).values()
    assert max(worker.cells[0] for worker in overview.workers) < 131


@pytest.mark.parametrize(
    ("run", "slowdown", "gain_ms"),
    [("slow-worker", 1.973, 23_170), ("long-last-stage", 1.179, 400)],
)
def test_the_pipelines_of_the_paper(output, run, slowdown, gain_ms):
    kind, ranks = CULPRITS[run]
    assert holdups(output, run) == [(kind, [f"rank-{rank:03}" for rank in ranks], "firm")]
    assert query(
        output,
        f"""SELECT overall_ms / balanced_ms, cost_ms FROM runs JOIN findings USING (run)
            WHERE run = '{run}' AND kind = '{kind}'""",
    ) == [(pytest.approx(slowdown, rel=0.05), pytest.approx(gain_ms, rel=0.1))]


@pytest.mark.slow
@pytest.mark.parametrize("steps", [3, None])
@pytest.mark.parametrize("run", CULPRITS)
def test_with_other_names_and_clocks_and_fewer_steps(shared, tmp_path, run, steps):
    paths, chance = sorted((shared / "fleets" / run).glob("*.gz")), random.Random(steps)
    names = chance.sample("abcdefghijklmnop", len(paths))
    ahead_ms = {name: chance.randint(-100, 100) for name in names}
    for path, name in zip(paths, names, strict=True):
        space = XSpace.FromString(gzip.decompress(path.read_bytes()))
        lines = [line for plane in space.planes for line in plane.lines]
        markers = next(line for line in lines if line.name == b"python").events
        last = markers[(steps or 0) - 1]
        end_ps = last.offset_ps + last.duration_ps
        for line in lines:
            line.timestamp_ns += (100 + ahead_ms[name]) * 10**6
            del line.events[sum(event.offset_ps < end_ps for event in line.events) :]
        put(tmp_path / f"run/{name}.xplane.pb", space.SerializeToString())

    output, (kind, ranks) = ingest(tmp_path), CULPRITS[run]

    confidence = "tentative" if steps else "firm"
    assert holdups(output, "run") == [(kind, sorted(names[rank] for rank in ranks), confidence)]
    assert query(output, "SELECT steps FROM runs") == [(steps or len(markers),)]
    assert dict(query(output, "SELECT host, clock_offset_ps / 1e9 FROM devices")) == pytest.approx(
        {name: ms - ahead_ms[min(names)] for name, ms in ahead_ms.items()}, abs=1
    )


def test_with_files_missing_those_that_only_wait_are_not_blamed_nor_is_all_well(shared, tmp_path):
    ranks = {"slow-worker": range(4, 64, 4), "long-last-stage": (0, 1, 6, 7)}
    for run, some in ranks.items():
        for name in (f"{run}/rank-{rank:03}.xplane.pb.gz" for rank in some):
            put(tmp_path / name, (shared / "fleets" / name).read_bytes())
    ran = xfleet("stragglers", ingest(tmp_path), "--format=json")
    assert [row for row in ran.rows if row["run"] == "slow-worker"] == []
    assert ("may only be waiting" in ran.err, "No host holds up" in ran.err) == (True, False)


def test_the_collectives_of_the_a100s(output, expected):
    rows = xfleet("sql", output, "FROM collectives WHERE run ^@ 'jax'", "--format=json").rows
    assert sorted(row["name"] for row in rows) == sorted(expected["collectives"])
    for row in rows:
        theirs = expected["collectives"][row["name"]]
        assert (row["kind"], row["bytes"]) == (theirs["kind"], theirs["message_bytes"])
        assert (row["group_size"], row["executions"]) == (4, 20)
        # Theirs leave out the first execution.
        rate = theirs["median_bus_gb_per_s_without_waiting"]
        assert row["bus_bytes_per_second"] / 1e9 == pytest.approx(rate, rel=0.1, abs=0.01)
    for part in ("wait", "transfer", "exposed"):
        total_ms = sum(row[f"{part}_ps"] for row in rows) / 1e9
        assert total_ms == pytest.approx(np.sum(expected[f"{part}_ms"]), rel=0.01)
    assert max(rows, key=lambda row: row["wait_ps"])["last_host"] == "proc-0"


def test_their_clocks_are_aligned_also_in_a_merged_trace(output, expected, tmp_path):
    offsets = query(
        output, "SELECT clock_offset_ps / 1e9 FROM devices WHERE run ^@ 'jax' ORDER BY host"
    )
    assert [ms for (ms,) in offsets] == pytest.approx(
        expected["clock_ahead_of_proc_0_ms"], abs=0.01
    )

    chosen = ["--hosts", "proc-2", "proc-3", "--steps=4", "--to", tmp_path / "m.json.gz"]
    assert xfleet("merge", output, "--run=jax", *chosen).status == 0
    events = read_json((tmp_path / "m.json.gz").read_bytes()).events
    one, other = (
        e.start + e.duration for e in events if e.args.get("hlo_op") == "reduce-scatter.134"
    )
    assert abs(one - other) < 0.1e9


@pytest.mark.parametrize(("run", "host"), [("jax-fsdp-a100", "proc-0"), ("dlrm-8rank", "rank-7")])
def test_a_late_profiler_is_a_doubt_and_no_straggler(output, run, host):
    found = xfleet("explain", output, "--run", run, "--format=json").rows
    assert [(f["kind"], f["reason"], f["hosts"]) for f in found if f["hosts"]] == [
        ("doubt", "late_start", [host])
    ]
    assert xfleet("stragglers", output, "--run", run, "--format=json").rows == []


def test_the_wait_for_it_is_in_no_share(output):
    findings = xfleet("explain", output, "--run=jax", "--format=json").rows
    first = max(findings, key=lambda finding: finding["cost_ms"] or 0)
    assert (first["kind"], "self_attention" in first["scope"]) == ("op", True)
    assert (first["cost_ms"], first["share"]) == pytest.approx((63.3, 0.46), rel=0.02)
    used = query(output, "SELECT flop_utilization FROM runs WHERE run ^@ 'jax'")
    assert used == [(pytest.approx(0.216, abs=0.002),)]


def test_stalls_and_uneven_work(output):
    (row,) = xfleet("stragglers", output, "--run=checkpoints", "--format=json").rows
    assert (row["host"], row["kind"], row["cause"]) == ("w0", "outlier_step", "save_checkpoint")
    assert xfleet("stragglers", output, "--run=checkpoints", "--fail_over=60").status == 4
    ran = xfleet("stragglers", output, "--run=imbalance", "--format=json")
    assert (ran.rows, "`sort.7` takes" in ran.err) == ([], True)
    assert holdups(output, "imbalance") == [("imbalance", [], "firm")]


def test_one_stretched_chip_of_a_tpu(shared, tmp_path):
    original = (shared / "profiles/tpu-jax-inference/tpu-host.xplane.pb").read_bytes()
    space = XSpace.FromString(original)
    (chip,) = (plane for plane in space.planes if plane.name == b"/device:TPU:2")
    for event in (event for line in chip.lines for event in line.events):
        event.offset_ps, event.duration_ps = event.offset_ps * 3 // 2, event.duration_ps * 3 // 2
    put(tmp_path / "stretched/tpu.xplane.pb", space.SerializeToString())
    put(tmp_path / "original/tpu.xplane.pb", original)
    ran = xfleet("stragglers", ingest(tmp_path), "--format=json")
    assert [(row["run"], row["kind"], row["device"]) for row in ran.rows] == [
        ("stretched", "slow_device", "/device:TPU:2")
    ]
    assert "all its ops take 1.50 times as long" in ran.err
