"""Padding, the view that has no method or operator."""

from typing import Any

import numpy as np

from coiterate.construct import astensor
from coiterate.planner.errors import ShapeError
from coiterate.storage.view_axes import normalised, padded, whole_axes
from coiterate.tensor import Tensor, tensor_of


def pad(t: Any, widths: Any) -> Tensor:
    """A view of `t` with absent entries around it, made in O(1).

    `widths` is as in `numpy.pad`: one width, one `(before, after)` pair, or a pair for each
    dimension. `t` is anything that `astensor` takes.
    """
    tensor = astensor(t)
    shape = tensor._storage.shape
    axes = padded(tensor._axes or whole_axes(shape), _width_pairs(widths, tensor.ndim))
    return tensor_of(tensor._storage, tensor._fill, normalised(axes, shape))


def _width_pairs(widths: Any, ndim: int) -> list[tuple[int, int]]:
    try:
        # As objects, so that widths past 64 bits reach the size check intact.
        pairs = np.broadcast_to(np.array(widths, dtype=object), (ndim, 2)).tolist()
    except ValueError:
        raise ShapeError(
            f"widths must be one width, one (before, after) pair or {ndim} pairs, not {widths!r}"
        ) from None
    for width in (width for pair in pairs for width in pair):
        if isinstance(width, bool) or not isinstance(width, int | np.integer):
            raise TypeError(f"widths must be integers, not {type(width).__name__}")
        if width < 0:
            raise ShapeError(f"widths cannot be negative, as {width} is; slice to crop")
    return [(int(before), int(after)) for before, after in pairs]
