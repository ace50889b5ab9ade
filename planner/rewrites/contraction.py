"""Splits a reduction of many factors into steps, each of which eliminates a few indices.

This serves sums of products with too many indices to try their loop orders, and min-plus and
max-plus chains. The order comes from a beam search: greedy, but keeping the few best beginnings.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import apply, present, scalar
from coiterate.planner.algebra.expressions import (
    Fold,
    Map,
    Node,
    Read,
    Scalar,
    is_masked,
    rewrite,
    substitute,
)
from coiterate.planner.algebra.products import factors_of, loosened, tightened
from coiterate.planner.program.constants import literal
from coiterate.planner.program.sizes import written
from coiterate.planner.rewrites.extremes import Extremes
from coiterate.planner.rewrites.separate import Context, Separate, separate
from coiterate.planner.rewrites.sums import is_sum

MANY_INDICES = 5  # with fewer, the steps are one more guess, and loop orders are tried too
BEAM = 64  # the beginnings that are kept, times the indices to eliminate
STORED = 4.0  # an entry of a temporary costs about so many multiplications
THIN = 0.1  # the density below which a vector is stored as sparse
LARGEST = 1e100


class Factor(NamedTuple):
    """A given factor, or the reduction of several over `bound`."""

    indices: frozenset[str]
    density: float
    node: Node | None = None
    members: tuple["Factor", ...] = ()
    bound: frozenset[str] = frozenset()


class Beginning(NamedTuple):
    """The factors that some eliminations have left, and the indices that are still to go."""

    cost: float
    factors: tuple[Factor, ...]
    bound: frozenset[str]


def ordered_products(root: Node, context: Context, least: int = MANY_INDICES) -> Node:
    """Splits each sum of products, or `any` of conjunctions, that has at least `least` indices.

    One index fewer is split only into two branches, as a cycle is, since no loop order nests that.
    """

    def rule(node: Node) -> Node:
        if not (isinstance(node, Fold) and node.skips_identities):
            return node
        n_spare = len(node.body.indices) - least
        if not (is_sum(node) or node.ufunc is np.logical_or) or n_spare < -1:
            return node
        factors = factors_of(loosened(node.body))
        split = _in_steps(node, factors, tightened, context.extents)
        if n_spare >= 0 or not isinstance(split, Fold):
            return split if n_spare >= 0 else node
        branches = [f for f in factors_of(split.body) if isinstance(f, Separate) and f.indices]
        if sum(len(branch.indices) > 1 for branch in branches) < 2:
            return node
        return substitute(split, {branch: branch.children[0] for branch in branches})

    return rewrite(root, rule)


def ordered_paths(root: Node, context: Context) -> Node:
    """Splits each minimum or maximum of sums, given that opposite infinities never meet in it."""
    facts, extremes = context.facts, Extremes(context.facts)

    def added(addends: Sequence[Node]) -> Node:
        return reduce(_sum_of, addends)

    def rule(node: Node) -> Node:
        if not (isinstance(node, Fold) and node.ufunc in (np.minimum, np.maximum)):
            return node
        if node.dtype.char not in "fdg" or not node.skips_identities:
            return node
        addends = _addends(node.body)
        if any(addend.fill not in (None, node.identity) for addend in addends):
            return node
        if (split := _in_steps(node, addends, added, context.extents)) is not node:
            opposite = scalar(literal(-node.identity.value), node.dtype)
            beyond = np.greater if node.ufunc is np.minimum else np.less
            context.assumptions += [
                apply(facts, beyond, [extremes.of_present(node.ufunc, addend), opposite])
                for addend in addends
            ]
        return split

    return rewrite(root, rule) if context.may_assume else root


def _addends(node: Node) -> list[Node]:
    """Addends that are each never absent, or make the sum absent; or the node itself."""
    if not (isinstance(node, Map) and node.ufunc is np.add):
        return [node]
    deciders = node.deciders
    if node.fill is not None and not deciders:
        deciders = tuple(n for n, c in enumerate(node.children) if not isinstance(c, Scalar))
        if len(deciders) > 1 or node.children[deciders[0]].fill != node.fill:
            return [node]
    children = [c if n in deciders else present(c) for n, c in enumerate(node.children)]
    return [addend for child in children for addend in _addends(child)]


def _sum_of(a: Node, b: Node) -> Node:
    deciders = tuple(n for n, addend in enumerate((a, b)) if addend.fill is not None)
    return Map(a.dtype, a.fill or b.fill, (a, b), np.add, deciders)


def _in_steps(
    fold: Fold,
    nodes: list[Node],
    combine: Callable[[Sequence[Node]], Node],
    extents: Mapping[str, float],
) -> Node:
    if len(fold.bound) < 2 or len(nodes) < 2 or not fold.body.indices.issuperset(fold.bound):
        return fold
    factors = tuple(Factor(node.indices, _density(node), node) for node in nodes)
    left = _cheapest(Beginning(0, factors, frozenset(fold.bound)), extents).factors

    def built(factor: Factor, last: bool = False) -> Node:
        if factor.node is not None:
            return factor.node
        bound = tuple(index for index in fold.bound if index in factor.bound)
        step = fold.like(bound, combine([built(member) for member in factor.members]))
        # The entries of a thin vector pick the few fibers that the next step has to visit.
        is_thin = len(factor.indices) == 1 and factor.density < THIN
        return step if last else separate(step, False if is_thin else None)

    if len(left) > 1:
        return combine([built(factor) for factor in left])
    return fold if left[0].bound.issuperset(fold.bound) else built(left[0], True)


def _density(node: Node) -> float:
    """Roughly, the share of its coordinates at which a factor is present."""
    if not node.vanishes:
        return 1.0
    if isinstance(node, Read):
        return min(node.source.n_entries / max(math.prod(node.source.hints.shape), 1), 1.0)
    if isinstance(node, Map):
        shares = [_density(child) for child in node.carriers]
        return min(shares) if node.deciders else min(sum(shares), 1.0)
    return _density(node.children[0]) if is_masked(node) or len(node.children) == 1 else 1.0


def _cheapest(start: Beginning, extents: Mapping[str, float]) -> Beginning:
    volumes: dict[frozenset[str], float] = {}

    def volume(indices: frozenset[str]) -> float:
        if indices not in volumes:
            sizes = sorted(float(extents[written(index)]) for index in indices)
            volumes[indices] = max(min(math.prod(sizes), LARGEST), 1.0)
        return volumes[indices]

    width = max(BEAM // len(start.bound), 2)
    waiting: list[dict[frozenset[str], Beginning]] = [{} for _ in start.bound]
    waiting.append({start.bound: start})
    for rivals in waiting[:0:-1]:  # those that have equally many indices to go
        for beginning in sorted(rivals.values(), key=lambda rival: rival.cost)[:width]:
            for index in sorted(beginning.bound):
                longer = _eliminated(beginning, index, volume)
                known = waiting[len(longer.bound)].setdefault(longer.bound, longer)
                if longer.cost < known.cost:
                    waiting[len(longer.bound)][longer.bound] = longer
    return waiting[0][frozenset()]


def _eliminated(
    beginning: Beginning, index: str, volume: Callable[[frozenset[str]], float]
) -> Beginning:
    """Reduces the factors that have the index, with the given masks that need no further loop."""
    looped = frozenset[str]().union(*[f.indices for f in beginning.factors if index in f.indices])
    members: list[Factor] = []
    others: list[Factor] = []
    for factor in beginning.factors:
        helps = factor.node and factor.density < 1 and factor.indices and factor.indices <= looped
        (members if index in factor.indices or helps else others).append(factor)
    bound = (looped & beginning.bound).difference(*[factor.indices for factor in others])
    # An index that some member lacks is cheaper to eliminate in a step of its own.
    holders = [factor for factor in members if index in factor.indices]
    bound = bound.intersection(*[f.indices for f in holders]) if len(holders) > 1 else bound
    kept = looped - bound
    n_terms = volume(looped) * math.prod(factor.density for factor in members)
    allowed = math.prod(factor.density for factor in members if factor.indices <= kept)
    n_entries = min(n_terms, allowed * volume(kept))
    # Masks and intersections leave few terms, but the two largest factors must be joined first.
    *smaller, largest = sorted(holders, key=lambda factor: len(factor.indices))
    joined = [
        largest,
        *[factor for factor in smaller if not factor.indices <= largest.indices][-1:],
    ]
    pairs = volume(frozenset[str]().union(*[factor.indices for factor in joined]))
    work = max(n_terms, pairs * math.prod(factor.density for factor in joined))
    made = Factor(kept, n_entries / volume(kept), None, tuple(members), bound)
    cost = beginning.cost + work + STORED * n_entries
    return Beginning(cost, (*others, made), beginning.bound - bound)
