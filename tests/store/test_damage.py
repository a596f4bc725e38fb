"""Any one file of the folder may be lost or cut short."""

import shutil

import pytest

from tests.support.commands import query, xfleet
from tests.support.folders import DAMAGES, cut, everything


@pytest.mark.parametrize("damage", DAMAGES)
def test_queries_do_not_miss_a_commit_or_the_format_file(whole, output, damage):
    shutil.copytree(whole[1], output)
    for path in [output / "FORMAT", *(output / "commits").glob("*.json")]:
        DAMAGES[damage](path)
    assert query(output, "FROM ops ORDER BY ALL") == query(whole[1], "FROM ops ORDER BY ALL")


def zero_the_footer(path):
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))


@pytest.mark.parametrize("damage", [*DAMAGES.values(), zero_the_footer])
def test_a_query_names_the_shard_and_the_remedy_and_others_still_work(whole, output, damage):
    shutil.copytree(whole[1], output)
    for table, command, *arguments in [
        ("steps", "sql", "FROM steps"),
        ("summaries", "diff", "cpu", "gpu"),
        ("findings", "report"),
    ]:
        (shard,) = (output / "tables" / table).iterdir()
        sound = shard.read_bytes()
        damage(shard)
        ran = xfleet(command, output, *arguments)
        assert (ran.status, ran.err.count("\n")) == (1, 1)
        assert ran.err.startswith(f"xfleet: {shard} is ")
        assert "run the job again" in ran.err
        nodes = xfleet("sql", output, "SELECT count(*) AS n FROM nodes", "--format=json")
        assert nodes.rows == [{"n": 32}]
        shard.write_bytes(sound)


def test_rows_that_cannot_be_rebuilt_are_reported_and_the_rest_is_kept(logs, output):
    xfleet("run", logs, "--output", output, "--direct_num_workers=1")
    steps = query(output, "FROM steps ORDER BY ALL")
    (gone := logs / "plugins/profile/baseline/worker-1.xplane.pb").rename(logs / "elsewhere")
    min((output / "tables/ops").iterdir()).unlink()

    ran = xfleet("run", logs, "--output", output)

    assert ran.status == 3
    assert f"could not be built again:\n  {gone}: ops\n" in ran.out
    assert query(output, "SELECT count(DISTINCT (run, host)) FROM ops") == [(7,)]
    assert query(output, "FROM steps ORDER BY ALL") == steps
    assert query(output, "SELECT host FROM files WHERE status <> 'ok'") == [("worker-1",)]
    assert "lost their rows in ops (1)" in xfleet("sql", output, "FROM ops").err

    (logs / "elsewhere").rename(gone)
    assert xfleet("run", logs, "--output", output).status == 0
    assert xfleet("sql", output, "FROM ops").err == ""


@pytest.mark.slow
def test_inputs_of_another_job_are_read_again_as_they_were(logs, output):
    xfleet("run", logs / "plugins/profile/baseline", "--output", output, "--events")
    xfleet("run", logs / "nodes", "--output", output)
    before = everything(output)
    cut(min((output / "tables/events").iterdir()))
    assert xfleet("run", logs / "nodes", "--output", output, "--trace_format=none").status == 0
    assert everything(output) == before


@pytest.mark.slow
def test_a_folder_is_repaired_even_if_all_its_inputs_are_gone(logs, output):
    xfleet("run", logs, "--output", output)
    shutil.rmtree(logs / "plugins"), shutil.rmtree(logs / "nodes")
    min((output / "tables/step_ops").iterdir()).unlink()
    assert xfleet("run", logs, "--output", output).status == 3
    assert 0 < query(output, "SELECT count(DISTINCT (run, host)) FROM step_ops")[0][0] < 8


def test_a_module_that_is_cut_is_not_extracted(whole, output):
    cut(min((shutil.copytree(whole[1], output) / "hlo").iterdir()))
    ((sha256,),) = query(output, "SELECT min(sha256) FROM modules")
    ran = xfleet("modules", output, "--extract", sha256, "--to", output / "module.pb")
    assert (ran.status, "is cut short" in ran.err) == (1, True)
