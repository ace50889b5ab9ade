"""The cases of every suite but the core: users' own expressions, beside their usual tools.

`samples` makes their operands, and `by_hand` compiles a hand-written loop. Every other module holds
cases, and is found without being listed anywhere.
"""

import importlib
import pkgutil
from pathlib import Path

from bench import harness, inputs
from bench.libraries import load_peers


def load_cases(data: Path | None, threads: int = 1) -> list[harness.Case]:
    """Gives every case whose peers are installed. `data` is a folder of real inputs."""
    load_peers(["graphblas", "torch"], threads)
    inputs.FOLDERS[:] = [data] if data else []
    for module in pkgutil.iter_modules(__path__):
        try:
            importlib.import_module(f"{__name__}.{module.name}")
        except ModuleNotFoundError as error:
            if error.name not in ("graphblas", "numba", "sklearn", "torch"):
                raise
            print(f"skipping {module.name}, which needs {error.name}: pip install '.[bench]'")
    return list(harness.CASES.values())
