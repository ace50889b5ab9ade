"""Finds the dense subexpressions that a loop order would compute again and again."""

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
from coiterate.planner.algebra.products import factors_of, loosened, tightened


def regrouped(root: Node) -> Node:
    """The same value, with the dense factors that share their indices multiplied first."""
    done: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        if node not in done:
            factors = factors_of(loosened(node)) if isinstance(node, Map) else [node]
            groups = _groups(factors)
            if len(groups) == len(factors) or len(groups) == 1:
                done[node] = node.over(tuple(map(visit, node.children)))
            else:
                products = [tightened(g) if len(g) > 1 else visit(g[0]) for g in groups]
                done[node] = tightened(products)
        return done[node]

    return visit(root)


def _groups(factors: list[Node]) -> list[list[Node]]:
    groups: dict[object, list[Node]] = {}
    for n, factor in enumerate(factors):
        groups.setdefault(factor.indices if _is_dense(factor) else n, []).append(factor)
    return list(groups.values())


def _is_dense(node: Node) -> bool:
    """Whether it is elementwise in dense operands, and has an index."""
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
    """The largest dense subexpressions that lie under a loop whose index they do not use."""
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
