"""Expressions on PyTorch's CPU tensors, with autograd. It needs the extra `torch`."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from coiterate import plans
from coiterate._runtime.base.fingerprint import fingerprint
from coiterate.engine.recipe import Recipe
from coiterate.gradients import backward_of, forward_recipes
from coiterate.interop.adopt import adopt
from coiterate.interop.torch import TRACE_REFUSAL, borrowed, check_readable
from coiterate.interop.torch_export import (
    as_coo,
    sparse_levels,
    to_torch,
    torch_buffers,
    with_values,
)
from coiterate.operand_changes import fingerprint_of
from coiterate.planner.formats.layouts import compressed_levels
from coiterate.planner.formats.names import layout_of
from coiterate.storage.arrays import dense_values
from coiterate.storage.convert import convert
from coiterate.storage.data import Storage
from coiterate.storage.tensor_data import TensorData, data_of
from coiterate.tensor import Tensor

try:
    import torch
    import torch.fx
    from torch.utils.weak import WeakIdKeyDictionary
except ImportError:
    raise ImportError("coiterate.torch needs PyTorch: pip install 'coiterate[torch]'") from None

__all__ = ["compute"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each sparse tensor that is still alive: its state when it was validated, and what was read.
_VALIDATED: Any = WeakIdKeyDictionary()


def _not_compiled(function: _Function) -> _Function:
    """Makes `torch.compile` call a function as it is, and not trace its Python and NumPy."""
    hidden = None

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        nonlocal hidden
        # `disable` imports the compiler, which takes seconds, so it waits until another has.
        if hidden is None and "torch._dynamo" in sys.modules:
            hidden = torch.compiler.disable(function)
        return (hidden or function)(*arguments, **keywords)

    return cast(_Function, call)


@_not_compiled
def compute(expression: str, /, **names: Any) -> Any:
    """Does as `coiterate.compute`, but gives a torch tensor through which gradients flow.

    They reach dense operands, scalars, and the stored values of sparse operands.
    """
    if any(isinstance(value, torch.fx.Proxy) for value in names.values()):
        raise RuntimeError(TRACE_REFUSAL)
    tensors = {name: value for name, value in names.items() if isinstance(value, torch.Tensor)}
    others = {name: value for name, value in names.items() if name not in tensors}
    recipes = forward_recipes(expression, others | dict.fromkeys(tensors, np.empty(0)))
    if not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values())):
        return _exported(plans.compute(expression, **others, **_read_all(tensors)))
    for name, tensor in tensors.items():
        if tensor.requires_grad and tensor.is_sparse:
            tensors[name] = tensor.coalesce()  # a duplicate's gradient is torch's to work out
    # Read here, since a Function's forward pass is shown neither tangents nor a trace.
    return _Compute.apply(expression, recipes, others, _read_all(tensors), *tensors.values())


class _SavedCall(NamedTuple):
    """What a backward pass needs besides the torch tensors, which torch itself saves."""

    expression: str
    recipes: list[Recipe]  # one for each result
    is_tuple: bool
    others: dict[str, Any]  # the keywords that are not torch tensors
    tensor_names: tuple[str, ...]
    wrt: list[str]
    fingerprints: dict[str, int]  # of the operands whose changes torch would not notice

    def check_unchanged(self, operands: Mapping[str, Any]) -> None:
        """Refuses to differentiate at other values than those of the forward pass."""
        for name, before in self.fingerprints.items():
            if fingerprint_of(name, self.recipes, operands) != before:
                raise RuntimeError(
                    f"operand {name} of {self.expression!r} has been modified in place since "
                    "the call, and the backward pass needs it as it was; pass a copy, or call "
                    "backward() before changing it"
                )


class _Compute(torch.autograd.Function):  # type: ignore[misc]
    """Keeps only its operands, and its result if the backward pass reads that."""

    @staticmethod
    def forward(
        context: Any,
        expression: str,
        recipes: list[Recipe],
        others: dict[str, Any],
        read: dict[str, Any],
        *tensors: Any,
    ) -> Any:
        """Runs the call. `read` has what was read from each of `tensors`, by name."""
        made = plans.compute(expression, **others, **read)
        result = _exported(made)
        results = result if isinstance(result, tuple) else (result,)
        if any(item.is_complex() for item in results):
            raise TypeError("a complex result has no gradient; detach the operands")
        constants = [item for item in results if not item.is_floating_point()]
        context.mark_non_differentiable(*constants)
        if len(constants) == len(results):
            return result
        context.set_materialize_grads(False)  # an unused result's cotangent is None
        others = {name: _held(name, value, recipes) for name, value in others.items()}
        operands = others | read
        wrt = [name for name, tensor in zip(read, tensors, strict=True) if tensor.requires_grad]
        keeps = not isinstance(made, Tensor) and backward_of(expression, wrt, operands).reads_result
        # Torch counts the writes to a dense tensor, but not those to a sparse tensor's parts.
        # What is left as a NumPy array here is such a dense tensor, or a copy.
        unguarded = [name for name, value in operands.items() if isinstance(value, TensorData)]
        context.call = _SavedCall(
            expression=expression,
            recipes=recipes,
            is_tuple=result is results,
            others=others,
            tensor_names=tuple(read),
            wrt=wrt,
            fingerprints={n: fingerprint_of(n, recipes, operands) for n in unguarded},
        )
        context.save_for_backward(*tensors, result if keeps else None)
        return result

    @staticmethod
    @_not_compiled
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("coiterate.torch has no second derivative; drop create_graph=True")
        call: _SavedCall = context.call
        *saved, result = context.saved_tensors
        tensors = dict(zip(call.tensor_names, saved, strict=True))
        operands = call.others | _read_all(tensors)
        call.check_unchanged(operands)
        if all(cotangent is None for cotangent in cotangents):
            return (None,) * (4 + len(tensors))
        given = tuple(map(_read_cotangent, cotangents))
        found = backward_of(call.expression, call.wrt, operands).run(
            given if call.is_tuple else given[0], None if result is None else _read(result)
        )
        gradients = {
            name: _sparse_gradient(tensors[name], gradient)
            if isinstance(gradient, Tensor)
            else torch.from_numpy(np.asarray(gradient))
            for name, gradient in zip(call.wrt, found, strict=True)
        }
        return None, None, None, None, *map(gradients.get, tensors)


def _read_cotangent(cotangent: Any) -> Any:
    """Reads a cotangent, if there is one. That of a sum is one number, with strides of 0."""
    if cotangent is None:
        return None
    return _read(cotangent.contiguous() if cotangent.layout == torch.strided else cotangent)


def _held(name: str, value: Any, recipes: Sequence[Recipe]) -> Any:
    """Gives a keyword's value in the form that is kept for the backward pass.

    An index array is copied, since batches often refill one. So is an unsorted matrix, which SciPy
    may sort unasked. Any other array is kept by its buffers, so that assigning to a SciPy matrix's
    `data` does not reach the backward pass.
    """
    is_operand = any(name in recipe.name_set for recipe in recipes)
    if not is_operand or isinstance(value, int | float | complex | np.generic):
        return value
    data = adopt(value)
    if any(name in recipe.assignment.index_arrays for recipe in recipes):
        return data.toarray()
    storage = data._storage
    is_coo = any(level.singleton for level in storage.layout)  # which SciPy sorts into new arrays
    if not (storage.canonical or is_coo):
        return copy.deepcopy(Tensor._wrap(data))
    return data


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
    """Shares a tensor's memory, as an array if the tensor is dense."""
    check_readable(tensor)
    if tensor.layout == torch.strided:
        return dense_values(borrowed(tensor.detach() if tensor.requires_grad else tensor))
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


def _exported(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_exported, result))
    if not isinstance(result, Tensor):
        return torch.from_numpy(np.asarray(result))
    is_csr = result.ndim == 2 and result._layout() == layout_of("csr", 2)
    return to_torch(result) if is_csr else as_coo(result)
