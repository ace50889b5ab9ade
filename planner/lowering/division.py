"""Chooses the loop that a step's tasks share out, and whether each needs a result of its own."""

from collections.abc import Sequence

from coiterate.planner.algebra.expressions import Fold, Node, Read, parts
from coiterate.planner.algebra.factorise import late_indices
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.lattice.cost_constants import TILE_LANES
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.program import loops as program
from coiterate.planner.program.sizes import extent_of
from coiterate.planner.program.steps import Division

FEW_COORDINATES = 4  # a loop over no more is run whole by every task, which divide the next
_ARRAY_SINKS = program.Store, program.Scatter, program.StoreRows, program.ScatterRows


def division(
    lowering: Lowering, node: Node, fold: Fold | None, sink: program.Sink
) -> Division | None:
    """Says how tasks may divide a sink's loops. `fold` is what the sink itself folds of `node`."""
    if not (sink.loops and lowering.divisible):
        return None
    depth = 0
    while isinstance(sink, _ARRAY_SINKS) and _is_passed_over(lowering, node, fold, sink, depth):
        depth += 1
    loop = sink.loops[depth]
    tiles = lowering.tiles_first_loop and depth == 0
    guide, collides = _guide(parts(node), loop.index), fold and loop.index in fold.bound
    if tiles and isinstance(loop.source, program.Universal):
        guide = None  # every row of a tile costs the same
    if _goes_by_share(loop.source):
        if fold is None:
            return None
        guide, collides = None, True
    return Division(
        lowering.slots.size(extent_of(loop.index)),
        None if guide is None else lowering.slots.tensor(guide),
        lowering.folding(fold) if fold and collides else None,
        TILE_LANES if tiles else 1,
        depth,
    )


def _is_passed_over(
    lowering: Lowering, node: Node, fold: Fold | None, sink: program.Sink, depth: int
) -> bool:
    """Tells whether a loop is too short to divide, and tasks would repeat little by running it."""
    sources = [loop.source for loop in sink.loops[depth : depth + 2]]
    if not (len(sources) == 2 and isinstance(sources[0], program.Universal)):
        return False
    if not isinstance(sources[1], program.Universal | program.Trivial | program.Dedup):
        return False
    *around, inner = [loop.index for loop in sink.loops[: depth + 2]]
    extent = lowering.forms.extent
    if extent(around[-1]) > FEW_COORDINATES or extent(inner) <= FEW_COORDINATES:
        return False
    if fold and inner in fold.bound and around[-1] not in fold.bound and extent(around[-1]) > 1:
        return False  # the tasks would need results of their own
    return not any(
        part.indices.difference(late_indices(part, lowering.ranks)).issubset(around)
        for part in parts(node)
        if isinstance(part, Fold) and part is not fold
    )


def _guide(nodes: Sequence[Node], index: str) -> TensorInfo | None:
    """Finds the largest tensor whose first level a loop walks."""
    sources = [
        read.source
        for read in nodes
        if isinstance(read, Read) and read.source.n_carrying and read.by_level[0].bare == index
        if not any(read.source.views[read.source.layout[0].dimension].kind)
        if read.source.tiling is None
    ]
    return max(sources, key=lambda source: source.n_entries, default=None)


def _goes_by_share(stream: program.Stream | None) -> bool:
    while isinstance(stream, program.Gated):
        stream = stream.inner
    return isinstance(stream, program.Unsorted) and stream.by_share
