"""The search's one kind of move, which is to store a part of a step, and the parts worth trying.

Each generator looks at a priced step and proposes moves. It need not be right that they pay:
the search prices each one, and keeps it only if the step gets cheaper.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from coiterate.planner.algebra.elementwise import has
from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Cast,
    Fold,
    Node,
    Read,
    Select,
    Separate,
    is_equality,
    parts,
    walked_first,
)
from coiterate.planner.algebra.factorise import Ranks, workspace_indices
from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.formats.layouts import compressed_levels, dense_levels
from coiterate.planner.lattice.cost_constants import DENSE_ITEM, LEAST_MARKED, MARKED_ITEM, STRIDED
from coiterate.planner.program.checks import NO_CHECKS, Checks
from coiterate.planner.rewrites.presence import checks_for_dense
from coiterate.planner.schedule.invariants import group_dense_factors, repeated_parts
from coiterate.planner.schedule.orders import Order
from coiterate.planner.schedule.step import Goal, Options, Schedule, contiguous_index, loop_indices
from coiterate.planner.schedule.step_cost import Pricing
from coiterate.planner.schedule.temporaries import Temporaries


class Stored(Enum):
    """The kind of layout that a temporary has."""

    DENSE = auto()  # an array, which no longer tells where the part was absent
    MARKED = auto()  # an array, with a bool beside each item that says whether it is present
    SPARSE = auto()
    EITHER = auto()  # the cheaper of dense and sparse


class Materialise(NamedTuple):
    """Computes a part of a step beforehand, into a temporary that the step reads in its place."""

    part: Node
    layout: Stored = Stored.EITHER
    reason: str = ""  # for `explain()`, if the move adds a step that only copies
    order: Order | None = None  # the loops that compute the part; None leaves them to the search
    within: Node | None = None  # the step's expression, if it had to be regrouped to hold the part
    share: float = 1.0  # as in `Goal`

    def goals(
        self, root: Node, reader: Goal, ranks: Ranks | None, options: Options
    ) -> dict[Goal, Checks]:
        """Lists the steps that could make the temporary, each with the checks that `root` needs.

        With `ranks`, the temporary's levels follow the loops that will read it.
        """
        node = self.part.children[0] if isinstance(self.part, Separate) else self.part
        indices = tuple(
            k for k in self.order or walked_first(node.indices, node) if k in node.indices
        )
        levels = sorted(range(len(indices)), key=lambda n: ranks[indices[n]]) if ranks else []
        goals: dict[Goal, Checks] = {}
        checks = None if self.layout is Stored.SPARSE else NO_CHECKS
        if self.layout is Stored.EITHER:
            checks = checks_for_dense(root, self.part, not reader.dense, options.distrusted)
        if checks is not None:
            layout = dense_levels(levels) if len(levels) > 1 else None
            goals[Goal(node, indices, True, layout, self.share, is_temporary=True)] = checks
        if self.layout in (Stored.SPARSE, Stored.EITHER) and node.fill is not None and indices:
            layout = compressed_levels(levels, len(levels) - 1) if self.reason else None
            goals[Goal(node, indices, False, layout, self.share)] = NO_CHECKS
        return goals

    def read(self, step: Schedule, temporaries: Temporaries) -> Node:
        """Gives the expression that takes the part's place, once `step` has stored it."""
        part, values = self.part, temporaries.read_of(step)
        if self.layout is Stored.MARKED:
            choices = temporaries.marks_of(step), values, Absent(part.dtype, part.fill, ())
            return Select(part.dtype, part.fill, choices, 0)
        return has(values) if isinstance(part, Between) else values  # a relation is never false


class Draft(NamedTuple):
    """A step in one loop order, priced after the moves that have been made so far."""

    node: Node  # unlike the schedule's, it does not read sorted copies of its operands yet
    schedule: Schedule

    @property
    def cost(self) -> float:
        return self.schedule.cost


Generator: TypeAlias = Callable[[Draft, Pricing], Iterator[Materialise]]


def ungrouped_relations(draft: Draft, pricing: Pricing) -> Iterator[Materialise]:
    """Proposes to store the pairs of each index array that the loops meet from the wrong side.

    `g[i] == c` gives `c` at once for each `i`. With `c` outermost, each `c` would scan every `i`,
    but a sparse matrix of the pairs can be copied into the order that groups them by `c`.
    """
    ranks = draft.schedule.costs.ranks
    for part in parts(draft.node)[1:] if draft.node.has_relation else ():
        if is_equality(part):
            known = part.children[0].indices
            if max(part.indices, key=ranks.__getitem__) in known:
                yield Materialise(part, Stored.SPARSE)


def inner_reductions(draft: Draft, pricing: Pricing) -> Iterator[Materialise]:
    """Proposes to store each inner reduction that is sparse, or that outer loops would repeat.

    sum(j, A[i,j] * sum(k, B[j,k] * x[k]))  ->  t[j] = sum(k, B[j,k] * x[k]); sum(j, A[i,j] * t[j])
    """
    ranks, nodes = draft.schedule.costs.ranks, parts(draft.node)
    for fold in nodes[1:]:
        if not isinstance(fold, Fold):
            continue
        if isinstance(draft.node, Ranked) and draft.node.stores_candidates(fold):
            continue  # a selection exists so that these are never all stored
        users = [node for node in nodes if fold in node.children]
        if all(isinstance(user, Fold) and user.ufunc is fold.ufunc for user in users):
            continue  # it is only the inner loops of a longer reduction
        outer_loops = {index for index, rank in ranks.items() if rank < ranks[fold.bound[0]]}
        if fold.fill is not None or fold.indices != outer_loops:
            yield Materialise(fold)


def arrays_against_the_loops(draft: Draft, pricing: Pricing) -> Iterator[Materialise]:
    """Proposes to copy the operands, and the dense result, whose layout does not suit the loops.

    Those are an array that the loops read across its rows, a tiled operand whose rows they walk
    many times, and a result across whose rows they scatter.
    """
    schedule, nodes = draft.schedule, parts(draft.node)
    ranks, goal = schedule.costs.ranks, schedule.goal

    def may_pay(n_items: float) -> bool:
        least = (DENSE_ITEM + STRIDED) * n_items
        return least < schedule.own_cost or pricing.options.forces_rewrites

    n_loops = len(frozenset[str]().union(*[node.indices for node in nodes]))
    casts = {node.children[0]: node for node in nodes if isinstance(node, Cast)}
    for read in schedule.costs.parts_of(schedule.node):
        if not (isinstance(read, Read) and read in nodes and 1 < len(read.indices) < n_loops):
            continue
        if not all(item.bare or not item.indices for item in read.subscripts):
            continue
        source, order = read.source, tuple(sorted(read.indices, key=ranks.__getitem__))
        name = read.text if source.label else "a temporary"
        if order[-1] not in read.by_level[-1].indices:
            if read.fill is None and may_pay(pricing.volume(order)):
                reason = f"the layout of {name} goes against the loops"
                yield Materialise(casts.get(read, read), Stored.DENSE, reason, order)
        elif source.tiling and not any(view.kind.padded for view in source.views):  # noqa: SIM102
            if may_pay(min(pricing.volume(order), source.n_entries)):
                reason = f"the loops walk the rows of {name} many times"
                yield Materialise(read, Stored.SPARSE, reason, order)
    if (fold := schedule.scattered) and goal.layout and may_pay(pricing.volume(goal.indices)):
        loops = loop_indices(goal, fold, ranks)
        if loops[-1] in goal.indices and loops[-1] != contiguous_index(goal, loops):
            reason = "the result's layout goes against the loops"
            yield Materialise(draft.node, Stored.DENSE, reason, schedule.order)


def loop_invariants(draft: Draft, pricing: Pricing) -> Iterator[Materialise]:
    """Proposes to store each dense elementwise part that the loops would compute many times.

    sum(j, A[i,j] * exp(x[j]))  ->  t[j] = exp(x[j]); sum(j, A[i,j] * t[j])
    """
    schedule, grouped = draft.schedule, group_dense_factors(draft.node)
    for part in repeated_parts(grouped, schedule.goal.indices, schedule.costs.ranks):
        if part is not grouped:
            order = tuple(sorted(part.indices, key=schedule.costs.ranks.__getitem__))
            yield Materialise(part, Stored.DENSE, order=order, within=grouped)


def marked_arrays(draft: Draft, pricing: Pricing) -> Iterator[Materialise]:
    """Proposes to turn each long workspace that lies outside all loops into a marked array.

    One thread would fill and drain the workspace. Tasks can divide the scatter into an array, and
    then the loop that reads it.
    """
    schedule, options = draft.schedule, pricing.options
    for fold in parts(draft.node):
        if isinstance(fold, Fold) and _fills_outermost_workspace(fold, draft):
            goal = Goal(fold, tuple(fold.indices), dense=True, share=schedule.goal.share)
            scatter = pricing.with_copies(goal, fold, schedule.order, schedule.costs)
            least = LEAST_MARKED * options.overhead + MARKED_ITEM * scatter.n_entries
            if scatter.own_cost > least or options.forces_rewrites:
                yield Materialise(fold, Stored.MARKED, order=schedule.order, share=goal.share)


def _fills_outermost_workspace(fold: Fold, draft: Draft) -> bool:
    """Tells whether a fold scatters into a vector that is not simply the step's dense result."""
    costs = draft.schedule.costs
    late = workspace_indices(fold, costs.ranks)
    return (
        len(late) == len(fold.indices) == 1
        and fold.has_identity
        and fold.fill == fold.identity
        and not (fold is draft.node and draft.schedule.scattered)
        and not costs.panel_kernel(fold, late[0])
    )


# These never pay on small operands, so `Options.forces_rewrites` makes them whatever they cost.
FORCED_IN_TESTS = arrays_against_the_loops, loop_invariants, marked_arrays
