"""Reorders a tensor's axes. Each result is a view."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from coiterate.interop.adopt import adopt
from coiterate.planner.errors import ShapeError
from coiterate.storage.tensor_data import TensorData


def transpose(a: Any, axes: Any = None) -> TensorData:
    tensor = adopt(a)
    ndim = tensor.ndim
    if axes is None:
        return tensor._transposed(range(ndim)[::-1])
    if len(order := normalize_axis_tuple(axes, ndim, "axes")) != ndim:
        raise ShapeError(f"axes {axes} must list each of {ndim} dimensions once")
    return tensor._transposed(order)


def swapaxes(a: Any, axis1: int, axis2: int) -> TensorData:
    tensor = adopt(a)
    order = list(range(tensor.ndim))
    first, second = (normalize_axis_index(axis, tensor.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return tensor._transposed(order)


def moveaxis(a: Any, source: Any, destination: Any) -> TensorData:
    tensor = adopt(a)
    sources = normalize_axis_tuple(source, tensor.ndim, "source")
    places = normalize_axis_tuple(destination, tensor.ndim, "destination")
    if len(sources) != len(places):
        raise ShapeError(f"source {source} and destination {destination} differ in length")
    moved = dict(zip(places, sources, strict=True))
    others = (n for n in range(tensor.ndim) if n not in sources)
    return tensor._transposed(
        [moved[n] if n in moved else next(others) for n in range(tensor.ndim)]
    )


def matrix_transpose(x: Any, /) -> TensorData:
    if x.ndim < 2:
        raise ShapeError(f"a matrix transpose needs two dimensions, and the shape is {x.shape}")
    return swapaxes(x, -2, -1)
