"""The loops that kernels keep for short rows, scatters and folds by label, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.program.loops import ALL_FUSIONS, Fusion

FOLDS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
IDENTITIES = {"sum": "0", "min": "inf", "max": "-inf"}
WIDTHS = [*range(1, 12), 16, 20, 32, 64, 70]


def numbers(rng, shape, dtype):
    """Small integers, so that every order of summing is exact, and a few NaNs among floats."""
    array = rng.integers(-9, 10, shape).astype(dtype)
    if array.dtype.kind == "f":
        array[rng.random(shape) < 0.02] = np.nan
    return array


def folded(text, order, **operands):
    """Gives the dense result of `text` in this loop order, and its plan's explanation."""
    plan = co.plan(text, **operands).with_order(*order)
    return co.astensor(plan(**operands)).toarray(), plan.explain()


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("fold", FOLDS)
@pytest.mark.parametrize(
    ("order", "layout", "kernel"), [("ijk", "csr", "row panel"), ("jik", "csc", "scatter the rows")]
)
def test_rows_of_each_short_width_are_folded(order, layout, kernel, fold, dtype):
    rng = np.random.default_rng(0)
    stored = (rng.random((40, 40)) < 0.2) | np.eye(40, dtype=bool)
    text = f"Y[i,k] = {fold}(j, where(A[i,j], U[j,k], {IDENTITIES[fold]}))"
    for width in WIDTHS:
        U = numbers(rng, (40, width), dtype)
        found, explanation = folded(text, order, A=co.astensor(stored, layout), U=U)
        assert width < 2 or kernel in explanation
        terms = np.where(stored[:, :, None], U, float(IDENTITIES[fold]))
        assert_array_equal(found, FOLDS[fold].reduce(terms, axis=1))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("fold", FOLDS)
def test_short_runs_are_folded_into_their_slots(fold, dtype):
    rng = np.random.default_rng(1)
    for width in range(2, 12):
        W = numbers(rng, (5, 701, width), dtype)
        with override(fused=ALL_FUSIONS - {Fusion.SCATTERED_ROWS, Fusion.UNROLLED}):
            found, explanation = folded(f"Z[g,h] = {fold}(e, W[e,g,h])", "egh", W=W)
        assert "for h in" in explanation and "scatter" in explanation
        assert_array_equal(found, FOLDS[fold].reduce(W, axis=0))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("fold", FOLDS)
def test_values_are_folded_by_unsorted_keys(fold, dtype):
    rng = np.random.default_rng(2)
    stored = (rng.random((41, 300)) < 0.2) | (np.arange(41) == 0)[:, None]
    values = np.where(stored, numbers(rng, stored.shape, dtype) + 0.5, 0)
    text = f"y[j] = {fold}(i, where(stored(A[i,j]), A[i,j], {IDENTITIES[fold]}))"
    found, _ = folded(text, "ij", A=co.astensor(values, "csr"))
    terms = np.where(stored, values, float(IDENTITIES[fold]))
    assert_array_equal(found, FOLDS[fold].reduce(terms, axis=0))


def test_a_long_float32_panel_among_short_ones_keeps_its_digits():
    lengths = np.array([3, 0, 1500, 2, 513, 512, 40_000, 1])
    pattern = (np.arange(40_000) < lengths[:, None]).astype(np.float32)
    U = np.full((40_000, 3), 0.1, np.float32)
    found, _ = folded("Y[i,k] = A[i,j] * U[j,k]", "ijk", A=co.astensor(pattern, "csr"), U=U)
    assert_allclose(found, pattern.astype(float) @ U.astype(float), rtol=1e-5)
