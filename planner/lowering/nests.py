"""Opens the loops that `Costs` has chosen, with their streams and workspaces."""

from dataclasses import replace
from functools import partial

import numpy as np

from coiterate.planner.algebra.elementwise import TRUE
from coiterate.planner.algebra.expressions import (
    Fold,
    Map,
    Node,
)
from coiterate.planner.algebra.factorise import workspace_indices, workspace_loops
from coiterate.planner.algebra.products import (
    factors_of,
    product_of,
)
from coiterate.planner.algebra.reductions import counted_flags
from coiterate.planner.lattice import sources
from coiterate.planner.lattice.cases import first_cases
from coiterate.planner.lattice.masks import Masks, decidable
from coiterate.planner.lattice.sources import LaneSource, Nest, OuterIndices
from coiterate.planner.lowering import relations
from coiterate.planner.lowering.conditions import ConditionLowering
from coiterate.planner.lowering.descriptions import swept_reads
from coiterate.planner.lowering.entries import is_present_at_entries, walked_entries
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
    Scope,
    position_key,
    row_major,
    values_key,
)
from coiterate.planner.program import loops as program
from coiterate.planner.program.inspection import (
    without_gates,
)
from coiterate.planner.program.loops import Fusion, Loop
from coiterate.planner.program.sizes import volume
from coiterate.planner.program.steps import Walk


class NestLowering(ConditionLowering):
    """Builds a step's loops."""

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
                walked = walked_entries(source.inner)
                if walked and is_present_at_entries(source.node, walked, self.costs.coverage):
                    return inner  # the gate would close only on fibers that are empty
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
