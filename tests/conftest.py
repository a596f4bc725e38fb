import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.commands import ROOT, put, xfleet
from tests.support.perfetto import serving_the_viewer

pytest_plugins = ["tests.support.emulators"]

os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")
# A test that names a bucket without starting an emulator must not reach the real service.
os.environ.update(
    dict.fromkeys(["STORAGE_EMULATOR_HOST", "AWS_ENDPOINT_URL"], "http://127.0.0.1:1")
)

# A shell ignores Ctrl-C for what it runs in the background, and the jobs that we start would too.
signal.signal(signal.SIGINT, signal.default_int_handler)

# With TensorFlow, JAX and Beam loaded, a full collection looks at a million objects.
gc.set_threshold(100_000)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def require(present, what):
    """Skips a test whose prerequisite is absent, except in CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared() -> Path:
    folder = ROOT.parent / "shared" / "data"
    require(folder.is_dir(), "the shared data in ../shared")
    return folder


@pytest.fixture(scope="session")
def graph_cases(shared) -> Path:
    folder = shared.parent / "cases" / "graphs"
    require(folder.is_dir(), "the cases in ../shared/cases/graphs")
    return folder


@pytest.fixture(scope="session")
def pytorch_cases(shared) -> Path:
    folder = shared.parent / "cases" / "pytorch"
    require(folder.is_dir(), "the cases in ../shared/cases/pytorch")
    return folder


@pytest.fixture(scope="session")
def shared_output(shared, tmp_path_factory):
    """The default job over all the real profiles and record files."""
    output = tmp_path_factory.mktemp("shared-output")
    inputs = [shared / "profiles", shared / "fleet", shared / "node_defs"]
    assert xfleet("run", *inputs, "--output", output).status == 0
    return output


@pytest.fixture(scope="session")
def sample_output(tmp_path_factory):
    output = tmp_path_factory.mktemp("sample-output")
    assert xfleet("run", ROOT / "samples", "--output", output).status == 0
    return output


@pytest.fixture
def quick_compiler(tmp_path, monkeypatch):
    """For tests that build the package. CFLAGS would not do, since our own -O3 comes after it."""
    script = put(tmp_path / "quick-cc", b'#!/bin/sh\nexec cc "$@" -O0 -g0\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))


@pytest.fixture(scope="session")
def browser():
    import shutil

    from playwright.sync_api import sync_playwright

    require(chromium := shutil.which("chromium"), "chromium on the PATH")
    # Nothing but loopback resolves, so a page that needs the network fails here too.
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture(scope="session")
def viewer():
    """The address of a real build of Perfetto."""
    with serving_the_viewer() as address:
        yield address
