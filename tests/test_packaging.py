"""Installed outside the checkout, in an environment with no extras."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.commands import ROOT, SAMPLES, put

UV = Path(sys.executable).with_name("uv")


def call(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def check(*command, cwd):
    done = call(*command, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A repository of the files as they are now, committed or not."""
    target = tmp_path / "repository"
    for name in check("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).split("\0"):
        if name and (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name, follow_symlinks=False)
    check("git", "init", cwd=target)
    check("git", "add", ".", cwd=target)
    check("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", cwd=target)
    return target


def docker_context(repository, tmp_path):
    """The files that .dockerignore lets in."""
    first, *exceptions = re.findall(r"^[^#\n].*", (repository / ".dockerignore").read_text(), re.M)
    assert first == "*"
    for pattern in exceptions:
        for path in repository.glob(pattern.removeprefix("!")):
            target = tmp_path / "context" / path.relative_to(repository)
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, target)
    return tmp_path / "context"


def test_the_image_gets_no_config_of_the_users_and_the_launchers_beam(repository, tmp_path):
    for name in ("mine.yaml", "configs/mine.yaml", "configs/dataflow.yaml", ".env"):
        (repository / name).write_text("notify: https://hooks.example/" + "s3cret" * 2)
    files = [path for path in docker_context(repository, tmp_path).rglob("*") if path.is_file()]
    assert files and not any(b"s3cret" * 2 in path.read_bytes() for path in files)

    docker = put(tmp_path / "bin/docker", b'#!/bin/sh\necho "$@"\n')
    docker.chmod(0o755)
    path, venv = f"PATH={docker.parent}:{os.environ['PATH']}", Path(sys.prefix)
    said = check("env", path, "make", "-o", f"{venv}/.product", "image", f"VENV={venv}", cwd=ROOT)
    python = "{}.{}".format(*sys.version_info)
    assert f"BASE=apache/beam_python{python}_sdk:{version('apache-beam')} ." in said


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiler")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_job_runs(repository, tmp_path, source):
    requirement = f"git+file://{repository}"
    if source == "wheel":
        # From what the image is built from, and by way of the sdist.
        check(UV, "build", "--python", sys.executable, cwd=docker_context(repository, tmp_path))
        (requirement,) = tmp_path.glob("context/dist/*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {"xfleet/configs/devices-t4.yaml", "xfleet/graph/tensorflow_ops.pb.gz"} < {*names}
        tops = {name.split("/")[0] for name in names}
        assert {top for top in tops if not top.endswith(".dist-info")} == {"xfleet"}
    check(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    check(UV, "pip", "install", "--python", "env/bin/python", requirement, cwd=tmp_path)
    shutil.rmtree(repository)

    assert "8 traces" in check("env/bin/xfleet", "run", SAMPLES, "--output=out", cwd=tmp_path)

    for url, extra in (("gs://bucket/logs", "gcp"), ("s3://bucket/logs", "aws")):
        failed = call("env/bin/xfleet", "run", url, "--output=out", cwd=tmp_path)
        assert failed.returncode == 1
        assert failed.stderr == f"xfleet: {url[:5]} needs xfleet's `{extra}` extra: install it\n"
