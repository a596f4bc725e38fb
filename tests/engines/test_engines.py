import shutil

import pytest

from tests.support.commands import SAMPLES, put, results, xfleet, xfleet_process
from tests.support.waiting import eventually, files_in, watching


@pytest.mark.parametrize("engine", ["prism", "flink"])
def test_the_batch_job_gives_what_the_local_runner_gives(request, engine, shared, tmp_path):
    broken = put(tmp_path / "broken.xplane.pb", b"")
    inputs = [shared / "fleet", shared / "node_defs", shared / "profiles/rocm-jax-conv", broken]
    xfleet("run", *inputs, "--output", tmp_path / "local")

    ran = xfleet_process(
        "run", *inputs, "--output", tmp_path / engine, *request.getfixturevalue(engine)
    )

    assert (ran.status, ran.err) == (3, "")
    assert results(tmp_path / engine) == results(tmp_path / "local")


@pytest.mark.parametrize("engine", ["prism", "flink"])
def test_the_streaming_job_emits_while_it_runs(request, engine, tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    flags = ["--poll_seconds=1", "--settle_seconds=3", *request.getfixturevalue(engine)]
    with watching(logs, "--output", output, *flags) as job:
        shutil.copytree(SAMPLES / "plugins/profile/slow-host", logs / "slow-host")
        eventually(lambda: len(files_in(output)) == 4)
        assert xfleet("stragglers", output, "--format=json").rows[0]["host"] == "worker-3"

        put(logs / "empty.xplane.pb", b"")
        shutil.copytree(SAMPLES / "nodes", logs / "nodes")
        eventually(lambda: len(files_in(output)) == 7)
        xfleet("run", logs, "--output", tmp_path / "batch")
        eventually(lambda: results(output) == results(tmp_path / "batch"))
        assert job.poll() is None
