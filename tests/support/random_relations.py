"""Draws expressions with comparisons of indices, index arrays and subscripts on the left.

Each term is drawn together with its dense value, an array with an axis for each index.
"""

import random

import numpy as np

import coiterate as co
from coiterate.base.settings import override

INDICES = "ijk"
FORMATS = {
    1: ["dense", "compressed"],
    2: ["dense", "csr", "csr", "csc", "dcsr", "coo", "compressed,dense"],
    3: ["dense", "csf", "coo"],
}
COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
FOLDS = {"sum": np.sum, "max": np.max, "min": np.min}


class Drawing:
    def __init__(self, seed):
        self.rng, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.indices = INDICES[: self.rng.choice([1, 2, 2, 3, 3])]
        self.extents = {k: self.rng.choice([1, 2, 3, 5, 9]) for k in self.indices}
        self.shape = tuple(self.extents.values())
        self.grid = dict(zip(self.indices, np.indices(self.shape), strict=True))
        self.dtype = self.rng.choice([np.float64, np.float64, np.float32, np.int64, np.int8])
        self.names, self.used = {}, set()

    def named(self, value):
        self.names[name := f"x{len(self.names)}"] = value
        return name

    def index(self):
        self.used.add(index := self.rng.choice(self.indices))
        return index, self.grid[index]

    def affine(self):
        """A form that is never negative."""
        text, value = self.index()
        if self.rng.random() < 0.4:
            scale = self.rng.choice([2, 3, -1])
            shift = self.rng.randint(0, 2) + (scale < 0) * self.extents[text]
            text, value = f"{shift} + {scale}*{text}", shift + scale * value
        other = self.rng.choice(self.indices)
        if self.rng.random() < 0.3 and other not in text:
            self.used.add(other)
            text, value = f"{text} + {other}", value + self.grid[other]
        return text, value

    def index_array(self, low, high, depth=0):
        dtype = self.rng.choice([np.int64, np.int32, np.int8] + [np.uint8] * (low == 0))
        subscripts = [self.subscript(depth + 1) for _ in range(self.rng.choice([1, 1, 2]))]
        array = self.generator.integers(low, high, [s[2] for s in subscripts]).astype(dtype)
        text = f"{self.named(array)}[{','.join(s[0] for s in subscripts)}]"
        return text, array[tuple(s[1] for s in subscripts)].astype(np.int64)

    def subscript(self, depth=0):
        """Its text and values, and a size that holds them."""
        chance = self.rng.random()
        if chance < (0.35, 0.1, 0)[depth]:
            size = self.rng.choice([1, 3, 7])
            return *self.index_array(0, size, depth), size
        text, value = self.affine() if chance > 0.9 else self.index()
        return text, value, int(value.max()) + 1

    def access(self):
        subscripts = [self.subscript() for _ in range(self.rng.choice([1, 2, 2, 2, 3]))]
        shape = [s[2] for s in subscripts]
        fill = self.rng.choice([0, 0, 0, 0, 2])
        dense = self.generator.integers(-2, 4, shape).astype(self.dtype)
        dense[self.generator.random(shape) < self.rng.choice([0.3, 0.8])] = fill
        format = self.rng.choice(FORMATS[len(shape)])
        operand = dense if format == "dense" else co.astensor(dense, format, fill_value=fill)
        if format != "dense" and self.rng.random() < 0.2:
            operand = co.pad(operand, 1)[(slice(None, 1, -1),) * len(shape)]
            dense = operand.toarray()
        text = f"{self.named(operand)}[{','.join(s[0] for s in subscripts)}]"
        return text, dense[tuple(s[1] for s in subscripts)]

    def comparison(self):
        chance = self.rng.random()
        if chance < 0.25:
            (a, left), (b, right) = self.comparison(), self.comparison()
            return (
                (f"({a} & {b})", left & right) if chance < 0.18 else (f"({a} | {b})", left | right)
            )
        a, left = self.affine()
        number = self.rng.randint(-1, 4)
        if chance < 0.35:
            b, right = self.index()
            a, left = f"abs({a} - {b})", abs(left - right)
        if chance < 0.5:
            b, right = self.rng.choice([str(number), None]) or self.named(number), number
        else:
            b, right = self.index_array(-1, 6, 1) if chance < 0.7 else self.affine()
        if self.rng.random() < 0.5:
            a, left, b, right = b, right, a, left
        symbol = self.rng.choice([*COMPARISONS, "==", "=="])
        return f"({a} {symbol} {b})", COMPARISONS[symbol](left, right)

    def term(self, depth):
        chance = self.rng.random()
        if depth == 0 or chance < 0.2:
            return self.access()
        a, left = self.term(depth - 1)
        if chance < 0.45:
            b, right = self.term(depth - 1)
            return (
                (f"({a} * {b})", left * right) if chance < 0.35 else (f"({a} - {b})", left - right)
            )
        test, holds = self.comparison()
        if chance < 0.6:
            return f"({test} * {a})", holds * left
        if chance < 0.7:
            return f"({a} + 2 * {test})", left + 2 * holds
        number = self.rng.choice([0, 0, 3] + [-np.inf] * (depth == 3))
        b, right = self.term(depth - 1) if chance > 0.92 else (str(number), number)
        if self.rng.random() < 0.3:
            a, left, b, right = b, right, a, left
        return f"where({test}, {a}, {b})", np.where(holds, left, right)

    def folded(self, body, value):
        """Reduces over some of the indices that the body uses."""
        reduced = [k for k in sorted(self.used) if self.rng.random() < 0.4]
        left = [k for k in self.indices if k not in reduced]
        if reduced:
            name = self.rng.choice(["sum", *FOLDS])
            axes = tuple(map(self.indices.index, reduced))
            body, value = f"{name}({', '.join(reduced)}, {body})", FOLDS[name](value, axis=axes)
        order = self.rng.sample(left, len(left))
        value = np.transpose(value, [left.index(k) for k in order])
        return f"R[{','.join(order)}] = {body}".replace("[]", ""), value

    def placed(self, body, value):
        """Puts any subscripts on the left, until they use every index."""
        self.used, places = set(), []
        while len(self.used) < len(self.indices):
            if len(places) == 3:
                self.used, places = set(), []
            places.append(self.affine() if self.rng.random() < 0.3 else self.subscript()[:2])
        alone = {text for text, _ in places} >= set(self.indices)
        dtype = value.dtype if alone else np.sum(value[:0]).dtype
        total = np.zeros([place.max() + 1 for _, place in places], dtype)
        np.add.at(total, tuple(place for _, place in places), value)
        return f"R[{','.join(text for text, _ in places)}] = {body}", total


def check_relations(seed):
    """Compares one drawn expression with dense NumPy."""
    drawing = Drawing(seed)
    rng, scatters = drawing.rng, seed % 3 == 0
    with np.errstate(all="ignore"):
        body, value = drawing.term(rng.randint(0, 2) if scatters else rng.randint(1, 3))
        text, expected = (drawing.placed if scatters else drawing.folded)(body, value)
    names = {k: v for k, v in drawing.names.items() if f"{k}[" in text or type(v) is int}
    names |= drawing.extents
    if expected.ndim and rng.random() < 0.5:
        names["R"] = rng.choice(FORMATS[expected.ndim])
    settings = {
        "block": rng.choice([2, 3, 7, 2048]),
        "threads": rng.choice([1, 2]),
        "overhead": rng.choice([1, 2048]),
        "forces_rewrites": rng.random() < 0.3,
    }
    try:
        with override(**settings):
            plan = co.plan(text, **names)
            if plan.order and rng.random() < 0.3:
                plan = plan.with_order(*rng.sample(plan.order, len(plan.order)))
            result = plan(**names)
        found = result.toarray() if isinstance(result, co.Tensor) else result
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9, strict=True)
    except Exception as error:
        error.add_note(f"seed {seed}: {text} with {settings}")
        raise
