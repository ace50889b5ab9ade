"""Bounds an expression's values by those of its operands, to state what a rewrite assumes.

A *range* is a constant whose value is `(least, greatest)`, NaN aside. That of an operand is an
argument of the program, which the call finds by scanning the operand's stored values.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from coiterate.planner.algebra.expressions import (
    Absent,
    Cast,
    Coordinate,
    Fold,
    Map,
    Node,
    Present,
    Read,
    Scalar,
    Select,
    Separate,
)
from coiterate.planner.program.checks import Check, Premise, Range, range_symbol, whole_range
from coiterate.planner.program.constants import Constant, Facts, argument, derived, literal
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import extent_symbol

# These never decrease, so they take the ends of a range to the ends of a range.
RISING = {np.exp, np.exp2, np.expm1, np.tanh, np.arctan, np.floor, np.ceil, np.rint, np.sign}


def assume(
    facts: Facts,
    check: Check,
    holds: Callable[..., bool],
    nodes: Sequence[Node],
    is_waivable: bool = False,
) -> tuple[Premise, ...]:
    """Gives the premise that `holds` is true of the ranges of these nodes' present values.

    There is none if that is so for any operands, as it is that `exp(x[j])` is not negative.
    """
    if facts.ask(holds, *map(_Ranges(scans=False).of_present, nodes)):
        return ()
    ranges = _Ranges(scans=True)
    claim = derived(holds, *map(ranges.of_present, nodes))
    return (Premise(check, is_waivable, claim, tuple(ranges.scanned.items())),)


def none_is_negative(*ranges: Range) -> bool:
    return all(least >= 0 for least, _ in ranges)


def share_a_sign(*ranges: Range) -> bool:
    """Tells whether values from these ranges can be added with no cancellation."""
    return none_is_negative(*ranges) or all(greatest <= 0 for _, greatest in ranges)


def each_has_one_sign(*ranges: Range) -> bool:
    """Tells whether all products of one value from each range have the same sign."""
    return all(map(share_a_sign, ranges))


def no_opposite_infinities(*ranges: Range) -> bool:
    """Tells whether a sum of one value from each range is safe from `inf - inf`."""
    below = [n for n, (least, _) in enumerate(ranges) if least == -math.inf]
    above = [n for n, (_, greatest) in enumerate(ranges) if greatest == math.inf]
    return all(m == n for m in below for n in above)


def no_zero_meets_infinity(*ranges: Range) -> bool:
    """Tells whether a product of one value from each range, none negative, is safe from NaN."""
    return no_opposite_infinities(*[(-math.inf if low <= 0 else 0, high) for low, high in ranges])


@cache
def never_wraps(dtype: DType) -> Callable[[Range], bool]:
    """Gives the test that an integer operation fits its dtype, from the range of its results."""
    return lambda found: found != whole_range(dtype)


class _Ranges:
    """Works out ranges by interval arithmetic. Without `scans`, an operand may hold any value."""

    def __init__(self, scans: bool) -> None:
        self.scans = scans
        self.scanned: dict[str, float] = {}  # each operand that is needed, with its rough size
        self.of_present = cache(self.work_out)

    def of_all(self, node: Node) -> Constant:
        """Gives the range of a node's values, its fill included."""
        if node.fill is None or node.dtype.kind == "c":
            return self.of_present(node)
        fill = derived(_point, node.fill)
        return fill if isinstance(node, Absent) else derived(_hull, self.of_present(node), fill)

    def work_out(self, node: Node) -> Constant:
        """Gives the range of a node's present values."""
        dtype = literal(node.dtype)
        match node:
            case _ if node.dtype.kind in "bc":
                pass
            case Scalar():
                return derived(_point, node.value)
            case Coordinate():
                return derived(_up_to, argument(extent_symbol(node.index)))
            case Read(source=source) if self.scans and isinstance(source.origin, str):
                self.scanned[source.origin] = source.n_entries
                return derived(_within, dtype, argument(range_symbol(source.origin)))
            case Present():
                return self.of_all(node.children[0])
            case Separate() | Fold(ufunc=np.minimum | np.maximum):
                return self.of_present(node.children[0])
            case Cast(children=(child,)) if node.dtype.kind == "f" or child.dtype.kind in "biu":
                return derived(_within, dtype, self.of_present(child))
            case Select(children=(_, *branches)):
                shown = [branch for branch in branches if not isinstance(branch, Absent)]
                return derived(_hull, *map(self.of_present, shown or branches))
            case Fold(ufunc=np.add):
                extents = [argument(extent_symbol(index)) for index in node.bound]
                return derived(_of_sum, dtype, self.of_present(node.body), *extents)
            case Map() if len(node.children) <= 2:
                arguments = [
                    self.of_present(child) if n in node.deciders else self.of_all(child)
                    for n, child in enumerate(node.children)
                ]
                return derived(_within, dtype, derived(_through, literal(node.ufunc), *arguments))
        return literal(whole_range(node.dtype))


def _point(value: Any) -> Range:
    return (float(value),) * 2 if value == value else (0.0, 0.0)


def _up_to(extent: int) -> Range:
    return 0.0, float(extent)


def _hull(*ranges: Range) -> Range:
    return min(least for least, _ in ranges), max(greatest for _, greatest in ranges)


def _within(dtype: DType, exact: Range) -> Range:
    """Gives what becomes of exact results in a dtype, where they may wrap around or overflow."""
    (least, greatest), whole = exact, whole_range(dtype)
    if dtype.kind != "f":
        # Ranges are rounded, so they keep clear of the ends of 64 bits. Unsigned integers wrap at 0
        # too, and a difference of large ones could be rounded to the wrong side of it.
        most = 2.0**53 if dtype.kind == "u" else 2.0**62
        fits = max(whole[0], -most) <= least and greatest < min(whole[1], most)
        return exact if fits else whole
    largest, smallest = float(np.finfo(dtype).max), float(np.finfo(dtype).tiny)
    least = -math.inf if least < -largest else 0.0 if 0 < least < smallest else least
    return least, math.inf if greatest > largest else greatest


def _of_sum(dtype: DType, terms: Range, *extents: int) -> Range:
    return _within(dtype, _through(np.multiply, terms, (1.0, math.prod(map(float, extents)))))


def _through(ufunc: np.ufunc, a: Range, b: Range = (0.0, 0.0)) -> Range:
    """Gives the range of a ufunc's exact results, from those of its arguments."""
    ends = [-math.inf, math.inf]
    with np.errstate(all="ignore"):
        if ufunc is np.negative:
            ends = [-a[1], -a[0]]
        elif ufunc is np.subtract:
            return _through(np.add, a, _through(np.negative, b))
        elif ufunc in (np.add, np.minimum, np.maximum):
            ends = ufunc(a, b).tolist()
        elif ufunc is np.multiply or (ufunc is np.divide and b[0] > 0):
            # 0 * inf and inf / inf are NaN; the values next to them lie between the other corners.
            corners = ufunc.outer(a, b).ravel()
            ends = np.where(np.isnan(corners), 0, corners).tolist()
        elif ufunc in (np.absolute, np.square):
            ends = ufunc([*a, min(max(a[0], 0), a[1])]).tolist()
        elif ufunc is np.sqrt:
            ends = np.sqrt(np.maximum(a, 0)).tolist()
        elif ufunc in RISING or (ufunc is np.log1p and a[0] >= 0):
            ends = ufunc(a).tolist()
    return (-math.inf, math.inf) if any(map(math.isnan, ends)) else (min(ends), max(ends))
