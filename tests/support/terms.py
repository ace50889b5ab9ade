"""Builds expressions from the leaves up, refusing any step whose result the API leaves open.

Each term carries its dense value and what is known about how far a correct engine may stray from
it, so that a mismatch in the property test is always a fault.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import oracle

MAX_ERROR = 0.02  # well below the effect of one wrong entry
NO_GRAIN = 2.0**-80
NONFINITE = {"inf", "-inf", "nan"}

ARITHMETIC = {"add", "subtract", "multiply", "divide"}
# An error in an argument of these grows by no more than rounding.
STEADY = {
    "negative",
    "positive",
    "absolute",
    "fabs",
    "conjugate",
    "real",
    "imag",
    "maximum",
    "minimum",
    "fmax",
    "fmin",
}
# These give the same real result from every one of NumPy's loops.
EXACT = STEADY | {
    "ceil",
    "floor",
    "rint",
    "round",
    "trunc",
    "sign",
    "square",
    "copysign",
    "heaviside",
    "ldexp",
    "floor_divide",
    "remainder",
    "fmod",
    "nextafter",
    "spacing",
}
# The arguments in which these tell -0.0 from 0.0.
SIGNED = {
    "divide": [1],
    "floor_divide": [1],
    "copysign": [1],
    "arctan2": [0, 1],
    "power": [0],
    "float_power": [0],
    "reciprocal": [0],
    "signbit": [0],
    "spacing": [0],
}


class OpenResult(Exception):
    """More than one result would be right."""


@dataclass(frozen=True)
class Term:
    text: str
    value: oracle.Value
    indices: frozenset = frozenset()
    scale: float = 0  # bounds every finite value, however sums and products are rearranged
    grain: float = 1  # divides every finite value
    error: float = 0
    leaf: bool = False  # so its zeros have a known sign
    risky: bool = False  # a product in it met an inf or NaN
    vague: bool = False  # such a product was summed: which non-finite value it holds is open
    sure: bool = True  # the oracle's absent entries are the ones that the absent-entry rule sees
    structured: bool = False  # and the ones that a sparse result leaves out
    linear: bool = False  # a sum of products whose sparse operands have fill 0
    has_fill: bool = False  # meaningful only if structured
    fill: object = 0  # likewise, and 0 if it has none
    reduces: bool = False
    spreads: bool = False  # it adds a reduction to a part that has an index more
    nonfinite_fills: frozenset = frozenset()  # of its operands, as text

    @property
    def data(self):
        return np.asarray(self.value.data)

    @property
    def kind(self):
        return self.data.dtype.kind

    @property
    def finite(self):
        return self.kind not in "fc" or bool(np.isfinite(self.data).all())


def refuse(condition):
    if condition:
        raise OpenResult


def measure(data):
    """The scale and grain of the values themselves."""
    data = np.asarray(data)
    if data.dtype.kind not in "fc":
        return max(float(data.max(initial=0)), -float(data.min(initial=0))), 1
    data = data[np.isfinite(data)]
    scale = float(np.abs(data).max(initial=0))
    parts = np.concatenate([data.real, data.imag]) if data.dtype.kind == "c" else data
    units = parts.astype(float) * 256
    if scale > 2**40 or (units % 1).any():
        return scale, NO_GRAIN
    bits = int(np.bitwise_or.reduce(units.astype(np.int64))) | 256
    return scale, (bits & -bits) / 256


def leaf(text, value, indices=(), fill=0):
    linear = fill == 0
    return Term(
        text,
        value,
        frozenset(indices),
        *measure(value.data),
        leaf=True,
        structured=True,
        linear=linear,
        has_fill=value.absent is not None,
        fill=fill,
        nonfinite_fills=frozenset([str(fill)]) & NONFINITE,
    )


def literal(number):
    text = str(number)
    return leaf(f"({text})" if text[0] == "-" else text, oracle.Value(number))


def finish(text, value, arguments, bounds=None, error=0, roundings=1, **known):
    """The term for an operation's value. `bounds` is given if the operation may be rearranged."""
    dtype = np.asarray(value.data).dtype
    scale, grain = bounds if bounds and dtype.kind in "fc" else measure(value.data)
    if dtype.kind in "fc":
        # The package may work out a long double's constants in double precision.
        limits = np.finfo(dtype if np.finfo(dtype).bits <= 64 else float)
        refuse(scale > float(limits.max) / 4)
        if error or (bounds and scale > grain * 2.0**limits.nmant):
            error += 4 * roundings * float(limits.eps) * scale
        refuse(error > MAX_ERROR)
        refuse(dtype.kind == "c" and not np.isfinite(value.data).all())
    inherited = {
        "indices": frozenset().union(*(term.indices for term in arguments)),
        "risky": any(term.risky for term in arguments),
        "vague": any(term.vague for term in arguments),
        "reduces": any(term.reduces for term in arguments),
        "spreads": any(term.spreads for term in arguments),
        "nonfinite_fills": frozenset().union(*(term.nonfinite_fills for term in arguments)),
    }
    return Term(text, value, scale=scale, grain=grain, error=error, **inherited | known)


def fill_of(function, *arguments):
    """The function's value where its one argument that is no literal is absent."""
    if not any(term.has_fill for term in arguments):
        return 0
    fills = [
        t.value.data if t.value.literal else np.array([t.fill], t.data.dtype) for t in arguments
    ]
    return function(*fills)[0]


def elementwise(text, function, *arguments):
    name = function.__name__
    value = oracle.apply(function, *(term.value for term in arguments))
    kind = np.asarray(value.data).dtype.kind
    for n in SIGNED.get(name, ()):
        term = arguments[n]
        refuse(term.kind == "f" and not term.leaf and not (np.abs(term.data) > 0).all())
    if name in ARITHMETIC:
        return arithmetic(text, function, value, *arguments)
    refuse(name != "negative" and any(term.vague for term in arguments))
    error = max(term.error for term in arguments)
    refuse(error and (name not in STEADY or (len(arguments) == 2 and kind == "c")))
    first, last = arguments[0], arguments[-1]
    if name in ("floor_divide", "remainder", "fmod") and kind == "f":
        unclear = name != "floor_divide" or not first.sure
        refuse(unclear and ((first.data == 0) & ~(np.abs(last.data) > 0)).any())
    if name == "power" and kind == "i":  # a negative fill raises, whether or not it is used
        refuse(last.kind == "i" and last.value.absent is not None)
    exact = name in EXACT or (name == "power" and last.text == "2")
    if any(term.kind == "c" for term in arguments) and kind in "fc":
        exact = name in STEADY - {"absolute"}
        if name not in STEADY and not first.leaf:  # a zero's sign picks the side of a branch cut
            refuse(not (first.data.real.all() and first.data.imag.all()))
    if kind in "fc" and not exact:
        error += 4 * float(np.finfo(value.data.dtype).eps)
    single = len(arguments) == 1
    return finish(
        text,
        value,
        arguments,
        error=error,
        sure=single and first.sure and kind != "b",
        structured=single and first.structured,
        linear=name == "negative" and first.linear,
        has_fill=first.has_fill,
        fill=fill_of(function, *arguments) if single else 0,
    )


def arithmetic(text, function, value, a, b):
    name, pair = function.__name__, (a, b)
    finite = a.finite and b.finite
    if np.asarray(value.data).dtype.kind == "f" and (name == "divide" or not finite):
        made_nan = np.isnan(function(a.value.data, b.value.data))
        for term in pair:
            if name in ("multiply", "divide"):
                refuse(not term.sure and (made_nan & (term.data == 0)).any())
            elif not term.sure:
                # An absent inf wins over a NaN only if that is present, and loses if it is not.
                other = b if term is a else a
                refuse((made_nan & (np.isinf(term.data) | np.isinf(other.data))).any())
    linear, sure = a.linear and b.linear, a.sure and b.sure
    risky = a.risky or b.risky
    if name in ("add", "subtract"):
        bounds, error = (a.scale + b.scale, min(a.grain, b.grain)), a.error + b.error
        # A side with no index may count as a constant, which moves the fill and not the structure.
        varies = bool(a.indices and b.indices)
        linear, sure, has_fill = linear and varies, sure and varies, a.has_fill and b.has_fill
        # Under a NaN fill an absent inf's sum is stored, which the oracle cannot tell.
        sure = sure and len(a.nonfinite_fills | b.nonfinite_fills) < 2
        sure = sure and not (name == "subtract" and a.nonfinite_fills and b.nonfinite_fills)
    elif name == "multiply":
        refuse(not finite and (a.error or b.error))
        bounds = a.scale * b.scale, a.grain * b.grain or NO_GRAIN
        error = a.scale * b.error + b.scale * a.error
        has_fill, risky = a.has_fill or b.has_fill, risky or not finite
    else:
        sizes = np.abs(b.data.astype(np.result_type(b.data, float)))
        least = float(sizes[sizes > 0].min(initial=1))
        refuse(b.vague or least < 100 * b.error or ((a.error or b.error) and not sizes.all()))
        bounds = a.scale / least, NO_GRAIN
        error = (a.error + 2 * bounds[0] * b.error) / least
        linear, has_fill, risky = False, False, risky or not (finite and sizes.all())
    return finish(
        text,
        value,
        pair,
        bounds,
        error,
        sure=sure,
        risky=risky,
        spreads=any(term.spreads for term in pair)
        or (name in ("add", "subtract") and a.indices != b.indices and (a.reduces or b.reduces)),
        structured=linear,
        linear=linear,
        has_fill=has_fill,
    )


def cast(name, term):
    dtype = np.dtype(name)
    refuse(term.vague or (term.kind == "c" and dtype.kind != "c"))
    refuse(term.error and dtype.kind not in "fc")
    if term.kind == "f" and dtype.kind in "iu":
        refuse(not term.finite or term.scale > 127 or (dtype.kind == "u" and (term.data < 0).any()))
    value = oracle.apply(lambda data: np.asarray(data).astype(dtype), term.value)
    bounds = (term.scale, term.grain) if term.error else None
    return finish(
        f"{name}({term.text})",
        value,
        [term],
        bounds,
        term.error,
        sure=term.sure and dtype.kind in "fc",
        structured=term.structured,
        has_fill=term.has_fill,
        fill=fill_of(lambda data: data.astype(dtype), term),
    )


def with_literals(text, function, term, *numbers):
    """An exact function of one term and finite literals, which has that term's structure."""
    refuse(term.error or term.vague or term.kind == "c")
    arguments = [term, *(leaf(str(number), oracle.Value(number)) for number in numbers)]
    value = oracle.apply(function, *(argument.value for argument in arguments))
    return finish(
        text,
        value,
        [term],
        sure=term.sure and term.kind != "b",
        structured=term.structured,
        has_fill=term.has_fill,
        fill=fill_of(function, *arguments),
    )


def stored(access):
    refuse(not access.leaf)  # a definition
    data, absent = access.value
    value = (
        oracle.Value(np.ones_like(data, bool)) if absent is None else oracle.Value(~absent, absent)
    )
    return finish(f"stored({access.text})", value, [access], sure=False)


def where(condition, a, b):
    refuse(condition.error or any(term.vague for term in (condition, a, b)))
    value = oracle.where(condition.value, a.value, b.value)
    if value.data.dtype.kind == "u":  # NumPy's releases differ on wrapping a negative literal
        refuse((a.data < 0).any() or (b.data < 0).any())
    text = f"where({condition.text}, {a.text}, {b.text})"
    return finish(text, value, [condition, a, b], error=max(a.error, b.error), sure=False)


def reduction(text, function, indices, body, grid):
    name = function.__name__
    value = grid.fold(function, list(indices), body.value)
    count = int(np.prod([grid.extents[index] for index in indices]))
    known = {
        "indices": body.indices - set(indices),
        "reduces": True,
        "sure": body.sure and count > 0 and name in ("add", "minimum", "maximum"),
    }
    if name == "add":
        if not body.finite and body.value.absent is not None:
            # Is an absent inf that is summed with a NaN or the other inf under the absent rule?
            refuse((body.value.absent & np.isinf(body.data)).any() and np.isnan(value.data).any())
        bounds, linear = (body.scale * count, body.grain), body.linear and count > 0
        return finish(
            text,
            value,
            [body],
            bounds,
            body.error * count,
            min(count, 16),
            vague=body.vague or body.risky,
            structured=linear,
            linear=linear,
            has_fill=body.has_fill,
            **known,
        )
    refuse(body.vague or (body.error and (name not in STEADY or body.kind == "c")))
    if name == "multiply" and body.kind in "fc":
        refuse(not body.finite and (not body.sure or body.grain < 1) and count > 0)
        sizes = np.where(np.isfinite(body.data), np.maximum(np.abs(body.data), 1), 1).astype(float)
        scale = float(grid.fold(function, list(indices), oracle.Value(sizes)).data.max(initial=1))
        bounds = scale, max(body.grain**count, NO_GRAIN)
        return finish(
            text, value, [body], bounds, 0, count, risky=body.risky or not body.finite, **known
        )
    if name in ("hypot", "logaddexp"):
        refuse(body.kind != "f" or not body.finite)
        return finish(
            text, value, [body], None, 4 * float(np.finfo(body.data.dtype).eps), count, **known
        )
    return finish(text, value, [body], error=body.error, **known)


def mean(indices, body, grid):
    dtype = np.mean(np.ones(1, body.data.dtype)).dtype
    working = np.promote_types(dtype, np.float32)
    count = working.type(np.prod([grid.extents[index] for index in indices]))
    refuse(not count)
    total = reduction("", np.add, indices, cast(working.name, body), grid)
    quotient = elementwise("", np.divide, total, leaf("", oracle.Value(count)))
    return replace(cast(dtype.name, quotient), text=f"mean({', '.join(indices)}, {body.text})")


def place_of_extreme(name, index, body, grid):
    """`argmax` or `argmin`."""
    refuse(body.error or body.vague)
    data = getattr(np, name)(grid.spread(body.data, [index]), grid.axis(index), keepdims=True)
    known = {"indices": body.indices - {index}, "reduces": True, "sure": False}
    return finish(f"{name}({index}, {body.text})", oracle.Value(data), [body], **known)


def selection(name, index, count, body, grid):
    """`topk` or `bottomk`, whose count is a term too."""
    refuse(body.error or body.vague or body.kind == "c" or not (body.structured and body.sure))
    value = grid.select(index, int(count.data), name == "topk", body.value, body.fill)
    text = f"{name}({index}, {count.text}, {body.text})"
    fills = body.nonfinite_fills | ({str(body.fill)} & NONFINITE)
    known = {"structured": True, "linear": body.fill == 0, "has_fill": True, "fill": body.fill}
    return finish(text, value, [body], nonfinite_fills=fills, **known)


def float_dtype(term):
    """The dtype of the term's mean."""
    return term.data.dtype if term.kind in "fc" else np.dtype(float)


def rounding(dtype, count):
    """Bounds the relative error of a sum of `count` terms."""
    return 4 * min(count, 16) * float(max(np.finfo(dtype).eps, np.finfo(float).eps))


def widened(body, indices, grid):
    """The dense body in at least double precision, the axes to reduce, and a sum's length."""
    data = grid.spread(body.data, indices).astype(np.promote_types(body.data.dtype, float))
    return data, tuple(map(grid.axis, indices)), math.prod(grid.extents[k] for k in indices)


def statistic(name, indices, body, data, **accuracy):
    """The term of a reduction that is defined on the dense body, whose presence is left open."""
    known = {"indices": body.indices - set(indices), "reduces": True, "sure": False}
    text = f"{name}({', '.join(indices)}, {body.text})"
    return finish(text, oracle.Value(data), [body], **accuracy, **known)


def dispersion(name, indices, body, grid):
    """`var` or `std`. The bound rules out a difference of two sums of squares."""
    data, axes, count = widened(body, indices, grid)
    refuse(body.vague or not count)
    dtype = np.finfo(float_dtype(body)).dtype
    # The deviation moves by no more than the entries or their mean do.
    error = body.error + rounding(dtype, count) * body.scale
    if name == "var":
        error *= 2 * measure(data.std(axes))[0] + error
    data = getattr(np, name)(data, axes, keepdims=True).astype(dtype)
    return statistic(name, indices, body, data, error=error)


def logsumexp(indices, body, grid):
    refuse(body.vague or body.kind == "c")
    data, axes, count = widened(body, indices, grid)
    data = np.logaddexp.reduce(data, axes, keepdims=True).astype(float_dtype(body))
    error = body.error + rounding(data.dtype, count)
    return statistic("logsumexp", indices, body, data, error=error, roundings=min(count, 16))


def median(index, body, grid):
    refuse(body.vague or body.kind == "c" or not grid.extents[index])
    data = np.median(grid.spread(body.data, [index]), grid.axis(index), keepdims=True)
    bounds = body.scale, body.grain / 2
    return statistic("median", [index], body, data, bounds=bounds, error=body.error)


def order_statistic(name, index, rank, body, grid):
    """`sort` or `argsort`, whose rank is a term too: an index or a literal."""
    refuse(body.vague or body.kind == "c" or (body.error and name == "argsort"))
    refuse(rank.indices & body.indices or (rank.data >= grid.extents[index]).any())
    data = grid.ranked(getattr(np, name), index, rank.data, body.value).data
    term = statistic(name, [index], body, data, error=body.error)
    text = f"{name}({index}, {rank.text}, {body.text})"
    return replace(term, text=text, indices=term.indices | rank.indices)


def softmax(index, body, grid):
    refuse(body.vague or body.kind == "c" or body.scale > 2**24)
    refuse(not body.sure or not (body.structured or body.value.absent is None))
    refuse(body.kind != "f" and body.data.itemsize < 4)  # whose `exp` is narrower than their mean
    shares, absent = grid.softmax(index, body.value)
    present = True if absent is None else ~absent
    has_nan = (np.isnan(grid.spread(body.data, [index])) & present).any(
        grid.axis(index), keepdims=True
    )
    refuse((np.isnan(shares) & ~has_nan).any())  # the greatest score is infinite
    value = oracle.Value(shares.astype(float_dtype(body)), absent)
    error = 2 * body.error + rounding(value.data.dtype, grid.extents[index])
    known = {"structured": True, "linear": True, "has_fill": body.has_fill and absent is not None}
    return finish(f"softmax({index}, {body.text})", value, [body], error=error, **known)


def applied_in_turn(function, old, at, items, body):
    """An array after `function.at` has applied the items, which are the values of `body`."""
    refuse(body.vague or not np.can_cast(np.result_type(old, items), old.dtype, "same_kind"))
    bounds, count = None, 1
    if function is np.multiply and old.dtype.kind in "fc":
        finite = body.finite and np.isfinite(old).all()
        # A zero may count as absent, and then it wins over an inf or a NaN.
        has_absent_zero = (body.value.absent is not None or not body.sure) and not items.all()
        refuse(body.error or (not finite and (has_absent_zero or body.risky or body.grain < 0.5)))
        sizes, factors = (
            np.fmax(np.nan_to_num(np.abs(a + 0.0), posinf=1), 1) for a in (old, items)
        )
        sizes, counts = sizes.astype(float), np.zeros(old.shape, int)
        np.multiply.at(sizes, at, factors)
        np.add.at(counts, at, 1)
        count = int(counts.max(initial=1))
        bounds = float(sizes.max(initial=1)), max(body.grain**count / 2, NO_GRAIN)
        refuse(not finite and bounds[1] < np.finfo(old.dtype).tiny * 2**10)
    elif function.__name__ in STEADY and old.dtype.kind in "iu":
        refuse((items.astype(old.dtype) != items).any())  # the order would decide what wraps around
    new = old.copy()
    function.at(new, at, items)
    return finish(body.text, oracle.Value(new), [body], bounds, body.error, count, sure=False)


def weak(term):
    """Arithmetic on Python numbers gives a Python number."""
    return replace(term, value=oracle.Value(term.data.item()))
