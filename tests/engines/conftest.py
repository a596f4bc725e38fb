"""Real engines. `make test-engines` installs them. Each fixture gives the flags that reach one."""

import os
import sys

import pytest

from tests.support.commands import ROOT
from tests.support.waiting import background, eventually, free_port, is_listening

ENGINES = ROOT / ".engines"


@pytest.fixture
def prism():
    port = free_port()
    with background(ENGINES / "prism", f"-job_port={port}", "-serve_http=false", "-log_level=warn"):
        eventually(lambda: is_listening(port))
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--environment_type=LOOPBACK",
        ]


@pytest.fixture
def flink(tmp_path):
    """With parallelism 2, and each worker a process of its own."""
    port, pool = free_port(), free_port()
    server = ["java", "-cp", ENGINES / "flink/*"]
    server += ["org.apache.beam.runners.flink.FlinkJobServerDriver", "--flink-master=[local]"]
    server += [f"--job-port={port}", "--artifact-port=0", "--expansion-port=0"]
    # The pool starts whichever `python` is first on the PATH.
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    workers = ["-m", "apache_beam.runners.worker.worker_pool_main", f"--service_port={pool}"]
    with (
        background(*server, f"--artifacts-dir={tmp_path}/artifacts"),
        background(sys.executable, *workers, env=environment),
    ):
        eventually(lambda: is_listening(port) and is_listening(pool))
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--environment_type=EXTERNAL",
            f"--environment_config=localhost:{pool}",
            "--environment_cache_millis=60000",
            "--parallelism=2",
            "--sdk_worker_parallelism=2",
        ]
