"""Builds `topk`, `bottomk`, `argmax` and `argmin`.

Each is a step that keeps the greatest entries along one index, and the expression reads that
step's result as it would a sparse operand. The least are the greatest of the reversed values.
"""

from collections.abc import Sequence
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np

from coiterate.planner.algebra.elementwise import (
    TRUE,
    Value,
    Weak,
    absent,
    apply,
    cast,
    has,
    present,
)
from coiterate.planner.algebra.expressions import (
    Absent,
    Coordinate,
    Node,
    Read,
    Scalar,
    Select,
    parts,
)
from coiterate.planner.algebra.reductions import INT64, MAX_COUNT, reduction, split_on
from coiterate.planner.algebra.tensor_info import TensorInfo, plain_view, spread_hints
from coiterate.planner.errors import ExpressionError, ShapeError
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.syntax import Indirect, Subscript
from coiterate.planner.program.constants import (
    Constant,
    Facts,
    argument,
    derived,
    is_zero,
    literal,
    zero_of,
)
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import base_name, extent_of, extent_symbol
from coiterate.planner.records import record


@record
class Ranked(Node):
    """The root of a step that keeps the `count` greatest entries of its first child along `index`.

    A second child is the value where the first is absent. Those coordinates then compete
    too, in the fibers that have any entry.
    """

    index: str
    count: Constant
    rough_count: int
    is_reduction: bool  # as `argmax` is; unlike `topk`, it leaves no `index` in the expression
    nan_wins: bool

    @cached_property
    def indices(self) -> frozenset[str]:
        return frozenset([self.index]).union(*[child.indices for child in self.children])

    def stores_candidates(self, part: Node) -> bool:
        """Tells whether a temporary of this part would be as large as all that is selected from."""
        return part.indices >= self.indices

    @cached_property
    def dimensions(self) -> tuple[str, ...]:
        """The indices of the step's result, with the one that it selects along last."""
        return (*sorted(self.indices - {self.index}), self.index)

    @cached_property
    def result(self) -> "Unscheduled":
        """Describes what is kept, in the format that it has as a result."""
        rank = len(self.dimensions)
        dense_rows = rank == 2 and not any(map(_is_hypersparse_matrix, _own_reads(self)))
        layout = layout_of("csr" if dense_rows else "csf", rank)
        shape = tuple(map(extent_of, self.dimensions))
        views, hints = tuple(map(plain_view, shape)), spread_hints(layout, (1,) * rank, 1)
        return Unscheduled("", layout, self.dtype, shape, None, views, hints, "", ranked=self)


@record
class Unscheduled(TensorInfo):
    """Stands for the result of a selection, until the scheduler has given it a step."""

    ranked: Ranked = field(kw_only=True)


def best_entries(
    facts: Facts, name: str, index: str, count: Value, body: Node, at: Subscript | Indirect[Node]
) -> Node:
    """Gives `topk` or `bottomk` along `index`, read at `at`. Refuses a complex `body`."""
    if body.dtype.kind == "c":
        raise TypeError(f"{name} cannot order complex values; select by abs(...) or real(...)")
    n = _check_count(facts, name, count)
    fill = body.fill or zero_of(body.dtype)
    least = name == "bottomk"
    keys = sort_keys(facts, body, least)
    key_fill = sort_keys(facts, absent(fill, body.dtype), least).fill
    rough = facts.ask(next_power_of_two, n)
    ranked = Ranked(keys.dtype, keys.fill, (keys,), index, n, rough, False, not least)
    kept = read_result(ranked, name, key_fill, at)
    return cast(reverse_order(facts, kept) if least else kept, body.dtype)


def place_of_extreme(facts: Facts, name: str, index: str, body: Node) -> Node:
    """Gives `argmax` or `argmin` along `index`. Raises ShapeError if its extent is 0."""
    if facts.ask(is_zero, argument(extent_symbol(index))):
        raise ShapeError(f"{name} of no values has no result: {base_name(index)} has extent 0")
    children = candidates(sort_keys(facts, body, name == "argmin"), index)
    one = literal(np.int64(1))
    ranked = Ranked(children[0].dtype, children[0].fill, children, index, one, 1, True, True)
    winner = has(read_result(ranked, name, zero_of(ranked.dtype), Subscript(((index, 1),))))
    coordinate = apply(facts, np.multiply, [winner, Coordinate(INT64, None, (), index)])
    place = reduction(facts, np.add, (index,), coordinate)
    return present(place) if body.fill is None else place


def candidates(body: Node, *indices: str) -> tuple[Node, ...]:
    """Gives the lanes that a reduction over `indices` must visit, and the value of any others."""
    split = split_on(body, indices)
    if split is None or split.visited is TRUE:
        return (present(body),)
    if isinstance(split.rest, Absent):
        return body, split.rest
    zero = zero_of(body.dtype)
    branches = present(body), absent(zero, body.dtype)
    return Select(body.dtype, zero, (split.visited, *branches), 2), split.rest


def reads_for_kind(root: Node, reads: Sequence[Read]) -> Sequence[Read]:
    """Lists the reads that decide a result's format. A `topk` is one, and hides its body's."""
    if not any(isinstance(read.source, Unscheduled) for read in _own_reads(root)):
        return reads
    found: list[Read] = []
    for read in _own_reads(root):
        if isinstance(read.source, Unscheduled) and (ranked := read.source.ranked).is_reduction:
            found += reads_for_kind(ranked, _own_reads(ranked))
        else:
            found.append(read)
    return found


def _own_reads(root: Node) -> list[Read]:
    """Lists an expression's reads, without those of its index arrays."""
    return [part for part in parts(root) if isinstance(part, Read)]


def _is_hypersparse_matrix(read: Read) -> bool:
    """Tells whether a read is of a matrix that stores nothing for an empty row or column."""
    source = read.source
    layout = source.tiled_layout or source.layout
    levels = [level for level in layout if not source.views[level.dimension].kind.dropped]
    is_matrix = len({level.dimension for level in levels}) == 2
    return is_matrix and not any(level.dense for level in levels)


def read_result(
    ranked: Ranked, name: str, fill: Constant | None, at: Subscript | Indirect[Node]
) -> Read:
    """Builds a read of what a selection keeps, at the subscript `at` along its index."""
    subscripts = (*[Subscript(((k, 1),)) for k in ranked.dimensions[:-1]], at)
    text = f"{name}[{','.join(map(str, subscripts))}]"
    return Read(ranked.dtype, fill, (), ranked.result, subscripts, text)


def sort_keys(facts: Facts, body: Node, least: bool) -> Node:
    """Gives values whose greatest are the wanted ones, in a dtype that the kernel takes."""
    keys = cast(body, _key_dtype(body.dtype))
    return reverse_order(facts, keys) if least else keys


def _key_dtype(dtype: DType) -> DType:
    if dtype.kind in "fc":
        return np.promote_types(dtype, np.float32)
    return dtype if dtype == np.uint64 else np.promote_types(dtype, np.int32)


def reverse_order(facts: Facts, keys: Node) -> Node:
    """Reverses the order of values; doing so twice gives the same bits back."""
    return apply(facts, reversal_of(keys.dtype), [keys])


def reversal_of(dtype: DType) -> np.ufunc:
    """Gives the function that reverses the order of a dtype's values."""
    return np.negative if dtype.kind in "fc" else np.invert


def _check_count(facts: Facts, name: str, count: Value) -> Constant:
    """Gives the count of a `topk` as an int64, and refuses all but a non-negative integer."""
    if not isinstance(count, Weak | Scalar):
        raise ExpressionError(f"the count of {name} is an integer literal or a scalar operand")
    dtype = np.dtype(count.type) if isinstance(count, Weak) else count.dtype
    if dtype.kind not in "iu":
        raise TypeError(f"the count of {name} must be an integer, not {dtype}")
    if facts.ask(_is_negative, count.value):
        raise ExpressionError(f"the count of {name} cannot be negative")
    return derived(_as_int64, count.value)


def _is_negative(count: Any) -> bool:
    return bool(count < 0)


def _as_int64(count: Any) -> np.int64:
    return np.int64(min(int(count), MAX_COUNT))


def next_power_of_two(count: Any) -> int:
    return 1 << int(count).bit_length()
