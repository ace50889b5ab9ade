"""The loop orders that are worth costing, likeliest first."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from coiterate.planner.algebra.expressions import Between, Read, is_equality
from coiterate.planner.lattice.cost_constants import COPY

Order = tuple[str, ...]


def first_guesses(result: Order, reduced: Order, reads: Sequence[Read]) -> list[Order]:
    """`result` is in the order of the result's levels."""
    outward = _outward(result, reduced, reads)
    gathered = (*result, *outward)
    guesses = [_following_levels(gathered, reads), gathered]
    if result and reduced:
        for n_late in (1, 2) if len(result) > 1 else (1,):
            scattered = (*result[:-n_late], *outward, *result[-n_late:])
            guesses += [_following_levels(scattered, reads), scattered]
    return list(dict.fromkeys(guesses))


def along_relations(order: Order, relations: Sequence[Between]) -> Order:
    """Moves each index that an equality gives to just after the indices that it follows from."""
    for relation in relations:
        if is_equality(relation):
            given = relation.form.indices[0]
            rest = [index for index in order if index != given]
            place = max((n + 1 for n, k in enumerate(rest) if k in relation.indices), default=0)
            order = (*rest[:place], given, *rest[place:])
    return order


def _outward(result: Order, reduced: Order, reads: Sequence[Read]) -> Order:
    """The reduced indices, those nearest to the result's first, so that chains nest."""
    reached = list(result or reduced[:1])
    for index in reached:
        for read in reads:
            if index in read.indices:
                reached += [k for k in reduced if k in read.indices and k not in reached]
    return tuple(dict.fromkeys([*reached[len(result) :], *reduced]))


def _following_levels(preferred: Order, reads: Sequence[Read]) -> Order:
    """As near to `preferred` as the level orders allow, with the largest operands heeded first."""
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


def neighbours(order: Order) -> Iterator[Order]:
    """Every order of a few indices; of more, those that move one index."""
    if len(order) <= 4:
        yield from itertools.permutations(order)
        return
    for n, index in enumerate(order):
        rest = order[:n] + order[n + 1 :]
        for place in range(len(order)):
            yield (*rest[:place], index, *rest[place:])


def obstacles(order: Order, reads: Sequence[Read], extent: Callable[[str], float]) -> float:
    """Estimates cheaply what an order must spend on copies, and on loops that no access joins."""
    ranks = {index: n for n, index in enumerate(order)}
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
