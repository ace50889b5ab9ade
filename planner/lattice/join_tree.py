"""Prices a loop's lattice, and picks which of its parts are to produce the lanes.

A lane source gives at least the lanes where a node is present. Whatever is not part of it is
probed. Its `fanout` is in lanes and its `work` in rough nanoseconds, both for one parent.
"""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple, TypeAlias

from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Fold,
    Has,
    Map,
    Node,
    Pruned,
    Read,
)
from coiterate.planner.algebra.factorise import Ranks, late_indices
from coiterate.planner.formats.levels import LevelType
from coiterate.planner.language.syntax import Indirect, Subscript
from coiterate.planner.lattice.cost_constants import (
    DRAIN,
    EMPTY_WINDOW,
    FEW_FIBERS,
    INTERVAL_RATIO,
    LANE,
    LOOKUP,
    LOOKUP_RATIO,
    MAX_TABLE,
    MERGE,
    OPERATION,
    OVERLAP,
    PROBE_RATIO,
    RARE,
    SEARCH,
    SEGMENT,
    SELDOM,
    SORTED_LANE,
    TILED_LANE,
    WINDOW,
)
from coiterate.planner.lattice.duplicates import may_walk_as_stored
from coiterate.planner.lattice.intervals import can_bound, count_allowed, implied_relations
from coiterate.planner.lattice.lattice import Everything, Intersection, Lattice, Stored, lattice_of
from coiterate.planner.program.sizes import written
from coiterate.planner.records import record

OuterIndices: TypeAlias = tuple[str, ...]
"""The indices of the loops around a place, outermost first."""


class Nest(NamedTuple):
    """Loops, one inside another, whose lanes are at least those where `body` is present."""

    body: Node
    indices: OuterIndices
    fold: Fold | None = None  # if it combines the lanes, so that their order may not matter


@record
class LaneSource:
    fanout: float
    work: float
    carried: tuple[Node, ...]  # the reads and folds that need no probe


@record
class AllCoordinates(LaneSource):
    pass


@record
class Iterate(LaneSource):
    read: Read
    level: int
    window: tuple[str, ...]  # the subscript's indices whose loops come later


@record
class Sorted(Iterate):
    """A walk of an unsorted level that sorts each fiber, and adds its duplicates."""


@record
class Bounded(LaneSource):
    """The interval of coordinates that comparisons of indices allow."""

    relations: tuple[Between, ...]


@record
class Occupied(LaneSource):
    read: Read


@record
class Project(LaneSource):
    """The coordinates of a level under all the fibers in a window of the levels above."""

    read: Read
    through: tuple[str, ...]


@record
class Drain(LaneSource):
    fold: Fold


@record
class Gate(LaneSource):
    node: Node  # of the loops outside
    inner: LaneSource


@record
class Merge(LaneSource):
    left: LaneSource
    right: LaneSource
    union: bool
    node: Map | None  # set if the lanes carry the values of its two arguments


@record
class Lookup(LaneSource):
    inner: Iterate
    table: Iterate


class JoinTrees:
    def __init__(
        self,
        ranks: Ranks,
        extents: Mapping[str, float],
        may_look_up: bool,
        workspace: Callable[[Fold, str, OuterIndices], tuple[float, float] | None],
    ) -> None:
        """`workspace` gives the cost of filling a fold's workspace, and the number of its terms.

        It gives None if the fold makes whole dense rows instead.
        """
        self.ranks, self.extents = ranks, extents
        self.may_look_up, self.workspace = may_look_up, workspace
        self.found: dict[tuple[Node, str, OuterIndices], LaneSource] = {}
        # The inner loops that stored entries drive, each named with the loops around it.
        self.over_entries: set[OuterIndices] = set()

    def extent(self, index: str) -> float:
        return self.extents[written(index)]

    def everything(self, index: str) -> LaneSource:
        return AllCoordinates(self.extent(index), LANE * self.extent(index), ())

    def of_loop(self, nest: Nest, index: str, bound: OuterIndices) -> LaneSource:
        """Gives the source of one of a nest's loops, with no sort if the nest needs no order."""
        source = self.of(nest.body, index, bound)
        walk = ungated(source)
        if isinstance(walk, Sorted) and may_walk_as_stored(
            walk.read, walk.level, nest.body, nest.fold
        ):
            return self.without_sort(source)
        return source

    def without_sort(self, source: LaneSource) -> LaneSource:
        """Gives a sorted walk, under any gates, as one that takes the entries as they lie."""
        if isinstance(source, Gate):
            return self.gated(source.node, self.without_sort(source.inner))
        return Iterate(**vars(source) | {"work": source.work - SORTED_LANE * source.fanout})

    def of(self, node: Node, index: str, bound: OuterIndices) -> LaneSource:
        """Gives the cheapest source of at least the lanes where a node is present."""
        if (key := (node, index, bound)) in self.found:
            return self.found[key]
        if node.fill is None:
            lanes = self.everything(index)
        elif isinstance(node, Absent):
            lanes = Gate(0, 0, (), node, self.everything(index))
        elif node.indices.issubset(bound):
            lanes = self.gated(node, self.everything(index))
        elif isinstance(node, Fold) and index in late_indices(node, self.ranks):
            lanes = self.of_workspace(node, index, bound)
        else:
            owner = node if isinstance(node, Map) and _is_paired(node, index, bound) else None
            lanes = self.priced(lattice := lattice_of(node), index, bound, owner)
            # Comparisons that are far apart in a product still narrow one another.
            if node.has_relation and len(relations := implied_relations(lattice)) > 1:
                lanes = self.meet(self.bounded(relations, index, bound), lanes, index, bound, None)
        self.found[key] = lanes
        return lanes

    def bounded(self, relations: list[Between], index: str, bound: OuterIndices) -> LaneSource:
        usable = tuple(relation for relation in relations if can_bound(relation, index, bound))
        exact = tuple(relation for relation in usable if relation.indices <= {*bound, index})
        fanout = count_allowed(usable, index, bound, self.extent)
        if not exact and fanout >= self.extent(index):
            return self.everything(index)
        return Bounded(fanout, OPERATION * len(usable) + LANE * fanout, exact, usable)

    def priced(
        self, lattice: Lattice, index: str, bound: OuterIndices, owner: Map | None
    ) -> LaneSource:
        """Joins a lattice's parts two at a time. A merge then carries `owner`'s arguments."""
        if isinstance(lattice, Everything):
            return self.everything(index)
        if isinstance(lattice, Stored):
            if isinstance(lattice.access, Between):
                return self.bounded([lattice.access], index, bound)
            return self.of_read(lattice.access, index, bound)
        sources = []
        for part in lattice.parts:  # a comprehension would add a frame at each depth
            if isinstance(part, Node):
                sources.append(self.of(part, index, bound))
            elif not isinstance(part, Everything):
                sources.append(self.priced(part, index, bound, None))
        if isinstance(lattice, Intersection):
            return reduce(lambda a, b: self.meet(a, b, index, bound, owner), sources)
        return reduce(lambda a, b: self.join(a, b, index, owner), sources)

    def of_workspace(self, fold: Fold, index: str, bound: OuterIndices) -> LaneSource:
        is_first = index == late_indices(fold, self.ranks)[0]
        if (filling := self.workspace(fold, index, bound if is_first else bound[:-1])) is None:
            return self.everything(index)
        work, n_terms = filling
        if not is_first:  # the loop above has filled it, and gives its rows
            work, n_terms = 0, n_terms / max(self.of(fold, bound[-1], bound[:-1]).fanout, 1e-9)
        fanout = min(n_terms, self.extent(index))
        return Drain(fanout, work + DRAIN * fanout, (fold,), fold)

    def gated(self, node: Node, inner: LaneSource) -> LaneSource:
        # Rewrites guard their slow ways with a test of values, which most parents pass.
        share = RARE if isinstance(node, Has) and isinstance(node.children[0], Pruned) else 1
        return Gate(share * inner.fanout, share * inner.work, inner.carried, node, inner)

    def of_read(self, read: Read, index: str, bound: OuterIndices) -> LaneSource:
        source, known = read.source, 0
        while known < source.n_carrying and read.needs[known].issubset(bound):
            known += 1
        if not bound and _is_mostly_empty(read, index):
            fanout = min(source.hints.counts[1], self.extent(index))
            return Occupied(fanout, 3 * SEARCH * fanout, (), read)
        lanes = self.everything(index)
        if any(not level.dense for level in source.layout[:known]):
            lanes = self.gated(read, lanes)
        for n in range(known, source.n_carrying):
            if source.layout[n].dense or index not in read.by_level[n].indices:
                continue
            if isinstance(read.by_level[n], Indirect):
                break
            if n == known:
                walked = self.iterate(read, n, index, bound)
                return self.if_selective(walked, lanes) if walked.window else walked
            through = sorted(read.needs[n - 1].difference(bound), key=self.ranks.__getitem__)
            if (
                source.ordered
                and index not in through
                and all(self.in_window(read, k, bound) for k in through)
            ):
                return self.if_selective(self.project(read, tuple(through), index, bound), lanes)
            break
        return lanes

    @staticmethod
    def in_window(read: Read, index: str, bound: OuterIndices) -> bool:
        first = next(item for item in read.by_level if index in item.indices)
        return any(other in bound for other in first.indices)

    @staticmethod
    def if_selective(windows: LaneSource, all_windows: LaneSource) -> LaneSource:
        """Finding the non-empty windows must cost less than looking into the empty ones."""
        saved = EMPTY_WINDOW * (all_windows.fanout - windows.fanout)
        return windows if windows.work < all_windows.work + saved else all_windows

    def fiber_length(self, read: Read, level: int, bound: OuterIndices) -> float:
        """Estimates the mean length of those fibers of a level that the loops come to."""
        source, counts = read.source, read.source.hints.counts
        fiber = source.fanout(level)
        if not level:
            return fiber
        above = read.needs[level - 1]
        if FEW_FIBERS * counts[level - 1] > (n_fibers := math.prod(map(self.extent, above))):
            # A few selected fibers may be the longest. Halfway there, no plan that is quadratic
            # in their length can win, and the estimate is still small if they are short.
            size = source.hints.shape[source.layout[level].dimension]
            return max(fiber, math.sqrt(fiber * min(size, counts[level] / max(n_fibers, 1))))
        depth = max(map(bound.index, above), default=len(bound))
        if level == 1 and any(
            bound[: n + 1] in self.over_entries for n in range(depth, len(bound))
        ):
            # Other entries lead to the long fibers more often than to the short.
            crowd = source.hints.skew[source.layout[0].dimension]
            return max(fiber, crowd * counts[1] / max(source.n_entries, 1))
        return fiber

    def iterate(self, read: Read, level: int, index: str, bound: OuterIndices) -> Iterate:
        source, subscript = read.source, read.by_level[level]
        assert isinstance(subscript, Subscript)
        window = tuple(k for k in subscript.indices if k != index and k not in bound)
        fiber = self.fiber_length(read, level, bound)
        density = fiber / max(source.hints.shape[source.layout[level].dimension], 1)
        reach = sum(abs(n) * self.extent(k) for k, n in subscript.terms if k not in bound)
        scanned = min(fiber, density * reach) if source.ordered else fiber
        n_taps = math.prod(map(self.extent, window))
        # Padding makes the extent larger than the dimension, and adds no entries.
        fanout = min(self.extent(index) * min(density * n_taps, 1), fiber * n_taps)
        above = [self.of(read, k, bound[:n]) for n, k in enumerate(bound) if k in subscript.indices]
        if above and (fanout < SELDOM or isinstance(above[-1], Iterate)):
            # The loops above will have skipped the empty windows.
            fanout = max(fanout, min(fiber, 1))
        work = (TILED_LANE if source.tiling else LANE) * scanned + (
            0 if subscript.bare else 2 * SEARCH
        )
        work += WINDOW * (scanned + fanout) if window else 0
        carried = () if window else (read,)
        if source.ordered:
            return Iterate(fanout, work, carried, read, level, window)
        return Sorted(fanout, work + SORTED_LANE * fanout, carried, read, level, window)

    def project(
        self, read: Read, through: tuple[str, ...], index: str, bound: OuterIndices
    ) -> LaneSource:
        count, work = 1.0, 0.0
        for inner in (*through, index):
            lanes = self.of(read, inner, bound)
            work += count * (SEGMENT + SEARCH + lanes.work)
            count, bound = count * lanes.fanout, (*bound, inner)
        return Project(min(count, self.extent(index)), work + DRAIN * count, (), read, through)

    def join(self, a: LaneSource, b: LaneSource, index: str, node: Map | None) -> LaneSource:
        for one, other in ((a, b), (b, a)):
            if isinstance(one, AllCoordinates) or _is_empty(other) or _covers(one, other):
                return one
        fanout = min(a.fanout + b.fanout, self.extent(index))
        return self.merge(a, b, True, fanout, node)

    def meet(
        self, a: LaneSource, b: LaneSource, index: str, bound: OuterIndices, node: Map | None
    ) -> LaneSource:
        for one, other in ((a, b), (b, a)):
            if isinstance(other, AllCoordinates) or _is_empty(one) or _covers(other, one):
                return one
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Gate):
                return self.gated(one.node, self.meet(one.inner, other, index, bound, None))
        for one, other in ((a, b), (b, a)):
            if _has_sort(one):  # an unsorted level cannot be searched, so it must give the lanes
                if not (_has_sort(other) or (node and _is_worth_merging(one, other))):
                    return one
                return self.merge(a, b, False, self.fanout_of_both(a, b, index), node)
        short, long = (a, b) if a.fanout <= b.fanout else (b, a)
        if isinstance(short, Bounded) and isinstance(long, Bounded):
            return short
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Bounded):  # it is quicker to test than to merge
                return one if INTERVAL_RATIO * one.fanout < other.fanout else other
        fanout = self.fanout_of_both(a, b, index)
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Project) and isinstance(other, Iterate):  # noqa: SIM102
                if one.work > EMPTY_WINDOW * other.fanout:  # it would save less than it costs
                    return other
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Iterate) and isinstance(other, Iterate):  # noqa: SIM102
                if self.suits_lookup(one, other, index, bound):
                    # It searches a fiber that is far longer than the table's.
                    scanned = min(one.fanout, LOOKUP_RATIO * other.fanout)
                    work = SEGMENT + LOOKUP * scanned
                    return Lookup(fanout, work, (one.read, other.read), one, other)
        if PROBE_RATIO * short.fanout < long.fanout or isinstance(long, Drain):
            return short
        if isinstance(short, Drain):  # a workspace is read at its mask, and never sorted
            return long
        return self.merge(a, b, False, fanout, node)

    def fanout_of_both(self, a: LaneSource, b: LaneSource, index: str) -> float:
        """Estimates how many lanes two sources have in common."""
        short, long = sorted((a.fanout, b.fanout))
        return short * min(max(long / max(self.extent(index), 1), OVERLAP), 1)

    def merge(
        self, a: LaneSource, b: LaneSource, union: bool, fanout: float, node: Map | None
    ) -> LaneSource:
        work = SEGMENT + a.work + b.work + MERGE * (a.fanout + b.fanout)
        return Merge(fanout, work, a.carried + b.carried if node else (), a, b, union, node)

    def suits_lookup(self, inner: Iterate, table: Iterate, index: str, bound: OuterIndices) -> bool:
        """Whether `table`'s fiber stays the same while the loop above moves."""
        read, source = table.read, table.read.source
        view = source.views[source.layout[table.level].dimension]
        walked = inner.read.source
        return (
            self.may_look_up
            and len(bound) > 0
            and bound[-1] not in read.needs[table.level]
            and read.by_level[table.level].bare == index
            and not (any(view.kind) or inner.window)
            and walked.unique[inner.level]
            and walked.ordered
            and source.ordered
            and source.tiling is None
            and max(source.hints.shape[source.layout[table.level].dimension], self.extent(index))
            <= min(MAX_TABLE, 16 * walked.n_entries + 64)
        )


def ungated(source: LaneSource) -> LaneSource:
    """Gives the source that produces the lanes, under any gates that skip some parents."""
    while isinstance(source, Gate):
        source = source.inner
    return source


def _has_sort(source: LaneSource) -> bool:
    """Tells whether a source is, or merges, the walk of an unsorted level."""
    if isinstance(source := ungated(source), Merge):
        return _has_sort(source.left) or _has_sort(source.right)
    return isinstance(source, Sorted)


def _is_worth_merging(unsorted: LaneSource, other: LaneSource) -> bool:
    """Tells whether another walk has short enough fibers to merge with those of an unsorted one.

    The answer must not depend on the loops around, since `reads_to_sort` relies on it.
    """
    if not (isinstance(unsorted, Iterate) and isinstance(other, Iterate)):
        return False
    ours, theirs = (walk.read.source.fanout(walk.level) for walk in (unsorted, other))
    return theirs <= PROBE_RATIO * ours


def _is_paired(node: Map, index: str, bound: OuterIndices) -> bool:
    """Tells whether a merge of the node's two arguments in this loop can carry their values."""
    return (
        len(node.carriers) == len(node.children) == 2
        and node.indices <= {*bound, index}
        and all(index in child.indices for child in node.children)
    )


def _is_mostly_empty(read: Read, index: str) -> bool:
    """Whether the index runs over a dense first level with few entries under it."""
    source = read.source
    return (
        source.n_carrying > 1
        and source.layout[0].dense
        and source.layout[1].type is LevelType.COMPRESSED
        and read.by_level[0].bare == index
        and not any(source.views[source.layout[0].dimension].kind)
        and source.fanout(1) < FEW_FIBERS
    )


def _covers(whole: LaneSource, part: LaneSource) -> bool:
    """Tells whether one source has all the lanes of another, since both walk the same fibers."""
    if isinstance(part, Merge):
        return (all if part.union else any)(_covers(whole, one) for one in (part.left, part.right))
    if isinstance(whole, Merge):
        # A side that carries a value drops the lanes where that value is absent.
        keeps_all = whole.union and whole.node is None
        return keeps_all and (_covers(whole.left, part) or _covers(whole.right, part))
    if not (isinstance(whole, Iterate) and isinstance(part, Iterate)) or whole.level != part.level:
        return False
    ours, theirs = (walk.read.by_level[: walk.level + 1] for walk in (whole, part))
    return whole.read.source is part.read.source and ours == theirs


def _is_empty(lanes: LaneSource) -> bool:
    return isinstance(lanes, Gate) and isinstance(lanes.node, Absent)
