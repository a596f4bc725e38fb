import contextlib
from types import SimpleNamespace

import pytest

from tests.support.buckets import bucket_folder
from tests.support.proxy import proxy_to


@pytest.fixture(params=["gcs", "s3"])
def bucket(request, monkeypatch):
    """`with bucket.spoiled(fault_for) as flags` sends this process's requests through a proxy."""
    root, flags = request.getfixturevalue(request.param)

    @contextlib.contextmanager
    def spoiled(fault_for):
        port = request.getfixturevalue(f"{request.param}_port")
        with proxy_to(port, fault_for) as proxy, monkeypatch.context() as patch:
            patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{proxy}")
            yield [flag.replace(f":{port}", f":{proxy}") for flag in flags]

    return SimpleNamespace(
        root=root, flags=flags, folder=bucket_folder(root, flags), spoiled=spoiled
    )
