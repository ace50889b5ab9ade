"""Reads the operands of `coiterate.torch.compute`, and hands its results back."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from coiterate._runtime.base.fingerprint import fingerprint
from coiterate.interop.adopt import adopt
from coiterate.interop.torch import borrowed, check_readable
from coiterate.interop.torch_export import (
    as_coo,
    sparse_levels,
    to_torch,
    torch_buffers,
    with_values,
)
from coiterate.planner.formats.layouts import compressed_levels
from coiterate.planner.formats.names import layout_of
from coiterate.storage.arrays import dense_values
from coiterate.storage.convert import convert
from coiterate.storage.data import Array, Storage
from coiterate.storage.tensor_data import TensorData, data_of
from coiterate.tensor import Tensor

# Each sparse tensor that is still alive: its state when it was validated, and what was read.
_VALIDATED: Any = WeakIdKeyDictionary()


def sparse_gradient(operand: Any, values: Array) -> Any:
    """Gives the operand's layout, but COO where torch cannot add to a leaf's gradient in that."""
    found = with_values(operand, values)
    is_addable = operand.layout in (torch.sparse_coo, torch.sparse_csr)
    return found if is_addable or not operand.is_leaf else found.to_sparse_coo()


def read_all(tensors: Mapping[str, Any], bound: Container[str]) -> dict[str, Any]:
    """Reads each tensor. An error says which operand it is.

    One that brings new values for an operand in `bound` keeps its format, which must be that one's.
    """
    found = {}
    for name, tensor in tensors.items():
        try:
            found[name] = _read(tensor, name in bound)
        except TypeError as error:
            raise TypeError(f"operand {name}: {error}") from None
    return found


def _read(tensor: Any, keeps_format: bool) -> Any:
    """Shares a tensor's memory, as an array if the tensor is dense."""
    check_readable(tensor)
    if tensor.layout == torch.strided:
        return dense_values(borrowed(tensor.detach() if tensor.requires_grad else tensor))
    if keeps_format:
        return adopt(tensor.detach())
    # A version would not tell whether the pattern is the one that was validated: it counts no write
    # to the tensor of edges that this one was built from, nor one through `.data` or `.numpy()`.
    *indices, values = buffers = list(map(borrowed, torch_buffers(tensor.detach())))
    places = [buffer.__array_interface__ for buffer in buffers]
    state = tensor.shape, tensor.layout, places, fingerprint(indices)
    known, data = _VALIDATED.get(tensor, (None, None))
    if known != state:
        data = _as_tree(adopt(tensor.detach()))
        if np.may_share_memory(data._storage.values, values):  # a copy would go stale
            _VALIDATED[tensor] = state, data
    return data


def _as_tree(data: TensorData) -> TensorData:
    """Gives sorted COO of many dimensions as CSF, which is quicker to search. Values stay."""
    storage = data._storage
    depth = sum(level.singleton for level in storage.layout) + 1
    if depth < 3 or not storage.canonical:
        return data
    tree = convert(sparse_levels(storage), compressed_levels(range(depth)), np.False_)
    layout, levels = tree.layout + storage.layout[depth:], tree.levels + storage.levels[depth:]
    return data_of(Storage(layout, storage.shape, levels, storage.values, True), data._fill)


def exported(result: Any) -> Any:
    """Gives a result as a torch tensor: dense, CSR or else COO."""
    if not isinstance(result, Tensor):
        return torch.from_numpy(np.asarray(result))
    is_csr = result.ndim == 2 and result._layout() == layout_of("csr", 2)
    return to_torch(result) if is_csr else as_coo(result)
