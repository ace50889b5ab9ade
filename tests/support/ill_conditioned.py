"""Random expressions that invite regrouping, on operands that punish it.

Every part of an expression has a *level*: its values are about `unit ** level`. Levels run from
-2 to 2, and the cube of a badly scaled case's unit is out of the dtype's range. So the written
order stays in range, and a regrouped one, such as `a * b` for `A / a / b`, may not.
"""

import ast
import re
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from accuracy_bound import MARGIN, Evaluation, OutOfRange
from seeded_runs import SEEDS_PER_TEXT, pick, pick_weighted, summarize

import coiterate as co
from coiterate.base.settings import override

INDICES = "ijklpqrs"
LEVELS = range(-2, 3)


class Operand(NamedTuple):
    """What the cases of one text have in common for an operand."""

    indices: str
    level: int
    format: str = "dense"
    stored: np.ndarray | None = None
    fill: float = 0
    near: ast.expr | None = None  # an expression whose values it nearly has
    divides: bool = False  # so that its values must be positive


def parse(text):
    return ast.parse(text, mode="eval").body


class Writer:
    """Composes an expression from the top down, and lists the operands that it needs.

    The methods that write a part take its free indices, its level, and `size`, which bounds how
    many more operations lie inside one another there.
    """

    def __init__(self, rng, extent, has_sums, has_levels):
        self.rng, self.extent, self.has_sums, self.has_levels = rng, extent, has_sums, has_levels
        self.heavy = rng.permutation(extent) < rng.integers(1, extent)  # where large values lie
        self.operands, self.definitions, self.statements = {}, {}, []
        self.in_scope = ""

    def chance(self, probability):
        return self.rng.random() < probability

    def declare(self, letter, operand):
        name = f"{letter}{len(self.operands)}"
        self.operands[name] = operand
        return f"{name}[{','.join(operand.indices)}]"

    def pattern(self, full_axis=None):
        """Draws where a matrix has entries; heavy rows or columns may be full or nearly so."""
        n, rng = self.extent, self.rng
        kind = pick_weighted(rng, {"random": 3, "pairs": 2, "heavy": 2, "full": 1})
        if full_axis is not None:
            kind = pick(rng, ["heavy", "heavy", "full"])
        if kind == "pairs":
            return np.eye(n, dtype=bool) | np.eye(n, k=1, dtype=bool)
        stored = rng.random((n, n)) < pick(rng, [0.2, 0.5])
        if kind != "random":
            stored |= np.expand_dims(self.heavy, 1 if full_axis == 0 else 0) | (kind == "full")
            if self.chance(0.4):
                stored[rng.integers(n), rng.integers(n)] = False
        return stored

    def sparse(self, indices, level, full_axis=None, **others):
        format = pick(self.rng, ["csr", "csr", "csc", "coo"])
        operand = Operand(indices, level, format, self.pattern(full_axis), **others)
        return self.declare("A", operand)

    def dense(self, indices, level, **others):
        return self.declare("xU"[len(indices) - 1], Operand(indices, level, **others))

    def leaf(self, indices, level, size=0):
        alike = [
            name
            for name, held in self.operands.items()
            if (len(held.indices), held.level) == (len(indices), level)
        ]
        if alike and self.chance(0.25):
            return f"{pick(self.rng, alike)}[{','.join(indices)}]"
        if len(indices) == 1 or self.chance(0.15):
            return self.dense(indices, level)
        if level == 0 and self.chance(0.15):
            fill = pick(self.rng, [1.0, -3.0, 2.0**12, 2.0**30])
            return self.sparse(indices, level, full_axis=pick(self.rng, [0, 1]), fill=fill)
        return self.sparse(indices, level)

    def two_levels(self, level, sign=1):
        """Draws levels a and b such that `a + sign * b` is `level`."""
        if not self.has_levels:
            return 0, 0
        return pick(self.rng, [(a, b) for a in LEVELS for b in LEVELS if a + sign * b == level])

    def some_of(self, indices):
        return indices if self.chance(0.25) else pick(self.rng, indices)

    def part(self, indices, level, size):
        if size <= 0:
            return self.leaf(indices, level)
        is_matrix = len(indices) == 2
        has_room = self.has_sums and len(self.in_scope) < len(INDICES) - 1
        weights = {
            self.leaf: 0.5,
            self.product: 2,
            self.quotient: 2,
            self.named: 1.5,
            self.addition: 1,
            self.twins: 2,
            self.square: 1.5 * (level % 2 == 0),
            self.function: 0.5,
            self.conditioned: 1,
            self.centred: 4 * is_matrix,
            self.low_rank_error: 1.5 * is_matrix,
            self.filled: 1 * is_matrix,
            self.total: 3 * has_room,
        }
        return pick_weighted(self.rng, weights)(indices, level, size - 1)

    def product(self, indices, level, size):
        a, b = self.two_levels(level)
        factors = [self.part(indices, a, size), self.part(self.some_of(indices), b, size - 1)]
        return "({} * {})".format(*factors[:: pick(self.rng, [1, -1])])

    def quotient(self, indices, level, size):
        a, b = self.two_levels(level, sign=-1)
        if size >= 0 and self.chance(0.4):
            numerator = pick(self.rng, [self.quotient, self.product])(indices, a, size - 1)
        else:
            numerator = self.part(indices, a, size)
        index = pick(self.rng, indices)
        if self.has_sums and len(self.in_scope) < len(INDICES) and self.chance(0.15):
            bound = INDICES[len(self.in_scope)]
            return f"({numerator} / sum({bound}, {self.dense(index + bound, b, divides=True)}))"
        return f"({numerator} / {self.dense(index, b, divides=True)})"

    def named(self, indices, level, size):
        sums = self.has_sums and len(self.in_scope) < len(INDICES) - 1
        write = pick(self.rng, [self.product, self.twins, self.total if sums else self.quotient])
        text = write(indices, level, size)
        name = f"d{len(self.definitions)}"
        self.definitions[name] = parse(text)
        self.statements.append(f"{name}[{','.join(indices)}] = {text}")
        return f"{name}[{','.join(indices)}]"

    def addition(self, indices, level, size):
        first = self.part(indices, level, size)
        second = self.part(self.some_of(indices), level, size - 1)
        return f"({first} {pick(self.rng, '+-')} {second})"

    def twins(self, indices, level, size):
        """Writes a difference of two parts that differ in one operand, and only slightly."""
        write = self.product if self.chance(0.6) else self.part
        text = write(indices, level, min(size, 1))
        names = [name for name in re.findall(r"(\w+)\[", text) if name in self.operands]
        if not names:
            return text
        name = pick(self.rng, names)
        held = self.operands[name]
        original = parse(f"{name}[{','.join(held.indices)}]")
        twin = self.declare(name[0], held._replace(near=original)).partition("[")[0]
        other = text.replace(f"{name}[", f"{twin}[")
        return f"({text} - {other})" if self.chance(0.8) else f"({text} + (-{other}))"

    def square(self, indices, level, size):
        if len(indices) == 2 and self.chance(0.7):
            text = pick(self.rng, [self.centred, self.low_rank_error])(indices, level // 2, size)
        else:
            text = self.part(indices, level // 2, size)
        return pick(self.rng, ["({0}**2)", "({0}**2)", "(abs({0})**2)", "({0} * {0})"]).format(text)

    def function(self, indices, level, size):
        template = pick(self.rng, ["abs({})", "abs({})", "(-{})", "(0.5 * {})", "conj({})"])
        return template.format(self.part(indices, level, size + 1))

    def under_condition(self, text, indices):
        conditions = [f"real({self.dense(pick(self.rng, indices), 0)}) > 1"]
        if len(indices) == 2 and self.chance(0.8):
            self.operands.popitem()
            conditions = [f" {sign} ".join(indices) for sign in ("!=", "!=", "!=", "==", "<")]
        template = pick(self.rng, ["where({1}, {0}, 0)", "({0} * ({1}))"])
        return template.format(text, pick(self.rng, conditions))

    def conditioned(self, indices, level, size):
        return self.under_condition(self.part(indices, level, size), indices)

    def centred(self, indices, level, size):
        axis = pick(self.rng, [0, 1, 1])
        centres = self.dense(indices[axis], level)
        matrix = self.sparse(indices, level, full_axis=axis, near=parse(centres))
        return f"({matrix} - {centres})" if self.chance(0.8) else f"({centres} - {matrix})"

    def low_rank_error(self, indices, level, size):
        (row, column), (a, b) = indices, self.two_levels(level)
        if self.has_sums and len(self.in_scope) < len(INDICES) and self.chance(0.6):
            bound = INDICES[len(self.in_scope)]
            model = f"sum({bound}, {self.dense(row + bound, a)} * {self.dense(column + bound, b)})"
        else:
            model = f"{self.dense(row, a)} * {self.dense(column, b)}"
        return f"({self.sparse(indices, level, full_axis=1, near=parse(model))} - {model})"

    def filled(self, indices, level, size):
        axis = pick(self.rng, [0, 1, 1])
        matrix = self.sparse(indices, level, full_axis=axis)
        return f"where(stored({matrix}), {matrix}, {self.part(indices[axis], level, size - 1)})"

    def total(self, indices, level, size):
        """Writes a sum whose body has two or three free indices."""
        n_bound = {0: pick(self.rng, [2, 2, 2, 3]), 1: pick(self.rng, [1, 1, 1, 2]), 2: 1}
        outer_scope = self.in_scope
        bound = INDICES[len(outer_scope) :][: n_bound[len(indices)]]
        self.in_scope += bound
        free, (a, b) = indices[:1] + bound + indices[1:], self.two_levels(level)
        if len(free) == 3:
            first, second = self.part(free[:2], a, size), self.part(free[1:], b, size - 1)
            body = f"{first} * {second}"
            if self.chance(0.3):
                body = f"{body} * {self.leaf(free[2], 0)}"
            if self.chance(0.2):
                body = self.under_condition(f"({body})", free[::2])
        elif self.chance(0.6):
            matrix = self.part(free[:: pick(self.rng, [1, 1, -1])], a, size)
            body = f"{matrix} * {self.part(free[1], b, size - 1)}"
        else:
            body = self.part(free[:: pick(self.rng, [1, 1, -1])], level, max(size, 1))
        self.in_scope = outer_scope
        return f"sum({', '.join(bound)}, {body})"

    def right_side(self, indices, level):
        self.in_scope = indices
        if not self.has_sums:
            write = pick(self.rng, [self.quotient, self.quotient, self.product, self.part])
            return write(indices, level, 2)
        size, (a, b) = pick(self.rng, [1, 1, 2]), self.two_levels(level)
        if not indices or self.chance(0.6):
            return self.total(indices, level, size)
        if len(indices) == 2 and self.chance(0.7):
            return f"{self.sparse(indices, a)} * {self.total(indices, b, size)}"
        if self.chance(0.3):
            return f"{self.total(indices, level, 1)} - {self.total(indices, level, 0)}"
        divisor = self.dense(pick(self.rng, indices), -b, divides=True)
        return f"{self.total(indices, a, size)} / {divisor}"


class Text(NamedTuple):
    source: str
    tree: ast.expr  # the right side of the last assignment
    indices: str  # of the result
    level: int
    accumulates: bool
    dtype: np.dtype
    settings: dict
    writer: Writer


@lru_cache(maxsize=1)
def draw_text(number):
    rng = np.random.default_rng([2, number])
    # Unforced, no regrouping may gain ten times, or a nested product would count as flat. With an
    # extent of 3 there is too little to gain; with 12, the steps' overhead outweighs their work.
    extent, settings = pick(
        rng,
        [(n, {"forces_rewrites": True}) for n in (3, 4, 4, 5, 5, 6, 7, 8)]
        + [(3, {"overhead": 0.1}), (12, {})],
    )
    has_sums = rng.random() < 0.88
    writer = Writer(rng, extent, has_sums, has_levels=rng.random() < (0.5 if has_sums else 0.9))
    indices = pick(rng, ["", "i", "i", "i", "ij", "ij"] if has_sums else ["i", "ij", "ij", "ij"])
    level = pick(rng, LEVELS) if writer.has_levels else 0
    right, accumulates = writer.right_side(indices, level), bool(indices) and rng.random() < 0.15
    left = f"y[{','.join(indices)}]" if indices else "y"
    dtypes = {"float32": 5, "float64": 4, "complex64": has_sums / 2, "complex128": has_sums / 2}
    return Text(
        source="; ".join([*writer.statements, f"{left} {'+=' if accumulates else '='} {right}"]),
        tree=parse(right),
        indices=indices,
        level=level,
        accumulates=accumulates,
        dtype=np.dtype(pick_weighted(rng, dtypes)),
        settings=settings,
        writer=writer,
    )


def draw_values(rng, shape, degree, heavy, style):
    """Draws values whose sums and differences may cancel to one part in `degree`."""
    values, alternating = rng.random(shape) + 0.5, (-1.0) ** np.indices(shape).sum(0)
    match style:
        case "signed":
            return values * rng.choice([-1, 1], shape)
        case "offset":
            return degree + values
        case "heavy":
            return values * np.where(heavy, degree, 1)
        case "heavy rows":
            return (values.T * np.where(heavy, degree, 1)).T
        case "alternating offset":
            return alternating * (degree + values)
        case "alternating ones":
            return alternating
        case "integers":
            return np.round(values * degree)
    return values


POSITIVE_STYLES = ["plain", "offset", "offset", "heavy", "heavy", "heavy rows", "integers"]
STYLES = [*POSITIVE_STYLES, "signed", "signed", "alternating offset", *["alternating ones"] * 2]


class Case:
    def __init__(self, seed):
        self.text, self.rng = draw_text(seed // SEEDS_PER_TEXT), np.random.default_rng([3, seed])
        rng, limits = self.rng, np.finfo(self.text.dtype)
        self.degree, self.unit = 2 * 5e11 ** rng.random(), 1.0
        if self.text.writer.has_levels and rng.random() < 0.7:
            self.unit = 2.0 ** round(limits.maxexp * rng.uniform(0.36, 0.46))
        for attempt in count():
            try:
                self.draw_operands()
                break
            except OutOfRange:
                assert attempt < 20, f"no operands keep {self.text.source} in range"
                self.degree = max(self.degree**0.4, 2)
                self.unit = self.unit if attempt < 1 else 1.0

    def __str__(self):
        text = self.text
        lines = [text.source, f"  {text.settings}, degree {self.degree:.2g}, unit {self.unit:.2g}"]
        for name, (values, stored) in self.operands.items():
            if stored is None:
                lines.append(f"  {name}: {summarize(values)}")
            else:
                held = text.writer.operands[name]
                kind = f"{held.format} {list(values.shape)} with fill {held.fill}"
                lines.append(f"  {name}: {kind}, entries {summarize(values[stored])}")
        return "\n".join(lines)

    def start_evaluation(self):
        writer = self.text.writer
        return Evaluation(
            self.operands, writer.definitions, INDICES, writer.extent, self.text.dtype
        )

    def draw_operand(self, operand, styles):
        rng, writer, dtype = self.rng, self.text.writer, self.text.dtype
        shape = (writer.extent,) * len(operand.indices)
        if operand.near is not None and rng.random() < 0.85:
            evaluation = self.start_evaluation()
            model = evaluation.evaluate(operand.near).written.data
            noise = rng.standard_normal(shape) * (rng.random(shape) < pick(rng, [0.2, 1, 1]))
            values = evaluation.on_axes(model, operand.indices) * np.exp(noise / self.degree)
        else:
            style = pick(rng, POSITIVE_STYLES if operand.divides else styles)
            values = draw_values(rng, shape, self.degree, writer.heavy, style)
            if dtype.kind == "c" and not operand.divides:
                values = values + 1j * draw_values(rng, shape, self.degree, writer.heavy, style)
            values = values * self.unit**operand.level
        values = (
            values if operand.stored is None else np.where(operand.stored, values, operand.fill)
        )
        return values.astype(dtype), operand.stored

    def draw_operands(self):
        rng, text = self.rng, self.text
        styles = POSITIVE_STYLES if rng.random() < 0.3 else STYLES
        self.operands, wanted = {}, dict(text.writer.operands)
        if text.accumulates:
            opposite = ast.UnaryOp(ast.USub(), text.tree) if rng.random() < 0.3 else None
            wanted["y"] = Operand(text.indices, text.level, near=opposite)
        try:
            with np.errstate(over="raise", under="raise"):
                for name, operand in wanted.items():
                    self.operands[name] = self.draw_operand(operand, styles)
        except FloatingPointError:
            raise OutOfRange from None
        if text.dtype.kind == "f" and rng.random() < 0.15:
            values, stored = pick(rng, list(self.operands.values()))
            places = np.arange(values.size) if stored is None else np.flatnonzero(stored)
            if places.size:
                values.flat[pick(rng, places)] = pick(rng, [np.nan, np.inf, -np.inf])
        self.evaluation, tree = self.start_evaluation(), text.tree
        if text.accumulates:
            tree = ast.BinOp(parse(f"y[{','.join(text.indices)}]"), ast.Add(), tree)
        self.expected = expected = self.evaluation.evaluate(tree)
        if text.accumulates and expected.allowance is not None:  # the old value is one more term
            old = self.evaluation.value(tree.left).magnitude
            allowance = expected.allowance + MARGIN * self.evaluation.rounding * old
            self.expected = expected._replace(allowance=allowance)

    def keywords(self):
        """Gives the operands as `co.compute` takes them."""
        keywords = {}
        for name, (values, stored) in self.operands.items():
            if stored is None:
                keywords[name] = values.copy()
                continue
            held = self.text.writer.operands[name]
            by_lines, lines = (values.T, stored.T) if held.format == "csc" else (values, stored)
            if held.format == "coo":
                buffers = values[stored], np.nonzero(stored)
            else:
                buffers = by_lines[lines], np.nonzero(lines)[1], np.append(0, lines.sum(1).cumsum())
            matrix = getattr(sp, f"{held.format}_array")(buffers, shape=values.shape)
            keywords[name] = co.astensor(matrix, fill_value=held.fill)
        return keywords

    def check(self):
        with override(threads=1, **self.text.settings):
            found = co.compute(self.text.source, **self.keywords())
        found = found.toarray() if isinstance(found, co.Tensor) else np.asarray(found)
        self.evaluation.check(found, self.expected, self.text.indices)
