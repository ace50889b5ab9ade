"""Rewrites index arrays, which must be in memory, as the affine accesses that can be split.

A gather becomes a read of the rows that Dask takes, and a sum by label becomes a sum of the terms
whose label equals the result's index.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import dask.array as da
import numpy as np

from coiterate.array_ops.rebuild import has_gaps
from coiterate.construct import astensor
from coiterate.dask.chunks import joined
from coiterate.dask.graph import Chunked, chunked
from coiterate.planner.chunked.result_info import Names, is_sparse
from coiterate.planner.errors import ExpressionError
from coiterate.planner.language.syntax import (
    Access,
    AnySubscript,
    Assignment,
    Expression,
    IndexValue,
    Indirect,
    Number,
    Reduction,
    Subscript,
)
from coiterate.planner.language.unparse import (
    access,
    accesses_in,
    assignment_text,
    bare,
    call,
    operate,
    replace_leaves,
)
from coiterate.plans import compute
from coiterate.tensor import Tensor


def check_in_memory(assignment: Assignment, names: Mapping[str, Any]) -> None:
    """Refuses a lazy index array, whose entries could be neither checked nor routed."""
    for name in sorted(assignment.index_arrays):
        if isinstance(names.get(name), da.Array):
            raise TypeError(
                f"the index array {name} is lazy, but its entries decide what each task reads; "
                f"pass {name}.compute()"
            )


def summed_by_label(assignment: Assignment, body: Expression) -> Expression:
    """Gives a right side for the result's own indices, if index arrays place its terms."""
    tests, summed = [], {}
    for index, place in zip(assignment.indices, assignment.places, strict=False):
        if isinstance(place, Indirect):
            tests.append(operate("equal", place.value, IndexValue(index)))
            summed.update(dict.fromkeys(k for k in place.indices if k not in assignment.indices))
        elif place.bare != index:
            raise ExpressionError(
                f"the subscript {place} on the left cannot be split over chunks; with Dask, the "
                "left side takes distinct bare indices and index arrays"
            )
    if not tests:
        return body
    landed = reduce(lambda a, b: operate("bitwise_and", a, b), tests)
    terms = call("where", landed, body, Number(False))
    return Reduction("add", tuple(summed), terms) if summed else terms


def without_gathers(
    body: Expression, scope: Names, operands: dict[str, Chunked], names: Mapping[str, Any]
) -> Expression:
    """Adds an operand to `scope` and `operands` for each access through an index array."""

    def entries(subscript: Indirect[Expression]) -> Any:
        """Gives every entry that a subscript reaches, with a dimension for each of its indices."""
        indices = tuple(dict.fromkeys(subscript.indices))
        arrays = dict(names)

        def as_array(inner: AnySubscript) -> AnySubscript:
            """Computes an inner subscript first, since a definition can put arithmetic in it."""
            if isinstance(inner, Subscript):
                return inner
            if not inner.indices:
                return Subscript((), int(entries(inner)))
            arrays[name := "_".join(["inner", *arrays])] = entries(inner)
            array = access(name, bare(list(dict.fromkeys(inner.indices))))
            return Indirect(array, inner.indices, array.text)

        def flattened(leaf: Access | IndexValue) -> Expression:
            if isinstance(leaf, IndexValue):
                return leaf
            return access(leaf.name, [as_array(inner) for inner in leaf.subscripts])

        value = replace_leaves(subscript.value, flattened)
        keywords = {item.name: arrays[item.name] for item in accesses_in(value)}
        extents = {index: scope.extents[index] for index in indices}
        text = assignment_text("_".join(["at", *arrays, *indices]), indices, value)
        return compute(text, **keywords, **extents)

    def row_major(subscript: AnySubscript) -> Subscript:
        if isinstance(subscript, Subscript):
            return subscript
        indices = tuple(dict.fromkeys(subscript.indices))
        sizes = [max(scope.extents[index], 1) for index in indices]
        return Subscript(tuple((k, math.prod(sizes[n + 1 :])) for n, k in enumerate(indices)))

    def taken(leaf: Access | IndexValue) -> Expression:
        if isinstance(leaf, IndexValue) or Indirect not in map(type, leaf.subscripts):
            return leaf
        if leaf.text not in operands:
            array, _, promise = operands[leaf.name]
            if promise.sparse:  # SciPy's chunks would lose their format, or not be taken at all
                array = array.map_blocks(_as_sparse, meta=_as_sparse(array._meta))
            for dimension, subscript in enumerate(leaf.subscripts):
                if isinstance(subscript, Indirect):
                    array = _take(array, np.ravel(entries(subscript)), dimension)
            operands[leaf.text] = chunked(array, promise)
            scope.kinds[leaf.text] = scope.kinds[leaf.name]
        return access(leaf.text, [row_major(subscript) for subscript in leaf.subscripts])

    return replace_leaves(body, taken)


def _as_sparse(chunk: Any) -> Tensor:
    """Gives a Tensor whose absent entries stay so when it is indexed, as padding would not."""
    tensor = astensor(chunk)
    if is_sparse(tensor._layout()) or not has_gaps(tensor):
        return tensor
    return joined([tensor], [(0,) * tensor.ndim], tensor.shape)


def _take(array: Any, coordinates: Any, dimension: int) -> Any:
    """Does as `da.take`, but keeps a vector sparse, and copes with empty chunks."""
    if array.ndim == 1 and isinstance(array._meta, Tensor):  # `t[rows]` alone would be dense
        return _take(array[:, None], coordinates, dimension)[:, 0]
    sizes = array.chunks[dimension]
    if 0 in sizes and any(sizes):  # Dask fails where the mean chunk is shorter than one coordinate
        kept = [number for number, size in enumerate(sizes) if size]
        array = array.blocks[(*[slice(None)] * dimension, kept)]
    return da.take(array, coordinates.astype(np.intp), axis=dimension)
