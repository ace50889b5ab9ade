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
SCALARS = {"n": 4, "m": 2}  # for subscripts
SHAPES = {"A": (4, 4), "B": (4, 4), "T": (4, 4, 2), "U": (4, 2), "x": (4,), "w": (5,), "s": ()}
ACCESSES = [
    *("A[i,j]", "A[j,i]", "B[i,j]", "A[i,i]", "B[c[i],j]", "B[2,j]", "T[i,j,k]", "T[j,i,1-k]"),
    *("U[i,k]", "U[j,k]", "x[i]", "x[j]", "x[c[j]]", "x[1*n-1-i]", "w[i+k]", "s"),
]
COMPUTED_ACCESSES = [
    *("A[i,(j+1)%n]", "B[i//2,j]", "A[(i+j)%n,j]", "T[i,j,c[i]%m]", "U[j,m*i//n]"),
    *("x[2*(c[i]//2)+k]", "w[c[j]+k]", "x[m*k+i//2]", "w[m*k+1]"),
]
# Where the terms along an index may land.
PLACES = ["c[{}]", "{}//2", "({}+1)%n", "c[{}]%m", "m*(c[{}]//2)+1"]
RELATIONS = ["c[i] == j", "abs(i - j) < 2", "i > j", "c[i] == c[j]"]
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
STATISTICS = {
    "var": np.var,
    "std": np.std,
    "logsumexp": scipy.special.logsumexp,
    "median": np.median,
}


class Smooth(NamedTuple):
    text: str
    indices: frozenset
    value: Callable  # of the operands as dense arrays, with each sparse one's pattern as "A?"


class Line(NamedTuple):
    name: str
    text: str
    axes: tuple  # those of its value that the result has
    value: Callable


def _subscripts(text):
    return eval(f"np.s_{text}", {"np": np, "c": PICKS, **SCALARS, **GRID})


def _access(text):
    name, place = text[0], _subscripts(text[1:]) if text[1:] else ()
    indices = frozenset(text[1:]) & EXTENTS.keys()
    return Smooth(text, indices, lambda arrays: arrays[name][place] + np.zeros((1, 1, 1)))


def _pick(rng, options):
    return list(options)[rng.integers(len(options))]


def _spread(values, index):
    shape = list(values.shape)
    shape[AXES[index]] = EXTENTS[index]
    return np.broadcast_to(values, shape)


def _bound(text, index, name):
    return re.sub(rf"\b{index}\b", name, text)


def _reduced(fold, index, body, name):
    function = (FOLDS | STATISTICS)[fold]
    if fold == "std":  # which has no slope where it is 0
        body = _tilted(body, index, 0.3)

    def value(arrays):
        return function(_spread(body.value(arrays), index), AXES[index], keepdims=True)

    text = _bound(f"{fold}({index}, {body.text})", index, name)
    return Smooth(text, body.indices - {index}, value)


def _tilted(body, index, slope):
    """Adds a multiple of an index, which breaks the ties along it."""
    text = f"({body.text} + {slope} * {index})"
    return Smooth(text, body.indices, lambda arrays: body.value(arrays) + slope * GRID[index])


def _ranked(rng, index, body, name):
    """An item of `sort`, or a factor from `argsort`, at a rank that is an index or a literal."""
    spare = [k for k in EXTENTS if k not in body.indices and EXTENTS[k] <= EXTENTS[index]]
    rank = _pick(rng, [*spare, *spare, rng.integers(EXTENTS[index])])
    function = _pick(rng, [np.sort, np.sort, np.argsort])
    body = _tilted(body, index, 0.01) if function is np.argsort else body

    def value(arrays):
        items = function(_spread(body.value(arrays), index), AXES[index])
        return np.take_along_axis(items, GRID.get(rank, np.full((1, 1, 1), rank)), AXES[index])

    text = _bound(f"{function.__name__}({index}, {rank}, {body.text})", index, name)
    item = Smooth(text, body.indices - {index} | ({rank} & EXTENTS.keys()), value)
    return item if function is np.sort else _combined("{} * {}", item, _access("s"))


def _softmax(rng, body):
    """Over the entries of A, or over a dense body."""
    index, is_sparse = _pick(rng, "ij"), rng.random() < 0.6
    if is_sparse:
        body = _combined("{} / (2 + sin({}))", _access("A[i,j]"), body)
    else:
        body = _combined("{} + {}", body, _access(f"x[{index}]"))

    def value(arrays):
        weights = np.exp(body.value(arrays)) * (arrays["A?"][..., None] if is_sparse else 1)
        totals = weights.sum(AXES[index], keepdims=True)
        return weights / np.where(totals, totals, 1)

    return Smooth(f"softmax({index}, {body.text})", body.indices, value)


def _combined(form, a, b):
    text = f"({form.format(a.text, b.text)})"
    return Smooth(text, a.indices | b.indices, lambda v: BINARY[form](a.value(v), b.value(v)))


def _best_two(body):
    def value(arrays):
        values = body.value(arrays) + 0.01 * GRID["j"]
        return np.where(values >= np.sort(values, 1)[:, -2:-1], values, 0)

    return Smooth(f"topk(j, 2, {body.text} + 0.01 * j)", body.indices, value)


def _related(rng, body):
    """Keeps a body only where a comparison of indices holds."""
    test = _pick(rng, RELATIONS)
    holds = eval(test, {"c": PICKS, **GRID})
    form = _pick(rng, ["where({}, {}, 0)", "(({}) * {})"])
    text = form.format(test, body.text)
    return Smooth(text, body.indices | {"i", "j"}, lambda v: holds * body.value(v))


def _greatest_by_label(body, name):
    """The greatest of the terms along i that have the label j. One label has no terms."""

    def value(arrays):
        terms = np.where(PICKS[GRID["i"]] == GRID["j"], body.value(arrays), -np.inf)
        return np.maximum(terms.max(0, keepdims=True), -0.31)

    text = _bound(f"max(i, where(c[i] == j, {body.text}, -inf))", "i", name)
    return Smooth(f"maximum({text}, -0.31)", body.indices - {"i"} | {"j"}, value)


def total_of(body):
    """Sums an expression over all of its indices."""
    for index in sorted(body.indices):
        body = _reduced("sum", index, body, index)
    return body


def assigned(rng, name, body, scatters):
    """A statement, and a use of it. With `scatters`, the terms along i or j land elsewhere."""
    left, movable = sorted(body.indices), sorted(body.indices - {"k"})
    moved = _pick(rng, movable) if scatters and movable else None
    places = [_pick(rng, PLACES).format(k) if k == moved else k for k in left]
    access = f"{name}[{','.join(places)}]".removesuffix("[]")
    text, axes = f"{access} = {body.text}", tuple(AXES[k] for k in left)
    if not moved:
        return Line(name, text, axes, body.value), body._replace(text=access)
    axis, at = AXES[moved], _subscripts(f"[{places[left.index(moved)]}]").ravel()
    landing = at == np.arange(at.max() + 1)[:, None]

    def value(arrays):
        return np.moveaxis(np.tensordot(landing, body.value(arrays), (1, axis)), 0, axis)

    use = Smooth(access, body.indices, lambda arrays: value(arrays).take(at, axis))
    return Line(name, text, axes, value), use


def _reduction(rng, body, depth, hides):
    index = name = _pick(rng, sorted(body.indices))
    if not hides:
        # Reductions of any size may all call their index h, if it stands alone in a subscript.
        is_alone = re.search(rf"[\[,]{index}[,\]]", body.text)
        shares = is_alone and not re.search(r"\bh\b", body.text)
        name = "h" if shares else f"{index}{depth}"
    if rng.random() < 0.2:
        return _ranked(rng, index, body, name)
    return _reduced(_pick(rng, ["sum", "sum", *FOLDS, *STATISTICS]), index, body, name)


def random_expression(rng, depth, hides, lines):
    """Draws an expression, and adds the definitions that it uses to `lines`.

    With `hides`, a reduction's index has the name of one that may be in use around it.
    """
    if depth == 0:
        computed = rng.random() < 0.2
        return _access(_pick(rng, COMPUTED_ACCESSES if computed else ACCESSES))
    a, roll = random_expression(rng, depth - 1, hides, lines), rng.random()
    if not hides and rng.random() < 0.2:
        line, a = assigned(rng, f"t{len(lines)}", a, rng.random() < 0.5)
        lines.append(line)
    if roll < 0.17:
        form = _pick(rng, UNARY)
        return Smooth(f"({form.format(a.text)})", a.indices, lambda v: UNARY[form](a.value(v)))
    if roll < 0.47 and a.indices:
        return _reduction(rng, a, depth, hides)
    if roll < 0.51 and "j" in a.indices:
        return _best_two(a)
    if roll < 0.57:
        text = f"where(stored(A[i,j]), {a.text}, 0)"
        return Smooth(text, a.indices | {"i", "j"}, lambda v: v["A?"][..., None] * a.value(v))
    if roll < 0.64:
        return _softmax(rng, a)
    if roll < 0.68:
        return _related(rng, a)
    if roll < 0.72 and "j" not in a.indices:
        return _greatest_by_label(a, "i" if hides else f"i{depth}")
    b = random_expression(rng, rng.integers(depth), hides, lines)
    return _combined(_pick(rng, BINARY), a, b)


def random_lines(rng, depth, hides):
    """Draws the statements of a call. Gives them all, and those that are its results."""
    lines, results = [], []
    for name in "yz" if rng.random() < 0.2 else "y":
        body = random_expression(rng, min(depth, 2) if results else depth, hides, lines)
        body = total_of(body) if hides else body
        results.append(assigned(rng, name, body, rng.random() < 0.2)[0])
    return lines + results, [line for line in lines if rng.random() < 0.4] + results
