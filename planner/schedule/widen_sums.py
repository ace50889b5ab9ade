"""Does long float32 sums in double precision where a kernel would add their terms one by one.

Scatters, workspaces and panels do so. Rough sizes show some sums to be short and some to be long.
The rest depend on the pattern: those stay in single precision, and each call checks their length.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from coiterate.planner.algebra.elementwise import cast
from coiterate.planner.algebra.expressions import Fold, Node, parts, rewrite
from coiterate.planner.algebra.factorise import workspace_indices
from coiterate.planner.algebra.products import widen_product
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.algebra.updates import Update
from coiterate.planner.fusion.dense_sinks import StoredPanels
from coiterate.planner.fusion.rows import MatrixRows, RowPanel
from coiterate.planner.fusion.tile_products import outer_product
from coiterate.planner.lattice.cost_constants import TILE_LANES
from coiterate.planner.lattice.duplicates import repeats_coordinates
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.program.checks import Check, Checks
from coiterate.planner.program.constants import Facts, zero_of
from coiterate.planner.program.loops import Fusion, TensorSlot
from coiterate.planner.program.steps import ShortSum
from coiterate.planner.schedule.step import Goal, sink_kernel
from coiterate.planner.schedule.sum_lengths import Count, SumLengths

# So many equal terms lose about one part in 10,000. Any size that rounds to 4,096 is below it.
LONG_SUM = 6000
PANEL_TERMS = 8  # a panel takes partial sums of hundreds, or of so many if its rows are very long


class Widening:
    """Decides the precision of the sums in one plan."""

    def __init__(self, extents: Mapping[str, float], facts: Facts, distrusted: Checks) -> None:
        self.lengths = SumLengths(extents, facts)
        self.may_assume = Check.SHORT_SUMS not in distrusted

    def widen(self, root: Node, costs: Costs, goal: Goal) -> Node:
        """Gives the same expression, with its long sums of single precision done in double."""

        def rule(node: Node) -> Node:
            if not (isinstance(node, Fold) and _adds_one_by_one(node, costs)):
                return node
            limit = LONG_SUM * _terms_at_once(node, costs, goal, node is root)
            if not self.is_long(self.lengths.of(node.body, frozenset(node.bound)), limit):
                return node
            dtype = np.promote_types(node.dtype, np.float64)
            body, zero = widen_product(dtype, node.body), zero_of(dtype)
            wide = Fold(dtype, node.fill and zero, (body,), np.add, node.bound, zero, True)
            return cast(wide, node.dtype)

        return rewrite(root, rule)

    def allows(self, update: Update) -> bool:
        """Tells whether an update adds few enough terms to go straight into single precision."""
        n_terms = self.terms_of_update(update)
        return n_terms is None or not self.is_long(n_terms, LONG_SUM)

    def is_long(self, n_terms: Count, limit: float) -> bool:
        """Tells whether a sum passes the limit: typically, or at worst if no call will check it."""
        return (n_terms.typical if self.may_assume else n_terms.most) > limit

    def terms_of_update(self, node: Node) -> Count | None:
        """Counts the terms that an update adds into each float32 entry. Other nodes give None."""
        if isinstance(node, Update) and node.terms and node.dtype.char in "fF":
            return self.lengths.of(node.children[0], frozenset(node.terms))
        return None

    def short_sums(
        self, root: Node, costs: Costs, goal: Goal, slot: Callable[[TensorInfo], TensorSlot]
    ) -> Iterator[ShortSum]:
        """Yields a length for each call to check, for each float32 sum that might yet be long."""
        for node in parts(root) if self.may_assume else ():
            n_terms, limit = self.terms_of_update(node), float(LONG_SUM)
            if isinstance(node, Fold) and _adds_one_by_one(node, costs):
                n_terms = self.lengths.of(node.body, frozenset(node.bound))
                limit *= _terms_at_once(node, costs, goal, node is root)
            if n_terms and n_terms.most > limit:
                # The upper levels come first, since they are the quickest to count.
                crowds = sorted(n_terms.crowds, key=lambda crowd: crowd.levels)
                named = tuple((crowd.symbol, slot(crowd.tensor), crowd.levels) for crowd in crowds)
                yield ShortSum(n_terms=n_terms.exact, limit=limit, crowds=named)


def _adds_one_by_one(fold: Fold, costs: Costs) -> bool:
    """Tells whether a sum of single precision is scattered. A dot keeps partial sums instead."""
    if fold.ufunc is not np.add or fold.dtype.char not in "fF":
        return False
    # The rows of unsorted COO come back again and again, so a dot over each is scattered too.
    return bool(workspace_indices(fold, costs.ranks)) or repeats_coordinates(
        fold, tuple(fold.indices)
    )


def _terms_at_once(fold: Fold, costs: Costs, goal: Goal, is_root: bool) -> float:
    """Says how many terms BLAS or a panel sums before it adds them to the running total."""
    if not (late := workspace_indices(fold, costs.ranks)):
        return 1
    *others, index = late
    if others:
        may_use_blas = goal.dense and Fusion.OUTER_PRODUCTS in costs.fused
        product = outer_product(fold, costs) if may_use_blas else None
        return min(product.n_sharing, TILE_LANES) if product else 1
    panel = costs.panel_kernel(fold, index)
    uses_blas = isinstance(panel, MatrixRows) or (
        isinstance(panel, RowPanel) and panel.product.depth
    )
    if uses_blas:
        return min(costs.extent(fold.bound[-1]), TILE_LANES)
    is_scattered = repeats_coordinates(fold, tuple(fold.indices)) or (
        is_root and goal.dense and not isinstance(sink_kernel(goal, fold, costs), StoredPanels)
    )
    return PANEL_TERMS if isinstance(panel, RowPanel) and not is_scattered else 1
