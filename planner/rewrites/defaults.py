"""Sums a body as its default and a sparse correction, as in `(X[i,j] - m[j]) * x[j]`."""

import numpy as np

from coiterate.planner.algebra.elementwise import apply, cast, present, scalar
from coiterate.planner.algebra.expressions import Complete, Fold, Node, Present, parts, substitute
from coiterate.planner.algebra.products import factors_of, loosened
from coiterate.planner.program.constants import zero_of
from coiterate.planner.rewrites.cancellation import repaired
from coiterate.planner.rewrites.contraction import ordered_products
from coiterate.planner.rewrites.distribute import total_of
from coiterate.planner.rewrites.presence import Need, presence_need
from coiterate.planner.rewrites.separate import Context, Separate, separate
from coiterate.planner.rewrites.sums import is_sum, summed
from coiterate.planner.rewrites.terms import Expansion, Term

DECIDED_BY: dict[np.ufunc, bool] = {np.logical_or: True, np.logical_and: False}
COUNT = np.dtype(np.int64)


def parted_defaults(root: Node, context: Context) -> Node:
    """Parts each sum whose defaults are cheap to sum."""
    return _Parting(root, context).visit(root)


def parted_steps(root: Node, context: Context) -> Node:
    """Splits a chain, such as `(X[i,j] - m[j]) * (X[i,k] - m[k]) * x[k]`, and parts each step."""
    chains: dict[Node, Node] = {}
    for node in parts(root):
        fold = _as_one_sum(node)
        if fold is None or len(fold.bound) < 2 or not _has_default(fold.body):
            continue
        if presence_need(root, node, not context.dense_result) == Need.NONE:
            chains[node] = ordered_products(fold, context, 3)
    if not any(isinstance(part, Separate) for steps in chains.values() for part in parts(steps)):
        return root
    return parted_defaults(substitute(root, chains), context)


def _fold_of_all_lanes(node: Node) -> Fold | None:
    """Gives a reduction as it was written, if the node's value counts the absent lanes too."""
    if isinstance(node, Complete):
        return node.fold
    return node if isinstance(node, Fold) and node.skips_identities else None


def _as_one_sum(node: Node) -> Fold | None:
    """Gives a sum, with any that lie directly inside it, as one that counts every lane."""
    fold = _fold_of_all_lanes(node)
    if fold is None or not is_sum(fold):
        return None
    body = fold.body.children[0] if isinstance(fold.body, Present) else fold.body
    if inner := _as_one_sum(body):
        return fold.like(fold.bound + inner.bound, inner.body)
    return fold.like(fold.bound, present(body))


def _has_default(body: Node) -> bool:
    """Whether a product has sparse operands in a factor that is not sparse."""
    factors = factors_of(loosened(body))
    return len(factors) > 1 and any(
        part.vanishes for factor in factors if factor.fill is None for part in parts(factor)
    )


class _Parting:
    """Goes from the root down, and leaves alone what it gives, which holds the sum as written."""

    def __init__(self, root: Node, context: Context) -> None:
        self.root, self.context, self.facts = root, context, context.facts
        self.done: dict[Node, Node] = {}

    def visit(self, node: Node) -> Node:
        if node not in self.done:
            new = self.parted(node)
            self.done[node] = new or node.over(tuple(map(self.visit, node.children)))
        return self.done[node]

    def parted(self, node: Node) -> Node | None:
        if (fold := _fold_of_all_lanes(node)) is None:
            return None
        if fold is node and fold.ufunc in DECIDED_BY and fold.fill is None:
            return self.by_counting(fold)
        # The sum will be present everywhere, which must not show.
        is_sparse = not self.context.dense_result
        if not is_sum(fold) or presence_need(self.root, node, is_sparse) > Need.NONE:
            return None
        steps = self.inner_steps(fold)
        fold = fold.like(fold.bound, substitute(fold.body, steps)) if steps else fold
        terms = Expansion(self.facts, fold.bound, True).terms(fold.body)
        is_one_sum = len(terms) < 2 and len(terms[0].sums) < 2  # which `merged_sums` serves
        if is_one_sum or not _defaults_are_cheap(fold, terms):
            return None
        total = total_of(self.context, fold, terms)
        if total.indices != node.indices:
            return None
        if fold.dtype.kind in "iu":
            return present(total)
        return repaired(self.facts, substitute(node, steps), fold, terms, total)

    def inner_steps(self, fold: Fold) -> dict[Node, Node]:
        """Parts the sums that the fold's loops would repeat, each in a step of its own."""
        steps: dict[Node, Node] = {}
        for part in parts(fold.body):
            if isinstance(part, Fold | Complete | Separate) and part.indices < fold.body.indices:
                new = self.visit(part)
                if new is not part and new.fill is None:
                    steps[part] = new if isinstance(new, Separate) else separate(new, True)
        return steps

    def by_counting(self, fold: Fold) -> Node | None:
        """Gives an `any` or `all` from how many lanes would decide it."""
        facts, decisive = self.facts, DECIDED_BY[fold.ufunc]
        flags = fold.body if decisive else apply(facts, np.logical_not, [fold.body])
        if (count := self.parted(summed(cast(flags, COUNT), fold.bound))) is None:
            return None
        none = scalar(zero_of(COUNT), COUNT)
        return apply(facts, np.greater if decisive else np.equal, [count, none])


def _defaults_are_cheap(fold: Fold, terms: list[Term]) -> bool:
    """Whether no default needs all of the body's loops for one of its factors."""
    return all(
        factor.indices.difference(term.inner) < fold.body.indices or factor.vanishes
        for term in terms
        if term.is_default
        for factor in term.factors
    )
