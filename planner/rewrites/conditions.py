"""Makes factors of the conditions in a sum's body, so that a chain under a `where` can split.

`C[g[i], g[k]] = A[i,j] * A[j,k]` is such a sum: its conditions say where each term lands.
"""

from coiterate.planner.algebra.elementwise import BOOL, cast, default_branch, scalar
from coiterate.planner.algebra.expressions import (
    Between,
    Fold,
    Map,
    Node,
    Select,
    is_masked,
    rewrite,
)
from coiterate.planner.algebra.products import CONJUNCTIONS, factors_of, loosened, tightened
from coiterate.planner.program.constants import Facts, literal
from coiterate.planner.rewrites.contraction import ordered_products
from coiterate.planner.rewrites.distribute import merged_sums
from coiterate.planner.rewrites.separate import Context
from coiterate.planner.rewrites.sums import is_sum


def ordered_choices(root: Node, context: Context) -> Node:
    """Splits each sum of a product, or of another sum, that a conjunction chooses from zeros."""

    def rule(node: Node) -> Node:
        if not (isinstance(node, Fold) and is_sum(node) and node.skips_identities):
            return node
        if not is_masked(node.body):
            return node
        condition, chosen, _ = node.body.children
        factors = factors_of(loosened(chosen))
        # A complex 1 would turn an infinity into NaN.
        if node.dtype.kind == "c" or (len(factors) < 2 and not is_sum(chosen)):
            return node
        masks = [_as_factor(context.facts, part, node.body) for part in _conjuncts(condition)]
        product = merged_sums(node.like(node.bound, tightened([*masks, *factors])), context)
        split = ordered_products(product, context, 3)
        return node if split is product else split

    return rewrite(root, rule)


def _as_factor(facts: Facts, condition: Node, choice: Select) -> Node:
    """Gives 1 where a condition holds, and elsewhere the choice's absent zero."""
    if isinstance(condition, Between):
        return cast(condition, choice.dtype)
    one = scalar(literal(choice.dtype.type(1)), choice.dtype)
    default = default_branch(facts, condition)
    return Select(choice.dtype, choice.fill, (condition, one, choice.children[2]), default)


def _conjuncts(condition: Node) -> list[Node]:
    is_and = isinstance(condition, Map) and condition.ufunc in CONJUNCTIONS
    if not (is_and and all(child.dtype == BOOL for child in condition.children)):
        return [condition]
    return [part for child in condition.children for part in _conjuncts(child)]
