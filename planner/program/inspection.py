"""Answers questions about finished loops, so that lowering need not keep notes as it goes."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy._core import umath

from coiterate.planner.program import loops as program
from coiterate.planner.program.loops import Column
from coiterate.planner.program.replay import RecordedIntegers, SliceExpand, SpreadBack

_PACKAGE = __name__.rpartition(".")[0]


def is_numpy_ufunc(ufunc: np.ufunc) -> bool:
    """Tells whether a ufunc is NumPy's own, and not SciPy's or a user's."""
    return getattr(umath, ufunc.__name__, None) is ufunc


def is_part(item: object) -> bool:
    """Tells whether the value of a field is a loop, stream, column or other part of a program."""
    return _is_part_class(type(item))  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _is_part_class(kind: type) -> bool:
    return kind.__module__.startswith(_PACKAGE) and hasattr(kind, "__dataclass_fields__")


@lru_cache(maxsize=4096)
def inputs_of(part: Any) -> tuple[Any, ...]:
    """Gives the parts of a program that one part refers to directly, in the order of its fields."""
    found, pending = [], [getattr(part, name) for name in reversed(part.__dataclass_fields__)]
    while pending:
        if type(item := pending.pop()) is tuple:
            pending += reversed(item)
        elif is_part(item):
            found.append(item)
    return tuple(found)


@lru_cache(maxsize=64)
def parts_under(root: Any) -> tuple[Any, ...]:
    """Lists a part, such as a sink, and every loop, stream and column that it needs, each once."""
    found, seen = [root], {root}
    for part in found:
        for item in inputs_of(part):
            if item not in seen:
                seen.add(item)
                found.append(item)
    return tuple(found)


def tensors_under(sink: program.Sink) -> set[program.TensorSlot]:
    """Gives the tensors that a sink's loops and columns read."""
    parts = [part for part in parts_under(sink) if not isinstance(part, program.Marks)]
    fields = [field for part in parts for field in vars(part).values()]
    return {field for field in fields if type(field) is program.TensorSlot}


def without_gates(stream: program.Stream | None) -> program.Stream | None:
    """Gives the stream that produces a loop's lanes, under any gates that skip some parents."""
    while isinstance(stream, program.Gated):
        stream = stream.inner
    return stream


def is_always_present(column: Column) -> bool:
    """Tells whether a column is sure to be present in every lane."""
    pending, seen = [column], set()
    while pending:
        if (column := pending.pop()) in seen:
            continue
        seen.add(column)
        match column:
            case program.Position() | program.Payload() | program.Everywhere():
                pass
            case program.Broadcast(present=True) | program.MergedPosition(always=True):
                pass
            case RecordedIntegers():
                pass
            case SpreadBack(body=one, is_fill_present=True):
                pending.append(one)
            case program.Load(position=one) | program.Expand(outer=one):
                pending.append(one)
            case program.Convert(argument=one) | SliceExpand(outer=one):
                pending.append(one)
            case program.Apply():
                pending += [column.arguments[n] for n in column.deciders or column.counted]
            case program.Choose():
                pending += [column.if_true, column.if_false]
            case program.Linear():
                pending += [term for term, _ in column.terms]
                pending += [column.outer] if column.outer else []
            case _:
                return False
    return True


def lies_beside_coordinates(values: Column) -> bool:
    """Tells whether a column loads the values of the very level that its loop walks."""
    position = values.position if isinstance(values, program.Load) else None
    return isinstance(position, program.Position) and position.side == 0


def gather_dot_of(fold: program.Folding, terms: Column) -> program.GatherDot | None:
    """Gives the two arguments of the terms, if a kernel can combine them as it folds.

    There are kernels for sums of products, and for minima and maxima of sums or products. None
    looks at presence, so neither argument may be absent.
    """
    is_wide_integer = fold.dtype.kind in "iu" and fold.dtype.itemsize == 8
    if is_wide_integer and isinstance(terms, program.Convert) and terms.argument.dtype == np.int32:
        terms = terms.argument  # the kernel widens each product
    elif terms.dtype != fold.dtype:
        return None
    if not isinstance(terms, program.Apply):
        return None
    pairing = np.multiply if terms.ufunc is np.square else terms.ufunc
    if fold.ufunc in (np.minimum, np.maximum):
        has_kernel = fold.dtype.char in "fd" and pairing in (np.add, np.multiply)
    else:
        is_dot = fold.ufunc is np.add and pairing is np.multiply
        has_kernel = is_dot and (fold.dtype.char in "fdFD" or is_wide_integer)
    if not (has_kernel and fold.has_identity and all(map(is_always_present, terms.arguments))):
        return None
    return program.GatherDot(pairing, terms.arguments[0], terms.arguments[-1])
