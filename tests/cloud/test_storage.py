"""One protocol, on a disk and in both kinds of bucket."""

import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support.buckets import bucket_folder, json_server
from tests.support.commands import SAMPLES, query, xfleet
from tests.support.folders import FORMAT_1, contents, copy_format_1_inputs, relocated
from tests.support.spaces import event, host, space
from xfleet.fleet import Fleet
from xfleet.storage._bucket import Bucket
from xfleet.store import Catalog, InputEntry, _catalog, _shards, _tidy, _writing

AWKWARD = "a [é]*?#%41 +/x.pb"


@pytest.fixture
def disk(tmp_path):
    return str(tmp_path), []


@pytest.fixture(params=["gcs", "s3"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def reads(monkeypatch):
    """The URL of each object that is read in this process."""
    urls, read = [], Bucket.read
    monkeypatch.setattr(Bucket, "read", lambda b, url, *a: urls.append(url) or read(b, url, *a))
    return urls


@pytest.mark.parametrize("kind", ["disk", "gcs", "s3"])
def test_the_protocol(request, kind):
    folder = bucket_folder(*request.getfixturevalue(kind))
    storage, path = folder.storage, folder.path(AWKWARD)
    for name, data in {AWKWARD: b"0123456789", "b/c/y.pb": b"y", "b/empty": b""}.items():
        assert folder.write_bytes(name, data) == len(data)

    assert storage.read(path) == b"0123456789"
    spans = [(3, 2), (None, 7), (9, 8), (0, 1), (1, 10)]
    assert [storage.read(path, n, start=at) for n, at in spans] == [b"234", b"789", b"89", b"", b""]
    assert folder.read("b/empty", 9) == b""
    assert storage.walk(os.path.dirname(path)) == [storage.stat(path)]
    assert (storage.is_folder(folder.path("b")), storage.is_folder(folder.path("a"))) == (
        True,
        False,
    )
    for glob, found in {"*/*.pb": 1, "**/*.pb": 2, "[b]": 2, "b/*/z": 0}.items():
        assert len(storage.search(storage.pattern(folder.path(glob)))) == found, glob

    before = storage.stat(path).fingerprint
    with pytest.raises(ZeroDivisionError):
        storage.write(path, lambda file: file.write(b"half") / 0)
    assert storage.stat(path).fingerprint == before
    folder.write_bytes(AWKWARD, b"9876543210")
    assert storage.stat(path).fingerprint != before

    folder.delete([AWKWARD, "never there", "b/empty"])
    assert (storage.stat(path), list(folder.files("b"))) == (None, ["b/c/y.pb"])
    with pytest.raises(FileNotFoundError):
        storage.read(path)


@pytest.mark.slow
def test_queries_on_a_shard_of_many_row_groups(bucket, tmp_path, monkeypatch):
    root, flags = bucket
    monkeypatch.setattr(_writing, "_ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(_shards, "_READ_WHOLE_BYTES", 0)
    durations = np.random.default_rng(0).integers(1, 10**9, (24, 500)).tolist()
    for number, some in enumerate(durations):
        data = space(host(*(event("op", 0, duration) for duration in some)))
        (tmp_path / f"{number}.xplane.pb").write_bytes(data)
    xfleet("run", tmp_path, "--output", root, "--events", "--direct_num_workers=1", *flags)
    folder = bucket_folder(root, flags)
    shard = max(folder.files("tables/events").values(), key=lambda file: file.size)
    assert (
        pq.ParquetFile(
            _shards.ShardFile(folder, shard.path[len(root) + 1 :], shard.size)
        ).num_row_groups
        > 4
    )

    for _ in range(3):
        fleet = Fleet(root, flags)
        fleet.sql("SET threads = 8")
        total = fleet.sql("SELECT sum(duration_ps)::BIGINT FROM events")[0][0].as_py()
        assert total == np.sum(durations)


@pytest.mark.slow
def test_a_damaged_shard_in_a_bucket_is_named_and_repaired(bucket):
    root, flags = bucket
    xfleet("run", SAMPLES / "nodes", "--output", root, *flags)
    folder = bucket_folder(root, flags)
    for damage in (lambda name: folder.delete([name]), lambda n: folder.write_bytes(n, b"PAR1")):
        damage(name := min(folder.files("tables/nodes")))
        ran = xfleet("sql", root, "FROM nodes", *flags)
        assert (ran.status, ran.err.startswith(f"xfleet: {root}/{name} is ")) == (1, True)
        assert xfleet("run", SAMPLES / "nodes", "--output", root, *flags).status == 0
        assert Fleet(root, flags).sql("SELECT sum(occurrences) FROM nodes")[0][0].as_py() == 64


def test_what_format_1_holds_is_not_read_again_and_moves_are_followed(bucket, tmp_path, reads):
    root, flags = bucket
    folder, output = bucket_folder(root, flags), tmp_path / "out"
    for name, data in contents(copy_format_1_inputs(tmp_path / "logs") / "nodes").items():
        folder.write_bytes(records := f"logs/nodes/{name}", data)

    def as_format_1_had_it(path):
        file = folder.storage.stat(path)
        return file and f"{file.size}:{file.modified}"

    relocated(FORMAT_1, output, "gs://logs", f"{root}/logs", as_format_1_had_it)

    assert "1 unchanged" in xfleet("run", f"{root}/logs", "--output", output, *flags).out

    entry = Catalog(bucket_folder(output)).current(InputEntry)[folder.path(records)]
    assert (reads, entry.fingerprint) == ([], folder.storage.stat(entry.path).fingerprint)

    shutil.rmtree(output)
    xfleet("run", f"{root}/logs", "--output", output, *flags)
    folder.write_bytes("logs/moved/node_defs", folder.read(records))
    folder.delete([records])
    assert "1 unchanged" in xfleet("run", f"{root}/logs", "--output", output, *flags).out
    assert query(output, "SELECT run, path FROM files") == [
        ("nodes", f"{root}/logs/moved/node_defs")
    ]


def test_a_change_of_storage_class_is_no_change(monkeypatch):
    """The emulator never moves `updated`, as the service does."""
    about = {"name": "a", "size": "3", "generation": "7", "timeCreated": "2026-01-01T00:00:00.000Z"}
    with json_server(lambda *_: (200, about)) as port:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        stat, seen = bucket_folder("gs://stand-in").storage.stat, []
        for change in [{}, {"updated": "2026-02-01T00:00:00.000Z"}, {"generation": "8"}]:
            about |= change
            seen.append(stat("gs://stand-in/a").fingerprint)
    assert seen[0] == seen[1] != seen[2]


def test_many_commits_are_read_as_one_pack(gcs, tmp_path, monkeypatch, reads):
    root, _ = gcs
    for module in (_catalog, _tidy):
        monkeypatch.setattr(module, "WORTH_A_PACK", 2)
    xfleet("run", SAMPLES / "plugins", "--output", root, "--no_report")
    folder = bucket_folder(root)
    (pack,) = folder.files("commits/packs")

    def commits_read():
        reads.clear()
        assert len(Fleet(root).sql("FROM steps")) == 160
        return sum(url.endswith(".json") for url in reads)

    with_the_pack = commits_read()
    folder.write_bytes(pack, folder.read(pack)[:100])
    assert with_the_pack == 2 < commits_read()  # Those of the two indexes come after it.
