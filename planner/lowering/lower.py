"""Turns scheduled nodes into loops, streams and columns."""

from collections.abc import Mapping, Sequence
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
from coiterate.planner.algebra.factorise import late_indices
from coiterate.planner.algebra.products import is_plain_product
from coiterate.planner.errors import ExpressionError
from coiterate.planner.fusion.fused_forms import is_present
from coiterate.planner.lattice import join_tree
from coiterate.planner.lattice.cases import first_cases
from coiterate.planner.lattice.join_tree import LaneSource
from coiterate.planner.lattice.masks import Masks, masks_of_presence
from coiterate.planner.limits import MAX_OPERATIONS
from coiterate.planner.lowering import disorder, relations
from coiterate.planner.lowering.coverage import reach_of
from coiterate.planner.lowering.descriptions import swept_reads
from coiterate.planner.lowering.iterators import iterator
from coiterate.planner.lowering.positions import (
    NO_POSITION,
    POSITION,
    Place,
    Positions,
    Scope,
    Slots,
    position_key,
    values_key,
)
from coiterate.planner.lowering.rows import RowLowering
from coiterate.planner.lowering.scatters import ScatterLowering
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import derived, zero_of
from coiterate.planner.program.loops import Column, Loop
from coiterate.planner.program.sizes import ONE, ZERO, extent_of, volume, written
from coiterate.planner.program.steps import Walk
from coiterate.planner.schedule.loop_cost import Costs


class Lowering:
    def __init__(
        self, slots: Slots, costs: Costs, given: frozenset[str], uses: Mapping[Node, Masks]
    ) -> None:
        self.slots, self.positions, self.given = slots, Positions(slots, self.column), given
        self.join_trees, self.ranks, self.forms = costs.join_trees, costs.ranks, costs.forms
        self.root = Scope(Loop("", None, None))
        self.rows, self.uses = RowLowering(self), uses if self.forms.masks_loops else {}
        self.scatters = ScatterLowering(self)
        self.swept: list[
            Read
        ] = []  # those of whose sparse dimension a loop visits every coordinate
        self.walks: list[Walk] = []
        self.n_operations = 0
        self.keeps_tables = False  # whether it has a merge, a lookup or a workspace
        self.divisible = True  # whether tasks can share out the first loop without repeating work
        self.tiles_first_loop = False  # whether BLAS multiplies that loop's lanes a tile at a time

    def count_operation(self, weight: int = 1) -> None:
        self.n_operations += weight
        if self.n_operations > MAX_OPERATIONS:
            raise ExpressionError(
                f"a step of the plan would have more than {MAX_OPERATIONS:,} operations; compute "
                "a part of the expression first, or reduce over fewer indices at once"
            )

    def enter(
        self, node: Node, indices: Sequence[str], scope: Scope, fold: Fold | None = None
    ) -> list[Scope]:
        """Gives `scope`, then a loop for each index that visits at least where `node` is present.

        `fold`, if given, combines all the lanes that have the same coordinates.
        """
        scopes, masks = [scope], masks_of_presence(node) if self.forms.masks_loops else ()
        for index in indices:
            lanes = self.join_trees.of(node, index, scope.bound)
            if disorder.needs_no_order(lanes, node, fold) or disorder.is_updated(lanes, node):
                lanes = disorder.as_stored(lanes)
            if scope is not scopes[0]:
                due = tuple(mask for mask in masks if scope.index in mask.condition.indices)
            elif fold and not isinstance(scope.loop.source, program.Subset):
                due = (*masks, *self.uses.get(fold, ()))
            else:
                due = masks
            scope = self.open(node, lanes, index, scope, due)
            scopes.append(scope)
        return scopes

    def enter_whole(self, node: Node, index: str, scope: Scope) -> Scope:
        """Opens a loop over every coordinate of `index`."""
        return self.open(node, self.join_trees.everything(index), index, scope)

    def gates(self, masks: Masks, scope: Scope) -> list[Column]:
        """Gives a column of bools for each of the masks that the scope can tell."""
        found = []
        for condition, wanted in dict.fromkeys(masks):
            if not condition.indices.issubset(scope.bound):
                continue
            if not (wanted and self.is_certain(condition, scope)):
                gate = self.column(condition, scope)
                found.append(
                    gate if wanted else program.Apply(scope.loop, BOOL, np.logical_not, (gate,))
                )
        return found

    def masked(self, positions: Column, fold: Node, scope: Scope) -> Column:
        """Makes a column of positions absent where the value of `fold` is not used."""
        for gate in self.gates(self.uses.get(fold, ()), scope):
            none = program.Broadcast(
                scope.loop, POSITION, self.slots.constant(zero_of(POSITION)), False
            )
            positions = program.Choose(scope.loop, POSITION, gate, positions, none)
        return positions

    def open(
        self, node: Node, driver: LaneSource, index: str, outer: Scope, masks: Masks = ()
    ) -> Scope:
        """Opens the loop that `driver` runs for `node`, under the parents where the masks hold."""
        stream = self.stream(driver, index, outer, True)
        for gate in () if isinstance(driver, join_tree.Drain) else self.gates(masks, outer):
            stream = program.Gated(stream, gate)
        self.swept += (reads := swept_reads(node, index, driver))
        swept = tuple(map(self.slots.label, reads))
        scope = outer.inner(
            index, stream, partial(first_cases, node, index, self.slots.label), swept
        )
        while isinstance(driver, join_tree.Gate):
            driver = driver.inner
        loop, known = scope.loop, scope.known
        match driver:
            case join_tree.Iterate(window=()):
                known[position_key(driver.read, driver.level)] = program.Position(loop, POSITION, 0)
                if disorder.sorts(driver):
                    values = program.Payload(loop, driver.read.dtype, 0)
                    known[values_key(driver.read)] = values
            case join_tree.Bounded():
                known.update(dict.fromkeys(driver.carried, self.column(TRUE, scope)))
            case join_tree.Lookup():
                for side, walked in enumerate((driver.inner, driver.table)):
                    key = position_key(walked.read, walked.level)
                    known[key] = program.Position(loop, POSITION, side)
            case join_tree.Drain(fold=fold) if index == late_indices(fold, self.ranks)[-1]:
                known[fold] = program.Payload(loop, fold.dtype, 0)
            case join_tree.Merge(node=Map() as node):
                sides = (program.Payload(loop, c.dtype, n) for n, c in enumerate(node.children))
                known[node] = program.Apply(loop, node.dtype, node.ufunc, tuple(sides))
            case join_tree.Merge():
                for side, walk in enumerate(_positioned(driver)):
                    if walk:
                        found = program.MergedPosition(loop, POSITION, side, not driver.union)
                        known[position_key(walk.read, walk.level)] = found
        return scope

    def stream(self, driver: LaneSource, index: str, scope: Scope, loaded: bool) -> program.Stream:
        """Unless `loaded`, only its coordinates are wanted."""
        self.count_operation()
        extent = self.slots.size(extent_of(index))
        self.keeps_tables |= isinstance(driver, join_tree.Merge | join_tree.Lookup)
        match driver:
            case join_tree.Iterate():
                return self.walk(driver, index, scope)
            case join_tree.Lookup(table=table):
                inner = self.stream(driver.inner, index, scope, loaded)
                fibers = self.positions.fibers(table.read, table.level, scope)
                return program.Lookup(inner, fibers, self.forms.takes_whole_fibers(inner))
            case join_tree.Bounded():
                return relations.interval(driver.relations, index, scope, self.positions)
            case join_tree.Occupied(read=read):
                tensor = self.slots.tensor(read.source)
                return program.Occupied(self.slots.label(read), tensor, extent)
            case join_tree.Gate():
                inner = self.stream(driver.inner, index, scope, loaded)
                gate = self.presence(driver.node, scope)
                return inner if gate is None else program.Gated(inner, gate)
            case join_tree.Drain(fold=fold):
                return self.scatters.drained(fold, index, scope, loaded)
            case join_tree.Project(read=read):
                loops = (*driver.through, index)
                return program.Drained(self.scatters.workspace(read, loops, (index,), scope, None))
            case join_tree.Merge(node=Map(children=(a, b))) if loaded:
                left, right = (
                    program.Values(self.column(child, self.open(child, side, index, scope)))
                    for child, side in ((a, driver.left), (b, driver.right))
                )
                assert a.fill is not None and b.fill is not None
                fills = self.slots.constant(a.fill), self.slots.constant(b.fill)
                return program.Join(left, right, driver.union, extent, (a.dtype, b.dtype), fills)
            case join_tree.Merge():
                return self.merged(driver, index, scope, loaded)
        return program.Universal(extent)

    def merged(
        self, merge: join_tree.Merge, index: str, scope: Scope, loaded: bool
    ) -> program.Join:
        """Joins two sources. If `loaded`, each that walks a level brings its positions along."""
        sides = []
        for side in (merge.left, merge.right):  # a comprehension would add a frame at each depth
            sides.append(self.stream(side, index, scope, False))
        walks = _positioned(merge) if loaded else (None, None)
        for n, walk in enumerate(walks):
            if walk:
                loop = Loop(index, scope.loop, sides[n])
                sides[n] = program.Values(program.Position(loop, POSITION, 0))
        first, second = (POSITION if walk else None for walk in walks)
        nowhere, extent = self.slots.constant(NO_POSITION), self.slots.size(extent_of(index))
        carried = (first, second), (nowhere, nowhere)
        return program.Join(sides[0], sides[1], merge.union, extent, *carried)

    def walk(self, lanes: join_tree.Iterate, index: str, scope: Scope) -> program.Stream:
        """Builds the iterators over one level, and sorts what they give if need be."""
        read, stream = lanes.read, iterator(lanes, index, scope, self.positions, self.given)
        extent = self.slots.size(extent_of(index))
        self.walks.append(Walk(self.slots.label(read), reach=reach_of(stream), extent=extent))
        layer = stream
        while isinstance(layer, program.Sliced | program.Padded):
            self.count_operation(2)  # it has buffers for its parents' bounds and for its own lanes
            layer = layer.inner
        if read.source.ordered:
            return stream
        disorder.check_walk(lanes, index, scope.bound, self.given)
        if scope is self.root:
            is_plain = not (disorder.sorts(lanes) or read.source.tiling)
            if is_plain and isinstance(stream, program.Unsorted):
                return replace(stream, by_share=True)
            self.divisible = False  # each task would scan it all
        if disorder.sorts(lanes):
            return disorder.in_order(stream, read, index, scope.loop, self.slots)
        return stream

    def presence(self, node: Node, scope: Scope) -> Column | None:
        """Of as much of the node as the scope binds; None if the scope's iterators vouch for it."""
        if isinstance(node, Read) and not self.patches(node, scope):
            known = sum(needs.issubset(scope.bound) for needs in node.needs)
            place = self.positions.place(node, known, scope)
            guards = [term for term, _ in place.terms if isinstance(term, Column)]
            if all(map(is_present, guards)):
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
        match node:
            case Between():
                home = scope.where_bound(node.indices)
                return isinstance(home.known.get(node), program.Broadcast)
            case Has(children=(Read() as read,)):
                return self.presence(read, scope.where_bound(read.indices)) is None
            case Map(ufunc=np.logical_and | np.bitwise_and) if node.dtype == BOOL:
                return all(self.is_certain(child, scope) for child in node.children)
        return False

    def settled(self, node: Node, scope: Scope) -> Node:
        """Takes off each `where` and each factor whose condition the loops have made true."""
        if isinstance(node, Select) and self.is_certain(node.children[0], scope):
            return self.settled(node.children[1], scope)
        if isinstance(node, Map) and is_plain_product(node):
            for flag, other in (node.children, node.children[::-1]):
                while isinstance(flag, Cast) and not flag.imaginary:
                    flag = flag.children[0]
                if self.is_certain(flag, scope):
                    return self.settled(other, scope)
        return node

    def patches(self, read: Read, scope: Scope) -> bool:
        """Says whether the scope's loop spreads a read's last level over all its coordinates."""
        source = scope.loop.source
        while isinstance(source, program.Gated):
            source = source.inner
        complete = isinstance(source, program.Universal) and read.indices.issubset(scope.bound)
        return complete and self.forms.patches(read, scope.index)

    def column(self, node: Node, scope: Scope) -> Column:
        if node not in scope.known:
            home = scope if isinstance(node, Scalar | Absent) else scope.where_bound(node.indices)
            scope.known[node] = (
                self.computed(node, scope)
                if home is scope
                else scope.expanded(self.column(node, home))
            )
        return scope.known[node]

    def computed(self, node: Node, scope: Scope) -> Column:
        self.count_operation()
        loop, dtype, slots = scope.loop, node.dtype, self.slots
        fill = slots.optional(node.fill)
        match node:
            case Scalar():
                return program.Broadcast(loop, dtype, slots.constant(node.value), True)
            case Absent() if fill is not None:
                return program.Broadcast(loop, dtype, fill, False)
            case Coordinate():
                return self.positions.column(Place(ZERO, ((node.index, ONE),)), scope)
            case Read() if values_key(node) in scope.known:
                return scope.known[values_key(node)]
            case Read(source=source) if fill is not None and self.patches(node, scope):
                assert scope.parent is not None
                fibers = self.positions.fibers(node, len(source.layout) - 1, scope.parent)
                return program.Patched(loop, dtype, fibers, fill)
            case Read(source=source):
                place = self.positions.place(node, len(source.layout), scope)
                position = self.positions.column(place, scope)
                return program.Load(
                    loop, dtype, slots.label(node), slots.tensor(source), position, fill
                )
            case Fold():
                return self.fold(node, scope)
            case Between():
                return relations.tested(node, scope, self.positions)
            case Select() | Map() if (chosen := self.settled(node, scope)) is not node:
                return self.column(chosen, scope)
            case Has(children=(child,)):
                always = program.Broadcast(loop, dtype, slots.constant(TRUE.value), True)
                return self.presence(child, scope) or always
        for child in node.children:  # a generator would add a frame at each depth
            self.column(child, scope)
        first, *others = columns = tuple(scope.known[child] for child in node.children)
        match node:
            case Map() if node.deciders:
                return program.Apply(loop, dtype, node.ufunc, columns, node.deciders, (), fill)
            case Map():
                varying = [n for n, c in enumerate(node.children) if not isinstance(c, Scalar)]
                counted = () if fill is None else tuple(varying)
                return program.Apply(loop, dtype, node.ufunc, columns, (), counted)
            case Cast():
                return program.Convert(loop, dtype, first, node.imaginary)
            case Select():
                return program.Choose(loop, dtype, first, *others)
            case Present():
                return program.Everywhere(loop, dtype, first)
            case Pruned() if fill is not None and node.fill is not None:
                other = slots.constant(derived(np.logical_not, node.fill))
                kept = program.Broadcast(loop, dtype, other, True)
                dropped = program.Broadcast(loop, dtype, fill, False)
                if node.fill != FALSE:
                    usual = program.Broadcast(loop, dtype, fill, True)
                    first = program.Apply(loop, dtype, np.logical_xor, (first, usual))
                return program.Choose(loop, dtype, first, kept, dropped)
            case Complete(fold=fold):
                count, rest = others
                total = slots.size(volume(fold.bound))
                traits = node.idempotent, node.annihilates
                return program.FoldGaps(
                    loop, dtype, self.folding(fold), first, count, rest, total, *traits, fill
                )
        raise AssertionError(node)

    def folding(self, fold: Fold) -> program.Folding:
        identity = self.slots.constant(fold.identity)
        return program.Folding(fold.ufunc, fold.dtype, identity, fold.has_identity)

    def fold(self, fold: Fold, scope: Scope) -> Column:
        if not late_indices(fold, self.ranks):
            return self.where_used(fold, scope)
        index, outer = scope.index, scope.parent
        assert outer is not None
        if self.forms.row_panel(fold, index):
            rows, width = self.rows.of(fold, index, outer), self.slots.size(extent_of(index))
            return program.RowElement(scope.loop, fold.dtype, rows, width)
        workspace = self.scatters.workspace(fold.body, (*fold.bound, index), (index,), outer, fold)
        return program.WorkspaceProbe(scope.loop, fold.dtype, workspace)

    def where_used(self, fold: Fold, scope: Scope) -> Column:
        """Reduces a fold in a loop of only those lanes that its masks let through."""
        if not (gates := self.gates(self.uses.get(fold, ()), scope)):
            return self.reduce(fold, scope)
        gate = reduce(lambda a, b: program.Apply(scope.loop, BOOL, np.logical_and, (a, b)), gates)
        subset = Scope(Loop("", scope.loop, program.Subset(gate)), scope, scope.bound, {})
        identity = self.slots.constant(fold.identity)
        return program.Spread(scope.loop, fold.dtype, self.reduce(fold, subset), identity)

    def reduce(self, fold: Fold, scope: Scope) -> Column:
        product = self.forms.dense_dot(fold)
        whole = written(fold.bound[-1]) not in self.given
        tiled, counted = (
            (self.forms.tile_dot(fold), self.forms.fiber_length(fold)) if whole else (None, None)
        )
        loops = fold.bound[:-1] if product or tiled or counted else fold.bound
        scopes = self.enter(fold.body, loops, scope, fold)
        last, dot, decisive = scopes[-1], None, self.forms.stops_at(fold)
        if product:
            term = self.rows.term(product, fold.bound[-1], last)
            column: Column = program.RowDot(last.loop, fold.dtype, term)
        elif tiled:
            column = self.tile_dot(*tiled, fold.bound[-1], last)
        elif counted:
            fibers = self.positions.fibers(counted, counted.source.n_carrying - 1, last)
            column = program.FiberLength(last.loop, fold.dtype, fibers)
        else:
            column = self.column(self.forms.counted_flags(fold) or fold.body, last)
            pair = self.forms.gather_dot if decisive is None else self.forms.stopping_pair
            dot = pair(fold, column)
        for outer in reversed(scopes[:-1]):
            fields = outer.loop, fold.dtype, self.folding(fold), column, dot
            if decisive is None:
                column = program.Reduce(*fields, outer is not scope and self.forms.pools(fold))
            else:
                in_place = dot is not None and self.forms.pairs_in_place(dot)
                column = program.StoppingReduce(*fields, decisive=decisive, in_place=in_place)
            dot = None
        return column

    def tile_dot(self, rows: Read, vector: Read, index: str, scope: Scope) -> Column:
        slots, positions = self.slots, self.positions
        place = positions.place(vector, len(vector.source.layout), scope)
        start, step = positions.column(place.without(index), scope), slots.size(place.step(index))
        dense = slots.label(vector), slots.tensor(vector.source), start, step
        return program.TileDot(scope.loop, rows.dtype, positions.tiled_fibers(rows, scope), *dense)


def _positioned(merge: join_tree.Merge) -> list[join_tree.Iterate | None]:
    """Gives each side that is a walk with one position for each lane."""
    return [
        side
        if isinstance(side, join_tree.Iterate)
        and not side.window
        and side.read.source.ordered
        and side.read.source.unique[side.level]
        else None
        for side in (merge.left, merge.right)
    ]
