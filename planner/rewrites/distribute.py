"""Distributes sums over `+`, `-` and other sums, so that each term is summed at its own cost."""

from coiterate.planner.algebra.elementwise import present, scalar
from coiterate.planner.algebra.expressions import (
    Absent,
    Fold,
    Map,
    Node,
    Select,
    parts,
    rewrite,
    substitute,
)
from coiterate.planner.algebra.products import factors_of, loosened, product_of, tightened
from coiterate.planner.program.constants import is_zero, zero_of
from coiterate.planner.rewrites.presence import Need, presence_need
from coiterate.planner.rewrites.separate import Context
from coiterate.planner.rewrites.sums import is_sum, signed_total, summed
from coiterate.planner.rewrites.terms import Expansion, Term

# These multiply their first argument by a function of the second.
SCALED_BY_FIRST = {"xlogy", "xlog1py"}


def parted_addends(root: Node, context: Context) -> Node:
    """Sums each sparse addend by itself, as in `(A[i,j] + c * B[j,i]) * x[j]`."""

    def rule(node: Node) -> Node:
        if not (isinstance(node, Fold) and is_sum(node) and node.skips_identities):
            return node
        terms = Expansion(context.facts, node.bound, False).terms(node.body)
        return total_of(context, node, terms) if len(terms) > 1 else node

    return rewrite(root, rule)


def total_of(context: Context, fold: Fold, terms: list[Term]) -> Node:
    """Adds up the sums of the terms that the fold's body has been multiplied out into."""
    sums = [(term.negated, term.sum_of(term.product, fold.bound)) for term in terms]
    return merged_sums(signed_total(context.facts, sums), context)


def merged_sums(root: Node, context: Context) -> Node:
    """Makes one sum of those that are factors in another, so that any of them can come first."""

    def rule(node: Node) -> Node:
        if not (isinstance(node, Fold) and is_sum(node) and node.skips_identities):
            return node
        factors, bound = factors_of(loosened(node.body)), node.bound
        for n, factor in enumerate(factors):
            if isinstance(factor, Fold) and is_sum(factor) and factor.skips_identities:
                others = [part for other in factors if other is not factor for part in parts(other)]
                apart = all(other.indices.isdisjoint(factor.bound) for other in others)
                if apart and factors.count(factor) == 1:
                    factors[n : n + 1] = factors_of(loosened(factor.body))
                    bound += factor.bound
        return node if bound == node.bound else node.like(bound, tightened(factors))

    return rewrite(root, rule)


def skipped_zeros(root: Node, context: Context) -> Node:
    """Lets an absent zero skip a term such as `xlogy(R[i,j], y)`, of which it is a factor."""

    def skipping(factor: Node) -> Node:
        if isinstance(factor, Map) and factor.ufunc.__name__ in SCALED_BY_FIRST:
            fill = factor.children[0].fill
            if factor.fill is None and fill is not None and context.facts.ask(is_zero, fill):
                return Map(factor.dtype, zero_of(factor.dtype), factor.children, factor.ufunc, (0,))
        return factor

    def rule(node: Node) -> Node:
        if not (isinstance(node, Fold) and is_sum(node) and node.skips_identities):
            return node
        factors = factors_of(node.body)
        if (skipped := list(map(skipping, factors))) == factors or node.fill is not None:
            return node
        return present(summed(product_of(skipped), node.bound))

    return rewrite(root, rule)


def filled_choices(root: Node, context: Context) -> Node:
    """Lets a sum add the zeros that a `where` of dense values chooses, so that it can take rows."""

    def filled(node: Node) -> Node:
        if not (isinstance(node, Select) and node.fill and node.children[0].fill is None):
            return node
        condition, *branches = node.children
        if any(b.fill and not isinstance(b, Absent) for b in branches):
            return node
        if (
            not context.facts.ask(is_zero, node.fill)
            or presence_need(root, node, sparse) > Need.NONE
        ):
            return node
        own = [scalar(node.fill, node.dtype) if b.fill else b for b in branches]
        return Select(node.dtype, None, (condition, *own), 0)

    sparse, sums = not context.dense_result, [node for node in parts(root) if is_sum(node)]
    choices = {part: filled(part) for fold in sums for part in parts(fold)}
    return substitute(root, {old: new for old, new in choices.items() if new is not old})
