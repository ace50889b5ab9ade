"""Chooses the loop that a step's tasks share out, and whether each needs a result of its own."""

from collections.abc import Sequence
from typing import Any

from coiterate.planner.algebra.expressions import Fold, Node, Read, parts
from coiterate.planner.algebra.factorise import workspace_indices
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.lattice.cost_constants import TILE_LANES
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.program import loops as program
from coiterate.planner.program.inspection import parts_under, without_gates
from coiterate.planner.program.selection import Best
from coiterate.planner.program.steps import Division

FEW_COORDINATES = 4  # a loop over no more is run whole by every task, which divide the next
_ARRAY_SINKS = program.Store, program.Scatter, program.StoreRows, program.ScatterRows


def division(
    lowering: Lowering, node: Node, fold: Fold | None, sink: program.Sink
) -> Division | None:
    """Says how tasks may divide a sink's loops, or gives None if one task must run them.

    `fold` is how the sink itself combines the lanes of `node` that go to one item.
    """
    finished = parts_under(sink)
    if not sink.loops or any(map(_needs_one_task, finished)):
        return None
    depth = 0
    while isinstance(sink, _ARRAY_SINKS) and _is_passed_over(lowering, node, fold, sink, depth):
        depth += 1
    loop = sink.loops[depth]
    tiles = depth == 0 and any(map(_tiles_an_outermost_loop, finished))
    guide, collides = _guide(parts(node), loop.index), fold and loop.index in fold.bound
    if tiles and isinstance(loop.source, program.Universal):
        guide = None  # every row of a tile costs the same
    if isinstance(stream := without_gates(loop.source), program.Unsorted) and stream.by_share:
        if fold is None:
            return None
        guide, collides = None, True
    return Division(
        extent=lowering.slots.extent(loop.index),
        guide=None if guide is None else lowering.slots.tensor(guide),
        folding=lowering.folding(fold) if fold and collides else None,
        grain=TILE_LANES if tiles else 1,
        depth=depth,
    )


def _needs_one_task(part: Any) -> bool:
    """Tells whether a part lies outside all loops, and each task would have to do all of it."""
    match part:
        case program.Workspace():
            around = part.loops[0].parent
        case program.Panel() | program.MatrixRows() | program.TilePanel():
            around = part.loop
        case program.Unsorted(by_share=False):
            around = part.inner.fibers.parents.loop
        case program.Loop(source=Best()):
            around = part.parent
        case _:
            return False
    return around is not None and around.parent is None


def _tiles_an_outermost_loop(part: Any) -> bool:
    """Tells whether a part has BLAS take the lanes of an outermost loop, a tile at a time."""
    loop, n_loops = part.loop if isinstance(part, program.MatrixRows) else None, 0
    while loop is not None:
        n_loops += bool(loop.index)  # the root and the loop of a mask have none
        loop = loop.parent
    return n_loops == 1


def _is_passed_over(
    lowering: Lowering, node: Node, fold: Fold | None, sink: program.Sink, depth: int
) -> bool:
    """Tells whether a loop is too short to divide, and tasks would repeat little by running it.

    It must be a dense loop of at most `FEW_COORDINATES`, around a longer one that tasks can divide
    with no new need for results of their own. No other fold may lie outside that longer loop.
    """
    sources = [loop.source for loop in sink.loops[depth : depth + 2]]
    if not (len(sources) == 2 and isinstance(sources[0], program.Universal)):
        return False
    if not isinstance(sources[1], program.Universal | program.Trivial | program.Dedup):
        return False
    *around, inner = [loop.index for loop in sink.loops[: depth + 2]]
    extent = lowering.costs.extent
    if extent(around[-1]) > FEW_COORDINATES or extent(inner) <= FEW_COORDINATES:
        return False
    if fold and inner in fold.bound and around[-1] not in fold.bound and extent(around[-1]) > 1:
        return False  # the tasks would need results of their own
    return not any(
        part.indices.difference(workspace_indices(part, lowering.costs.ranks)).issubset(around)
        for part in parts(node)
        if isinstance(part, Fold) and part is not fold
    )


def _guide(nodes: Sequence[Node], index: str) -> TensorInfo | None:
    """Finds the largest tensor whose first level a loop walks, by whose entries tasks are cut."""
    tensors = [
        read.source
        for read in nodes
        if isinstance(read, Read) and read.source.n_carrying and read.by_level[0].bare == index
        if not any(read.source.views[read.source.layout[0].dimension].kind)
        if read.source.tiling is None
    ]
    return max(tensors, key=lambda tensor: tensor.n_entries, default=None)
