"""Scalars, which may depend on a call's arguments, and the questions that a plan asks of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import Arguments, Symbol


class Constant:
    """A literal, an argument, or a function of other constants."""

    __slots__ = ("_hash", "arguments", "function", "key", "symbol", "value")

    def __init__(
        self,
        key: object,
        value: Any = None,
        symbol: Symbol | None = None,
        function: Callable[..., Any] | None = None,
        arguments: tuple["Constant", ...] = (),
    ) -> None:
        self.key, self._hash, self.value = key, hash(key), value
        self.symbol, self.function, self.arguments = symbol, function, arguments

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    @property
    def known(self) -> bool:
        return self.value is not None

    def at(self, arguments: Arguments) -> Any:
        if self.function is not None:
            return self.function(*[constant.at(arguments) for constant in self.arguments])
        return self.value if self.symbol is None else arguments[self.symbol]


def literal(value: Any) -> Constant:
    # Equal values can differ, as 0.0 and -0.0 do, and NaN equals nothing.
    if isinstance(value, np.generic):
        return Constant((type(value), value.tobytes()), value)
    return Constant(
        (type(value), repr(value) if isinstance(value, float | complex) else value), value
    )


def argument(name: Symbol) -> Constant:
    return Constant(name, symbol=name)


def derived(function: Callable[..., Any], *arguments: Constant) -> Constant:
    if all(constant.known for constant in arguments):
        return literal(function(*[constant.value for constant in arguments]))
    return Constant((function, arguments), function=function, arguments=arguments)


def chosen_by(constant: Constant, *causes: Constant) -> Constant:
    """The same value, which counts as known only if what led to it is."""
    return derived(_first, constant, *causes)


def _first(value: Any, *_: Any) -> Any:
    return value


def zero_of(dtype: DType) -> Constant:
    return literal(dtype.type(0))


class Guard(NamedTuple):
    """An answer that a program relies on."""

    question: Constant
    answer: object


class Facts:
    """The arguments that a plan is made for. It notes what the planner learns from them."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.answers: dict[Constant, Any] = {}

    def ask(self, question: Callable[..., Any], *about: Constant) -> Any:
        constant = derived(question, *about)
        if constant.known:
            return constant.value
        return self.answers.setdefault(constant, constant.at(self.arguments))

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(Guard(*pair) for pair in self.answers.items())


def is_zero(value: Any) -> bool:
    return bool(value == 0)


def is_infinite(value: Any) -> bool:
    return bool(np.isinf(value))


def same(a: Any, b: Any) -> bool:
    return bool(a == b or (a != a and b != b))


def cast_value(value: Any, dtype: DType) -> Any:
    """As `astype` casts."""
    array = np.asarray(value)
    if array.dtype.kind == "c" and dtype.kind not in "bc":
        array = array.real
    try:
        return array.astype(dtype)[()]
    except OverflowError:
        raise TypeError(f"the Python integer {value} does not fit dtype {dtype}") from None


def adopt_value(value: Any, dtype: DType) -> Any:
    """A Python number in the dtype that it is used with."""
    try:
        return dtype.type(value)
    except OverflowError:
        raise TypeError(
            f"the Python integer {value} does not fit dtype {dtype}; cast the other operand "
            "to a wider one, as in float64(A[i,j])"
        ) from None
