import pytest

from tests.support.commands import xfleet
from tests.support.jobs import ingest, write_run

OPS = {"fusion.1": 20, "fusion.2": 10, "fusion.3": 2, "dot.4": 8, "copy.5": 1}
RUNS = {
    "base": OPS,
    "again": OPS,
    "renumbered": {"fusion.3": 20, "fusion.1": 10, "fusion.2": 2, "dot.9": 8, "copy.12": 1},
    "slower": {"fusion.2": 20, "fusion.3": 10, "fusion.4": 25, "dot.5": 8, "sort.6": 3},
    "grown": OPS | {"fusion.2": 20},
}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed, (name, ops) in enumerate(RUNS.items()):
        write_run(folder / name, ops, seed=seed)
    write_run(folder / "noisy-1", OPS, steps=5, noise=0.3, seed=3)
    write_run(folder / "noisy-2", OPS, steps=5, noise=0.3, seed=4)
    return ingest(folder)


def changes(output, baseline, run):
    rows = xfleet("diff", output, baseline, run, "--format=json").rows
    assert next(iter(rows[0])) == "name"
    growth = [row["growth_ms"] for row in rows]
    assert growth == sorted(growth, reverse=True)
    real = (row for row in rows if row["change"] != "noise")
    return [(r["name"], r["change"], round(r["growth_ms"]), r["baseline_name"]) for r in real]


@pytest.mark.parametrize("run", ["again", "renumbered"])
def test_nothing_changed(output, run):
    assert changes(output, "base", run) == []
    assert xfleet("diff", output, "base", run, "--fail_over=0").status == 0


def test_the_op_that_grew_is_found_among_renumbered_ones_and_not_what_waits_for_it(output):
    assert changes(output, "base", "slower") == [
        ("fusion.4", "slower", 23, "fusion.3"),
        ("sort.6", "new", 3, None),
        ("copy.5", "vanished", -1, None),
    ]
    assert changes(output, "base", "grown") == [("fusion.2", "slower", 10, None)]


def test_the_gate(output):
    def status(*arguments):
        return xfleet("diff", output, *arguments).status

    assert status("base", "grown") == 0
    assert status("base", "grown", "--fail_over=20%") == 4
    assert status("base", "grown", "--fail_over=30") == 0
    assert status("grown", "base", "--fail_over=0") == 0
    assert status("base", "missing") == 1


def test_a_difference_within_the_noise_passes_the_gate(output):
    pairs = [("noisy-1", "noisy-2"), ("noisy-2", "noisy-1")]
    results = [xfleet("diff", output, *pair, "--fail_over=0") for pair in pairs]
    assert [result.status for result in results] == [0, 0]
    assert all("within the noise" in result.err and "0.0%" not in result.err for result in results)


def test_real_regressions(faults, shared_output):
    assert changes(faults, "healthy", "regression")[0][:2] == ("sort.7", "new")
    assert changes(faults, "healthy", "between")[0][:2] == ("write_metrics", "new")
    assert xfleet("diff", faults, "healthy", "between", "--fail_over=20").status == 4
    assert changes(shared_output, "healthy", "slow-input")[0][:3] == ("load_batch", "slower", 59)
