"""Builds the example against the installed coiterate: `python setup.py build_ext --inplace`.

It needs Cython and a C compiler. The runtime's classes may change in any release, so build it
again after an upgrade.
"""

import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import coiterate._runtime

RUNTIME = Path(coiterate._runtime.__file__).parent
PXD_ROOT = Path("build/pxd")

# `cimport` looks files up by package path, which an editable install does not have.
package = PXD_ROOT / "coiterate" / "_runtime"
for source in RUNTIME.rglob("*.pxd"):
    mirrored = package / source.relative_to(RUNTIME)
    mirrored.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, mirrored)
(package.parent / "__init__.pxd").touch()

extension = Extension("row_argmax", ["row_argmax.pyx"], include_dirs=[str(RUNTIME)])
setup(ext_modules=cythonize([extension], build_dir="build", include_path=[str(PXD_ROOT)]))
