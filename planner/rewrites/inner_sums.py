"""Opens a dense sum inside another, such as a low-rank `sum(k, U[i,k] * V[j,k])`, into its factors.

The outer sum can then come first, and the inner one is never computed for every `i` and `j`.
"""

from collections.abc import Mapping

from coiterate.planner.algebra.expressions import (
    Cast,
    Fold,
    Map,
    Node,
    Read,
    Scalar,
    parts,
    rewrite,
)
from coiterate.planner.algebra.products import factors_of, loosened
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.rewrites.sums import is_sum


def opened(fold: Fold) -> tuple[Node, ...] | None:
    """Gives the factors of a sum's body, if no one of them has all of the free indices."""
    if not (is_sum(fold) and fold.body.indices.issuperset(fold.bound)):
        return None
    factors = factors_of(loosened(fold.body))
    if not all(map(_can_rename, parts(fold.body))):
        return None
    if any(factor.indices >= fold.indices for factor in factors):
        return None
    return tuple(factors)


def _can_rename(node: Node) -> bool:
    if isinstance(node, Read):
        return node.fill is None and all(isinstance(item, Subscript) for item in node.subscripts)
    return isinstance(node, Map | Cast | Scalar)


def renamed(factor: Node, names: Mapping[str, str]) -> Node:
    """Gives a factor from `opened` with other names for some of its indices."""

    def rule(node: Node) -> Node:
        if not isinstance(node, Read):
            return node
        subscripts = tuple(
            item._replace(terms=tuple((names.get(k, k), scale) for k, scale in item.terms))
            for item in node.subscripts
            if isinstance(item, Subscript)
        )
        return Read(node.dtype, node.fill, (), node.source, subscripts, node.text)

    return factor if factor.indices.isdisjoint(names) else rewrite(factor, rule)
