import shutil

import pytest

from tests.support.buckets import bucket_folder, webhook
from tests.support.commands import SAMPLES, put, results, xfleet, xfleet_process
from tests.support.waiting import eventually, files_in, watching


@pytest.mark.parametrize("engine", ["prism", "flink"])
def test_the_batch_job_gives_what_the_local_runner_gives(request, engine, shared, s3, tmp_path):
    broken = put(tmp_path / "broken.xplane.pb", b"")
    inputs = [shared / "fleet", shared / "node_defs", shared / "profiles/rocm-jax-conv", broken]
    xfleet("run", *inputs, "--output", tmp_path / "local")

    output, flags = s3
    ran = xfleet_process(
        "run", *inputs, "--output", output, *flags, *request.getfixturevalue(engine)
    )

    assert (ran.status, ran.err) == (3, "")
    assert results(output, flags) == results(tmp_path / "local")
    assert bucket_folder(output, flags).files(".leases") == {}


@pytest.mark.parametrize("engine", ["prism", "flink"])
def test_the_streaming_job_emits_while_it_runs(request, engine, tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    flags = ["--poll_seconds=1", "--settle_seconds=3", *request.getfixturevalue(engine)]
    with (
        webhook() as (url, texts),
        watching(logs, "--output", output, "--notify", url, *flags) as job,
    ):
        shutil.copytree(SAMPLES / "plugins/profile/slow-host", logs / "slow-host")
        eventually(lambda: len(files_in(output)) == 4)
        assert xfleet("stragglers", output, "--format=json").rows[0]["host"] == "worker-3"

        put(logs / "empty.xplane.pb", b"")
        shutil.copytree(SAMPLES / "nodes", logs / "nodes")
        eventually(lambda: len(files_in(output)) == 7)
        xfleet("run", logs, "--output", tmp_path / "batch")
        eventually(lambda: results(output) == results(tmp_path / "batch"))
        eventually(lambda: any("worker-3 is a straggler" in text for text in texts))
        assert job.poll() is None
