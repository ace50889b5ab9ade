"""Random right-hand sides, with the operands that they read."""

import ast
import math
from functools import partial
from typing import NamedTuple

import numpy as np
import oracle
import scipy.special
import terms
from random_operands import Operands

MAX_GRID = 12_000  # the oracle's work for an operation is the product of the extents
SYMBOLS = {
    symbol: oracle.OPERATORS[type(getattr(node, "op", None) or node.ops[0])]
    for symbol in [
        "+",
        "-",
        "*",
        "/",
        "//",
        "%",
        "**",
        "&",
        "|",
        "^",
        "<<",
        ">>",
        "==",
        "!=",
        "<",
        "<=",
        ">",
        ">=",
    ]
    for node in [ast.parse(f"a {symbol} b", mode="eval").body]
}
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]
UFUNCS = sorted(
    name
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and not ufunc.signature and name != "isnat"
)
FAVOURITES = ["maximum", "minimum", "abs", "exp", "sqrt", "real", "imag", "conj", "logical_and"]
BOUND = {"scipy.special.expit": scipy.special.expit, "np.maximum": np.maximum, "np.cos": np.cos}
FOLDS = [
    "bitwise_or",
    "bitwise_and",
    "bitwise_xor",
    "logical_xor",
    "fmax",
    "fmin",
    "gcd",
    "hypot",
    "logaddexp",
    "add",
    "maximum",
]
CASTS = [
    "bool",
    "int8",
    "uint8",
    "int32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
# The shapes of real work, which reach the tuned paths more often than chance would: the left
# indices, then each factor's subscripts. Two letters together make a window.
CONTRACTIONS = [
    "i: i j, j",
    "j: i j, i",
    "ik: i j, j k",
    "ik: i j, j k",
    "ik: j i, j k",
    "ik: i j, k j",
    "ij: i j, i k, j k",
    "ij: i j, i k, k j",
    ": i j, j k, i k",
    "i: i j, j k, k",
    ": i j, j k, k l, l i",
    "im: i j, j k, k l, l m",
    "jk: i j, i k",
    "i: i j, j k, k l, l",
    "il: i j k, j l, k l",
    "ij: i j k, k",
    "ijl: i j k, k l",
    "ij: i j, i j",
    "ij: i, i j, j",
]
WINDOWS = ["i: ij, j", "ij: ik jl, k l", "ij: i j, ik jl, k l", "il: ij k, j k l", "i: ij ik, j k"]
# What NumPy raises for dtypes that a function lacks, literals out of range, and `min` of nothing.
REFUSALS = (terms.OpenResult, TypeError, OverflowError, ValueError)


def draw_extents(rng, indices):
    sizes = rng.choice(
        [[1, 2, 3, 4]] * 3
        + [[2, 3, 4, 5, 6, 8]] * 4
        + [[1, 3, 8, 12, 17, 24], [2, 4, 9, 40, 64, 100]]
    )
    if rng.random() < 0.35:  # equal extents let one operand appear under several subscripts
        sizes = [rng.choice(sizes)]
    extents = {index: rng.choice(sizes) for index in indices}
    while math.prod(extents.values()) > MAX_GRID:
        index = rng.choice(indices)
        extents[index] = (extents[index] + 1) // 2
    if rng.random() < 0.04:
        extents[rng.choice(indices)] = 0
    return extents


def spell_subscript(scales, constant):
    parts = [{1: "+", -1: "-"}.get(scale, f"{scale:+}*") + k for k, scale in scales.items()]
    return ("".join(parts) + (f"{constant:+}" if constant or not parts else "")).removeprefix("+")


class Subscript(NamedTuple):
    text: str
    values: np.ndarray  # on the grid
    indices: tuple[str, ...]


class Expressions:
    """Grows the terms of one case."""

    def __init__(self, rng, tier):
        self.rng, self.tier = rng, tier
        self.source = Operands(rng, tier)
        self.chance = self.source.chance
        indices = "ijklm"[: rng.choice([1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5])]
        rank = min(rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4]), len(indices))
        self.left, self.factors = rng.sample(indices, rank), []
        if self.chance(0.3):
            left, right = rng.choice(CONTRACTIONS + WINDOWS * 2 * (tier != "a")).split(":")
            self.left, self.factors = list(left), [factor.split() for factor in right.split(",")]
            indices = [index for index in "ijklm" if index in right]
        self.extents = draw_extents(rng, indices)
        # An index whose extent is given need not cover the dimensions that it runs over.
        self.partial = [k for k in self.extents if tier != "a" and self.chance(0.04)]
        self.affine = (
            0 if tier == "a" else rng.choice([0, 0.2, 0.5] if tier == "b" else [0, 0, 0.3])
        )
        self.reuse = rng.choice([0.25, 0.25, 0.7])  # the chance that an access repeats an operand
        self.n_factors, self.n_terms = [1, 2, 2, 2, 3, 3, 4], [1, 1, 1, 2, 2, 3]  # to choose from
        self.operands, self.functions, self.accesses = {}, {}, []
        self.lines = []  # the statements that have been drawn, in order
        self.grid = oracle.Grid(self.extents)

    def right_side(self):
        if self.factors:
            return self.attempt(self.contraction, None) or terms.refuse(True)
        if self.tier < "c" or self.chance(0.1):
            return self.sum_of_products()
        return self.any_term(self.left, self.rng.choice([1, 2, 2, 3, 3, 4]))

    def attempt(self, step, fallback):
        for _ in range(6):
            try:
                return step()
            except REFUSALS:
                continue
        return fallback

    def affine_subscript(self, scales, constant=0):
        values = sum((scale * self.grid.coordinates[k] for k, scale in scales.items()), constant)
        return Subscript(spell_subscript(scales, constant), values, tuple(scales))

    def bare(self, index):
        return self.affine_subscript({index: 1})

    def coordinate(self, index):
        return terms.leaf(index, oracle.Value(self.grid.coordinates[index]), [index])

    def subscript(self, index, scope):
        """A subscript, and the size of a dimension that holds it."""
        rng = self.rng
        if not self.chance(self.affine):
            spare = rng.randint(0, 2) if index in self.partial else 0
            return self.bare(index), self.extents[index] + spare
        others = [k for k in scope if k != index]
        rng.shuffle(others)
        return self.window([index, *others][: rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3])])

    def window(self, chosen):
        rng = self.rng
        scales = {k: rng.choice([1, 1, 1, 1, 2, 2, 3, -1, -2]) for k in chosen}
        low, high = oracle.span((scales, 0), self.extents)
        constant = rng.choice([0, 0, 1, 2]) - low
        if oracle.alone((scales, constant)):
            return self.bare(chosen[0]), self.extents[chosen[0]]
        size = high + constant + 1 + rng.choice([0, 0, 1, 2])
        return self.affine_subscript(scales, constant), size

    def reused(self, scope):
        """An operand that is already in use, under the same subscripts or others that fit."""
        operand, forms = self.rng.choice(self.accesses)
        if self.chance(0.4) and forms and all(set(form.indices) <= set(scope) for form in forms):
            return operand, forms
        chosen = []
        for size in operand.dense.shape:
            fitting = [k for k in scope if self.extents[k] == size and k not in chosen]
            if not fitting:
                return None
            chosen.append(self.rng.choice(fitting))
        return operand, [self.bare(index) for index in chosen]

    def fresh(self, scope):
        rng = self.rng
        rank = min(rng.choice([1, 1, 2, 2, 2, 2, 2, 3, 3, 4]), len(scope))
        while True:
            indices = rng.sample(scope, rank) or [next(iter(self.extents))]
            if self.chance(0.5):
                indices.sort()
            if rank < 4 and self.chance(self.affine / 4):
                indices.insert(rng.randint(0, rank), rng.choice(indices))
            forms, shape = zip(*(self.subscript(k, scope) for k in indices), strict=True)
            if math.prod(shape) <= 2 * MAX_GRID:
                return self.new_operand(forms, shape)

    def new_operand(self, forms, shape):
        name = f"A{len(self.operands)}"
        self.operands[name] = self.source.tensor(name, shape)
        return self.operands[name], forms

    def operand_for(self, forms, shape):
        """A new operand of this shape, or one that is in use."""
        fitting = [operand for operand, _ in self.accesses if operand.dense.shape == shape]
        if fitting and self.chance(self.reuse):
            return self.rng.choice(fitting), forms
        return self.new_operand(forms, shape)

    def access(self, scope):
        found = self.reused(scope) if self.accesses and self.chance(self.reuse) else None
        return self.read(*(found or self.fresh(scope)))

    def read(self, operand, forms):
        self.accesses.append((operand, forms))
        at = tuple(form.values for form in forms)
        absent = None if operand.stored is None else ~operand.stored[at]
        text = f"{operand.name}[{','.join(form.text for form in forms)}]"
        indices = [index for form in forms for index in form.indices]
        value = oracle.Value(np.asarray(operand.dense[at]), absent)
        return terms.leaf(text, value, indices, operand.fill)

    def constant(self):
        if self.tier >= "c" and self.chance(0.35):
            name = f"a{len(self.operands)}"
            self.operands[name] = self.source.scalar(name)
            term = terms.leaf(name, oracle.Value(self.operands[name].dense))
            if term.value.literal and term.kind != "b" and self.chance(0.2):
                return terms.weak(self.operator("*", term, terms.leaf("2", oracle.Value(2))))
            return term
        numbers = [2, 2, 3, -1, 0.5]
        if self.tier >= "c":
            numbers += [0, 0, 1, 1, 1.0, -1.5] + [math.inf, math.nan] * self.source.non_finite
        return terms.literal(self.rng.choice(numbers))

    def operator(self, symbol, a, b):
        return terms.elementwise(f"({a.text} {symbol} {b.text})", SYMBOLS[symbol], a, b)

    def combine(self, symbols, a, b):
        return self.attempt(lambda: self.operator(self.rng.choice(symbols), a, b), a)

    def inner_scope(self, scope):
        """Indices to reduce over; in the whole language, one may hide an outer reduction's."""
        hides = self.tier >= "c" and self.chance(0.1)
        spare = [k for k in self.extents if k not in self.left and (hides or k not in scope)]
        indices = self.rng.sample(spare, min(len(spare), self.rng.choice([1, 1, 1, 2, 2, 3])))
        return indices, list(dict.fromkeys(scope + indices))

    def reduce(self, name, indices, body):
        if not (indices := [index for index in indices if index in body.indices]):
            return body
        head = f"{name}(" if name in oracle.REDUCTIONS else f"reduce({name}, "
        text = f"{head}{', '.join(indices)}, {body.text})"
        function = oracle.REDUCTIONS.get(name) or self.function(name)
        return terms.reduction(text, function, indices, body, self.grid)

    def product(self, scope):
        term = None
        for _ in range(self.rng.choice(self.n_factors)):
            factor = self.access(scope)
            if self.chance(0.15):
                factor = self.combine("++-", factor, self.access(scope))
            term = self.combine("*", term, factor) if term else factor
        if self.chance(0.12):
            pair = self.rng.sample([term, self.constant()], 2)
            term = self.attempt(lambda: self.operator("*", *pair), term)
        return term

    def contraction(self):
        semirings = [("sum", "*")] * 3 + [("min", "+"), ("max", "*"), ("max", "+"), ("any", "&")]
        fold, symbol = self.rng.choice(semirings) if self.tier >= "c" else semirings[0]
        term, dressed = None, self.tier >= "c" and self.chance(0.6)
        for factor in self.factors:
            uses = [self.window(k) if len(k) > 1 else self.whole(k) for k in factor]
            access = self.read(*self.operand_for(*zip(*uses, strict=True)))
            if dressed and self.chance(0.5):
                access = self.attempt(partial(self.with_default, access), access)
            term = self.operator(symbol, term, access) if term else access
        if dressed and self.chance(0.2):
            term = self.attempt(partial(self.compared, term), term)
        term = self.reduce(fold, [index for index in self.extents if index not in self.left], term)
        if self.left and self.chance(0.25):
            term = self.combine("+-*", term, self.access(self.left))
        return term

    def whole(self, index):
        """The subscript of a contraction's factor, and its dimension's size."""
        return self.bare(index), self.extents[index]

    def with_default(self, access):
        """Gives a factor that the planner may multiply out, such as `(X[i,j] - m[j])**2`."""
        rng, indices = self.rng, sorted(access.indices)
        terms.refuse(not indices)
        other = self.constant() if self.chance(0.2) else self.vector(rng.choice(indices))
        if self.chance(0.3):
            other = self.operator("*", other, self.vector(rng.choice(list(self.extents))))
        elif self.chance(0.2):
            other = self.operator("*", other, self.access(indices))
        term = self.operator(rng.choice("++--*/"), *rng.sample([access, other], 2))
        if self.chance(0.2):
            term = self.operator(rng.choice("+-"), term, self.vector(rng.choice(indices)))
        if self.chance(0.25):
            return self.operator("**", term, terms.leaf("2", oracle.Value(2)))
        return terms.elementwise(f"abs({term.text})", np.abs, term) if self.chance(0.15) else term

    def vector(self, index):
        return self.read(*self.operand_for([self.bare(index)], (self.extents[index],)))

    def compared(self, term):
        """Keeps the terms of a contraction at which two of its indices compare in some way."""
        condition = self.comparison(list(self.extents))
        if self.chance(0.5):
            return self.operator("*", term, condition)
        return terms.where(condition, term, terms.leaf("0", oracle.Value(0)))

    def comparison(self, scope):
        """Compares indices."""
        pair = map(self.coordinate, self.rng.sample(scope, 2))
        return self.operator(self.rng.choice([*COMPARISONS, "!=", "!="]), *pair)

    def sum_of_products(self):
        total = None
        for _ in range(self.rng.choice(self.n_terms)):
            summed = not self.left or self.chance(0.65)
            indices, scope = self.inner_scope(self.left) if summed else ([], self.left)
            term = self.reduce("sum", indices, self.product(scope))
            total = self.combine("++-", total, term) if total else term
        return total

    def any_term(self, scope, depth):
        if not scope or (depth and self.chance(0.25)):
            return self.any_reduction(scope, depth)
        if not depth or self.chance(0.08):
            if self.chance(0.06):
                return self.coordinate(self.rng.choice(scope))
            access = self.access(scope)
            return terms.stored(access) if self.chance(0.06) else access
        first = self.any_term(scope, depth - 1)
        step = self.rng.choice([self.binary] * 6 + [self.call] * 3 + [self.unary, self.select])
        others = []

        def other(n):
            """The nth further argument, which is kept from one attempt to the next."""
            while len(others) <= n:
                others.append(
                    self.constant()
                    if self.chance(0.3)
                    else self.any_term(scope, self.rng.randrange(depth))
                )
            return others[n]

        return self.attempt(lambda: step(first, other, scope), first)

    def any_reduction(self, scope, depth):
        indices, inner = self.inner_scope(scope)
        depth = max(depth - 1, 0)
        body = self.product(inner) if self.chance(0.2) else self.any_term(inner, depth)

        def step():
            name = self.rng.choice(
                ["sum"] * 5 + ["min", "max"] * 2 + ["prod", "any", "all", "", ""]
            )
            if not name and self.chance(0.15):
                return self.reduce(self.bind("np.maximum"), indices, body)
            return self.reduce(name or self.rng.choice(FOLDS), indices, body)

        # With no fallback, the case is drawn again: the body alone would leave indices unbound.
        return self.attempt(step, None) or terms.refuse(True)

    def bind(self, code):
        name = f"f{list(BOUND).index(code)}"
        self.functions[name] = code
        return name

    def function(self, name):
        return BOUND[self.functions[name]] if name in self.functions else getattr(np, name)

    def binary(self, first, other, scope):
        symbols = self.rng.choice([list("++-***/"), list("++-***/"), COMPARISONS, list(SYMBOLS)])
        if first.kind == "b" and self.chance(0.6):
            symbols = list("&|^*")
        return self.operator(self.rng.choice(symbols), *self.rng.sample([first, other(0)], 2))

    def call(self, first, other, scope):
        name = self.rng.choice(self.rng.choice([UFUNCS, UFUNCS, FAVOURITES]))
        if self.chance(0.06):
            name = self.bind(self.rng.choice(list(BOUND)))
        function, arguments = self.function(name), [first]
        if getattr(function, "nin", 1) == 2:
            arguments = self.rng.sample([first, other(0)], 2)
        text = f"{name}({', '.join(term.text for term in arguments)})"
        return terms.elementwise(text, function, *arguments)

    def unary(self, first, other, scope):
        if self.chance(0.55):
            return terms.cast(self.rng.choice(CASTS), first)
        if self.chance(0.3):
            return self.operator("**", first, terms.leaf("2", oracle.Value(2)))
        symbol, function = self.rng.choice([("-", np.negative), ("~", np.invert)])
        return terms.elementwise(f"({symbol}{first.text})", function, first)

    def select(self, first, other, scope):
        if self.chance(0.4):
            condition = terms.stored(self.access(scope))
        elif len(scope) > 1 and self.chance(0.3):
            condition = self.comparison(scope)
        else:
            condition = self.any_term(scope, 0)
            if self.chance(0.8):
                condition = self.operator(self.rng.choice(COMPARISONS), condition, other(1))
        return terms.where(condition, *self.rng.sample([first, other(0)], 2))
