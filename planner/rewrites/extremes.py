"""Builds the steps that find a factor's extreme values, on which some rewrites depend."""

import operator

import numpy as np

from coiterate.planner.algebra.elementwise import apply, cast, present
from coiterate.planner.algebra.expressions import Fold, Node, Present, Read
from coiterate.planner.algebra.reductions import identity_of, reduction
from coiterate.planner.program.constants import Facts, argument, literal
from coiterate.planner.program.sizes import extent_symbol
from coiterate.planner.rewrites.separate import separate

FLOAT64 = np.dtype(np.float64)


class Extremes:
    """An operand that is read whole under several subscripts is scanned once."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.scanned: list[Read] = []

    def magnitude(self, factor: Node) -> Node:
        """The largest absolute value of a factor that is never absent, or absent as zeros."""
        inner = factor.children[0] if isinstance(factor, Present) else factor
        sizes = apply(self.facts, np.absolute, [cast(self.first_like(inner), FLOAT64)])
        if inner is not factor and sizes.indices:  # its fill counts too
            return present(reduction(self.facts, np.maximum, tuple(sorted(sizes.indices)), sizes))
        return self.folded(np.maximum, sizes, np.float64(0))

    def of_present(self, ufunc: np.ufunc, factor: Node) -> Node:
        """The minimum or maximum of a factor whose absent values cannot change it."""
        return self.folded(ufunc, self.first_like(factor), identity_of(ufunc, factor.dtype))

    @staticmethod
    def folded(ufunc: np.ufunc, body: Node, start: np.generic) -> Node:
        if not body.indices:
            return present(body)
        identity, bound = literal(start), tuple(sorted(body.indices))
        fold = Fold(body.dtype, body.fill and identity, (body,), ufunc, bound, identity, True)
        return present(separate(fold, True))

    def first_like(self, node: Node) -> Node:
        if not (isinstance(node, Read) and _bare_indices(node)):
            return node
        for read in self.scanned:
            if read.source is node.source and all(
                self.facts.ask(operator.eq, *[argument(extent_symbol(index)) for index in pair])
                for pair in zip(_bare_indices(read), _bare_indices(node), strict=True)
            ):
                return read
        self.scanned.append(node)
        return node


def _bare_indices(read: Read) -> list[str]:
    """Its subscripts, if each is an index of its own; or none."""
    indices = [subscript.bare for subscript in read.subscripts if subscript.bare]
    return indices if len(set(indices)) == len(read.subscripts) else []
