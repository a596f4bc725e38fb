"""What cannot be listed or opened is never passed over in silence."""

import pytest

from tests.support.commands import SAMPLE_PROFILE, as_a_user, put, query, xfleet

PROFILE = SAMPLE_PROFILE.read_bytes()


@pytest.mark.parametrize("given", ["", "*/*.xplane.pb"])
def test_locked_folders_and_files_are_rejected_until_they_open(tmp_path, given):
    logs, output = tmp_path / "logs", tmp_path / "out"
    for name in ("open/a", "locked/b", "unsearchable/c", "open/d"):
        put(logs / f"{name}.xplane.pb", PROFILE)
    modes = {"locked": 0, "unsearchable": 0o400, "open/d.xplane.pb": 0}
    for name, mode in modes.items():
        (logs / name).chmod(mode)

    ran = as_a_user("run", logs / given, "--output", output)

    assert (ran.status, ran.err) == (3, "")
    assert f"{logs}/locked: it cannot be listed: Permission denied" in ran.out
    assert ran.out.count("it cannot be opened: Permission denied") == 2
    for name in modes:
        (logs / name).chmod(0o700)
    assert xfleet("run", logs / given, "--output", output).status == 0
    assert query(output, "SELECT string_agg(host, '' ORDER BY host), count(*) FROM files") == [
        ("abcd", 4)
    ]


def test_commits_that_cannot_be_listed_are_an_error(tmp_path):
    xfleet("run", SAMPLE_PROFILE, "--output", tmp_path)
    (tmp_path / "commits").chmod(0)
    ran = as_a_user("sql", tmp_path, "SELECT count(*) FROM ops")
    (tmp_path / "commits").chmod(0o700)
    assert (ran.status, ran.out) == (1, "")
    assert ran.err == f"xfleet: cannot list {tmp_path}/commits: Permission denied\n"


@pytest.mark.parametrize("given", ["", "**/*.xplane.pb", "*"])
def test_links_that_loop(tmp_path, given):
    logs = put(tmp_path / "logs/r/a.xplane.pb", PROFILE).parents[1]
    (logs / "self").symlink_to("self")
    (logs / "r/up").symlink_to(logs)
    assert xfleet("run", logs / given, "--output", tmp_path / "out").status == 0
    (logs / "r/b.xplane.pb").symlink_to("b.xplane.pb")
    ran = xfleet("run", logs / given, logs / "self", "--output", tmp_path / "out")
    assert (ran.status, ran.out.count("levels of symbolic links")) == (3, 2)
    assert query(tmp_path / "out", "SELECT host FROM files WHERE status = 'ok'") == [("a",)]


@pytest.mark.parametrize("given", ["logs", "logs/*/*.xplane.pb", "l[o]gs/**"])
def test_brackets_in_the_working_directory(tmp_path, monkeypatch, given):
    put(tmp_path / "try [1]/logs/r/a.xplane.pb", PROFILE)
    put(tmp_path / "try 1/logs/r/decoy.xplane.pb", PROFILE)
    monkeypatch.chdir(tmp_path / "try [1]")
    ran = xfleet("run", given, "typo", "--output", "out")
    assert (ran.status, "typo: there is no such file" in ran.out) == (3, True)
    assert query("out", "SELECT host FROM files WHERE status = 'ok'") == [("a",)]


def test_an_input_that_leaves_before_it_is_read_again_keeps_its_rows(tmp_path, monkeypatch):
    path, output = put(tmp_path / "a.xplane.pb", PROFILE), tmp_path / "out"
    xfleet("run", path, "--output", output)
    monkeypatch.setattr("xfleet.inputs._starting.sweep", lambda *_, **__: path.unlink())
    xfleet("run", path, "--output", output, "--events")
    assert query(output, "SELECT status, (SELECT count(*) FROM steps) FROM files") == [("ok", 20)]
