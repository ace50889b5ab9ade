"""Measures the memory that a bound plan keeps."""

from collections.abc import Iterable

import numpy as np

from coiterate.engine.recipe import Kept
from coiterate.storage.data import Array, Storage


def arrays_in(tensor: Array | Storage) -> list[Array]:
    """Gives a tensor's values and its index arrays."""
    if not isinstance(tensor, Storage):
        return [tensor]
    indices = [array for pair in tensor.levels for array in pair if array is not None]
    return [tensor.values, *indices]


def arrays_kept(kept: Kept) -> list[Array]:
    """Gives all the arrays that a replay holds."""
    tensors = [array if storage is None else storage for array, storage in kept.tensors.values()]
    return [array for tensor in (*tensors, *kept.patterns.values()) for array in arrays_in(tensor)]


def total_bytes(arrays: Iterable[Array]) -> int:
    """Adds up the memory that some arrays keep alive. What several share counts once."""
    owners = [array.base if isinstance(array.base, np.ndarray) else array for array in arrays]
    return sum({id(owner): owner.nbytes for owner in owners}.values())
