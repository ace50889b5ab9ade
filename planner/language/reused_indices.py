"""Renames an index that two reductions use for dimensions of different sizes.

    max(k, A[i,k]) * max(k, A[k,j])  ->  max(k, A[i,k]) * max(k:2, A[k:2,j])

Later passes know one extent for each name. They also share loops by name, so this is done only for
a call whose sizes do differ. No user's name has a colon.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from coiterate.planner.language.definitions import inline_definitions, with_subscripts
from coiterate.planner.language.syntax import (
    Access,
    Assignment,
    Call,
    Expression,
    Indirect,
    Operator,
    Reduction,
    Selection,
)
from coiterate.planner.language.unparse import accesses_in, arguments_of, bare, descendants


def written_name(index: str) -> str:
    """Gives the name that an index has in the text."""
    return index.partition(":")[0]


def as_sized(assignment: Assignment, extents: Iterable[str]) -> Assignment:
    """Gives an assignment with the names under which `infer_extents` has sized its indices."""
    renamed = [k for k in extents if ":" in k and k not in assignment.sized_indices]
    return with_reductions_apart(assignment, frozenset(map(written_name, renamed)))


def with_reductions_apart(assignment: Assignment, indices: frozenset[str]) -> Assignment:
    """Gives the reductions over these indices a name for each set of dimensions that size them."""
    return _rename_in_statements(assignment.as_written, indices) if indices else assignment


@lru_cache(maxsize=256)
def _rename_in_statements(written: tuple[Assignment, ...], indices: frozenset[str]) -> Assignment:
    for index in sorted(indices):
        written = tuple(_rename_reductions(statement, index) for statement in written)
    return inline_definitions(written) if len(written) > 1 else written[0]


def _rename_reductions(statement: Assignment, index: str) -> Assignment:
    """Renames in one statement, unless one of its reductions takes its extent from the others."""
    left = {*statement.indices, *(k for place in statement.places for k in place.indices)}
    reductions = [
        part
        for part in descendants(statement.body)
        if isinstance(part, Reduction) and index in part.indices
    ]
    # The implicit sums over one name count as a single reduction, which keeps that name.
    implicit = [pair for r in reductions if r.is_implicit for pair in _bare_uses(r.body, index)]
    sized_by = [frozenset(_bare_uses(r.body, index)) for r in reductions if not r.is_implicit]
    sized_by = [frozenset(implicit)] * (index in statement.summed) + sized_by
    if index in left or not (sized_by and all(sized_by)):
        return statement
    names = {
        dimensions: f"{index}:{n + 1}" if n else index
        for n, dimensions in enumerate(dict.fromkeys(sized_by))
    }

    def rename(part: Expression, name: str) -> Expression:
        """Renames the index to `name`, but for the reductions inside that bind it again."""
        match part:
            case Reduction():
                if part.rank and part.rank.bare == index:
                    part = replace(part, rank=bare([name])[0])
                if index in part.indices and not part.is_implicit:
                    name = names[frozenset(_bare_uses(part.body, index))]
                indices = tuple(name if k == index else k for k in part.indices)
                return replace(part, indices=indices, body=rename(part.body, name))
            case Selection():
                own = name if part.index == index else part.index
                return replace(part, index=own, at=bare([own])[0], body=rename(part.body, name))
            case Call() | Operator():
                return replace(part, arguments=tuple(rename(a, name) for a in part.arguments))
        return with_subscripts(part, {index: bare([name])[0]})

    body = rename(statement.body, index)
    parts = [*(place.value for place in statement.places if isinstance(place, Indirect)), body]
    return replace(
        statement,
        body=body,
        accesses=tuple(dict.fromkeys(item for part in parts for item in accesses_in(part))),
        reduced=tuple(dict.fromkeys((*statement.reduced, *names.values()))),
    )


def _bare_uses(part: Expression, index: str) -> Iterator[tuple[str, int]]:
    """Yields each operand and dimension where an index stands alone, and is not bound again."""
    if isinstance(part, Access):
        for item in accesses_in(part):
            yield from ((item.name, n) for n, s in enumerate(item.subscripts) if s.bare == index)
    elif not (isinstance(part, Reduction) and index in part.indices):
        for argument in arguments_of(part):
            yield from _bare_uses(argument, index)
