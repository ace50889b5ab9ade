"""Lowers what decides whether a lane counts: masks, presence, and conditions that loops settle."""

import numpy as np

from coiterate.planner.algebra.elementwise import BOOL, absent
from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Cast,
    Fold,
    Has,
    Map,
    Node,
    Read,
    Scalar,
    Select,
)
from coiterate.planner.algebra.products import (
    can_drop_factor_of_one,
    is_mask_factor,
)
from coiterate.planner.errors import ExpressionError
from coiterate.planner.lattice.loop_cost import Costs
from coiterate.planner.lattice.masks import Mask, Masks, decidable
from coiterate.planner.limits import MAX_OPERATIONS
from coiterate.planner.lowering.positions import (
    POSITION,
    Place,
    Positions,
    Scope,
    Slots,
)
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import zero_of
from coiterate.planner.program.inspection import (
    is_always_present,
    without_gates,
)
from coiterate.planner.program.loops import Column, Fusion, Loop
from coiterate.planner.program.sizes import ONE, ZERO
from coiterate.planner.program.steps import Walk
from coiterate.planner.rewrites.presence import Need, presence_need


class ConditionLowering:
    """Holds the state of a step that is being built, and builds its conditions."""

    def __init__(self, slots: Slots, costs: Costs, root: Node, sparse_result: bool) -> None:
        """`root` is what the step computes."""
        self.expression, self.sparse_result = root, sparse_result
        self.slots, self.positions = slots, Positions(slots, self.column)
        self.costs, self.join_trees = costs, costs.join_trees
        self.root = Scope(Loop("", None, None, has_formulas=Fusion.FORMULA in costs.fused))
        self.swept: list[Read] = []  # a loop visits every coordinate of their sparse dimension
        self.walks: list[Walk] = []
        self.revisited: dict[program.TensorSlot, None] = {}  # arrays whose rows are read often
        self.n_operations = 0

    def count_operation(self) -> None:
        """Counts one more stream or column, and refuses a step that has grown too large."""
        self.n_operations += 1
        if self.n_operations > MAX_OPERATIONS:
            raise ExpressionError(
                f"a step of the plan would have more than {MAX_OPERATIONS:,} operations; compute "
                "a part of the expression first, or reduce over fewer indices at once"
            )

    def column(self, node: Node, scope: Scope) -> Column:
        """Gives a node's value in each lane, as `Lowering` builds it."""
        raise NotImplementedError

    def is_patched(self, read: Read, scope: Scope) -> bool:
        """Tells whether the scope's loop has every coordinate, and copies the read's fiber in."""
        is_dense = isinstance(without_gates(scope.loop.source), program.Universal)
        is_complete = read.indices.issubset(scope.bound)
        return is_dense and is_complete and self.costs.can_patch(read, scope.index)

    def gates(self, masks: Masks, scope: Scope) -> list[Column]:
        """Builds a column of bools for each mask that the scope can decide, and that may fail."""
        found = []
        for condition, wanted in decidable(masks, scope.bound):
            is_known = Mask(condition, wanted) in scope.masks
            if not (is_known or (wanted and self.is_certain(condition, scope))):
                gate = self.column(condition, scope)
                found.append(
                    gate if wanted else program.Apply(scope.loop, BOOL, np.logical_not, (gate,))
                )
        return found

    def absent_where_unused(self, positions: Column, fold: Fold, scope: Scope) -> Column:
        """Makes a column of positions absent in the lanes where the value of `fold` is not used."""
        for gate in self.gates(self.costs.uses.get(fold, ()), scope):
            zero = self.slots.constant(zero_of(POSITION))
            absent = program.Broadcast(scope.loop, POSITION, zero, present=False)
            positions = program.Choose(scope.loop, POSITION, gate, positions, absent)
        return positions

    def presence(self, node: Node, scope: Scope) -> Column | None:
        """Builds the bools that say where a node is present; None if it is so in every lane.

        Of a read, only the levels whose indices the scope binds are asked.
        """
        if isinstance(node, Read) and not self.is_patched(node, scope):
            n_levels = sum(needs.issubset(scope.bound) for needs in node.needs)
            place = self.positions.place(node, n_levels, scope)
            guards = [term for term, _ in place.terms if isinstance(term, Column)]
            if all(map(is_always_present, guards)):
                return None
            column = self.positions.column(Place(ZERO, tuple((t, ONE) for t in guards)), scope)
        elif self.is_certain(node, scope):
            return None
        else:
            column = self.column(node, scope)
        return program.IsPresent(scope.loop, BOOL, column)

    def is_certain(self, node: Node, scope: Scope) -> bool:
        """Tells whether the loops around give only lanes where a condition is true."""
        if not node.indices.issubset(scope.bound):
            return False
        if Mask(node, wanted=True) in scope.masks:
            return True
        match node:
            case Select() if is_mask_factor(node):
                return self.is_certain(node.children[0], scope)
            case Between():
                home = scope.where_bound(node.indices)
                return isinstance(home.known.get(node), program.Broadcast)
            case Has(children=(Read() as read,)):
                return self.presence(read, scope.where_bound(read.indices)) is None
            case Map(ufunc=np.logical_and) if node.dtype == BOOL:
                return all(self.is_certain(child, scope) for child in node.children)
        return False

    def drop_true_conditions(self, node: Node, scope: Scope) -> Node:
        """Takes off each outer `where` and each factor whose condition the loops have made true."""
        if isinstance(node, Select) and self.is_certain(node.children[0], scope):
            return self.drop_true_conditions(node.children[1], scope)
        if isinstance(node, Select) and Mask(node.children[0], wanted=False) in scope.masks:
            return self.drop_true_conditions(node.children[2], scope)
        if isinstance(node, Map) and can_drop_factor_of_one(node):
            for flag, other in (node.children, node.children[::-1]):
                while isinstance(flag, Cast) and not flag.imaginary:
                    flag = flag.children[0]
                if self.is_certain(flag, scope):
                    return self.drop_true_conditions(other, scope)
        return node

    def needs_presence(self, fold: Fold) -> bool:
        """Tells whether the step's result may depend on where a fold is absent."""
        is_written = fold in self.costs.parts_of(self.expression)  # and not made by a kernel
        return (
            not is_written or presence_need(self.expression, fold, self.sparse_result) > Need.NONE
        )

    def drop_all_true_conditions(self, node: Node, scope: Scope) -> Node:
        """Drops true conditions in the arguments too, as far down as they use the scope's index."""
        node = self.drop_true_conditions(node, scope)
        if scope.index not in node.indices or not isinstance(node, Map | Select | Cast):
            return node
        pairs = [(child, self.drop_all_true_conditions(child, scope)) for child in node.children]
        # A scalar argument has no say in a function's presence.
        return node.over(tuple(old if isinstance(new, Scalar) else new for old, new in pairs))


def choice_outside(node: Map, index: str) -> Select | None:
    """Turns `x * where(c, a, 0)` into `where(c, x * a, 0)`, if `c` is dense along the index.

    The absent 0 decides the product, so the two are equal. A formula can compute the second, in
    which no argument of the product is absent. Any other node gives None.
    """
    places = [n for n in node.deciders if isinstance(node.children[n], Select)]
    if node.ufunc not in (np.multiply, np.divide) or node.dtype.kind != "f" or len(places) != 1:
        return None
    (place,) = places
    condition, *branches = node.children[place].children
    if condition.fill is not None or index not in condition.indices:
        return None

    def product_with(branch: Node) -> Node:
        if isinstance(branch, Absent) and node.fill is not None:
            return absent(node.fill, node.dtype)
        children = (*node.children[:place], branch, *node.children[place + 1 :])
        deciders = tuple(n for n in node.deciders if children[n].fill is not None)
        return Map(node.dtype, node.fill if deciders else None, children, node.ufunc, deciders)

    return Select(node.dtype, node.fill, (condition, *map(product_with, branches)), 0)
