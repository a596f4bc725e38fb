"""A run is the hosts that recorded together."""

import gzip
import itertools
import json
import shutil
import subprocess

import pytest

from tests.support.captures import (
    DAY,
    NOON,
    commits_of_runs,
    jax_capture,
    job,
    pytorch_capture,
    read,
    save,
    verdicts,
)
from tests.support.commands import ROOT, SAMPLES, put, query, xfleet
from tests.support.spaces import event, host, space
from xfleet.protos.xplane_pb2 import XSpace
from xfleet.readers import read_header, read_profile
from xfleet.storage import Storage

pytestmark = pytest.mark.slow

AT = "2026_01_05_12_00_{:02}".format
SLOW_HOST = sorted((SAMPLES / "plugins/profile/slow-host").iterdir())


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_real_capture_in_three_folders_is_one_run(logs, output, one_by_one):
    for path, second in zip(SLOW_HOST, (58, 58, 59, 57), strict=True):
        put(logs / "plugins/profile" / AT(second) / path.name, path.read_bytes())
        if one_by_one:
            read(logs, output)
    read(logs, output)
    assert verdicts(output) == {AT(58 if one_by_one else 57): (4, "worker-3")}


def test_each_host_has_a_log_folder_and_a_time_zone_of_its_own(logs, output):
    folders = [AT(58), AT(58), AT(59), "2026_01_05_20_00_58"]
    for index, (data, folder) in enumerate(zip(jax_capture(NOON, late=3), folders, strict=True)):
        put(logs / f"{index}/plugins/profile/{folder}/w{index}.xplane.pb", data)
    assert xfleet("run", *logs.iterdir(), "--output", output).status == 0
    assert verdicts(output) == {AT(58): (4, "w3")}


@pytest.mark.parametrize(
    "other",
    [
        {"began": NOON + 1},
        {"began": NOON, "ops": {"convolution.1": 4000, "reduce.2": 2000}},
        {"began": NOON, "ops": {"dot.1": 8000, "fusion.2": 2000}},
        {"began": NOON, "ops": {"dot.1": 4300, "fusion.2": 2000}},
    ],
    ids=["later", "other ops", "another pace", "nearly the same pace"],
)
def test_the_jobs_of_a_sweep_stay_apart(logs, output, other):
    save(logs / AT(58), jax_capture(NOON, hosts=2, steps=20), "a{}.xplane.pb")
    save(logs / AT(59), jax_capture(hosts=2, steps=20, **other), "b{}.xplane.pb")
    read(logs, output)
    assert verdicts(output) == {AT(58): (2,), AT(59): (2,)}


def test_two_whole_jobs_with_one_program_stay_apart(logs, output):
    """As in a sweep of the learning rate. Their module says that each has four devices."""
    for second, stem in [(58, "a"), (59, "b")]:
        save(logs / AT(second), [path.read_bytes() for path in SLOW_HOST], stem + "{}.xplane.pb")
    read(logs, output)
    assert verdicts(output) == {AT(58): (4, "a3"), AT(59): (4, "b3")}


def hosts_of_runs(logs, *batches):
    """Names some files a batch at a time, as successive jobs would."""
    output = logs.parent / "out"
    for batch in batches:
        for name, data in batch.items():
            put(logs / f"{name}.xplane.pb", data)
        read(logs, output)
    hosts = "SELECT string_agg(host, ' ' ORDER BY host) FROM files GROUP BY run ORDER BY 1"
    return [each for (each,) in query(output, hosts)]


def sweep(**jobs):
    return {f"{stem}{n}": data for stem, files in jobs.items() for n, data in enumerate(files)}


@pytest.mark.parametrize("dot_us", [4300, 8000])
def test_a_sweep_whose_jobs_land_in_the_very_same_folder(logs, output, dot_us):
    slower = jax_capture(NOON, 3, ops={"dot.1": dot_us, "fusion.2": 2000}, steps=80)
    files = sweep(a=jax_capture(NOON, 3, steps=80, seed=1), b=slower)
    assert hosts_of_runs(logs, files) == ["a0 a1 a2", "b0 b1 b2"]
    assert verdicts(output) == {"logs": (3,), "logs~2": (3,)}


def test_a_sweep_is_mixed_over_two_folders_and_several_jobs(logs):
    def at(dot_us):
        return jax_capture(NOON, 3, ops={"dot.1": dot_us, "fusion.2": 2000}, steps=20)

    files = sweep(a=at(4000), b=at(6000), c=at(9000))
    placed = [
        {f"{AT(second)}/{name}": files[name] for name in names.split()}
        for second, names in [(58, "a0 b0"), (58, "b1 c0"), (59, "a1 a2 b2 c1 c2")]
    ]
    assert hosts_of_runs(logs, *placed) == ["a0 a1 a2", "b0 b1 b2", "c0 c1 c2"]


def test_two_real_jobs_with_one_program_in_the_very_same_folder(logs, output):
    def at(path, seconds):
        """A host's recording, with its clock moved."""
        space = XSpace.FromString(path.read_bytes())
        (clock,) = (each for each in space.planes if each.name == b"Task Environment")
        for stat in clock.stats:
            stat.uint64_value += int(seconds * 1e9)
        return space.SerializeToString()

    files = sweep(a=[at(path, 0) for path in SLOW_HOST], b=[at(path, 0.3) for path in SLOW_HOST])
    assert hosts_of_runs(logs, files) == ["a0 a1 a2 a3", "b0 b1 b2 b3"]
    assert verdicts(output) == {"logs": (4, "a3"), "logs~2": (4, "b3")}


@pytest.mark.parametrize(("skew", "one_by_one"), [(0.1, False), (5, False), (5, True)])
def test_the_hosts_of_one_job_stay_together_though_their_headers_differ(logs, skew, one_by_one):
    """Two stopped early, and two have a clock that is off."""
    short, long = (jax_capture(NOON, 6, steps=steps) for steps in (12, 40))
    first, then = (
        sweep(a=short[:2], b=long[2:4]),
        sweep(c=jax_capture(NOON + skew, 6, steps=40)[4:]),
    )
    batches = [first, then] if one_by_one else [first | then]
    assert hosts_of_runs(logs, *batches) == ["a0 a1 b0 b1 c0 c1"]


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("later", [DAY, 300, 5])
def test_a_folder_that_new_pods_reuse(logs, output, one_by_one, later):
    save(logs, jax_capture(NOON, late=1), "pod-x{}.xplane.pb")
    if one_by_one:
        read(logs, output)
    save(logs, map(gzip.compress, jax_capture(NOON + later)), "pod-a{}.xplane.pb.gz")
    read(logs, output)
    assert verdicts(output) == {"logs": (4, "pod-x1"), "logs~2": (4,)}


@pytest.mark.parametrize(("skew", "hosts"), [(-599, [4]), (599, [4]), (601, [1, 3])])
def test_one_host_whose_clock_is_off(logs, output, skew, hosts):
    save(logs, [*jax_capture(NOON)[:3], jax_capture(NOON + skew)[3]], "w{}.xplane.pb")
    read(logs, output)
    assert sorted(about[0] for about in verdicts(output).values()) == hosts


def test_the_pods_of_a_restart_arrive_one_by_one(logs, output):
    save(logs, jax_capture(NOON, late=1), "a{}.xplane.pb")
    read(logs, output)
    for index, data in enumerate(jax_capture(NOON + 300, late=2)):
        put(logs / f"b{index}.xplane.pb", data)
        read(logs, output)
    assert verdicts(output) == {"logs": (4, "a1"), "logs~2": (4, "b2")}


@pytest.mark.parametrize("order", [[[0, 1]], [[0], [1]], [[1], [0]]])
def test_of_two_captures_in_a_folder_called_latest_the_newer_is_latest(logs, output, order):
    for nights in order:
        for night in nights:
            files = pytorch_capture(NOON + night * DAY, late=night)
            save(logs / "latest", files, f"{night}-{{}}.json")
        read(logs, output)
    assert verdicts(output) == {
        "latest~2026_01_05_12_00_00": (4, "rank-0"),
        "latest": (4, "rank-1"),
    }


def test_two_scripts_with_no_rank_that_were_started_together(logs, output):
    for name, about in [("a", {}), ("b", {"ops": {"aten::conv2d": 30_000}})]:
        (data,) = pytorch_capture(NOON, 1, ranked=False, pid=ord(name), **about)
        put(logs / f"{name}.json", data.replace(b"ncclDevKernel_AllReduce", name.encode()))
    read(logs, output)
    assert verdicts(output) == {"logs": (1,), "logs~2": (1,)}


def test_a_merged_trace_that_comes_first_leaves_the_ranks_their_names(pytorch_cases, logs, output):
    case = pytorch_cases / "layout/merged-beside-ranks"
    for glob in ("merged*", "*-TP-*"):
        for path in case.glob(glob):
            put(logs / path.name, path.read_bytes())
        assert job(logs, output, "--no_report").status == 3
    hosts = query(output, "SELECT list(host ORDER BY host) FROM files WHERE status = 'ok'")
    assert hosts == [([f"rank-{rank}" for rank in range(4)],)]


@pytest.mark.parametrize("later", [0, 60, DAY])
def test_new_contents_get_their_own_rank_and_the_old_capture_stays(logs, output, later):
    save(logs, pytorch_capture(NOON, late=1), "w{}.json")
    read(logs, output, "--tag=commit=a")
    trace = (output / "traces/logs/rank-1.trace.json.gz").read_bytes()
    save(logs, pytorch_capture(NOON + later, late=3, seed=1)[::-1], "w{}.json")

    ran = read(logs, output, "--tag=commit=b")

    old = "logs~2026_01_05_12_00_00"
    assert verdicts(output) == {"logs": (4, "rank-3")} | ({old: (4, "rank-1")} if later else {})
    assert commits_of_runs(output) == {"logs": "b"} | ({old: "a"} if later else {})
    if later:
        assert f"Renamed: the run logs is now {old}" in ran.out
        assert (output / f"traces/{old}/rank-1.trace.json.gz").read_bytes() == trace
    assert "4 unchanged" in read(logs, output).out


@pytest.mark.parametrize("read_between", [False, True])
def test_a_gzip_beside_its_original_counts_once(logs, output, read_between):
    save(logs / "jax", jax_capture(NOON, late=2), "w{}.xplane.pb")
    save(logs / "torch", pytorch_capture(NOON, late=1), "w{}.json")
    put(logs / "node_defs_1", min((SAMPLES / "nodes").iterdir()).read_bytes())
    if read_between:
        read(logs, output)
    subprocess.run(["gzip", "-rk", logs], check=True)
    shutil.copy(logs / "torch/w0.json", logs / "torch/backup.json")
    shutil.copy(logs / "jax/w0.xplane.pb", logs / "jax/w0.xplane (1).pb")
    for _ in range(2):
        assert "Counted once: 11 files" in read(logs, output).out
        assert verdicts(output) == {"jax": (4, "w2"), "torch": (4, "rank-1")}
        assert query(output, "SELECT DISTINCT occurrences FROM nodes") == [(1,)]


def test_a_job_in_a_copy_of_the_logs_and_the_output(tmp_path):
    save(tmp_path / "a/logs/jax", jax_capture(NOON, late=2), "w{}.xplane.pb")
    save(tmp_path / "a/logs", pytorch_capture(NOON, late=1), "w{}.json")
    read(tmp_path / "a/logs", tmp_path / "a/out", "--tag=commit=a")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.copytree(copy / "logs/jax", copy / "logs/again")

    assert "8 unchanged" in read(copy / "logs", copy / "out", "--tag=commit=b").out

    assert verdicts(copy / "out") == {"jax": (4, "w2"), "logs": (4, "rank-1"), "again": (4, "w2")}
    assert commits_of_runs(copy / "out") == {"jax": "a", "logs": "a", "again": "b"}
    shutil.rmtree(copy / "logs")
    dropped = xfleet("forget", copy / "out", "--missing", "--format=json").rows
    assert [row["run"] for row in dropped] == ["again"]  # The others are still in `a`.


@pytest.mark.parametrize("name", ["latest", "current"])
@pytest.mark.parametrize("read_between", [False, True])
def test_a_folder_is_moved_aside_for_a_new_capture(logs, output, name, read_between):
    save(logs / name, jax_capture(NOON, late=1), "w{}.xplane.pb")
    read(logs, output, "--tag=commit=a")
    (logs / name).rename(logs / "monday")
    said = read(logs, output).out if read_between else ""
    save(logs / name, jax_capture(NOON + DAY, late=2), "w{}.xplane.pb")

    said += read(logs, output, "--tag=commit=b").out

    assert f"from {logs / name} to {logs / 'monday'}" in said
    assert f"Renamed: the run {name} is now monday" in said
    assert verdicts(output) == {"monday": (4, "w1"), name: (4, "w2")}
    assert commits_of_runs(output) == {"monday": "a", name: "b"}
    assert xfleet("stragglers", output, "--run=latest", "--format=json").rows[0]["host"] == "w2"


def test_previous_and_latest_night_after_night(logs, output):
    for night in range(4):
        shutil.rmtree(logs / "previous", ignore_errors=True)
        if night:
            (logs / "latest").rename(logs / "previous")
        save(logs / "latest", jax_capture(NOON + night * DAY, late=night), "w{}.xplane.pb")
        read(logs, output)
    assert verdicts(output) == {
        "previous~2026_01_05_12_00_00": (4, "w0"),
        "previous~2026_01_06_12_00_00": (4, "w1"),
        "previous": (4, "w2"),
        "latest": (4, "w3"),
    }


def test_latest_is_the_newest_in_a_folder_of_that_name_even_with_no_clock(logs, output):
    for name in ("monday", None):
        put(logs / "latest/h.xplane.pb", space(host(event(name or "new"))))
        read(logs, output)
        if name:
            (logs / "latest").rename(logs / name)
    assert dict(query(output, "SELECT run, name FROM ops")) == {"monday": "monday", "latest": "new"}


@pytest.mark.parametrize("order", [None, "0a 1b 2a 3b 0b 1a 2b 3a", "0a 1b 1a 0b 2b 3b 2a 3a"])
def test_replicas_that_share_ranks_are_told_apart_by_their_collectives(logs, output, order):
    """Their names say nothing, and they began within a millisecond."""
    replicas = {"a": pytorch_capture(NOON), "b": pytorch_capture(NOON + 0.001, late=1, seed=1)}
    names = iter("pqrstuvw")
    for rank, replica in (order or "0b 0a 1a 1b 2b 2a 3a 3b").split():
        put(logs / f"{next(names)}.json", replicas[replica][int(rank)])
        if order:
            read(logs, output)
    read(logs, output)
    assert sorted(verdicts(output).values()) == [(4,), (4, "rank-1")]
    assert query(output, "SELECT count(*) FROM files, unnest(traces)") == [(8,)]
    assert "8 unchanged" in read(logs, output).out


def test_traces_with_no_rank(logs, output):
    """Of one process in turn, and of two processes that meet although one began late."""
    for name, later in [("train", 0), ("validate", 0.5)]:
        save(logs / "one", pytorch_capture(NOON + later, 1, ranked=False), name + ".json")
    early, late = pytorch_capture(NOON, 2, ops={"aten::mm": 10**6}, ranked=False)
    document = json.loads(late)
    events = document["traceEvents"]
    document["traceEvents"] = [each for each in events if each["ts"] > events[0]["ts"] + 3e6]
    save(logs / "two", [early, json.dumps(document).encode()], "{}.json")
    read(logs, output)
    assert {run: about[0] for run, about in verdicts(output).items()} == {
        "one": 1,
        "one~2": 1,
        "two": 2,
    }


def test_unrelated_jobs_are_not_compared_but_a_regression_is(logs, output):
    other = {"aten::conv2d": 300_000, "aten::relu": 100_000}
    nights = {"a": {}, "b": {"ops": other}, "c": {"ops": {"aten::mm": 8000, "aten::gelu": 2000}}}
    for night, (name, about) in enumerate(nights.items()):
        save(logs / name, pytorch_capture(NOON + night * DAY, 1, **about), "{}.json")

    ran = job(logs, output)

    assert dict(query(output, "SELECT run, job FROM runs")) == {"a": "a", "b": "b", "c": "a"}
    assert (ran.out.count("slower"), "in c against 6." in ran.out) == (1, True)
    assert "b is not compared with a" in job(logs / "b", output).out
    assert "in b against" in job(logs, output, "--tag=job=all").out


def test_only_real_runs_of_one_model_are_one_job(shared, output):
    xfleet("run", shared / "pytorch", shared / "fixes", "--output", output, "--no_report")
    jobs = (
        "SELECT list(run ORDER BY run) FROM runs WHERE steps > 0 GROUP BY job HAVING count(*) > 1"
    )
    assert sorted(runs for (runs,) in query(output, jobs)) == [
        ["bert-small-h100", "bert-small-mi300x"],
        ["jax-input-partly-hidden/after", "jax-input-partly-hidden/before"],
        ["jax-sync-removed/after", "jax-sync-removed/before"],
        ["resnet50-workers-0", "resnet50-workers-4"],
        ["torch-all-reduce-partly-hidden/after", "torch-all-reduce-partly-hidden/before"],
        ["torch-two-late-ranks/after", "torch-two-late-ranks/before"],
    ]


@pytest.mark.parametrize(
    ("case", "status", "runs"),
    [
        ("layout/train-and-validation-files", 0, [(1, 4.6), (1, 14.6)]),
        ("layout/replicas-share-ranks", 0, [(4, 6.6), (4, 9.1, "rank-1")]),
        ("layout/merged-beside-ranks", 3, [(4, 22.3, "rank-1")]),
        ("layout/rank-stated-last", 0, [(4, 22.8, "rank-3")]),
        ("devices/ascend", 0, [(4, 19.9, "node2_9565")]),
    ],
)
def test_the_cases(pytorch_cases, output, case, status, runs):
    assert job(pytorch_cases / case, output).status == status
    step_ms = dict(query(output, "SELECT run, round(step_ms, 1) FROM runs"))
    found = [(hosts, step_ms[run], *slow) for run, (hosts, *slow) in verdicts(output).items()]
    assert sorted(found) == runs


def test_the_clock_of_a_large_xspace_takes_one_read(monkeypatch):
    reads, read_range = [], Storage.read
    monkeypatch.setattr(Storage, "read", lambda *a, **k: reads.append(a) or read_range(*a, **k))
    monkeypatch.setattr("xfleet.readers._headers.HEAD_BYTES", 5000)
    header = read_header(Storage(), str(SLOW_HOST[3]), SLOW_HOST[3].stat().st_size)
    assert (len(reads), header.began) == (1, pytest.approx(1798862858.7578347, abs=1e-6))


def test_a_header_has_the_clock_of_its_real_profile(shared):
    patterns = ("*.xplane.*", "*.pt.trace.json.gz")
    places = [ROOT / "tests/data/faults", *(shared / n for n in ("profiles", "riegeli", "fixes"))]
    paths = [
        path for place, glob in itertools.product(places, patterns) for path in place.rglob(glob)
    ]
    assert len(paths) > 40
    for path in paths:
        began = read_header(Storage(), str(path), path.stat().st_size).began
        clock_ns = read_profile(path).wall_clock_ns
        assert began == (clock_ns and pytest.approx(clock_ns / 1e9, abs=0.1)), path
