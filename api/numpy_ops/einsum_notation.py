"""Reads `numpy.einsum`'s notation into an index for each dimension."""

import operator
import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from coiterate.planner.errors import ExpressionError, ShapeError

Labels: TypeAlias = tuple[str, ...]
LETTERS = string.ascii_uppercase + string.ascii_lowercase
TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")


@lru_cache(maxsize=256)
def read_labels(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """Of each operand and of the result. An ellipsis's are `dots1`, `dots2`, from its end."""
    inputs, arrow, output = subscripts.partition("->")
    terms = [_term(text) for text in inputs.split(",")]
    if len(terms) != len(ranks):
        raise ExpressionError(
            f"{subscripts!r} has subscripts for {len(terms)} operands, but {len(ranks)} are given"
        )
    labels, widest = [], 0
    for n, ((head, dots, tail), rank) in enumerate(zip(terms, ranks, strict=True)):
        spare = rank - len(head + tail)
        if spare < 0 or (spare and not dots):
            raise ShapeError(f"operand {n} has rank {rank}, but subscripts {head + dots + tail!r}")
        labels.append((*head, *_dots(spare), *tail))
        widest = max(widest, spare)
    uses = Counter("".join(head + tail for head, _, tail in terms))
    if not arrow:
        return tuple(labels), (*_dots(widest), *sorted(k for k in uses if uses[k] == 1))
    head, dots, tail = _term(output)
    for letter, count in Counter(head + tail).items():
        if count > 1 or letter not in uses:
            fault = "is repeated" if count > 1 else "is in no operand"
            raise ExpressionError(f"the result's subscript {letter} {fault} in {subscripts!r}")
    if widest and not dots:
        raise ExpressionError(f"the result needs an ellipsis, as the operands of {subscripts!r} do")
    return tuple(labels), (*head, *_dots(widest), *tail)


def _term(text: str) -> tuple[str, ...]:
    if not (match := TERM.fullmatch(text.replace(" ", ""))):
        raise ExpressionError(f"subscripts are letters and at most one ellipsis, not {text!r}")
    return match.groups("")


def _dots(n: int) -> Labels:
    return tuple(f"dots{k}" for k in range(n, 0, -1))


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of `einsum(A, [0, 1], x, [1], [0])`."""
    if len(arguments) < 2:
        raise TypeError("einsum takes a string of subscripts, and then the operands")
    subscripts = ",".join(map(_letters, arguments[1::2]))
    if len(arguments) % 2:
        subscripts += f"->{_letters(arguments[-1])}"
    return subscripts, arguments[:-1:2]


def _letters(sublist: Any) -> str:
    try:
        items = [item if item is Ellipsis else operator.index(item) for item in sublist]
    except TypeError:
        raise TypeError(
            "einsum takes a string of subscripts first, or a list of integers after each operand"
        ) from None
    if any(item is not Ellipsis and item not in range(len(LETTERS)) for item in items):
        raise ExpressionError(f"subscripts run from 0 to {len(LETTERS) - 1}, unlike {items}")
    return "".join(LETTERS[item] if isinstance(item, int) else "..." for item in items)
