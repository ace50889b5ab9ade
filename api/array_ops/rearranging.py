"""Flips, rolls, pads and repeats a tensor along its axes."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from coiterate.array_ops.rebuild import copied, has_gaps, layout_like, rebuilt
from coiterate.array_ops.reshaping import ravel, reshape, with_rank
from coiterate.base.metering import within_max_bytes
from coiterate.base.settings import check_bytes
from coiterate.interop.adopt import adopt
from coiterate.numpy_ops.expression_text import access, broadcast, numbered, statement
from coiterate.planner.errors import ShapeError
from coiterate.planner.program.constants import same
from coiterate.storage.arrays import checked_shape, fill_of, index_dtype
from coiterate.storage.data import Array
from coiterate.storage.entries import Entries


def flip(m: Any, axis: Any = None) -> Any:
    tensor = adopt(m)
    axes = range(tensor.ndim) if axis is None else normalize_axis_tuple(axis, tensor.ndim)
    steps = (-1 if n in axes else 1 for n in range(tensor.ndim))
    return copied(tensor._viewed(tuple(slice(None, None, step) for step in steps)))


@within_max_bytes
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    tensor = adopt(a)
    if axis is None:
        rolled = adopt(roll(ravel(tensor), shift, 0))
        return rebuilt(tensor, adopt(reshape(rolled, tensor.shape))._entries())
    axes = normalize_axis_tuple(axis, tensor.ndim, allow_duplicate=True)
    if (pairs := np.broadcast(np.array(shift, object), axes)).ndim > 1:
        raise ValueError("shift and axis must be integers or flat sequences of them")
    entries = tensor._entries()
    coords = list(entries.coords)
    for distance, n in pairs:
        size = entries.shape[n]
        if back := -operator.index(distance) % max(size, 1):
            moved = np.subtract(coords[n], back, dtype=index_dtype(size), casting="unsafe")
            coords[n] = np.add(moved, size, out=moved, where=moved < 0)
    return rebuilt(tensor, entries._replace(coords=coords, order=None))


@within_max_bytes
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    tensor = adopt(array)
    if mode != "constant":
        raise ValueError(f"a Tensor is padded only in mode 'constant', not {mode!r}")
    first, *others = (fill_of(value, tensor.dtype) for value in np.ravel(constant_values))
    fill = tensor._fill if has_gaps(tensor) else first
    if wrong := [value for value in (first, *others) if not same(value, fill)]:
        raise ValueError(
            f"padding with {wrong[0]} would be dense, since the fill is {fill}; "
            "pass that as constant_values, or use co.pad"
        )
    return rebuilt(tensor, tensor._padded(pad_width)._entries(), fill)


def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    tensor, shape = adopt(array), checked_shape(shape)
    first = len(shape) - tensor.ndim
    sizes = dict(enumerate(tensor.shape, first))
    if first < 0 or any(size not in (1, shape[n]) for n, size in sizes.items()):
        raise ShapeError(f"shape {tensor.shape} cannot be broadcast to {shape}")
    indices = numbered("i", len(shape))
    subscripts = [indices[n] if size == shape[n] else "0" for n, size in sizes.items()]
    extents = tuple(pair for pair in zip(indices, shape, strict=True) if pair[0] not in subscripts)
    layout = layout_like(tensor, shape)
    return statement(indices, access("x0", subscripts), 1, layout=layout, extents=extents).run(
        [tensor]
    )


def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    tensors = list(map(adopt, args))
    shape = broadcast([tensor.shape for tensor in tensors])
    return tuple(broadcast_to(tensor, shape) for tensor in tensors)


@within_max_bytes
def tile(A: Any, reps: Any) -> Any:
    counts = checked_shape(reps)
    tensor = with_rank(A, len(counts))
    entries = tensor._entries()
    for axis, count in enumerate(counts, tensor.ndim - len(counts)):
        if count != 1:
            size = entries.shape[axis]
            entries = _repeated(entries, axis, size * count, entries.coords[axis], count, size)
    return rebuilt(tensor, entries)


@within_max_bytes
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    tensor = adopt(ravel(a) if axis is None or not a.ndim else a)
    axis = normalize_axis_index(axis or 0, tensor.ndim)
    counts, size = np.asarray(repeats), tensor.shape[axis]
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise ShapeError(f"repeats must be one count or {size} of them, and none negative")
    entries = tensor._entries()
    check_bytes(24 * len(entries.values), "a tensor's repeated entries")
    column = entries.coords[axis].astype(np.int64)
    if counts.size == 1:
        (total,) = checked_shape(size * (count := int(counts.item())))
        return rebuilt(tensor, _repeated(entries, axis, total, column * count, count, 1))
    (total,) = checked_shape(counts.sum(dtype=object))
    counts = counts.astype(np.int64)
    firsts = (counts.cumsum() - counts)[column]
    return rebuilt(tensor, _repeated(entries, axis, total, firsts, counts[column], 1))


def _repeated(
    entries: Entries, axis: int, size: int, firsts: Array, counts: Array | int, step: int
) -> Entries:
    """Copies each entry `counts` times, `step` apart from `firsts` on, along an axis of `size`."""
    shape = checked_shape((*entries.shape[:axis], size, *entries.shape[axis + 1 :]))
    counts = np.broadcast_to(np.asarray(counts, np.int64), firsts.shape)
    width = 8 * (len(shape) + 2) + entries.values.itemsize
    check_bytes(int(counts.sum(dtype=float)) * width, "a tensor's repeated entries")
    coords = [np.repeat(firsts if n == axis else c, counts) for n, c in enumerate(entries.coords)]
    copy_numbers = np.arange(len(coords[axis])) - np.repeat(counts.cumsum() - counts, counts)
    coords[axis] = coords[axis] + copy_numbers * step
    return Entries(shape, coords, np.repeat(entries.values, counts), None)
