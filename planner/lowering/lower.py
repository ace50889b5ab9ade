"""Turns the nodes of an expression into loops, streams and columns, as `Costs` has chosen them."""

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
)
from coiterate.planner.algebra.factorise import workspace_indices, workspace_loops
from coiterate.planner.algebra.products import (
    can_drop_factor_of_one,
    factors_of,
    is_mask_factor,
    product_of,
)
from coiterate.planner.algebra.reductions import counted_flags
from coiterate.planner.errors import ExpressionError
from coiterate.planner.lattice import sources
from coiterate.planner.lattice.cases import first_cases
from coiterate.planner.lattice.loop_cost import Costs, Kernel
from coiterate.planner.lattice.masks import Mask, Masks, decidable
from coiterate.planner.lattice.sources import LaneSource, Nest, OuterIndices
from coiterate.planner.limits import MAX_OPERATIONS
from coiterate.planner.lowering import relations
from coiterate.planner.lowering.descriptions import swept_reads
from coiterate.planner.lowering.iterators import (
    converted,
    iterator,
    reach_of,
    sorted_fibers,
    sorting_dtype,
)
from coiterate.planner.lowering.positions import (
    NO_POSITION,
    POSITION,
    Place,
    Positions,
    Scope,
    Slots,
    position_key,
    row_major,
    values_key,
)
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import derived, zero_of
from coiterate.planner.program.inspection import (
    is_always_present,
    without_gates,
)
from coiterate.planner.program.loops import Column, Fusion, Loop
from coiterate.planner.program.sizes import ONE, ZERO, volume
from coiterate.planner.program.steps import Walk
from coiterate.planner.rewrites.presence import Need, presence_need


class ColumnKernel(Kernel):
    """A kernel that gives each lane of a loop a value, or a row of values."""

    def lower(self, lowering: "Lowering", scope: Scope) -> Column:
        """Builds the kernel's column in the loop of `scope`, with any loops inside it."""
        raise NotImplementedError


class Lowering:
    """Builds the parts of one step."""

    def __init__(self, slots: Slots, costs: Costs, root: Node, sparse_result: bool) -> None:
        """`root` is what the step computes."""
        self.expression, self.sparse_result = root, sparse_result
        self.slots, self.positions = slots, Positions(slots, self.column)
        self.costs, self.join_trees = costs, costs.join_trees
        self.root = Scope(Loop("", None, None))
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

    # Loops.

    def enter(self, nest: Nest, scope: Scope) -> list[Scope]:
        """Opens a nest's loops under `scope`. Gives that scope, and then the scope of each loop."""
        masks = self.costs.masks_of(nest.body)
        due, scopes = masks, [scope]
        if nest.fold and not isinstance(scope.loop.source, program.Subset):
            due += self.costs.uses.get(nest.fold, ())
        for index in nest.indices:
            source = self.join_trees.of_loop(nest, index, scope.bound)
            scope = self.open(nest.body, source, index, scope, due)
            scopes.append(scope)
            due = tuple(mask for mask in masks if index in mask.condition.indices)
        return scopes

    def open(
        self, node: Node, source: LaneSource, index: str, outer: Scope, masks: Masks = ()
    ) -> Scope:
        """Opens one loop, which computes `node`, under the parents where the masks hold.

        The new scope knows the positions and the values that the source's lanes carry.
        """
        stream = self.stream(source, index, outer, carries=True)
        holding = () if isinstance(source, sources.Drain) else decidable(masks, outer.bound)
        for gate in self.gates(holding, outer):
            stream = program.Gated(stream, gate)
        self.swept += (reads := swept_reads(node, index, source))
        swept = tuple(map(self.slots.label, reads))
        scope = outer.inner(
            index, stream, partial(first_cases, node, index, self.slots.label), swept
        )
        loop, known = scope.loop, scope.known
        scope.masks = (*outer.masks, *holding)
        match source := sources.ungated(source):
            case sources.Iterate(read=read, window=()):
                known[position_key(read, source.level)] = program.Position(loop, POSITION, 0)
                if isinstance(source, sources.Sorted):
                    totals = program.Payload(loop, sorting_dtype(read), 0)
                    known[values_key(read)] = converted(totals, read.dtype)
            case sources.Bounded():
                known.update(dict.fromkeys(source.carried, self.column(TRUE, scope)))
            case sources.Lookup():
                for side, walked in enumerate((source.inner, source.table)):
                    key = position_key(walked.read, walked.level)
                    known[key] = program.Position(loop, POSITION, side)
            case sources.Drain(fold=fold) if index == workspace_indices(fold, self.costs.ranks)[-1]:
                known[fold] = program.Payload(loop, fold.dtype, 0)
            case sources.Merge(node=Map() as node):
                sides = (program.Payload(loop, c.dtype, n) for n, c in enumerate(node.children))
                known[node] = program.Apply(loop, node.dtype, node.ufunc, tuple(sides))
            case sources.Merge():
                for side, walk in enumerate(_sides_with_positions(source)):
                    if walk:
                        found = program.MergedPosition(loop, POSITION, side, not source.union)
                        known[position_key(walk.read, walk.level)] = found
        return scope

    def stream(self, source: LaneSource, index: str, scope: Scope, carries: bool) -> program.Stream:
        """Builds a source's stream. Unless it `carries` values or positions, it has coordinates."""
        self.count_operation()
        extent = self.slots.extent(index)
        match source:
            case sources.Iterate():
                return self.walk(source, index, scope)
            case sources.Lookup(table=table):
                inner = self.stream(source.inner, index, scope, carries)
                fibers = self.positions.fibers(table.read, table.level, scope)
                return program.Lookup(inner, fibers)
            case sources.Bounded():
                return relations.interval(source.relations, index, scope, self.positions)
            case sources.Occupied(read=read):
                tensor = self.slots.tensor(read.source)
                return program.Occupied(self.slots.label(read), tensor, extent)
            case sources.Gate():
                inner = self.stream(source.inner, index, scope, carries)
                gate = self.presence(source.node, scope)
                return inner if gate is None else program.Gated(inner, gate)
            case sources.Drain(fold=fold):
                return self.drain(fold, index, scope, carries)
            case sources.Project(read=read):
                nest = Nest(read, (*source.through, index))
                return program.Drained(self.workspace(nest, (index,), scope, carries=False))
            case sources.Merge(node=Map(children=(a, b))) if carries:
                left, right = (
                    program.Values(self.column(child, self.open(child, side, index, scope)))
                    for child, side in ((a, source.left), (b, source.right))
                )
                assert a.fill is not None and b.fill is not None
                fills = self.slots.constant(a.fill), self.slots.constant(b.fill)
                return program.Join(left, right, source.union, extent, (a.dtype, b.dtype), fills)
            case sources.Merge():
                return self.merge_coordinates(source, index, scope, carries)
        return program.Universal(extent)

    def merge_coordinates(
        self, merge: sources.Merge, index: str, scope: Scope, carries: bool
    ) -> program.Join:
        """Joins two sources. If it `carries`, each that walks a level brings its positions."""
        sides = []
        for side in (merge.left, merge.right):  # a comprehension would add a frame at each depth
            sides.append(self.stream(side, index, scope, carries=False))
        walks = _sides_with_positions(merge) if carries else (None, None)
        for n, walk in enumerate(walks):
            if walk:
                loop = Loop(index, scope.loop, sides[n])
                sides[n] = program.Values(program.Position(loop, POSITION, 0))
        first, second = (POSITION if walk else None for walk in walks)
        fill, extent = self.slots.constant(NO_POSITION), self.slots.extent(index)
        return program.Join(
            sides[0], sides[1], merge.union, extent, dtypes=(first, second), fills=(fill, fill)
        )

    def walk(self, source: sources.Iterate, index: str, scope: Scope) -> program.Stream:
        """Builds the iterators over one level, and sorts what they give if the source says so."""
        read, slots = source.read, self.slots
        stream = iterator(source, index, scope, self.positions, self.costs.covers(read, index))
        self.walks.append(Walk(slots.label(read), reach_of(stream), slots.extent(index)))
        if isinstance(source, sources.Sorted):
            return sorted_fibers(stream, read, index, scope.loop, slots)
        if scope is self.root and isinstance(stream, program.Unsorted) and not read.source.tiling:
            return replace(stream, by_share=True)
        return stream

    # Workspaces and scatters.

    def drain(self, fold: Fold, index: str, scope: Scope, carries: bool) -> program.Stream:
        """Builds the stream of what a fold has scattered, along one index of its workspace."""
        ranks = self.costs.ranks
        keys = tuple(workspace_indices(fold, ranks))
        if index != keys[0]:
            return program.DrainedColumns()
        nest = Nest(fold.body, workspace_loops(fold, ranks), fold)
        workspace = self.workspace(nest, keys, scope, carries)
        if len(keys) == 1:
            return program.Drained(workspace)
        return program.DrainedRows(workspace, width=self.slots.extent(keys[1]))

    def workspace(
        self, nest: Nest, keys: OuterIndices, scope: Scope, carries: bool
    ) -> program.Workspace:
        """Collects the values of `keys` among a nest's lanes. If it `carries`, it folds terms."""
        scopes, fold = self.enter(nest, scope), nest.fold if carries else None
        place, last = row_major(keys), scopes[-1]
        column = None if keys == nest.indices[-1:] else self.positions.column(place, last)
        return program.Workspace(
            loops=tuple(inner.loop for inner in scopes[1:]),
            owners=scopes[-2].expanded(program.LaneNumber(scope.loop, POSITION)),
            extent=self.slots.size(volume(keys)),
            folding=self.folding(fold) if fold else None,
            term=self.scattered_term(fold, last) if fold else None,
            keys=column,
        )

    def scattered_term(self, fold: Fold, scope: Scope, counts: bool = False) -> program.Term:
        """Builds what a scatter folds in, with the factors of the loop above as its scale.

        With `counts`, a sum of bools takes them as they are, and the scatter skips the false ones.
        """
        values = self.drop_true_conditions(fold.body, scope)
        if scope.parent and values not in scope.known:
            same = self.drop_all_true_conditions(values, scope)
            if scope.index not in same.indices:
                return program.Term(scope.expanded(self.column(same, scope.parent)))
            if counts and (flags := counted_flags(fold.like(fold.bound, values))):
                return program.Term(self.column(flags, scope))
            may_scale = Fusion.SCALED_SCATTER in self.costs.fused
            if may_scale and (split := _split_scale(values, fold, scope)):
                scale = self.column(split[1], scope.parent)
                return program.Term(self.column(split[0], scope), scale)
        return program.Term(self.column(values, scope))

    def folding(self, fold: Fold) -> program.Folding:
        """Describes how a fold combines two values."""
        identity = self.slots.constant(fold.identity)
        return program.Folding(fold.ufunc, fold.dtype, identity, fold.has_identity)

    # Conditions.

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

    # Columns.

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
                if kernel.fusion is None and self.has_masked_twin(node):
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

    def is_patched(self, read: Read, scope: Scope) -> bool:
        """Tells whether the scope's loop has every coordinate, and copies the read's fiber in."""
        is_dense = isinstance(without_gates(scope.loop.source), program.Universal)
        is_complete = read.indices.issubset(scope.bound)
        return is_dense and is_complete and self.costs.can_patch(read, scope.index)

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

    def has_masked_twin(self, fold: Fold) -> bool:
        """Tells whether another fold has the same masks.

        Each then gates its own loop, and those become one. A subset of lanes around each fold
        would keep them apart.
        """
        uses = self.costs.uses
        others = [part for part in uses if isinstance(part, Fold) and part is not fold]
        return any(p.indices == fold.indices and uses[p] == uses.get(fold) for p in others)

    def where_used(self, node: Node, build: Callable[[Scope], Column], scope: Scope) -> Column:
        """Builds a costly node in a loop of only those lanes that its masks let through."""
        if not (gates := self.gates(self.costs.uses.get(node, ()), scope)):
            return build(scope)
        gate = reduce(lambda a, b: program.Apply(scope.loop, BOOL, np.logical_and, (a, b)), gates)
        subset = Scope(Loop("", scope.loop, program.Subset(gate)), scope, scope.bound)
        unused = node.identity if isinstance(node, Fold) else node.fill or zero_of(node.dtype)
        return program.Spread(scope.loop, node.dtype, build(subset), self.slots.constant(unused))


def _sides_with_positions(merge: sources.Merge) -> list[sources.Iterate | None]:
    """Gives each side of a merge if it is a walk with one position for each lane, else None."""
    return [
        side
        if isinstance(side, sources.Iterate)
        and not side.window
        and side.read.source.ordered
        and side.read.source.unique[side.level]
        else None
        for side in (merge.left, merge.right)
    ]


def _split_scale(term: Node, fold: Fold, scope: Scope) -> tuple[Node, Node] | None:
    """Splits a sum's term into the factors that use the scope's index, and those that do not."""
    if fold.ufunc is not np.add or term.dtype.char in "?gG":
        return None
    factors = factors_of(term)
    inner = [factor for factor in factors if scope.index in factor.indices]
    outer = [factor for factor in factors if factor not in inner]
    if not (inner and outer):
        return None
    # Regrouping the factors of a product that a merge carries would mean searching for them.
    values = product_of(inner)
    match without_gates(scope.loop.source):
        case program.Join(union=False, left=program.Values(column=side)):
            if not isinstance(side, program.Position) and values not in scope.known:
                return None
    return values, product_of(outer)
