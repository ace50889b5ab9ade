"""Estimates the nanoseconds that an expression takes in one loop order.

`Costs` also makes, and remembers, the choices that the estimate depends on: each loop's source of
lanes and each kernel. Lowering asks the same object, so it builds exactly what was priced.
"""

import math
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

from coiterate.planner.algebra.expressions import Cast, Fold, Map, Node, Read, parts
from coiterate.planner.algebra.factorise import Ranks, workspace_indices, workspace_loops
from coiterate.planner.language.syntax import Indirect
from coiterate.planner.lattice.cost_constants import (
    CACHED_SLOTS,
    GATHER,
    GATHERED_CAST,
    OPERATION,
    ROW_ITEM,
    SEARCH,
    SEGMENT,
    SHORT_INDEX,
    STRIDED,
    UNCACHED,
    UNMASKED,
    UNTHREADED,
    WORKSPACE,
    function_cost,
)
from coiterate.planner.lattice.coverage import Coverage
from coiterate.planner.lattice.fanouts import Leader
from coiterate.planner.lattice.join_tree import JoinTrees
from coiterate.planner.lattice.masks import (
    NO_MASKS,
    Marks,
    Masks,
    decidable,
    fillable_folds,
    is_sparse,
    masks_of_presence,
    masks_of_use,
    may_mask,
)
from coiterate.planner.lattice.sources import (
    AllCoordinates,
    Drain,
    LaneSource,
    Nest,
    OuterIndices,
    has_one_lane,
    includes,
    ungated,
    walks_level,
)
from coiterate.planner.program.loops import Fusion


class Estimate(NamedTuple):
    """What a nest of loops takes, for one lane of the loop around it."""

    cost: float
    lanes: float  # of the innermost loop


class Kernel:
    """One way to run a node along an index, as far as the cost model needs to know it.

    `lowering/lower.py` adds the method that builds it, and `fusion/` has the kernels themselves.
    """

    fusion: ClassVar[Fusion | None] = None  # its switch; the fallback of a table has none

    @classmethod
    def match(cls, node: Node, index: str, costs: "Costs") -> Self | None:
        """Gives the kernel for this node, or None if the node does not have its shape."""
        raise NotImplementedError

    def cost(self, costs: "Costs", bound: OuterIndices) -> float:
        """Estimates the nanoseconds for one lane of the loops over `bound`."""
        raise NotImplementedError


class KernelTables(NamedTuple):
    """The kernels to try, in order. The last of each table matches anything."""

    dots: Sequence[type[Kernel]]  # for a fold with one value for each lane
    rows: Sequence[type[Kernel]]  # for all of a node's values along a dense index


class Costs:
    """The choices and estimates under one loop order."""

    def __init__(
        self,
        ranks: Ranks,
        extents: Mapping[str, float],
        fused: frozenset[Fusion],
        overhead: float,
        coverage: Coverage,
        tables: KernelTables,
        uses: Mapping[Node, Masks] = NO_MASKS,
        fillable: frozenset[Fold] = frozenset(),
    ) -> None:
        """`uses` has, for each costly part, the masks that hold wherever the step needs it.

        The `fillable` folds may take their absent terms as identities.
        """
        self.ranks, self.extents, self.fused, self.tables = ranks, extents, fused, tables
        self.coverage, self.covers, self.uses = coverage, coverage.covers, uses
        self.fillable = fillable
        # References back to it are weak, so that a search's memos are freed before its plan runs.
        self.variants = weakref.WeakValueDictionary[Hashable, Costs]()
        self.variants[frozenset(uses.items()), fillable] = self
        self.masked: list[Costs] = []  # keeps alive those that `for_step` adds to `variants`
        workspace = partial(Costs.workspace, weakref.proxy(self))
        self.join_trees = JoinTrees(ranks, extents, Fusion.LOOKUP in fused, workspace)
        self.extent, self.overhead = self.join_trees.extent, overhead
        self.has_short_index = any(self.extent(index) <= SHORT_INDEX for index in ranks)
        self.kernels: dict[tuple[Node, str], Kernel] = {}
        self.masks: dict[Node, Masks] = {}
        self.estimates: dict[tuple[Nest, OuterIndices, tuple[Leader, ...]], Estimate] = {}
        self.n_visits = 0  # of nodes, which is how the search measures its own effort

    def for_step(self, root: Node, sparse_result: bool) -> "Costs":
        """Gives the costs under the same order, with what a step lets its folds skip or fill."""
        has_choices = may_mask(self.parts_of(root))
        fillable = fillable_folds(root, sparse_result) if has_choices else frozenset()
        has_masks = has_choices and Fusion.MASKED_LOOP in self.fused
        uses = masks_of_use(root, sparse_result) if has_masks else NO_MASKS
        if uses and self.has_short_index:
            uses = self.masks_safe_from_unrolling(uses, root)
        if (key := (frozenset(uses.items()), fillable)) not in self.variants:
            costs = Costs(
                self.ranks,
                self.extents,
                self.fused,
                self.overhead,
                self.coverage,
                self.tables,
                uses,
                fillable,
            )
            self.variants[key], costs.variants = costs, self.variants
            self.masked.append(costs)
        return self.variants[key]

    def masks_safe_from_unrolling(
        self, uses: Mapping[Node, Masks], root: Node
    ) -> dict[Node, Masks]:
        """Keeps only the masks of a part that also hold for each part that may unroll into it.

        Unrolling `d` turns `sin(V[i,d])` into `sin(V[i,0])`, which the step may have elsewhere
        under a mask. Equal nodes are computed once, so that mask must not skip it.
        """
        safe = dict(uses)
        for part in self.parts_of(root):
            for node in uses:
                if (
                    type(node) is type(part)
                    and getattr(node, "ufunc", None) is getattr(part, "ufunc", None)
                    and node.indices < part.indices
                    and all(self.extent(k) <= SHORT_INDEX for k in part.indices - node.indices)
                ):
                    safe[node] = tuple(mask for mask in safe[node] if mask in uses.get(part, ()))
        return {node: masks for node, masks in safe.items() if masks}

    # Choices.

    def masks_of(self, body: Node) -> Masks:
        """Gives the masks that gate the loops over a body: those that hold where it is present."""
        if body not in self.masks:
            has_masks = Fusion.MASKED_LOOP in self.fused and body.fill is not None
            self.masks[body] = masks_of_presence(body) if has_masks else ()
        return self.masks[body]

    def dot_kernel(self, fold: Fold) -> Kernel:
        """Chooses the kernel of a fold whose free indices are all bound outside its loops."""
        return self.first_match(self.tables.dots, fold, fold.bound[-1])

    def row_kernel(self, node: Node, index: str) -> Kernel:
        """Chooses the kernel that puts a node's values along a dense index side by side."""
        return self.first_match(self.tables.rows, node, index)

    def panel_kernel(self, node: Node, index: str) -> Kernel | None:
        """Gives the kernel that folds whole rows along `index`, where that spares a workspace."""
        if not (isinstance(node, Fold) and workspace_indices(node, self.ranks) == [index]):
            return None
        kernel = self.row_kernel(node, index)
        return kernel if kernel.fusion else None

    def first_match(self, table: Sequence[type[Kernel]], node: Node, index: str) -> Kernel:
        """Gives the first kernel of a table that is switched on and matches."""
        if (node, index) not in self.kernels:
            enabled = (kind for kind in table if kind.fusion is None or kind.fusion in self.fused)
            matches = (kind.match(node, index, self) for kind in enabled)
            self.kernels[node, index] = next(filter(None, matches))
        return self.kernels[node, index]

    def can_patch(self, read: Read, index: str) -> bool:
        """Tells whether a loop over every coordinate can copy a read's fiber in, with no search.

        The tensor must be sorted and untiled. Its last level must be sparse, unique and no view,
        with `index` as its bare subscript and in no other.
        """
        tensor = read.source
        return (
            Fusion.PATCHED_LOAD in self.fused
            and 0 < tensor.n_carrying == len(tensor.layout)
            and tensor.unique[-1]
            and tensor.ordered
            and tensor.tiling is None
            and read.by_level[-1].bare == index
            and not any(index in subscript.indices for subscript in read.by_level[:-1])
            and not any(tensor.views[tensor.layout[-1].dimension].kind)
        )

    # Estimates.

    def of_nest(self, nest: Nest, bound: OuterIndices = ()) -> Estimate:
        """Prices a nest's loops, and every part of its body whose last index one of them binds."""
        key = nest, bound, self.join_trees.leaders[bound]
        if key not in self.estimates:
            cost, lanes, undecided = 0.0, 1.0, self.masks_of(nest.body)
            # The loops around have applied those masks that they could decide.
            applied = decidable(undecided, bound[:-1]) if bound else ()
            undecided = tuple(mask for mask in undecided if mask not in applied)
            for index in nest.indices:
                source = self.join_trees.of_loop(nest, index, bound)
                if decided := undecided and decidable(undecided, bound):
                    undecided = tuple(mask for mask in undecided if mask not in decided)
                    cost += lanes * OPERATION
                    is_counted = isinstance(source, Drain)  # its fold is masked
                    if not (is_counted or all(isinstance(m.condition, Marks) for m in decided)):
                        lanes *= UNMASKED
                # Threads cannot share the filling of a workspace that lies outside all loops.
                is_serial = not bound and any(isinstance(node, Fold) for node in source.carried)
                starting = 0 if has_one_lane(source) else SEGMENT
                cost += lanes * (starting + source.work) * (UNTHREADED if is_serial else 1)
                lanes, bound = lanes * source.fanout, (*bound, index)
                cost += lanes * self.of_lane(nest.body, bound, source)
            self.estimates[key] = Estimate(cost, lanes)
        else:  # the caller may go on to price something inside these loops
            for depth, index in enumerate(nest.indices):
                self.join_trees.of_loop(nest, index, bound + nest.indices[:depth])
        return self.estimates[key]

    def of_scalar_folds(self, root: Node) -> float:
        """Prices the folds under `root` that have no free index, and so lie outside all loops."""
        folds = [part for part in self.parts_of(root) if isinstance(part, Fold)]
        return UNTHREADED * sum(self.dot_kernel(f).cost(self, ()) for f in folds if not f.indices)

    def of_lane(self, root: Node, bound: OuterIndices, source: LaneSource) -> float:
        """Prices one lane of the last loop of `bound`: the parts of `root` that wait for its index.

        A part is computed in the loop that binds its last index. It is therefore charged again
        for each lane of the loops around, whether or not it uses their indices.
        """
        index, known, cost = bound[-1], frozenset(bound), 0.0
        is_dense, dots = isinstance(source, AllCoordinates), list[Fold]()
        for node in self.parts_of(root):
            if index not in node.indices or node in source.carried:
                continue
            if isinstance(node, Read):
                cost += self.of_read(node, index, known, source)
            elif not node.indices <= known:
                continue
            elif isinstance(node, Cast) and not is_dense:
                cost += GATHERED_CAST if node.fill is None else OPERATION
            elif isinstance(node, Map):
                share = self.share_used(node, root, bound, source) if node in self.uses else 1
                cost += share * function_cost(node.ufunc, node.children[0].dtype)
            elif not isinstance(node, Fold):
                cost += OPERATION
            elif not workspace_indices(node, self.ranks):
                share = self.share_used(node, root, bound, source) if self.uses else 1
                cost += share * self.of_dot(node, dots, bound)
                dots.append(node)
            else:  # its row or workspace is filled once, for all the lanes of this loop
                filling = self.of_filling(node, index, bound[:-1])
                filling *= self.share_filled(node, bound[:-1], self.masks_of(root))
                cost += GATHER + filling * (1 if bound[1:] else UNTHREADED) / max(
                    source.fanout, 1e-9
                )
        return cost

    def of_dot(self, fold: Fold, siblings: Sequence[Fold], bound: OuterIndices) -> float:
        """Prices a fold for one lane. If it shares a sibling's loop, only its own parts count."""
        kernel, (index, *others) = self.dot_kernel(fold), fold.bound
        may_share = Fusion.SHARED_LOOP in self.fused and not (others or kernel.fusion)
        for sibling in siblings if may_share else ():
            if sibling.bound != fold.bound or self.dot_kernel(sibling).fusion:
                continue
            theirs = self.join_trees.of(sibling.body, index, bound)
            own = self.join_trees.of_loop(Nest(fold.body, fold.bound, fold), index, bound)
            if includes(own, theirs) and includes(theirs, own):
                source = replace(own, carried=tuple(self.parts_of(sibling.body)))
                each = OPERATION + self.of_lane(fold.body, (*bound, index), source)
                return SEGMENT + own.fanout * each
        return kernel.cost(self, bound)

    def share_used(self, part: Node, root: Node, bound: OuterIndices, source: LaneSource) -> float:
        """Estimates the share of the last loop's lanes in which a part's masks let it run."""
        (*around, index), share = bound, 1.0
        for mask in decidable(self.uses.get(part, ()), bound):
            condition = mask.condition
            if index not in condition.indices and mask in self.masks_of(root):
                continue  # the loop has no lanes where it fails
            if is_sparse(mask):
                allowed = self.join_trees.of(condition, index, tuple(around)).fanout
                share = min(share, allowed / max(source.fanout, 1e-9))
            else:
                share = min(share, UNMASKED)
        return share

    def share_filled(self, fold: Fold, bound: OuterIndices, gated: Masks = ()) -> float:
        """Estimates the share of the lanes of `bound` for which a fold's masks let it fill a row.

        The `gated` masks have been counted already.
        """
        masks = decidable(self.uses.get(fold, ()), bound)
        return 1 if all(is_sparse(mask) or mask in gated for mask in masks) else UNMASKED

    def of_read(self, read: Read, index: str, known: frozenset[str], source: LaneSource) -> float:
        """Prices the searches and the load that a read needs once `index` joins the `known` ones.

        `source` gives the lanes of the loop over `index`.
        """
        is_complete, is_dense = read.indices <= known, isinstance(source, AllCoordinates)
        if is_dense and is_complete and self.can_patch(read, index):
            return OPERATION
        layout = read.source.layout
        cost = SEARCH * sum(
            not (layout[n].dense or walks_level(ungated(source), read, n))
            for n, needs in enumerate(read.needs)
            if index in needs and needs <= known
        )
        if not is_complete:
            return cost
        row_length = read.source.hints.shape[layout[-1].dimension]
        if index not in read.by_level[-1].indices and row_length > 1:
            # The columns of an unrolled index come one after another, and share cache lines.
            is_unrolled = row_length <= SHORT_INDEX and not read.by_level[-1].indices
            return cost + (GATHER if is_unrolled else STRIDED)
        is_gathered = isinstance(read.by_level[-1], Indirect) or not is_dense
        return cost + (GATHER if is_gathered else OPERATION)

    def of_filling(self, fold: Fold, index: str, bound: OuterIndices) -> float:
        """Prices a fold's whole row along `index`, made by a panel or else in a workspace."""
        if panel := self.panel_kernel(fold, index):
            return ROW_ITEM * self.extent(index) + panel.cost(self, bound)  # its buffer is cleared
        return self.of_workspace(fold, bound).cost

    def of_workspace(self, fold: Fold, bound: OuterIndices) -> Estimate:
        """Prices the scatter of a fold's terms into a workspace, and counts those terms."""
        cost, lanes = self.of_nest(Nest(fold.body, workspace_loops(fold, self.ranks), fold), bound)
        late = workspace_indices(fold, self.ranks)
        n_slots = min(lanes, math.prod(map(self.extent, late)))
        each = WORKSPACE + UNCACHED * (len(late) > 1 and n_slots > CACHED_SLOTS)
        each += function_cost(fold.ufunc, fold.dtype) - OPERATION
        return Estimate(cost + each * lanes, lanes)

    def workspace(self, fold: Fold, index: str, bound: OuterIndices) -> Estimate | None:
        """Prices the workspace that a loop over `index` would drain; None if a panel spares it."""
        if self.panel_kernel(fold, index):
            return None
        cost, n_terms = self.of_workspace(fold, bound)
        return Estimate(self.share_filled(fold, bound) * cost, n_terms)

    def parts_of(self, root: Node) -> list[Node]:
        """Gives `parts(root)`, and counts them as visited."""
        self.n_visits += 1 + len(root.descendants)
        return parts(root)
