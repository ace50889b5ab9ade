"""Chooses each loop's source of lanes, by joining the parts of its lattice two at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce

from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Fold,
    Has,
    Map,
    Node,
    Pruned,
    Read,
    parts,
)
from coiterate.planner.algebra.factorise import Ranks, workspace_indices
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
from coiterate.planner.lattice.fanouts import (
    Leader,
    common_lanes,
    fiber_length,
    leader_of,
    shorter_length,
)
from coiterate.planner.lattice.intervals import can_bound, count_allowed
from coiterate.planner.lattice.lattice import (
    Everything,
    Intersection,
    Lattice,
    Stored,
    conjuncts,
    lattice_of,
)
from coiterate.planner.lattice.sources import (
    AllCoordinates,
    Bounded,
    Drain,
    Gate,
    Iterate,
    LaneSource,
    Lookup,
    Merge,
    Nest,
    Occupied,
    OuterIndices,
    Project,
    Sorted,
    includes,
    ungated,
)
from coiterate.planner.program.sizes import base_name


class JoinTrees:
    """The sources of lanes under one loop order.

    Each method is about a loop over `index`, inside the loops over `bound`.
    """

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
        self.found: dict[tuple[Node, str, OuterIndices, tuple[Leader, ...]], LaneSource] = {}
        self.universal: dict[str, LaneSource] = {}
        # For the loops that were last opened over some indices, what leads each of them.
        self.leaders: defaultdict[OuterIndices, tuple[Leader, ...]] = defaultdict(tuple)

    def extent(self, index: str) -> float:
        """Gives an index's rough extent."""
        return self.extents[base_name(index)]

    def everything(self, index: str) -> LaneSource:
        """Gives the source of every coordinate."""
        if index not in self.universal:
            extent = self.extent(index)
            self.universal[index] = AllCoordinates(extent, LANE * extent, ())
        return self.universal[index]

    def of_loop(self, nest: Nest, index: str, bound: OuterIndices) -> LaneSource:
        """Gives the source of a nest's next loop, with no sort if the nest needs no order."""
        source = self.of(nest.body, index, bound)
        self.leaders[(*bound, index)] = *self.leaders[bound], leader_of(source)
        walk = ungated(source)
        if isinstance(walk, Sorted) and may_walk_as_stored(walk.read, walk.level, nest):
            return _without_sort(source)
        return source

    def of(self, node: Node, index: str, bound: OuterIndices) -> LaneSource:
        """Gives the cheapest source of at least the lanes where a node is present."""
        if node.fill is None:
            return self.everything(index)
        if (key := (node, index, bound, self.leaders[bound])) in self.found:
            return self.found[key]
        source: LaneSource
        if isinstance(node, Absent):
            source = Gate(0, 0, (), node, self.everything(index))
        elif node.indices.issubset(bound):
            source = _gated(node, self.everything(index))
        elif isinstance(node, Fold) and index in workspace_indices(node, self.ranks):
            source = self.of_workspace(node, index, bound)
        else:
            owner = node if isinstance(node, Map) and _can_carry(node, index, bound) else None
            source = self.of_lattice(lattice := lattice_of(node), index, bound, owner)
            # Comparisons that are far apart in a product still narrow one another.
            implied = conjuncts(lattice) if node.has_relation else []
            if len(relations := [part for part in implied if isinstance(part, Between)]) > 1:
                interval = self.of_relations(relations, index, bound)
                source = self.intersection(interval, source, index, bound, None)
        self.found[key] = source
        return source

    def of_lattice(
        self, lattice: Lattice, index: str, bound: OuterIndices, owner: Map | None
    ) -> LaneSource:
        """Joins a lattice's parts two at a time. A merge then carries `owner`'s arguments."""
        if isinstance(lattice, Everything):
            return self.everything(index)
        if isinstance(lattice, Stored):
            if isinstance(lattice.access, Between):
                return self.of_relations([lattice.access], index, bound)
            return self.of_read(lattice.access, index, bound)
        sources = []
        for part in lattice.parts:  # a comprehension would add a frame at each depth
            if isinstance(part, Node):
                sources.append(self.of(part, index, bound))
            elif not isinstance(part, Everything):
                sources.append(self.of_lattice(part, index, bound, None))
        if isinstance(lattice, Intersection):
            return reduce(lambda a, b: self.intersection(a, b, index, bound, owner), sources)
        return reduce(lambda a, b: self.union(a, b, index, owner), sources)

    def of_relations(self, relations: list[Between], index: str, bound: OuterIndices) -> LaneSource:
        """Gives the interval that comparisons of indices allow, if they narrow the loop at all."""
        usable = tuple(relation for relation in relations if can_bound(relation, index, bound))
        exact = tuple(relation for relation in usable if relation.indices <= {*bound, index})
        fanout = count_allowed(usable, index, bound, self.extent)
        if not exact and fanout >= self.extent(index):
            return self.everything(index)
        return Bounded(fanout, OPERATION * len(usable) + LANE * fanout, exact, usable)

    def of_workspace(self, fold: Fold, index: str, bound: OuterIndices) -> LaneSource:
        """Gives the lanes of a fold that has `index` inside its own loops."""
        is_first = index == workspace_indices(fold, self.ranks)[0]
        if (filling := self.workspace(fold, index, bound if is_first else bound[:-1])) is None:
            return self.everything(index)
        work, n_terms = filling
        if not is_first:  # the loop above has filled it, and gives its rows
            work, n_terms = 0, n_terms / max(self.of(fold, bound[-1], bound[:-1]).fanout, 1e-9)
        fanout = min(n_terms, self.extent(index))
        return Drain(fanout, work + DRAIN * fanout, (fold,), fold)

    def of_read(self, read: Read, index: str, bound: OuterIndices) -> LaneSource:
        """Gives a walk of the read's next level if the index is that level's, and else all."""
        tensor, n_found = read.source, 0  # the levels whose positions the loops around know
        while n_found < tensor.n_carrying and read.needs[n_found].issubset(bound):
            n_found += 1
        if not bound and _is_mostly_empty(read, index):
            fanout = min(tensor.hints.counts[1], self.extent(index))
            return Occupied(fanout, 3 * SEARCH * fanout, (), read)
        fallback = self.everything(index)
        if any(not level.dense for level in tensor.layout[:n_found]):
            fallback = _gated(read, fallback)
        for n in range(n_found, tensor.n_carrying):
            if tensor.layout[n].dense or index not in read.by_level[n].indices:
                continue
            if isinstance(read.by_level[n], Indirect):
                break
            if n == n_found:
                walk = self.walk(read, n, index, bound)
                return _cheaper_windows(walk, fallback) if walk.window else walk
            through = sorted(read.needs[n - 1].difference(bound), key=self.ranks.__getitem__)
            are_windows = all(_runs_over_window(read, other, bound) for other in through)
            if tensor.ordered and index not in through and are_windows:
                return _cheaper_windows(self.project(read, tuple(through), index, bound), fallback)
            break
        return fallback

    def walk(self, read: Read, level: int, index: str, bound: OuterIndices) -> Iterate:
        """Prices the iterators over one level of a read."""
        tensor, subscript = read.source, read.by_level[level]
        assert isinstance(subscript, Subscript)
        window = tuple(k for k in subscript.indices if k != index and k not in bound)
        length = fiber_length(read, level, bound, self.extent, self.leaders[bound])
        density = length / max(tensor.hints.shape[tensor.layout[level].dimension], 1)
        reach = sum(abs(n) * self.extent(k) for k, n in subscript.terms if k not in bound)
        scanned = min(length, density * reach) if tensor.ordered else length
        n_taps = math.prod(map(self.extent, window))
        # Padding makes the extent larger than the dimension, and adds no entries.
        fanout = min(self.extent(index) * min(density * n_taps, 1), length * n_taps)
        above = [self.of(read, k, bound[:n]) for n, k in enumerate(bound) if k in subscript.indices]
        if above and (fanout < SELDOM or isinstance(above[-1], Iterate)):
            # The loops above will have skipped the empty windows.
            fanout = max(fanout, min(length, 1))
        work = (TILED_LANE if tensor.tiling else LANE) * scanned
        work += 0 if subscript.bare else 2 * SEARCH  # for the ends of the slice
        work += WINDOW * (scanned + fanout) if window else 0
        carried = () if window else (read,)
        if tensor.ordered:
            return Iterate(fanout, work, carried, read, level, window)
        return Sorted(fanout, work + SORTED_LANE * fanout, carried, read, level, window)

    def project(
        self, read: Read, through: tuple[str, ...], index: str, bound: OuterIndices
    ) -> LaneSource:
        """Prices collecting a level's coordinates under all the fibers that `through` reaches."""
        count, work = 1.0, 0.0
        for inner in (*through, index):
            source = self.of(read, inner, bound)
            work += count * (SEGMENT + SEARCH + source.work)
            count, bound = count * source.fanout, (*bound, inner)
        return Project(min(count, self.extent(index)), work + DRAIN * count, (), read, through)

    def union(self, a: LaneSource, b: LaneSource, index: str, node: Map | None) -> LaneSource:
        """Gives a source of the lanes that either has. A merge carries `node`'s arguments."""
        for one, other in ((a, b), (b, a)):
            if isinstance(one, AllCoordinates) or _is_empty(other) or includes(one, other):
                return one
        return _merge(a, b, True, min(a.fanout + b.fanout, self.extent(index)), node)

    def intersection(
        self, a: LaneSource, b: LaneSource, index: str, bound: OuterIndices, node: Map | None
    ) -> LaneSource:
        """Gives a source of at least the lanes that both have: one of them, a lookup or a merge."""
        either_way = (a, b), (b, a)
        for one, other in either_way:
            if isinstance(other, AllCoordinates) or _is_empty(one) or includes(other, one):
                return one
        for one, other in either_way:
            if isinstance(one, Gate):
                return _gated(one.node, self.intersection(one.inner, other, index, bound, None))
        fanout = common_lanes(a, b, self.extent(index))
        for one, other in either_way:
            if _has_sort(one):  # an unsorted level cannot be searched, so it must give the lanes
                must_merge = _has_sort(other) or _is_worth_merging(one, other, node)
                return _merge(a, b, False, fanout, node) if must_merge else one
        short, long = (a, b) if a.fanout <= b.fanout else (b, a)
        if isinstance(short, Bounded) and isinstance(long, Bounded):
            return short
        for one, other in either_way:
            if isinstance(one, Bounded):  # it is quicker to test than to merge
                return one if INTERVAL_RATIO * one.fanout < other.fanout else other
        for one, other in either_way:
            if not isinstance(other, Iterate):
                continue
            if isinstance(one, Project) and one.work > EMPTY_WINDOW * other.fanout:
                return other  # the projection would save less than it costs
            if isinstance(one, Iterate) and self.suits_lookup(one, other, index, bound):
                # It searches a fiber that is far longer than the table's.
                searching = LOOKUP_RATIO * shorter_length(one, other, self.extent(index))
                work = SEGMENT + LOOKUP * min(one.fanout, searching)
                *_, leader = None, *self.leaders[bound]
                needs = other.read.needs[other.level]
                is_refilled = bound[-2:-1] and bound[-2] in needs and not needs >= set(bound[:-1])
                if isinstance(leader, Read) and is_refilled:
                    # The same fibers go into the table again and again, each for one run of the
                    # loop above, which may be short.
                    n_uses = self.of(leader, bound[-1], bound[:-1]).fanout
                    work = max(work, LOOKUP * other.fanout / max(n_uses, 1))
                return Lookup(fanout, work, (one.read, other.read), inner=one, table=other)
        if PROBE_RATIO * short.fanout < long.fanout or isinstance(long, Drain):
            return short
        if isinstance(short, Drain):  # a workspace is read at its mask, and never sorted
            return long
        return _merge(a, b, False, fanout, node)

    def suits_lookup(self, inner: Iterate, table: Iterate, index: str, bound: OuterIndices) -> bool:
        """Tells whether `table`'s fiber stays put as the loop above moves, and fits a table."""
        read, tensor, walked = table.read, table.read.source, inner.read.source
        dimension = tensor.layout[table.level].dimension
        n_slots = max(tensor.hints.shape[dimension], self.extent(index))
        return (
            self.may_look_up
            and len(bound) > 0
            and bound[-1] not in read.needs[table.level]
            and read.by_level[table.level].bare == index
            and not (any(tensor.views[dimension].kind) or inner.window)
            and walked.unique[inner.level]
            and tensor.tiling is None
            and n_slots <= min(MAX_TABLE, 16 * walked.n_entries + 64)
        )


def _gated(node: Node, inner: LaneSource) -> LaneSource:
    """Keeps a source to the parents where a node is present."""
    # Rewrites guard their slow ways with a test of values, which most parents pass.
    test, share = node.children[0] if isinstance(node, Has) else None, 1.0
    if isinstance(test, Pruned):
        share = RARE
    elif isinstance(test, Read) and len(test.subscripts) == 1 and not test.source.label:
        # A temporary may list the few parents that fail such a test.
        listed = test.source.n_entries / max(test.source.hints.shape[0], 1)
        share = listed if listed < RARE else 1
    return Gate(share * inner.fanout, share * inner.work, inner.carried, node, inner)


def _merge(a: LaneSource, b: LaneSource, union: bool, fanout: float, node: Map | None) -> Merge:
    """Prices a merge of two sources that gives `fanout` lanes."""
    work = SEGMENT + a.work + b.work + MERGE * (a.fanout + b.fanout)
    return Merge(fanout, work, a.carried + b.carried if node else (), a, b, union, node)


def _without_sort(source: LaneSource) -> LaneSource:
    """Turns a sorted walk, under any gates, into one that takes the entries as they lie."""
    if isinstance(source, Gate):
        return _gated(source.node, _without_sort(source.inner))
    assert isinstance(source, Sorted)
    work = source.work - SORTED_LANE * source.fanout
    return Iterate(source.fanout, work, source.carried, source.read, source.level, source.window)


def _cheaper_windows(nonempty: LaneSource, all_windows: LaneSource) -> LaneSource:
    """Chooses between finding the windows that hold an entry, and looking into every one."""
    saved = EMPTY_WINDOW * (all_windows.fanout - nonempty.fanout)
    return nonempty if nonempty.work < all_windows.work + saved else all_windows


def _runs_over_window(read: Read, index: str, bound: OuterIndices) -> bool:
    """Tells whether an index shares its subscript with a bound one, as `p` does in `I[i+p]`."""
    first = next(subscript for subscript in read.by_level if index in subscript.indices)
    return any(other in bound for other in first.indices)


def _has_sort(source: LaneSource) -> bool:
    """Tells whether a source is, or merges, the walk of an unsorted level."""
    if isinstance(source := ungated(source), Merge):
        return _has_sort(source.left) or _has_sort(source.right)
    return isinstance(source, Sorted)


def _is_worth_merging(unsorted: LaneSource, other: LaneSource, product: Map | None) -> bool:
    """Tells whether a product's other walk has fibers short enough to merge with unsorted ones.

    The answer must not depend on the loops around, which `reads_to_sort` may see differently.
    """
    if not (product and isinstance(unsorted, Iterate) and isinstance(other, Iterate)):
        return False
    n_sparse = sum(isinstance(part, Read) and part.vanishes for part in parts(product))
    ours, theirs = (walk.read.source.fanout(walk.level) for walk in (unsorted, other))
    return n_sparse == 2 and not product.has_relation and theirs <= PROBE_RATIO * ours


def _can_carry(node: Map, index: str, bound: OuterIndices) -> bool:
    """Tells whether a merge of the node's two arguments in this loop can carry their values.

    Both must be carriers that use `index`, and no index whose loop lies further in.
    """
    return (
        len(node.carriers) == len(node.children) == 2
        and node.indices <= {*bound, index}
        and all(index in child.indices for child in node.children)
    )


def _is_mostly_empty(read: Read, index: str) -> bool:
    """Tells whether the index runs over a whole dense first level with few entries under it.

    The second level must be compressed, with under `FEW_FIBERS` entries a fiber on average.
    """
    tensor = read.source
    return (
        tensor.n_carrying > 1
        and tensor.layout[0].dense
        and tensor.layout[1].type is LevelType.COMPRESSED
        and read.by_level[0].bare == index
        and not any(tensor.views[tensor.layout[0].dimension].kind)
        and tensor.fanout(1) < FEW_FIBERS
    )


def _is_empty(source: LaneSource) -> bool:
    """Tells whether a source is that of a node that is absent everywhere."""
    return isinstance(source, Gate) and isinstance(source.node, Absent)
