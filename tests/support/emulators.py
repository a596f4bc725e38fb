"""Buckets, as emulators on loopback."""

import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.waiting import background, eventually, is_listening, reserved_port

BIN = Path(sys.executable).parent
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(scope="session")
def gcs_port():
    options = ["-H", "127.0.0.1", "--in-memory", "--default-bucket", "bucket"]
    with (
        reserved_port() as port,
        background(BIN / "gcp-storage-emulator", "start", "--port", port, *options, **QUIET),
    ):
        eventually(lambda: is_listening(port))
        yield port


@pytest.fixture(scope="session")
def s3_port():
    import boto3

    with (
        reserved_port() as port,
        background(BIN / "moto_server", "-H", "127.0.0.1", "-p", port, **QUIET),
    ):
        eventually(lambda: is_listening(port))
        keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret"}
        client = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys)
        client.create_bucket(Bucket="bucket")
        yield port


@pytest.fixture
def gcs(gcs_port, monkeypatch):
    """A fresh folder, and the flags that reach it."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{gcs_port}")
    return f"gs://bucket/{uuid.uuid4().hex}", []


@pytest.fixture
def s3(s3_port):
    flags = [f"--s3_endpoint_url=http://127.0.0.1:{s3_port}", "--s3_region_name=us-east-1"]
    flags += ["--s3_access_key_id=key", "--s3_secret_access_key=secret"]
    return f"s3://bucket/{uuid.uuid4().hex}", flags
