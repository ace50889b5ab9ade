"""Checks the gradients of random expressions, in every format, against finite differences."""

import os
import re

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from smooth_expressions import EXTENTS, PICKS, SCALARS, SHAPES, random_lines

import coiterate as co
from coiterate.base.settings import override

N_CASES = int(os.environ.get("GRADIENT_CASES", 240))
FORMATS = {
    2: ["csr", "csc", "coo", "dcsr", "bsr(2,2)", "compressed,dense", "unsorted"],
    3: ["csf", "coo", "compressed,compressed,dense"],
}
STEP = 1e-6


def random_sparse(rng, shape):
    dense = rng.uniform(-1.5, 1.5, shape) * (rng.random(shape) < 0.55)
    format = rng.choice(FORMATS[len(shape)])
    if format != "unsorted":
        return co.astensor(dense, str(format))
    flipped = sp.csr_array(dense[:, ::-1])
    return co.astensor(sp.csr_array((flipped.data, 3 - flipped.indices, flipped.indptr), shape))


def dense_arrays(operands):
    arrays = {n: o.toarray() if isinstance(o, co.Tensor) else o for n, o in operands.items()}
    arrays["A?"] = np.zeros(SHAPES["A"], bool)
    arrays["A?"][tuple(operands["A"].to_coords()[0])] = True
    return arrays


def differences(loss, operands, name):
    """Gives the slopes on both sides of each stored value."""
    operand = operands[name]
    values = (operand.values if isinstance(operand, co.Tensor) else operand).reshape(-1)
    slopes, middle = np.empty((2, len(values))), loss(dense_arrays(operands))
    for n, value in enumerate(values.copy()):
        for side, step in enumerate((STEP, -STEP)):
            values[n] = value + step
            slopes[side, n] = (loss(dense_arrays(operands)) - middle) / step
        values[n] = value
    return slopes


def random_cotangent(rng, line, arrays):
    """Gives weights on the three axes of a line's value, and the same in its result's shape."""
    shape = line.value(arrays).shape
    weights = rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.8)
    cotangent = weights.reshape([shape[axis] for axis in line.axes])
    return weights, co.astensor(cotangent, "coo") if line.axes and rng.random() < 0.3 else cotangent


def keywords_of(text, operands):
    words = set(re.findall(r"\w+", text))
    names = operands | SCALARS | {"c": PICKS, "expit": scipy.special.expit}
    # Only accesses with affine subscripts settle an extent, and not all of those settle k's.
    given = "ijk" if re.search("//|%|sort", text) else "k"
    names |= {word: EXTENTS[word[0]] for word in words if re.fullmatch(rf"[{given}]\d?", word)}
    return {name: value for name, value in names.items() if name in words}


@pytest.mark.parametrize("seed", range(N_CASES))
def test_a_gradient_is_the_slope(seed):
    rng = np.random.default_rng(seed)
    lines, results = random_lines(rng, 1 + seed % 4, hides=seed % 7 < 2)
    text = "; ".join(line.text for line in lines)
    operands = {name: np.array(rng.uniform(-1.5, 1.5, shape)) for name, shape in SHAPES.items()}
    operands |= {name: random_sparse(rng, SHAPES[name]) for name in "ABT"}
    for name in "ABT" if re.search("sort|median", text) else "":
        values = operands[name].values  # among three tied zeros, the middle one has no slope at all
        values[values == 0] = rng.uniform(-1.5, 1.5, (values == 0).sum())
    arrays = dense_arrays(operands)
    weights, given = map(
        list, zip(*(random_cotangent(rng, r, arrays) for r in results), strict=True)
    )
    if len(results) > 1:
        text += f"; return {', '.join(line.name for line in results)}"
        if rng.random() < 0.3:
            unused = rng.integers(len(results))
            weights[unused], given[unused] = 0, None

    def loss(arrays):
        return sum((w * line.value(arrays)).sum() for w, line in zip(weights, results, strict=True))

    names = keywords_of(text, operands)
    wrt = tuple(sorted(names.keys() & SHAPES.keys()))
    with override(block=[2048, 4][seed // 4 % 2], forces_rewrites=seed % 5 == 0):
        gradients = co.grad(text, wrt, tuple(given) if len(given) > 1 else given[0], **names)
    for name, gradient in zip(wrt, gradients, strict=True):
        slopes = differences(loss, operands, name)
        found = np.ravel(gradient.values if isinstance(gradient, co.Tensor) else gradient)
        smooth = np.isclose(*slopes, rtol=1e-3, atol=1e-4)  # a tie has two slopes
        expected = slopes.mean(0)[smooth]
        np.testing.assert_allclose(found[smooth], expected, 1e-4, 1e-5, err_msg=f"{name}: {text}")
