"""The public reader of one profile."""

import gzip
import json

import pytest

from tests.support.commands import SAMPLE_PROFILE, put
from tests.support.formats import chunk, kineto, riegeli, span
from tests.support.spaces import event, host, space
from tests.support.traces import read_json, written
from xfleet import BadInputError, StorageError, UsageError
from xfleet.readers import read_profile
from xfleet.trace import convert_profile

XSPACE = space(host(event("work", 0, 5)))
JAX_EVENTS = [
    {"ph": "M", "pid": 701, "name": "process_name", "args": {"name": "/host:CPU"}},
    {"ph": "X", "pid": 701, "tid": 1, "ts": 0, "dur": 5, "name": "work"},
]
JAX_JSON = {"displayTimeUnit": "ns", "metadata": {"highres-ticks": True}, "traceEvents": JAX_EVENTS}
FILES = {
    "w.xplane.pb": XSPACE,
    "w.xplane.riegeli": riegeli(chunk(XSPACE)),
    "w.pt.trace.json": kineto(span("cpu_op", "work", 0, 5)),
    "w.trace.json": json.dumps(JAX_JSON).encode(),
}


def event_names(profile):
    return [each.name for each in read_json(written(convert_profile(profile))).events]


@pytest.mark.parametrize("name", FILES)
def test_each_format_plain_gzipped_and_under_any_name(tmp_path, name):
    data = FILES[name]
    for path in (
        put(tmp_path / name, data),
        put(tmp_path / f"{name}.gz", gzip.compress(data)),
        put(tmp_path / "download", data),
    ):
        profile = read_profile(path)
        assert (event_names(profile), profile.damage) == (["work"], None)


def test_a_path_may_be_text_relative_or_a_file_url(tmp_path, monkeypatch):
    path = put(tmp_path / "w.xplane.pb", XSPACE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for text in (str(path), path.name, f"~/{path.name}", f"file://{path}"):
        assert event_names(read_profile(text)) == ["work"]


def test_a_file_that_is_cut_short_gives_what_is_whole(tmp_path):
    profile = read_profile(put(tmp_path / "w.xplane.pb", SAMPLE_PROFILE.read_bytes()[:-20]))
    assert "cut short" in profile.damage
    assert profile.planes


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("missing.xplane.pb", None, "there is no such file"),
        ("", None, "it is a folder"),
        ("x" * 300, None, "File name too long|there is no such file"),
        ("w.xplane.pb", b"", "empty"),
        ("w.xplane.pb", b"not a profile", "not an XSpace"),
        ("w.json", b'{"loss": 1}', "JSON"),
    ],
    ids=["missing", "folder", "long name", "empty", "text", "other JSON"],
)
def test_an_error_names_the_file_and_the_reason(tmp_path, name, data, reason):
    path = tmp_path / name if data is None else put(tmp_path / name, data)
    with pytest.raises(BadInputError, match=reason) as raised:
        read_profile(path)
    assert str(raised.value).startswith(f"cannot read {path}: ")


def test_an_unknown_scheme_and_a_malformed_flag():
    with pytest.raises(StorageError, match="gs:// and s3://"):
        read_profile("unknown://logs/w.xplane.pb")
    with pytest.raises(UsageError, match="--s3_endpoint_url"):
        read_profile(SAMPLE_PROFILE, ["--s3_endpoint_url"])


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_file_is_read_another_way_and_gives_the_same(tmp_path, monkeypatch, name, pack):
    path = put(tmp_path / "unnamed", pack(FILES[name]))
    expected = event_names(read_profile(path))
    monkeypatch.setattr("xfleet.storage._storage._LARGE_FILE_BYTES", 0)
    assert event_names(read_profile(path)) == expected == ["work"]
