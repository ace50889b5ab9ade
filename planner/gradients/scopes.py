"""Finds and renames the indices of expressions in which one reduction may hide another's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from coiterate.planner.language.definitions import substitute_indices
from coiterate.planner.language.syntax import (
    Access,
    AnySubscript,
    Call,
    Expression,
    IndexValue,
    Operator,
    Reduction,
    Selection,
)
from coiterate.planner.language.unparse import bare


def arguments_of(part: Expression) -> tuple[Expression, ...]:
    """Gives the parts whose values a part is computed from."""
    if isinstance(part, Reduction | Selection):
        return (part.body,)
    return part.arguments if isinstance(part, Call | Operator) else ()


@lru_cache(maxsize=4096)
def free_in(part: Expression) -> tuple[str, ...]:
    """Lists the indices that a part's value depends on, in order of appearance."""
    if isinstance(part, IndexValue):
        return (part.index,)
    if isinstance(part, Access):
        return tuple(dict.fromkeys(k for item in part.subscripts for k in item.indices))
    found = [k for argument in arguments_of(part) for k in free_in(argument)]
    if isinstance(part, Reduction):
        found = [k for k in found if k not in part.indices]
    elif isinstance(part, Selection):
        found = [*(k for k in found if k != part.index), *part.at.indices]
    return tuple(dict.fromkeys(found))


@lru_cache(maxsize=4096)
def height_of(part: Expression) -> int:
    """Counts the operations on the longest way down to a leaf."""
    return 1 + max(map(height_of, arguments_of(part)), default=0)


def with_subscripts(part: Expression, meanings: Mapping[str, AnySubscript]) -> Expression:
    """Puts subscripts in place of some of a part's free indices."""
    own = dict(zip(free_in(part), bare(free_in(part)), strict=True))
    return part if own | dict(meanings) == own else substitute_indices(part, own | dict(meanings))


def rename_shadowing(
    part: Expression, outer: frozenset[str], extents: dict[str, int]
) -> Expression:
    """Renames each bound index that has the name of one in `outer`, and adds it to `extents`.

    x[i] * sum(i, y[i])  ->  x[i] * sum(i_, y[i_])
    A selection that is read at its own index keeps it. Subscripts are not searched.
    """
    if isinstance(part, Call | Operator):
        return replace(
            part, arguments=tuple(rename_shadowing(a, outer, extents) for a in part.arguments)
        )
    if not isinstance(part, Reduction | Selection):
        return part
    if isinstance(part, Selection) and part.at.bare == part.index:
        return replace(part, body=rename_shadowing(part.body, outer, extents))
    names = {}
    for index in part.indices if isinstance(part, Reduction) else (part.index,):
        names[index] = index
        while index in outer and names[index] in extents:
            names[index] += "_"
        extents[names[index]] = extents[index]
    body = with_subscripts(part.body, dict(zip(names, bare(list(names.values())), strict=True)))
    body = rename_shadowing(body, outer.union(names.values()), extents)
    if isinstance(part, Reduction):
        return replace(part, indices=tuple(names.values()), body=body)
    return replace(part, index=names[part.index], body=body)
