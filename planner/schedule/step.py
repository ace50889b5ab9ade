"""One step as it is to run: what it computes, in which loop order, and into which layout."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.expressions import Fold, Node
from coiterate.planner.algebra.factorise import Ranks, workspace_indices
from coiterate.planner.algebra.placement import neutral_term
from coiterate.planner.algebra.products import as_named
from coiterate.planner.algebra.tensor_info import sparse_layout
from coiterate.planner.formats.layouts import compressed_levels, dense_levels
from coiterate.planner.formats.levels import Layout
from coiterate.planner.fusion.dense_sinks import DENSE_SINKS, ScatteredItems
from coiterate.planner.fusion.sinks import SinkKernel, Writes
from coiterate.planner.fusion.sparse_sinks import SPARSE_SINKS, AssembledRows, SharedPattern
from coiterate.planner.lattice.duplicates import repeats_coordinates
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.lattice.sources import Nest
from coiterate.planner.program.checks import NO_CHECKS, Checks, Premise
from coiterate.planner.program.loops import Fusion
from coiterate.planner.program.sizes import Size, volume
from coiterate.planner.records import record
from coiterate.planner.schedule.orders import Order


class Options(NamedTuple):
    """The caller's settings that bear on the choice of a plan."""

    fused: frozenset[Fusion]
    overhead: float  # nanoseconds
    distrusted: Checks  # those that the plan may not rely on
    order: Order | None
    max_bytes: int
    forces_rewrites: bool  # whatever they cost, as tests do


class Goal(NamedTuple):
    """What a step must compute."""

    node: Node
    indices: Order  # of the result's dimensions
    dense: bool
    layout: Layout | None = None  # a temporary takes whichever suits its loops
    share: float = 1.0  # of the entries of a sparse result, or else of the work, that is expected
    is_temporary: bool = False  # although it has a layout
    update: np.ufunc | None = None  # by which it may fold into an array that holds values already

    @property
    def accumulates(self) -> bool:
        return self.update is not None


@record
class Schedule:
    """One way to meet a goal, with its estimated cost in nanoseconds."""

    goal: Goal
    node: Node  # nested for the order, and reading its temporaries and copies
    order: Order
    layout: Layout
    costs: Costs  # which holds the sources and kernels of its loops
    sink: SinkKernel
    own_cost: float
    cost: float  # with that of the steps that it reads
    n_entries: float
    checks: Checks = NO_CHECKS  # to confirm once the step has run
    reason: str = ""  # why the step is made, if it is only a copy
    premises: tuple[Premise, ...] = ()  # of the rewrites that led to it and to its temporaries

    @property
    def scattered(self) -> Fold | None:
        """The step's reduction, if it is folded straight into a dense result."""
        return self.sink.writes.scattered

    @property
    def accumulates(self) -> bool:
        """Whether the step folds into what its result holds already."""
        fold = self.sink.nest.fold
        return fold is not None and fold.ufunc is self.goal.update

    def checking(self, checks: Checks) -> "Schedule":
        """Gives the same step, which confirms these checks too."""
        return self if checks <= self.checks else replace(self, checks=self.checks | checks)


def sink_kernel(goal: Goal, node: Node, costs: Costs) -> SinkKernel:
    """Chooses the kernel that writes a step's result, in the loop order of `costs`."""
    fold = scattered_fold(node, goal, costs.ranks)
    loops = loop_indices(goal, fold, costs.ranks)
    adds = goal.accumulates and (fold is None or fold.ufunc is goal.update)
    adds = adds or (goal.dense and repeats_coordinates(node, goal.indices))
    writes = Writes(
        node=node,
        result=goal.indices,
        loops=loops,
        wanted=goal.layout,
        contiguous=contiguous_index(goal, loops) if goal.dense and goal.indices else None,
        scattered=fold,
        adds=adds,
    )
    if goal.update is not None and fold is None:  # each item takes one term
        # Under no real sum, a kernel must neither regroup a product nor fuse it with the addition.
        term, neutral = as_named(node), neutral_term(goal.update, node.dtype)
        alone = Fold(node.dtype, neutral, (term,), goal.update, (), neutral, True)
        return ScatteredItems(writes, Nest(term, loops, alone))
    table = DENSE_SINKS if goal.dense else SPARSE_SINKS
    enabled = (kind for kind in table if kind.fusion is None or kind.fusion in costs.fused)
    return next(filter(None, (kind.match(writes, costs) for kind in enabled)))


def scattered_fold(node: Node, goal: Goal, ranks: Ranks) -> Fold | None:
    """Gives the step's reduction, if this order folds it straight into a dense result."""
    if goal.dense and isinstance(node, Fold) and node.has_identity:
        first = ranks[node.bound[0]]
        if workspace_indices(node, ranks) and all(
            k in node.indices or ranks[k] < first for k in goal.indices
        ):
            return node
    return None


def loop_indices(goal: Goal, fold: Fold | None, ranks: Ranks) -> Order:
    """Orders the indices of a step's outer loops: the result's, and those of a scattered fold."""
    return tuple(sorted(goal.indices + (fold.bound if fold else ()), key=ranks.__getitem__))


def written_layout(
    goal: Goal, sink: SinkKernel, dimensions: tuple[int, ...], first_size: float, n_entries: float
) -> Layout:
    """Gives the layout that loops over the result's `dimensions`, in that order, write.

    A sparse result that is wanted in another is converted afterwards.
    """
    wanted = goal.layout
    if goal.dense:
        return dense_levels(dimensions) if wanted is None else wanted
    if isinstance(sink, SharedPattern):
        return sink.layout
    if wanted is not None:
        n_dense = next(n for n, level in enumerate(wanted) if not level.dense)
        direct = compressed_levels(dimensions, n_dense)
        if isinstance(sink, AssembledRows):
            return *direct[:-1], *dense_levels(dimensions[-1:])
        if direct == wanted:
            return wanted
    return sparse_layout(dimensions, first_size, n_entries)


def dense_strides(indices: Order, layout: Layout) -> tuple[Size, ...]:
    """Gives the step, in items, of each dimension of an array with this layout."""
    stored = [indices[level.dimension] for level in layout]
    return tuple(volume(tuple(stored[stored.index(index) + 1 :])) for index in indices)


def contiguous_index(goal: Goal, indices: Order) -> str:
    """Gives the index along which a dense result is contiguous, under loops over `indices`."""
    if goal.layout is not None:
        return goal.indices[goal.layout[-1].dimension]
    return next(index for index in reversed(indices) if index in goal.indices)
