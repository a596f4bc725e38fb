"""Packs the installed xfleet for workers that do not have it, however it was installed here."""

import base64
import hashlib
import io
import os
import platform
import re
import sys
import sysconfig
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    WorkerOptions,
)

import xfleet

_WORKERS_GLIBC = (2, 36)  # That of the Debian in Beam's containers.
_ARM_MACHINES = ("t2a-", "c4a-", "n4a-")
_SOURCES = (".py", ".pyi", ".pyx", ".pxd", ".proto", ".jinja", ".yaml", ".gz", ".typed")

_PYPROJECT = """
[build-system]
requires = ["setuptools>=77", "Cython>=3.1"]
build-backend = "setuptools.build_meta"
"""
_SETUP = """
from Cython.Build import cythonize
from setuptools import find_packages, setup

setup(
    name="xfleet",
    version={version!r},
    install_requires={requirements!r},
    packages=find_packages(),
    package_data={{"": ["*"]}},
    ext_modules=cythonize("xfleet/*/*.pyx"),
)
"""


def stage_xfleet(options: PipelineOptions, scratch: str) -> None:
    """Adds xfleet to the packages that Beam stages, unless the user has seen to it."""
    setup, workers = options.view_as(SetupOptions), options.view_as(WorkerOptions)
    packages = setup.extra_packages or []
    if (
        options.view_as(PortableOptions).environment_type in ("LOOPBACK", "PROCESS", "EXTERNAL")
        or workers.sdk_container_image
        or any(os.path.basename(package).startswith("xfleet-") for package in packages)
    ):
        return
    pack = pack_wheel if _kernel_runs_on(workers.machine_type or "") else pack_sdist
    setup.extra_packages = [*packages, str(pack(Path(scratch)))]


def _kernel_runs_on(machine_type: str) -> bool:
    library, version = platform.libc_ver()
    processor = "aarch64" if machine_type.startswith(_ARM_MACHINES) else "x86_64"
    return (
        sysconfig.get_platform() == f"linux-{processor}"
        and library == "glibc"
        and tuple(map(int, version.split(".")[:2])) <= _WORKERS_GLIBC
    )


def pack_wheel(folder: Path) -> Path:
    """With the kernel as it was compiled here."""
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    tag = f"{python}-{python}-{re.sub('[-.]', '_', sysconfig.get_platform())}"
    name = f"xfleet-{metadata.version('xfleet')}"
    about = [
        ("Metadata-Version", "2.1"),
        ("Name", "xfleet"),
        ("Version", metadata.version("xfleet")),
    ]
    about += [("Requires-Dist", requirement) for requirement in _requirements()]

    files = _files(*_SOURCES, sysconfig.get_config_var("EXT_SUFFIX"))
    files[f"{name}.dist-info/METADATA"] = "".join(f"{k}: {v}\n" for k, v in about).encode()
    files[f"{name}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    record = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items()]
    files[f"{name}.dist-info/RECORD"] = "".join([*record, f"{name}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(
        wheel := folder / f"{name}-{tag}.whl", "w", zipfile.ZIP_DEFLATED
    ) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return wheel


def pack_sdist(folder: Path) -> Path:
    """For each worker to compile, when it is another kind of machine than this one."""
    version = metadata.version("xfleet")
    setup = _SETUP.format(version=version, requirements=_requirements())
    files = _files(*_SOURCES) | {"setup.py": setup.encode(), "pyproject.toml": _PYPROJECT.encode()}
    with tarfile.open(sdist := folder / f"xfleet-{version}.tar.gz", "w:gz") as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(f"xfleet-{version}/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return sdist


def _requirements() -> list[str]:
    return [each for each in metadata.requires("xfleet") or [] if "extra ==" not in each]


def _files(*suffixes: str) -> dict[str, bytes]:
    package = Path(xfleet.__file__).parent
    # In a checkout, some of the subpackages are links.
    found = (Path(at, n) for at, _, names in os.walk(package, followlinks=True) for n in names)
    return {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(found)
        if path.name.endswith(suffixes)
    }


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
