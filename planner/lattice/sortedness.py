"""Finds the unsorted operands that a nest of loops cannot use as they are.

A fiber that may be unsorted, or repeat a coordinate, cannot be searched. So each loop that needs a
position in such a level must get it from its own source of lanes: a walk of the entries as they
lie, or a `Sorted` walk, which sorts a block of fibers at a time. Any other use needs a sorted copy.
"""

from collections.abc import Iterator

from coiterate.planner.algebra.expressions import Fold, Has, Node, Read, parts
from coiterate.planner.algebra.factorise import workspace_indices, workspace_loops
from coiterate.planner.algebra.updates import Update
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.lattice.sources import (
    Iterate,
    LaneSource,
    Merge,
    Nest,
    OuterIndices,
    Sorted,
    ungated,
    walks_level,
)


def reads_to_sort(nest: Nest, costs: Costs) -> set[Read]:
    """Gives the reads that must be of a sorted copy, for a step whose outer loops are `nest`."""
    reads = _unsorted_reads(nest.body)
    if not reads:
        return set()
    # No loop comes before a sparse level whose subscripts are all constants.
    found = {read for read in reads for n in _sparse_levels(read) if not read.needs[n]}
    # A kernel may run the last, dense indices itself. The folds that wait for those count too.
    indices = sorted(nest.body.indices.union(nest.indices), key=costs.ranks.__getitem__)
    pending = [(nest._replace(indices=tuple(indices)), OuterIndices())]
    pending += [_loops_of(fold, (), costs) for fold in _folds(nest.body) if not fold.indices]
    seen = set(pending)
    while pending:
        nest, bound = pending.pop()
        for index in nest.indices:
            source = costs.join_trees.of_loop(nest, index, bound)
            bound = (*bound, index)
            found.update(_searched_reads(nest.body, source, bound, costs))
            ready = [f for f in _folds(nest.body) if index in f.indices and f.indices <= {*bound}]
            inner = {_loops_of(fold, bound, costs) for fold in ready} - seen
            seen |= inner
            pending += inner
    return found


def _loops_of(fold: Fold, bound: OuterIndices, costs: Costs) -> tuple[Nest, OuterIndices]:
    """Gives the loops of a fold whose value is needed under `bound`, and the loops around them."""
    late = workspace_indices(fold, costs.ranks)
    around = tuple(index for index in bound if index not in late)
    return Nest(fold.body, workspace_loops(fold, costs.ranks), fold), around


def _searched_reads(
    root: Node, source: LaneSource, bound: OuterIndices, costs: Costs
) -> Iterator[Read]:
    """Gives the unsorted reads that need a position in the last loop, which `source` lacks."""
    source, merged = ungated(source), None
    if isinstance(source, Merge) and source.node and _is_last_use(root, bound):
        merged = source.node  # each side computes one argument, in a loop of its own
        for argument, side in zip(merged.children, (source.left, source.right), strict=True):
            yield from _searched_reads(argument, side, bound, costs)
    walk = source if isinstance(source, Iterate) and _can_walk(source, bound, costs) else None
    for read in _unsorted_reads(root, merged):
        for level in _sparse_levels(read):
            is_due = bound[-1] in read.needs[level] and read.needs[level].issubset(bound)
            if is_due and not (walk and _gives_position(walk, read, level, root)):
                yield read


def _is_last_use(root: Node, bound: OuterIndices) -> bool:
    """Tells whether nothing is left to do but elementwise arithmetic on what a merge carries.

    An inner loop, or a test of presence, might look for one of the merged operands again.
    """
    return root.indices.issubset(bound) and not any(isinstance(p, Fold | Has) for p in parts(root))


def _can_walk(walk: Iterate, bound: OuterIndices, costs: Costs) -> bool:
    """Tells whether an unsorted level may be walked, as it lies or sorted a block at a time.

    Not in a window, nor if outer loops would sort or filter one fiber again. To be sorted, it must
    be the tensor's only sparse level.
    """
    read, level, tensor = walk.read, walk.level, walk.read.source
    *around, index = bound
    sorts = isinstance(walk, Sorted)
    # A part of an unsorted fiber can be found only by looking at all of it.
    filters = (
        tensor.views[tensor.layout[level].dimension].kind.sliced
        or read.by_level[level].bare != index
        or not costs.covers(read, index)
    )
    is_repeated = not {subscript.bare for subscript in read.by_level[:level]}.issuperset(around)
    if walk.window or ((sorts or filters) and is_repeated):
        return False
    # Sorted lanes carry values, and so have no position that could lead to another level.
    return not sorts or tensor.is_only_sparse_level(level)


def _gives_position(walk: Iterate, read: Read, level: int, root: Node) -> bool:
    """Tells whether a walk's lanes are at the read's own entries in one level."""
    if isinstance(root, Update) and read.source.origin in root.aligned and not root.terms:
        read = read.of(root.place.source)  # it is read at the result's positions
    return walks_level(walk, read, level)


def _unsorted_reads(root: Node, skipped: Node | None = None) -> list[Read]:
    """Lists the unsorted reads under `root`, but for those reached only through `skipped`."""
    nodes = [root, root.place] if isinstance(root, Update) else [root]
    seen = {*nodes, skipped}
    for node in nodes:
        if node is not skipped:
            nodes += [child for child in node.children if child not in seen]
            seen.update(node.children)
    return [node for node in nodes if isinstance(node, Read) and not node.source.ordered]


def _sparse_levels(read: Read) -> list[int]:
    """Numbers the levels of a read's tensor that are not dense."""
    return [n for n, level in enumerate(read.source.layout) if not level.dense]


def _folds(root: Node) -> list[Fold]:
    """Lists the folds under a node, and the node itself if it is one."""
    return [part for part in parts(root) if isinstance(part, Fold)]
