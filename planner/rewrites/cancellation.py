"""Computes again, as written, each result of a sum by terms that may have lost its digits.

Either way, the rounding error is in proportion to the magnitudes of what is added up: the terms, or
the values of the body. A result is trusted if the first are not far larger than the second. The
body's magnitudes cost every coordinate to sum, so lower bounds stand in for them, cheapest first:
a bound from the number of entries, the result itself, a bound from a sample of the coordinates, and
the same from all of them. A plan assumes that it needs no more than the sample, until a call finds
otherwise.
"""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from coiterate.planner.algebra.defaults import NO_ENTRIES
from coiterate.planner.algebra.elementwise import (
    BOOL,
    FALSE,
    apply,
    both,
    cast,
    either,
    has,
    only_where,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import (
    Doubts,
    Finite,
    Fold,
    Has,
    Node,
    Pruned,
    Read,
    Select,
    parts,
    reads_in,
    separate,
    walked_first,
)
from coiterate.planner.algebra.products import factors_of, product_of, widen_product
from coiterate.planner.algebra.reductions import INT64
from coiterate.planner.program.checks import Check
from coiterate.planner.program.constants import argument, literal, zero_of
from coiterate.planner.program.sizes import SAMPLED, base_name, extent_symbol, sample_of
from coiterate.planner.rewrites import ranges
from coiterate.planner.rewrites.renaming import rename
from coiterate.planner.rewrites.semirings import SUMS
from coiterate.planner.rewrites.terms import Expansion, Term

# How many times larger the terms that bound the error may be than the body. The manual promises at
# most 100 roundings of the body's magnitudes. All terms together are up to twice as large as those,
# or four times for a square, and each is rounded a few times.
SLACK, SLACK_OF_SQUARES = 32, 8
MOST_REDONE = 30  # coordinates for each entry and result, past which a call had better start again
# The shares of the results that are expected to need the last bound, and to be redone.
IN_DOUBT, REDONE = 0.02, 1e-5
SMALL_BY_CHANCE = 0.05  # the share of sums with mixed signs that only the result cannot vouch for


def redo_doubtful(
    expansion: Expansion, fold: Fold, terms: list[Term], total: Node, only: Node | None = None
) -> Node:
    """Gives the value of `fold`, from the `total` of its terms wherever that can be trusted.

    With `only`, the results for which that is false are of no interest.
    """
    facts, sizes = expansion.facts, _Magnitudes(expansion, terms, factors_of(fold.body))
    distrusted = expansion.context.distrusted
    slack = SLACK_OF_SQUARES if any(term.is_square for term in terms) else SLACK
    slack *= np.finfo(fold.dtype).eps / np.finfo(expansion.dtype).eps
    total = separate(present(total), dense=True)
    least = sizes.least_trusted(slack)

    def doubt_from(*lower_bounds: Node) -> Node:
        enough = [apply(facts, np.greater_equal, [size, least]) for size in lower_bounds]
        trusted = reduce(lambda a, b: apply(facts, np.logical_or, [a, b]), enough)
        if not isinstance(total.children[0], Finite):
            trusted = apply(facts, np.logical_and, [trusted, apply(facts, np.isfinite, [total])])
        doubt = apply(facts, np.logical_not, [trusted])
        doubt = doubt if only is None else apply(facts, np.logical_and, [doubt, only])
        return Pruned(BOOL, FALSE, (doubt,))

    # A body with no negative value is as large as its sum, and no other bound could show more.
    if not ranges.assume(facts, Check.SIGNS, ranges.none_is_negative, [fold.body]):
        doubt, share = doubt_from(sizes.absolute(total)), REDONE
    elif sizes.defaults and (sizes.entries is not NO_ENTRIES or sizes.shared):
        sampled = [sample.of_body()] if (sample := sizes.sample()) else []
        doubt = doubt_from(sizes.absolute(total), *sampled)
        if sampled and Check.NO_DOUBT not in distrusted:
            if isinstance(total.children[0], Finite) and (crowded := sizes.crowded(slack)):
                doubt = both(_stored(crowded, IN_DOUBT), doubt)
            return unless_any(doubt, Check.NO_DOUBT, cast(total, fold.dtype))
        doubt = _stored(doubt, IN_DOUBT)
        doubt, share = both(doubt, doubt_from(sizes.of_body(doubt))), REDONE
    else:
        doubt = doubt_from(sizes.absolute(total))
        share = REDONE if sizes.defaults or terms[0].is_square else SMALL_BY_CHANCE
    if Check.WIDE_DIGITS in distrusted:
        share = 0.5  # many are known to be in doubt, and the estimate must show what they cost
    else:
        check = Check.WIDE_DIGITS if Check.DIGITS in distrusted else Check.DIGITS
        doubt = Doubts(BOOL, FALSE, (doubt,), check, _most_doubts(fold, expansion.context.extents))
    doubt = _stored(doubt, share)
    if fold.indices:
        redone = separate(only_where(doubt, present(fold)), dense=False)
        doubt = has(redone)
    else:
        redone = separate(fold.like(fold.bound, only_where(doubt, fold.body)), True, share)
    return Select(fold.dtype, None, (doubt, present(redone), cast(total, fold.dtype)), 2)


def unless_any(flags: Node, check: Check, total: Node) -> Node:
    """Gives the total, after a step that fails the check if any of the flags is true."""
    if flags.indices:
        bound = walked_first(flags.indices, total)
        flags = flags if flags.fill == FALSE else present(flags)
        flags = present(Fold(BOOL, flags.fill, (flags,), np.logical_or, bound, FALSE, True))
    stop = separate(Doubts(BOOL, FALSE, (flags,), check, 0), dense=True)
    never = scalar(zero_of(total.dtype), total.dtype)
    return Select(total.dtype, None, (present(stop), never, total), 0)


def _most_doubts(fold: Fold, extents: Mapping[str, float]) -> float:
    """Says how many results can be redone at a cost that is still in proportion to the entries."""

    def volume(indices: Iterable[str]) -> float:
        return math.prod(float(extents[base_name(index)]) for index in indices)

    n_entries = sum(read.source.n_entries for read in reads_in(fold))
    return MOST_REDONE * (n_entries + volume(fold.indices)) / max(volume(fold.bound), 1)


def _stored(doubt: Node, share: float) -> Node:
    """Works the doubts out in a step of their own, so that they can drive or gate other loops."""
    if doubt.indices:
        return has(separate(doubt, dense=False, share=share))
    return has(Pruned(BOOL, FALSE, (separate(doubt, dense=True),)))


class _Magnitudes:
    """Builds the sums of magnitudes that bound the rounding errors of a sum by terms."""

    def __init__(self, expansion: Expansion, terms: list[Term], body: list[Node]) -> None:
        self.body = [widen_product(expansion.dtype, factor) for factor in body]  # its factors
        self.expansion, self.facts, self.terms = expansion, expansion.facts, terms
        self.real = np.finfo(expansion.dtype).dtype
        self.defaults = [term for term in terms if term.is_default]
        self.entries = reduce(either, [term.entries for term in terms])
        # The factors that every default has once.
        self.shared = {
            factor
            for term in self.defaults[:1]
            for factor in term.factors
            if all(other.factors.count(factor) == 1 for other in self.defaults)
        }

    def absolute(self, node: Node) -> Node:
        return apply(self.facts, np.absolute, [node])

    def of_factors(self, factors: Sequence[Node]) -> list[Node]:
        """Gives the factors of a product's magnitude, where that of a sum is that of its terms."""
        if all(f.dtype == self.real and factors.count(f) == 2 for f in factors):
            return list(factors)  # it is a square, and the step that sums it can serve again
        return [self.of_factor(factor) for factor in factors]

    def of_factor(self, factor: Node) -> Node:
        is_chain = isinstance(factor, Fold) and factor.ufunc is np.add and len(factor.indices) > 1
        if is_chain and isinstance(factor, Fold) and factor.skips_identities:
            return SUMS.total(factor.bound, product_of(self.of_factors(factors_of(factor.body))))
        may_be_negative = ranges.assume(self.facts, Check.SIGNS, ranges.none_is_negative, [factor])
        return self.absolute(factor) if may_be_negative else factor

    def least_trusted(self, slack: float) -> Node:
        """Gives the least that the body's magnitudes must add up to, for a result to be trusted."""
        sums = [
            (False, self.expansion.sum_of(term, self.of_factors(term.factors)))
            for term in self.terms
            if term.bounds_error
        ]
        scale = scalar(literal(self.real.type(1 / slack)), self.real)
        return product_of([present(self.expansion.add_up(sums)), scale])

    def crowded(self, slack: float) -> Node | None:
        """Flags the results that cannot be trusted from their fiber's length alone.

        Between the entries, the body is its default `d`. By the Cauchy-Schwarz inequality, the `n`
        coordinates that have an entry hold at most `sqrt(n * sum(d**2))` of `sum(abs(d))`. The rest
        is a lower bound on the body's magnitudes. Gives None unless the sum runs along the fibers
        of one operand, and the default alone bounds the error.
        """
        facts, bound, default = self.facts, self.expansion.bound, self.defaults[0]
        read = self.entries.children[0] if isinstance(self.entries, Has) else None
        is_alone = self.defaults == [term for term in self.terms if term.bounds_error] == [default]
        if not (is_alone and isinstance(read, Read) and read.source.ordered) or default.sums:
            return None
        varying = [f for f in self.of_factors(default.factors) if not f.indices.isdisjoint(bound)]
        is_fiber = bound == (read.by_level[read.source.n_carrying - 1].bare,)
        are_vectors = all(not f.fill and f.indices & read.indices == {*bound} for f in varying)
        if not (varying and is_fiber and are_vectors):
            return None
        size, wide = product_of(varying), np.promote_types(self.real, np.float64)
        least = scalar(literal(np.sqrt(np.finfo(wide).tiny)), wide)  # so that no square underflows
        squares = apply(facts, np.square, [apply(facts, np.maximum, [size, least])])
        totals = [present(SUMS.total(bound, n)) for n in (cast(self.entries, INT64), squares)]
        hidden = apply(facts, np.sqrt, [apply(facts, np.multiply, totals)])
        share = scalar(literal(wide.type(1 - 1 / min(slack, SLACK))), wide)
        spared = apply(facts, np.multiply, [SUMS.total(bound, size), share])
        is_few = apply(facts, np.less, [hidden, spared])  # false if both have overflowed
        return Pruned(BOOL, FALSE, (apply(facts, np.logical_not, [is_few]),))

    def sample(self) -> "_Magnitudes | None":
        """Gives the same for the first coordinates of the summed index that is stored first."""
        context, bound = self.expansion.context, self.expansion.bound
        reads = [part for part in parts(self.entries) if isinstance(part, Read) and part.vanishes]
        stored = (item.bare for read in reads for item in read.by_level)
        index = next((k for k in stored if k in bound and base_name(k).isidentifier()), None)
        if index is None or not context.may_add_indices:
            return None
        inside = [part for term in self.terms for factor in term.factors for part in parts(factor)]
        if any(isinstance(part, Fold) and index in part.indices for part in inside):
            return None  # the sample would compute that again
        if not self.facts.ask(operator.ge, argument(extent_symbol(index)), literal(SAMPLED)):
            return None
        names = {index: sample_of(index)}
        context.extents[base_name(names[index])] = max(
            context.extents[base_name(index)] // SAMPLED, 1
        )
        terms = [
            term._replace(
                factors=tuple(rename(factor, names) for factor in term.factors),
                entries=rename(term.entries, names),
            )
            for term in self.terms
        ]
        bound = tuple(names.get(k, k) for k in bound)
        expansion = Expansion(context, bound, self.expansion.dtype, splits_defaults=True)
        expansion.premises = self.expansion.premises
        return _Magnitudes(expansion, terms, [rename(factor, names) for factor in self.body])

    def of_body(self, doubt: Node | None = None) -> Node:
        """Bounds the body's magnitudes from below: the default's, corrected at the entries.

        With `doubt`, only the results for which that is true are needed.
        """
        expansion = self.expansion
        sums = [
            (t.negated, expansion.sum_of(t, self.without_shared_signs(t))) for t in self.defaults
        ]
        everywhere = self.absolute(present(expansion.add_up(sums)))
        if self.entries is NO_ENTRIES:
            return everywhere
        factors = [cast(self.entries, self.real), *self.excess_of_default()]
        if doubt is None or doubt.indices:
            excess = expansion.sum_of(Term(()), factors)
        else:
            gated = expansion.sum_of(Term(()), [only_where(doubt, product_of(factors))])
            excess = separate(gated, dense=True, share=IN_DOUBT)
        return apply(self.facts, np.subtract, [everywhere, present(excess)])

    def excess_of_default(self) -> list[Node]:
        """Gives the factors of `abs(default) - abs(body)`, with those of both set apart."""
        common = [f for f in self.body if f in self.shared and self.body.count(f) == 1]

        def others(factors: Sequence[Node], shown: Sequence[Node]) -> Node:
            rest = [new for old, new in zip(factors, shown, strict=True) if old not in common]
            return product_of(rest or [SUMS.one(self.expansion.dtype)])

        # Each default must be measured here just as it was over all coordinates.
        defaults = [
            (t.negated, SUMS.total(t.inner, others(t.factors, self.without_shared_signs(t))))
            for t in self.defaults
        ]
        sides = self.expansion.add_up(defaults), others(self.body, self.body)
        excess = apply(self.facts, np.subtract, [present(self.absolute(side)) for side in sides])
        return [excess, *map(self.of_factor, common)]

    def without_shared_signs(self, term: Term) -> list[Node]:
        """Gives a default's factors less the signs that all have, so that fewer of them cancel."""
        unsigned = self.shared
        if any(len(other.sums) > 1 for other in self.defaults):
            # As written, each inner sum's terms cancel before it is multiplied by another.
            unsigned = {factor for factor in unsigned if factor.indices.isdisjoint(term.inner)}
        elif len(self.defaults) == 1:
            return self.of_factors(term.factors)
        return [cast(self.absolute(f), f.dtype) if f in unsigned else f for f in term.factors]
