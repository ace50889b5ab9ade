"""Draws a statement: its left side, its right side, and what it is written into."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import terms
from random_expressions import REFUSALS, SYMBOLS

EXTREMES = ["minimum", "maximum", "fmin", "fmax"]


class Result(NamedTuple):
    name: str
    left: str
    term: terms.Term
    expected: np.ndarray
    present: np.ndarray | None  # where the right side is, or where a term of it lands
    indices: list | None  # on the left, if they are distinct and bare
    into: str | None = None  # the operand that is written into
    sign: str = "="  # or an update's, such as "+="
    gives_shape: bool = False  # by a co.Result


def draw_result(maker, name):
    crossed = maker.tier == "d"
    if crossed and maker.left and maker.chance(0.18):
        return placed(maker, name)
    if crossed and maker.left and maker.chance(0.12):
        return folded(maker, name)
    if crossed and maker.left and maker.chance(0.2):
        return updated(maker, draw_target(maker, name))
    term = maker.right_side()
    left = [index for index in maker.left if index in term.indices or maker.chance(0.2)]
    result = with_bare_indices(maker, name, term, left)
    if crossed and left and term.structured and maker.chance(0.25):
        return into_wider_pattern(maker, result, draw_sign(maker, 0.5 * (term.fill == 0)))
    if maker.chance(0.15):
        return written(result, draw_array(maker, result), draw_sign(maker, 0.6))
    return result._replace(gives_shape=crossed and bool(left) and maker.chance(0.1))


def draw_sign(maker, update_share):
    if not maker.chance(update_share):
        return "="
    return "-=" if maker.tier == "d" and maker.chance(0.4) else "+="


def with_bare_indices(maker, name, term, left):
    absent = False if term.value.absent is None else term.value.absent
    expected, present = maker.grid.arranged(term.data, left), ~maker.grid.arranged(absent, left)
    text = f"{name}[{','.join(left)}]" if left else name
    return Result(name, text, term, expected, present, left)


def draw_places(maker):
    """Subscripts for the left side that are not distinct bare indices, and a shape for them."""
    left = maker.left
    anywhere = maker.changed(gathers=0.35, computes=0.3, affine=0.4, partial=[])
    indices = left + [maker.rng.choice(left)] * maker.chance(0.2)
    places, shape = zip(*(anywhere.subscript(index, left) for index in indices), strict=True)
    texts, used = [place.text for place in places], {k for place in places for k in place.indices}
    terms.refuse(used != set(left) or sorted(texts) == sorted(left) or np.prod(shape) > 50_000)
    return places, shape


def placed(maker, name):
    """A left side with any subscripts, on which terms add up."""
    term, (places, shape) = maker.right_side(), draw_places(maker)
    has_shape = maker.chance(0.6)
    result = scattered(maker, name, term, places, shape if has_shape else None)
    if not has_shape or maker.chance(0.4):
        return result
    if maker.chance(0.5):
        return written(result, draw_array(maker, result), draw_sign(maker, 1))
    return into_wider_pattern(maker, result, draw_sign(maker, 1))


def shape_reached(places):
    return tuple(int(np.max(place.values)) + 1 for place in places)


def scattered(maker, name, term, places, shape):
    """Adds up the terms at their places. With no shape, the result just holds them all."""
    left, grid, texts = maker.left, maker.grid, [place.text for place in places]
    terms.refuse(not all(maker.extents.values()))
    total = terms.reduction("", np.add, left, term, grid)  # which bounds each entry's error
    dtype = term.data.dtype if set(left) <= set(texts) else total.data.dtype
    at = tuple(grid.arranged(place.values, left) for place in places)
    expected = np.zeros(shape or shape_reached(places), dtype)
    np.add.at(expected, at, grid.arranged(term.data, left))
    reached = np.zeros(expected.shape, bool)
    all_count = term.value.absent is None or not term.structured or term.fill != 0
    np.logical_or.at(reached, at, all_count or ~grid.arranged(term.value.absent, left))

    total = replace(
        total,
        text=term.text,
        scale=max(total.scale, terms.measure(expected)[0]),
        structured=term.linear and term.has_fill,
        fill=0,
    )
    text = f"{name}[{','.join(texts)}]"
    return Result(name, text, total, expected, reached, None, gives_shape=shape is not None)


def folded(maker, name):
    """An array to which terms apply in turn, by a function other than `+` and `-`."""
    rng, left, grid = maker.rng, maker.left, maker.grid
    if maker.chance(0.7):
        places, shape = draw_places(maker)
    else:
        places, shape = zip(*((maker.bare(k), maker.extents[k]) for k in left), strict=True)
    how = rng.choice(["*", "*", "|", "&", "extreme", "extreme", "extreme"])
    dtype = maker.source.dtype()
    if how in "|&" and dtype.kind in "fc":
        dtype = np.dtype(rng.choice(["bool", "bool", "int64", "int16", "uint8"]))
    maker.operands[name] = target = maker.source.array(name, shape, dtype)
    old, term = maker.read(target, places), castable(maker, maker.right_side(), dtype)
    refuse_rounding(term, term.data.dtype, dtype)
    function = SYMBOLS.get(how) or getattr(np, rng.choice(EXTREMES))
    at = tuple(grid.arranged(place.values, left) for place in places)
    new = terms.applied_in_turn(function, target.dense, at, grid.arranged(term.data, left), term)
    if how == "extreme":
        arguments = ", ".join(rng.sample([old.text, term.text], 2))
        new = replace(new, text=f"{function.__name__}({arguments})")
    sign = "=" if how == "extreme" else f"{how}="
    return Result(name, old.text, new, new.data, None, None, into=name, sign=sign)


def castable(maker, term, dtype):
    """The term, or else a comparison of it, so that it can update an array of this dtype."""
    if np.can_cast(np.result_type(term.data, dtype), dtype, "same_kind"):
        return term
    return maker.operator(maker.rng.choice([">", "!=", "<="]), term, terms.literal(0))


def draw_target(maker, name):
    """An array or a Tensor for a result, which exists first so that its old values can be read."""
    source, shape = maker.source, tuple(maker.extents[index] for index in maker.left)
    draw = source.target if maker.chance(0.7) else source.array
    maker.operands[name] = draw(name, shape, source.dtype())
    maker.accesses.append((maker.operands[name], [maker.bare(index) for index in maker.left]))
    return maker.operands[name]


def updated(maker, target):
    """A statement with bare indices that keeps its target's pattern and fill."""
    old = maker.read(target, [maker.bare(index) for index in maker.left])
    term, sign = maker.right_side(), draw_sign(maker, 0.4)
    try:
        if target.stored is None:
            term = maker.combine("+-*", old, term) if maker.chance(0.5) else term
        elif maker.chance(0.3):
            return updated_by_operator(maker, target, old, term)
        elif target.fill == 0 and maker.chance(0.4):
            term = maker.operator("*", old, term)
        else:
            fill = terms.literal(target.fill if sign == "=" else 0)
            term = terms.where(terms.stored(old), term, fill)
    except REFUSALS:
        raise terms.OpenResult from None
    return written(with_bare_indices(maker, target.name, term, maker.left), target, sign)


def updated_by_operator(maker, target, old, term):
    """`X op= e` on a Tensor, which means `X = X op (e)`."""
    symbol = maker.rng.choice("*&|" if old.kind in "biu" else "*")
    term, stored = castable(maker, term, old.data.dtype), terms.stored(old)
    if symbol == "|":
        term = maker.operator("&" if term.kind == "b" else "*", stored, term)
    elif target.fill != 0:
        term = terms.where(stored, term, terms.literal(1 if symbol == "*" else -1))
    new = replace(maker.operator(symbol, old, term), text=term.text)
    result = written(with_bare_indices(maker, target.name, new, maker.left), target, "=")
    return result._replace(sign=f"{symbol}=")


def into_wider_pattern(maker, result, sign):
    """Writes into a Tensor that has an entry wherever the expression has, and others too."""
    name, shape, dtype = result.name, result.expected.shape, result.expected.dtype
    terms.refuse(not all(maker.extents.values()))
    fill = np.asarray(result.term.fill).item() if sign == "=" else None
    terms.refuse(dtype.char in "gG" or (fill and result.term.error))
    maker.operands[name] = maker.source.target(name, shape, dtype, fill, result.present)
    return written(result, maker.operands[name], sign)


def draw_array(maker, result):
    """An array to write into: a new operand, or one that the expression reads by another name."""
    shape, dtype, term = result.expected.shape, result.expected.dtype, result.term
    whole_language = maker.tier >= "c"
    taken = {line.result.into for line in maker.lines}
    for operand in maker.operands.values() if whole_language else ():
        plain = operand.stored is None and not operand.code.startswith("co.")
        fits = shape and np.shape(operand.dense) == shape and operand.dense.dtype == dtype
        is_free = operand.name[0] in "Ac" and operand.name not in taken  # no other result's array
        if plain and fits and is_free and f"{operand.name}[" in term.text:
            return operand
    if whole_language and term.scale < 1000 and maker.chance(0.3):
        wider = maker.rng.choice(["float64", "complex128"][: 1 + term.finite])
        dtype = np.result_type(dtype, wider)
    elif dtype == np.int64 and whole_language and maker.chance(0.3):
        dtype = np.dtype("int16")
    maker.operands[result.name] = maker.source.array(result.name, shape, dtype)
    return maker.operands[result.name]


def refuse_rounding(term, own_dtype, target_dtype):
    """Refuses unless adding the old values, and the cast to their dtype, stay exact."""
    for dtype in (own_dtype, target_dtype):
        if dtype.kind in "fc":
            limits = np.finfo(dtype)
            terms.refuse(term.error and limits.bits < 64)
            room = min(term.grain, 0.5) * 2.0**limits.nmant
            terms.refuse(not term.error and term.scale + 8 > room)
    terms.refuse(target_dtype.kind == "c" and not term.finite)


def written(result, target, sign):
    """The result, once it has been assigned to the target, added to it or subtracted from it."""
    old, values = target.dense, result.expected
    refuse_rounding(result.term, values.dtype, old.dtype)
    terms.refuse(sign == "-=" and old.dtype == values.dtype == bool)
    values = values if sign == "=" else SYMBOLS[sign[0]](old, values)
    terms.refuse(not np.can_cast(values.dtype, old.dtype, "same_kind"))
    expected = np.asarray(values).astype(old.dtype)
    return result._replace(expected=expected, into=target.name, sign=sign, gives_shape=False)
