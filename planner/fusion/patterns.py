"""Recognises the results that have exactly the entries of one operand."""

from coiterate.planner.algebra.expressions import Cast, Fold, Has, Map, Node, Read, Select, parts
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


def is_present_at_entries(root: Node, read: Read) -> bool:
    """Tells whether a node is sure to be present wherever a read has an entry."""
    found: set[Node] = set()
    entry = read.structure.subscripts
    for node in reversed(parts(root)):
        flags = [child in found for child in node.children]
        match node:
            case _ if node.fill is None:
                is_present = True
            case Read():
                is_present = node.source is read.source and node.structure.subscripts == entry
            case Map():
                is_present = (all if node.deciders else any)(c in found for c in node.carriers)
            case Select(children=(condition, *_)):
                is_present = flags[1] and (flags[2] or (isinstance(condition, Has) and flags[0]))
            case _:
                is_present = isinstance(node, Cast | Has | Fold) and flags[0]
        if is_present:
            found.add(node)
    return root in found
