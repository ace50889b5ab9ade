"""Keeps each loop within its index's extent, where that is less than a dimension that it walks.

Extents differ from sizes where the caller gives one, and where a definition or a rewrite puts one
index in the place of another. So the reads of a finished step are asked, and not the text.
"""

from collections.abc import Collection

from coiterate.planner.algebra.expressions import Node, reads_in
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import Facts, argument, literal
from coiterate.planner.program.sizes import ZERO, Size, extent_of, written


class Coverage:
    """Knows which indices run over the whole of a dimension."""

    def __init__(self, assignment: Assignment, given: Collection[str], facts: Facts) -> None:
        self.facts = facts
        # An extent that was inferred from a dimension equals it in every call, and needs no guard.
        self.inferred = {
            (access.name, dimension, names[subscript.bare])
            for statement, names in assignment.named_statements
            for access in statement.accesses
            for dimension, subscript in enumerate(access.subscripts)
            if subscript.bare and subscript.bare not in given
        }

    def partial_indices(self, node: Node) -> frozenset[str]:
        """Finds the indices that stand alone in a dimension, and stop before its stored end."""
        found = set()
        for read in reads_in(node):
            pairs = zip(read.subscripts, read.source.views, strict=True)
            shown = [(subscript, view) for subscript, view in pairs if not view.kind.dropped]
            for dimension, (subscript, view) in enumerate(shown):
                index = written(subscript.bare or "")
                if not index or (read.source.label, dimension, index) in self.inferred:
                    continue
                if self.is_positive(view.before + view.length - extent_of(index)):
                    found.add(index)
        return frozenset(found)

    def is_positive(self, size: Size) -> bool:
        """Asks about this call's sizes, and so makes the answer a guard of the program."""
        arguments = map(argument, size.symbols)
        return size != ZERO and self.facts.ask(_is_positive, literal(size), *arguments)


def _is_positive(size: Size, *values: int) -> bool:
    return size.at(dict(zip(size.symbols, values, strict=True))) > 0


def reach_of(walk: program.Stream) -> tuple[program.SizeSlot, ...]:
    """Gives sizes whose sum exceeds every coordinate that the iterators over one level can show."""
    match walk:
        case program.Trivial() | program.Tiled():
            return (walk.fibers.size,)
        case program.Dedup() | program.Unsorted():
            return reach_of(walk.inner)
        case program.Padded():
            return (*reach_of(walk.inner), walk.before)
        case program.Sliced() | program.SubsectionTraversal() | program.NonEmptySubsection():
            return (walk.size,)
    raise AssertionError(walk)
