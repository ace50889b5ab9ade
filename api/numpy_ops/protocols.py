"""Answers NumPy's ufuncs and functions, and Python's operators, when they meet a Tensor."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from coiterate.interop.adopt import library_of
from coiterate.numpy_ops import arithmetic, contractions
from coiterate.storage.tensor_data import TensorData

OPERANDS = TensorData, np.ndarray, np.number, np.bool_, int, float, complex, list, tuple, range


@lru_cache(maxsize=256)
def is_operand(kind: type) -> bool:
    """Any other type, such as a lazy or labelled array, gets its own turn at the operation."""
    return issubclass(kind, OPERANDS) or library_of(kind) is not None  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _is_matrix_class(kind: type) -> bool:
    return issubclass(kind, np.matrix) or any(base.__name__ == "spmatrix" for base in kind.__mro__)


def operate(ufunc: np.ufunc, *inputs: Any) -> Any:
    for item in inputs:
        kind: type = type(item)
        if not is_operand(kind):
            return NotImplemented
        if ufunc is np.multiply and _is_matrix_class(kind):
            raise TypeError(
                f"* is elementwise for a Tensor, but a matrix product for a {kind.__name__}; "
                "write @ or np.multiply"
            )
    return contractions.matmul(*inputs) if ufunc is np.matmul else arithmetic.apply(ufunc, inputs)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], given: dict[str, Any]) -> Any:
    kinds: list[type] = [type(item) for item in inputs]
    if ufunc.nout != 1 or not all(map(is_operand, kinds)):
        return NotImplemented
    (out,) = given.pop("out", (None,))
    if method == "reduce":
        _only(f"{ufunc.__name__}.reduce", given, ("axis", "dtype", "keepdims"))
        return arithmetic.reduce(ufunc, inputs[0], out=out, **given)
    if method != "__call__" or (ufunc.signature and ufunc is not np.matmul):
        return NotImplemented
    _only(ufunc.__name__, given, ())
    if ufunc is np.matmul:
        return contractions.matmul(inputs[0], inputs[1], out)
    return arithmetic.apply(ufunc, inputs, out)


def array_function(
    function: Callable[..., Any], kinds: Collection[type], args: Any, kwargs: Mapping[str, Any]
) -> Any:
    if function not in FUNCTIONS or not all(map(is_operand, kinds)):
        return NotImplemented
    return FUNCTIONS[function](*args, **kwargs)


def _only(name: str, given: Mapping[str, Any], allowed: Collection[str]) -> None:
    if refused := [keyword for keyword in given if keyword not in allowed]:
        raise TypeError(f"{name} of a Tensor does not take {refused[0]}=; use co.compute")


def _einsum(*arguments: Any, out: Any = None, **given: Any) -> Any:
    _only("einsum", given, ("optimize",))  # the planner always orders the products
    return contractions.einsum_into(arguments, None, out)


def _where(*inputs: Any) -> Any:
    if len(inputs) != 3:
        raise TypeError("where of a Tensor takes three arguments; for coordinates use to_coords()")
    return arithmetic.apply("where", inputs)


def _method(name: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(a, name)(*args, **kwargs) if isinstance(a, TensorData) else NotImplemented


def _result_type(*items: Any) -> np.dtype[Any]:
    return np.result_type(*[item.dtype if isinstance(item, TensorData) else item for item in items])


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.einsum: _einsum,
    np.tensordot: contractions.tensordot,
    np.dot: contractions.dot,
    np.where: _where,
    np.real: lambda val: arithmetic.apply("real", [val]),
    np.imag: lambda val: arithmetic.apply("imag", [val]),
    np.amin: partial(_method, "min"),
    np.amax: partial(_method, "max"),
    **{
        getattr(np, name): partial(_method, name)
        for name in ("sum", "prod", "min", "max", "mean", "any", "all", "transpose")
    },
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.result_type: _result_type,
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
}
