"""The core suite: a case for each workload on each of its inputs, such as `core.spmv.rmat`."""

import functools
from collections.abc import Iterator
from types import ModuleType

from scipy.sparse import issparse

from bench.harness import Case, Race
from bench.inputs import Entries, Input
from bench.libraries import with_coiterate
from bench.workloads import WORKLOADS, Workload


def _race(workload: Workload, source: Input, peers: dict[str, ModuleType]) -> Race:
    operands = workload.operands(source)
    first = next(iter(operands.values()))
    n_entries = len(first.values) if isinstance(first, Entries) else first.nnz
    routes = {}
    for library, peer in peers.items():
        if hasattr(peer, workload.name) and n_entries <= getattr(peer, "MAX_ENTRIES", n_entries):
            converted = {name: peer.convert(operand) for name, operand in operands.items()}
            for route, call in getattr(peer, workload.name)(**converted).items():
                routes[f"{library}: {route}"] = call
    # Copies, so that no contender finds its operands in cache from the turn before.
    own = {name: held.copy() if issparse(held) else held for name, held in operands.items()}
    ours = with_coiterate.planned_call(workload, with_coiterate.convert(workload, own))
    return Race(ours, **routes)


def cases(sources: list[Input], peers: dict[str, ModuleType], quick: bool) -> Iterator[Case]:
    """With `quick`, a workload's only peers are SciPy and its leaders."""
    for name, workload in WORKLOADS.items():
        wanted = ("scipy", *workload.leaders) if quick else peers
        rivals = {library: peer for library, peer in peers.items() if library in wanted}
        for source in sources:
            if source.kind == workload.kind:
                build = functools.partial(_race, workload, source, rivals)
                yield Case(f"core.{name}.{source.name}", "core", build, workload=name)
