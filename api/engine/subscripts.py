"""Checks a call's computed subscripts, and sizes the dimensions of a result that they fill.

The runtime reads and writes at these subscripts without a check, so this runs on every call, unless
a bound plan has fixed the index arrays.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from coiterate.engine.keeping import once_if_fixed
from coiterate.engine.operands import BoundOperand, Number
from coiterate.engine.recipe import Recipe
from coiterate.engine.subscript_values import GREATEST, LEAST, Box, Sample, SubscriptValues
from coiterate.interop.adopt import adopt
from coiterate.planner.algebra.typecheck import check_index_array
from coiterate.planner.errors import ExpressionError
from coiterate.planner.language.extents import Shapes, infer_extents
from coiterate.planner.language.subscripts import computed_subscript, integer_expression
from coiterate.planner.language.syntax import (
    DIVISIONS,
    Access,
    Assignment,
    Expression,
    Indirect,
    Operator,
)
from coiterate.storage.data import Array


def checked_recipe(
    recipe: Recipe, names: Mapping[str, Any], operands: Sequence[BoundOperand | Number]
) -> Recipe:
    """Refuses a subscript that is out of range, and gives the recipe with its results sized."""
    assignment, bound = recipe.assignment, dict(zip(recipe.names, operands, strict=True))
    shapes = {n: o.description.shape for n, o in bound.items() if isinstance(o, BoundOperand)}
    if hasattr(out := names.get(assignment.result), "dtype"):
        _check_is_update(assignment)
        shapes[assignment.result] = getattr(out, "shape", ())

    def check(*_: object) -> Recipe:
        arrays = {k: _index_array(k, bound[k], names[k]) for k in assignment.index_arrays}
        checker = _Checker(SubscriptValues(arrays))
        infer_extents(assignment, shapes, recipe.extents, checker.check_statement)
        return _with_sizes(recipe, tuple(checker.sizes.items())) if checker.sizes else recipe

    index_arrays = [bound[name] for name in assignment.index_arrays]
    return once_if_fixed(check, index_arrays, key=(recipe, *shapes.items()))


def _check_is_update(assignment: Assignment) -> None:
    if assignment.places and not assignment.update:
        raise ExpressionError(
            f"with these subscripts, `=` could keep the other entries of {assignment.result} or "
            f"clear them; write an update such as `+=`, or pass "
            f"{assignment.result}=co.Result(shape=...)"
        )


def _index_array(name: str, operand: BoundOperand | Number, value: Any) -> Array:
    """Gives an operand as a NumPy array, and refuses one that cannot be an index array."""
    check_index_array(name, operand.kind if isinstance(operand, Number) else operand[0].kind)
    is_plain = type(value) is np.ndarray and value.dtype.isnative
    return value if is_plain else adopt(value).toarray()


@lru_cache(maxsize=256)
def _with_sizes(recipe: Recipe, sizes: tuple[tuple[str, int], ...]) -> Recipe:
    """Gives a recipe that shares the other's programs."""
    return recipe.with_extents(dict(sizes))


class _Checker:
    """Checks the statements of one call in turn, and collects the sizes that it has to choose."""

    def __init__(self, values: SubscriptValues) -> None:
        self.values = values
        self.sizes: dict[str, int] = {}

    def check_statement(
        self, statement: Assignment, shapes: Shapes, extents: Mapping[str, int]
    ) -> dict[str, int]:
        """Gives the size of each dimension that a computed subscript fills, unless it has one."""
        box = {index: range(extent) for index, extent in extents.items()}
        for access in statement.accesses:  # an inner array comes before the one that it indexes
            for n, subscript in enumerate(access.subscripts):
                if isinstance(subscript, Indirect):
                    self.check(subscript, box, shapes[access.name][n], n, access.name)
        shape, sizes = shapes.get(statement.result), {}
        for n, place in enumerate(statement.places):
            if isinstance(place, Indirect):
                size = GREATEST if shape is None else shape[n]
                has_values = self.check(place, box, size, n, f"the result {statement.result}")
                if shape is None:
                    greatest = self.values.greatest(place.value, box) if has_values else -1
                    sizes[statement.indices[n]] = greatest + 1
        self.sizes |= sizes
        return sizes

    def check(
        self, subscript: Indirect[Expression], box: Box, size: int, dimension: int, name: str
    ) -> bool:
        """Refuses a subscript that leaves a dimension, and tells whether it has any values."""
        if not all(box[index] for index in subscript.indices):
            return False
        self.check_divisions(subscript.value, box, subscript)
        if found := self.values.outside(subscript.value, box, 0, size - 1):
            hint = (
                "; subscripts do not count from the end" if found.value < 0 else f", of size {size}"
            )
            raise IndexError(
                f"{self.describe(subscript.value, found)}, which is outside dimension {dimension} "
                f"of {name}{hint}"
            )
        return True

    def check_divisions(self, value: Expression, box: Box, whole: Indirect[Expression]) -> None:
        """Refuses a divisor that is not positive, and a division that an int64 would get wrong."""
        if not isinstance(value, Operator):
            return
        for argument in value.arguments:
            self.check_divisions(argument, box, whole)
        if value.ufunc not in DIVISIONS:
            return
        dividend, divisor = value.arguments
        if found := self.values.outside(divisor, box, 1, GREATEST):
            raise IndexError(
                f"in the subscript {whole}, the divisor {self.describe(divisor, found)}; it must "
                "be from 1 to 2**63 - 1"
            )
        if isinstance(dividend, Access):  # it is divided in a dtype that holds it
            return
        if found := self.values.outside(dividend, box, LEAST, GREATEST):
            raise IndexError(
                f"in the subscript {whole}, {self.describe(dividend, found)}, and what is divided "
                "must fit an int64"
            )

    def describe(self, value: Expression, sample: Sample) -> str:
        """Gives words such as `c[2] is 7`, or `2*i+c[i] is 11 where i is 2`."""
        if isinstance(value, Access):
            box = {index: range(n, n + 1) for index, n in sample.point.items()}
            places = [self.values.evaluate(integer_expression(s), box) for s in value.subscripts]
            return f"{value.name}[{','.join(str(p.item()) for p in places)}] is {sample.value}"
        where = " and ".join(f"{index} is {n}" for index, n in sample.point.items())
        return f"{computed_subscript(value)} is {sample.value}{where and ' where '}{where}"
