"""Lowers folds whose free indices lie inside their loops: workspaces, and the terms scattered."""

from typing import Protocol

from coiterate.planner.algebra.expressions import Cast, Fold, Map, Node, Scalar, Select
from coiterate.planner.algebra.factorise import Ranks, late_indices, workspace_loops
from coiterate.planner.lattice.join_tree import OuterIndices
from coiterate.planner.lowering.positions import POSITION, Scope, row_major
from coiterate.planner.lowering.rows import LoopLowering
from coiterate.planner.program import loops as program
from coiterate.planner.program.sizes import extent_of, volume


class FoldLowering(LoopLowering, Protocol):
    """What scatters need of the lowering of loops and columns, which in turn uses scatters."""

    ranks: Ranks
    root: Scope
    keeps_tables: bool

    def folding(self, fold: Fold) -> program.Folding: ...


class ScatterLowering:
    def __init__(self, loops: FoldLowering) -> None:
        self.loops, self.slots, self.forms = loops, loops.slots, loops.forms

    def drained(self, fold: Fold, index: str, scope: Scope, loaded: bool) -> program.Stream:
        """Gives the stream of what a fold has scattered along one of its late indices."""
        late, loops = (
            tuple(late_indices(fold, self.loops.ranks)),
            workspace_loops(fold, self.loops.ranks),
        )
        if index != late[0]:
            return program.DrainedColumns()
        workspace = self.workspace(fold.body, loops, late, scope, fold if loaded else None)
        if len(late) == 1:
            return program.Drained(workspace)
        return program.DrainedRows(workspace, self.slots.size(extent_of(late[1])))

    def workspace(
        self, body: Node, loops: OuterIndices, keyed: OuterIndices, scope: Scope, fold: Fold | None
    ) -> program.Workspace:
        """Folds the lanes of `loops` by `keyed`, or with no fold only collects those."""
        self.loops.divisible = self.loops.divisible and scope is not self.loops.root
        self.loops.keeps_tables = True
        scopes = self.loops.enter(body, loops, scope, fold)
        place, last = row_major(keyed), scopes[-1]
        keys = None if keyed == loops[-1:] else self.loops.positions.column(place, last)
        shifts = self.forms.shifts_keys(keys, place.step(last.index))
        return program.Workspace(
            tuple(inner.loop for inner in scopes[1:]),
            scopes[-2].expanded(program.LaneNumber(scope.loop, POSITION)),
            self.slots.size(volume(keyed)),
            None if fold is None else self.loops.folding(fold),
            None if fold is None else self.term(fold, last, keys is None or shifts),
            keys,
            shifts,
        )

    def term(self, fold: Fold, scope: Scope, by_coordinate: bool) -> program.Term:
        """Lowers what a scatter folds in. `by_coordinate` says that no column holds its keys."""
        values, scale = self.loops.settled(fold.body, scope), None
        if scope.parent and values not in scope.known:
            same = self.settled_throughout(values, scope)
            if scope.index not in same.indices and self.forms.repeats_terms:
                return program.Term(None, self.loops.column(same, scope.parent), by_coordinate)
            if split := self.forms.scaled_term(values, fold.ufunc, scope.index):
                values, scale = split[0], self.loops.column(split[1], scope.parent)
        column = self.loops.column(values, scope)
        return program.Term(column, scale, by_coordinate and self.forms.reads_in_place(column))

    def settled_throughout(self, node: Node, scope: Scope) -> Node:
        """Settles a node, and its functions' arguments as far as they follow the scope's index."""
        node = self.loops.settled(node, scope)
        if scope.index not in node.indices or not isinstance(node, Map | Select | Cast):
            return node
        pairs = [(child, self.settled_throughout(child, scope)) for child in node.children]
        # A scalar argument has no say in a function's presence.
        return node.over(tuple(old if isinstance(new, Scalar) else new for old, new in pairs))
