"""Writes subscripts on the left, and index arrays, as relations between indices.

`M[g[i], j] = X[i,j]` is a sum over `i` of `X[i,j]` where `M.0 == g[i]`, and `X[i, c[k]]` is the
one term of `X[i, X.1]` where `X.1 == c[k]`. Each dimension thus has an index of its own.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from coiterate.planner.algebra.elementwise import both, has, only_where, present
from coiterate.planner.algebra.expressions import Fold, Node, Read, parts
from coiterate.planner.algebra.reductions import reduction
from coiterate.planner.algebra.relations import equals
from coiterate.planner.algebra.result_format import with_zero_fill
from coiterate.planner.language.syntax import Indirect, Subscript, dimension_index
from coiterate.planner.program.constants import Facts, zero_of


def scatter_terms(
    facts: Facts, terms: Node, indices: Sequence[str], places: Sequence[Subscript | Indirect[Node]]
) -> Node:
    """Builds a result whose left side has the subscripts `places`, as a sum of what lands where.

    M[g[i]] = x[i]  ->  M[m] = sum(i, where(m == g[i], x[i], 0))
    """
    relations = [
        _index_equals(index, place)
        for index, place in zip(indices, places, strict=True)
        if place.bare != index
    ]
    landed = only_where(reduce(both, relations), with_zero_fill(terms, facts), zero_of(terms.dtype))
    summed = dict.fromkeys(k for place in places for k in place.indices if k not in indices)
    return reduction(facts, np.add, tuple(summed), landed) if summed else landed


def join_index_arrays(read: Node, root: Node) -> Node:
    """Turns a gather from a sparse level into a join, which stored entries can then drive.

        X[i, c[k]]  ->  sum(j, where(j == c[k], X[i,j], 0))

    The two are always equal, since the sum has one term. Any other node is returned as it is.
    The sum's index is one that `root`, the whole expression, does not use.
    """
    if not isinstance(read, Read):
        return read
    source, subscripts = read.source, list(read.subscripts)
    if not source.label:  # only an operand's dimensions have indices of their own
        return read
    relations: dict[str, Node] = {}
    for n, level in enumerate(source.layout):
        item = subscripts[level.dimension]
        if not (n and isinstance(item, Indirect)) or level.dense:
            continue
        if not read.needs[n - 1].issuperset(item.indices):
            shown = sum(not view.kind.dropped for view in source.views[: level.dimension])
            index = dimension_index(source.label, shown)
            while any(index in part.indices for part in parts(root)):
                index += "'"
            relations[index] = _index_equals(index, item)
            subscripts[level.dimension] = Subscript(((index, 1),))
    if not relations or read.fill is None:
        return read
    dtype, zero = read.dtype, zero_of(read.dtype)
    entry: Node = Read(dtype, read.fill, (), source, tuple(subscripts), read.text)
    if read.fill != zero:
        entry = only_where(has(entry), present(entry), zero)
    term = only_where(reduce(both, relations.values()), entry, zero)
    found = Fold(dtype, zero, (term,), np.add, tuple(relations), zero, True)
    return found if read.fill == zero else only_where(has(found), present(found), read.fill)


def _index_equals(index: str, place: Subscript | Indirect[Node]) -> Node:
    """Builds the relation `index == place`."""
    if isinstance(place, Indirect):
        return equals(Subscript(((index, 1),)), place.value)
    terms = ((index, 1), *((k, -scale) for k, scale in place.terms))
    return equals(Subscript(terms, -place.constant))
