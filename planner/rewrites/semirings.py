"""The pairs of operations in which one distributes over the other, so that chains can be split.

In each, `add(times(a, b), times(a, c))` equals `times(a, add(b, c))`. The semiring's *zero* changes
nothing under `add` and decides the result of `times`, so a factor's absent zeros can be skipped.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import absent, scalar
from coiterate.planner.algebra.expressions import Fold, Map, Node
from coiterate.planner.algebra.products import product_of
from coiterate.planner.algebra.reductions import identity_of
from coiterate.planner.program.constants import Constant, literal, zero_of
from coiterate.planner.program.loops import DType

# Narrower sums round or wrap around too soon; NumPy widens them, and so does type checking.
FLOATS, COMPLEX, WIDE_INTEGERS = "fdg", "FDG", np.dtype(np.int64).char + "qQ" + np.dtype("u8").char
REALS = "e" + FLOATS + np.typecodes["AllInteger"]


class Semiring(NamedTuple):
    add: np.ufunc
    times: np.ufunc
    dtypes: str  # their characters
    is_non_negative: bool = False  # it is a semiring only on values from 0 up, and 0 is its zero

    def zero(self, dtype: DType) -> Constant:
        return zero_of(dtype) if self.is_non_negative else literal(identity_of(self.add, dtype))

    def one(self, dtype: DType) -> Node:
        return scalar(literal(identity_of(self.times, dtype)), dtype)

    def absent_zero(self, dtype: DType) -> Node:
        return absent(self.zero(dtype), dtype)

    def product(self, factors: Sequence[Node]) -> Node:
        """Multiplies factors that are each never absent, or absent as the semiring's zero."""
        if self.times is np.multiply:
            return product_of(factors)

        def pair(a: Node, b: Node) -> Node:
            deciders = tuple(n for n, factor in enumerate((a, b)) if factor.fill is not None)
            fill = self.zero(a.dtype) if deciders else None
            return Map(a.dtype, fill, (a, b), self.times, deciders)

        return reduce(pair, factors)

    def total(self, bound: tuple[str, ...], body: Node) -> Node:
        """Adds such a product up over `bound`."""
        if not bound:
            return body
        dtype, identity = body.dtype, literal(identity_of(self.add, body.dtype))
        fold = Fold(dtype, body.fill and identity, (body,), self.add, bound, identity, True)
        if not (self.is_non_negative and body.fill):
            return fold
        # A fold of no values gives the ufunc's own identity, which is below this zero.
        return Map(dtype, body.fill, (fold, scalar(body.fill, dtype)), self.add, ())


SUMS = Semiring(add=np.add, times=np.multiply, dtypes=FLOATS + COMPLEX + WIDE_INTEGERS)
SEMIRINGS = (
    SUMS,
    Semiring(add=np.logical_or, times=np.logical_and, dtypes="?"),  # reachability
    Semiring(add=np.logical_and, times=np.logical_or, dtypes="?"),
    Semiring(add=np.minimum, times=np.add, dtypes=FLOATS),  # shortest paths
    Semiring(add=np.maximum, times=np.add, dtypes=FLOATS),  # longest paths
    Semiring(add=np.maximum, times=np.multiply, dtypes=FLOATS, is_non_negative=True),  # likeliest
    Semiring(add=np.minimum, times=np.maximum, dtypes=REALS),  # paths with the lowest peak
    Semiring(add=np.maximum, times=np.minimum, dtypes=REALS),  # widest paths
    Semiring(add=np.maximum, times=np.minimum, dtypes=REALS, is_non_negative=True),
)
