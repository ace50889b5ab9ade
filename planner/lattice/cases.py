"""Expands a loop's lattice into its cases, one at a time, since there may be 2**n of them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from coiterate.planner.algebra.expressions import Node, Read, parts
from coiterate.planner.lattice.lattice import Everything, Intersection, Lattice, Stored, lattice_of

Case = frozenset[str]
CASES_SHOWN = 4


def cases_of(
    bodies: Sequence[Node], index: str, name: Callable[[Read], str] = attrgetter("text")
) -> Iterator[Case]:
    """Lists the sets of accesses under which a loop over the bodies has work, supersets first.

    `A[i] * B[i] + C[i]` has {A, B, C}, {A, B} and {C}.
    """
    reads = [node for body in bodies for node in parts(body) if isinstance(node, Read)]
    named = {read: name(read) for read in reads if _is_sparse_along(read, index)}
    names = list(dict.fromkeys(named.values()))
    pending = [(0, frozenset(names), Case())]
    while pending:
        n, allowed, required = pending.pop()
        largest: dict[Node, Case | None] = {}
        for body in bodies:
            for node in reversed(parts(body)):
                largest[node] = _largest_case(lattice_of(node), named, allowed, largest)
        case = _united([largest[body] for body in bodies])
        if case is None or not required <= case:
            continue
        yield case
        # Each further case keeps this one's first few accesses and lacks the next.
        for place in range(n, len(names)):
            if names[place] in case:
                pending.append((place + 1, case - {names[place]}, required))
                required |= {names[place]}


def first_cases(body: Node, index: str, name: Callable[[Read], str]) -> str:
    """Spells out a loop's first few cases, for `explain`."""
    cases = list(itertools.islice(cases_of([body], index, name), CASES_SHOWN + 1))
    shown = [f"{{{', '.join(sorted(case))}}}" for case in cases[:CASES_SHOWN]]
    return " ".join(shown) + " ..." * (len(cases) > CASES_SHOWN)


def _is_sparse_along(read: Read, index: str) -> bool:
    """Tells whether a read has a sparse level whose subscript uses the index."""
    return any(
        not level.dense and index in subscript.indices
        for level, subscript in zip(read.source.layout, read.by_level, strict=True)
    )


def _united(cases: Sequence[Case | None]) -> Case | None:
    """Gives the union of the cases that are present, or None if none is."""
    found = [case for case in cases if case is not None]
    return Case().union(*found) if found else None


def _largest_case(
    lattice: Lattice | Node, named: dict[Read, str], allowed: Case, known: dict[Node, Case | None]
) -> Case | None:
    """Finds the accesses that matter when the `allowed` ones are present; None means absent."""
    match lattice:
        case Node():
            return known[lattice]
        case Stored(Read() as read) if read in named:
            return Case([named[read]]) if named[read] in allowed else None
        case Stored():
            return Case()
        case Everything(observed):
            return _united([known[node] for node in observed]) or Case()
    cases = [_largest_case(part, named, allowed, known) for part in lattice.parts]
    return None if isinstance(lattice, Intersection) and None in cases else _united(cases)
