"""One case of the property test from one seed: a call, and what it must give.

The seed's remainder picks the tier:
a. sums of products on dense and compressed levels in any order;
b. also every level type, SciPy input that is not canonical, views and affine subscripts;
c. the whole language, with every dtype, fills, inf and NaN, and loop orders at random.
"""

import ast
import os
import random
from dataclasses import dataclass

import numpy as np
import oracle
import random_formats as formats
import terms
from random_expressions import BOUND, Expressions

from coiterate.planner.fusion.fused_forms import Fusion

TIERS = "abc"
FORCED_SHARE = float(os.environ.get("FORCED_SHARE", 0.5))  # of cases that take every rewrite
HEADER = """\
import random

import numpy as np
import scipy.sparse as sp
import scipy.special
from numpy import inf, nan

import coiterate as co
from coiterate.base.settings import override
"""


@dataclass
class Case:
    seed: int
    text: str
    operands: list  # with the array that is written into, named R
    keywords: dict  # the code of every other keyword
    into: str | None  # the variable that holds the array written into
    settings: dict
    route: str  # "compute", "plan", or "reorder"
    expected: np.ndarray
    term: terms.Term
    layout: tuple | None  # of the result, if it is a Tensor; () if dense, None if open
    may_be_dense: bool
    present: np.ndarray | None  # None where the structure is open

    @property
    def arrays(self):
        return {name: a for operand in self.operands for name, a in operand.arrays.items()}

    @property
    def setup_code(self):
        return "".join(f"{operand.name} = {operand.code}\n" for operand in self.operands)

    @property
    def call_code(self):
        arrays = {operand.name: operand.name for operand in self.operands}
        arrays |= {"R": self.into} if self.into else {}
        some, every = (
            ", ".join(f"{name}={code}" for name, code in names.items())
            for names in (arrays, arrays | self.keywords)
        )
        lines = [f"result = co.compute({self.text!r}, {every})"]
        if self.route != "compute":
            lines = [f"plan = co.plan({self.text!r}, {every})", f"result = plan({some})"]
        if self.route == "reorder":
            order = f"random.Random({self.seed}).sample(plan.order, len(plan.order))"
            lines.insert(1, f"plan = plan.with_order(*{order})")
        if self.settings:
            settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
            lines = [f"with override({settings}):", *(f"    {line}" for line in lines)]
        return "\n".join(lines) + "\n"

    def script(self):
        """A program that makes the same call and needs nothing from the tests."""
        arrays = self.arrays | {"expected": self.expected}
        data = "".join(f"{name} = {array_code(array)}\n" for name, array in arrays.items())
        return f"{HEADER}\n{data}{self.setup_code}{self.call_code}"


def array_code(array):
    plain = {"f": float, "c": complex}.get(array.dtype.kind, array.dtype)
    code = f"np.array({array.astype(plain).tolist()}, {array.dtype.name!r})".replace(", ", ",")
    return code if array.size or array.ndim == 1 else f"{code}.reshape({array.shape})"


def seeds(start, count, tier=None):
    if tier is None:
        return range(start, start + count)
    first = start + (TIERS.index(tier) - start) % len(TIERS)
    return range(first, first + count * len(TIERS), len(TIERS))


def draw(seed):
    rng = random.Random(seed)
    while True:
        try:
            with np.errstate(all="ignore"):
                return draw_case(seed, rng, TIERS[seed % len(TIERS)])
        except terms.OpenResult:
            continue


def draw_case(seed, rng, tier):
    maker = Expressions(rng, tier)
    term = maker.right_side()
    left = [index for index in maker.left if index in term.indices or maker.chance(0.2)]
    shape = tuple(maker.extents[index] for index in left)
    tree = ast.parse(term.text, mode="eval").body
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    operands = {name: operand for name, operand in maker.operands.items() if name in names}
    accesses = [oracle.access(node) for node in ast.walk(tree) if isinstance(node, ast.Subscript)]
    functions = {name: code for name, code in maker.functions.items() if name in names}

    into = draw_target(maker, term, shape, operands) if maker.chance(0.15) else None
    dense = {name: (operand.dense, operand.stored) for name, operand in operands.items()}
    if into:
        dense["R"] = operands[into].dense, None
    written = [("R", [({index: 1}, 0) for index in left])] if into else []
    uses = [
        use
        for name, forms in accesses + written
        for use in zip(forms, dense[name][0].shape, strict=True)
    ]
    extents = {k: n for k, n in maker.extents.items() if k in names or k in left}
    given = needed_extents(rng, uses, extents)

    head = f"R[{','.join(left)}]" if left else "R"
    head += " += " if into and maker.chance(0.6) else " = "
    if maker.chance(0.75):
        tree = implicit(tree, oracle.Evaluator({}, extents, left, set(), {}), given)
    text = head + ast.unparse(tree)
    bound = {name: BOUND[code] for name, code in functions.items()}
    expected, present = oracle.evaluate_with_presence(text, dense, given, bound)

    keywords = {name: str(extent) for name, extent in given.items()} | functions
    present = present if term.structured and all(extents.values()) else None
    layout, may_be_dense = (), True
    if left and not into and maker.chance(0.55):
        layout, may_be_dense = draw_result_layout(maker, shape, present), False
        keywords["R"] = repr(formats.spell(layout))
        layout = layout if formats.n_carrying(layout) else ()
    elif left and not into:
        layout, may_be_dense = default_layout(term, left, accesses, operands, extents)
    routes = ["compute"] * 3 + ["plan"] + ["reorder"] * 2 * (tier == "c")
    return Case(
        seed,
        text,
        list(operands.values()),
        keywords,
        into,
        draw_settings(rng),
        rng.choice(routes),
        expected,
        term,
        layout,
        may_be_dense,
        present,
    )


def draw_settings(rng):
    settings = {}
    if rng.random() < 0.6:
        settings["block"] = rng.randint(2, 7)
    if (chance := rng.random()) < 0.25:
        picker, share = random.Random(chance), 0.7 * (chance < 0.125)
        settings["fused"] = frozenset(form.value for form in Fusion if picker.random() < share)
    if rng.random() < 0.15:
        settings["narrow_limit"] = rng.choice([1, 3, 10])
    if rng.random() < 0.6:
        settings["overhead"] = rng.choice([0.1, 2, 5])
    if rng.random() < FORCED_SHARE:
        settings["forces_rewrites"] = True
    return settings


def draw_target(maker, term, shape, operands):
    """The name of an array to write into: a new operand R, or one that the expression reads."""
    dtype = term.data.dtype
    if term.kind in "fc":  # adding the array's own values must stay exact
        terms.refuse(
            not term.error and term.scale + 8 > min(term.grain, 0.5) * 2.0 ** np.finfo(dtype).nmant
        )
        terms.refuse(term.error and np.finfo(dtype).bits < 64)
    for operand in operands.values() if maker.tier == "c" else ():
        plain = operand.stored is None and not operand.code.startswith("co.")
        if plain and shape and np.shape(operand.dense) == shape and operand.dense.dtype == dtype:
            return operand.name
    if maker.tier == "c" and term.scale < 1000 and maker.chance(0.3):
        dtype = np.result_type(
            dtype, maker.rng.choice(["float64", "complex128"][: 1 + term.finite])
        )
    elif dtype == np.int64 and maker.tier == "c" and maker.chance(0.3):
        dtype = np.dtype("int16")
    operands["R"] = maker.source.array("R", shape, dtype)
    return "R"


def needed_extents(rng, uses, extents):
    """Extents to give, so that the others are inferred to be the ones drawn."""
    given = {}
    while True:
        try:
            inferred = oracle.infer_extents(uses, given)
        except ValueError:
            bare = {(oracle.alone(form), size) for form, size in uses}
            inferred = {k: n for k, n in extents.items() if {s for b, s in bare if b == k} == {n}}
        wrong = [index for index in extents if (given | inferred).get(index) != extents[index]]
        if not wrong:
            return given
        index = rng.choice(wrong)
        given[index] = extents[index]


def implicit(node, evaluator, given):
    """The same right side, with the top-level sums that need not be written left out."""
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            left, right = (implicit(side, evaluator, given) for side in (node.left, node.right))
            return ast.BinOp(left, node.op, right)
        case ast.Call(func=ast.Name(id="sum"), args=[*indices, body]):
            splits = isinstance(getattr(body, "op", None), ast.Add | ast.Sub | ast.USub)
            if not splits and all(
                k.id not in given and evaluator.summable(body, k.id) for k in indices
            ):
                return body
    return node


def draw_result_layout(maker, shape, present):
    while True:
        layout = formats.draw_layout(maker.rng, shape, maker.chance(maker.source.exotic))
        if not layout[-1].structured or (
            present is not None and formats.fits_groups(layout, present)
        ):
            return layout


def default_layout(term, left, accesses, operands, extents):
    """The result's layout with no format given, and whether it may be dense instead."""
    if any(operand.layout is None for operand in operands.values()):
        return None, True
    sparse = [(operands[name].layout, forms) for name, forms in accesses if operands[name].layout]
    carried = {
        index
        for layout, forms in sparse
        for level in layout[: formats.n_carrying(layout)]
        for index in forms[level.dimension][0]
        if index in left
    }
    has_vector = any(len(forms) == 1 for _, forms in sparse)
    if not sparse or (term.reduces and len(carried) <= 1 and not has_vector):
        return (), True
    # A sum of products has fill 0 unless a term is all dense, and then it has none.
    known = term.linear and bool(term.indices) and all(extents.values())
    if known and not term.has_fill:
        return (), True
    layouts = {layout for layout, _ in sparse}
    if len(left) == 2 and layouts <= {formats.CSR, formats.CSC}:
        return formats.CSC if layouts == {formats.CSC} else formats.CSR, not known
    if not carried:
        return (), True
    levels = [
        formats.Level(d, "compressed" if k in carried else "dense") for d, k in enumerate(left)
    ]
    return tuple(sorted(levels, key=lambda level: level.dense)), not known
