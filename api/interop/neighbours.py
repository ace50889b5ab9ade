"""Reads pydata/sparse arrays and torch tensors, without importing either library."""

import math
from typing import Any

import numpy as np

from coiterate.planner.formats.levels import Layout, Level, LevelType
from coiterate.planner.formats.names import layout_of
from coiterate.storage.arrays import checked_shape, dense_values
from coiterate.storage.data import Array, Storage
from coiterate.storage.validation import validated


def from_pydata(obj: Any) -> Storage:
    shape = checked_shape(obj.shape)
    if not shape:
        return validated((), shape, (), obj.todense())
    if len(shape) == 2 and getattr(obj, "compressed_axes", None) is not None:
        layout = layout_of("csc" if obj.compressed_axes[0] else "csr", 2)
        return validated(layout, shape, [(None, None), (obj.indptr, obj.indices)], obj.data)
    if not hasattr(obj, "coords"):
        obj = obj.asformat("coo")
    return _coordinates(shape, obj.coords, obj.data)


def from_torch(obj: Any) -> Storage | Array:
    if obj.device.type != "cpu":
        raise TypeError(f"this torch tensor is on {obj.device}; pass its .cpu()")
    if obj.requires_grad:
        raise TypeError("gradients would not flow from this torch tensor; pass its .detach()")
    kind = str(obj.layout).removeprefix("torch.")
    if kind == "strided":
        return dense_values(_numpy(obj))
    shape = checked_shape(obj.shape)
    if kind == "sparse_coo":
        if obj.sparse_dim() == 0:
            return dense_values(_numpy(obj.to_dense()))
        # The public accessors refuse a tensor that has not been coalesced.
        return _coordinates(shape, _numpy(obj._indices()), _numpy(obj._values()))
    if kind in ("sparse_csr", "sparse_bsr"):
        outer, positions, column = 0, obj.crow_indices(), obj.col_indices()
    elif kind in ("sparse_csc", "sparse_bsc"):
        outer, positions, column = 1, obj.ccol_indices(), obj.row_indices()
    else:
        raise TypeError(f"cannot read torch's layout {kind}; pass its .to_dense()")
    blocked = kind in ("sparse_bsr", "sparse_bsc")
    return _compressed(shape, outer, blocked, *map(_numpy, (positions, column, obj.values())))


def _numpy(tensor: Any) -> Array:
    array: Array = tensor.resolve_conj().resolve_neg().numpy()
    return array


def _dense_levels(first: int, stop: int) -> Layout:
    return tuple(Level(dimension, LevelType.DENSE) for dimension in range(first, stop))


def _coordinates(shape: tuple[int, ...], coords: Array, values: Array) -> Storage:
    """COO over the first dimensions, with any others dense."""
    n_sparse, n = coords.shape
    layout = layout_of("coo", n_sparse) + _dense_levels(n_sparse, len(shape))
    levels: list[Any] = [(None if depth else [0, n], coords[depth]) for depth in range(n_sparse)]
    levels += [(None, None)] * (len(shape) - n_sparse)
    return validated(layout, shape, levels, values.reshape(-1))


def _compressed(
    shape: tuple[int, ...],
    outer: int,
    blocked: bool,
    positions: Array,
    column: Array,
    values: Array,
) -> Storage:
    """Batches of compressed matrices, whose entries may be blocks and may have dense dimensions."""
    row = column.ndim - 1
    block = values.shape[row + 1 : row + 3] if blocked else (None, None)
    layout = (
        *(Level(dimension, LevelType.BATCH) for dimension in range(row)),
        Level(row + outer, LevelType.DENSE, floordiv=block[outer]),
        Level(row + 1 - outer, LevelType.COMPRESSED, floordiv=block[1 - outer]),
        *(Level(row + n, LevelType.DENSE, mod=block[n]) for n in range(2) if blocked),
        *_dense_levels(row + 2, len(shape)),
    )
    if row:  # each batch counts its positions from 0
        n_batches = math.prod(shape[:row])
        ends = positions.reshape(n_batches, positions.shape[-1])[:, 1:]
        positions = np.append(0, ends + column.shape[-1] * np.arange(n_batches)[:, None])
    levels = [(None, None) if level.dense else (positions, column.reshape(-1)) for level in layout]
    return validated(layout, shape, levels, values.reshape(-1))
