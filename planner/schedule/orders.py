"""The loop orders that are worth pricing, likeliest first."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from coiterate.planner.algebra.expressions import Between, Fold, Node, Read, is_equality, parts
from coiterate.planner.algebra.factorise import Ranks
from coiterate.planner.lattice.cost_constants import COPY

Order = tuple[str, ...]


def ranks_of(order: Order) -> Ranks:
    """Gives each index its place in a loop order, from 0 for the outermost."""
    return {index: n for n, index in enumerate(order)}


def reduced_indices(root: Node) -> Order:
    """Lists the indices that an expression's reductions bind, outermost reductions first."""
    folds = [node for node in parts(root) if isinstance(node, Fold)]
    return tuple(dict.fromkeys(index for fold in folds for index in fold.bound))


def likely_orders(root: Node, result: Order) -> list[Order]:
    """Lists the few orders that usually win. `result` has its indices in the order of its levels.

    The reduced indices go inside all of the result's, as in a dot, or outside its last one or two,
    as in a scatter. Each order is also adjusted to suit the operands' levels and index arrays.
    """
    nodes = parts(root)
    reads = [node for node in nodes if isinstance(node, Read)]
    reads.sort(key=lambda read: sorted(read.indices))  # or ties would follow the spelling
    reduced = _nearest_first(reduced_indices(root), result, reads)
    orders = []
    for place in reversed(range(max(len(result) - 2, 0), len(result) + 1)):
        order = (*result[:place], *reduced, *result[place:])
        orders += [_follow_levels(order, reads), order]
    if equalities := [node for node in nodes if is_equality(node)]:
        orders += [_follow_equalities(order, equalities) for order in orders]
    # With the stored entries outermost, they lead to an index array's own indices by way of its
    # pairs, and the result's dense indices make rows that each entry scales as a whole.
    walked = {index for read in reads if read.vanishes for index in read.indices}
    dense = [index for index in result if index not in walked]
    order = tuple(sorted(orders[0], key=lambda index: (index not in walked, index in dense)))
    orders.append(_follow_levels(order, reads))
    # Any of a triangle's three operands may be the one that is copied, or looked up.
    edges = {read.indices for read in reads if read.vanishes and len(read.indices) == 2}
    if len(order) == len(edges) == 3 and sum(isinstance(node, Fold) for node in nodes) <= 2:
        orders += itertools.permutations(sorted(order))
    return list(dict.fromkeys(orders))


def _follow_equalities(order: Order, equalities: Sequence[Between]) -> Order:
    """Moves each index that an equality gives, as in `c == g[i]`, to just after those it needs."""
    for equality in equalities:
        given = equality.form.indices[0]
        rest = [index for index in order if index != given]
        place = max((n + 1 for n, k in enumerate(rest) if k in equality.indices), default=0)
        order = (*rest[:place], given, *rest[place:])
    return order


def _nearest_first(reduced: Order, result: Order, reads: Sequence[Read]) -> Order:
    """Sorts the reduced indices by how few reads link them to the result's, so that chains nest."""
    reached = list(result or reduced[:1])
    for index in reached:
        for read in reads:
            if index in read.indices:
                reached += [k for k in reduced if k in read.indices and k not in reached]
    return tuple(dict.fromkeys([*reached[len(result) :], *reduced]))


def _follow_levels(preferred: Order, reads: Sequence[Read]) -> Order:
    """Orders the indices to walk each sparse operand's levels in turn, and else as `preferred`.

    Where two operands disagree, the larger has its way.
    """
    after: dict[str, set[str]] = {index: set() for index in preferred}
    for read in sorted(reads, key=lambda read: -read.source.n_entries):
        for level in range(1, read.source.n_carrying):
            for index in read.needs[level] - read.needs[level - 1]:
                for earlier in sorted(read.needs[level - 1]):
                    if index not in after[earlier]:
                        for other, before in after.items():
                            if other == index or index in before:
                                before |= {earlier, *after[earlier]}
    order: list[str] = []
    while len(order) < len(preferred):
        order.append(next(k for k in preferred if k not in order and after[k].issubset(order)))
    return tuple(order)


def promising_neighbours(
    order: Order, root: Node, extent: Callable[[str], float], limit: float
) -> list[Order]:
    """Lists the orders near this one that might cost less than `limit`, the likeliest first."""
    reads = [node for node in parts(root) if isinstance(node, Read)]
    least = {other: _least_cost(other, reads, extent) for other in _neighbours(order)}
    return sorted((other for other in least if least[other] < limit), key=least.__getitem__)


def _neighbours(order: Order) -> Iterator[Order]:
    """Gives every order of up to four indices; of more, the orders that move one index."""
    if len(order) <= 4:
        yield from itertools.permutations(order)
        return
    for n, index in enumerate(order):
        rest = order[:n] + order[n + 1 :]
        for place in range(len(order)):
            yield (*rest[:place], index, *rest[place:])


def _least_cost(order: Order, reads: Sequence[Read], extent: Callable[[str], float]) -> float:
    """Estimates cheaply what an order must spend on copies, and on loops that no read joins."""
    ranks = ranks_of(order)
    against = {
        read.source
        for read in reads
        for n in range(1, read.source.n_carrying)
        if (own := read.needs[n] - read.needs[n - 1])
        if any(ranks[k] > max(map(ranks.__getitem__, own)) for k in read.needs[n - 1])
    }
    cost = sum(COPY * source.n_entries for source in against)
    joined, n_lanes = set[str](), 0.0
    for index in order:
        if index not in joined and n_lanes:
            cost += n_lanes * extent(index)
        joined.update(*[read.indices for read in reads if index in read.indices])
        n_lanes = max(n_lanes, extent(index))
    return cost
