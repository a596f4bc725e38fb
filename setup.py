"""Maps the top-level folders into the package and compiles the kernel."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

# src/xfleet also holds a symlink to each, for mypy and editable installs. Builds do not need them.
MAPPED = ["configs", "pipelines", "protos", "transforms"]

KERNELS = [
    Extension(
        ".".join(source.relative_to("src").with_suffix("").parts),
        [str(source)],
        extra_compile_args=["-O3"],
    )
    for source in sorted(Path("src").glob("xfleet/*/*.pyx"))
]

setup(
    packages=sorted({*find_packages("src"), *(f"xfleet.{name}" for name in MAPPED)}),
    package_dir={"": "src", **{f"xfleet.{name}": name for name in MAPPED}},
    package_data={
        "": ["py.typed", "*.pyi", "*.pyx", "*.pxd", "*.proto", "devices-*.yaml", "assets/*", "*.gz"]
    },
    include_package_data=False,
    ext_modules=cythonize(KERNELS, build_dir="build/cython", include_path=["src"]),
    options={"build_ext": {"parallel": True}},
)
