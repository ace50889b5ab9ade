"""Tells which comparisons of indices bound a loop, and guesses how many lanes they leave."""

import math
from collections.abc import Callable, Collection

from coiterate.planner.algebra.expressions import Between


def can_bound(relation: Between, index: str, bound: Collection[str]) -> bool:
    """Tells whether the relation gives an interval of `index` once the loops `bound` are open."""
    return index in relation.form.indices and all(
        child.indices.issubset(bound) for child in relation.children
    )


def count_allowed(
    relations: Collection[Between],
    index: str,
    bound: Collection[str],
    extent: Callable[[str], float],
) -> float:
    """Guesses how many coordinates of `index` satisfy all the relations, under one parent."""
    spans: dict[frozenset[tuple[str, int]], tuple[float, float]] = {}
    for relation in relations:  # those of one form, up to its sign, narrow one another
        sign = 1 if dict(relation.form.terms)[index] > 0 else -1
        form = frozenset((k, sign * scale) for k, scale in relation.form.terms)
        low, high = (
            (relation.least, relation.most) if sign > 0 else (-relation.most, -relation.least)
        )
        least, most = spans.get(form, (-math.inf, math.inf))
        spans[form] = least if low <= least else low, most if high >= most else high
    count = extent(index)
    for form, (least, most) in spans.items():
        scales = dict(form)
        later = [abs(n) * (extent(k) - 1) for k, n in form if k != index and k not in bound]
        if math.isinf(least) or math.isinf(most):
            allowed = extent(index) / (1 if later else 2)
        elif math.isnan(most - least):  # the bounds are read from operands
            allowed = math.sqrt(extent(index)) + sum(later)
        else:
            allowed = max(most - least + 1 + sum(later), 1) / scales[index]
        count = min(count, allowed)
    return count
