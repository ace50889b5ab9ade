"""What the kernels that run a step's outermost loops, and write its result, have in common.

Each has the three methods of `SinkKernel`: when it applies, what it costs, and how it is built.
"""

from typing import ClassVar, NamedTuple, Self

import numpy as np

from coiterate.planner.algebra.expressions import Fold, Node
from coiterate.planner.algebra.products import as_named
from coiterate.planner.formats.levels import Layout
from coiterate.planner.lattice.loop_cost import Costs, Estimate
from coiterate.planner.lattice.sources import Nest, OuterIndices
from coiterate.planner.lowering.lower import Lowering
from coiterate.planner.lowering.positions import Place, Scope, row_major
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import Constant, zero_of
from coiterate.planner.program.loops import Fusion
from coiterate.planner.records import record


class Writes(NamedTuple):
    """What a step writes in one loop order, which is all that decides its sink."""

    node: Node
    result: OuterIndices  # the indices of the result's dimensions
    loops: OuterIndices  # those, and the ones that `scattered` reduces, outermost first
    wanted: Layout | None  # the result's layout, unless any will do
    contiguous: str | None  # the index along which a dense result is contiguous
    scattered: Fold | None  # the node, if its terms are folded straight into a dense result
    adds: bool  # whether an item may hold something already, so that it cannot just be stored


class LoweredSink(NamedTuple):
    """A sink, with what its step must know about it."""

    sink: program.Sink
    initial: Constant | None  # what a dense result must hold first, unless all of it is written
    fold: Fold | None  # how the sink combines the lanes that go to one item, if any do


@record
class SinkKernel:
    """One way to write a result: it opens the loops of `nest`, and writes for each lane."""

    fusion: ClassVar[Fusion | None] = None  # its switch; a general kernel has none
    writes: Writes
    nest: Nest

    @classmethod
    def match(cls, writes: Writes, costs: Costs) -> Self | None:
        """Gives the kernel for this step, or None if the step does not have its shape."""
        raise NotImplementedError

    def lane_cost(self, costs: Costs) -> float:
        """Prices what is written for one lane of the innermost loop."""
        raise NotImplementedError

    def lower(self, lowering: Lowering, layout: Layout) -> LoweredSink:
        """Builds the loops and the sink, for a result in this layout."""
        raise NotImplementedError

    def estimate(self, costs: Costs, kept: float = 1) -> Estimate:
        """Prices the loops and their writes, if only the share `kept` of the lanes is written."""
        cost, lanes = costs.of_nest(self.nest)
        return Estimate(cost + kept * lanes * self.lane_cost(costs), kept * lanes)

    def enter(self, lowering: Lowering) -> tuple[tuple[program.Loop, ...], Scope]:
        """Opens the loops. Gives them, and the scope of the innermost."""
        scopes = lowering.enter(self.nest, lowering.root)
        return tuple(scope.loop for scope in scopes[1:]), scopes[-1]

    def item(self, layout: Layout) -> Place:
        """Gives the position of an item in a dense result."""
        return row_major(tuple(self.writes.result[level.dimension] for level in layout))

    def stored(self, sink: program.Sink) -> LoweredSink:
        """Completes a sink that writes each item once: if it may skip some, they need the fill."""
        is_whole = all(isinstance(loop.source, program.Universal) for loop in sink.loops)
        return LoweredSink(sink, initial=None if is_whole else self.writes.node.fill, fold=None)

    def folded(self, sink: program.Sink) -> LoweredSink:
        """Completes a sink that folds into the items, which must start as the fold's identity."""
        assert self.nest.fold is not None
        return LoweredSink(sink, initial=self.nest.fold.identity, fold=self.nest.fold)


def sum_of(node: Node, indices: OuterIndices) -> Fold:
    """Builds the sum of a node over some indices, or over none if it is only added to a result."""
    zero = zero_of(node.dtype)
    # Under no real sum, a kernel must neither regroup a product nor fuse it with the addition.
    node = node if indices else as_named(node)
    return Fold(node.dtype, zero, (node,), np.add, indices, zero, True)
