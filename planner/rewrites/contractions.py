"""The normal form of a reduction: one flat product of factors in a semiring, added up.

All of these are the sum over `j` and `k` of the factors `-1`, `A[i,j]`, `B[j,k]` and `x[k]`, with
the condition `m[k] > 0`:

    sum(j, k, where(m[k] > 0, -A[i,j] * B[j,k] * x[k], 0))
    sum(k, where(~(m[k] > 0), 0, -sum(j, A[i,j] * B[j,k]) * x[k]))
    P[i,k] = A[i,j] * B[j,k]; y[i] = sum(k, where(m[k] > 0, P[i,k] * -x[k], 0))

The form is only a view of the expression, which stays as it was written. `flatten` finds the
factors, and the premises under which they may be regrouped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.expressions import (
    Fold,
    Node,
    parts,
)
from coiterate.planner.algebra.products import in_standard_order
from coiterate.planner.program.checks import Check
from coiterate.planner.program.sizes import base_name
from coiterate.planner.rewrites import ranges
from coiterate.planner.rewrites.alternatives import Context, Premises
from coiterate.planner.rewrites.flatten import OPPOSITE, WAIVABLY_IN_RANGE, Flattener, Reduction
from coiterate.planner.rewrites.semirings import SEMIRINGS, SUMS, Semiring


class Contraction(NamedTuple):
    """The semiring's sum, over `bound`, of the product of `masks` and `factors`."""

    semiring: Semiring
    bound: tuple[str, ...]
    factors: tuple[Node, ...]
    masks: tuple[Node, ...]  # one for each condition: the semiring's one, or its absent zero
    premises: Premises
    nan_sources: tuple[tuple[Node, ...], ...]  # a factor whose NaN is skipped, then its own masks

    @property
    def flat(self) -> Node:
        """The contraction as one reduction of one product."""
        return self.semiring.total(self.bound, self.semiring.product(self.masks + self.factors))


def contraction_of(
    reduction: Reduction, context: Context, keeps_presence: bool, kept_bytes: int | None = None
) -> Contraction | None:
    """Gives the normal form in the semiring that takes the body apart best, if there is one.

    Unless it `keeps_presence`, the form may be absent elsewhere than the reduction, with the same
    values. `kept_bytes` is the width to which the caller cuts an integer result.
    """
    forms = [
        form
        for semiring in SEMIRINGS
        if semiring.add is reduction.ufunc and reduction.body.dtype.char in semiring.dtypes
        if (form := _in_semiring(semiring, reduction, context, keeps_presence, kept_bytes))
        if semiring is SUMS or len(form.masks + form.factors) > 1  # a lone factor may yet expand
    ]
    return max(forms, key=_how_well_split, default=None)


def _how_well_split(form: Contraction) -> tuple[int, int]:
    """Ranks a form by how many sparse factors it has, and then by how many in all."""
    factors = form.masks + form.factors
    return sum(factor.vanishes for factor in factors), len(factors)


def _in_semiring(
    semiring: Semiring,
    reduction: Reduction,
    context: Context,
    keeps_presence: bool,
    kept_bytes: int | None,
) -> Contraction | None:
    """Gives the normal form in one semiring, or None if its premises are known to fail."""
    body, dtype, taken = reduction.body, reduction.body.dtype, set(reduction.body.indices)
    # A new name is primed, and must differ from those of the reductions around this one too.
    taken |= {k for part in parts(context.root) for k in part.indices if k != base_name(k)}
    while True:
        flattener = Flattener(semiring, dtype, context, keeps_presence, kept_bytes, taken)
        product = flattener.flatten(body)
        # A reduction that stays inside a factor must not use the name of one that is merged.
        inside = [part for node in product.factors + product.conditions for part in parts(node)]
        names = {index for part in inside if isinstance(part, Fold) for index in part.bound}
        if names.isdisjoint(product.bound):
            break
        taken |= names
    if keeps_presence and not (body.fill is None or flattener.is_zero(body.fill)):
        return None
    premises = product.premises + _premises_of_semiring(semiring, product.factors, context)
    bound = reduction.bound + product.bound
    used = frozenset[str]().union(*[node.indices for node in product.factors + product.conditions])
    if not (context.allows(premises) and used.issuperset(bound)):
        return None
    masks = tuple(map(flattener.mask, product.conditions))
    guarded = zip(product.factors, product.guards, strict=False) if product.hides_nan else ()
    # Only another factor's absence, or a condition that is not its own, can hide a factor's NaN.
    n_sparse = sum(factor.fill is not None for factor in product.factors) + len(masks)
    hidden = [(f, own) for f, own in guarded if n_sparse > (f.fill is not None) + len(own)]
    return Contraction(
        semiring=semiring,
        bound=tuple(sorted(bound)) if product.bound else bound,
        factors=tuple(in_standard_order(product.factors)),
        masks=tuple(in_standard_order(masks)),
        premises=premises,
        nan_sources=tuple((factor, *map(flattener.mask, own)) for factor, own in hidden),
    )


def _premises_of_semiring(
    semiring: Semiring, factors: Sequence[Node], context: Context
) -> Premises:
    """Gives what must hold for a `minimum` or `maximum` to distribute over these factors.

    An infinity beside its opposite, or beside a 0, makes a NaN, which a `minimum` or `maximum` that
    is taken first would miss. The result would then be infinite in place of NaN.
    """
    facts, premises = context.facts, Premises()
    if semiring.is_non_negative:
        premises += ranges.assume(facts, Check.SIGNS, ranges.none_is_negative, factors)
    if semiring.add in OPPOSITE and semiring.times not in OPPOSITE:
        is_sum = semiring.times is np.add
        safe = ranges.no_opposite_infinities if is_sum else ranges.no_zero_meets_infinity
        premises += ranges.assume(facts, Check.FINITE, safe, factors, is_waivable=True)
        premises += WAIVABLY_IN_RANGE
    return premises
