import shutil

import pytest

from tests.support.commands import SAMPLES, put, xfleet
from tests.support.folders import FOR_EVERY_TABLE
from tests.support.spaces import event, line, plane, space


@pytest.fixture
def logs(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "logs")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """Inputs for every table, and their output."""
    logs = tmp_path_factory.mktemp("whole") / "logs"
    put(logs / "cpu/a.xplane.pb", min(SAMPLES.rglob("*.xplane.pb")).read_bytes())
    put(logs / "gpu/b.xplane.pb", space(plane("/device:GPU:0", line(event("gemm")))))
    put(logs / "node_defs", min((SAMPLES / "nodes").iterdir()).read_bytes())
    assert xfleet("run", logs, "--output", logs.with_name("out"), *FOR_EVERY_TABLE).status == 0
    return logs, logs.with_name("out")
