"""Finds whether a result depends on where a part is absent, which a dense temporary forgets."""

from enum import IntEnum

import numpy as np

from coiterate.planner.algebra.expressions import (
    Complete,
    Fold,
    Has,
    Map,
    Node,
    Present,
    Pruned,
    Scalar,
    Select,
)
from coiterate.planner.program.checks import NO_CHECKS, Check, Checks

KEEP_NAN = {
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.conjugate),
    *(np.minimum, np.maximum, np.sqrt, np.square, np.exp, np.log, np.tanh),
}


class Need(IntEnum):
    """How much it matters to a result that a part keeps its absent values absent."""

    NONE = 0
    UNLESS_FINITE = 1  # forgetting can only turn a value into NaN, which is checked for
    EXACT = 2


def presence_need(root: Node, target: Node, sparse_result: bool) -> Need:
    """Says what is lost if `target` counts as present, with its fill, wherever it is absent."""
    worst, seen = Need.NONE, set()
    pending = [(root, Need.EXACT if sparse_result else Need.NONE, True)]
    while pending:
        node, need, shows_nan = state = pending.pop()
        if state in seen or (node is target and node.fill is None):
            continue
        seen.add(state)
        if node is target:
            worst = max(worst, need)
            continue
        shows_nan = shows_nan and node.dtype.kind in "fc"
        if isinstance(node, Map | Fold):
            shows_nan = shows_nan and node.ufunc in KEEP_NAN
        elif isinstance(node, Complete):
            shows_nan = shows_nan and node.fold.ufunc in KEEP_NAN
        if isinstance(node, Complete) and _folds_the_same_either_way(node, target):
            terms, rest = node.children[0].children[0], node.children[2]
            pending += [(terms, need, shows_nan), (rest, need, shows_nan)]
            continue
        for n, child in enumerate(node.children):
            pending.append((child, _need_of_child(node, n, need, shows_nan), shows_nan))
    return worst


def checks_for_dense(
    root: Node, target: Node, sparse_result: bool, distrusted: Checks
) -> Checks | None:
    """Gives what a step must confirm if it reads `target` from an array, or None if it may not."""
    need = presence_need(root, target, sparse_result)
    if need is Need.UNLESS_FINITE and Check.PRESENCE not in distrusted:
        return frozenset({Check.PRESENCE})
    return NO_CHECKS if need is Need.NONE else None


def _folds_the_same_either_way(node: Complete, target: Node) -> bool:
    """Tells whether a `min` or `max` only visits more of its terms, if `target` is never absent."""
    visited = node.children[0]
    is_plain = node.idempotent and not node.annihilates and isinstance(visited, Fold)
    return is_plain and target in visited.descendants


def _need_of_child(node: Node, n: int, need: Need, shows_nan: bool) -> Need:
    """Says how much the absence of child `n` matters, given the `need` of the node itself."""
    match node:
        case Has():
            return Need.EXACT
        case Present() | Pruned():
            return Need.NONE
        case Select():
            return need if n else Need.NONE
        case Complete():
            return Need.NONE if n < 2 else Need.EXACT if node.annihilates else need
        case Fold() if not node.skips_identities:
            return Need.EXACT
        case Map() if node.deciders:
            if n not in node.deciders:
                return Need.NONE
            if node.dtype.kind in "fc" and not _is_finite_nonzero_scalar(node.children[1 - n]):
                return max(need, Need.UNLESS_FINITE if shows_nan else Need.EXACT)
    return need


def _is_finite_nonzero_scalar(node: Node) -> bool:
    value = node.value.value if isinstance(node, Scalar) else None
    return value is not None and bool(np.isfinite(value) and value != 0)
