"""Files as browsers, file managers and archivers leave them."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.captures import NOON, jax_capture, job, pytorch_capture, read, verdicts
from tests.support.commands import put, query, xfleet
from xfleet.readers._contents import _inflate

FILES = jax_capture(NOON, late=3)


@pytest.mark.parametrize(
    "name",
    [
        "W.XPLANE.PB",
        "W.xplane (1).pb",
        "W.xplane(2).pb",
        "W.xplane.pb (1)",
        "W.xplane - Copy.pb",
        "W.xplane copy 2.pb",
        "W.xplane.pb (1).GZ",
    ],
)
def test_a_host_whose_file_was_renamed(tmp_path, name):
    for other, data in zip("abc", FILES, strict=False):
        put(tmp_path / f"logs/{other}.xplane.pb", data)
    put(tmp_path / "logs" / name, gzip.compress(FILES[3]) if name.endswith("GZ") else FILES[3])
    read(tmp_path / "logs", tmp_path / "out")
    assert verdicts(tmp_path / "out") == {"logs": (4, "W")}


def test_downloads_that_all_had_one_name(tmp_path):
    for index, data in enumerate(FILES):
        put(tmp_path / f"jax/localhost.xplane{f' ({index})' * bool(index)}.pb", data)
    for index, data in enumerate(pytorch_capture(NOON, late=3)):
        put(tmp_path / f"torch/TRACE ({index}).JSON", data)
    read(tmp_path, tmp_path / "out")
    found = verdicts(tmp_path / "out")
    assert (found["jax"][0], found["torch"]) == (4, (4, "rank-3"))


def zipped(name, data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return file.getvalue()


def tarred(name, data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo(name)).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


ARCHIVES = {
    "a.zip": (zipped, "a zip archive"),
    "a.tar": (tarred, "a tar archive"),
    "a.TAR.GZ": (lambda *member: gzip.compress(tarred(*member)), "a tar archive"),
    "a.tar.zst": (lambda *member: zstd(tarred(*member)), "Zstandard"),
    "a.tar.xz": (lambda *member: lzma.compress(tarred(*member)), "xz"),
    "{}.zst": (lambda _, data: zstd(data), "Zstandard"),
    "{}.bz2": (lambda _, data: bz2.compress(data), "bzip2"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_named_as_such_until_it_is_unpacked(tmp_path, name):
    logs, output, (pack, kind) = tmp_path / "logs", tmp_path / "out", ARCHIVES[name]
    archive = put(logs / name.format("w.xplane.pb"), pack("r/w.xplane.pb", FILES[0]))
    put(logs / f"code-{name.format('train.py')}", pack("train.py", b"pass"))
    misnamed = put(tmp_path / "misnamed.xplane.pb", archive.read_bytes())

    alone = job(logs, output)
    assert (alone.status, f"{kind}: unpack it" in alone.err) == (1, True)
    assert (
        xfleet("run", archive, misnamed, "--output", tmp_path / "named").out.count(
            f"{kind}: unpack"
        )
        == 2
    )
    put(logs / "other.xplane.pb", FILES[1])
    assert job(logs, output).status == 3
    ((path, reason),) = query(output, "SELECT path, reason FROM files WHERE status <> 'ok'")
    assert (path, f"{kind}: unpack it" in reason) == (str(archive), True)

    put(logs / "w.xplane.pb", FILES[0])
    read(logs, output)
    assert query(output, "SELECT count(*) FROM files") == [(2,)]


@pytest.mark.parametrize("name", ["traces.zip", "logs.tar"])
def test_an_archive_whose_members_leave_it_open(tmp_path, monkeypatch, name):
    """One has JSON that could be anything, and the other is too long to be listed."""
    monkeypatch.setattr("xfleet.readers._archives._MOST_TAR_BYTES", 0)
    pack, member = (zipped, "bert.json") if "zip" in name else (tarred, "events.out.tfevents.1")
    put(tmp_path / "in" / name, pack(member, b"{}"))
    put(tmp_path / "in/w.xplane.pb", FILES[0])
    assert "unpack it" in job(tmp_path / "in", tmp_path / "out").out
    put(tmp_path / "in" / member, b"{}")
    read(tmp_path / "in", tmp_path / "out")


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=9), st.integers(1, 500), st.data())
def test_a_gzip_of_several_members_gives_all_that_comes_before_a_cut(members, at_a_time, data):
    *first, last = [gzip.compress(member) for member in members]
    for padding in (b"", b"\n", bytes(99), b"not a member"):
        assert b"".join(_inflate(b"".join([*first, last, padding]), at_a_time)) == b"".join(members)

    cut, pieces = last[: data.draw(st.integers(3, len(last) - 1))], []
    with pytest.raises(EOFError):
        pieces.extend(_inflate(b"".join([*first, cut]), at_a_time))
    assert b"".join(pieces) == b"".join(members[:-1]) + zlib.decompressobj(31).decompress(cut)
