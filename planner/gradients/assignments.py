"""Wraps the expressions of a derivation as assignments, which are planned like any other."""

from collections.abc import Mapping, Sequence

from coiterate.planner.language.definitions import bound_indices
from coiterate.planner.language.syntax import (
    AnySubscript,
    Assignment,
    Expression,
    Indirect,
    Reduction,
    Selection,
    dimension_index,
)
from coiterate.planner.language.unparse import accesses_in, descendants


def assignment_of(
    name: str, places: Sequence[AnySubscript], body: Expression, adds: bool = False
) -> Assignment:
    """Builds `name[places] = body`, or with `adds`, `+=`."""
    alone = [place.bare for place in places]
    indices = tuple(
        index if index and index not in alone[:n] else dimension_index(name, n)
        for n, index in enumerate(alone)
    )
    is_plain = list(indices) == alone
    parts = [*(place.value for place in places if isinstance(place, Indirect)), body]
    bound = [k for place in places for k in place.indices if k not in indices]
    for part in descendants(body):
        bound += part.indices if isinstance(part, Reduction) else ()
        bound += [part.index] if isinstance(part, Selection) else []
    bound += _indices_of_tables(body)
    return Assignment(
        text="",
        result=name,
        indices=indices,
        body=body,
        update="add" if adds else None,
        accesses=tuple(dict.fromkeys(item for part in parts for item in accesses_in(part))),
        functions=frozenset(),
        reduced=tuple(dict.fromkeys(bound)),
        summed=(),
        places=() if is_plain else tuple(places),
    )


def _indices_of_tables(body: Expression) -> list[str]:
    """Lists the indices of the tables that may stand for definitions, which need extents too."""
    found = []
    for part in descendants(body):
        if isinstance(part, Reduction) and part.lookup:
            table = part.lookup.table
            found += [*part.lookup.subscripts, *bound_indices(table), *_indices_of_tables(table)]
    return found


def extents_to_give(
    assignment: Assignment, shapes: Mapping[str, tuple[int, ...]], extents: Mapping[str, int]
) -> dict[str, int]:
    """Picks out the extents that the operands' shapes would not give, or would give wrongly."""
    sizes: dict[str | None, set[int]] = {}
    uses = [(item.subscripts, shapes.get(item.name, ())) for item in assignment.accesses]
    for subscripts, shape in uses:
        for subscript, size in zip(subscripts, shape, strict=True):
            sizes.setdefault(subscript.bare, set()).add(size)
    own = [index for index in assignment.all_indices if index in extents]
    return {index: extents[index] for index in own if sizes.get(index) != {extents[index]}}
