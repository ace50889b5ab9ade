"""Keeps each loop within its index's extent, where that is less than a dimension that it walks.

Extents differ from sizes where the caller gives one, and where a definition or a rewrite puts one
index in the place of another. So each read is asked, and not the text.
"""

import operator
from collections.abc import Collection

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.program.constants import Facts
from coiterate.planner.program.sizes import base_name, extent_of


class Coverage:
    """Knows which indices run over the whole of a dimension."""

    def __init__(self, assignment: Assignment, given: Collection[str], facts: Facts) -> None:
        self.facts = facts
        self.answers: dict[tuple[Read, str], bool] = {}
        # An extent that was inferred from a dimension equals it in every call, and needs no guard.
        self.inferred = {
            (access.name, dimension, names[subscript.bare])
            for statement, names in assignment.named_statements
            for access in statement.accesses
            for dimension, subscript in enumerate(access.subscripts)
            if subscript.bare and subscript.bare not in given
        }

    def covers(self, read: Read, index: str) -> bool:
        """Tells whether an index reaches the stored end of each dimension where it stands alone."""
        if (read, index) not in self.answers:
            pairs = zip(read.subscripts, read.source.views, strict=True)
            shown = [(subscript, view) for subscript, view in pairs if not view.kind.dropped]
            self.answers[read, index] = not any(
                self.facts.ask_size(operator.gt, view.before + view.length - extent_of(index))
                for dimension, (subscript, view) in enumerate(shown)
                if subscript.bare == index
                if (read.source.label, dimension, base_name(index)) not in self.inferred
            )
        return self.answers[read, index]

    def equals_size(self, read: Read, index: str) -> bool:
        """Tells whether an index's extent is the size of each dimension where it stands alone."""
        return self.covers(read, index) and not any(
            self.facts.ask_size(operator.gt, extent_of(index) - read.source.shape[dimension])
            for dimension, subscript in enumerate(read.subscripts)
            if subscript.bare == index
            if (read.source.label, dimension, base_name(index)) not in self.inferred
        )
