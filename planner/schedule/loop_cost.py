"""Rough nanoseconds that an expression takes in one loop order."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from coiterate.planner.algebra.expressions import Absent, Cast, Fold, Has, Node, Read, Select, parts
from coiterate.planner.algebra.factorise import Ranks, late_indices, workspace_loops
from coiterate.planner.fusion.fused_forms import FusedForms, Fusion
from coiterate.planner.fusion.row_products import (
    RowProduct,
    is_stored_row,
)
from coiterate.planner.lattice.cost_constants import (
    BAND_ITEM,
    CACHED_SLOTS,
    GATHER,
    GATHERED_CAST,
    LEAST_PACKED_LANES,
    LEAST_ROW,
    OPERATION,
    PACKED_ITEMS,
    ROW,
    ROW_ITEM,
    SEARCH,
    SEGMENT,
    STRIDED,
    TILE_CALL,
    TILE_ITEM,
    TILE_LANES,
    TURNED_TILE_ITEM,
    UNCACHED,
    UNTHREADED,
    WORKSPACE,
)
from coiterate.planner.lattice.join_tree import (
    AllCoordinates,
    JoinTrees,
    LaneSource,
    OuterIndices,
)


class Estimate(NamedTuple):
    """For one parent of a nest of loops."""

    cost: float
    lanes: float  # of the innermost loop


class Costs:
    def __init__(
        self, ranks: Ranks, extents: Mapping[str, float], fused: frozenset[Fusion]
    ) -> None:
        self.ranks, self.forms, self.fused = ranks, FusedForms(fused, ranks, extents), bool(fused)
        self.join_trees = JoinTrees(ranks, extents, self.forms, self.workspace)
        self.parts: dict[Node, list[Node]] = {}
        self.nests: dict[tuple[Node, OuterIndices, OuterIndices], Estimate] = {}
        self.n_visits = 0

    def nest(self, node: Node, indices: OuterIndices, bound: OuterIndices = ()) -> Estimate:
        """Loops over `indices`, with all of the node that they complete."""
        key = node, indices, bound
        if key not in self.nests:
            cost, lanes = 0.0, 1.0
            for index in indices:
                driver = self.join_trees.of(node, index, bound)
                cost += lanes * (SEGMENT + driver.work) * (1 if bound else self.serial(driver))
                lanes, bound = lanes * driver.fanout, (*bound, index)
                if bound[1:] and not isinstance(driver, AllCoordinates):
                    self.join_trees.over_entries.add(bound)
                cost += lanes * self.completed(node, bound, driver)
            self.nests[key] = Estimate(cost, lanes)
        return self.nests[key]

    @staticmethod
    def serial(driver: LaneSource) -> float:
        return UNTHREADED if any(isinstance(node, Fold) for node in driver.carried) else 1

    def parts_of(self, root: Node) -> list[Node]:
        if root not in self.parts:
            self.parts[root] = parts(root)
        self.n_visits += len(self.parts[root])
        return self.parts[root]

    def outside_loops(self, root: Node) -> float:
        folds = [n for n in self.parts_of(root) if isinstance(n, Fold) and not n.indices]
        return UNTHREADED * sum(self.dot(fold, ()) for fold in folds)

    def completed(self, root: Node, bound: OuterIndices, driver: LaneSource) -> float:
        """For one lane: the parts of `root` whose last index is the innermost."""
        index, known, cost = bound[-1], frozenset(bound), 0.0
        for node in self.parts_of(root):
            if index not in node.indices or node in driver.carried:
                continue
            if isinstance(node, Read):
                cost += self.probe(node, index, known, isinstance(driver, AllCoordinates))
            elif not node.indices <= known:
                continue
            elif isinstance(node, Cast) and not isinstance(driver, AllCoordinates):
                cost += GATHERED_CAST if node.fill is None else OPERATION
            elif not isinstance(node, Fold):
                cost += OPERATION
            elif not late_indices(node, self.ranks):
                cost += self.dot(node, bound)
            else:
                filling = self.filling(node, index, bound[:-1]) * (1 if bound[1:] else UNTHREADED)
                cost += GATHER + filling / max(driver.fanout, 1e-9)
        return cost

    def probe(self, read: Read, index: str, known: frozenset[str], counting: bool) -> float:
        if counting and read.indices <= known and self.forms.patches(read, index):
            return OPERATION
        layout = read.source.layout
        cost = SEARCH * sum(
            not level.dense and index in needs and needs <= known
            for level, needs in zip(layout, read.needs, strict=True)
        )
        if not read.indices <= known:
            return cost
        if (
            index not in read.by_level[-1].indices
            and read.source.hints.shape[layout[-1].dimension] > 1
        ):
            return cost + STRIDED
        return cost + (OPERATION if counting else GATHER)

    def dot(self, fold: Fold, bound: OuterIndices) -> float:
        if self.forms.fiber_length(fold):
            cost, lanes = self.nest(fold.body, fold.bound[:-1], bound)
            return cost + OPERATION * lanes
        if tiled := self.forms.tile_dot(fold):
            each = OPERATION if fold.bound[-1] in tiled[1].by_level[-1].indices else GATHER
            cost, lanes = self.nest(fold.body, fold.bound[:-1], bound)
            row = self.join_trees.of(fold.body, fold.bound[-1], (*bound, *fold.bound[:-1]))
            return cost + lanes * (SEGMENT + each * row.fanout)
        if not (product := self.forms.dense_dot(fold)):
            cost, lanes = self.nest(fold.body, fold.bound, bound)
            return cost + OPERATION * lanes
        cost, lanes = self.nest(fold.body, fold.bound[:-1], bound)
        return cost + lanes * self.row(product, fold.bound[-1], (*bound, *fold.bound[:-1]))

    def filling(self, fold: Fold, index: str, bound: OuterIndices) -> float:
        if product := self.forms.row_panel(fold, index):
            if self.forms.matrix_rows(fold, index):
                return self.factor(fold, index, bound)
            if self.forms.tile_panel(fold, index):
                return self.tile_panel(fold, index, bound)
            loops = product.loops(fold.bound)
            cost, lanes = self.nest(fold.body, loops, bound)
            clearing = ROW_ITEM * self.join_trees.extent(index)
            return cost + clearing + lanes * self.row(product, index, (*bound, *loops))
        return self.workspace(fold, bound)[0]

    def tile_panel(self, fold: Fold, index: str, bound: OuterIndices) -> float:
        """Prices one row of tiles times a matrix."""
        n_entries = self.join_trees.of(fold.body, fold.bound[0], bound).fanout
        factors = self.forms.tile_panel(fold, index)
        each = BAND_ITEM if factors and index in factors[1].by_level[-1].indices else GATHER
        return SEGMENT + n_entries * (OPERATION + each * self.join_trees.extent(index))

    def workspace(self, fold: Fold, bound: OuterIndices) -> tuple[float, float]:
        cost, lanes = self.nest(fold.body, workspace_loops(fold, self.ranks), bound)
        late = late_indices(fold, self.ranks)
        n_slots = min(lanes, math.prod(map(self.join_trees.extent, late)))
        each = WORKSPACE + UNCACHED * (len(late) > 1 and n_slots > CACHED_SLOTS)
        return cost + each * lanes, lanes

    def scattered(self, fold: Fold, indices: OuterIndices, last: str) -> Estimate | None:
        """Prices a sum that adds whole rows or tiles to a dense result, contiguous in `last`."""
        if outer := self.forms.outer_products(fold):
            loops, (down, across) = indices[:-2], indices[-2:]
            height, width = self.join_trees.extent(down), self.join_trees.extent(across)
            n_lanes = min(self.forms.lanes_a_result(fold), TILE_LANES)
            item = ROW_ITEM if last in (down, across) else STRIDED
            item += STRIDED * (height * width > CACHED_SLOTS)
            for row, index in (outer.first, down), (outer.second, across):
                n_lanes = min(n_lanes, self.most_packed(row, index))
            each = ROW + ROW_ITEM * (height + width) + TILE_ITEM * height * width
            each += (TILE_CALL + item * height * width) / n_lanes
            each += self.factor(outer.first, down, loops) + self.factor(outer.second, across, loops)
        elif self.forms.tile_panel(fold, last) and self.forms.stores_rows(fold, indices):
            loops, each = indices[:-2], self.tile_panel(fold, last, indices[:-2])
        elif product := self.forms.scattered_rows(fold, indices, last):
            loops = product.loops(indices[:-1])
            each = self.row(product, last, loops)
        else:
            return None
        cost, lanes = self.nest(fold.body, loops)
        return Estimate(cost + lanes * each, lanes)

    def row(self, product: RowProduct, index: str, bound: OuterIndices) -> float:
        """Prices one lane's product of rows."""
        factors = sum(self.share_of_factor(row, product, index, bound) for row in product.rows)
        return ROW + ROW_ITEM * max(self.join_trees.extent(index), LEAST_ROW) + factors

    def share_of_factor(
        self, row: Node, product: RowProduct, index: str, bound: OuterIndices
    ) -> float:
        """Prices a factor for one lane, which shares it with the others of loops that repeat it."""
        depth = max((n + 1 for n, k in enumerate(bound) if k in row.indices), default=len(bound))
        others = [factor for factor in (product.scale, *product.rows) if factor is not None]
        n_sharing = math.prod(
            min(self.join_trees.of(factor, bound[n], bound[:n]).fanout for factor in others)
            for n in range(depth, len(bound))
        )
        return self.factor(row, index, bound[:depth]) / max(n_sharing, 1e-9)

    def most_packed(self, row: Node, index: str) -> float:
        """Gives how many lanes a block has room for, if their rows must be put side by side."""
        if not isinstance(row, Read) or index in row.by_level[-1].indices:
            return math.inf
        return max(PACKED_ITEMS / max(self.join_trees.extent(index), 1), LEAST_PACKED_LANES)

    def factor(self, row: Node, index: str, bound: OuterIndices) -> float:
        """Prices putting a node's values along `index` side by side, for one lane."""
        width = self.join_trees.extent(index)
        while isinstance(row, Select) and isinstance(row.children[0], Has) and row.default == 2:
            if not isinstance(row.children[2], Absent):
                break
            row = row.children[1]  # the loops around give only the lanes where it is chosen
        if isinstance(row, Read) and is_stored_row(row, index):
            return 0 if index in row.by_level[-1].indices else STRIDED * width
        if isinstance(row, Fold) and (product := self.forms.matrix_rows(row, index)):
            depth, matrix = self.join_trees.extent(product.depth), product.matrix
            n_lanes = min(self.forms.lanes_a_matrix(row, matrix.indices, index), TILE_LANES)
            n_lanes = min(n_lanes, self.most_packed(product.row, product.depth))
            along = matrix.by_level[-1].indices
            turned = TURNED_TILE_ITEM if product.depth in along else STRIDED
            cost = ROW + ROW_ITEM * (depth + width)
            cost += (TILE_ITEM if index in along else turned) * depth * width
            cost += (TILE_CALL + ROW_ITEM * depth * width) / n_lanes
            return cost + self.factor(product.row, product.depth, bound)
        if isinstance(row, Fold) and self.forms.row_panel(row, index):
            return self.filling(row, index, bound)
        return width * self.completed(row, (*bound, index), self.join_trees.everything(index))
