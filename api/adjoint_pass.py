"""Runs the assignments of one derivation, and adds up each operand's gradient."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from coiterate.base.settings import check_bytes
from coiterate.engine.calls import call
from coiterate.engine.keywords import weighs_skew
from coiterate.engine.recipe import Recipe
from coiterate.interop.adopt import adopt
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.names import layout_of
from coiterate.planner.gradients.assignments import TARGET, assignment_of, extents_to_give
from coiterate.planner.gradients.gathers import Padding, scatter_as_gather
from coiterate.planner.gradients.reverse import ZERO, Derivation, count_name
from coiterate.planner.language import unparse
from coiterate.planner.language.syntax import (
    Access,
    AnySubscript,
    Assignment,
    Expression,
    IndexValue,
    Indirect,
)

_assignment_of = lru_cache(maxsize=1024)(assignment_of)


def zero_gradient(operand: Any) -> Any:
    """Gives an array of zeros, or for a sparse operand a bare tensor of them with its pattern."""
    data = adopt(operand)
    values, zero = data._storage.values, data.dtype.type(0)
    check_bytes(values.nbytes, "a gradient")
    if all(level.dense for level in data._storage.layout):
        return np.zeros(data.shape, data.dtype)
    return data._with_values(np.zeros(values.shape, data.dtype), zero)


class AdjointPass:
    """Holds the operands of a backward pass, and each stage from when it is first read."""

    def __init__(self, forward: Recipe, derivation: Derivation, names: Mapping[str, Any]) -> None:
        self.functions, (self.adjoints, self.stages, _) = forward.functions, derivation
        self.extents = dict(derivation.extents)
        self.names = {count_name(k): n for k, n in self.extents.items()} | dict(names)
        self.views: dict[str, Padding] = {}

    def gradients(self, wrt: Sequence[str]) -> list[Any]:
        """Gives an array for each dense operand, and a bare tensor for each sparse one."""
        return [self.gradient(name) for name in wrt]

    def gradient(self, name: str) -> Any:
        data = adopt(self.names[name])
        total = zero_gradient(data)
        is_sparse = not isinstance(total, np.ndarray)
        uses = [item for item in self.adjoints.items() if item[0].name == name]
        for n, (use, adjoint) in enumerate(uses):
            if is_sparse:
                use, adjoint = self.at_entries(use, adjoint)
            places = self.places(use, data.shape)
            is_first = not (n or is_sparse or _assignment_of(places, adjoint, True).places)
            self.run(_assignment_of(places, adjoint, not is_first), total)
        return total if data.shape else total[()]

    def at_entries(self, use: Access, adjoint: Expression) -> tuple[Access, Expression]:
        """Confines an adjoint to a sparse operand's entries, each of which gathers it if it can."""
        if not all(subscript.bare for subscript in use.subscripts):
            names = {item.name for item in unparse.accesses_in(adjoint)} | {use.name}
            values = {name: self.value(name) for name in names}
            shapes = {name: getattr(value, "shape", ()) for name, value in values.items()}
            zeros = [name for name in shapes if shapes[name] and adopt(values[name])._fill == 0]
            if found := scatter_as_gather(use, adjoint, shapes, self.extents, zeros):
                use, adjoint = found.use, found.adjoint
                self.views |= found.views
                self.extents |= found.extents
        return use, unparse.call("where", unparse.call("stored", use), adjoint, ZERO)

    def places(self, use: Access, shape: tuple[int, ...]) -> tuple[AnySubscript, ...]:
        """Gives a use's subscripts for a left side, where a bare index must fill its dimension."""
        return tuple(
            Indirect(IndexValue(index), (index,), index)
            if (index := item.bare) and self.extents[index] != size
            else item
            for item, size in zip(use.subscripts, shape, strict=True)
        )

    def value(self, name: str) -> Any:
        """Gives an operand, a stage or a padded view; or None for `inf` and `nan`."""
        if name in self.views:
            return adopt(self.value(self.views[name].name))._padded(self.views[name].widths)
        if name in self.stages and name not in self.names:
            indices, body, dense = self.stages[name]
            own = _assignment_of(tuple(unparse.bare(indices)), body, False)
            made = self.run(own, None, layout_of("dense", len(indices)) if dense else None)
            self.names[name] = made if indices else np.reshape(made, 1)
        return self.names.get(name)

    def run(self, assignment: Assignment, out: Any, layout: Layout | None = None) -> Any:
        found = {item.name: self.value(item.name) for item in assignment.accesses}
        names = {name: value for name, value in found.items() if value is not None}
        shapes = {name: getattr(value, "shape", ()) for name, value in names.items()}
        given = tuple(extents_to_give(assignment, shapes, self.extents).items())
        recipe = _recipe_of(assignment, tuple(names), layout, given, tuple(self.functions.items()))
        return call(recipe, names | {TARGET: out})


@lru_cache(maxsize=1024)
def _recipe_of(
    assignment: Assignment,
    names: tuple[str, ...],
    layout: Layout | None,
    extents: tuple[tuple[str, int], ...],
    functions: tuple[tuple[str, np.ufunc], ...],
) -> Recipe:
    """Keeps one recipe, and so its programs, for an assignment that many shapes derive."""
    if extents:
        return _recipe_of(assignment, names, layout, (), functions).with_extents(dict(extents))
    return Recipe(assignment, names, layout, {}, dict(functions), None, weighs_skew(assignment))
