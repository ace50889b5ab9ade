"""Gradients: runs the assignments that the planner derives from an expression."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from coiterate.adjoint_pass import AdjointPass, zero_gradient
from coiterate.base.metering import within_max_bytes
from coiterate.base.settings import SETTINGS
from coiterate.engine.arguments import extents_for
from coiterate.engine.cache import prepare
from coiterate.engine.calls import missing
from coiterate.engine.in_place import has_duplicates
from coiterate.engine.keywords import choices_of, recipe_for
from coiterate.engine.operands import PYTHON_NUMBERS, BoundOperand, bind
from coiterate.engine.recipe import Recipe
from coiterate.engine.subscripts import checked_recipe
from coiterate.interop.adopt import adopt
from coiterate.planner.errors import FormatError, ShapeError
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.gradients.reverse import (
    COTANGENT,
    RESULT,
    Derivation,
    differentiate,
)
from coiterate.planner.language import unparse
from coiterate.planner.language.reused_indices import as_sized
from coiterate.planner.language.spellings import spell_update
from coiterate.planner.language.syntax import Expression
from coiterate.several.lines import returned_lines, script_of
from coiterate.storage.tensor_data import TensorData
from coiterate.tensor import Tensor

LONGEST_VECTOR = 2**27  # items; a longer dimension may be far too long to store


def grad(expression: str, wrt: str | Sequence[str], cotangent: Any = None, /, **names: Any) -> Any:
    """Gives the vector-Jacobian product of `expression` for the operand `wrt`, or for several.

    `cotangent` has the result's shape, and may be left out for a scalar. For several results it is
    a tuple, with None for zeros. A dense operand's gradient is an array. A sparse one's is a Tensor
    with its pattern, whose values line up with its own.
    """
    if not isinstance(wrt, str | tuple | list):
        raise TypeError(f"wrt is an operand's name or a tuple of names, not {type(wrt).__name__}")
    wanted = [wrt] if isinstance(wrt, str) else wrt
    gradients = backward_of(expression, wanted, names).run(cotangent)
    return gradients[0] if isinstance(wrt, str) else gradients


def backward_of(
    expression: str, wrt: Sequence[str], names: Mapping[str, Any]
) -> "Backward | SummedBackward":
    """Gives the backward pass of a call with one result or several."""
    if (script := script_of(expression)) is None:
        return Backward(expression, wrt, names)
    lines = returned_lines(script, names)
    return (
        SummedBackward(lines, wrt) if script.is_tuple else Backward(lines[0][0], wrt, lines[0][1])
    )


def forward_recipes(expression: str, names: Mapping[str, Any]) -> list[Recipe]:
    """Gives the recipe of each result, and refuses one that writes into something."""
    script = script_of(expression)
    lines = [(expression, names)] if script is None else returned_lines(script, names)
    return [_forward_recipe(*line) for line in lines]


class SummedBackward:
    """The backward pass of several results: the sum of theirs."""

    reads_result = False

    def __init__(self, lines: Sequence[tuple[str, dict[str, Any]]], wrt: Sequence[str]) -> None:
        self.lines, self.wrt = lines, tuple(wrt)
        self.operands: dict[str, Any] = {}
        for text, names in lines:
            recipe = _forward_recipe(text, names)
            if not names.keys() >= recipe.name_set:
                raise missing(recipe, names)
            self.operands |= {k: _operand(names[k]) for k in recipe.names if k not in self.operands}
        for name in self.wrt:
            _check_wrt(name, self.operands)

    @within_max_bytes
    def run(self, cotangents: Any, result: None = None) -> tuple[Any, ...]:
        """Gives a gradient for each operand in `wrt`, from a cotangent or None for each result."""
        if not isinstance(cotangents, tuple | list) or len(cotangents) != len(self.lines):
            raise TypeError(
                f"the expression has {len(self.lines)} results, so grad needs a tuple of as many "
                "cotangents, with None for zeros"
            )
        totals: dict[str, Any] = {}
        for (text, names), cotangent in zip(self.lines, cotangents, strict=True):
            own = [name for name in dict.fromkeys(self.wrt) if name in names]
            if cotangent is None or not own:
                continue
            names = {name: self.operands.get(name, value) for name, value in names.items()}
            for name, part in zip(own, Backward(text, own, names).run(cotangent), strict=True):
                totals[name] = _added(totals[name], part) if name in totals else part
        for name in set(self.wrt).difference(totals):
            zeros = zero_gradient(self.operands[name])
            totals[name] = zeros[()] if isinstance(zeros, np.ndarray) else Tensor._wrap(zeros)
        return tuple(totals[name] for name in self.wrt)


def _added(total: Any, part: Any) -> Any:
    """Adds two gradients of one operand, into the first where that has a buffer."""
    with np.errstate(all="ignore"):
        if isinstance(total, Tensor):
            np.add(total.values, part.values, out=total.values)
        else:
            total += part
    return total


class Backward:
    """The backward pass of one call, checked and derived but not yet run."""

    def __init__(self, expression: str, wrt: Sequence[str], names: Mapping[str, Any]) -> None:
        recipe = _forward_recipe(expression, names)
        if not names.keys() >= recipe.name_set:
            raise missing(recipe, names)
        self.wrt, self.names = tuple(wrt), {name: _operand(names[name]) for name in recipe.names}
        for name in self.wrt:
            _check_wrt(name, self.names)
        operands = [bind(name, value, recipe.weighs_skew) for name, value in self.names.items()]
        if recipe.assignment.is_indirect:
            recipe = checked_recipe(recipe, self.names, operands)
        prepared = prepare(recipe, operands, None, SETTINGS.get())
        if (dtype := prepared.program.dtype).kind != "f":
            raise TypeError(f"the result has dtype {dtype}, and only a real float has a gradient")
        self.recipe, self.shape, self.dtype = recipe, prepared.shape, dtype
        self.extents = tuple(extents_for(recipe, operands, None).items())
        arrays = [o.description for o in operands if isinstance(o, BoundOperand)]
        sizes = [math.prod(array.stored) for array in arrays if array.strides is not None]
        sizes += [math.prod(self.shape)] * is_array(prepared.program.layout)
        # No stage is larger than what the call holds already, or than a vector.
        most_items = max([1, *sizes, *(n for _, n in self.extents if n <= LONGEST_VECTOR)])
        self.derivation = _derivation(recipe, self.wrt, self.extents, most_items)

    @property
    def reads_result(self) -> bool:
        """Whether the forward result would spare any work."""
        adjoints, stages, _ = self.derivation
        bodies = *adjoints.values(), *(stage.body for stage in stages.values())
        return any(RESULT in _names_in(body) for body in bodies)

    @within_max_bytes
    def run(self, cotangent: Any, result: Any = None) -> tuple[Any, ...]:
        """Gives a gradient for each operand in `wrt`. `result` is the forward one, if kept."""
        names = self.names | {COTANGENT: self.checked(cotangent)}
        known = {} if result is None else {RESULT: np.atleast_1d(result)}
        gradients = AdjointPass(self.recipe, self.derivation, names | known).gradients(self.wrt)
        had_arrays = any(stage.dense for stage in self.derivation.stages.values())
        if had_arrays and any(map(_has_nan, gradients)):  # perhaps from a forgotten absence
            exact = _derivation(self.recipe, self.wrt, self.extents, 0)
            gradients = AdjointPass(self.recipe, exact, names).gradients(self.wrt)
        return tuple(map(Tensor._wrap, gradients))

    def checked(self, cotangent: Any) -> Any:
        if cotangent is None and self.shape:
            raise TypeError(f"the result has shape {self.shape}, so grad needs a cotangent like it")
        cotangent = 1 if cotangent is None else cotangent
        data = adopt(self.dtype.type(cotangent) if type(cotangent) in (int, float) else cotangent)
        if data.shape != self.shape:
            raise ShapeError(f"the cotangent has shape {data.shape}, but the result {self.shape}")
        if data.dtype.kind == "c":
            raise TypeError("the cotangent is complex, but the result is real")
        if not data.shape:
            return data.toarray().astype(self.dtype).reshape(1)
        return data if data.dtype.kind == "f" else Tensor._wrap(data).astype(self.dtype)


def _forward_recipe(expression: str, names: Mapping[str, Any]) -> Recipe:
    """Gives a call's recipe, and refuses one that writes into something, which has no gradient."""
    recipe = recipe_for(choices_of(expression, names))
    result = recipe.assignment.result
    if update := recipe.assignment.update:
        raise TypeError(f"{spell_update(update)} has no gradient; compute a new result with `=`")
    if hasattr(names.get(result), "dtype"):
        raise TypeError(f"a result written into {result} has no gradient; pass a format or nothing")
    return recipe


def _operand(value: Any) -> Any:
    """Validates an operand once, for all the assignments that will read it."""
    is_number = type(value) in PYTHON_NUMBERS or isinstance(value, np.generic | str)
    return value if is_number else adopt(value)


def _check_wrt(name: str, names: Mapping[str, Any]) -> None:
    if name not in names:
        raise TypeError(f"wrt names {name!r}, but the operands are {', '.join(names)}")
    data = adopt(names[name])
    if data.dtype.kind != "f":
        raise TypeError(f"{name} has dtype {data.dtype}, and only a real float has a gradient")
    if data._axes is not None:
        raise FormatError(f"{name} is a sliced or padded view; differentiate a copy() of it")
    if has_duplicates(data):
        raise FormatError(f"{name} has duplicates; differentiate a copy(), which adds them")


def _has_nan(gradient: Any) -> bool:
    values = gradient._storage.values if isinstance(gradient, TensorData) else gradient
    return bool(values.size and np.isnan(values.min()))


@lru_cache(maxsize=256)
def _derivation(
    recipe: Recipe, wrt: tuple[str, ...], extents: tuple[tuple[str, int], ...], most_items: int
) -> Derivation:
    assignment = as_sized(recipe.assignment, dict(extents))
    return differentiate(assignment, wrt, recipe.functions, dict(extents), most_items)


@lru_cache(maxsize=1024)
def _names_in(body: Expression) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item.name for item in unparse.accesses_in(body)))
