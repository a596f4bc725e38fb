"""Real engines. `make test-engines` installs them. Each fixture gives the flags that reach one."""

import os
import sys

import pytest

from tests.support.commands import ROOT
from tests.support.waiting import background, eventually, is_listening, reserved_port

ENGINES = ROOT / ".engines"


@pytest.fixture
def port():
    with reserved_port() as reserved:
        yield reserved


@pytest.fixture
def prism(port):
    with background(ENGINES / "prism", f"-job_port={port}", "-serve_http=false", "-log_level=warn"):
        eventually(lambda: is_listening(port))
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--environment_type=LOOPBACK",
        ]


@pytest.fixture
def flink(port, tmp_path):
    """With parallelism 2, and each worker a process of its own."""
    server = ["java", "-cp", ENGINES / "flink/*"]
    server += ["org.apache.beam.runners.flink.FlinkJobServerDriver", "--flink-master=[local]"]
    server += [f"--job-port={port}", "--artifact-port=0", "--expansion-port=0"]
    # The pool starts whichever `python` is first on the PATH.
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    # Workers have credentials of their own: those of the command line never reach them.
    environment |= {"AWS_ACCESS_KEY_ID": "worker", "AWS_SECRET_ACCESS_KEY": "its-secret"}
    workers = ["-m", "apache_beam.runners.worker.worker_pool_main"]
    with (
        reserved_port() as pool,
        background(*server, f"--artifacts-dir={tmp_path}/artifacts"),
        background(sys.executable, *workers, f"--service_port={pool}", env=environment),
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
