"""How the engine reaches what a bound plan keeps, during one of that plan's calls.

A bound operand is an ordinary operand. The plan's keeper knows its buffers by identity, in
whichever line of a script they turn up.
"""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

from coiterate.base.memo import Memo
from coiterate.engine.operands import BoundOperand, Number
from coiterate.engine.recipe import Prepared, Steps

_Found = TypeVar("_Found")


class Keeper(Protocol):
    """Holds what has been worked out from the operands that one plan has fixed."""

    findings: Memo[Hashable, Any]

    def has_values(self, operand: BoundOperand | Number) -> bool:
        """Tells whether an operand's values are ones that it keeps."""

    def replay(
        self,
        steps: Steps,
        programs: Sequence[Prepared],
        operands: Sequence[BoundOperand | Number],
        max_bytes: int,
    ) -> tuple[Steps, int]:
        """Gives the steps that do only what is left to do, and the bytes that they may take."""


KEEPER: ContextVar[Keeper | None] = ContextVar("coiterate.engine.keeping", default=None)


def once_if_fixed(
    find: Callable[..., _Found], operands: Sequence[BoundOperand | Number], key: Hashable = None
) -> _Found:
    """Gives `find(*operands)`, which a bound plan remembers if it has fixed them all.

    If `find` depends on anything else, `key` must stand for it and for that.
    """
    keeper = KEEPER.get()
    if keeper is None or not all(map(keeper.has_values, operands)):
        return find(*operands)
    key = key or find, *[id(operand[1]) for operand in operands]
    if (found := keeper.findings.get(key)) is None:
        found = keeper.findings.remember(key, find(*operands))
    return cast(_Found, found)
