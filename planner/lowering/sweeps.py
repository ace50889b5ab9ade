"""Follows the loops that visit every coordinate of a sparse dimension, and counts their lanes."""

from typing import NamedTuple

from coiterate.planner.algebra.expressions import Coordinate, Fold, Map, Node, Read, Scalar, parts
from coiterate.planner.lattice.join_tree import AllCoordinates, Gate, JoinTrees, LaneSource
from coiterate.planner.program.explain import SYMBOLS
from coiterate.planner.program.sizes import ONE, Size, extent_of, written
from coiterate.planner.program.steps import LONG_SWEEP, VISITS_AN_ENTRY, Sweep

ROUNDING = 8  # by which the rough extents of a nest may fall short of the true ones
DEEPEST = 4  # operations that a message spells out, one inside another


class Visits(NamedTuple):
    """The lanes of a loop: an estimate for its sparse loops, times the extents of the others."""

    share: float
    volume: Size
    rough_volume: float
    fault: str  # if set, only lanes where sparse operands are absent count; it names the cause


NO_LOOPS = Visits(1, ONE, 1, "")


def large_sweeps(loops: list[Visits], n_written: float) -> tuple[Sweep, ...]:
    """Keeps the loops that are long enough to be worth checking against the true extents."""
    least = max(LONG_SWEEP / ROUNDING, VISITS_AN_ENTRY * n_written)
    large = [visits for visits in loops if visits.share * visits.rough_volume > least]
    return tuple(Sweep(visits.share, visits.volume, visits.fault) for visits in large)


def swept_reads(node: Node, index: str, source: LaneSource) -> list[Read]:
    """Gives the reads with a sparse dimension of which the loop visits every coordinate."""
    if not _is_universal(source):
        return []
    return [
        read
        for read in parts(node)
        if isinstance(read, Read)
        if any(
            index in subscript.indices and not level.dense
            for level, subscript in zip(read.source.layout, read.by_level, strict=True)
        )
    ]


def inner_visits(
    outer: Visits, node: Node, bound: tuple[str, ...], source: LaneSource, join_trees: JoinTrees
) -> Visits:
    """Counts the lanes of the last loop of `bound`, which `source` drives to compute `node`."""
    *above, index = bound
    if not _is_universal(source):
        return outer._replace(share=outer.share * source.fanout)
    share, fault = outer.share, outer.fault
    if not fault and (reads := swept_reads(node, index, source)):
        walks = [join_trees.of(read, index, tuple(above)) for read in reads]
        n_stored = sum(walk.fanout for walk in walks if not _is_universal(walk))
        share *= max(1 - n_stored / max(source.fanout, 1), 0)
        fault = _text(_culprit(node, reads), DEEPEST)
    return Visits(share, outer.volume * extent_of(index), outer.rough_volume * source.fanout, fault)


def _is_universal(source: LaneSource) -> bool:
    while isinstance(source, Gate):
        source = source.inner
    return isinstance(source, AllCoordinates)


def _culprit(root: Node, reads: list[Read]) -> Node:
    """Finds the smallest part that has one of the reads, and is present where that is absent."""
    users: set[Node] = set(reads)
    for node in reversed(parts(root)):
        if not users.isdisjoint(node.children):
            users.add(node)
            if node.fill is None and isinstance(node, Map):
                return node
    return root


def _text(node: Node, depth: int) -> str:
    match node:
        case Read():
            return node.text if node.source.label else "a temporary"
        case Coordinate():
            return written(node.index)
        case Scalar():
            return str(node.value.value) if node.value.known else "a scalar"
    if not node.children:
        return "0"
    if len(node.children) == 1 and not isinstance(node, Map | Fold):
        return _text(node.children[0], depth)
    if depth == 0:
        return "..."
    arguments = [_text(child, depth - 1) for child in node.children]
    name = node.ufunc.__name__ if isinstance(node, Map | Fold) else "where"
    if isinstance(node, Fold):
        return f"{'sum' if name == 'add' else name}({', '.join([*node.bound, *arguments])})"
    if name in SYMBOLS:
        return f"({f' {SYMBOLS[name]} '.join(arguments)})"
    return f"{name}({', '.join(arguments)})"
