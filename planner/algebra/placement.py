"""Writes subscripts on the left, and index arrays, as relations between indices.

`M[g[i], j] = X[i,j]` is a sum over `i` of `X[i,j]` where `M.0 == g[i]`, and `X[i, c[k]]` is the
one term of `X[i, X.1]` where `X.1 == c[k]`. Each dimension thus has an index of its own.
"""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from coiterate.planner.algebra.elementwise import (
    BOOL,
    FALSE,
    ON_BOOLS,
    absent,
    apply,
    both,
    cast,
    has,
    loop_dtypes,
    only_where,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import (
    Between,
    Coordinate,
    Fold,
    Map,
    Node,
    Read,
    is_equality,
    is_masked,
    parts,
    separate,
)
from coiterate.planner.algebra.reductions import (
    IDEMPOTENT,
    fold_groups,
    identity_of,
    is_empty,
    reduction,
)
from coiterate.planner.algebra.relations import (
    INT64,
    LARGEST,
    NO_LOW,
    affine_of,
    equals,
    small_affine,
)
from coiterate.planner.algebra.result_format import with_fill
from coiterate.planner.language.syntax import Indirect, Subscript, dimension_index
from coiterate.planner.program.constants import Constant, Facts, argument, literal, zero_of
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import extent_symbol
from coiterate.planner.records import record


def fold_of_update(update: np.ufunc, dtype: DType) -> np.ufunc:
    """Gives the ufunc that folds an update's terms into an array. `-=` adds negated terms."""
    fold = np.add if update is np.subtract else update
    return ON_BOOLS.get(fold, fold) if dtype == BOOL else fold


def as_terms_of_update(facts: Facts, update: np.ufunc, value: Node, into: DType) -> Node:
    """Casts a right side as NumPy would for `update(array, value)`, and negates it for `-=`."""
    terms = cast(value, loop_dtypes(update, (into, value.dtype), None)[-1])
    return apply(facts, np.negative, [terms]) if update is np.subtract else terms


def neutral_term(fold: np.ufunc, dtype: DType) -> Constant:
    """Gives the term that leaves any item of an array as it was."""
    if (identity := identity_of(fold, dtype)) is None:  # an extreme of complex numbers
        part = identity_of(fold, np.dtype(float))
        identity = dtype.type(complex(part, part))
    return literal(identity)


def scatter_terms(
    facts: Facts,
    terms: Node,
    indices: Sequence[str],
    places: Sequence[Subscript | Indirect[Node]],
    fold: np.ufunc | None,
) -> Node:
    """Builds a result whose left side has the subscripts `places`, from what lands where.

        M[g[i]] = x[i]  ->  M[m] = sum(i, where(m == g[i], x[i], 0))

    With the `fold` of an update, that takes the sum's place, and keeps the dtype of the terms.
    """
    relations = [
        _index_equals(index, place)
        for index, place in zip(indices, places, strict=True)
        if place.bare != index
    ]
    summed = tuple(dict.fromkeys(k for place in places for k in place.indices if k not in indices))
    if fold is np.add and summed and terms.dtype.itemsize < 4:  # as the kernels and `sum` add them
        terms = cast(terms, np.dtype(f"{terms.dtype.kind}4"))
    dtype, neutral = terms.dtype, neutral_term(fold or np.add, terms.dtype)
    landed = only_where(reduce(both, relations), with_fill(terms, neutral, facts), neutral)
    if not summed:
        return landed
    if fold is None:
        return reduction(facts, np.add, summed, landed)
    if is_empty(facts, summed):
        return absent(neutral, dtype)
    folded = Fold(dtype, neutral, (landed,), fold, summed, neutral, True)
    return (fold_groups(facts, folded) if fold in IDEMPOTENT else None) or folded


@record
class Invertible(Map):
    """A subscript whose indices can be found from its value, with no table of all its values.

    It is an affine form `// n`, or else `(j + shift) % n` or `(shift - j) % n` with at most `n`
    values of `j`.
    """


def mark_if_invertible(facts: Facts, value: Node) -> Node:
    """Gives the value of a subscript, as an `Invertible` if it is one."""
    if not (isinstance(value, Map) and value.ufunc in (np.floor_divide, np.remainder)):
        return value
    form, divisor = (small_affine(facts, child) for child in value.children)
    if not (form and divisor and form.scales) or divisor.scales or divisor.offset.value <= 0:
        return value
    if value.ufunc is np.remainder:
        (index, scale), *others = form.scales.items()
        extent = argument(extent_symbol(index))
        if others or abs(scale) != 1 or facts.ask(operator.gt, extent, divisor.offset):
            return value
    return Invertible(value.dtype, None, value.children, value.ufunc, ())


def join_index_arrays(read: Node, root: Node) -> Node:
    """Turns a gather from a sparse level into a join, which stored entries can then drive.

        X[i, c[k]]  ->  sum(j, where(j == c[k], X[i,j], 0))

    The two are always equal, since the sum has one term. The sum's index is one that `root`, the
    whole expression, does not use. Any other node but a scatter is returned as it is.
    """
    if not isinstance(read, Read):
        return _with_terms_listed(read) if isinstance(read, Fold) else read
    source, subscripts = read.source, list(read.subscripts)
    if not source.label:  # only an operand's dimensions have indices of their own
        return read
    relations: dict[str, Node] = {}
    for n, level in enumerate(source.layout):
        item = subscripts[level.dimension]
        if not isinstance(item, Indirect) or level.dense:
            continue
        # At the first level, a table of the subscript's values would cost what the searches do.
        above = read.needs[n - 1] if n else frozenset()
        if (n or isinstance(item.value, Invertible)) and not above.issuperset(item.indices):
            shown = sum(not view.kind.dropped for view in source.views[: level.dimension])
            index = dimension_index(source.label, shown)
            while any(index in part.indices for part in parts(root)):
                index += "'"
            relations[index] = _solve_for_indices(index, item.value) or _index_equals(index, item)
            subscripts[level.dimension] = Subscript(((index, 1),))
    if not relations or read.fill is None:
        return read
    dtype, zero = read.dtype, zero_of(read.dtype)
    entry: Node = Read(dtype, read.fill, (), source, tuple(subscripts), read.text)
    if read.fill != zero:
        entry = only_where(has(entry), present(entry), zero)
    # With a sum for each dimension, the entries can move along one at a time.
    is_solved = any(
        isinstance(item, Indirect) and isinstance(item.value, Invertible)
        for item in read.subscripts
    )
    found, first = entry, subscripts[source.layout[0].dimension]
    for bound in [(index,) for index in relations] if is_solved else [tuple(relations)]:
        term = only_where(reduce(both, [relations[index] for index in bound]), found, zero)
        found = Fold(dtype, zero, (term,), np.add, bound, zero, True)
        if first.bare in bound:  # the outermost fibers come out of order, so they must be stored
            found = separate(found, dense=False)
    if isinstance(found, Fold) and read.fill == zero:
        return found
    return only_where(has(found), present(found), read.fill)


def _with_terms_listed(fold: Fold) -> Node:
    """Has a scatter list its terms first, if a subscript joins several indices of a sparse operand.

    In `C[(n*i + j) // m, (n*i + j) % m] = A[i,j]`, a sorted copy of that list gives each row of `C`
    its terms. A table of either subscript would have an entry for every `i` and `j`.
    """
    if not is_masked(fold.body):
        return fold
    landing, terms, _ = fold.body.children
    computed = [part.children[0].indices for part in parts(landing) if is_equality(part)]
    walked = [part.indices for part in parts(terms) if isinstance(part, Read) and part.vanishes]
    if not any(len(own & other) > 1 for own in computed for other in walked):
        return fold
    return fold.over((separate(fold.body, dense=False),))


def _solve_for_indices(index: str, value: Node) -> Node | None:
    """Builds `index == value` as a relation that gives the subscript's own indices, if it can.

    c == j // 4       ->  4*c <= j <= 4*c + 3
    c == (j + 1) % 8  ->  j == (c - 1) % 8, and c <= 7
    """

    def number(n: int) -> Node:
        return scalar(literal(INT64.type(n)), INT64)

    def combine(ufunc: np.ufunc, node: Node, n: int) -> Node:
        return Map(INT64, None, (node, number(n)), ufunc, ())

    if not isinstance(value, Invertible):
        return None
    form, divisor = map(affine_of, value.children)
    if not (form and divisor and form.scales):  # its index has been unrolled
        return None
    terms, shift, size = tuple(form.scales.items()), form.offset.value, divisor.offset.value
    coordinate = Coordinate(INT64, None, (), index)
    if value.ufunc is np.floor_divide:
        low, most = combine(np.multiply, coordinate, size), LARGEST // size
        bounds = low, combine(np.add, low, size - 1)
        solved = Between(BOOL, FALSE, bounds, Subscript(terms, shift), 0.0, size - 1.0)
    else:
        ((own, sign),), most = terms, size - 1
        unshifted = combine(np.multiply, combine(np.subtract, coordinate, shift), sign)
        solved = equals(Subscript(((own, 1),)), combine(np.remainder, unshifted, size))
    alone = Subscript(((index, 1),))
    return both(solved, Between(BOOL, FALSE, (NO_LOW, number(most)), alone, -np.inf, float(most)))


def _index_equals(index: str, place: Subscript | Indirect[Node]) -> Node:
    """Builds the relation `index == place`."""
    if isinstance(place, Indirect):
        return equals(Subscript(((index, 1),)), place.value)
    terms = ((index, 1), *((k, -scale) for k, scale in place.terms))
    return equals(Subscript(terms, -place.constant))
