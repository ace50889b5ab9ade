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


def rows_of_lengths(rng, lengths, n_columns):
    return rng.random((len(lengths), n_columns)).argsort() < np.c_[lengths]


@pytest.mark.parametrize("dtype", "fd")
def test_panels_of_short_uneven_rows_round_as_other_panels_do(dtype):
    rng = np.random.default_rng(3)
    pattern = rows_of_lengths(rng, rng.integers(1, 5, 200), 30)
    values = np.where(pattern, rng.normal(size=pattern.shape), 0).astype(dtype)
    A, text = co.astensor(values, "csr"), "Y[i,k] = A[i,j] * U[j,k]"
    for width in [2, 3, 8, 16, 20, 70]:
        U = rng.normal(size=(30, width)).astype(dtype)
        U[7] = np.inf  # which must not reach the next row's sum
        with np.errstate(invalid="ignore"):
            expected = np.where(pattern[:, :, None], values[:, :, None] * U, 0).sum(1)
        with override(block=7):  # which has too few rows to tell that their lengths vary
            by_rows, _ = folded(text, "ijk", A=A, U=U)
        assert_allclose(by_rows, expected, atol=1e-5)
        for block, threads in (64, 3), (2048, 1):
            with override(block=block, threads=threads, overhead=10.0):
                assert_array_equal(folded(text, "ijk", A=A, U=U)[0], by_rows)


@pytest.mark.parametrize("dtype", ["f", "d", "F", "q"])
@pytest.mark.parametrize("lengths", [[9], [0, 0, 1, 2, 15, 16, 17, 40, 1100]])
def test_scaled_rows_of_any_lengths_are_scattered(lengths, dtype):
    rng = np.random.default_rng(4)
    pattern = rows_of_lengths(rng, rng.choice(lengths, 300), 1100)
    values = (pattern * rng.integers(1, 9, pattern.shape)).astype(dtype)
    A, x = co.astensor(values, "csr"), rng.integers(-9, 9, 300).astype(dtype)
    for mode in {"block": 7}, {"block": 200, "threads": 3, "narrow_limit": 1}, {}:
        with override(overhead=10.0, **mode):
            found, explanation = folded("y[j] = A[i,j] * x[i]", "ij", A=A, x=x)
        assert "scaled scatter" in explanation
        assert_array_equal(found, x @ values)
