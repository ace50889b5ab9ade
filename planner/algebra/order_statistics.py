"""Builds `sort`, `argsort` and `median`.

Each is a step that lists a fiber's values by rank, and the expression reads that step's result as
it would a sparse operand. The step lists nothing for an empty fiber, whose answer is known.
"""

from typing import Any

import numpy as np

from coiterate.planner.algebra.elementwise import (
    apply,
    cast,
    has,
    only_where,
    present,
    scalar,
    where,
)
from coiterate.planner.algebra.expressions import Absent, Coordinate, Node, Read
from coiterate.planner.algebra.functions import mean
from coiterate.planner.algebra.reductions import INT64, reduction
from coiterate.planner.algebra.selections import (
    Ranked,
    candidates,
    next_power_of_two,
    read_result,
    sort_keys,
)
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
from coiterate.planner.program.sizes import extent_symbol
from coiterate.planner.records import record

FEW_RANKS = 16  # if at most one part in this many of a fiber is wanted, the rest is not sorted


@record
class Sorted(Ranked):
    """The root of a step that lists `count` of each fiber's values by rank, from `first` on.

    The value of rank `first + n` lies at coordinate `n`. If `n_least` is given, only so many of
    the least values are sorted; the children are then in reversed order, to keep their greatest.
    """

    first: Constant
    n_least: Constant | None
    gives_coordinates: bool  # in place of the values
    gives_absent: bool  # or else the ranks that absent values have are left out


def item_of_sorted(
    facts: Facts, name: str, index: str, body: Node, rank: Subscript | Indirect[Node]
) -> Node:
    """Gives item `rank` of `body` sorted along `index`, or for `argsort`, its coordinate."""
    _refuse_complex(name, body)
    is_one = isinstance(rank, Subscript) and not rank.terms
    first, count, at = literal(np.int64(0)), _count_reached(rank, index), rank
    if isinstance(rank, Subscript) and is_one:
        first, count, at = literal(np.int64(rank.constant)), literal(np.int64(1)), Subscript(())
    step, rest = _sorting_step(facts, name, index, body, first, count, is_one)
    listed = read_result(step, name, zero_of(step.dtype), at)
    if name == "argsort":
        return present(where(facts, has(listed), present(listed), _value_of(facts, rank)))
    found = _or_else(facts, listed, cast(listed, body.dtype), rest)
    return found if is_one else present(found)


def median(facts: Facts, index: str, body: Node) -> Node:
    """Gives the mean of the middle one or two values along `index`, or NaN if any is NaN."""
    _refuse_complex("median", body)
    extent = argument(extent_symbol(index))
    if facts.ask(is_zero, extent):
        return mean(facts, (index,), body)
    dtype = body.dtype if body.dtype.kind == "f" else np.dtype(float)
    working = np.promote_types(dtype, np.float32)
    first, count = derived(_lower_middle, extent), derived(_count_middle, extent)
    step, rest = _sorting_step(facts, "median", index, body, first, count, True)
    middle: Read = read_result(step, "median", zero_of(step.dtype), Subscript(((index, 1),)))
    total = reduction(facts, np.add, (index,), cast(middle, working))
    value = apply(facts, np.divide, [total, cast(scalar(count, INT64), working)])
    return _or_else(facts, total, cast(value, dtype), rest and cast(rest, dtype))


def _sorting_step(
    facts: Facts, name: str, index: str, body: Node, first: Constant, count: Constant, whole: bool
) -> tuple[Sorted, Node | None]:
    """Builds the step, and gives the body's value between its entries if it has any gaps.

    If the step is `whole`, it lists every wanted rank of a fiber that has an entry.
    """
    needed, extent = derived(np.add, first, count), argument(extent_symbol(index))
    keeps_few = facts.ask(_is_few, needed, extent)
    children = candidates(body, index)
    keys = tuple(sort_keys(facts, child, keeps_few) for child in children)
    dtype = INT64 if name == "argsort" else keys[0].dtype
    step = Sorted(
        *(dtype, keys[0].fill and zero_of(dtype), keys, index),
        *(count, facts.ask(next_power_of_two, count), True, name == "median"),
        *(first, needed if keeps_few else None, name == "argsort", whole or name == "argsort"),
    )
    return step, children[1] if children[1:] else None


def _or_else(facts: Facts, listed: Node, value: Node, rest: Node | None) -> Node:
    """Gives `value` where the step has `listed` something, and the body's other value elsewhere."""
    if rest is None:
        return present(value)
    if isinstance(rest, Absent) and rest.fill is not None:
        return only_where(has(listed), present(value), rest.fill)
    return where(facts, has(listed), present(value), rest)


def _count_reached(rank: Subscript | Indirect[Node], index: str) -> Constant:
    """Counts the ranks up to the greatest that a subscript can name."""
    if isinstance(rank, Indirect):
        return derived(np.int64, argument(extent_symbol(index)))
    rising = [(scale, argument(extent_symbol(k))) for k, scale in rank.terms if scale > 0]
    count = literal(rank.constant + 1)
    for scale, extent in rising:
        count = derived(_add_reach, count, literal(scale), extent)
    return derived(_within, count, argument(extent_symbol(index)))


def _value_of(facts: Facts, rank: Subscript | Indirect[Node]) -> Node:
    """Gives a subscript as an int64 value."""
    if isinstance(rank, Indirect):
        return rank.value
    value: Node = scalar(literal(np.int64(rank.constant)), INT64)
    for index, scale in rank.terms:
        factors = Coordinate(INT64, None, (), index), scalar(literal(np.int64(scale)), INT64)
        value = apply(facts, np.add, [value, apply(facts, np.multiply, list(factors))])
    return value


def _refuse_complex(name: str, body: Node) -> None:
    if body.dtype.kind == "c":
        raise TypeError(f"{name} cannot order complex values; use abs(...) or real(...)")


# Guards and constants name these functions, and call them with each call's own extents.


def _lower_middle(extent: int) -> np.int64:
    return np.int64((extent - 1) // 2)


def _count_middle(extent: int) -> np.int64:
    return np.int64(2 - extent % 2)


def _add_reach(count: int, scale: int, extent: int) -> int:
    return count + scale * (extent - 1)


def _within(count: int, extent: int) -> np.int64:
    return np.int64(min(max(count, 0), extent))


def _is_few(count: Any, extent: int) -> bool:
    return bool(count <= extent // FEW_RANKS)
