"""Builds the Cython runtime; the package's metadata is in pyproject.toml."""

import os
import shutil
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

RUNTIME = Path("_runtime")
PXD_ROOT = Path("build/pxd")
JOBS = os.cpu_count() or 1

# Integer results wrap around as NumPy's do.
GCC_FLAGS = ["-O3", "-g0", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno"]

# `make sanitize` sets this.
SANITIZE = os.environ.get("COITERATE_SANITIZE") == "1"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []
if SANITIZE:
    # An absent lane's position may be anything; its address is worked out, but never read.
    GCC_FLAGS += [*SANITIZERS, "-fno-sanitize=pointer-overflow", "-Og", "-g1"]


def mirror_pxd_files() -> None:
    """`cimport` looks files up by package path, which the source folders do not have."""
    package = PXD_ROOT / "coiterate" / "_runtime"
    package.mkdir(parents=True, exist_ok=True)
    for stale in package.glob("*.pxd"):
        if not (RUNTIME / stale.name).exists():
            stale.unlink()
    (package.parent / "__init__.pxd").touch()
    for source in RUNTIME.glob("*.pxd"):
        shutil.copy2(source, package)


def extension(source: Path) -> Extension:
    return Extension(
        f"coiterate._runtime.{source.stem}",
        [source.as_posix()],
        include_dirs=[numpy.get_include(), str(RUNTIME)],
        depends=[path.as_posix() for path in RUNTIME.glob("*.h")],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ("CYTHON_CCOMPLEX", "0"),
        ],
        extra_compile_args=GCC_FLAGS,
        extra_link_args=SANITIZERS,
    )


if __name__ == "__main__":
    mirror_pxd_files()
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sorted(RUNTIME.glob("*.pyx"))],
            build_dir="build/sanitize/cython" if SANITIZE else "build/cython",
            include_path=[str(PXD_ROOT)],
            nthreads=JOBS if sys.platform == "linux" else 0,
            compiler_directives={
                "language_level": 3,
                "boundscheck": SANITIZE,
                "wraparound": False,
                "initializedcheck": SANITIZE,
                "cdivision": True,
                "auto_pickle": False,
            },
        ),
        options={"build_ext": {"parallel": JOBS}},
    )
