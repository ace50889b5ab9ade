"""Writes `var`, `std`, `logsumexp` and `softmax` in terms of simpler expressions.

The parser does this, so planning, gradients and Dask need no rule for them. Each expansion repeats
its body and reuses its index's name; type checking makes one node of the copies that are equal.
NumPy's functions appear as operators, which no keyword can rebind.
"""

import math
from collections.abc import Callable

from coiterate.planner.language.syntax import DIFFERENCE, IS_PRESENT, Expression, Number, Reduction
from coiterate.planner.language.unparse import call, operate

# As a Python float, 0.0 makes float64 of integers and bools, and leaves any other dtype alone.
ZERO, ONE, MINUS_INFINITY = Number(0.0), Number(1.0), Number(-math.inf)
N_NESTED = 2  # each expansion has one reduction inside another


def variance(indices: tuple[str, ...], body: Expression) -> Expression:
    """Takes the mean first, since the mean square less the squared mean would cancel."""
    deviation = call(DIFFERENCE, body, Reduction("mean", indices, body))
    square = operate("multiply", deviation, operate("conjugate", deviation))
    return Reduction("mean", indices, call("real", square))


def standard_deviation(indices: tuple[str, ...], body: Expression) -> Expression:
    return operate("sqrt", variance(indices, body))


def log_sum_exp(indices: tuple[str, ...], body: Expression) -> Expression:
    """Gives `peak + log(sum(j, exp(body - peak)))`, where `peak` is the greatest term.

    The powers that are 1 are summed apart, so that `log1p` keeps the digits of the others.
    """
    peak = Reduction("maximum", indices, call("real", body), is_shift=True)
    is_infinite = operate("isinf", peak)
    power = operate("exp", operate("subtract", body, call("where", is_infinite, ZERO, peak)))
    whole = operate("floor", operate("minimum", call("real", power), ONE))
    n_peaks = Reduction("add", indices, whole)
    others = Reduction("add", indices, operate("subtract", power, whole))
    # Over nothing but -inf the sum is 0, where the logarithm's slope would make the gradient NaN.
    n_ties = operate("subtract", operate("add", n_peaks, is_infinite), ONE)
    excess = operate("add", n_ties, others)
    return operate("add", peak, operate("log1p", excess))


def softmax(indices: tuple[str, ...], body: Expression) -> Expression:
    """Gives `exp(body - peak)` over its sum, where the body is present."""
    is_present = call(IS_PRESENT, body)
    entries = call("where", is_present, call("real", body), MINUS_INFINITY)
    peak = Reduction("maximum", indices, entries, is_shift=True)
    shift = call("where", operate("equal", peak, MINUS_INFINITY), ZERO, peak)
    power = call("where", is_present, operate("exp", operate("subtract", body, shift)), ZERO)
    return operate("divide", power, Reduction("add", indices, power))


EXPANSIONS: dict[str, Callable[[tuple[str, ...], Expression], Expression]] = {
    "var": variance,
    "std": standard_deviation,
    "logsumexp": log_sum_exp,
    "softmax": softmax,
}
