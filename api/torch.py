"""Expressions on PyTorch's CPU tensors, with autograd. It needs the extra `torch`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coiterate import plans
from coiterate.engine.keywords import choices_of, recipe_for
from coiterate.gradients import Backward, refuse_updates
from coiterate.interop.adopt import adopt
from coiterate.interop.torch_export import (
    as_coo,
    sparse_levels,
    to_torch,
    torch_buffers,
    with_values,
)
from coiterate.planner.formats.layouts import compressed_levels
from coiterate.planner.formats.names import layout_of
from coiterate.storage.convert import convert
from coiterate.storage.data import Storage
from coiterate.storage.tensor_data import TensorData, data_of
from coiterate.tensor import Tensor

try:
    import torch
    from torch.utils.weak import WeakIdKeyDictionary
except ImportError:
    raise ImportError("coiterate.torch needs PyTorch: pip install 'coiterate[torch]'") from None

__all__ = ["compute"]

# Each sparse tensor that is still alive: its state when it was validated, and what was read.
_VALIDATED: Any = WeakIdKeyDictionary()


def compute(expression: str, /, **names: Any) -> Any:
    """Does as `coiterate.compute`, but gives a torch tensor through which gradients flow.

    They reach dense operands, scalars, and the stored values of sparse operands.
    """
    tensors = {name: value for name, value in names.items() if isinstance(value, torch.Tensor)}
    others = {name: value for name, value in names.items() if name not in tensors}
    recipe = recipe_for(choices_of(expression, others | dict.fromkeys(tensors, np.empty(0))))
    refuse_updates(recipe, names)
    if not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values())):
        return _exported(plans.compute(expression, **others, **_read_all(tensors)))
    for name, tensor in tensors.items():
        if tensor.requires_grad and tensor.is_sparse:
            tensors[name] = tensor.coalesce()  # a duplicate's gradient is torch's to work out
    for name in recipe.assignment.index_arrays.intersection(others):
        if isinstance(others[name], np.ndarray):  # a batch's buffer may be refilled before backward
            others[name] = others[name].copy()
    return _Compute.apply(expression, others, tuple(tensors), *tensors.values())


class _Compute(torch.autograd.Function):  # type: ignore[misc]
    """Keeps only its operands, and its result if the backward pass reads that."""

    @staticmethod
    def forward(
        context: Any, expression: str, others: dict[str, Any], names: tuple[str, ...], *tensors: Any
    ) -> Any:
        operands = others | _read_all(dict(zip(names, tensors, strict=True)))
        made = plans.compute(expression, **operands)
        result = _exported(made)
        if not result.is_floating_point():
            if result.is_complex():
                raise TypeError("a complex result has no gradient; detach the operands")
            context.mark_non_differentiable(result)
            return result
        wrt = [name for name, tensor in zip(names, tensors, strict=True) if tensor.requires_grad]
        keeps = not isinstance(made, Tensor) and Backward(expression, wrt, operands).reads_result
        context.call = expression, others, names, wrt
        context.save_for_backward(*tensors, result if keeps else None)
        return result

    @staticmethod
    def backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("coiterate.torch has no second derivative; drop create_graph=True")
        expression, others, names, wrt = context.call
        *saved, result = context.saved_tensors
        tensors = dict(zip(names, saved, strict=True))
        if cotangent.layout == torch.strided:  # that of a sum is one number, with strides of 0
            cotangent = cotangent.contiguous()
        backward = Backward(expression, wrt, others | _read_all(tensors))
        found = backward.run(_read(cotangent), None if result is None else _read(result))
        gradients = {
            name: _sparse_gradient(tensors[name], gradient)
            if isinstance(gradient, Tensor)
            else torch.from_numpy(np.asarray(gradient))
            for name, gradient in zip(wrt, found, strict=True)
        }
        return None, None, None, *map(gradients.get, names)


def _sparse_gradient(operand: Any, gradient: Tensor) -> Any:
    """Gives the operand's layout, but COO where torch cannot add to a leaf's gradient in that."""
    found = with_values(operand, gradient.values)
    is_addable = operand.layout in (torch.sparse_coo, torch.sparse_csr)
    return found if is_addable or not operand.is_leaf else found.to_sparse_coo()


def _read_all(tensors: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, tensor in tensors.items():
        try:
            found[name] = _read(tensor)
        except TypeError as error:
            raise TypeError(f"operand {name}: {error}") from None
    return found


def _read(tensor: Any) -> Any:
    """Shares a tensor's memory. A pattern is validated once, unless torch changes the tensor."""
    if tensor.layout == torch.strided:
        return adopt(tensor.detach())._storage.values
    if tensor.is_inference():  # which has no version to tell of changes
        return adopt(tensor)
    *indices, values = torch_buffers(tensor.detach())
    # Assigning to `.data` keeps the version. What was read holds its buffers, so new ones differ.
    places = [(part.data_ptr(), part.shape, part.stride()) for part in (*indices, values)]
    state = tensor._version, tensor.shape, tensor.dtype, tensor.layout, places
    known, data = _VALIDATED.get(tensor, (None, None))
    if known != state:
        data = _as_tree(adopt(tensor.detach()))
        if data._storage.values.ctypes.data == values.data_ptr():  # a copy would go stale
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


def _exported(result: Any) -> Any:
    if not isinstance(result, Tensor):
        return torch.from_numpy(np.asarray(result))
    is_csr = result.ndim == 2 and result._layout() == layout_of("csr", 2)
    return to_torch(result) if is_csr else as_coo(result)
