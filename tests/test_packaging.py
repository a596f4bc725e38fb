"""Installed outside the checkout, in an environment with no extras."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.commands import ROOT, SAMPLES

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


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiler")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_job_runs(repository, tmp_path, source):
    requirement = f"git+file://{repository}"
    if source == "wheel":
        check(UV, "build", "--python", sys.executable, cwd=repository)  # By way of the sdist.
        (requirement,) = repository.glob("dist/*.whl")
        tops = {name.split("/")[0] for name in zipfile.ZipFile(requirement).namelist()}
        assert {top for top in tops if not top.endswith(".dist-info")} == {"xfleet"}
    check(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    check(UV, "pip", "install", "--python", "env/bin/python", requirement, cwd=tmp_path)
    shutil.rmtree(repository)

    assert "8 traces" in check("env/bin/xfleet", "run", SAMPLES, "--output=out", cwd=tmp_path)

    for url, extra in (("gs://bucket/logs", "gcp"), ("s3://bucket/logs", "aws")):
        failed = call("env/bin/xfleet", "run", url, "--output=out", cwd=tmp_path)
        assert failed.returncode == 1
        assert failed.stderr == f"xfleet: {url[:5]} needs xfleet's `{extra}` extra: install it\n"
