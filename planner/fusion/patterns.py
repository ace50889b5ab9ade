"""Recognises the results that have exactly the entries of one operand."""

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.lattice.sources import Iterate, Nest, ungated, walks_level


def whole_walk(nest: Nest, costs: Costs) -> Read | None:
    """Gives the sorted read whose sparse levels a nest walks whole, with one loop for each."""
    loops = nest.indices
    sources = [ungated(costs.join_trees.of_loop(nest, k, loops[:n])) for n, k in enumerate(loops)]
    if not (sources and isinstance(last := sources[-1], Iterate)):
        return None
    read, tensor = last.read, last.read.source
    if not (tensor.ordered and tensor.n_carrying == len(loops)) or tensor.tiling:
        return None
    if any(any(view.kind) for view in tensor.views) or any(n.loose for n in tensor.layout):
        return None
    is_whole = all(
        read.by_level[n].bare == index
        and (tensor.layout[n].dense or walks_level(sources[n], read, n))
        and costs.coverage.equals_size(read, index)
        for n, index in enumerate(loops)
    )
    return read if is_whole else None
