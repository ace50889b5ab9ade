"""Writes `var`, `std` and `softmax` in terms of simpler expressions.

The parser does this, so planning, gradients and Dask need no rule for them. Each expansion repeats
its body and reuses its index's name; type checking makes one node of the copies that are equal.
NumPy's functions appear as operators, which no keyword can rebind.
"""

import math
from collections.abc import Callable

from coiterate.planner.language.syntax import DIFFERENCE, IS_PRESENT, Expression, Number, Reduction
from coiterate.planner.language.unparse import call, operate

# As a Python float, 0.0 makes float64 of integers and bools, and leaves any other dtype alone.
ZERO, MINUS_INFINITY = Number(0.0), Number(-math.inf)
N_NESTED = 2  # each expansion has one reduction inside another


def variance(indices: tuple[str, ...], body: Expression) -> Expression:
    """Takes the mean first, since the mean square less the squared mean would cancel."""
    deviation = call(DIFFERENCE, body, Reduction("mean", indices, body))
    square = operate("multiply", deviation, operate("conjugate", deviation))
    return Reduction("mean", indices, call("real", square))


def standard_deviation(indices: tuple[str, ...], body: Expression) -> Expression:
    return operate("sqrt", variance(indices, body))


def complex_log_sum_exp(written: Reduction) -> Expression:
    """Gives `peak + log(sum(j, exp(body - peak)))`, for the terms that `logaddexp` cannot take."""
    peak = Reduction("maximum", written.indices, call("real", written.body), is_shift=True)
    powers = operate("exp", operate("subtract", written.body, peak))
    return operate("add", peak, operate("log", Reduction("add", written.indices, powers)))


def softmax(indices: tuple[str, ...], body: Expression) -> Expression:
    """Gives `exp(body - peak)` over its sum, where the body is present."""
    is_present = call(IS_PRESENT, body)
    entries = call("where", is_present, call("real", body), MINUS_INFINITY)
    peak = Reduction("maximum", indices, entries, is_shift=True)
    power = call("where", is_present, operate("exp", operate("subtract", body, peak)), ZERO)
    return operate("divide", power, Reduction("add", indices, power))


EXPANSIONS: dict[str, Callable[[tuple[str, ...], Expression], Expression]] = {
    "var": variance,
    "std": standard_deviation,
    "softmax": softmax,
}
