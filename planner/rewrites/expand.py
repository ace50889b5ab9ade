"""Sums a body term by term, so that each term costs only its own entries."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from coiterate.planner.algebra.defaults import default_of
from coiterate.planner.algebra.elementwise import (
    BOOL,
    COMPARISONS,
    TRUE,
    apply,
    cast,
    has,
    only_where,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import (
    Cast,
    Finite,
    Fold,
    Has,
    Map,
    Node,
    Read,
    Select,
    parts,
    separate,
)
from coiterate.planner.algebra.products import factors_of, is_mask_factor, product_of, wider_float
from coiterate.planner.algebra.reductions import INT64
from coiterate.planner.algebra.reductions import reduction as reduce_over
from coiterate.planner.program.checks import Check, Premise
from coiterate.planner.program.constants import cast_value, literal
from coiterate.planner.program.loops import DType
from coiterate.planner.rewrites import ranges
from coiterate.planner.rewrites.alternatives import Alternative, Context
from coiterate.planner.rewrites.cancellation import redo_doubtful, unless_any
from coiterate.planner.rewrites.flatten import Reduction
from coiterate.planner.rewrites.semirings import SUMS
from coiterate.planner.rewrites.tables import table_in_sum
from coiterate.planner.rewrites.terms import Expansion, Term

CLIPPING = {np.minimum, np.maximum, np.fmin, np.fmax, *COMPARISONS}


def sum_addends_apart(fold: Fold, context: Context) -> Alternative | None:
    """Sums each sparse addend by itself, which spares merging them.

        sum(j, (A[i,j] + B[j,i]) * x[j])  ->  sum(j, A[i,j] * x[j]) + sum(j, B[j,i] * x[j])

    The two are equal for integers, and as accurate for floats if the addends have one sign. That
    is assumed of a `+` of real numbers. Other results are checked, as `_checked_total` says.
    """
    expansion, terms = _expand(fold, context, splits_defaults=False)
    if len(terms) < 2:
        return None
    premises = tuple(
        premise
        for node in expansion.split_sums
        for premise in ranges.assume(context.facts, Check.SIGNS, ranges.share_a_sign, node.children)
    )
    only_adds = all(node.ufunc is np.add for node in expansion.split_sums)
    if fold.dtype.kind in "iu":
        return Alternative(expansion.total(terms), tuple(expansion.premises))
    if only_adds and context.allows(premises):
        total = cast(expansion.total(terms), fold.dtype)
        return Alternative(total, (*expansion.premises, *premises))
    return _checked_total(expansion, fold, terms)


def sum_defaults_apart(fold: Fold, context: Context) -> Alternative | None:
    """Sums the body's default over every coordinate at once, and the rest over the entries.

        sum(j, (X[i,j] - m[j]) * x[j])  ->  sum(j, X[i,j] * x[j]) - sum(j, m[j] * x[j])

    The two are equal for integers. Floats are checked, as `_checked_total` says.
    """
    factors = factors_of(fold.body)
    widest = [factor for factor in factors if factor.indices == fold.body.indices]
    if len(factors) > 1 and any(map(_holds_only_entries, widest)):
        return None  # the sum visits only that factor's entries as it is
    expansion, terms = _expand(fold, context, splits_defaults=True)
    is_one_sum = len(terms) < 2 and len(terms[0].sums) < 2  # the normal form has opened that
    if is_one_sum or not _defaults_are_cheap(fold, terms, context):
        return None
    return _checked_total(expansion, fold, terms)


def sum_entries_alone(reduction: Reduction, context: Context) -> Iterator[Alternative]:
    """Leaves out a default that clips or compares a fill, and so is often 0 throughout.

        sum(i, minimum(X[i,j], c[j]))  ->  sum(i, where(stored(X[i,j]), minimum(X[i,j], c[j]), 0))

    The two are equal if no `minimum(0, c[j])` is other than 0, which a step of its own confirms.
    """
    facts, (ufunc, bound, body) = context.facts, reduction
    entries, default = default_of(body, body.indices)
    clips = any(isinstance(part, Map) and part.ufunc in CLIPPING for part in parts(default))
    if not (clips and default.indices < body.indices and entries.indices == body.indices):
        return
    if Check.ZERO_DEFAULT not in context.distrusted:
        total = reduce_over(facts, ufunc, bound, only_where(entries, present(body)))
        total = present(separate(total, dense=True))
        yield Alternative(unless_any(cast(default, BOOL), Check.ZERO_DEFAULT, total))


def _expand(fold: Fold, context: Context, splits_defaults: bool) -> tuple[Expansion, list[Term]]:
    """Expands a sum's body, in a wider dtype if too many results lost their digits in its own."""
    wider = wider_float(fold.dtype) if Check.DIGITS in context.distrusted else None
    expansion = Expansion(
        context, fold.bound, fold.dtype if wider is None else wider, splits_defaults
    )
    return expansion, expansion.terms(cast(fold.body, expansion.dtype))


def _holds_only_entries(factor: Node) -> bool:
    """Tells whether a factor is a sparse operand or its pattern, perhaps cast."""
    while isinstance(factor, Cast | Has):
        factor = factor.children[0]
    return isinstance(factor, Read) and factor.vanishes


def _checked_total(expansion: Expansion, fold: Fold, terms: list[Term]) -> Alternative | None:
    """Adds up the sums of the terms, and makes the total absent where the sum was, if need be.

    For floats, each result whose terms may have cancelled is computed again as written. That would
    be every result that a NaN reaches, so the total is first assumed to be finite, and a call in
    which it is not runs `_with_nonfinite_values`.
    """
    context, total = expansion.context, expansion.total(terms)
    if Check.WIDE_DIGITS in context.distrusted and not fold.indices:
        return None  # its one result would be computed again
    has_terms = _count_terms(expansion, fold) if context.needs_presence(fold) else TRUE
    if has_terms is None or total.indices != fold.indices:
        return None
    if fold.dtype.kind in "iu":
        total = present(total)
    elif not expansion.splits_defaults:  # a redo then costs only the entries
        total = redo_doubtful(expansion, fold, terms, total)
    elif Check.FINITE in context.distrusted:
        total = _with_nonfinite_values(expansion, fold, terms)
    else:
        expansion.premises.append(Premise(Check.FINITE))
        total = redo_doubtful(expansion, fold, terms, Finite(total.dtype, None, (total,)))
    total = separate(total, dense=True)  # to any sum around it, it is then a plain array
    if has_terms is not TRUE:
        total = Select(fold.dtype, fold.fill, (has_terms, total, SUMS.absent_zero(fold.dtype)), 0)
    return Alternative(total, tuple(expansion.premises))


def _count_terms(expansion: Expansion, fold: Fold) -> Node | None:
    """Gives a bool that is true where a sum with defaults is present, if that is cheap to tell."""
    counting = Expansion(expansion.context, fold.bound, INT64, splits_defaults=True)
    terms = counting.terms(cast(has(fold.body), INT64))
    if not (expansion.splits_defaults and _defaults_are_cheap(fold, terms, expansion.context)):
        return None
    return cast(separate(present(counting.total(terms)), dense=True), BOOL)


def _defaults_are_cheap(fold: Fold, terms: list[Term], context: Context) -> bool:
    """Tells whether no default needs all of the body's loops for one of its factors."""
    return all(
        factor.indices.difference(term.inner) < fold.body.indices or factor.vanishes
        for term in terms
        if term.is_default
        for factor in _outside_tables(fold.bound + term.inner, term.factors, context)
    )


def _outside_tables(
    bound: tuple[str, ...], factors: Sequence[Node], context: Context
) -> Sequence[Node]:
    """Leaves out the gathered factors that a table would sum once for each label."""
    tabled = table_in_sum(bound, factors, context)
    return tabled[1] if tabled else factors


def _with_nonfinite_values(expansion: Expansion, fold: Fold, terms: list[Term]) -> Node:
    """Gives the sum at the cost of its terms, though some of its values are NaN or infinite."""
    if counted := _count_nonfinite(expansion, fold):
        return counted
    context, total = expansion.context, expansion.total(terms)
    if Check.OVERFLOW in context.distrusted or any(term.is_correction for term in terms):
        return redo_doubtful(expansion, fold, terms, total)
    # With no overflow and no correction, a term is not finite only where the body is not. The
    # mixed terms of a square are left out, since they would turn its infinity into NaN.
    expansion.premises.append(Premise(Check.OVERFLOW))
    unmixed = expansion.total([_as_positive(t, context) for t in terms if not t.is_mixed])
    unmixed = separate(present(unmixed), dense=True)
    is_finite = apply(context.facts, np.isfinite, [unmixed])
    finite = redo_doubtful(expansion, fold, terms, total, only=is_finite)
    return Select(fold.dtype, None, (is_finite, finite, cast(unmixed, fold.dtype)), 0)


def _as_positive(term: Term, context: Context) -> Term:
    """Drops the signs within the square of an inner sum, whose own mixed terms would give NaN."""
    if not (term.is_square and len(term.sums) == 2):
        return term
    factors = [
        factor
        if factor.indices.isdisjoint(term.inner)
        else cast(apply(context.facts, np.absolute, [factor]), factor.dtype)
        for factor in term.factors
    ]
    return term._replace(factors=tuple(factors))


def _count_nonfinite(expansion: Expansion, fold: Fold) -> Node | None:
    """Sums the finite values, and counts the others, which then decide the result.

    Counts are integers, so their terms cancel exactly. A result is infinite if all of the values
    that are not finite have one sign, a NaN having none, and otherwise it is NaN. Gives None if
    that would cost every coordinate, as it does for a low-rank default.
    """
    context, dtype = expansion.context, fold.dtype
    facts = context.facts
    tests = [_FactorTests(context, factor) for factor in factors_of(fold.body)]
    products = [[test.finite_part for test in tests]]
    products += [[test.is_present for test in tests], [test.is_finite for test in tests]]
    if dtype.kind == "f":
        products += [[test.sign for test in tests], [test.finite_sign for test in tests]]
    sums = []
    for factors in products:
        part = SUMS.total(fold.bound, body := product_of(factors))
        assert isinstance(part, Fold)
        own, terms = _expand(part, context, splits_defaults=True)
        if not _defaults_are_cheap(fold, terms, context):
            return None
        total = own.total(terms)
        if body.dtype == dtype and len(terms) > 1:
            total = redo_doubtful(own, part, terms, total)
        total = cast(total, body.dtype)
        sums.append(separate(present(total), dense=True))
        expansion.premises += own.premises
    finite, n_present, n_finite, *signs = sums
    n_others = apply(facts, np.subtract, [n_present, n_finite])
    value = _number(np.nan, dtype)
    if signs:
        balance = apply(facts, np.subtract, signs)
        agree = apply(facts, np.equal, [apply(facts, np.absolute, [balance]), n_others])
        infinity = product_of([cast(balance, dtype), _number(np.inf, dtype)])
        value = Select(dtype, None, (agree, infinity, value), 0)
    return Select(dtype, None, (cast(n_others, BOOL), value, finite), 0)


class _FactorTests:
    """Functions of a factor's values, each of which is absent as 0 wherever the factor is absent.

    All but `finite_part` are int64, so that their product is the same test of the whole body.
    """

    def __init__(self, context: Context, factor: Node) -> None:
        facts, value = context.facts, present(factor)
        if is_mask_factor(factor):
            self.finite_part = factor
            self.is_present = self.is_finite = self.sign = self.finite_sign = cast(factor, INT64)
            return

        def choose(*choices: tuple[Node, Node], otherwise: Node) -> Node:
            """Gives the value of the first pair whose condition holds."""
            node = reduce(
                lambda other, pair: Select(other.dtype, None, (*pair, other), 0),
                reversed(choices),
                otherwise,
            )
            return only_where(has(factor), node) if factor.vanishes else node

        zero = _number(0, factor.dtype)
        minus, none, one = (_number(n, INT64) for n in (-1, 0, 1))
        is_finite = apply(facts, np.isfinite, [value])
        is_other = apply(facts, np.logical_not, [is_finite])
        above, below = (apply(facts, test, [value, zero]) for test in (np.greater, np.less))
        self.finite_part = choose((is_finite, value), otherwise=zero)
        self.is_present = choose(otherwise=one)
        self.is_finite = choose((is_finite, one), otherwise=none)
        self.sign = choose((above, one), (below, minus), otherwise=none)
        self.finite_sign = choose((is_other, none), (above, one), (below, minus), otherwise=none)


def _number(value: float, dtype: DType) -> Node:
    return scalar(literal(cast_value(value, dtype)), dtype)
