"""The example that cimports the shipped .pxd files builds, and gives NumPy's answers."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp

EXAMPLE = Path(__file__).parents[2] / "examples" / "cython_sink"


def test_the_example_sink(tmp_path, monkeypatch):
    for name in "setup.py", "row_argmax.pyx":
        shutil.copy(EXAMPLE / name, tmp_path)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "CFLAGS": "-O0 -g0"}, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    row_argmax = importlib.import_module("row_argmax").row_argmax

    rng = np.random.default_rng(0)
    dense = rng.normal(size=(50, 30)) * (rng.random((50, 30)) < rng.random((50, 1)) ** 2)
    for columns in slice(None), slice(3, 20), slice(None, None, -2):
        shown = dense[:, columns]
        expected = np.where(shown.any(1), np.where(shown, shown, -np.inf).argmax(1), -1)
        for block in 2, 7, 2048:
            found = row_argmax(sp.csr_array(dense), columns, block)
            np.testing.assert_array_equal(found, expected)
