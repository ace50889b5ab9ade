"""Integers that are known only at run time, as polynomials in extents, sizes and strides."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Symbol: TypeAlias = tuple[str, str, int]
"""What is meant, the index or operand that it belongs to, and a dimension."""

Arguments: TypeAlias = Mapping[Symbol, Any]
Monomial: TypeAlias = tuple[Symbol, ...]


SAMPLED = 8  # a sum by terms is vouched for by one coordinate in so many


class Size:
    """A polynomial with integer coefficients, such as `3 * extent(i) * extent(j) + 1`."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = frozenset([term for term in terms.items() if term[1]])

    def __add__(self, other: "Size") -> "Size":
        if not self.terms or not other.terms:
            return self if self.terms else other
        terms = dict(self.terms)
        for monomial, factor in other.terms:
            terms[monomial] = terms.get(monomial, 0) + factor
        return Size(terms)

    def __sub__(self, other: "Size") -> "Size":
        return self + other * MINUS_ONE

    def __mul__(self, other: "Size") -> "Size":
        if self is ONE or other is ONE:
            return other if self is ONE else self
        terms: dict[Monomial, int] = {}
        for left, a in self.terms:
            for right, b in other.terms:
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Size(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    @property
    def symbols(self) -> list[Symbol]:
        """Those that it depends on, in order."""
        return sorted({name for monomial, _ in self.terms for name in monomial})

    @property
    def as_symbol(self) -> Symbol | None:
        """The symbol if the size is nothing more, as `extent(i)` is but `2 * extent(i)` is not."""
        symbols = self.symbols
        return symbols[0] if symbols and self == symbol(*symbols[0]) else None

    def at(self, arguments: Arguments) -> int:
        """Computes its value from one call's arguments."""
        total = 0
        for monomial, factor in self.terms:
            for name in monomial:
                factor *= arguments[name]
            total += factor
        return total


ZERO, ONE, MINUS_ONE = Size({}), Size({(): 1}), Size({(): -1})


def fixed(value: int) -> Size:
    """Gives the size that is this number in every call."""
    return ONE if value == 1 else Size({(): value})


def symbol(meaning: str, owner: str, dimension: int = 0) -> Size:
    """Gives the size that is one of the arguments of each call."""
    return Size({((meaning, owner, dimension),): 1})


def base_name(index: str) -> str:
    """An index that hides another of its name is primed; this is the name without primes."""
    return index.rstrip("'")


def extent_symbol(index: str) -> Symbol:
    """Names an index's extent. `i/4` counts the blocks of 4 along `i`; `i%4` runs within one."""
    name = base_name(index)
    if "%" in name:
        return ("block", "", int(name.rpartition("%")[2]))
    whole, _, size = name.partition("/")
    return ("extent", whole, int(size or 0))


def sample_of(index: str) -> str:
    """Names an index that runs over only the first of every `SAMPLED` parts of another's extent."""
    return f"{base_name(index)}/{SAMPLED}{index[len(base_name(index)) :]}"


def joined_index(outer: str, inner: str) -> str:
    """Names an index that runs over all the pairs of two others, in row-major order."""
    return f"{outer}*{inner}"


def block_symbols(extents: Mapping[str, int], block: Sequence[int]) -> dict[Symbol, int]:
    """Gives the extents of the indices that blocks of this shape may split off."""
    found = {("block", "", size): size for size in (*block, math.prod(block))}
    return found | {("extent", k, size): n // size for k, n in extents.items() for size in block}


def extent_of(index: str) -> Size:
    """Gives an index's extent."""
    return symbol(*extent_symbol(index))


def volume(indices: tuple[str, ...]) -> Size:
    """Multiplies the extents of some indices."""
    return math.prod(map(extent_of, indices), start=ONE)
