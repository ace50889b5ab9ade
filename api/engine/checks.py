"""Confirms what a program assumes of its operands' values."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from coiterate.engine.keeping import once_if_fixed
from coiterate.engine.operands import BoundOperand
from coiterate.interop.scipy import Diagonals
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.formats.names import layout_of
from coiterate.planner.program.checks import (
    Check,
    Premise,
    Range,
    range_symbol,
    whole_range,
)
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import Run
from coiterate.storage.convert import repack
from coiterate.storage.data import Array, Storage

GLANCE = 1024  # values, which are enough to refute most false claims


def refuted_claim(
    premises: Sequence[Premise], operands: Mapping[str, BoundOperand], arguments: Arguments
) -> Check | None:
    """Finds a claim that is false of the ranges of the operands' values, if any is.

    A claim that holds for a range holds for any within it. So the first few values can refute it,
    and the least values alone, which take one pass of the two, can confirm it.
    """
    least = cache(lambda name: once_if_fixed(_least, [operands[name]]))
    in_full = cache(lambda name: once_if_fixed(_full_range, [operands[name]]))

    def at_a_glance(name: str) -> Range:
        first = _stored_values(operands[name]).flat[:GLANCE]
        return _extreme(np.fmin, first), _extreme(np.fmax, first)

    def from_below(name: str) -> Range:
        dtype = _stored_values(operands[name]).dtype
        # Duplicates add up, which takes no float lower unless it is negative, but wraps integers.
        if _may_repeat(operands[name]) and (dtype.kind != "f" or least(name) < 0):
            return whole_range(dtype)
        return least(name), whole_range(dtype)[1]

    def holds(premise: Premise, range_of: Callable[[str], Range]) -> bool:
        ranges = {range_symbol(name): range_of(name) for name, _ in premise.scanned}
        with np.errstate(all="ignore"):
            return premise.claim is None or bool(premise.claim.at({**arguments, **ranges}))

    for premise in premises:
        if not holds(premise, at_a_glance):
            return premise.check
    for premise in premises:
        if not (holds(premise, from_below) or holds(premise, in_full)):
            return premise.check
    return None


def _least(operand: BoundOperand) -> float:
    return _extreme(np.fmin, _stored_values(operand))


def _full_range(operand: BoundOperand) -> Range:
    """Gives the least and the greatest of an operand's values, once duplicates are added."""
    values = _stored_values(operand)
    if storage := _may_repeat(operand):
        values = repack(storage, layout_of("csf", len(storage.shape)), values.dtype.type(0)).values
    return _extreme(np.fmin, values), _extreme(np.fmax, values)


def refuted_by_values(step: Run, values: Array) -> Check | None:
    """Finds an assumption of a step that the values it gave show to be false, if any is."""
    for check in step.checks:
        if check in (Check.PRESENCE, Check.FINITE):
            with np.errstate(all="ignore"):
                total = values.sum()
            if np.isnan(total) or (check is Check.FINITE and np.isinf(total)):
                return check
        elif (
            check in (Check.NO_DOUBT, Check.DIGITS, Check.WIDE_DIGITS, Check.ZERO_DEFAULT)
            and values.sum() > step.most_doubts
        ):
            return check
    return None


def _stored_values(operand: BoundOperand) -> Array:
    """Gives all the values in an operand's buffers, though it may be a view of only some."""
    values = operand.buffers if operand.storage is None else operand.storage.values
    assert isinstance(values, np.ndarray)
    return values


def _may_repeat(operand: BoundOperand) -> Storage | None:
    """Gives an operand's storage if that may hold duplicates."""
    storage = operand.storage
    if storage is None or storage.canonical or is_array(storage.layout):
        return None
    return None if isinstance(storage, Diagonals) else storage


def _extreme(ufunc: np.ufunc, values: Array) -> float:
    """Gives the least or greatest value that is not NaN, or 0 if there is none."""
    found = float(ufunc.reduce(values, axis=None)) if values.size else 0.0
    return found if found == found else 0.0
