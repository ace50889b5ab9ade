"""Provides diagonals, triangles, and outer and inner products."""

import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from coiterate.array_ops.axis_order import moveaxis
from coiterate.array_ops.formulas import cast
from coiterate.array_ops.rearranging import broadcast_to
from coiterate.array_ops.rebuild import layout_like, rebuilt, require_zero_fill
from coiterate.array_ops.reshaping import ravel, reshape, with_rank
from coiterate.base.metering import within_max_bytes
from coiterate.interop.adopt import adopt
from coiterate.numpy_ops import arithmetic, contractions
from coiterate.numpy_ops.expression_text import Statement, access, numbered, statement
from coiterate.planner.errors import ShapeError
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.formats.names import layout_of
from coiterate.storage.arrays import checked_shape
from coiterate.storage.entries import Entries


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    tensor, offset = adopt(a), operator.index(offset)
    if tensor.ndim < 2:
        raise ShapeError(f"a diagonal needs two dimensions, and the shape is {tensor.shape}")
    axes = normalize_axis_tuple((axis1, axis2), tensor.ndim)
    firsts = dict(zip(axes, (max(-offset, 0), max(offset, 0)), strict=True))
    length = max(min(tensor.shape[n] - first for n, first in firsts.items()), 0)
    square = [
        slice(firsts[n], firsts[n] + length) if n in axes else slice(None)
        for n in range(tensor.ndim)
    ]
    if offset or tensor.shape[axis1] != tensor.shape[axis2]:
        tensor = tensor._viewed(tuple(square))
    return _diagonal(tensor.ndim, axes).run([tensor])


@lru_cache(maxsize=64)
def _diagonal(ndim: int, axes: tuple[int, ...]) -> Statement:
    subscripts = ["d" if n in axes else index for n, index in enumerate(numbered("i", ndim))]
    return statement([*(k for k in subscripts if k != "d"), "d"], access("x0", subscripts), 1)


def trace(
    a: Any,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Any = None,
) -> Any:
    return arithmetic.reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype, out)


@within_max_bytes
def diag(v: Any, k: int = 0) -> Any:
    tensor, k = adopt(v), operator.index(k)
    if tensor.ndim == 2:
        return diagonal(tensor, k)
    if tensor.ndim != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not shape {tensor.shape}")
    require_zero_fill("a diagonal matrix", tensor)
    shape, entries = checked_shape((tensor.shape[0] + abs(k),) * 2), tensor._entries()
    coords = [np.add(entries.coords[0], max(shift, 0), dtype=np.int64) for shift in (-k, k)]
    order = entries.order and layout_of("dense", 2)
    return rebuilt(tensor, Entries(shape, coords, entries.values, order), tensor.dtype.type(0))


def tril(m: Any, k: int = 0) -> Any:
    return _triangle("<=", m, k)


def triu(m: Any, k: int = 0) -> Any:
    return _triangle(">=", m, k)


def _triangle(comparison: str, m: Any, k: int) -> Any:
    tensor = adopt(m)
    if not tensor.ndim:
        raise ShapeError("a scalar has no triangle")
    require_zero_fill("a triangle", tensor)
    if tensor.ndim == 1:
        tensor = adopt(broadcast_to(tensor, tensor.shape * 2))
    k = min(max(operator.index(k), -tensor.shape[-2]), tensor.shape[-1])
    indices = (*numbered("b", tensor.ndim - 2), "i", "j")
    body = f"where(j - i {comparison} x1, {access('x0', indices)}, {cast('0', tensor.dtype)})"
    return statement(indices, body, 2, layout=layout_like(tensor, tensor.shape)).run([tensor, k])


def outer(a: Any, b: Any, out: Any = None) -> Any:
    factors = [adopt(x if x.ndim == 1 else ravel(x)) for x in map(adopt, (a, b))]
    require_zero_fill("an outer product", *factors)
    return contractions.einsum_into(("i,j", *factors), None, out)


def kron(a: Any, b: Any) -> Any:
    a, b = adopt(a), adopt(b)
    require_zero_fill("a Kronecker product", a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = with_rank(a, ndim), with_rank(b, ndim)
    shape = checked_shape(list(map(operator.mul, a.shape, b.shape)))
    dense = is_array(a._layout()) and is_array(b._layout())
    interleaved = [n + side for n in range(ndim) for side in (0, ndim)]
    sublists = a, range(ndim), b, range(ndim, 2 * ndim), interleaved
    return reshape(contractions.einsum_into(sublists, "dense" if dense else "coo", None), shape)


def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1) -> Any:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vectors of sizes {a.shape[-1]} and {b.shape[-1]} have no dot product")
    a = arithmetic.apply(np.conjugate, [a]) if a.dtype.kind == "c" else a
    return contractions.einsum_into(("...k,...k", a, b), None, out)


def vdot(a: Any, b: Any, /) -> Any:
    return vecdot(ravel(a), ravel(b))


def inner(a: Any, b: Any, /) -> Any:
    a, b = adopt(a), adopt(b)
    return contractions.tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)
