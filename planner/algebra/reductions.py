"""Builds reductions, so that the lanes which hold no entry are counted and never visited."""

import math
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from coiterate.planner.algebra.defaults import NO_ENTRIES, follows_absence
from coiterate.planner.algebra.elementwise import (
    BOOL,
    FALSE,
    ON_BOOLS,
    TRUE,
    absent,
    apply,
    both,
    cast,
    either,
    has,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Cast,
    Complete,
    Coordinate,
    Fold,
    Has,
    Map,
    Node,
    Present,
    Pruned,
    Select,
    is_masked,
)
from coiterate.planner.algebra.products import widen_product
from coiterate.planner.errors import ExpressionError, ShapeError
from coiterate.planner.program import constants
from coiterate.planner.program.constants import Constant, Facts, argument, derived, literal, zero_of
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import base_name, extent_symbol

INT64 = np.dtype(np.int64)
MAX_COUNT = 2**62
IDEMPOTENT = {
    *(np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.logical_and, np.logical_or, np.bitwise_and, np.bitwise_or),
}


class Split(NamedTuple):
    """Wherever `visited` is false, a node equals `rest`, which is free of the reduced indices."""

    visited: Node
    rest: Node


@lru_cache(maxsize=256)
def reduced_dtype(ufunc: np.ufunc, dtype: DType) -> DType:
    """Gives the dtype of NumPy's reduction, and refuses a ufunc whose order of terms matters."""
    name = ufunc.__name__
    try:
        result: DType = ufunc.reduce(np.ones(1, dtype)).dtype
        if ufunc.resolve_dtypes((result, result, None)) != (result,) * 3:
            raise TypeError("its result has another dtype than its arguments")
    except (TypeError, AttributeError) as error:
        raise TypeError(f"{name} cannot reduce dtype {dtype} ({error})") from None
    if getattr(np, name, None) is ufunc and ufunc not in (np.lcm, np.equal, np.not_equal):
        try:
            ufunc.reduce(np.ones((1, 1), dtype), axis=(0, 1))
        except ValueError:
            raise ExpressionError(
                f"reduce needs an associative and commutative ufunc, which {name} is not"
            ) from None
    return result


def identity_of(ufunc: np.ufunc, dtype: DType) -> Any:
    """Gives the value that changes nothing under a ufunc, such as inf for `minimum`, or None."""
    if ufunc.identity is not None:
        return constants.cast_value(ufunc.identity, dtype)
    if ufunc not in (np.minimum, np.maximum, np.fmin, np.fmax) or dtype.kind == "c":
        return None
    least = ufunc in (np.minimum, np.fmin)
    if dtype.kind == "f":
        return dtype.type(np.nan if ufunc in (np.fmin, np.fmax) else np.inf if least else -np.inf)
    if dtype.kind == "b":
        return np.bool_(least)
    return dtype.type(np.iinfo(dtype).max if least else np.iinfo(dtype).min)


def reduce_copies(ufunc: np.ufunc, value: Any, *extents: int) -> Any:
    """Reduces as many copies of one value as the product of the extents, by repeated doubling."""
    count, total = math.prod(extents), identity_of(ufunc, value.dtype)
    while count:
        if count & 1:
            total = value if total is None else ufunc(total, value)
        value, count = ufunc(value, value), count >> 1
    return total


def _classify_count(*extents: int) -> int:
    """Gives 0 if the product of the extents is 0, 2 if it is above `MAX_COUNT`, and else 1."""
    count = math.prod(extents)
    return (count > 0) + (count > MAX_COUNT)


def _extent_constants(indices: tuple[str, ...]) -> list[Constant]:
    return [argument(extent_symbol(index)) for index in indices]


def is_empty(facts: Facts, indices: tuple[str, ...]) -> bool:
    """Tells whether a reduction over these indices has no terms, since an extent is 0."""
    return not facts.ask(_classify_count, *_extent_constants(indices))


def reduction(facts: Facts, ufunc: np.ufunc, indices: tuple[str, ...], body: Node) -> Node:
    """Builds a reduction over every coordinate of `indices`, with NumPy's dtype and empty case.

    Raises ShapeError if an extent is 0 and the ufunc has no identity.
    """
    dtype = reduced_dtype(ufunc, body.dtype)
    if is_empty(facts, indices):
        if ufunc.identity is None:
            names = " or ".join(map(base_name, indices))
            raise ShapeError(f"{ufunc.__name__} of no values has no result: {names} has extent 0")
        empty = literal(identity_of(ufunc, dtype))
        if body.fill is None:
            return Present(dtype, None, (scalar(empty, dtype),))
        return absent(empty, dtype)
    ufunc = ON_BOOLS.get(ufunc, ufunc) if dtype == BOOL else ufunc
    narrow = dtype == np.float16 and ufunc in (np.add, np.multiply)
    working = np.dtype(np.float32) if narrow else dtype
    terms = cast(body, dtype)
    # NumPy too multiplies halves in single precision when it sums their products.
    terms = widen_product(working, terms) if narrow and ufunc is np.add else cast(terms, working)
    return cast(_build_fold(facts, ufunc, indices, terms), dtype)


def _build_fold(facts: Facts, ufunc: np.ufunc, indices: tuple[str, ...], body: Node) -> Node:
    """Builds a reduction that visits only the entries of `body`, yet counts its absent values."""
    dtype, identity = body.dtype, identity_of(ufunc, body.dtype)
    start = zero_of(dtype) if identity is None else literal(identity)
    fill = None if body.fill is None else start
    fold = Fold(dtype, fill, (body,), ufunc, indices, start, identity is not None)
    if ufunc in IDEMPOTENT and (grouped := fold_groups(facts, fold)):
        return grouped
    split = split_on(body, indices)
    plain = split is None or isinstance(split.rest, Absent)
    if plain and len(indices) > 1:
        for index in indices:
            alone = split_on(body, (index,))
            if alone is not None and not isinstance(alone.rest, Absent):
                return _fold_one_index_first(facts, ufunc, index, indices, body)
    if split is None or split.visited is TRUE:
        return fold.like(indices, present(body))
    if plain and identity is not None and body.fill is not None:
        if facts.ask(constants.same, body.fill, start):
            return fold
        if _entries_beat_fill(
            facts, ufunc, body
        ):  # so it does not matter whether any lane is absent
            return apply(facts, ufunc, [fold, scalar(body.fill, dtype)])
    if len(indices) > 1 and facts.ask(_classify_count, *_extent_constants(indices)) > 1:
        return _fold_one_index_first(facts, ufunc, indices[-1], indices, body)
    return _fold_with_absent_values(facts, fold, split)


def _entries_beat_fill(facts: Facts, ufunc: np.ufunc, body: Node) -> bool:
    """Tells whether every present value wins against the fill, as in `max(j, abs(A[i,j]))`."""
    values = body
    while is_masked(values):
        values = values.children[1]
    # The fill of a `where` under this counts as a value, so the search stops here.
    values = values.children[0] if isinstance(values, Present) else values
    if body.fill is None or body.dtype.kind not in "iuf":
        return False
    if ufunc is np.minimum and isinstance(values, Coordinate):
        return bool(
            facts.ask(_is_at_least_last_coordinate, body.fill, *_extent_constants((values.index,)))
        )
    is_size = isinstance(values, Map) and values.ufunc in (np.absolute, np.square)
    kinds = "uf" if is_size else "iu" if isinstance(values, Coordinate) else "u"
    return ufunc is np.maximum and body.dtype.kind in kinds and facts.ask(_at_most_zero, body.fill)


def _is_at_least_last_coordinate(fill: Any, extent: int) -> bool:
    return int(fill) >= extent - 1


def _at_most_zero(fill: Any) -> bool:
    return bool(fill <= 0)


def fold_groups(facts: Facts, fold: Fold) -> Node | None:
    """Builds a fold by label, such as `max(i, where(g[i] == c, X[i,j], -inf))`, over entries alone.

    The fill of `X` then joins each group that has more members than entries. Other folds give None.
    """
    body, dtype, indices = fold.body, fold.dtype, fold.bound
    if not (isinstance(body, Select) and body.default == 2 and body.fill and fold.has_identity):
        return None
    chosen, branch, other = body.children
    if not (
        isinstance(chosen, Between) and isinstance(branch, Present) and isinstance(other, Absent)
    ):
        return None
    sparse = branch.children[0]
    if (
        sparse.fill is None
        or sparse.indices <= chosen.indices
        or not chosen.indices >= set(indices)
    ):
        return None
    if not (sparse.vanishes and facts.ask(constants.same, body.fill, fold.identity)):
        return None
    stored, nothing = both(chosen, has(sparse)), absent(fold.identity, dtype)
    entries = present(
        fold.like(indices, Select(dtype, fold.identity, (stored, branch, nothing), 2))
    )
    n_chosen = _count_present(chosen, indices)
    gaps = apply(facts, np.less, [present(_count_present(stored, indices)), present(n_chosen)])
    with_fill = apply(facts, fold.ufunc, [entries, scalar(sparse.fill, dtype)])
    value = Select(dtype, None, (gaps, with_fill, entries), 0)
    return Select(dtype, fold.identity, (has(n_chosen), value, nothing), 2)


def counted_flags(fold: Fold) -> Node | None:
    """Gives the bools that a fold counts, if it is a sum of bools cast to int64."""
    body = fold.body
    if not (fold.ufunc is np.add and fold.dtype == np.int64 and isinstance(body, Cast)):
        return None
    return body.children[0] if body.children[0].dtype.kind == "b" else None


def _count_present(flags: Node, indices: tuple[str, ...]) -> Fold:
    zero = zero_of(INT64)
    return Fold(INT64, zero, (cast(flags, INT64),), np.add, indices, zero, True)


def _fold_one_index_first(
    facts: Facts, ufunc: np.ufunc, index: str, indices: tuple[str, ...], body: Node
) -> Node:
    """Builds `f(i, j, body)` as `f(i, f(j, body))`, where `j` is `index`."""
    others = tuple(other for other in indices if other != index)
    return _build_fold(facts, ufunc, others, _build_fold(facts, ufunc, (index,), body))


def _fold_with_absent_values(facts: Facts, fold: Fold, split: Split) -> Node:
    """Builds a `Complete`: the fold of the visited lanes, with `split.rest` for each other lane."""
    body, ufunc, indices = fold.body, fold.ufunc, fold.bound
    if isinstance(split.rest, Absent):
        visited, partial = has(body), fold
    else:
        visited = both(split.visited, either(has(body), has(split.rest)))
        branches = present(body), absent(fold.identity, fold.dtype)
        partial = fold.like(indices, Select(fold.dtype, fold.identity, (visited, *branches), 2))
    count = _count_present(visited, indices)
    fill, annihilates = body.fill, False
    if fill is not None:
        annihilates = ufunc is np.multiply and facts.ask(constants.is_zero, fill)
        extents = [literal(1)] if ufunc in IDEMPOTENT or annihilates else _extent_constants(indices)
        fill = derived(reduce_copies, literal(ufunc), fill, *extents)
    children = partial, count, split.rest
    return Complete(fold.dtype, fill, children, fold, ufunc in IDEMPOTENT, annihilates)


def split_on(node: Node, indices: tuple[str, ...]) -> Split | None:
    """Splits a node into the lanes that a reduction over `indices` must visit, and all the rest.

    Over `j`, `A[i,j] + x[i]` is visited at the entries of `A`, and is `x[i]` elsewhere. Gives None
    if the node varies with the indices even where it has no entry, as `A[i,j] + x[j]` does.
    """
    return _split(node, frozenset(indices), {})


def _split(node: Node, indices: frozenset[str], done: dict[Node, Split | None]) -> Split | None:
    """Does the work of `split_on`, and keeps each part's answer in `done`."""
    if not node.indices & indices:
        return Split(NO_ENTRIES, node)
    if node not in done:
        done[node] = None if node.fill is None else Split(has(node), absent(node.fill, node.dtype))
        if isinstance(node, Map | Cast | Select | Present):
            splits = [_split(child, indices, done) for child in node.children]
            known = [split for split in splits if split is not None]
            gone = [split is not None and isinstance(split.rest, Absent) for split in splits]
            if len(known) == len(splits) and not follows_absence(node, gone):
                visited = reduce(either, [split.visited for split in known])
                done[node] = Split(visited, node.over(tuple(split.rest for split in known)))
            elif isinstance(node, Select) and done[node] is None:
                done[node] = _split_by_condition(node, *splits)
    return done[node]


def _split_by_condition(node: Select, test: Split | None, *branches: Split | None) -> Split | None:
    """Splits a `where` of which only one branch splits, by visiting all that choose the other."""
    usual = 1 if branches[0] is None else 0
    if test is None or (branch := branches[usual]) is None:
        return None
    visited = either(test.visited, branch.visited)
    if not isinstance(test.rest, Absent):
        other = test.rest if usual else Map(BOOL, None, (present(test.rest),), np.logical_not, ())
        visited = either(visited, Has(BOOL, FALSE, (Pruned(BOOL, FALSE, (present(other),)),)))
    elif node.default != usual + 1:
        return None
    return None if test.visited is NO_ENTRIES else Split(visited, branch.rest)
