"""Finds the index arrays that a loop order meets against their direction.

`g[i] == c` gives `c` at once for each `i`. With `c` outermost, each `c` would scan every `i`, so
the pairs are stored as a sparse temporary, which a copy then groups by `c`.
"""

from coiterate.planner.algebra.expressions import Between, Node, is_equality, parts
from coiterate.planner.algebra.factorise import Ranks


def ungrouped(root: Node, ranks: Ranks) -> list[Between]:
    """Lists the equalities with an operand whose own indices run inside the index that it gives."""
    return [
        part
        for part in (parts(root)[1:] if root.has_relation else ())
        if is_equality(part)
        if max(part.indices, key=ranks.__getitem__) in part.children[0].indices
    ]
