"""What a program assumes of the operands' values, and confirms when it runs.

A call that finds an assumption false runs again, with a program that does without any of that
kind. The other kinds stay in force.
"""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np

from coiterate.planner.program.constants import Constant
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import Symbol


class Check(Enum):
    """A kind of assumption that lets a plan be cheaper, with the words that `explain()` uses."""

    # A dense temporary shows an absent entry as present, which can only turn a value into NaN.
    PRESENCE = "that no NaN results"
    # The processor's sticky flags tell of these two, at no cost.
    OVERFLOW = "that nothing overflows"
    UNDERFLOW = "that nothing underflows"
    SIGNS = "the signs of the values"
    FINITE = "that the values are finite"
    # A sum by terms has no result to redo; or else few, in its own dtype or in a wider one.
    NO_DOUBT = "that no result has lost its digits"
    DIGITS = "that few results have lost their digits"
    WIDE_DIGITS = "that few results have lost their digits, in this wider dtype"
    ZERO_DEFAULT = "that every term between the entries is 0"
    NO_WRAP = "that no integer wraps around"
    # Counting entries before a step shows that single precision can add its terms one by one.
    SHORT_SUMS = "that no sum is long"


Checks: TypeAlias = frozenset[Check]
NO_CHECKS: Checks = frozenset()
IN_RANGE = Check.OVERFLOW, Check.UNDERFLOW

Range: TypeAlias = tuple[float, float]
"""The least and the greatest of some values, NaN aside."""


class FailedCheck(Exception):
    """A program relied on something that does not hold for these operands."""

    def __init__(self, check: Check, programs: Sequence[int] = (0,)) -> None:
        """`programs` says which of those that run together relied on it."""
        self.check, self.programs = check, programs


class Premise(NamedTuple):
    """One assumption of a rewrite.

    If it has a `claim`, that is confirmed before the first step, from the ranges of the `scanned`
    operands. Any other is confirmed by what the steps compute.
    """

    check: Check
    is_waivable: bool = False  # a gain of over ten times excuses it
    claim: Constant | None = None  # a bool
    scanned: tuple[tuple[str, float], ...] = ()  # each one's name, and roughly its stored values

    def may_hold(self, distrusted: Checks) -> bool:
        """Tells whether there is any hope. A claim that scans nothing is one known to be false."""
        return self.check not in distrusted and (self.claim is None or bool(self.scanned))


def range_symbol(operand: str) -> Symbol:
    """Names the range of an operand's stored values."""
    return "range", operand, 0


def whole_range(dtype: DType) -> Range:
    """Gives the range of all that a dtype can hold."""
    if dtype.kind in "iu":
        return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    return (0.0, 1.0) if dtype.kind == "b" else (-math.inf, math.inf)
