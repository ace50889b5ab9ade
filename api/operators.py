"""A Tensor's operators, reductions and NumPy protocols."""

import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from coiterate.interop.callers import in_dask_store, in_scipy_operator
from coiterate.numpy_ops import arithmetic, contractions
from coiterate.protocols import array_function, array_ufunc, operate
from coiterate.storage.data import Array
from coiterate.storage.tensor_data import TensorData

Axes: TypeAlias = int | tuple[int, ...] | None


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda self: self._wrap(operate(ufunc, self))


def _binary(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._wrap(operate(ufunc, self, other))


def _both_ways(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _binary(ufunc), lambda self, other: self._wrap(operate(ufunc, other, self))


class Operators(TensorData):
    """Each has NumPy's meaning, broadcasting and dtypes, and runs as one cached plan."""

    __slots__ = ()
    __array_priority__ = 10.5  # Dask picks a kind of chunk by it; SciPy has 10.1 and Dask itself 11

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __divmod__, __rdivmod__ = _both_ways(np.divmod)
    __pow__, __rpow__ = _both_ways(np.power)
    __and__, __rand__ = _both_ways(np.bitwise_and)
    __or__, __ror__ = _both_ways(np.bitwise_or)
    __xor__, __rxor__ = _both_ways(np.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(np.left_shift)
    __rshift__, __rrshift__ = _both_ways(np.right_shift)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **given: Any) -> Any:
        return self._wrap(array_ufunc(ufunc, method, inputs, given))

    def __array_function__(
        self, function: Any, kinds: Collection[type], args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        if function is np.atleast_2d and in_scipy_operator(sys._getframe().f_back):
            return np.empty((1, 1), object)  # as in __array__, for the * of SciPy 1.13
        return self._wrap(array_function(function, kinds, args, kwargs))

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        # SciPy's operators give way to their right operand only if it converts to an object
        # array of rank 0. They have no other protocol, so `csr @ t` depends on this.
        if in_scipy_operator(sys._getframe().f_back):
            return np.empty((), object)
        if in_dask_store(sys._getframe().f_back):  # whose target is dense, by the user's choice
            return self.toarray()
        raise TypeError(
            "a Tensor does not become dense unasked; use to_scipy() for the functions of SciPy "
            "and scikit-learn, or toarray() for a NumPy array"
        )

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
    ) -> Any:
        return self._wrap(arithmetic.reduce(np.add, self, axis, dtype, out, keepdims))

    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
    ) -> Any:
        return self._wrap(arithmetic.reduce(np.multiply, self, axis, dtype, out, keepdims))

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
    ) -> Any:
        """Absent entries count, as their fill."""
        return self._wrap(arithmetic.mean(self, axis, dtype, out, keepdims))

    def min(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Any:
        """Absent entries count, as their fill."""
        return self._wrap(arithmetic.reduce(np.minimum, self, axis, None, out, keepdims))

    def max(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Any:
        """Absent entries count, as their fill."""
        return self._wrap(arithmetic.reduce(np.maximum, self, axis, None, out, keepdims))

    def any(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Any:
        return self._wrap(arithmetic.reduce(np.logical_or, self, axis, None, out, keepdims))

    def all(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Any:
        return self._wrap(arithmetic.reduce(np.logical_and, self, axis, None, out, keepdims))

    def matvec(self, x: Any) -> Any:
        """`self @ x` as a NumPy array, for `scipy.sparse.linalg`; `x` is `(n,)` or `(n, 1)`."""
        return self._wrap(contractions.matvec(self, x, adjoint=False))

    def rmatvec(self, x: Any) -> Any:
        """As `matvec`, for the conjugate transpose."""
        return self._wrap(contractions.matvec(self, x, adjoint=True))

    def matmat(self, x: Any) -> Any:
        """Multiplies by all the columns of the matrix `x` at once, giving a NumPy array."""
        return contractions.matmat(self, x, adjoint=False)

    def rmatmat(self, x: Any) -> Any:
        """Does as `matmat`, for the conjugate transpose."""
        return contractions.matmat(self, x, adjoint=True)
