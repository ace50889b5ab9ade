"""Writes subscripts on the left, and index arrays, as relations between indices.

`M[g[i], j] = X[i,j]` is a sum over `i` of `X[i,j]` where `M.0 == g[i]`, and `X[i, c[k]]` is the
one term of `X[i, X.1]` where `X.1 == c[k]`. Each dimension thus has an index of its own.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from coiterate.planner.algebra.tensor_info import TensorInfo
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
    """Gives the term that leaves an item of an array as it was; see `is_neutral_for_all`."""
    if (identity := identity_of(fold, dtype)) is None:  # an extreme of complex numbers
        part = identity_of(fold, np.dtype(float))
        identity = dtype.type(complex(part, part))
    return literal(identity)


def is_neutral_for_all(fold: np.ufunc, dtype: DType) -> bool:
    """Tells whether the neutral term changes no item. `(inf+1j) * (1+0j)` is `inf+nanj`."""
    return not (fold is np.multiply and dtype.kind == "c")


def fold_totals(fold: np.ufunc, items: NDArray[Any], totals: NDArray[Any]) -> None:
    """Folds the total of each item's terms into it. An item with no term stays as it is."""
    has_terms = True if is_neutral_for_all(fold, totals.dtype) else totals != fold.identity
    fold(items, totals, out=items, where=has_terms)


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
    source = read.source
    if not source.label or read.fill is None:  # only an operand's dimensions have their own indices
        return read
    computed = {n: item for n, item in enumerate(read.subscripts) if isinstance(item, Indirect)}
    names = {n: _unused_index(source, n, root) for n in computed}
    if digits := _solve_for_digits({names[n]: item.value for n, item in computed.items()}):
        return _join_digits(read, {n: k for n, k in names.items() if k in digits.indices}, digits)
    joined: dict[int, str] = {}
    for n, level in enumerate(source.layout):
        if (item := computed.get(level.dimension)) is None or level.dense:
            continue
        # At the first level, a table of the subscript's values would cost what the searches do.
        above = read.needs[n - 1] if n else frozenset()
        if (n or isinstance(item.value, Invertible)) and not above.issuperset(item.indices):
            joined[level.dimension] = names[level.dimension]
    if not joined:
        return read
    relations = {
        index: _solve_for_indices(index, computed[n].value) or _index_equals(index, computed[n])
        for n, index in joined.items()
    }
    # With a sum for each dimension, the entries can move along one at a time.
    is_solved = any(isinstance(item.value, Invertible) for item in computed.values())
    found, zero = _read_at(read, joined), zero_of(read.dtype)
    for bound in [(index,) for index in relations] if is_solved else [tuple(relations)]:
        term = only_where(reduce(both, [relations[index] for index in bound]), found, zero)
        found = Fold(read.dtype, zero, (term,), np.add, bound, zero, True)
        # The outermost fibers come out of order, so they must be stored.
        if joined.get(source.layout[0].dimension) in bound:
            found = separate(found, dense=False)
    return _with_fill_of(read, found)


def _join_digits(read: Read, indices: Mapping[int, str], relation: Node) -> Node:
    """Joins a reshape's subscripts: it lists each entry with its new place, and sorts that list."""
    zero = zero_of(read.dtype)
    listed = separate(only_where(relation, _read_at(read, indices), zero), dense=False)
    found = Fold(read.dtype, zero, (listed,), np.add, tuple(indices.values()), zero, True)
    return _with_fill_of(read, found)


def _unused_index(source: TensorInfo, dimension: int, root: Node) -> str:
    """Names an index that runs over an operand's dimension, and that `root` does not use."""
    shown = sum(not view.kind.dropped for view in source.views[:dimension])
    index = dimension_index(source.label, shown)
    while any(index in part.indices for part in parts(root)):
        index += "'"
    return index


def _read_at(read: Read, indices: Mapping[int, str]) -> Node:
    """Reads the same operand with these indices in some dimensions, and with a fill of 0."""
    subscripts = [
        Subscript(((indices[n], 1),)) if n in indices else item
        for n, item in enumerate(read.subscripts)
    ]
    entry = Read(read.dtype, read.fill, (), read.source, tuple(subscripts), read.text)
    zero = zero_of(read.dtype)
    return entry if read.fill == zero else only_where(has(entry), present(entry), zero)


def _with_fill_of(read: Read, joined: Node) -> Node:
    """Gives a join the fill of the read that it replaces."""
    assert read.fill is not None
    if isinstance(joined, Fold) and read.fill == joined.fill:
        return joined
    return only_where(has(joined), present(joined), read.fill)


def _with_terms_listed(fold: Fold) -> Node:
    """Has a scatter list its terms first, if a table of a subscript could dwarf a sparse operand.

    In `C[(n*i + j) // m, (n*i + j) % m] = A[i,j]`, a sorted copy of that list gives each row of `C`
    its terms. A table of either subscript would have an entry for every `i` and `j`. One of a
    single index is no larger than an index array that it reads, but `k // m` reads none.
    """
    if not is_masked(fold.body):
        return fold
    landing, terms, _ = fold.body.children
    computed = [part.children[0] for part in parts(landing) if is_equality(part)]
    walked = [part.indices for part in parts(terms) if isinstance(part, Read) and part.vanishes]
    for value in computed:
        n_shared = max([len(value.indices & indices) for indices in walked], default=0)
        if n_shared > 1 or (n_shared and Read not in map(type, parts(value))):
            return fold.over((separate(fold.body, dense=False),))
    return fold


def _solve_for_indices(index: str, value: Node) -> Node | None:
    """Builds `index == value` as a relation that gives the subscript's own indices, if it can.

    c == j // 4       ->  4*c <= j <= 4*c + 3
    c == (j + 1) % 8  ->  j == (c - 1) % 8, and c <= 7
    """
    if not isinstance(value, Invertible):
        return None
    form, divisor = map(affine_of, value.children)
    if not (form and divisor and form.scales):  # its index has been unrolled
        return None
    terms, shift, size = tuple(form.scales.items()), form.offset.value, divisor.offset.value
    coordinate = Coordinate(INT64, None, (), index)
    if value.ufunc is np.floor_divide:
        low, most = _combine(np.multiply, coordinate, size), LARGEST // size
        bounds = low, _combine(np.add, low, size - 1)
        solved = Between(BOOL, FALSE, bounds, Subscript(terms, shift), 0.0, size - 1.0)
    else:
        ((own, sign),), most = terms, size - 1
        unshifted = _combine(np.multiply, _combine(np.subtract, coordinate, shift), sign)
        solved = equals(Subscript(((own, 1),)), _combine(np.remainder, unshifted, size))
    return both(solved, _at_most(index, most))


class _Digit(NamedTuple):
    """The subscript `number // weight % base`. A leading digit has no `%`, and a base of 0."""

    number: Node
    weight: int
    base: int


def _as_digit(value: Node) -> _Digit:
    """Reads a subscript as a digit. Failing all else, it is the only digit of itself."""
    if isinstance(value, Map) and value.ufunc in (np.floor_divide, np.remainder):
        (number, weight, base), divisor = _as_digit(value.children[0]), affine_of(value.children[1])
        size = divisor.offset.value if divisor and not divisor.scales else 0
        if size > 0 and base % size == 0:
            if value.ufunc is np.remainder:
                return _Digit(number=number, weight=weight, base=size)
            return _Digit(number=number, weight=weight * size, base=base // size)
    return _Digit(number=value, weight=1, base=0)


def _solve_for_digits(subscripts: Mapping[str, Node]) -> Node | None:
    """Relates indices to the subscripts that are all the digits of one affine form, if any are.

    a == k // 8, b == k % 8  ->  k == 8*a + b, and b <= 7
    """
    digits = {index: _as_digit(value) for index, value in subscripts.items()}
    for leading, (number, top, base) in digits.items():
        is_invertible = isinstance(subscripts[leading], Invertible) and not base
        if not (is_invertible and (form := affine_of(number)) and form.scales):
            continue
        total = _combine(np.multiply, Coordinate(INT64, None, (), leading), top)
        bounds, reached = [_at_most(leading, LARGEST // top)], 1
        for index, digit in sorted(digits.items(), key=lambda pair: pair[1].weight):
            if digit.number == number and digit.base and digit.weight == reached < top:
                term = _combine(np.multiply, Coordinate(INT64, None, (), index), reached)
                total = Map(INT64, None, (total, term), np.add, ())
                bounds.append(_at_most(index, digit.base - 1))
                reached *= digit.base
        if reached == top > 1:
            whole = Subscript(tuple(form.scales.items()), form.offset.value)
            return reduce(both, [equals(whole, total), *bounds])
    return None


def _integer(number: int) -> Node:
    return scalar(literal(INT64.type(number)), INT64)


def _combine(ufunc: np.ufunc, node: Node, number: int) -> Node:
    """Builds `ufunc(node, number)` in int64."""
    return Map(INT64, None, (node, _integer(number)), ufunc, ())


def _at_most(index: str, most: int) -> Node:
    """Builds the relation `index <= most`."""
    alone = Subscript(((index, 1),))
    return Between(BOOL, FALSE, (NO_LOW, _integer(most)), alone, -np.inf, float(most))


def _index_equals(index: str, place: Subscript | Indirect[Node]) -> Node:
    """Builds the relation `index == place`."""
    if isinstance(place, Indirect):
        return equals(Subscript(((index, 1),)), place.value)
    terms = ((index, 1), *((k, -scale) for k, scale in place.terms))
    return equals(Subscript(terms, -place.constant))
