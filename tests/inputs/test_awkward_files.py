"""One bad file costs only itself, and its row says why."""

import gzip
import os

import pytest

from tests.support.commands import SAMPLE_PROFILE, SAMPLES, put, query, xfleet
from tests.support.spaces import Opaque, event, host, line, plane, space
from tests.support.traces import read_json, written
from xfleet import limits
from xfleet.hlo import HloProtoMap
from xfleet.trace import TraceOptions, convert_profile
from xfleet.xspace import decode_profile

PROFILE = SAMPLE_PROFILE.read_bytes()
RECORDS = next((SAMPLES / "nodes").iterdir()).read_bytes()
FIRST = space(host(event("kept")))
SECOND = space(plane("/device:GPU:0", line(event("lost"))))


def other_protos():
    profile, modules = decode_profile(PROFILE), HloProtoMap()
    modules.add_profile(profile)
    return {
        "trace.json.gz": (written(convert_profile(profile)), "rejected", "JSON"),
        "trace.pb": (
            written(convert_profile(profile, TraceOptions(format="proto"))),
            "rejected",
            "not an XSpace",
        ),
        "module.hlo_proto.pb": (next(iter(modules)).data, "rejected", "not an XSpace"),
    }


FILES = {
    "good.xplane.pb": (PROFILE, "ok", None),
    "zipped.xplane.pb.gz": (gzip.compress(PROFILE), "ok", None),
    "empty.xplane.pb": (b"", "rejected", "over 2 GB"),
    "lfs.xplane.pb": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
        "rejected",
        "Git LFS",
    ),
    "new.xplane.riegeli": (b"\x83\xaf\x70\xd1", "rejected", "Riegeli"),
    "zeros.xplane.pb": (bytes(5000), "rejected", "offset 0"),
    "text.xplane.pb": (b"these are my notes\n", "rejected", "not an XSpace"),
    "cut.xplane.pb": (FIRST + SECOND[:-3], "partial", f"offset {len(FIRST)}"),
    "cut-early.xplane.pb": (FIRST[:-3], "rejected", "offset 0"),
    "cut.xplane.pb.gz": (
        gzip.compress(FIRST + SECOND, 0)[:-15],
        "partial",
        "gzip stream is cut short",
    ),
    "corrupt.xplane.pb": (b"\x0a\x03\x1a\x05x" + FIRST, "partial", "plane at byte offset 0"),
    "bomb.xplane.pb.gz": (gzip.compress(bytes(1 << 20)) * 200, "rejected", "decompresses to over"),
    "planes.xplane.pb": (b"\x0a\x00" * 10_001, "rejected", "more than 10,000 planes"),
    "node_defs_torn": (RECORDS[:-5], "partial", "cut short"),
    "node_defs_absurd": (RECORDS + b"\xff" * 9, "partial", "claims a length"),
    "node_defs_notes.txt": (b"these are my notes\n", "rejected", "no record is whole"),
    **other_protos(),
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward") / "in"
    paths = [put(folder / name, data) for name, (data, _, _) in FILES.items()]
    os.truncate(huge := put(folder / "huge.xplane.pb", PROFILE), limits.FILE_BYTES + 1)
    output = folder.with_name("out")
    return xfleet("run", *paths, huge, folder / "typo.xplane.pb", "--output", output), output


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        *((name, *about[1:]) for name, about in FILES.items()),
        ("huge.xplane.pb", "rejected", "size limit"),
        ("typo.xplane.pb", "rejected", "no such file"),
    ],
)
def test_status_and_reason(job, name, status, reason):
    ran, output = job
    (row,) = query(output, f"SELECT status, reason FROM files WHERE path LIKE '%/{name}'")
    assert (ran.status, row[0]) == (3, status)
    assert reason in row[1] if reason else row[1] is None


def test_what_is_whole_is_kept(job):
    traces = job[1] / "traces/in"
    assert read_json((traces / "cut.trace.json.gz").read_bytes()).names == ["kept"]
    assert (traces / "zipped.trace.json.gz").read_bytes() == (
        traces / "good.trace.json.gz"
    ).read_bytes()
    records = "SELECT records FROM files WHERE kind = 'nodes' AND status = 'partial' ORDER BY path"
    assert query(job[1], records) == [(32,), (31,)]


def test_real_protos_of_other_kinds_are_rejected(shared, tmp_path):
    paths = [
        p
        for p in shared.rglob("*")
        if p.suffix in (".pb", ".meta", ".gz") and ".xplane" not in p.name
        if not p.name.endswith(".json.gz")
    ]
    xfleet("run", *paths, SAMPLE_PROFILE, "--output", tmp_path)
    assert len(paths) > 40
    assert query(tmp_path, "SELECT path FROM files WHERE status <> 'rejected'") == [
        (str(SAMPLE_PROFILE),)
    ]


def test_warnings_reach_the_view_and_the_report(tmp_path):
    dangling = host(event("e"))
    dangling.lines[0].events[0].metadata_id = 99
    put(
        tmp_path / "r/a.xplane.pb",
        FIRST + SECOND + space(errors=[b"CUPTI failed"], warnings=[b"\xff"]),
    )
    put(tmp_path / "r/b.xplane.pb", space(dangling))
    put(tmp_path / "alone/c.xplane.pb", FIRST)

    assert xfleet("run", tmp_path, "--output", tmp_path / "out").status == 0

    warnings = dict(query(tmp_path / "out", "SELECT host, warnings FROM files"))
    assert warnings["a"] == ["profiler error: CUPTI failed", "profiler warning: \ufffd"]
    assert ["placeholder" in warnings["b"][0], "no device events" in warnings["b"][1]] == [
        True,
        True,
    ]
    assert warnings["c"] == []
    report = (tmp_path / "out/report.html").read_text()
    assert all(warning in report for each in warnings.values() for warning in each)


@pytest.mark.parametrize("output", ["logs/o [1] 100%/it's", "logs", "logs/a=b/*"])
def test_awkward_paths_with_the_output_among_the_inputs(tmp_path, output):
    logs, output = tmp_path / "logs", tmp_path / output
    names = [
        "sp ace/é",
        "[x]/h[0]",
        "100%/%41",
        "dots/..",
        os.fsdecode(b"latin/caf\xe9"),
        "long/" + "x" * 245,
    ]
    paths = [put(logs / f"{name}.xplane.pb", FIRST) for name in names]
    put(logs / "node_defs_0", RECORDS)
    (logs / "loop").symlink_to(logs)
    (tmp_path / "link").symlink_to(logs)

    for _ in range(2):
        inputs = [logs, *paths, logs / "[x]", logs / "*/*.xplane.pb", tmp_path / "link"]
        assert xfleet("run", *inputs, "--output", output).status == 0
        assert query(output, "SELECT count(*), sum(events), sum(records) FROM files") == [
            (7, 6, 32)
        ]
        assert len(list((output / "traces").rglob("*.trace.json.gz"))) == 6
    assert (output / "traces/[x]/h[0].trace.json.gz").exists()


def test_two_inputs_never_share_a_name_and_each_keeps_its_own(tmp_path):
    for folder in "bac":
        put(tmp_path / folder / "plugins/profile/r/h.xplane.pb", space(host(event(folder))))
    put(
        tmp_path / "b/plugins/profile/r/h.xplane.pb.gz", gzip.compress(space(host(event("zipped"))))
    )
    output = tmp_path / "out"

    xfleet("run", tmp_path / "b", tmp_path / "c", "--output", output)
    xfleet("run", tmp_path / "a", tmp_path / "c", tmp_path, "--output", output)

    traces = {str(p.relative_to(output / "traces")): p for p in output.rglob("*.trace.json.gz")}
    assert {
        name.partition(".")[0]: read_json(p.read_bytes()).names for name, p in traces.items()
    } == {
        "r/h": ["b"],
        "r/h~2": ["zipped"],
        "r~2/h": ["c"],
        "r~3/h": ["a"],
    }


def test_no_name_in_a_file_steers_a_write(tmp_path):
    module = b"\x0a\x0f\x0a\x0d../../../evil"
    metadata = plane("/host:metadata", stats={"module": Opaque(module)})
    put(
        tmp_path / "in/h.xplane.pb",
        space(metadata, plane("../../evil", line(event("../evil"))), hostnames=[b"../../evil"]),
    )
    xfleet("run", tmp_path / "in", "--output", tmp_path / "a/b/c/out")
    assert query(tmp_path / "a/b/c/out", "SELECT name FROM modules") == [("../../../evil(1)",)]
    assert list(tmp_path.rglob("*evil*")) == []
