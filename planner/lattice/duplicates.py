"""Tells where the duplicates of an unsorted level may be taken one by one, without adding them.

In `sum(j, A[i,j] * x[j])` they may: `(a + b) * x` is `a * x + b * x`. In `sum(j, A[i,j]**2)` they
must be added first, which takes a sort.
"""

import numpy as np

from coiterate.planner.algebra.expressions import Cast, Fold, Map, Node, Read, parts
from coiterate.planner.algebra.factorise import ADDITIONS
from coiterate.planner.algebra.updates import Update
from coiterate.planner.lattice.sources import Nest

LINEAR_FUNCTIONS = (np.negative, np.positive, np.conjugate)


def may_walk_as_stored(read: Read, level: int, nest: Nest) -> bool:
    """Tells whether a nest's loops may take a level's entries just as they lie."""
    body, _, fold = nest
    if isinstance(body, Update):  # a result is checked for duplicates before it is written
        is_result = read.source is body.place.source and read.subscripts == body.place.subscripts
        return is_result and read.source.is_only_sparse_level(level)
    if fold is None or fold.ufunc not in ADDITIONS:
        return False
    # Outside a sum, an infinite factor must meet the duplicates' total and not each of them.
    is_summed = bool(fold.bound) or isinstance(body, Fold | Read)
    return is_summed and _is_linear(body, read, level)


def repeats_coordinates(node: Node, indices: tuple[str, ...]) -> bool:
    """Tells whether loops over a sum's free indices may meet a coordinate more than once.

    That is so for the rows of unsorted COO. Each visit then adds its part to the result.
    """
    return isinstance(node, Fold) and any(
        not level.dense and subscript.bare in indices and _is_linear(node, read, n)
        for read in parts(node)
        if isinstance(read, Read) and not read.source.ordered
        for n, (level, subscript) in enumerate(zip(read.source.layout, read.by_level, strict=True))
    )


def _is_linear(node: Node, read: Read, level: int) -> bool:
    """Tells whether the node's values at a level's duplicates add up to its value at their sum."""
    prefix = read.by_level[: level + 1]

    def uses(part: Node) -> bool:
        """Tells whether a part reads the same fibers as `read`."""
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
    """Tells whether a node is a linear function of its child number `n`."""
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
