"""Checks a result that exists already, and writes to it either wholly or not at all."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import numpy as np

from coiterate._runtime.conversion.check_level import same_indices
from coiterate.base.metering import DEFAULT_MAX_BYTES
from coiterate.engine.operands import BoundOperand, Number, bind, bound_as_it_is
from coiterate.engine.recipe import Recipe, Target
from coiterate.planner.algebra.updates import Sharing
from coiterate.planner.errors import FormatError
from coiterate.planner.formats.layouts import compressed_levels, is_array
from coiterate.planner.program.in_place import rehearsal_of
from coiterate.steps.outputs import CallState
from coiterate.steps.runners import Runner
from coiterate.storage.arrays import index_dtype, number_dtype, plain_array
from coiterate.storage.convert import repack
from coiterate.storage.data import Array, Storage
from coiterate.storage.tensor_data import TensorData
from coiterate.storage.walk import count_entries

Operands = Sequence[BoundOperand | Number]
_FREE_OF_DUPLICATES: WeakSet[Storage] = WeakSet()  # unsorted ones that have been checked
LARGE_ARRAY = 1 << 14  # items, from which an update may gain by visiting only those that change
SMALL_BYTES = 1 << 16  # a result of this size is saved in less time than a step takes to start
SAVED_BYTE = 0.04  # nanoseconds of a step's estimate, which leaves out searches, for a saved byte
SAVED_SHARE = 4  # saved values may take one part in this many of what `max_bytes` leaves

_rehearsal_of = lru_cache(maxsize=1024)(rehearsal_of)


def with_target(recipe: Recipe, operands: Operands, out: Any) -> tuple[Recipe, Operands, Target]:
    """Describes an array or a tensor as the result, which joins the operands if it is updated."""
    name = recipe.assignment.result
    if isinstance(out, TensorData):
        _check_writable(name, out)
        if not is_array(out._storage.layout):
            return _with_tensor(recipe, operands, out)
        out = out._storage.values
    array = plain_array(out, name)
    if not array.flags.writeable:
        raise ValueError(f"the result {name} is read-only")
    overlapping = overlapping_operands(recipe, operands, name, array)
    dtype = number_dtype(array.dtype)
    is_contiguous = array.flags.carray and array.dtype.isnative  # which is aligned, too
    if recipe.assignment.update:
        is_large = array.size >= LARGE_ARRAY
        own = bound_as_it_is(array, False) if is_large else None
        if own and name not in recipe.name_set:
            recipe, operands, is_operand = recipe.with_result, [*operands, own], True
        else:  # if it does not overlap itself, it is read from a copy
            is_operand = own is not None and name in overlapping
    else:
        is_operand = name in overlapping and not recipe.assignment.is_indirect
    others = tuple([other for other in overlapping if other != name])
    target = Target(
        shape=array.shape,
        dtype=dtype,
        direct=is_contiguous and not overlapping,
        sharing=Sharing((name,), (), others) if is_operand else None,
        is_contiguous=is_contiguous,
    )
    return recipe, operands, target


def write_all_or_nothing(runner: Runner, state: CallState, into: Array) -> list[Array | Storage]:
    """Runs a step into an array, and leaves that as it was if the step is refused part way.

    A step that could be refused first saves the old values. Where they are too many for that, as
    when a few entries are added to a large tensor, it is rehearsed without writing.
    """
    rehearsal = _rehearsal_of(runner.sink, runner.settings.max_bytes != DEFAULT_MAX_BYTES)
    if rehearsal is None:
        return runner.run(state)
    most_saved = min(runner.cost / SAVED_BYTE, state.bytes_left / SAVED_SHARE)
    if into.nbytes > max(most_saved, SMALL_BYTES):
        runner.rehearse(rehearsal, state)
        return runner.run(state)
    saved = into.copy()
    if saved.nbytes > SMALL_BYTES:
        state.bytes_left -= saved.nbytes
    try:
        return runner.run(state)
    except BaseException:
        into[...] = saved
        raise


def sorted_numbering(storage: Storage) -> Storage:
    """Gives the same pattern, sorted and with no blocks, whose values are the old positions."""
    n_values = len(storage.values)
    numbers = np.arange(n_values, dtype=index_dtype(n_values))
    numbered = Storage(storage.layout, storage.shape, storage.levels, numbers, storage.canonical)
    dimensions = list(dict.fromkeys(level.dimension for level in storage.layout))
    return repack(numbered, compressed_levels(dimensions), numbers.dtype.type(0))


def has_duplicates(tensor: TensorData) -> bool:
    """Tells whether two of a tensor's entries have the same coordinates."""
    storage = tensor._storage
    if storage.canonical or storage in _FREE_OF_DUPLICATES:
        return False
    if len(sorted_numbering(storage).values) < count_entries(storage):
        return True
    _FREE_OF_DUPLICATES.add(storage)
    return False


def _check_writable(name: str, tensor: TensorData) -> None:
    if tensor._axes is not None:
        raise FormatError(
            f"the result {name} is a sliced or padded view; write into a copy() of it"
        )
    if not tensor._storage.values.flags.writeable:
        raise FormatError(f"the result {name} has read-only values; write into a copy() of it")
    if has_duplicates(tensor):
        raise FormatError(f"the result {name} has duplicates; write into a copy(), which adds them")


def _with_tensor(
    recipe: Recipe, operands: Operands, out: TensorData
) -> tuple[Recipe, Operands, Target]:
    name, storage = recipe.assignment.result, out._storage
    if name not in recipe.name_set:
        recipe, operands = recipe.with_result, [*operands, bind(name, out, recipe.weighs_skew)]
    overlapping = overlapping_operands(recipe, operands, name, storage.values)
    same: list[str] = [name]
    aligned: list[str] = []
    for other, operand in zip(recipe.names, operands, strict=True):
        if other != name and isinstance(operand, BoundOperand) and _is_aligned(operand, storage):
            assert operand.storage is not None
            is_same = (
                operand.storage.values.__array_interface__ == storage.values.__array_interface__
            )
            (
                same if is_same and operand.description.kind.fill.value == out._fill else aligned
            ).append(other)
    others = tuple(other for other in overlapping if other not in same)
    sharing = Sharing(tuple(same), tuple(aligned), others)
    return recipe, operands, Target(storage.shape, storage.values.dtype, False, sharing)


def _is_aligned(operand: BoundOperand, result: Storage) -> bool:
    """Tells whether an operand has the result's entries, at the same positions."""
    own = operand.storage
    if own is None or type(own) is not Storage or operand.description.axes is not None:
        return False
    return (own.layout, own.shape) == (result.layout, result.shape) and all(
        one is None or other is None or same_indices(one, other)
        for ours, theirs in zip(own.levels, result.levels, strict=True)
        for one, other in zip(ours, theirs, strict=True)
    )


def overlapping_operands(
    recipe: Recipe, operands: Operands, result: str, values: Array
) -> list[str]:
    """Names the operands whose values may share memory with the result's."""
    found = []
    for name, operand in zip(recipe.names, operands, strict=True):
        if not isinstance(operand, BoundOperand):
            continue
        storage = operand.storage
        if storage and any(
            array is not None and np.may_share_memory(values, array)
            for pair in storage.levels
            for array in pair
        ):
            raise ValueError(f"the result {result} shares memory with an operand's coordinates")
        own: Any = storage.values if storage else operand.buffers
        if np.may_share_memory(values, own):
            found.append(name)
    return found
