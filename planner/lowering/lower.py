"""Turns the nodes of an expression into columns, by the kernels that `Costs` has chosen."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from coiterate.planner.algebra.elementwise import BOOL, FALSE, TRUE
from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Cast,
    Complete,
    Coordinate,
    Fold,
    Has,
    Map,
    Node,
    Present,
    Pruned,
    Read,
    Scalar,
    Select,
    parts,
)
from coiterate.planner.algebra.factorise import workspace_indices
from coiterate.planner.lattice.loop_cost import Kernel
from coiterate.planner.lattice.sources import Nest
from coiterate.planner.lowering import relations
from coiterate.planner.lowering.conditions import choice_outside
from coiterate.planner.lowering.entries import reads_that_pass
from coiterate.planner.lowering.nests import NestLowering
from coiterate.planner.lowering.positions import (
    Place,
    Scope,
    values_key,
)
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import derived, zero_of
from coiterate.planner.program.loops import Column
from coiterate.planner.program.sizes import ONE, ZERO, volume


class ColumnKernel(Kernel):
    """A kernel that gives each lane of a loop a value, or a row of values."""

    def lower(self, lowering: "Lowering", scope: Scope) -> Column:
        """Builds the kernel's column in the loop of `scope`, with any loops inside it."""
        raise NotImplementedError


class Lowering(NestLowering):
    """Builds the parts of one step."""

    def column(self, node: Node, scope: Scope) -> Column:
        """Gives a node's value in each lane. The outermost loop that can computes it, once."""
        if node not in scope.known:
            home = scope if isinstance(node, Scalar | Absent) else scope.where_bound(node.indices)
            scope.known[node] = (
                self.new_column(node, scope)
                if home is scope
                else scope.expanded(self.column(node, home))
            )
        return scope.known[node]

    def rows(self, node: Node, index: str, scope: Scope) -> Column:
        """Gives, for each lane, the address of the node's values along a dense index."""
        node = self.drop_true_conditions(node, scope)
        if (node, index) not in scope.known:
            scope.known[node, index] = self.run_kernel(self.costs.row_kernel(node, index), scope)
        return scope.known[node, index]

    def run_kernel(self, kernel: Kernel, scope: Scope) -> Column:
        """Builds the column of a kernel that the cost model has matched."""
        assert isinstance(kernel, ColumnKernel)
        return kernel.lower(self, scope)

    def new_column(self, node: Node, scope: Scope) -> Column:
        """Builds the column that computes a node in the scope's own loop."""
        self.count_operation()
        loop, dtype, slots = scope.loop, node.dtype, self.slots
        fill = slots.optional(node.fill)
        match node:
            case Scalar():
                return program.Broadcast(loop, dtype, slots.constant(node.value), present=True)
            case Absent() if fill is not None:
                return program.Broadcast(loop, dtype, fill, present=False)
            case Coordinate():
                return self.positions.column(Place(ZERO, ((node.index, ONE),)), scope)
            case Read() if values_key(node) in scope.known:
                return scope.known[values_key(node)]
            case Read(source=tensor) if fill is not None and self.is_patched(node, scope):
                assert scope.parent is not None
                fibers = self.positions.fibers(node, len(tensor.layout) - 1, scope.parent)
                return program.Patched(loop, dtype, fibers, fill)
            case Read(source=tensor):
                place = self.positions.place(node, len(tensor.layout), scope)
                position = self.positions.column(place, scope)
                return program.Load(
                    loop, dtype, slots.label(node), slots.tensor(tensor), position, fill
                )
            case Fold() if workspace_indices(node, self.costs.ranks):
                return self.item_of_row(node, scope)
            case Fold():
                kernel = self.costs.dot_kernel(node)
                if kernel.fusion is None and self.may_share_gated_loop(node):
                    return self.run_kernel(kernel, scope)
                return self.where_used(node, partial(self.run_kernel, kernel), scope)
            case Between():
                return relations.lane_test(node, scope, self.positions)
            case Select() | Map() if (rest := self.drop_true_conditions(node, scope)) is not node:
                return self.column(rest, scope)
            case Has(children=(child,)):
                always = program.Broadcast(loop, dtype, slots.constant(TRUE.value), present=True)
                return self.presence(child, scope) or always
            case Map() if self.costs.uses.get(node):
                return self.where_used(node, partial(self.of_children, node), scope)
            case Map() if choice := choice_outside(node, scope.index):
                return self.column(choice, scope)
        for child in node.children:  # built from here, they take fewer frames at each depth
            self.column(child, scope)
        return self.of_children(node, scope)

    def of_children(self, node: Node, scope: Scope) -> Column:
        """Builds the column that computes a node from its children's columns, lane by lane."""
        loop, dtype, slots = scope.loop, node.dtype, self.slots
        fill = slots.optional(node.fill)
        first, *others = columns = tuple(map(partial(self.column, scope=scope), node.children))
        match node:
            case Map() if node.deciders:
                return program.Apply(loop, dtype, node.ufunc, columns, node.deciders, fill=fill)
            case Map():
                varying = [n for n, c in enumerate(node.children) if not isinstance(c, Scalar)]
                counted = () if fill is None else tuple(varying)
                return program.Apply(loop, dtype, node.ufunc, columns, counted=counted)
            case Cast():
                return program.Convert(loop, dtype, first, node.imaginary)
            case Select():
                return program.Choose(loop, dtype, first, *others)
            case Present():
                return program.Everywhere(loop, dtype, first)
            case Pruned() if fill is not None and node.fill is not None:
                other = slots.constant(derived(np.logical_not, node.fill))
                kept = program.Broadcast(loop, dtype, other, present=True)
                dropped = program.Broadcast(loop, dtype, fill, present=False)
                if node.fill != FALSE:
                    usual = program.Broadcast(loop, dtype, fill, present=True)
                    first = program.Apply(loop, dtype, np.logical_xor, (first, usual))
                return program.Choose(loop, dtype, first, kept, dropped)
            case Complete(fold=fold):
                return program.FoldGaps(
                    loop,
                    dtype,
                    total=slots.size(volume(fold.bound)),
                    folding=self.folding(fold),
                    partial=first,
                    count=others[0],
                    background=others[1],
                    idempotent=node.idempotent,
                    annihilates=node.annihilates,
                    fill=fill,
                )
        raise AssertionError(node)

    def item_of_row(self, fold: Fold, scope: Scope) -> Column:
        """Reads a fold from the panel or the workspace that holds it along the scope's index."""
        index, outer = scope.index, scope.parent
        assert outer is not None
        if self.costs.panel_kernel(fold, index):
            return program.RowElement(
                loop=scope.loop,
                dtype=fold.dtype,
                rows=self.rows(fold, index, outer),
                width=self.slots.extent(index),
                fill=self.slots.constant(fold.identity),
            )
        nest = Nest(fold.body, (*fold.bound, index), fold)
        workspace = self.workspace(nest, (index,), outer, carries=True)
        return program.WorkspaceProbe(scope.loop, fold.dtype, workspace)

    def may_share_gated_loop(self, fold: Fold) -> bool:
        """Tells whether a fold has the masks of another, or of a sink that walks the same fibers.

        Each then gates its own loop, and those become one. A subset of lanes around the fold
        would keep them apart.
        """
        costs, root = self.costs, self.expression
        if not (masks := costs.uses.get(fold)):
            return False
        others = [part for part in costs.uses if isinstance(part, Fold) and part is not fold]
        if any(other.indices == fold.indices and costs.uses[other] == masks for other in others):
            return True
        return set(masks).issubset(costs.masks_of(root)) and any(
            reads_that_pass(fold, part, costs.coverage)
            for part in parts(root)
            if isinstance(part, Read) and part.source.n_carrying
            if fold.indices < part.indices <= root.indices
        )

    def where_used(self, node: Node, build: Callable[[Scope], Column], scope: Scope) -> Column:
        """Builds a costly node in a loop of only those lanes that its masks let through."""
        if not (gates := self.gates(self.costs.uses.get(node, ()), scope)):
            return build(scope)
        gate = reduce(lambda a, b: program.Apply(scope.loop, BOOL, np.logical_and, (a, b)), gates)
        subset = replace(scope.inner("", program.Subset(gate)), bound=scope.bound)
        unused = node.identity if isinstance(node, Fold) else node.fill or zero_of(node.dtype)
        return program.Spread(scope.loop, node.dtype, build(subset), self.slots.constant(unused))
