"""Random differentiable expressions, each with a dense NumPy function that gives its values.

Every value is an array with one axis for each of the indices i, j and k, which may have size 1.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

EXTENTS = {"i": 4, "j": 4, "k": 2}
AXES = {index: n for n, index in enumerate(EXTENTS)}
GRID = dict(zip(EXTENTS, np.ix_(*map(range, EXTENTS.values())), strict=True))
PICKS = np.array([3, 0, 3, 1])
SHAPES = {"A": (4, 4), "B": (4, 4), "T": (4, 4, 2), "U": (4, 2), "x": (4,), "w": (5,), "s": ()}
ACCESSES = [
    *("A[i,j]", "A[j,i]", "B[i,j]", "A[i,i]", "B[c[i],j]", "B[2,j]", "T[i,j,k]", "T[j,i,1-k]"),
    *("U[i,k]", "U[j,k]", "x[i]", "x[j]", "x[c[j]]", "x[3-i]", "w[i+k]", "s"),
]
UNARY = {
    "-{}": np.negative,
    "sin({})": np.sin,
    "tanh({})": np.tanh,
    "arctan({})": np.arctan,
    "expit({})": scipy.special.expit,
    "{}**2": np.square,
    "sqrt(1 + {}**2)": lambda a: np.sqrt(1 + a * a),
    "log(2 + cos({}))": lambda a: np.log(2 + np.cos(a)),
    "clip({}, -0.77, 1.13)": lambda a: np.clip(a, -0.77, 1.13),
}
BINARY = {
    "{} + {}": np.add,
    "{} - {}": np.subtract,
    "{} * {}": np.multiply,
    "{1} * {0}": np.multiply,
    "{} / (2 + sin({}))": lambda a, b: a / (2 + np.sin(b)),
    "maximum({}, {} + 0.013)": lambda a, b: np.maximum(a, b + 0.013),
    "logaddexp({}, {})": np.logaddexp,
    "where({0} > 0.217, {0}, {1})": lambda a, b: np.where(a > 0.217, a, b),
}
FOLDS = {"sum": np.sum, "mean": np.mean, "prod": np.prod, "max": np.max, "min": np.min}


class Smooth(NamedTuple):
    text: str
    indices: frozenset
    value: Callable  # of the operands as dense arrays, with each sparse one's pattern as "A?"


def _access(text):
    name = text[0]
    place = eval(f"np.s_{text[1:]}", {"np": np, "c": PICKS, **GRID}) if text[1:] else ()
    indices = frozenset(text[1:]) & EXTENTS.keys()
    return Smooth(
        text, frozenset(indices), lambda arrays: arrays[name][place] + np.zeros((1, 1, 1))
    )


def _pick(rng, options):
    return list(options)[rng.integers(len(options))]


def _spread(values, index):
    shape = list(values.shape)
    shape[AXES[index]] = EXTENTS[index]
    return np.broadcast_to(values, shape)


def _reduced(fold, index, body, name):
    def value(arrays):
        return FOLDS[fold](_spread(body.value(arrays), index), AXES[index], keepdims=True)

    text = re.sub(rf"\b{index}\b", name, f"{fold}({index}, {body.text})")
    return Smooth(text, body.indices - {index}, value)


def _best_two(body):
    def value(arrays):
        values = body.value(arrays) + 0.01 * GRID["j"]
        return np.where(values >= np.sort(values, 1)[:, -2:-1], values, 0)

    return Smooth(f"topk(j, 2, {body.text} + 0.01 * j)", body.indices, value)


def total_of(body):
    """Sums an expression over all of its indices."""
    for index in sorted(body.indices):
        body = _reduced("sum", index, body, index)
    return body


def random_expression(rng, depth, hides):
    """With `hides`, a reduction's index has the name of one that may be in use around it."""
    if depth == 0:
        return _access(_pick(rng, ACCESSES))
    a, roll = random_expression(rng, depth - 1, hides), rng.random()
    if roll < 0.2:
        form = _pick(rng, UNARY)
        return Smooth(f"({form.format(a.text)})", a.indices, lambda v: UNARY[form](a.value(v)))
    if roll < 0.45 and a.indices:
        fold, index = _pick(rng, ["sum", "sum", *FOLDS]), _pick(rng, sorted(a.indices))
        return _reduced(fold, index, a, index if hides else f"{index}{depth}")
    if roll < 0.5 and "j" in a.indices:
        return _best_two(a)
    if roll < 0.58:
        text = f"where(stored(A[i,j]), {a.text}, 0)"
        return Smooth(text, a.indices | {"i", "j"}, lambda v: v["A?"][..., None] * a.value(v))
    b, form = random_expression(rng, rng.integers(depth), hides), _pick(rng, BINARY)
    text = f"({form.format(a.text, b.text)})"
    return Smooth(text, a.indices | b.indices, lambda v: BINARY[form](a.value(v), b.value(v)))
