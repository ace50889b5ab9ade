"""What a rewrite is given, and what it gives back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from coiterate.planner.algebra.expressions import Node
from coiterate.planner.algebra.typecheck import Lookup
from coiterate.planner.program.checks import Checks, Premise
from coiterate.planner.program.constants import Facts
from coiterate.planner.rewrites.presence import Need, presence_need

Premises: TypeAlias = tuple[Premise, ...]


class Alternative(NamedTuple):
    """An expression that may take another's place, provided that its premises hold."""

    node: Node
    premises: Premises = ()


class Context(NamedTuple):
    """What a rewrite knows of the call."""

    facts: Facts
    extents: dict[str, float]  # rough ones
    may_add_indices: bool  # a user's loop order has no place for new ones
    root: Node  # the whole expression, of which the rewrite sees one part
    sparse_result: bool
    distrusted: Checks  # those that have failed in this call
    may_waive: bool  # whether to offer what only a large gain would excuse
    read_table: Callable[[Lookup], Node]  # stores a dense table, and gathers from it

    def allows(self, premises: Premises) -> bool:
        """Tells whether an alternative with these premises could be chosen."""
        return all(
            premise.may_hold(self.distrusted) or (premise.is_waivable and self.may_waive)
            for premise in premises
        )

    def needs_presence(self, part: Node) -> bool:
        """Tells whether the result depends on where a part is absent, beyond the part's values."""
        return presence_need(self.root, part, self.sparse_result) > Need.NONE


Rewrite: TypeAlias = Callable[[Node, Context], Iterator[Alternative]]
"""Yields the alternatives to one part of an expression, the most thoroughly rewritten last."""
