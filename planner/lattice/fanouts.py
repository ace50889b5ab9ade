"""Estimates how many lanes a walk or an intersection gives, from the operands' rough counts.

Real operands are skewed and correlated: the entries of one lead to the long fibers of another.
Both estimates assume so, and by the same measure. A join thus has about the same size in every
loop order, and no order wins by overlooking the long fibers.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from coiterate.planner.algebra.expressions import Read
from coiterate.planner.language.syntax import Indirect
from coiterate.planner.lattice.cost_constants import FEW_FIBERS, OVERLAP
from coiterate.planner.lattice.sources import (
    AllCoordinates,
    Iterate,
    LaneSource,
    OuterIndices,
    ungated,
)

Leader: TypeAlias = Read | bool
"""What leads a loop: the one read that it walks, or else whether it skips any coordinates."""


def leader_of(source: LaneSource) -> Leader:
    """Sums up a source, by all that the estimates for the loops inside depend on."""
    walk = ungated(source)
    return walk.read if isinstance(walk, Iterate) else not isinstance(walk, AllCoordinates)


def fiber_length(
    read: Read,
    level: int,
    bound: OuterIndices,
    extent: Callable[[str], float],
    leaders: tuple[Leader, ...],
) -> float:
    """Estimates the mean length of those fibers of a level that the loops over `bound` come to.

    `leaders` says what leads each of those loops.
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
    n_sharing = hints.skew_along([outer.dimension for outer in tensor.layout[:level]])
    by_entries = n_sharing * hints.counts[level] / max(tensor.n_entries, 1)
    if by_entries <= length:
        return length
    # Entries of another read come to each fiber about as often as that fiber is long.
    if _is_reached_by_entries(read, level, bound, leaders):
        return by_entries
    # So does an index array if it lists edges, though not if it is a permutation. Go halfway.
    is_gathered = any(isinstance(item, Indirect) for item in read.by_level[:level])
    return math.sqrt(length * by_entries) if is_gathered else length


def _is_reached_by_entries(
    read: Read, level: int, bound: OuterIndices, leaders: tuple[Leader, ...]
) -> bool:
    """Tells whether the entries of something else lead to a level's fibers, again and again."""
    above = read.needs[level - 1]
    for depth in range(max(map(bound.index, above), default=len(bound)), len(leaders)):
        is_own = (
            isinstance(leader := leaders[depth], Read)
            and leader.source is read.source
            and leader.by_level[:level] == read.by_level[:level]
            and bound[depth] in above
        )
        if leader and not (is_own or above.issuperset(bound[: depth + 1])):
            return True
    return False


def common_lanes(a: LaneSource, b: LaneSource, extent: float) -> float:
    """Estimates how many coordinates two sources have in common."""
    short, long = shorter_length(a, b, extent), max(a.fanout, b.fanout)
    chance = max(1 / max(extent, 1), _chance_to_collide(a), _chance_to_collide(b))
    return short * min(max(long * chance, OVERLAP), 1)


def shorter_length(a: LaneSource, b: LaneSource, extent: float) -> float:
    """Estimates the mean length of the shorter of two fibers that a loop intersects.

    Where entries lead to both, each is often one of a few very long fibers. But a few fibers make
    only a few pairs, so they are seldom both long at once.
    """
    short = min(a.fanout, b.fanout)
    if not (isinstance(a, Iterate) and isinstance(b, Iterate) and a.level and b.level and short):
        return short
    tensors = a.read.source, b.read.source
    usual = max(tensors[0].fanout(a.level), tensors[1].fanout(b.level))
    # The long fibers are taken to lie halfway between their observed mean and the extent.
    lengths = [math.sqrt(walk.fanout * max(extent, walk.fanout)) for walk in (a, b)]
    n_long = [
        tensor.n_entries * walk.fanout / length**2
        for tensor, walk, length in zip(tensors, (a, b), lengths, strict=True)
    ]
    both_long = math.prod(n_long) / max(tensors[0].n_entries, tensors[1].n_entries, 1)
    return min(short, usual + both_long * min(lengths))


def _chance_to_collide(source: LaneSource) -> float:
    """Gives the chance that two entries have the same coordinate in a walk's level, if known."""
    if not (isinstance(source, Iterate) and source.level):
        return 0
    tensor = source.read.source
    return tensor.hints.skew[tensor.layout[source.level].dimension] / max(tensor.n_entries, 1)
