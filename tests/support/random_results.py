"""Draws a case's last statement: its left side, its right side, and what it is written into."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import oracle
import terms


class Result(NamedTuple):
    left: str
    term: terms.Term
    expected: np.ndarray
    present: np.ndarray  # where the right side is, or where a term of it lands
    indices: list | None  # on the left, if they are distinct and bare
    into: str | None = None  # the operand that is written into
    accumulates: bool = False
    gives_shape: bool = False  # by a co.Result


def draw_result(maker):
    crossed = maker.tier == "d"
    if crossed and maker.left and maker.chance(0.2):
        return placed(maker)
    if crossed and maker.left and maker.chance(0.2):
        return updated(maker)
    term = maker.right_side()
    left = [index for index in maker.left if index in term.indices or maker.chance(0.2)]
    result = with_bare_indices(maker, term, left)
    if crossed and left and term.structured and maker.chance(0.25):
        return into_wider_pattern(maker, result, maker.chance(0.5) and term.fill == 0)
    if maker.chance(0.15):
        return written(result, draw_array(maker, result), maker.chance(0.6))
    return result._replace(gives_shape=crossed and bool(left) and maker.chance(0.1))


def with_bare_indices(maker, term, left):
    absent = False if term.value.absent is None else term.value.absent
    expected, present = maker.grid.arranged(term.data, left), ~maker.grid.arranged(absent, left)
    return Result(f"R[{','.join(left)}]" if left else "R", term, expected, present, left)


def placed(maker):
    """A left side with any subscripts, on which terms add up."""
    rng, left, grid = maker.rng, maker.left, maker.grid
    term = maker.right_side()
    maker.gathers, maker.affine, maker.partial = 0.4, 0.4, []
    indices = left + [rng.choice(left)] * maker.chance(0.2)
    places, shape = zip(*(maker.subscript(index, left) for index in indices), strict=True)
    texts, used = [place.text for place in places], {k for place in places for k in place.indices}
    terms.refuse(used != set(left) or sorted(texts) == sorted(left) or np.prod(shape) > 50_000)
    terms.refuse(not all(maker.extents.values()))

    total = terms.reduction("", np.add, left, term, grid)  # which bounds each entry's error
    dtype = term.data.dtype if used <= set(texts) else total.data.dtype
    at = tuple(grid.arranged(place.values, left) for place in places)
    has_shape = maker.chance(0.6)
    shape = shape if has_shape else tuple(int(along.max()) + 1 for along in at)
    expected, reached = np.zeros(shape, dtype), np.zeros(shape, bool)
    np.add.at(expected, at, grid.arranged(term.data, left))
    all_count = term.value.absent is None or not term.structured or term.fill != 0
    np.logical_or.at(reached, at, all_count or ~grid.arranged(term.value.absent, left))

    total = replace(total, text=term.text, structured=term.linear and term.has_fill, fill=0)
    result = Result(f"R[{','.join(texts)}]", total, expected, reached, None)
    if not has_shape or maker.chance(0.4):
        return result._replace(gives_shape=has_shape)
    if maker.chance(0.5):
        return written(result, draw_array(maker, result), True)
    return into_wider_pattern(maker, result, True)


def updated(maker):
    """A result that exists first, so that the right side can read its old values."""
    source, left = maker.source, maker.left
    shape, dtype = tuple(maker.extents[index] for index in left), source.dtype()
    draw = source.target if maker.chance(0.7) else source.array
    maker.operands["R"] = target = draw("R", shape, dtype)
    old = maker.read(target, [maker.bare(index) for index in left])
    term, accumulates = maker.right_side(), maker.chance(0.4)
    try:
        if target.stored is None:
            term = maker.combine("+-*", old, term) if maker.chance(0.5) else term
        elif target.fill == 0 and maker.chance(0.4):
            term = maker.operator("*", old, term)
        else:
            fill = 0 if accumulates else target.fill
            term = terms.where(terms.stored(old), term, terms.leaf(f"({fill})", oracle.Value(fill)))
    except (TypeError, OverflowError):
        raise terms.OpenResult from None
    return written(with_bare_indices(maker, term, left), target, accumulates)


def into_wider_pattern(maker, result, accumulates):
    """Writes into a Tensor that has an entry wherever the expression has, and others too."""
    shape, dtype = result.expected.shape, result.expected.dtype
    terms.refuse(not all(maker.extents.values()))
    fill = None if accumulates else np.asarray(result.term.fill).item()
    terms.refuse(dtype.char in "gG" or (fill and result.term.error))
    maker.operands["R"] = maker.source.target("R", shape, dtype, fill, result.present)
    return written(result, maker.operands["R"], accumulates)


def draw_array(maker, result):
    """An array to write into: a new operand R, or one that the expression reads."""
    shape, dtype, term = result.expected.shape, result.expected.dtype, result.term
    whole_language = maker.tier >= "c"
    for operand in maker.operands.values() if whole_language else ():
        plain = operand.stored is None and operand.code and not operand.code.startswith("co.")
        fits = shape and np.shape(operand.dense) == shape and operand.dense.dtype == dtype
        if plain and fits and f"{operand.name}[" in term.text:
            return operand
    if whole_language and term.scale < 1000 and maker.chance(0.3):
        wider = maker.rng.choice(["float64", "complex128"][: 1 + term.finite])
        dtype = np.result_type(dtype, wider)
    elif dtype == np.int64 and whole_language and maker.chance(0.3):
        dtype = np.dtype("int16")
    maker.operands["R"] = maker.source.array("R", shape, dtype)
    return maker.operands["R"]


def written(result, target, accumulates):
    """The result, once it has been assigned or added to the target."""
    term, old = result.term, target.dense
    for dtype in (result.expected.dtype, old.dtype):
        if dtype.kind in "fc":  # adding the old values, and the cast, must stay exact
            limits = np.finfo(dtype)
            terms.refuse(term.error and limits.bits < 64)
            room = min(term.grain, 0.5) * 2.0**limits.nmant
            terms.refuse(not term.error and term.scale + 8 > room)
    terms.refuse(old.dtype.kind == "c" and not term.finite)
    values = old + result.expected if accumulates else result.expected
    terms.refuse(not np.can_cast(values.dtype, old.dtype, "same_kind"))
    expected = np.asarray(values).astype(old.dtype)
    return result._replace(expected=expected, into=target.name, accumulates=accumulates)
