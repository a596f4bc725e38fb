"""What spares a folder of many commits from opening each must give the same rows."""

import shutil

import fastavro
import pytest

from tests.support.commands import SAMPLES, put, query, xfleet
from tests.support.folders import FORMAT_1, FORMAT_1_MODELS, FORMAT_2
from xfleet.store import _shards

PROFILES = sorted((SAMPLES / "plugins/profile/slow-host").glob("*.xplane.pb"))


@pytest.fixture
def opened(monkeypatch):
    """The shards of `modules` that Python has opened."""
    names, original = [], _shards.ShardReader.__init__

    def note(self, folder, shard):
        names.extend([shard.name] * (shard.table == "modules"))
        original(self, folder, shard)

    monkeypatch.setattr(_shards.ShardReader, "__init__", note)
    return names


@pytest.mark.slow
def test_the_index_of_modules_grows_by_what_is_new_and_loses_what_is_gone(tmp_path, opened):
    def run_and_check(*runs):
        assert xfleet("run", tmp_path / "in", "--output", out, "--trace_format=none").status == 0
        with open(out / "indexes/modules/modules.avro", "rb") as file:
            indexed = [tuple(row.values()) for row in fastavro.reader(file)]
        assert indexed == query(out, "SELECT * FROM modules ORDER BY run, host, name")
        assert {row[0] for row in indexed} == set(runs)

    out = tmp_path / "out"
    put(tmp_path / "in/b/h.xplane.pb", PROFILES[0].read_bytes())
    run_and_check("b")
    earlier = set(opened)
    opened.clear()
    put(tmp_path / "in/a/h.xplane.pb", PROFILES[1].read_bytes())
    run_and_check("a", "b")
    assert earlier and opened and earlier.isdisjoint(opened)

    put(tmp_path / "in/c/h.xplane.pb", PROFILES[2].read_bytes())
    shutil.copy(PROFILES[3], tmp_path / "in/b/h.xplane.pb")
    run_and_check("a", "b", "c")
    shutil.rmtree(tmp_path / "in/a")
    assert xfleet("forget", out, "--run=a").status == 0
    run_and_check("b", "c")


def test_the_view_of_files_is_the_same_from_the_entries(whole, monkeypatch):
    folders = [whole[1], FORMAT_1, FORMAT_1_MODELS, FORMAT_2]
    from_shards = [query(folder, "FROM files ORDER BY path") for folder in folders]
    monkeypatch.setattr("xfleet.store._views._MANY_SHARDS", 0)
    assert [query(folder, "FROM files ORDER BY path") for folder in folders] == from_shards
    assert all(from_shards)
