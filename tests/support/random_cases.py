"""One case of the property test from one seed: a call, and what it must give.

The seed's remainder picks the tier:
a. sums of products on dense and compressed levels in any order;
b. also every level type, SciPy input that is not canonical, views and affine subscripts;
c. the whole language, with every dtype, fills, inf and NaN, and loop orders at random;
d. all that, crossed with definitions, selections, index arrays, subscripts on the left, given
   extents, and arrays and Tensors that are written in place.
"""

import ast
import os
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import oracle
import random_formats as formats
import terms
from random_crossings import CrossedExpressions, Definition
from random_expressions import Expressions
from random_results import draw_result

from coiterate.planner.program.loops import Fusion

TIERS = "abcd"
FORCED_SHARE = os.environ.get("FORCED_SHARE")  # of the cases that take every rewrite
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
    operands: list  # with what is written into, named R
    keywords: dict  # the code of every other keyword
    into: str | None  # the variable that holds the array or Tensor written into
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


class Statement(NamedTuple):
    left: ast.expr
    right: ast.expr
    extents: dict  # of its indices, as they were drawn

    def accesses(self):
        """Each name that has subscripts, on either side, with their affine forms."""
        nodes = (*ast.walk(self.left), *ast.walk(self.right))
        return [oracle.access(node) for node in nodes if isinstance(node, ast.Subscript)]

    def defines(self):
        """The name on the left, unless it is the result's, which may have a shape already."""
        name = oracle.access(self.left)[0]
        return None if name == "R" else name

    def names(self):
        nodes = (*ast.walk(self.left), *ast.walk(self.right))
        return {node.id for node in nodes if isinstance(node, ast.Name)}


def parsed(left, right, extents):
    statement = Statement(*(ast.parse(side, mode="eval").body for side in (left, right)), {})
    names = statement.names()
    return statement._replace(extents={k: n for k, n in extents.items() if k in names})


def draw_case(seed, rng, tier):
    maker = (CrossedExpressions if tier == "d" else Expressions)(rng, tier)
    result = draw_result(maker)
    term, shape, into = result.term, result.expected.shape, result.into
    last = parsed(result.left, term.text, maker.extents)
    statements, names = [last], last.names() | {into}
    for item in reversed(maker.operands.values()):
        if isinstance(item, Definition) and item.name in names:
            statements.insert(0, parsed(item.left, item.term.text, item.extents))
            names |= statements[0].names()
    used = {name: item for name, item in maker.operands.items() if name in names}
    operands = {name: item for name, item in used.items() if not isinstance(item, Definition)}

    shapes = {name: np.shape(item.dense) for name, item in used.items()}
    shapes |= {"R": shape} if into or result.gives_shape else {}
    given = needed_extents(rng, statements, shapes, 0.1 * (tier == "d"))
    lines = [
        ast.unparse(statement.left).replace(" ", "")
        + (" += " if statement is last and result.accumulates else " = ")
        + ast.unparse(implicit(statement.right, given) if maker.chance(0.75) else statement.right)
        for statement in statements
    ]
    keywords = {name: str(extent) for name, extent in given.items()}
    keywords |= {name: code for name, code in maker.functions.items() if name in names}

    is_exact = term.structured and all(n for item in statements for n in item.extents.values())
    present = result.present if is_exact else None
    layout, may_be_dense, format = (), True, None
    if shape and not into and maker.chance(0.55):
        layout, may_be_dense = draw_result_layout(maker, shape, present), False
        keywords["R"] = format = repr(formats.spell(layout))
        layout = layout if formats.n_carrying(layout) else ()
    elif len(statements) > 1 or result.indices is None or {"topk", "bottomk"} & names:
        layout = None
    elif shape and not into:
        accesses = [(name, forms) for name, forms in last.accesses() if name != "R"]
        layout, may_be_dense = default_layout(
            term, result.indices, accesses, operands, last.extents
        )
    if result.gives_shape:
        keywords["R"] = f"co.Result({format}, {shape})"
    routes = ["compute"] * 4 + ["plan"] + ["reorder"] * {"c": 2, "d": 1}.get(tier, 0)
    return Case(
        seed=seed,
        text="; ".join(lines),
        operands=list(operands.values()),
        keywords=keywords,
        into=into,
        settings=draw_settings(rng, tier),
        route=rng.choice(routes),
        expected=result.expected,
        term=term,
        layout=layout,
        may_be_dense=may_be_dense,
        present=present,
    )


def draw_settings(rng, tier):
    settings = {}
    if rng.random() < 0.6:
        settings["block"] = rng.randint(2, 7)
    if (chance := rng.random()) < 0.25:
        picker, share = random.Random(chance), 0.7 * (chance < 0.125)
        settings["fused"] = frozenset(form.value for form in Fusion if picker.random() < share)
    if rng.random() < 0.15:
        settings["narrow_limit"] = rng.choice([1, 3, 10])
    if rng.random() < (0.3 if tier == "d" else 0.6):  # this makes the planner search longer
        settings["overhead"] = rng.choice([0.1, 2, 5])
    if rng.random() < float(FORCED_SHARE or (0.2 if tier == "d" else 0.5)):  # so does this
        settings["forces_rewrites"] = True
    if rng.random() < 0.3:
        settings["threads"] = rng.choice([1, 3])
    return settings


def needed_extents(rng, statements, shapes, idle_share):
    """Extents to give, so that the others are inferred to be the ones drawn.

    Of those that would be inferred anyway, `idle_share` are given too.
    """
    drawn = {k: n for statement in statements for k, n in statement.extents.items()}
    given = {index: extent for index, extent in drawn.items() if rng.random() < idle_share}
    while wrong := [pair for item in statements for pair in wrong_extents(item, shapes, given)]:
        index, extent = rng.choice(wrong)
        terms.refuse(index in given)  # two statements differ on it, and a keyword binds both
        given[index] = extent
    return given


def wrong_extents(statement, shapes, given):
    """The indices that would not have their extents, with those."""
    uses = [
        use
        for name, forms in statement.accesses()
        if name in shapes and name != statement.defines()
        for use in zip(forms, shapes[name], strict=True)
    ]
    extents = statement.extents
    try:
        inferred = oracle.infer_extents(uses, given)
    except ValueError:
        bare = {(oracle.alone(form), size) for form, size in uses}
        inferred = {k: n for k, n in extents.items() if {s for b, s in bare if b == k} == {n}}
    return [(k, n) for k, n in extents.items() if (inferred | given).get(k) != n]


def implicit(node, given):
    """The same right side, with the top-level sums that need not be written left out."""
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return ast.BinOp(implicit(node.left, given), node.op, implicit(node.right, given))
        case ast.Call(func=ast.Name(id="sum"), args=[*indices, body]):
            splits = isinstance(getattr(body, "op", None), ast.Add | ast.Sub | ast.USub)
            if not splits and all(
                k.id not in given and oracle.summable(body, k.id) for k in indices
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
