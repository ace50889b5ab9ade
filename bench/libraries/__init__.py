"""Each library's routes to the suite's workloads.

A peer's module has `set_threads`, `convert` (an operand to the library's own form), `read` (a
result to NumPy or SciPy), and a function for each workload that it can do. That function takes
converted operands and returns its routes by name; the peer's time is that of its fastest route.
"""

import importlib
import importlib.util
from collections.abc import Iterable
from types import ModuleType

PEERS = {"scipy": "scipy", "graphblas": "graphblas", "torch": "torch", "pydata": "sparse"}


def load_peers(names: Iterable[str], threads: int) -> dict[str, ModuleType]:
    """The named peers that are installed."""
    peers = {}
    for name in names:
        if importlib.util.find_spec(PEERS[name]):
            peers[name] = importlib.import_module(f"bench.libraries.with_{name}")
            peers[name].set_threads(threads)
    return peers
