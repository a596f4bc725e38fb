"""Packs the installed xfleet for workers that do not have it, however it was installed here."""

import os
import platform
import re
import shutil
import sysconfig
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

import build
from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    WorkerOptions,
)
from packaging.requirements import Requirement
from pyproject_hooks import quiet_subprocess_runner

import xfleet

_WORKERS_GLIBC = (2, 36)  # That of the Debian in Beam's containers.
_ARM_MACHINES = ("t2a-", "c4a-", "n4a-")

_PYPROJECT = """
[build-system]
requires = ["setuptools>=77", "Cython>=3.1"]
build-backend = "setuptools.build_meta"
"""
_SETUP = """
from setuptools import Distribution, Extension, find_packages, setup

class ForOnePlatform(Distribution):
    def has_ext_modules(self):
        return True

setup(
    name="xfleet",
    version={version!r},
    install_requires={requirements!r},
    packages=find_packages(),
    package_data={{"": ["*", "assets/*"]}},
    ext_modules=[
        Extension(source[:-4].replace("/", "."), [source], extra_compile_args=["-O3"])
        for source in {to_compile!r}
    ],
    distclass=ForOnePlatform,
)
"""


def stage_xfleet(options: PipelineOptions, scratch: str, extras: Collection[str]) -> None:
    """Adds xfleet to the packages that Beam stages, unless the user has seen to it."""
    setup, workers = options.view_as(SetupOptions), options.view_as(WorkerOptions)
    packages = setup.extra_packages or []
    if (
        options.view_as(PortableOptions).environment_type in ("LOOPBACK", "PROCESS", "EXTERNAL")
        or workers.sdk_container_image
        or any(os.path.basename(package).startswith("xfleet-") for package in packages)
    ):
        return
    is_compiled = _kernel_runs_on(workers.machine_type or "")
    setup.extra_packages = [*packages, pack(Path(scratch), extras, is_compiled=is_compiled)]


def _kernel_runs_on(machine_type: str) -> bool:
    library, version = platform.libc_ver()
    processor = "aarch64" if machine_type.startswith(_ARM_MACHINES) else "x86_64"
    return (
        sysconfig.get_platform() == f"linux-{processor}"
        and library == "glibc"
        and tuple(map(int, version.split(".")[:2])) <= _WORKERS_GLIBC
    )


def pack(folder: Path, extras: Collection[str], *, is_compiled: bool) -> str:
    """Returns the path of a wheel with this machine's kernel, or of source for workers to compile.

    Workers install it by its path, which can name no extra. So it requires what the `extras` do.
    """
    project = folder / "project"
    left_out = shutil.ignore_patterns("__pycache__", *([] if is_compiled else ["*.so"]))
    shutil.copytree(Path(xfleet.__file__).parent, project / "xfleet", ignore=left_out)
    # In a checkout, users keep configs of their own there, with keys and webhooks in them.
    for config in (project / "xfleet/configs").iterdir():
        if not re.fullmatch(r"__init__\.py|devices-.*\.yaml", config.name):
            (shutil.rmtree if config.is_dir() else os.remove)(config)
    sources = [path.relative_to(project).as_posix() for path in project.glob("xfleet/*/*.pyx")]
    setup = _SETUP.format(
        version=metadata.version("xfleet"),
        requirements=_requirements(extras),
        to_compile=[] if is_compiled else sorted(sources),
    )
    (project / "setup.py").write_text(setup)
    (project / "pyproject.toml").write_text(_PYPROJECT)
    builder = build.ProjectBuilder(project, runner=quiet_subprocess_runner)
    return builder.build("wheel" if is_compiled else "sdist", folder)


def _requirements(extras: Collection[str]) -> list[str]:
    wanted = []
    for each in map(Requirement, metadata.requires("xfleet") or []):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras):
            each.marker = None
            wanted.append(str(each))
    return wanted
