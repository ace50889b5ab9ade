"""Decides how a loop walks a level whose fibers may be unsorted or repeat a coordinate.

A loop that only adds up a linear function of the entries takes them as they lie. Any other sorts
a block of fibers at a time. Where neither will do, the pipeline plans again with a sorted copy.
"""

from dataclasses import replace

import numpy as np

from coiterate.planner.algebra.expressions import Cast, Fold, Map, Node, Read, parts
from coiterate.planner.algebra.updates import Update
from coiterate.planner.lattice.join_tree import Gate, Iterate, LaneSource, OuterIndices
from coiterate.planner.lowering.positions import POSITION, NeedsCopy, Slots
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import literal
from coiterate.planner.program.sizes import extent_of, written
from coiterate.planner.records import record
from coiterate.planner.schedule.widen_sums import LONG_SUM

ADDITIONS = (np.add, np.logical_or)  # the second is how bools add
LINEAR_FUNCTIONS = (np.negative, np.positive, np.conjugate)


@record
class AsStored(Iterate):
    """A walk that gives an unsorted level's entries as they lie."""


def needs_no_order(lanes: LaneSource, term: Node, fold: Fold | None) -> bool:
    """Tells whether the lanes are an unsorted level's, and folding `term` needs no order."""
    if (walk := _unsorted_walk(lanes)) is None or fold is None:
        return False
    # Outside a sum, an infinite factor must meet the duplicates' total and not each of them.
    summed = bool(fold.bound) or isinstance(term, Fold | Read)
    return summed and fold.ufunc in ADDITIONS and _is_linear(term, walk.read, walk.level)


def is_updated(lanes: LaneSource, node: Node) -> bool:
    """Tells whether the lanes are the unsorted rows that a step updates, which never repeat."""
    if (walk := _unsorted_walk(lanes)) is None or not isinstance(node, Update):
        return False
    source = walk.read.source
    is_result = source.origin in node.aligned and walk.read.subscripts == node.place.subscripts
    return is_result and _is_alone(walk)


def repeats_results(node: Node, indices: OuterIndices) -> bool:
    """Tells whether loops over a sum's free indices would meet a coordinate more than once."""
    return isinstance(node, Fold) and any(
        not level.dense and subscript.bare in indices and _is_linear(node, read, n)
        for read in parts(node)
        if isinstance(read, Read) and not read.source.ordered
        for n, (level, subscript) in enumerate(zip(read.source.layout, read.by_level, strict=True))
    )


def in_order(
    stream: program.Stream, read: Read, index: str, parent: program.Loop, slots: Slots
) -> program.Drained:
    """Sorts each fiber and adds its duplicates, by a workspace. The lanes carry the values."""
    dtype, loop = read.dtype, program.Loop(index, parent, stream)
    position = program.Position(loop, POSITION, 0)
    values = program.Load(loop, dtype, slots.label(read), slots.tensor(read.source), position, None)
    # Adding to a negative zero changes no value, not even the sign of a zero.
    zero = -dtype.type(0) if dtype.kind in "fc" else dtype.type(0)
    folding = program.Folding(np.add, dtype, slots.constant(literal(zero)), True)
    owners, extent = program.LaneNumber(parent, POSITION), slots.size(extent_of(index))
    term = program.Term(values, None)
    return program.Drained(program.Workspace((loop,), owners, extent, folding, term))


def as_stored(lanes: LaneSource) -> LaneSource:
    """Marks the walk under any gates as one that needs no order."""
    if isinstance(lanes, Gate):
        return replace(lanes, inner=as_stored(lanes.inner))
    return AsStored(**vars(lanes))


def sorts(walk: Iterate) -> bool:
    return not (walk.read.source.ordered or isinstance(walk, AsStored))


def check_walk(walk: Iterate, index: str, bound: OuterIndices, given: frozenset[str]) -> None:
    """Raises `NeedsCopy` unless a walk of an unsorted level costs no more than copying it."""
    read, level, source = walk.read, walk.level, walk.read.source
    sliced = source.views[source.layout[level].dimension].kind.sliced
    filters = sliced or read.by_level[level].bare != index or written(index) in given
    above = [subscript.bare for subscript in read.by_level[:level]]
    once = all(outer in above for outer in bound)
    if walk.window or ((sorts(walk) or filters) and not once):
        raise NeedsCopy(source)
    # Sorted lanes carry values, and so have no position that could lead to another level.
    if sorts(walk) and not _is_alone(walk):
        raise NeedsCopy(source)
    # The copy adds very many duplicates of single precision in double.
    if sorts(walk) and read.dtype.char in "efF" and min(source.hints.skew) > LONG_SUM:
        raise NeedsCopy(source)


def _unsorted_walk(lanes: LaneSource) -> Iterate | None:
    while isinstance(lanes, Gate):
        lanes = lanes.inner
    return lanes if isinstance(lanes, Iterate) and not lanes.read.source.ordered else None


def _is_alone(walk: Iterate) -> bool:
    """Tells whether the level is its tensor's last, and its only sparse one."""
    *above, _ = walk.read.source.layout
    return walk.level == len(above) and all(level.dense for level in above)


def _is_linear(node: Node, read: Read, level: int) -> bool:
    """Tells whether the node's values at a level's duplicates add up to its value at their sum."""
    prefix = read.by_level[: level + 1]

    def uses(part: Node) -> bool:
        return any(
            isinstance(leaf, Read)
            and leaf.source is read.source
            and leaf.by_level[: level + 1] == prefix
            for leaf in parts(part)
        )

    while node is not read:
        users = [n for n, child in enumerate(node.children) if uses(child)]
        if len(users) != 1 or not _is_linear_in(node, users[0]):
            return False
        node = node.children[users[0]]
    return read.fill is not None and read.fill.value == 0 and read.dtype != np.float16


def _is_linear_in(node: Node, n: int) -> bool:
    match node:
        case Fold():
            return node.ufunc in ADDITIONS and node.skips_identities
        case Cast(children=(child,)):  # integers may wrap around before they are cast
            return child.dtype.kind in "fc" and np.can_cast(child.dtype, node.dtype)
        case Map() if node.ufunc is np.multiply or (node.ufunc is np.divide and n == 0):
            return n in node.deciders and node.children[n].dtype == node.dtype
        case Map():
            return node.ufunc in LINEAR_FUNCTIONS
    return False
