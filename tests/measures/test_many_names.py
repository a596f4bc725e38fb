"""Profiles with very many names or threads take short cuts, which must not change their totals."""

import random

import pytest

from tests.support import odd_files
from tests.support.commands import put, query, results, xfleet
from tests.support.formats import kineto, span
from tests.support.spaces import event, line, plane, space
from xfleet import limits
from xfleet.measures import PROFILE_TABLES, Measures, measure_profile
from xfleet.measures.ops import _plane_ops
from xfleet.readers._kineto import read_kineto
from xfleet.xspace import decode_profile

REQUESTS = 300


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(limits, "UNPOOLED_KINDS", 200)
    monkeypatch.setattr(limits, "FEWEST_IN_A_POOL", 100)


def requests(name="request_{}", category="user_annotation"):
    """Each has an op inside, with an id of its own. The seventh takes far longer than the rest."""
    events = [span("user_annotation", f"ProfilerStep#{n}", 3000 * n, 3000) for n in range(10)]
    for at in range(REQUESTS):
        events.append(span(category, name.format(at), 100 * at, 90 if at == 7 else 10 + at % 5))
        events.append(span("python_function", f"nn.Module: Linear_{at % 3 // 2}", 100 * at + 1, 8))
        events.append(span("python_function", f"model.py({at % 5 // 3}): forward", 100 * at + 2, 6))
        shapes = {"Input Dims": [[8, at % 4]], "Input type": ["float"]}
        events.append(span("cpu_op", f"custom::op{at // 2}", 100 * at + 3, 2 + at % 3, **shapes))
    return kineto(*events)


def pools_in(trace, step_marker=None):
    profile = read_kineto([trace])
    profile.step_marker = step_marker
    ops = Measures(profile).planes["/host:CPU"].plane_ops.ops
    return {op.name for op in ops if "<id>" in op.name}


def test_pooled_ops_keep_their_rows_their_steps_and_their_trace(tmp_path, request):
    put(trace := tmp_path / "in/rank-0.pt.trace.json", requests())
    xfleet("run", trace, "--output", whole := tmp_path / "whole")
    request.getfixturevalue("low_limits")
    ran = xfleet("run", trace, "--output", pooled := tmp_path / "pooled")

    assert (ran.status, "449 op names that differ only in an id" in ran.out) == (0, True)
    ops = query(pooled, "FROM ops ORDER BY name")
    assert query(pooled, "SELECT DISTINCT scope FROM ops WHERE name = 'custom::op0'") != [(None,)]
    assert len(ops) == 450 and ops == query(whole, "FROM ops ORDER BY name")
    before, after = results(whole), results(pooled)
    for name in ["steps", *(name for name in before if name.startswith("traces/"))]:
        assert before[name] == after[name]
    by_name = "SELECT name, sum(self_ps) FROM step_ops GROUP BY name ORDER BY name"
    names, times = zip(*query(pooled, by_name), strict=True)
    assert names == ("custom::op<id>", "request_7", "request_<id>")
    assert sum(times) == sum(ps for _, ps in query(whole, by_name))


def test_the_library_gives_a_row_for_each_name_too(low_limits):
    ops = measure_profile(read_kineto([requests()]))["ops"].to_pylist()
    assert len({op["name"] for op in ops}) == len(ops) == 450
    assert not any("<id>" in op["name"] for op in ops)


@pytest.mark.parametrize(
    ("name", "category", "step_marker"),
    [
        ("execute_context_0(0)_generation_{0}({0})", "user_annotation", None),
        ("request_{}", "user_annotation", "request"),
        ("request_{}", "user_annotation", r"^request_\D"),
        ("model.py({}): forward", "python_function", None),
        ("nn.Module: Linear_{}", "python_function", None),
    ],
)
def test_digits_that_mean_something_are_kept(low_limits, name, category, step_marker):
    assert pools_in(requests(name, category), step_marker) == {"custom::op<id>"}


@pytest.mark.parametrize("name", ["job {:08x}-beef", "object at 0x7f{:04x}"])
def test_hashes_and_addresses_are_ids(low_limits, name):
    assert pools_in(requests(name)) == {"custom::op<id>", name.rpartition(" ")[0] + " <id>"}


def test_an_op_with_the_very_name_of_a_pool_keeps_its_row(low_limits):
    ops = (span("cpu_op", f"op{at}", 10 * at, 1) for at in range(REQUESTS))
    rows = measure_profile(read_kineto([kineto(*ops, span("cpu_op", "op<id>", 5000, 900))]))["ops"]
    times = dict(zip(rows["name"].to_pylist(), rows["total_ps"].to_pylist(), strict=True))
    assert (len(rows), times["op<id>"]) == (REQUESTS + 1, 900 * 10**6)


@pytest.mark.parametrize("fact", ["occurrences", "source"])
def test_ops_with_facts_of_their_own_are_not_pooled(low_limits, fact):
    titles = [f"request_{at}" for at in range(REQUESTS)]
    constants = {title: {"source": "a.py:1"} for title in titles if fact == "source"}
    events = (event(title, 10 * at, 5) for at, title in enumerate(titles))
    host = plane("/host:CPU", line(*events), constants=constants)
    for each in host.lines[0].events if fact == "occurrences" else ():
        each.num_occurrences = 3
    values = measure_profile(decode_profile(space(host)))["ops"][fact].to_pylist()
    assert values == [{"occurrences": 3, "source": "a.py:1"}[fact]] * REQUESTS


def test_hosts_and_runs_on_either_side_of_the_limit_do_not_seem_to_differ(tmp_path, low_limits):
    def put_rank(run, rank, names):
        steps = (span("user_annotation", f"ProfilerStep#{n}", 3000 * n, 3000) for n in range(10))
        ops = (span("cpu_op", f"op{at % names}", 10 * at, 9) for at in range(3000))
        put(tmp_path / f"in/{run}/rank-{rank}.pt.trace.json", kineto(*steps, *ops, rank=rank))

    for run, names in {"under": [180, 180], "over": [220, 220], "both": [180, 220]}.items():
        for rank, count in enumerate(names):
            put_rank(run, rank, count)
    xfleet("run", tmp_path / "in", "--output", out := tmp_path / "out")
    for runs in (["under", "over"], ["over", "under"], ["both", "over"]):
        rows = xfleet("diff", out, *runs, "--format", "json").rows
        assert sum(row["run_ms"] for row in rows) == pytest.approx(3, abs=0.01)
        assert not [row for row in rows if "<id>" in row["name"]]
    named = query(out, "SELECT run FROM findings WHERE kind = 'op' AND text LIKE '%<id>%'")
    assert named == [("over",)]


def test_by_default_only_very_many_names_are_pooled():
    assert pools_in(odd_files.pytorch_trace(5000, names=5000)) == set()
    assert pools_in(odd_files.pytorch_trace(30_000, names=30_000)) == {"aten::<id>"}


@pytest.mark.parametrize("seed", range(5))
def test_short_threads_give_the_same_together_as_one_by_one(seed, monkeypatch):
    chance = random.Random(seed)

    def anything():
        name = chance.choice(["load_batch", "wait", "PjitFunction(f)", "dot.1", "$a.py:1 f"])
        stats = {"hlo_op": name, "hlo_module": "m"} if name == "dot.1" else {}
        return event(name, chance.randrange(1000), chance.choice([0, 5, 50, 500]), **stats)

    steps = line(*(event("train", 100 * n, 90, _r=1, step_num=n) for n in range(10)), id=0)
    threads = [
        line(
            *(anything() for _ in range(chance.choice([0, 1, 3, 40]))),
            id=number,
            name=chance.choice(["python", "python", "tf_XLAEigen/1"]),
        )
        for number in range(1, 200)
    ]
    data = space(plane("/host:CPU", *threads[:50], steps, *threads[50:]))

    def tables():
        measures = Measures(decode_profile(data))
        lines = len(measures.planes["/host:CPU"].plane_ops.swept_lines)
        return lines, [[*table.batches(measures)] for table in PROFILE_TABLES]

    fewer, together = tables()
    monkeypatch.setattr(_plane_ops, "_SHORT_THREAD", 1)
    more, one_by_one = tables()
    assert fewer < more and together == one_by_one
