"""Scalars, which may depend on a call's arguments, and the questions that a plan asks of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import Arguments, Size, Symbol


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
        """Whether its value is the same in every call."""
        return self.value is not None

    @property
    def symbols(self) -> list[Symbol]:
        """The arguments that its value depends on."""
        own = [] if self.symbol is None else [self.symbol]
        return own + [name for constant in self.arguments for name in constant.symbols]

    def at(self, arguments: Arguments) -> Any:
        """Computes its value from one call's arguments."""
        if self.function is not None:
            return self.function(*[constant.at(arguments) for constant in self.arguments])
        return self.value if self.symbol is None else arguments[self.symbol]


def literal(value: Any) -> Constant:
    """Gives the constant for a value that is known while planning."""
    # Equal values can differ, as 0.0 and -0.0 do, and NaN equals nothing.
    if isinstance(value, np.generic):
        # A long double's bytes include padding, which may hold anything.
        is_padded = isinstance(value, np.longdouble | np.clongdouble)
        return Constant((type(value), _exact_text(value) if is_padded else value.tobytes()), value)
    return Constant(
        (type(value), repr(value) if isinstance(value, float | complex) else value), value
    )


def _exact_text(value: Any) -> tuple[str, ...]:
    """Writes both parts of a number in full, whatever NumPy's print options are."""
    return tuple(np.format_float_scientific(part) for part in (value.real, value.imag))


def argument(name: Symbol) -> Constant:
    """Gives the constant that stands for one of the arguments of each call."""
    return Constant(name, symbol=name)


def derived(function: Callable[..., Any], *arguments: Constant) -> Constant:
    """Gives a function of constants, which is computed now if all of them are known."""
    if all(constant.known for constant in arguments):
        return literal(function(*[constant.value for constant in arguments]))
    return Constant((function, arguments), function=function, arguments=arguments)


def chosen_by(constant: Constant, *causes: Constant) -> Constant:
    """Gives the same value, which counts as known only if its causes are known too."""
    return derived(_first, constant, *causes)


def _first(value: Any, *_: Any) -> Any:
    """Gives its first argument."""
    return value


def zero_of(dtype: DType) -> Constant:
    """Gives a dtype's zero."""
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
        """Answers a question about constants. Unless they are known, the answer becomes a guard."""
        constant = derived(question, *about)
        if constant.known:
            return constant.value
        return self.answers.setdefault(constant, constant.at(self.arguments))

    def ask_size(self, compare: Callable[[int, int], bool], size: Size) -> bool:
        """Compares a size with 0, as `operator.gt` does to ask whether it is positive."""
        arguments = map(argument, size.symbols)
        return bool(self.ask(_compare_with_zero, literal(compare), literal(size), *arguments))

    @property
    def guards(self) -> tuple[Guard, ...]:
        """The answers so far, which a later call must share to reuse the program."""
        return tuple(Guard(*pair) for pair in self.answers.items())


def _compare_with_zero(compare: Callable[[int, int], bool], size: Size, *values: int) -> bool:
    """Compares a size with 0, given the values of its symbols in order."""
    return compare(size.at(dict(zip(size.symbols, values, strict=True))), 0)


def is_zero(value: Any) -> bool:
    """Tells whether a value equals 0."""
    return bool(value == 0)


def is_infinite(value: Any) -> bool:
    """Tells whether a value is an infinity of either sign."""
    return bool(np.isinf(value))


def same(a: Any, b: Any) -> bool:
    """Tells whether two values are equal, or both NaN."""
    return bool(a == b or (a != a and b != b))


def cast_value(value: Any, dtype: DType) -> Any:
    """Casts one value as `astype` does. Raises TypeError if a Python integer overflows that."""
    array = np.asarray(value)
    if array.dtype.kind == "c" and dtype.kind not in "bc":
        array = array.real
    try:
        return array.astype(dtype)[()]
    except OverflowError:
        raise TypeError(f"the Python integer {value} does not fit dtype {dtype}") from None


def adopt_value(value: Any, dtype: DType) -> Any:
    """Converts a Python number to the dtype that it is used with. Raises TypeError on overflow."""
    try:
        return dtype.type(value)
    except OverflowError:
        raise TypeError(
            f"the Python integer {value} does not fit dtype {dtype}; cast the other operand "
            "to a wider one, as in float64(A[i,j])"
        ) from None
