"""One call: from a recipe and its keywords to the result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coiterate.base.cost_warning import warn_of_sweeps
from coiterate.base.metering import DEFAULT_MAX_BYTES, unspent_bytes, within_max_bytes
from coiterate.base.settings import SETTINGS, override
from coiterate.engine.cache import Recipe, Target, prepare
from coiterate.engine.execution import DoubtfulNaN, Execution
from coiterate.engine.index_arrays import checked_recipe
from coiterate.engine.operands import BoundOperand, Number, bind
from coiterate.engine.recipe import Prepared
from coiterate.engine.user_ufuncs import need_calling_thread
from coiterate.storage.arrays import number_dtype, plain_array
from coiterate.storage.data import Array, Storage
from coiterate.storage.tensor_data import data_of


def call(recipe: Recipe, names: Mapping[str, Any]) -> Any:
    """Runs a recipe. A sparse result is a bare `TensorData`, for the caller to wrap."""
    if SETTINGS.get().max_bytes == DEFAULT_MAX_BYTES:  # a meter would slow small calls
        return _call(recipe, names)
    return _metered_call(recipe, names)


def _call(recipe: Recipe, names: Mapping[str, Any]) -> Any:
    operands = []
    for name in recipe.names:
        if name not in names:
            raise missing(recipe, names)
        operands.append(bind(name, names[name], recipe.weighs_skew))
    if recipe.assignment.is_indirect:
        recipe = checked_recipe(recipe, names, operands)
    out = names.get(recipe.assignment.result)
    if isinstance(out, np.ndarray):
        return _call_into(recipe, operands, out)
    if recipe.assignment.accumulates:
        raise TypeError(f"+= needs an array to add to: pass {recipe.assignment.result}=array")
    prepared = prepare(recipe, operands, None, SETTINGS.get())
    if prepared.shortcut is not None:
        made = prepared.shortcut.run(operands, prepared.constants)
    else:
        made = _run(recipe, operands, None, None)
        if type(made) is Storage:
            return data_of(made, prepared.fill)
    return made if made.ndim else made[()]


_metered_call = within_max_bytes(_call)


def missing(recipe: Recipe, names: Mapping[str, Any]) -> TypeError:
    absent = [name for name in recipe.names if name not in names]
    return TypeError(f"no value for {', '.join(absent)}; pass {absent[0]}=...")


def _run(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    out: Array | None,
) -> Any:
    """The result is `out` itself if the program could write there."""
    settings, exact = SETTINGS.get(), False
    if (
        settings.threads != 1
        and recipe.functions
        and need_calling_thread(recipe.functions.values())
    ):
        with override(threads=1):
            return _run(recipe, operands, target, out)
    left = settings
    if settings.max_bytes != DEFAULT_MAX_BYTES:  # converting the operands may have spent some
        left = settings._replace(max_bytes=unspent_bytes())
    while True:
        prepared = prepare(recipe, operands, target, settings, exact)
        program, into = prepared.program, None
        if program.sweeps:
            warn_of_sweeps(program.sweeps, prepared.arguments, _count_values(operands, prepared))
        if target is not None:
            _check_cast(recipe, program.dtype, target.dtype)
            suits = program.accumulates if recipe.assignment.accumulates else target.direct
            into = out if suits and program.dtype == target.dtype else None
        try:
            return Execution(prepared, recipe.names, operands, left).result(into)
        except DoubtfulNaN:
            exact = True


def _count_values(operands: Sequence[BoundOperand | Number], prepared: Prepared) -> int:
    """Counts the operands' stored entries and dense cells, and the cells of a dense result."""
    tensors = [operand for operand in operands if isinstance(operand, BoundOperand)]
    arrays: list[Any] = [t.buffers if t.storage is None else t.storage.values for t in tensors]
    is_dense = all(level.dense for level in prepared.program.layout)
    return sum(array.size for array in arrays) + is_dense * math.prod(prepared.shape)


def _check_cast(recipe: Recipe, dtype: np.dtype[Any], target: np.dtype[Any]) -> None:
    dtype = np.result_type(dtype, target) if recipe.assignment.accumulates else dtype
    if not np.can_cast(dtype, target, "same_kind"):
        raise TypeError(
            f"the result has dtype {dtype}, which {recipe.assignment.result}, of dtype {target}, "
            "cannot take under same_kind casting; cast in the expression"
        )


def target_of(name: str, out: Array, operands: Sequence[BoundOperand | Number]) -> Target:
    array = plain_array(out, name)
    if not array.flags.writeable:
        raise ValueError(f"the result {name} is read-only")
    dtype = number_dtype(array.dtype)
    direct = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    for operand in operands:
        if isinstance(operand, BoundOperand):
            storage = operand.storage
            levels = (
                [a for pair in storage.levels for a in pair if a is not None] if storage else []
            )
            if any(np.may_share_memory(array, buffer) for buffer in levels):
                raise ValueError(f"the result {name} shares memory with an operand's coordinates")
            values: Any = storage.values if storage else operand.buffers
            direct = direct and not np.may_share_memory(array, values)
    return Target(array.shape, dtype, direct)


def _call_into(recipe: Recipe, operands: Sequence[BoundOperand | Number], out: Array) -> Array:
    target, array = target_of(recipe.assignment.result, out, operands), np.asarray(out)
    made = _run(recipe, operands, target, array)
    if made is not array:
        with np.errstate(all="ignore"):
            if recipe.assignment.accumulates:
                np.add(array, made, out=array)
            else:
                np.copyto(array, made)
    return out
