"""Names the indices of an expression by their extents, so that parts which are alike are equal.

    exp(x[i]) / sum(k, exp(x[k]))  ->  exp(x[i]) / sum(i, exp(x[i]))

Both powers are then one part, with one adjoint.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Generic, TypeVar

from coiterate.planner.language.definitions import Meanings, with_subscripts
from coiterate.planner.language.syntax import (
    Access,
    AnySubscript,
    Call,
    Expression,
    Lookup,
    Operator,
    Reduction,
    Selection,
)
from coiterate.planner.language.unparse import access, bare, free_indices

_Extent = TypeVar("_Extent")


class Renamer(Generic[_Extent]):
    """Gives each index the first name of its extent that is not in use where it is bound."""

    def __init__(self, extents: dict[str, _Extent]) -> None:
        """Any name that it makes up is added to `extents`."""
        self.extents = extents

    def names_like(self, index: str) -> Iterator[str]:
        """Yields, without end, names whose extent is that of an index."""
        extent = self.extents[index]
        alike = [name for name, other in self.extents.items() if other == extent]
        yield from sorted(filter(str.isidentifier, alike), key=len)
        for n in count(1):
            name = re.sub(r"\W", "_", alike[0]) + "_" * n
            if self.extents.setdefault(name, extent) == extent:
                yield name

    def fresh(self, indices: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
        """Gives each of some indices a name of its own, and none that is taken."""
        names: dict[str, str] = {}
        for index in indices:
            in_use = {*taken, *names.values()}
            names[index] = next(name for name in self.names_like(index) if name not in in_use)
        return names

    def renamed(self, part: Expression, meanings: Meanings) -> Expression:
        """Puts subscripts in place of some free indices, and names every bound index afresh."""
        if isinstance(part, Call | Operator):
            return replace(part, arguments=tuple(self.renamed(a, meanings) for a in part.arguments))
        if not isinstance(part, Reduction | Selection):
            return with_subscripts(part, meanings)
        taken = [k for index in free_indices(part) for k in _meaning(index, meanings).indices]
        if isinstance(part, Selection):
            return self.selection(part, meanings, taken)
        names = self.fresh(part.indices, taken)
        return replace(
            part,
            indices=tuple(names.values()),
            body=self.renamed(part.body, {**meanings, **as_meanings(names)}),
            rank=part.rank and subscript_with(part.rank, meanings),
            lookup=part.lookup and self.lookup(part.lookup, meanings),
        )

    def selection(self, part: Selection, meanings: Meanings, taken: list[str]) -> Selection:
        """Renames a selection. One that is read at its own index is read at its new one."""
        at = subscript_with(part.at, meanings)
        others = [index for index in free_indices(part.body) if index != part.index]
        around = {k for index in others for k in _meaning(index, meanings).indices}
        index = at.bare or ""
        if part.at.bare != part.index or not index or index in around:
            index = self.fresh([part.index], taken)[part.index]
        body = self.renamed(part.body, {**meanings, **as_meanings({part.index: index})})
        return Selection(part.function, index, self.renamed(part.count, meanings), body, at)

    def lookup(self, lookup: Lookup, meanings: Meanings) -> Lookup:
        """Renames a definition's table, which has a scope of its own."""
        names = self.fresh(lookup.subscripts)
        table = self.renamed(lookup.table, as_meanings(names))
        assert isinstance(table, Reduction)
        subscripts = {names[k]: subscript_with(s, meanings) for k, s in lookup.subscripts.items()}
        return Lookup(table=table, subscripts=subscripts, is_compared=lookup.is_compared)


def as_meanings(names: Mapping[str, str]) -> dict[str, AnySubscript]:
    """Gives a renaming as the subscripts that the old names stand for."""
    return dict(zip(names, bare(list(names.values())), strict=True))


def subscript_with(subscript: AnySubscript, meanings: Meanings) -> AnySubscript:
    """Puts subscripts in place of some of a subscript's indices."""
    found = with_subscripts(access("", [subscript]), meanings)
    assert isinstance(found, Access)
    return found.subscripts[0]


def _meaning(index: str, meanings: Meanings) -> AnySubscript:
    return meanings.get(index) or bare([index])[0]
