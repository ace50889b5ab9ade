"""Checks a call's index arrays, and sizes the dimensions of a result that they fill.

The runtime reads and writes at these entries without a check, so this runs on every call.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from coiterate.engine.operands import BoundOperand, Number
from coiterate.engine.recipe import Recipe
from coiterate.interop.adopt import adopt
from coiterate.planner.algebra.typecheck import check_index_array
from coiterate.planner.errors import ExpressionError
from coiterate.planner.language.extents import infer_extents, with_result_shape
from coiterate.planner.language.syntax import Access, AnySubscript, Assignment, Indirect
from coiterate.storage.data import Array

LARGEST_SIZE = 2**63 - 1


def checked_recipe(
    recipe: Recipe, names: Mapping[str, Any], operands: Sequence[BoundOperand | Number]
) -> Recipe:
    """Refuses an entry that is out of range, and gives the recipe with its result sized."""
    assignment, bound = recipe.assignment, dict(zip(recipe.names, operands, strict=True))
    shapes = {n: o.description.shape for n, o in bound.items() if isinstance(o, BoundOperand)}
    if hasattr(out := names.get(assignment.result), "dtype"):
        _check_adds(assignment)
        shapes[assignment.result] = getattr(out, "shape", ())
    shapes = with_result_shape(assignment, shapes, recipe.extents)
    extents = infer_extents(assignment, shapes, recipe.extents)
    sizes: dict[str, int] = {}
    for statement, renamed in assignment.named_statements:
        arrays = _Arrays(names, bound, {k: extents[name] for k, name in renamed.items()})
        for item in statement.accesses:  # an inner array comes before the one that it indexes
            for n, array in _arrays_in(item.subscripts):
                arrays.check(array, shapes[item.name][n], f"dimension {n} of {item.name}")
        if statement.result != assignment.result:
            shapes[statement.result] = tuple(arrays.extents[k] for k in statement.indices)
    shape = shapes.get(assignment.result)
    for n, array in _arrays_in(assignment.places):
        size = LARGEST_SIZE if shape is None else shape[n]
        arrays.check(array, size, f"dimension {n} of the result {assignment.result}")
        if shape is None:
            sizes[assignment.indices[n]] = arrays.greatest(array) + 1
    return _with_sizes(recipe, tuple(sizes.items())) if sizes else recipe


def _check_adds(assignment: Assignment) -> None:
    if assignment.places and not assignment.accumulates:
        raise ExpressionError(
            f"with these subscripts, `=` could keep the other entries of {assignment.result} or "
            f"clear them; write `+=`, or pass {assignment.result}=co.Result(shape=...)"
        )


@lru_cache(maxsize=256)
def _with_sizes(recipe: Recipe, sizes: tuple[tuple[str, int], ...]) -> Recipe:
    """Gives a recipe that shares the other's programs."""
    return recipe.with_extents(dict(sizes))


def _arrays_in(subscripts: Sequence[AnySubscript]) -> Iterator[tuple[int, Access]]:
    for dimension, item in enumerate(subscripts):
        if isinstance(item, Indirect) and isinstance(item.value, Access):
            yield dimension, item.value


class _Arrays:
    """The index arrays of one statement."""

    def __init__(
        self,
        names: Mapping[str, Any],
        operands: Mapping[str, BoundOperand | Number],
        extents: Mapping[str, int],
    ) -> None:
        self.names, self.operands, self.extents = names, operands, extents
        self.seen: dict[str, tuple[Array, int]] = {}

    def whole(self, name: str) -> tuple[Array, int]:
        """Gives an operand and its greatest entry, with a negative one counted as too large."""
        if name not in self.seen:
            operand, array = self.operands[name], self.names[name]
            is_number = isinstance(operand, Number)
            check_index_array(name, operand[0] if is_number else operand[0].kind)  # type: ignore
            if type(array) is not np.ndarray or not array.dtype.isnative:
                array = adopt(array).toarray()
            greatest = int(array.view(f"u{array.itemsize}").max()) if array.size else -1
            negative = greatest > np.iinfo(array.dtype).max
            self.seen[name] = array, LARGEST_SIZE if negative else greatest
        return self.seen[name]

    def places(self, access: Access, order: Sequence[str] = ()) -> tuple[Array, ...]:
        """Gives the subscripts that an access reaches, as arrays with an axis for each index."""
        order = order or list(dict.fromkeys(k for s in access.subscripts for k in s.indices))
        grid = dict(zip(order, np.ix_(*[np.arange(self.extents[k]) for k in order]), strict=True))
        found = []
        for item in access.subscripts:
            if isinstance(item, Indirect):
                assert isinstance(item.value, Access)
                found.append(self.whole(item.value.name)[0][self.places(item.value, order)])
            else:
                found.append(np.asarray(sum(n * grid[k] for k, n in item.terms) + item.constant))
        return tuple(np.broadcast_arrays(*found))

    def greatest(self, access: Access) -> int:
        """Gives the greatest entry that a checked access reaches, or -1 if it reaches none."""
        array, greatest = self.whole(access.name)
        alone = dict.fromkeys(item.bare for item in access.subscripts if item.bare)
        if tuple(self.extents[index] for index in alone) == array.shape:
            return greatest
        reached = array[self.places(access)]
        return int(reached.max()) if reached.size else -1

    def check(self, access: Access, size: int, dimension: str) -> None:
        array, greatest = self.whole(access.name)
        if greatest < size:
            return
        places = self.places(access)
        reached = array[places]
        if len(outside := np.flatnonzero((reached < 0) | (reached >= size))):
            where = ",".join(str(place.flat[outside[0]]) for place in places)
            value = reached.flat[outside[0]]
            hint = "; index arrays do not count from the end" if value < 0 else f", of size {size}"
            raise IndexError(
                f"{access.name}[{where}] is {value}, which is outside {dimension}{hint}"
            )
