"""Each library's routes to the core workloads.

A peer's module has `set_threads`, `convert` (an operand to the library's own form), and a function
for each workload that it can do. That function takes converted operands and returns its routes by
name.
"""

import os
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

PEERS = {"scipy": "scipy", "graphblas": "graphblas", "torch": "torch", "pydata": "sparse"}
USUAL_PEERS = "scipy", "graphblas", "torch"  # pydata compiles for seconds in each case, then loses


def load_peers(names: Iterable[str], threads: int) -> dict[str, ModuleType]:
    """Sets up the named peers that are installed, before anything else imports them."""
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for scikit-learn, which has no call for it
    peers = {}
    for name in names:
        if not find_spec(PEERS[name]):
            print(f"skipping {name}: pip install '.[bench]' adds it")
            continue
        peers[name] = import_module(f"bench.libraries.with_{name}")
        peers[name].set_threads(threads)
    return peers
