"""How the files of a fleet become runs and hosts."""

import gzip

import pytest

from tests.support.commands import put, query, xfleet
from tests.support.formats import chunk, kineto, riegeli, span
from tests.support.spaces import event, host, space

pytestmark = pytest.mark.slow

NOON = "2026_01_05_12_00_{:02}".format


def profile(path):
    return put(path, space(host(event(str(path)))))


def names(tmp_path, *flags, inputs=("logs",)):
    ran = xfleet(
        "run",
        *(tmp_path / each for each in inputs),
        "--output",
        tmp_path / "out",
        "--no_report",
        *flags,
    )
    assert ran.status == 0
    return dict(
        query(tmp_path / "out", "SELECT run, list(host ORDER BY host) FROM files GROUP BY run")
    )


@pytest.mark.parametrize(
    "inputs", [["logs"], ["logs/job"], ["logs/job/rank*"], [f"logs/job/rank_{n}" for n in range(3)]]
)
def test_the_captures_of_ranks_pair_by_time(tmp_path, inputs):
    # Rank 0 missed the first capture, and began the second before the others.
    for rank, seconds in enumerate([[29], [1, 30], [0, 31]]):
        for second in seconds:
            name = "other" if rank == 1 else "localhost"
            profile(
                tmp_path / f"logs/job/rank_{rank}/plugins/profile/{NOON(second)}/{name}.xplane.pb"
            )
    assert names(tmp_path, inputs=inputs) == {
        f"job/{NOON(0)}": ["localhost", "other"],
        f"job/{NOON(29)}": ["other", "rank0-localhost", "rank2-localhost"],
    }


def test_other_siblings_and_distant_captures_stay_apart(tmp_path):
    for folder in [
        "lr_1",
        "lr_2",
        "crank1",
        "a/rank0/2026_01_05_12_00_00",
        "a/rank1/2026_01_06_12_00_00",
    ]:
        profile(tmp_path / f"logs/{folder}/h.xplane.pb")
    assert sorted(names(tmp_path)) == [
        "a/2026_01_05_12_00_00",
        "a/2026_01_06_12_00_00",
        "crank1",
        "lr_1",
        "lr_2",
    ]


def test_a_rank_that_comes_later_joins_its_run_and_renames_nothing(tmp_path):
    for rank, second in [(1, 5), (0, 4), (2, 6)]:
        profile(tmp_path / f"logs/rank{rank}/{NOON(second)}/h.xplane.pb")
        found = names(tmp_path)
    assert found == {f"logs/{NOON(5)}": ["h", "rank0-h", "rank2-h"]}


@pytest.mark.parametrize("one_by_one", [False, True])
def test_several_captures_of_pytorchs_ranks_are_several_runs(tmp_path, one_by_one):
    for rank, second in [(0, 0), (0, 60), (1, 61), (2, 1), (2, 60)]:
        began = (1_767_000_000 + second) * 10**6
        put(
            tmp_path / f"logs/w{rank}.{began}.pt.trace.json",
            kineto(span("cpu_op", "op", began, 1), rank=rank),
        )
        if one_by_one:
            names(tmp_path)
    assert names(tmp_path) == {
        "logs": ["rank-0", "rank-2"],
        "logs~2": ["rank-0", "rank-1", "rank-2"],
    }


def trace(path, second, rank=None, base=0):
    """Long enough that what follows its events is not in its head."""
    began = (1_767_189_312 + second - base) * 10**6
    events = [span("cpu_op", str(path), began + n, 1) for n in range(700)]
    data = kineto(*events, rank=rank, baseTimeNanoseconds=base * 10**9)
    return put(path, gzip.compress(data) if path.suffix == ".gz" else data)


def test_traces_with_no_rank_are_one_run_only_if_they_began_together(tmp_path):
    for name, second in {"box_1": 0, "box_2": 120, "other_7": 121}.items():
        trace(tmp_path / f"logs/{name}.pt.trace.json", second)
    assert names(tmp_path) == {"logs": ["box_1"], "logs~2": ["box_2", "other_7"]}


@pytest.mark.parametrize("suffix", [".json", ".json.gz"])
@pytest.mark.parametrize("seconds", [[[0, 120], [121, 241]], [[120, 240], [1, 121]]])
def test_ranks_that_each_missed_a_capture_and_state_their_base_time_last(tmp_path, suffix, seconds):
    for rank, some in enumerate(seconds):
        for second in some:
            trace(tmp_path / f"logs/{rank}-{second}{suffix}", second, rank, base=223 * 7_889_238)
    names(tmp_path)
    pairs = """SELECT list(parse_filename(path)[:5] ORDER BY host) FROM files
               GROUP BY run HAVING count(*) > 1"""
    assert query(tmp_path / "out", pairs) == [(["0-120", "1-121"],)]


def test_a_trace_that_was_empty_at_first_is_named_once_it_is_whole(tmp_path):
    for rank, second in [(0, 0), (1, 0), (1, 60)]:
        trace(tmp_path / f"logs/{rank}-{second}.pt.trace.json", second, rank)
    late = put(tmp_path / "logs/late.pt.trace.json", b"")
    assert xfleet("run", tmp_path / "logs", "--output", tmp_path / "out").status == 3
    trace(late, 60, 0)
    assert names(tmp_path) == {"logs": ["rank-0", "rank-1"], "logs~2": ["rank-0", "rank-1"]}


@pytest.mark.parametrize("is_renamed", [False, True])
def test_the_captures_of_a_run_that_a_pattern_names_stay_apart(tmp_path, is_renamed):
    for rank, second in [(0, 0), (1, 0), (0, 60), (1, 61)]:
        trace(tmp_path / f"logs/job/node{rank}/{second}.json", second, rank)
    if is_renamed:
        names(tmp_path)
    for _ in range(2):
        found = names(tmp_path, "--name_pattern=/logs/(?P<run>[^/]+)/")
        assert found == {"job": ["rank-0", "rank-1"], "job~2": ["rank-0", "rank-1"]}


def test_a_pattern_names_and_renames(tmp_path):
    for path in ("node7/exp1/h", "node8/exp1/h", "other/h"):
        profile(tmp_path / f"logs/{path}.xplane.pb")
    assert len(names(tmp_path)) == 3
    expected = {"exp1": ["node7", "node8"], "other": ["h"]}
    pattern = r"--name_pattern=(?P<host>node\d)/(?P<run>\w+)/"
    assert names(tmp_path, pattern) == expected
    assert sorted(path.parent.name for path in (tmp_path / "out").rglob("*.gz")) == [
        "exp1",
        "exp1",
        "other",
    ]
    for flags in ([pattern], []):
        assert (
            "3 unchanged"
            in xfleet("run", tmp_path / "logs", "--output", tmp_path / "out", *flags).out
        )


@pytest.mark.parametrize("pattern", ["(", r"node(\d)"])
def test_a_pattern_that_cannot_name_anything(tmp_path, pattern):
    assert xfleet("run", tmp_path, "--output", tmp_path, "--name_pattern", pattern).status == 2


def test_a_capture_in_two_formats_counts_once_unless_the_better_is_bad(tmp_path):
    data = space(host(event("op")))
    for name, xspace in [("good", data), ("empty", b"")]:
        put(tmp_path / f"logs/{name}.xplane.riegeli", riegeli(chunk(data)))
        put(tmp_path / f"logs/{name}.xplane.pb", xspace)
    xfleet("run", tmp_path / "logs", "--output", tmp_path / "out")
    read = "SELECT parse_filename(path) FROM files WHERE status = 'ok' ORDER BY 1"
    assert query(tmp_path / "out", read) == [("empty.xplane.riegeli",), ("good.xplane.pb",)]


def test_the_case_of_a_folder_for_each_rank(shared, tmp_path):
    xfleet("run", shared.with_name("cases") / "layout/folder-per-rank", "--output", tmp_path)
    assert query(tmp_path, "SELECT run, hosts FROM findings WHERE kind = 'slow_host'") == [
        ("folder-per-rank/2026_01_05_12_00_58", ["node-2"])
    ]
