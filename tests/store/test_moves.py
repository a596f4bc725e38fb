"""An input that has moved is the same input."""

import gzip
import os
import shutil
import time

import pytest

from tests.support.bundles import Watcher
from tests.support.commands import put, query, results, xfleet
from tests.support.folders import FORMAT_1, copy_format_1_inputs, relocated
from tests.support.graphs import graph, node, placeholder
from tests.support.spaces import event, host, space
from tests.support.waiting import eventually, files_in, watching

pytestmark = pytest.mark.slow


def profile(name):
    return space(host(event(name)))


def inputs_in(output, root):
    """The names of each input, with its path and its one op."""
    rows = query(output, "SELECT run, host, path, name FROM files JOIN ops USING (run, host)")
    return {f"{run}/{host}": (os.path.relpath(path, root), op) for run, host, path, op in rows}


def copy_and_delete(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    shutil.rmtree(source)


@pytest.mark.parametrize("move", [os.rename, copy_and_delete])
def test_a_project_folder_moves_with_its_output(tmp_path, logs, move):
    put(logs / "nodes/node_defs_empty", b"")
    put(logs / "bad.xplane.pb", b"junk")
    put(logs / "set/a-0-of-2.xplane.pb", profile("shard"))
    assert xfleet("run", logs, "--output", logs / "out").status == 3
    before = results(logs / "out")
    if move is copy_and_delete:  # An empty file has only its time to be known by.
        xfleet("forget", logs / "out", "--run=nodes")
        (logs / "nodes/node_defs_empty").unlink()
        xfleet("run", logs, "--output", logs / "out")
        before = results(logs / "out")
    move(logs, moved := tmp_path / "moved")

    ran = xfleet("run", moved, "--output", moved / "out")

    after = results(moved / "out")
    assert f"{len(after['files']) - 1} unchanged" in ran.out
    assert repr(after).replace(str(moved), str(logs)) == repr(before)


def test_a_new_file_may_take_the_old_path(tmp_path, output):
    put(tmp_path / "in/.incoming/a.xplane.pb", profile("first"))
    xfleet("run", tmp_path / "in", "--output", output)
    (tmp_path / "in/.incoming").rename(tmp_path / "in/final")
    put(tmp_path / "in/.incoming/a.xplane.pb", profile("other"))
    xfleet("run", tmp_path / "in", "--output", output)
    assert inputs_in(output, tmp_path / "in") == {
        ".incoming/a": ("final/a.xplane.pb", "first"),
        ".incoming~2/a": (".incoming/a.xplane.pb", "other"),
    }


def test_copies_that_both_exist_are_two_and_stay_two(tmp_path, output):
    original = put(tmp_path / "in/r/a.xplane.pb", profile("op"))
    xfleet("run", tmp_path / "in", "--output", output)
    shutil.copytree(tmp_path / "in/r", tmp_path / "in/s")
    original.touch()
    for _ in range(2):
        xfleet("run", tmp_path / "in", "--output", output)
        assert sorted(inputs_in(output, tmp_path)) == ["r/a", "s/a"]
        original.unlink(missing_ok=True)


def test_other_contents_of_the_same_size_and_time_are_another_input(tmp_path, output):
    old = put(tmp_path / "in/r/a.xplane.pb", profile("one"))
    xfleet("run", tmp_path / "in", "--output", output)
    shutil.copystat(old, put(tmp_path / "in/s/a.xplane.pb", profile("two")))
    old.unlink()
    xfleet("run", tmp_path / "in", "--output", output)
    assert [op for _, op in sorted(inputs_in(output, tmp_path).values())] == ["one", "two"]


def test_equal_files_keep_their_own_names_also_when_gzipped(tmp_path, output):
    names = [f"{run}/{host}" for run in "rs" for host in "abc"]
    for name in names:
        put(tmp_path / f"old/{name}.xplane.pb", profile("op"))
    xfleet("run", tmp_path / "old", "--output", output)
    shutil.rmtree(tmp_path / "old")
    for name in names[1:]:
        put(tmp_path / f"new/deeper/{name}.xplane.pb.gz", gzip.compress(profile("op")))
    xfleet("run", tmp_path / "new", "--output", output)
    assert inputs_in(output, tmp_path) == {
        "r/a": ("old/r/a.xplane.pb", "op"),
        **{name: (f"new/deeper/{name}.xplane.pb.gz", "op") for name in names[1:]},
    }


@pytest.mark.parametrize("move", [os.rename, lambda *paths: shutil.move(*paths, shutil.copy2)])
def test_format_1_goes_by_size_and_time(tmp_path, output, move):
    logs = copy_format_1_inputs(tmp_path / "old")
    relocated(FORMAT_1, output, "gs://logs", logs)
    names = query(output, "SELECT run, host FROM files ORDER BY ALL")
    (tmp_path / "new").mkdir()
    for path in [path for path in logs.rglob("*") if path.is_file()]:
        move(path, tmp_path / "new" / path.name)
    assert xfleet("run", tmp_path / "new", "--output", output, "--events").status == 0
    assert query(output, "SELECT run, host FROM files ORDER BY ALL") == names
    assert query(output, "SELECT count(*) FROM files WHERE path LIKE '%/new/%'") == [(4,)]


def test_a_model_that_has_moved_keeps_its_name(tmp_path, output):
    old = put(tmp_path / "old/tiny.pb", graph(placeholder("x", 2), node("y", "Exp", "x")))
    for command in ("kernels", "estimate"):
        xfleet(command, old, "--output", output)
    old.parent.rename(tmp_path / "new")
    xfleet("kernels", tmp_path / "new/tiny.pb", "--output", output)
    assert query(output, "SELECT run, path FROM files ORDER BY ALL") == [
        ("tiny", f"{tmp_path}/new/tiny.pb#{kind}") for kind in ("estimate", "kernels")
    ]
    assert query(output, "SELECT DISTINCT occurrences FROM nodes") == [(1,)]


@pytest.mark.parametrize("seen", ["not at all", "half written", "whole", "whole, but in flight"])
@pytest.mark.parametrize("target", ["r/a.xplane.pb.gz", "final/a.xplane.pb"])
def test_a_copy_that_watch_sees_before_the_original_leaves(tmp_path, output, seen, target):
    original = put(tmp_path / "in/r/a.xplane.pb", profile("op"))
    data = gzip.compress(profile("op")) if target.endswith(".gz") else profile("op")
    watcher, late = Watcher(tmp_path / "in", output), None
    watcher.read().commit()
    time.sleep(0.01)
    if seen != "not at all":
        put(tmp_path / "in" / target, data[:9] if seen == "half written" else data)
        late = watcher.read()
        if seen != "whole, but in flight":
            late.commit()
    if seen in ("not at all", "half written"):
        put(tmp_path / "in" / target, data)
    original.unlink()

    watcher.read().commit()
    if late:
        late.commit()

    assert inputs_in(output, tmp_path / "in") == {"r/a": (target, "op")}


def test_a_file_that_moves_while_it_is_being_read(tmp_path, output):
    put(tmp_path / "in/.incoming/a.xplane.pb", profile("op"))
    watcher = Watcher(tmp_path / "in", output)
    late = watcher.read()
    (tmp_path / "in/.incoming").rename(tmp_path / "in/final")
    watcher.read().commit()
    late.commit()
    assert inputs_in(output, tmp_path / "in") == {".incoming/a": ("final/a.xplane.pb", "op")}


def test_renaming_and_gzipping_under_a_real_watch(tmp_path, output):
    logs = tmp_path / "in"
    put(logs / ".incoming/a.xplane.pb", profile("op"))
    with watching(logs, "--output", output):
        eventually(lambda: files_in(output))
        (logs / ".incoming").rename(logs / "final")
        eventually(lambda: inputs_in(output, logs) == {".incoming/a": ("final/a.xplane.pb", "op")})
        put(logs / "final/a.xplane.pb.gz", gzip.compress(profile("op")))
        (logs / "final/a.xplane.pb").unlink()
        eventually(lambda: files_in(output) == {"a.xplane.pb.gz": "ok"})
    assert list(inputs_in(output, logs)) == [".incoming/a"]
