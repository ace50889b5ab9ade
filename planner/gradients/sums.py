"""Sums an adjoint over the indices that the part which receives it does not have."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from coiterate.planner.gradients.stages import Stages
from coiterate.planner.gradients.zeros import ZERO, is_number, is_where
from coiterate.planner.language.subscripts import computed_subscript
from coiterate.planner.language.syntax import (
    EXACT,
    Access,
    Call,
    Expression,
    IndexValue,
    Operator,
    Reduction,
)
from coiterate.planner.language.unparse import call, free_indices, operate


def sum_over(indices: Sequence[str], terms: Expression, stages: Stages) -> Expression:
    """Gives the sum of some terms. Factors that are the same in all stay outside, to keep it small.

    sum(j, where(c == g[j], G[j] * x[i], 0))  ->  sum(j, where(c == g[j], G[j], 0)) * x[i]
    """
    for index in indices:
        if term := _only_term(index, terms, stages):
            return sum_over([other for other in indices if other != index], term, stages)
    summed = tuple(index for index in indices if index in free_indices(terms))
    counts = [stages.count(index) for index in indices if index not in summed]
    if not summed:
        return _product([terms, *counts])
    inside, outside = _split_factors(summed, terms)
    return _product([Reduction("add", summed, inside), *outside, *counts])


def _only_term(index: str, terms: Expression, stages: Stages) -> Expression | None:
    """Gives a sum by label as a gather, if the labels are known to be in range.

    sum(c, where(c == g[i], G[c], 0))  ->  G[g[i]]
    """
    if (test := _equality_around(terms)) is None or IndexValue(index) not in test.arguments:
        return None
    value = test.arguments[test.arguments[0] == IndexValue(index)]
    if isinstance(value, Call) and value.function == EXACT:
        (value,) = value.arguments
    elif not isinstance(value, Access):  # outside a subscript, arithmetic may wrap around
        return None
    label = computed_subscript(value)
    if index in label.indices or not stages.is_within(index, label):
        return None
    return stages.renamer.renamed(_assuming(test, terms), {index: label})


def _assuming(test: Expression, part: Expression) -> Expression:
    """Takes the chosen branch of each `where` with a test that is known to hold."""
    if is_where(part) and part.arguments[0] == test:
        return _assuming(test, part.arguments[1])
    if isinstance(part, Call | Operator):
        return replace(part, arguments=tuple(_assuming(test, item) for item in part.arguments))
    return part


def _equality_around(terms: Expression) -> Operator | None:
    """Gives the test of `where(c == g[j], ..., 0)`, which is absent wherever it is false."""
    test = terms.arguments[0] if is_where(terms) and is_number(terms.arguments[2], 0) else None
    if isinstance(test, Operator) and test.ufunc == "equal":
        return test if any(isinstance(item, IndexValue) for item in test.arguments) else None
    return None


def _split_factors(
    indices: Sequence[str], terms: Expression
) -> tuple[Expression, list[Expression]]:
    """Gives some terms without the factors that have none of these indices, and those factors.

    The first factor always stays. It comes from the cotangent, and gives the product its dtype:
    without it, the others might be multiplied and summed as uint8 or float16.
    """
    if is_where(terms) and (test := _equality_around(terms)):
        inside, outside = _split_factors(indices, terms.arguments[1])
        return call("where", test, inside, ZERO), outside
    if not (isinstance(terms, Operator) and terms.ufunc == "multiply"):
        return terms, []
    earlier, last = terms.arguments
    inside, outside = _split_factors(indices, earlier)
    if set(indices).isdisjoint(free_indices(last)):
        return inside, [*outside, last]
    return operate("multiply", inside, last), outside


def _product(factors: Sequence[Expression]) -> Expression:
    return reduce(partial(operate, "multiply"), factors)
