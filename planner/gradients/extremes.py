"""The adjoint of a `min` or `max`, which goes to the terms that equal its result."""

from dataclasses import replace

import numpy as np

from coiterate.planner.gradients.stages import TESTS, Masks, Stages
from coiterate.planner.gradients.zeros import ZERO, is_where
from coiterate.planner.language.syntax import EXACT, Call, Expression, Operator, Reduction
from coiterate.planner.language.unparse import arguments_of, call, operate

EXTREMES = (np.minimum, np.maximum, np.fmin, np.fmax)
KINDS = {"add": "sum", "subtract": "sum", "multiply": "product"}
NEVER_ROUNDED = {"negative", "abs", "absolute", "maximum", "minimum", "where", "stored", *TESTS}
MOST_COUNTED = 2**22  # rough terms. A float32 counts exactly up to four times as many.


def adjoint_of_extreme(
    part: Reduction, adjoint: Expression, masks: Masks, stages: Stages
) -> Expression:
    """Shares a `min`'s or `max`'s adjoint evenly among the terms that equal the result."""
    if (terms := _rounded_once(part.body, masks, stages)) != part.body:
        part = Reduction(part.ufunc, part.indices, terms, part.named)
    wins = operate("equal", terms, stages.exact(part, masks))
    # A count in float32 leaves the adjoint its dtype.
    counted = call("float32", wins) if stages.volume(part.indices) <= MOST_COUNTED else wins
    share = operate("divide", adjoint, Reduction("add", part.indices, counted))
    return call("where", wins, stages.adjoint(share, masks), ZERO)


def _rounded_once(terms: Expression, masks: Masks, stages: Stages) -> Expression:
    """Stores whatever two plans might round differently, since then no term would win.

    where(g[i] == c, exp(x[i]), -inf)  ->  where(g[i] == c, stage[i], -inf)
    """
    if _is_reproducible(terms):
        return terms
    if is_where(terms):
        inner = (*masks, *stages.masks_of(terms.arguments[0]))
        stored = [
            item if _is_reproducible(item) else stages.store(item, own)
            for item, own in zip(terms.arguments, (masks, inner, masks), strict=True)
        ]
        if None not in stored:
            return replace(terms, arguments=tuple(filter(None, stored)))
    return stages.store_at_any_size(terms)


def _is_reproducible(part: Expression, around: frozenset[str] = frozenset()) -> bool:
    """Tells whether every plan rounds an expression to the same bits.

    It may have no reduction or selection, and no three factors or addends to put in order.
    `around` has the kinds of operation that it is an argument of.
    """
    if not isinstance(part, Call | Operator):
        return not arguments_of(part)
    name = part.function if isinstance(part, Call) else part.ufunc
    if name in KINDS and KINDS[name] not in around:
        around |= {KINDS[name]}
    elif name not in NEVER_ROUNDED:
        return name == EXACT
    return all(_is_reproducible(argument, around) for argument in part.arguments)
