"""Reads torch tensors, without importing torch.

When a tensor grows, torch frees its old memory, unless `numpy()` has pinned that memory, after
which it can never grow. So a call borrows memory through DLPack, and only a Tensor that outlives
the call pins it.
"""

import math
from typing import Any

import numpy as np

from coiterate.interop.listed import coo_storage
from coiterate.planner.formats.layouts import dense_levels
from coiterate.planner.formats.levels import Level, LevelType
from coiterate.storage.arrays import checked_shape, dense_values
from coiterate.storage.data import Array, Storage
from coiterate.storage.validation import validated


def from_torch(obj: Any, pin: bool) -> Storage | Array:
    """Share a tensor's memory. Without `pin`, the result must not outlive the call."""
    share = _pinned if pin else _borrowed
    if obj.device.type != "cpu":
        raise TypeError(f"this torch tensor is on {obj.device}; pass its .cpu()")
    if obj.requires_grad:
        raise TypeError(
            "gradients would not flow from this torch tensor; pass its .detach(), "
            "or use coiterate.torch.compute"
        )
    kind = str(obj.layout).removeprefix("torch.")
    if kind == "strided":
        return dense_values(share(obj))
    shape = checked_shape(obj.shape)
    if kind == "sparse_coo":
        if obj.sparse_dim() == 0:
            return dense_values(_pinned(obj.to_dense()))
        # The public accessors refuse a tensor that has not been coalesced.
        return coo_storage(shape, share(obj._indices()), share(obj._values()))
    if kind in ("sparse_csr", "sparse_bsr"):
        outer, positions, column = 0, obj.crow_indices(), obj.col_indices()
    elif kind in ("sparse_csc", "sparse_bsc"):
        outer, positions, column = 1, obj.ccol_indices(), obj.row_indices()
    else:
        raise TypeError(f"cannot read torch's layout {kind}; pass its .to_dense()")
    blocked = kind in ("sparse_bsr", "sparse_bsc")
    return _compressed(shape, outer, blocked, *map(share, (positions, column, obj.values())))


def _pinned(tensor: Any) -> Array:
    array: Array = tensor.resolve_conj().resolve_neg().numpy()
    return array


def _borrowed(tensor: Any) -> Array:
    if not tensor.numel():  # which may have no memory to point at
        return _pinned(tensor.clone())
    try:
        return np.from_dlpack(tensor.resolve_conj().resolve_neg())
    except (BufferError, RuntimeError):
        raise TypeError(f"NumPy has no dtype for {tensor.dtype}; pass its .float()") from None


def _compressed(
    shape: tuple[int, ...],
    outer: int,
    blocked: bool,
    positions: Array,
    column: Array,
    values: Array,
) -> Storage:
    """Read batches of compressed matrices, whose entries may be blocks with dense dimensions."""
    row = column.ndim - 1
    block = values.shape[row + 1 : row + 3] if blocked else (None, None)
    layout = (
        *(Level(dimension, LevelType.BATCH) for dimension in range(row)),
        Level(row + outer, LevelType.DENSE, floordiv=block[outer]),
        Level(row + 1 - outer, LevelType.COMPRESSED, floordiv=block[1 - outer]),
        *(Level(row + n, LevelType.DENSE, mod=block[n]) for n in range(2) if blocked),
        *dense_levels(range(row + 2, len(shape))),
    )
    if row:  # each batch counts its positions from 0
        n_batches = math.prod(shape[:row])
        ends = positions.reshape(n_batches, positions.shape[-1])[:, 1:]
        positions = np.append(0, ends + column.shape[-1] * np.arange(n_batches)[:, None])
    levels = [(None, None) if level.dense else (positions, column.reshape(-1)) for level in layout]
    return validated(layout, shape, levels, values.reshape(-1))
