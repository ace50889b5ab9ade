"""The arithmetic of views: any chain of slices and pads comes down to one Axis a dimension."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from coiterate.planner.errors import FormatError, ShapeError
from coiterate.planner.formats.levels import Axis

MAX_VIEW_SIZE = 2**62


def whole_axes(shape: Sequence[int]) -> tuple[Axis, ...]:
    return tuple(Axis(0, 1, size) for size in shape)


def normalised(axes: Sequence[Axis], shape: Sequence[int]) -> tuple[Axis, ...] | None:
    """None for a view that changes nothing."""
    if tuple(axes) == whole_axes(shape):
        return None
    for axis in axes:
        if axis.size > MAX_VIEW_SIZE:
            raise ShapeError(f"a view's sizes are at most 2**62, not {axis.size}")
    return tuple(axes)


def checked_axes(fields: Sequence[Sequence[int]], shape: Sequence[int]) -> tuple[Axis, ...] | None:
    """Axes from plain numbers that came from outside."""
    if len(fields) != len(shape):
        raise FormatError(f"a view of shape {shape} needs {len(shape)} axes, not {len(fields)}")
    axes = []
    for numbers, size in zip(fields, shape, strict=True):
        start, step, length, before, after, dropped = map(operator.index, numbers)
        axis = _axis(start, step, length, before, after)._replace(dropped=bool(dropped))
        inside = 0 <= start < size and 0 <= start + step * (length - 1) < size
        if min(length, before, after) < 0 or step == 0 or (length and not inside):
            raise FormatError(f"{axis} is not a view of a dimension of size {size}")
        if dropped and axis.size != 1:
            raise FormatError(f"{axis} is dropped, so its size must be 1")
        axes.append(axis)
    return normalised(axes, shape)


def indexed(axes: Sequence[Axis], key: tuple[Any, ...]) -> list[Axis]:
    visible = [n for n, axis in enumerate(axes) if not axis.dropped]
    ellipses = [n for n, item in enumerate(key) if item is Ellipsis]
    items = [_index_item(item) for item in key if item is not Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if len(items) > len(visible):
        raise IndexError(f"{len(items)} indices for a tensor of {len(visible)} dimensions")
    gap = ellipses[0] if ellipses else len(items)
    items[gap:gap] = [slice(None)] * (len(visible) - len(items))
    result = list(axes)
    for dimension, (n, item) in enumerate(zip(visible, items, strict=True)):
        size = axes[n].size
        if isinstance(item, slice):
            result[n] = _selected(axes[n], range(size)[item])
        elif -size <= item < size:
            chosen = range(item % size, item % size + 1)
            result[n] = _selected(axes[n], chosen)._replace(dropped=True)
        else:
            raise IndexError(f"index {item} is out of range for dimension {dimension}, size {size}")
    return result


def padded(axes: Sequence[Axis], widths: Sequence[tuple[int, int]]) -> list[Axis]:
    visible = [n for n, axis in enumerate(axes) if not axis.dropped]
    result = list(axes)
    for n, (low, high) in zip(visible, widths, strict=True):
        axis = axes[n]
        result[n] = _axis(axis.start, axis.step, axis.length, axis.before + low, axis.after + high)
    return result


def _index_item(item: Any) -> int | slice:
    if isinstance(item, slice):
        return item
    if not isinstance(item, bool | np.bool_):
        try:
            return operator.index(item)
        except TypeError:
            pass
    raise TypeError(
        f"a Tensor is indexed by integers, slices and '...', not by {type(item).__name__}"
    )


def _selected(axis: Axis, chosen: range) -> Axis:
    low, high = axis.before, axis.before + axis.length
    near, far = (low, high) if chosen.step > 0 else (high - 1, low - 1)
    first, stop = (
        min(len(range(chosen.start, edge, chosen.step)), len(chosen)) for edge in (near, far)
    )
    start = axis.start + axis.step * (chosen.start + chosen.step * first - low)
    return _axis(start, axis.step * chosen.step, stop - first, first, len(chosen) - stop)


def _axis(start: int, step: int, length: int, before: int, after: int) -> Axis:
    """One spelling for each view, so that unused starts and steps cannot grow without bound."""
    if length == 0:
        return Axis(0, 1, 0, before + after, 0)
    return Axis(start, step if length > 1 else 1, length, before, after)
