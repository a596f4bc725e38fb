import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.commands import ROOT, xfleet

os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")

# A shell ignores Ctrl-C for what it runs in the background, and the jobs that we start would too.
signal.signal(signal.SIGINT, signal.default_int_handler)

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


@pytest.fixture(scope="session")
def browser():
    import shutil

    from playwright.sync_api import sync_playwright

    require(chromium := shutil.which("chromium"), "chromium on the PATH")
    # Nothing but loopback resolves, so a page that needs the network fails here too.
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)
