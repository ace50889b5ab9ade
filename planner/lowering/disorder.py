"""Decides how a loop walks a level whose fibers may be unsorted or repeat a coordinate.

A loop that only adds up a linear function of the entries takes them as they lie. Any other sorts
a block of fibers at a time. Where neither will do, the pipeline plans again with a sorted copy.
"""

from dataclasses import dataclass, replace

import numpy as np

from coiterate.planner.algebra.expressions import Cast, Fold, Map, Node, Read, parts
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.lattice.join_tree import Gate, Iterate, LaneSource, OuterIndices
from coiterate.planner.program.sizes import written

ADDITIONS = (np.add, np.logical_or)  # the second is how bools add
LINEAR_FUNCTIONS = (np.negative, np.positive, np.conjugate)


class NeedsCopy(Exception):
    """The loops would search an operand that cannot be searched, or sort it many times."""

    def __init__(self, source: TensorInfo) -> None:
        self.name = source.label


@dataclass
class AsStored(Iterate):
    """A walk that gives an unsorted level's entries as they lie."""


def needs_no_order(lanes: LaneSource, term: Node, fold: Fold | None) -> bool:
    """Tells whether the lanes are an unsorted level's, and folding `term` needs no order."""
    while isinstance(lanes, Gate):
        lanes = lanes.inner
    if not isinstance(lanes, Iterate) or lanes.read.source.ordered or fold is None:
        return False
    # Outside a sum, an infinite factor must meet the duplicates' total and not each of them.
    summed = bool(fold.bound) or isinstance(term, Fold | Read)
    return summed and fold.ufunc in ADDITIONS and _is_linear(term, lanes.read, lanes.level)


def as_stored(lanes: LaneSource) -> LaneSource:
    """Marks the walk under any gates as one that needs no order."""
    if isinstance(lanes, Gate):
        return replace(lanes, inner=as_stored(lanes.inner))
    return AsStored(**vars(lanes))


def sorts(walk: Iterate) -> bool:
    return not (walk.read.source.ordered or isinstance(walk, AsStored))


def require_order(*reads: Read) -> None:
    for read in reads:
        if not read.source.ordered:
            raise NeedsCopy(read.source)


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
    alone = level == len(source.layout) - 1 and all(outer.dense for outer in source.layout[:level])
    if sorts(walk) and not alone:
        raise NeedsCopy(source)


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
