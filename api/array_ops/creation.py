"""Makes constant tensors, which store no entries, and identity matrices."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from coiterate.array_ops.rebuild import rebuilt
from coiterate.base.metering import within_max_bytes
from coiterate.base.settings import check_bytes
from coiterate.interop.adopt import adopt
from coiterate.planner.formats.names import layout_of
from coiterate.storage.arrays import checked_shape, index_dtype, number_dtype
from coiterate.storage.entries import Entries


@within_max_bytes
def full_like(
    a: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    tensor = adopt(a)
    if np.ndim(fill_value):
        raise TypeError("full_like of a Tensor takes one number; use np.broadcast_to for an array")
    dtype = tensor.dtype if dtype is None else number_dtype(dtype)
    shape = tensor.shape if shape is None else checked_shape(shape)
    fill = np.full(1, fill_value, dtype, device=device)[0]
    coords = [np.empty(0, np.int32) for _ in shape]
    return rebuilt(tensor, Entries(shape, coords, np.empty(0, dtype), None), fill)


def zeros_like(a: Any, *args: Any, **options: Any) -> Any:
    return full_like(a, 0, *args, **options)


def ones_like(a: Any, *args: Any, **options: Any) -> Any:
    return full_like(a, 1, *args, **options)


def identity_entries(shape: tuple[int, ...], k: int, dtype: DTypeLike) -> Entries:
    """Lists the ones on diagonal `k` of a matrix."""
    top, left, index = max(-k, 0), max(k, 0), index_dtype(*shape)
    n, dtype = max(min(shape[0] - top, shape[1] - left), 0), number_dtype(dtype)
    check_bytes(n * (2 * index.itemsize + dtype.itemsize), "an identity matrix")
    coords = [np.arange(n, dtype=index) + (first if n else 0) for first in (top, left)]
    return Entries(shape, coords, np.ones(n, dtype), layout_of("dense", 2))
