"""Estimates how many lanes a walk or an intersection gives, from the operands' rough counts.

Real operands are skewed and correlated: the entries of one lead to the long fibers of another.
Both estimates assume so, and by the same measure. A join thus has about the same size in every
loop order, and no order wins by overlooking the long fibers.
"""

import math
from collections.abc import Callable, Mapping

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.language.syntax import Indirect
from coiterate.planner.lattice.cost_constants import FEW_FIBERS, OVERLAP
from coiterate.planner.lattice.sources import (
    Iterate,
    LaneSource,
    OuterIndices,
    ungated,
    walks_level,
)


def fiber_length(
    read: Read,
    level: int,
    bound: OuterIndices,
    extent: Callable[[str], float],
    sparse_loops: Mapping[OuterIndices, LaneSource],
) -> float:
    """Estimates the mean length of those fibers of a level that the loops over `bound` come to.

    `sparse_loops` has the source of each loop that skips coordinates, under its indices.
    """
    tensor, hints = read.source, read.source.hints
    length = tensor.fanout(level)
    if not level:
        return length
    above = read.needs[level - 1]
    n_fibers = math.prod(map(extent, above))
    if level == 1 and hints.n_shown is not None and read.by_level[0].bare:
        length = hints.n_shown / max(n_fibers, 1)
    elif n_fibers < FEW_FIBERS * hints.counts[level - 1]:
        # A few selected fibers may be the longest. Halfway there, no plan that is quadratic
        # in their length can win, and the estimate is still small if they are short.
        size = hints.shape[tensor.layout[level].dimension]
        return max(length, math.sqrt(length * min(size, hints.counts[level] / max(n_fibers, 1))))
    n_sharing = min(hints.skew[outer.dimension] for outer in tensor.layout[:level])
    by_entries = max(length, n_sharing * hints.counts[level] / max(tensor.n_entries, 1))
    # Entries of another read come to each fiber about as often as that fiber is long.
    for depth in range(max(map(bound.index, above), default=len(bound)), len(bound)):
        source = sparse_loops.get(loops := bound[: depth + 1])
        is_repeated = source and not above.issuperset(loops)
        if source and is_repeated and not walks_level(ungated(source), read, level - 1):
            return by_entries
    # So does an index array if it lists edges, though not if it is a permutation. Go halfway.
    is_gathered = any(isinstance(item, Indirect) for item in read.by_level[:level])
    return math.sqrt(length * by_entries) if is_gathered else length


def common_lanes(a: LaneSource, b: LaneSource, extent: float) -> float:
    """Estimates how many coordinates two sources have in common."""
    short, long = sorted((a.fanout, b.fanout))
    chance = max(1 / max(extent, 1), _chance_to_collide(a), _chance_to_collide(b))
    return short * min(max(long * chance, OVERLAP), 1)


def _chance_to_collide(source: LaneSource) -> float:
    """Gives the chance that two entries have the same coordinate in a walk's level, if known."""
    if not (isinstance(source, Iterate) and source.level):
        return 0
    tensor = source.read.source
    return tensor.hints.skew[tensor.layout[source.level].dimension] / max(tensor.n_entries, 1)
