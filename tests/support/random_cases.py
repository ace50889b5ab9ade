"""One case of the property test from one seed: a call, and what it must give.

The seed's remainder picks the tier:
a. sums of products on dense and compressed levels in any order;
b. also every level type, SciPy input that is not canonical, views and affine subscripts;
c. the whole language, with every dtype, fills, inf and NaN, and loop orders at random;
d. all that, crossed with definitions, selections, statistics, computed subscripts on both sides,
   given extents, updates of arrays and Tensors, and several results.
"""

import os
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import random_formats as formats
import terms
from random_crossings import CrossedExpressions, as_line
from random_expressions import Expressions
from random_results import draw_result
from random_statements import Statement, needed_extents

from coiterate.planner.program.loops import Fusion

TIERS = "abcd"
FORCED_SHARE = os.environ.get("FORCED_SHARE")  # of the cases that take every rewrite
HEADER = """\
import pickle
import random

import numpy as np
import scipy.sparse as sp
import scipy.special
from numpy import inf, nan

import coiterate as co
from coiterate.base.settings import override
"""


class Output(NamedTuple):
    """What one result must be."""

    name: str
    into: str | None  # the variable that holds the array or Tensor written into
    expected: np.ndarray
    term: terms.Term
    layout: tuple | None  # of the result, if it is a Tensor; () if dense, None if open
    may_be_dense: bool
    present: np.ndarray | None  # None where the structure is open


@dataclass
class Case:
    seed: int
    text: str
    operands: list  # with what is written into, named like its result
    keywords: dict  # the code of every other keyword
    settings: dict
    route: str  # "compute", "plan", "reorder" or "pickle"
    outputs: list
    gives_tuple: bool

    @property
    def targets(self):
        """The variable that each result is written into, if it is."""
        return {output.name: output.into for output in self.outputs if output.into}

    @property
    def into(self):
        return self.targets.get("R")

    @property
    def arrays(self):
        return {name: a for operand in self.operands for name, a in operand.arrays.items()}

    @property
    def setup_code(self):
        return "".join(f"{operand.name} = {operand.code}\n" for operand in self.operands)

    @property
    def call_code(self):
        arrays = {operand.name: operand.name for operand in self.operands} | self.targets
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
        if self.route == "pickle":
            lines.insert(1, "plan = pickle.loads(pickle.dumps(plan))")
        if self.settings:
            settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
            lines = [f"with override({settings}):", *(f"    {line}" for line in lines)]
        return "\n".join(lines) + "\n"

    def script(self):
        """A program that makes the same call and needs nothing from the tests."""
        arrays = self.arrays | {f"expected_{out.name}": out.expected for out in self.outputs}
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
    maker = (CrossedExpressions if tier == "d" else Expressions)(rng, tier)
    wanted = maker.draw_lines() if tier == "d" else [as_line(maker, draw_result(maker, "R"))]
    statements, names = needed_statements(maker, wanted)
    operands = {name: operand for name, operand in maker.operands.items() if name in names}
    results = [statement.result for statement in statements]
    shapes = {name: np.shape(operand.dense) for name, operand in operands.items()}
    shapes |= {result.name: result.expected.shape for result in results}
    given = needed_extents(rng, statements, shapes, 0.1 * (tier == "d"))
    keywords = {name: str(extent) for name, extent in given.items()}
    keywords |= {name: code for name, code in maker.functions.items() if name in names}

    lines, outputs = [], []
    for statement in statements:
        shares_name = tier == "d" and maker.chance(0.8)
        lines.append(statement.spell(given, maker.chance(0.75), shares_name))
        result, format = statement.result, None
        if (
            result.into
            or any(line.name == result.name for line in wanted)
            or maker.chance(maker.returns)
        ):
            output, format = draw_output(maker, statement, statements, operands)
            outputs.append(output)
        if result.gives_shape:
            keywords[result.name] = f"co.Result({format}, {result.expected.shape})"
        elif format:
            keywords[result.name] = format
    if len(outputs) > 1 or (tier == "d" and maker.chance(0.03)):
        rng.shuffle(outputs)
        comma = "," * maker.chance(0.3)
        lines.append(f"return {', '.join(output.name for output in outputs)}{comma}")

    routes = (
        ["compute"] * 4
        + ["plan"]
        + {"c": ["reorder"] * 2, "d": ["reorder", "pickle"]}.get(tier, [])
    )
    return Case(
        seed=seed,
        text="; ".join(lines),
        operands=list(operands.values()),
        keywords=keywords,
        settings=draw_settings(rng, tier),
        route=rng.choice(routes),
        outputs=outputs,
        gives_tuple=lines[-1].startswith("return") and "," in lines[-1],
    )


def needed_statements(maker, wanted):
    """The wanted lines and the definitions that they use, in order, with all their names."""
    scalars = {name: item.dense for name, item in maker.operands.items() if name[0] == "n"}
    statements, names = [], {line.name for line in wanted}
    for line in reversed(maker.lines or wanted):
        if line.name in names:
            statements.insert(0, Statement(line.result, line.extents, scalars))
            names |= statements[0].names | {line.result.into}
    return statements, names


def draw_output(maker, statement, statements, operands):
    """What a statement must give, and the code of the format that is asked for, if any."""
    result = statement.result
    term, shape = result.term, result.expected.shape
    is_exact = term.structured and all(n for item in statements for n in item.extents.values())
    present = result.present if is_exact else None
    layout, may_be_dense, format = (), True, None
    selects = {"topk", "bottomk", "softmax"} & statement.names
    if shape and not result.into and maker.chance(0.55):
        layout, may_be_dense = draw_result_layout(maker, shape, present), False
        format = repr(formats.spell(layout))
        layout = layout if formats.n_carrying(layout) else ()
    elif len(statements) > 1 or result.indices is None or selects:
        layout = None
    elif shape and not result.into:
        accesses = [(name, forms) for name, forms in statement.accesses() if name != result.name]
        layout, may_be_dense = default_layout(
            term, result.indices, accesses, operands, statement.extents
        )
    output = Output(
        name=result.name,
        into=result.into,
        expected=result.expected,
        term=term,
        layout=layout,
        may_be_dense=may_be_dense,
        present=present,
    )
    return output, format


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
