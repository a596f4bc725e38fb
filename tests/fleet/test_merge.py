import gzip
import shutil

import pytest

from tests.support.captures import NOON, jax_capture
from tests.support.commands import SAMPLE_PROFILE, SAMPLES, put, query, xfleet
from tests.support.jobs import ingest, write_steps
from tests.support.traces import read_json, read_perfetto, read_proto


def test_by_default_the_slowest_and_a_median_host_on_the_wall_clock(faults, tmp_path):
    xfleet("merge", faults, "--run=compute", "--to", tmp_path / "merged.json.gz")

    trace = read_json((tmp_path / "merged.json.gz").read_bytes())
    slowest, median = trace.processes.values()
    assert slowest == "worker-2 /host:CPU" != median
    zero = int(trace.metadata["wall_clock_ns"])
    for pid, name in trace.processes.items():
        starts = [zero + e.start // 1000 for e in trace.events if (e.pid, e.name) == (pid, "train")]
        where = f"run = 'compute' AND host = '{name.split()[0]}' AND name = 'train'"
        assert [(start,) for start in starts] == query(
            faults, f"SELECT wall_clock_ns FROM events WHERE {where} ORDER BY 1"
        )


@pytest.mark.parametrize(
    ("name", "read"),
    [("m.pb", read_proto), ("m.json", lambda text: read_json(gzip.compress(text)))],
)
def test_chosen_hosts_and_steps(faults, tmp_path, name, read):
    chosen = ["--hosts", "worker-0,worker-1", "worker-3", "--steps", "103:104,110"]
    assert xfleet("merge", faults, "--run=healthy", "--to", tmp_path / name, *chosen).status == 0
    steps = [
        (e.pid, e.args["step_num"])
        for e in read((tmp_path / name).read_bytes()).events
        if e.name == "train"
    ]
    assert steps == [(pid, step) for pid in (1, 2, 3) for step in ("103", "104", "110")]


@pytest.mark.parametrize(
    ("flag", "message"), [("--hosts=x", "no host x"), ("--steps=5", "no events")]
)
def test_a_choice_that_matches_nothing(faults, tmp_path, flag, message):
    ran = xfleet("merge", faults, "--run=healthy", "--to", tmp_path / "m.json", flag)
    assert (ran.status, list(tmp_path.iterdir())) == (1, [])
    assert message in ran.err


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--trace_format=proto"],
        ["--trace_format=perfetto"],
        ["--trim=split", "--max_events=300"],
    ],
)
def test_the_stored_traces_stand_in_for_profiles_that_are_gone(tmp_path, flags):
    def merged():
        to = tmp_path / "m.pftrace.gz"
        said = xfleet("merge", output, "--run=run", "--steps=105:107", "--to", to).err
        trace = read_perfetto(to.read_bytes())
        return said, sorted(
            (
                trace.processes[e.pid],
                e.tid,
                e.name,
                e.start,
                e.duration,
                {*map(str, e.args.values())},
            )
            for e in trace.events
            if e.tid != "XLA Modules"  # Those lose the id of their program.
        )

    logs, output = (
        shutil.copytree(SAMPLES / "plugins/profile/slow-host", tmp_path / "run"),
        tmp_path / "out",
    )
    xfleet("run", logs, "--output", output, "--no_report", *flags)
    said, from_profiles = merged()
    assert "stored trace" not in said and len(from_profiles) > 200

    for path in logs.iterdir():
        path.unlink()
    put(logs / "worker-3.xplane.pb", SAMPLE_PROFILE.read_bytes())  # Another capture.
    said, from_traces = merged()
    assert from_traces == from_profiles
    assert said.count("its stored trace, which has all its events") == 2

    trace = min(output.glob("traces/run/worker-3*"))
    trace.write_bytes(trace.read_bytes()[:-99])
    assert f"{trace} is damaged" in xfleet("merge", output, "--run=run", "--to", tmp_path / "m").err
    trace.unlink()
    assert "no trace of it" in xfleet("merge", output, "--run=run", "--to", tmp_path / "m").err


def test_steps_of_another_kind(tmp_path):
    write_steps(
        tmp_path / "run", [("train", {"dot": 5}), ("train", {"dot": 5}), ("eval", {"top": 3})] * 2
    )
    chosen = "--run=run", "--steps=1", "--step_name=eval", "--trace_format=perfetto"
    assert xfleet("merge", ingest(tmp_path), *chosen, "--to", tmp_path / "m").status == 0
    events = read_perfetto((tmp_path / "m").read_bytes()).events
    assert [(each.name, each.start) for each in events if each.tid == "Steps"] == [("eval 1", 23e6)]


def test_a_flag_joins_the_folders_of_hosts_whose_clocks_disagree(tmp_path):
    folders = {"12_00_58": "a", "12_01_01": "bc", "12_01_02": "a", "12_09_00": "d"}
    for skew, (time, hosts) in enumerate(folders.items()):
        for host in hosts:
            path = tmp_path / f"plugins/profile/2026_01_05_{time}/{host}.xplane.pb"
            put(path, jax_capture(NOON + skew, hosts=1)[0])
    output = tmp_path / "out"
    runs = "SELECT run[12:], string_agg(host, '' ORDER BY host) FROM files GROUP BY run"

    xfleet("run", tmp_path, "--output", output)
    assert dict(query(output, runs)) == folders

    xfleet("run", tmp_path, "--output", output, "--merge_runs_within=5")
    assert dict(query(output, runs)) == {"12_00_58": "abc", "12_01_02": "a", "12_09_00": "d"}
    assert len(list(output.rglob("*.trace.json.gz"))) == 5
