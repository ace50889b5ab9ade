"""One step as it is to run: what it computes, in which loop order, and into which layout."""

from dataclasses import replace
from typing import NamedTuple

from coiterate.planner.algebra.expressions import Fold, Node
from coiterate.planner.algebra.factorise import Ranks, late_indices
from coiterate.planner.algebra.tensor_info import sparse_layout
from coiterate.planner.formats.levels import Layout, Level, LevelType
from coiterate.planner.fusion.fused_forms import FusedForms, Fusion
from coiterate.planner.program.checks import NO_CHECKS, Checks
from coiterate.planner.program.sizes import Size, volume
from coiterate.planner.records import record
from coiterate.planner.schedule.loop_cost import Costs
from coiterate.planner.schedule.orders import Order


class Options(NamedTuple):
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


@record
class Schedule:
    goal: Goal
    node: Node  # nested for the order, and reading its temporaries and copies
    order: Order
    layout: Layout
    costs: Costs
    own_cost: float
    cost: float  # with that of the steps that it reads
    n_entries: float
    checks: Checks = NO_CHECKS  # to confirm once the step has run
    reason: str = ""  # why the step is made, if it is only a copy

    @property
    def scattered(self) -> Fold | None:
        return scattered_fold(self.node, self.goal, self.costs.ranks)

    def checking(self, checks: Checks) -> "Schedule":
        """Gives the same step, which confirms these checks too."""
        return self if checks <= self.checks else replace(self, checks=self.checks | checks)


def scattered_fold(node: Node, goal: Goal, ranks: Ranks) -> Fold | None:
    """The step's reduction, if it is folded straight into a dense result."""
    if goal.dense and isinstance(node, Fold) and node.has_identity:
        first = ranks[node.bound[0]]
        if late_indices(node, ranks) and all(
            k in node.indices or ranks[k] < first for k in goal.indices
        ):
            return node
    return None


def loop_indices(goal: Goal, fold: Fold | None, ranks: Ranks) -> Order:
    return tuple(sorted(goal.indices + (fold.bound if fold else ()), key=ranks.__getitem__))


def written_layout(
    goal: Goal, dimensions: tuple[int, ...], first_size: float, n_entries: float, forms: FusedForms
) -> Layout:
    """For loops over `dimensions`. A sparse result in any other format is converted afterwards."""
    wanted = goal.layout
    if goal.dense:
        return tuple(Level(n, LevelType.DENSE) for n in dimensions) if wanted is None else wanted
    if wanted is not None:
        n_dense = next(n for n, level in enumerate(wanted) if not level.dense)
        direct = [
            Level(dimension, LevelType.DENSE if n < n_dense else LevelType.COMPRESSED)
            for n, dimension in enumerate(dimensions)
        ]
        node, last = goal.node, dimensions[-1]
        if wanted[-1].dense and forms.assembles_rows(node, goal.indices[last]):
            direct[-1] = Level(last, LevelType.DENSE)
        # Dense levels above a last one of rows are written full, and then lose their coordinates.
        inner = wanted[n_dense + 1 :]
        only_rows = direct[-1].dense and all(level.dense and not level.blocked for level in inner)
        if only_rows and [level.dimension for level in wanted] == list(dimensions):
            return tuple(direct)
        if tuple(direct) == wanted:
            return wanted
    return sparse_layout(dimensions, first_size, n_entries)


def dense_strides(indices: Order, layout: Layout) -> tuple[Size, ...]:
    stored = [indices[level.dimension] for level in layout]
    return tuple(volume(tuple(stored[stored.index(index) + 1 :])) for index in indices)


def contiguous_index(goal: Goal, indices: Order) -> str:
    """Gives the index along which a dense result is contiguous, under loops over `indices`."""
    if goal.layout is not None:
        return goal.indices[goal.layout[-1].dimension]
    return next(index for index in reversed(indices) if index in goal.indices)
