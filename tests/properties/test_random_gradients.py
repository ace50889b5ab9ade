"""Checks the gradients of random expressions, in every format, against finite differences."""

import os
import re

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from smooth_expressions import AXES, EXTENTS, PICKS, SHAPES, random_expression, total_of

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


@pytest.mark.parametrize("seed", range(N_CASES))
def test_a_gradient_is_the_slope(seed):
    rng = np.random.default_rng(seed)
    hides = seed % 7 < 2
    body = random_expression(rng, 1 + seed % 4, hides)
    body = total_of(body) if hides else body
    operands = {name: np.array(rng.uniform(-1.5, 1.5, shape)) for name, shape in SHAPES.items()}
    operands |= {name: random_sparse(rng, SHAPES[name]) for name in "ABT"}
    left = sorted(body.indices)
    cotangent = rng.uniform(-1, 1, [EXTENTS[k] for k in left])
    cotangent = cotangent * (rng.random(cotangent.shape) < 0.8)
    weights = np.expand_dims(cotangent, [n for k, n in AXES.items() if k not in left])
    words = set(re.findall(r"\w+", body.text))
    names = operands | {"c": PICKS, "expit": scipy.special.expit}
    names |= {word: EXTENTS["k"] for word in words if word[0] == "k"}
    names = {name: value for name, value in names.items() if name in words}
    wrt = tuple(sorted(words & SHAPES.keys()))
    text = f"y[{','.join(left)}]".removesuffix("[]") + f" = {body.text}"
    given = co.astensor(cotangent, "coo") if left and seed % 3 == 0 else cotangent
    with override(block=[2048, 4][seed // 4 % 2], forces_rewrites=seed % 5 == 0):
        gradients = co.grad(text, wrt, given, **names)
    for name, gradient in zip(wrt, gradients, strict=True):
        slopes = differences(lambda arrays: (weights * body.value(arrays)).sum(), operands, name)
        found = np.ravel(gradient.values if isinstance(gradient, co.Tensor) else gradient)
        smooth = np.isclose(*slopes, rtol=1e-3, atol=1e-4)  # a tie has two slopes
        expected = slopes.mean(0)[smooth]
        np.testing.assert_allclose(found[smooth], expected, 1e-4, 1e-5, err_msg=f"{name}: {text}")
