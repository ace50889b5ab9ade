"""Shapes reductions to a loop order, taking each factor out of the sums that it is free of."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from coiterate.planner.algebra.elementwise import cast, has
from coiterate.planner.algebra.expressions import Fold, Node, Read, parts, rewrite, substitute
from coiterate.planner.algebra.products import factors_of, product_of

ADDITIONS = (np.add, np.logical_or)  # the second is how bools add

Ranks: TypeAlias = Mapping[str, int]
"""Each index's place in the loop order."""


def workspace_indices(fold: Fold, ranks: Ranks) -> list[str]:
    """Lists a fold's free indices whose loops lie inside its own, and so index its workspace.

    For `sum(k, A[i,k] * B[k,j])` that is `j` in the order i, k, j, and none in the order i, j, k.
    """
    first = ranks[fold.bound[0]]
    return sorted([index for index in fold.indices if ranks[index] > first], key=ranks.__getitem__)


def workspace_loops(fold: Fold, ranks: Ranks) -> tuple[str, ...]:
    """Lists the loops that fill a fold's workspace, outermost first."""
    return tuple(sorted([*fold.bound, *workspace_indices(fold, ranks)], key=ranks.__getitem__))


def nest_reductions(root: Node, ranks: Ranks) -> Node:
    """Shapes each reduction to a loop order, with every factor as far out as it can go.

        sum(j, k, A[i,j] * B[j,k] * x[k])  ->  sum(j, A[i,j] * sum(k, B[j,k] * x[k]))

    The two are equal as far as the factors of one flat product may be contracted in any order.
    """

    def rule(node: Node) -> Node:
        return _push_patterns(_nest_fold(node, ranks) if isinstance(node, Fold) else node, ranks)

    return rewrite(root, rule)


def _masks_among(factors: list[Node], fold: Fold, ranks: Ranks) -> list[Node]:
    """Lists the sparse factors beside a fold that could filter the terms of its workspace.

    `M[i,j]` can for `sum(k, A[i,k] * B[k,j])`, if the loops come in the order i, k, j.
    """
    late = workspace_indices(fold, ranks)
    if not (len(late) == 1 and fold.ufunc in ADDITIONS and fold.fill and fold.skips_identities):
        return []

    def filters(factor: Node) -> bool:
        if any(isinstance(part, Fold) for part in parts(factor)):
            return False  # it would be computed again for each term
        sparse = [part for part in parts(factor) if isinstance(part, Read) and part.vanishes]
        return any(late[0] in read.needs[read.source.n_carrying - 1] for read in sparse)

    fitting = [
        f for f in factors if f.vanishes and len(f.indices) > 1 and f.indices <= fold.indices
    ]
    return list(filter(filters, fitting))


def _push_patterns(node: Node, ranks: Ranks) -> Node:
    """Lets the patterns of a product's sparse factors filter the terms of a sum among them.

        M[i,j] * sum(k, A[i,k] * B[k,j])  ->  M[i,j] * sum(k, A[i,k] * B[k,j] * stored(M[i,j]))

    The two are always equal. The values of `M` stay outside, so nothing is regrouped.
    """
    factors = factors_of(node)
    for fold in factors if len(factors) > 1 else ():
        if isinstance(fold, Fold) and (masks := _masks_among(factors, fold, ranks)):
            inside = factors_of(fold.body)
            patterns = [cast(has(mask), fold.dtype) for mask in masks]
            body = product_of([*inside, *(p for p in patterns if p not in inside)])
            return substitute(node, {fold: fold.like(fold.bound, body)})
    return node


def _nest_fold(fold: Fold, ranks: Ranks) -> Node:
    """Splits one reduction by its indices, from the innermost loop out.

    A mask stays inside a sum that fills a workspace, although it is free of that sum's index.
    """
    factors = factors_of(fold.body) if fold.ufunc in ADDITIONS else [fold.body]
    if all(factor.indices.issuperset(fold.bound) for factor in factors):
        factors = [fold.body]  # there is nothing to take out
    indices = sorted(fold.bound, key=ranks.__getitem__)
    inner: Fold | None = None
    for index in reversed(indices):
        inside = [factor for factor in factors if index in factor.indices] or factors
        outside = [factor for factor in factors if factor not in inside]
        if outside:
            masks = _masks_among(outside, fold.like((index,), product_of(inside)), ranks)
            inside, outside = inside + masks, [f for f in outside if f not in masks]
        if not _worth_hoisting(outside, inside, ranks[index], ranks, index == indices[0]):
            inside, outside = factors, []
        if inner is not None and inside == [inner] and _can_merge(index, inner, ranks):
            inner = fold.like((index, *inner.bound), inner.body)
        else:
            # The factors of outer loops come first, so that their product is hoisted.
            inside.sort(key=lambda factor: max(map(ranks.__getitem__, factor.indices), default=-1))
            inner = fold.like((index,), product_of(inside))
        factors = [*outside, inner]
    return product_of(factors)


def _can_merge(index: str, inner: Fold, ranks: Ranks) -> bool:
    """Tells whether the fold over `index` and the fold `inner` can be one, at no more work.

    They can if no free index of `inner` has its loop between theirs, or it has a workspace anyway.
    """
    between = any(ranks[index] < ranks[k] < ranks[inner.bound[0]] for k in inner.indices)
    return not between or bool(workspace_indices(inner, ranks))


def _worth_hoisting(
    outside: list[Node], inside: list[Node], rank: int, ranks: Ranks, outermost: bool
) -> bool:
    """Tells whether to move the factors `outside` out of the sum whose loop has this `rank`.

    Dense factors stay inside a scatter, which can then write straight into the result.
    """
    used = frozenset[str]().union(*[factor.indices for factor in inside])
    n_late = sum(ranks[index] > rank for index in used)
    if n_late == 0 or (n_late == 1 and not outermost):
        return True
    return outermost and any(
        factor.fill is not None or not factor.indices <= used for factor in outside
    )
