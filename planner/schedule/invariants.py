"""Finds the dense subexpressions that a loop order would compute again and again."""

from itertools import repeat

import numpy as np

from coiterate.planner.algebra.expressions import (
    Cast,
    Fold,
    Map,
    Node,
    Present,
    Read,
    Scalar,
    Select,
    parts,
)
from coiterate.planner.algebra.factorise import Ranks
from coiterate.planner.algebra.products import factors_of, product_of


def group_dense_factors(root: Node) -> Node:
    """Multiplies the dense factors that have the same indices first, so that they form one part.

        sum(j, A[i,j] * x[j] * y[j])  ->  sum(j, A[i,j] * (x[j] * y[j]))

    Floats are regrouped only under a sum. Elsewhere they must round and overflow as written.
    """
    done: dict[tuple[Node, bool], Node] = {}

    def visit(node: Node, under_sum: bool) -> Node:
        under_sum = node.ufunc is np.add if isinstance(node, Fold) else under_sum
        if (key := (node, under_sum)) not in done:
            may_regroup = isinstance(node, Map) and (under_sum or node.dtype.kind not in "fc")
            factors = factors_of(node) if may_regroup else [node]
            if len(factors) > 2 and 1 < len(groups := _by_indices(factors)) < len(factors):
                products = [product_of(g) if len(g) > 1 else visit(g[0], under_sum) for g in groups]
                done[key] = product_of(products)
            else:
                done[key] = node.over(tuple(map(visit, node.children, repeat(under_sum))))
        return done[key]

    return visit(root, False)


def _by_indices(factors: list[Node]) -> list[list[Node]]:
    """Groups the dense factors by their indices. Every other factor is a group of its own."""
    groups: dict[object, list[Node]] = {}
    for n, factor in enumerate(factors):
        groups.setdefault(factor.indices if _is_dense(factor) else n, []).append(factor)
    return list(groups.values())


def _is_dense(node: Node) -> bool:
    """Tells whether a node has an index, and is an elementwise function of dense operands."""
    return (
        bool(node.indices)
        and node.fill is None
        and all(
            isinstance(part, Map | Cast | Select | Scalar | Read | Present)
            and (part.fill is None or (isinstance(part, Read) and not part.vanishes))
            for part in parts(node)
        )
    )


def repeated_parts(root: Node, outer: tuple[str, ...], ranks: Ranks) -> list[Node]:
    """Lists the largest dense subexpressions that lie under a loop whose index they do not use.

    `outer` has the indices of the loops around `root`.
    """
    found: dict[Node, None] = {}
    seen: set[Node] = set()

    def visit(node: Node, loops: frozenset[str]) -> None:
        if node in seen or not node.children:
            return
        seen.add(node)
        if not isinstance(node, Present) and _is_dense(node):
            innermost = max(ranks[index] for index in node.indices)
            if any(ranks[index] < innermost for index in loops - node.indices):
                found[node] = None
                return
        for child in node.children:
            visit(child, loops.union(node.bound) if isinstance(node, Fold) else loops)

    visit(root, frozenset(outer))
    return list(found)
