"""Splits a contraction into steps, each of which eliminates a few indices.

The order comes from a beam search, which is greedy but keeps the few best partial orders. Its
estimates are its own and crude; the scheduler then prices the steps that it finds.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from coiterate.planner.algebra.expressions import Map, Node, Read, is_masked, separate
from coiterate.planner.program.sizes import base_name
from coiterate.planner.rewrites.contractions import Contraction

BEAM = 64  # the partial orders that are kept, times the indices to eliminate
STORED = 4.0  # an entry of a temporary costs about so many multiplications
THIN = 0.1  # the density below which a vector is stored as sparse
UNMASKED = 0.5  # the share of coordinates that a condition lets through
LARGEST = 1e100


class Factor(NamedTuple):
    """A given factor, which has a `node`, or the reduction of several `members` over `bound`."""

    indices: frozenset[str]
    density: float
    node: Node | None = None
    members: tuple["Factor", ...] = ()
    bound: frozenset[str] = frozenset()


class PartialOrder(NamedTuple):
    """The factors that some eliminations have left, and the indices that are still to go."""

    cost: float
    factors: tuple[Factor, ...]
    bound: frozenset[str]


def eliminate_indices(form: Contraction, extents: Mapping[str, float]) -> Node | None:
    """Reduces a few indices at a time, and stores each partial result.

        sum(j, k, A[i,j] * B[j,k] * x[k])
        ->  t[j] = sum(k, B[j,k] * x[k]); sum(j, A[i,j] * t[j])

    The two are equal in any semiring, provided that the form's premises hold. Gives None if one
    step is best.
    """
    factors = [Factor(node.indices, min(_density(node), UNMASKED), node) for node in form.masks]
    factors += [Factor(node.indices, _density(node), node) for node in form.factors]
    start = PartialOrder(cost=0, factors=tuple(factors), bound=frozenset(form.bound))
    left = _cheapest_order(start, extents).factors

    def reduce_members(factor: Factor) -> Node:
        bound = tuple(index for index in form.bound if index in factor.bound)
        return form.semiring.total(bound, form.semiring.product(list(map(read, factor.members))))

    def read(factor: Factor) -> Node:
        if factor.node is not None:
            return factor.node
        # The entries of a thin vector pick the few fibers that the next step has to visit.
        is_thin = len(factor.indices) == 1 and factor.density < THIN
        return separate(reduce_members(factor), dense=False if is_thin else None)

    if len(left) > 1:
        return form.semiring.product(list(map(read, left)))
    return None if left[0].bound.issuperset(form.bound) else reduce_members(left[0])


def _density(node: Node) -> float:
    """Estimates the share of its coordinates at which a factor is present."""
    if not node.vanishes:
        return 1.0
    if isinstance(node, Read):
        return min(node.source.n_entries / max(math.prod(node.source.hints.shape), 1), 1.0)
    if isinstance(node, Map):
        shares = [_density(child) for child in node.carriers]
        return min(shares) if node.deciders else min(sum(shares), 1.0)
    return _density(node.children[0]) if is_masked(node) or len(node.children) == 1 else 1.0


def _cheapest_order(start: PartialOrder, extents: Mapping[str, float]) -> PartialOrder:
    """Eliminates every index, in the cheapest order that the beam search finds."""

    @cache
    def volume(indices: frozenset[str]) -> float:
        sizes = sorted(float(extents[base_name(index)]) for index in indices)
        return max(min(math.prod(sizes), LARGEST), 1.0)

    width = max(BEAM // len(start.bound), 2)
    # By how many indices they have to go, and then by which.
    waiting: list[dict[frozenset[str], PartialOrder]] = [{} for _ in start.bound]
    waiting.append({start.bound: start})
    for rivals in waiting[:0:-1]:
        for order in sorted(rivals.values(), key=lambda rival: rival.cost)[:width]:
            for index in sorted(order.bound):
                longer = _eliminate(order, index, volume)
                known = waiting[len(longer.bound)].setdefault(longer.bound, longer)
                if longer.cost < known.cost:
                    waiting[len(longer.bound)][longer.bound] = longer
    return waiting[0][frozenset()]


def _eliminate(
    order: PartialOrder, index: str, volume: Callable[[frozenset[str]], float]
) -> PartialOrder:
    """Adds the step that reduces the factors which have an index.

    A given sparse factor joins that step if it needs no further loop, since it masks the terms.
    """
    looped = frozenset[str]().union(*[f.indices for f in order.factors if index in f.indices])
    members: list[Factor] = []
    others: list[Factor] = []
    for factor in order.factors:
        masks = factor.node and factor.density < 1 and factor.indices and factor.indices <= looped
        (members if index in factor.indices or masks else others).append(factor)
    bound = (looped & order.bound).difference(*[factor.indices for factor in others])
    # An index that some member lacks is cheaper to eliminate in a step of its own.
    holders = [factor for factor in members if index in factor.indices]
    bound = bound.intersection(*[f.indices for f in holders]) if len(holders) > 1 else bound
    kept = looped - bound
    n_terms = volume(looped) * math.prod(factor.density for factor in members)
    allowed = math.prod(factor.density for factor in members if factor.indices <= kept)
    n_entries = min(n_terms, allowed * volume(kept))
    # Masks and intersections leave few terms, but the two largest factors must be joined first.
    *smaller, largest = sorted(holders, key=lambda factor: len(factor.indices))
    partners = [factor for factor in smaller if not factor.indices <= largest.indices]
    joined = [largest, *partners[-1:]]
    pairs = volume(frozenset[str]().union(*[factor.indices for factor in joined]))
    work = max(n_terms, pairs * math.prod(factor.density for factor in joined))
    made = Factor(kept, n_entries / volume(kept), members=tuple(members), bound=bound)
    cost = order.cost + work + STORED * n_entries
    return PartialOrder(cost=cost, factors=(*others, made), bound=order.bound - bound)
