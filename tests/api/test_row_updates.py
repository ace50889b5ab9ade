"""Updates in place that read the row which they write, or that choose their rows."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from forced_paths import (
    MODES,
    REALS,
    N,
    assert_equal,
    count_lanes,
    csr,
    operands_in,
    planned,
    sample,
)

import coiterate as co
from coiterate.base.settings import override


def sums(D):
    return D.sum(1, keepdims=True)


def peaks(D):
    return D.max(1, keepdims=True)


# These read only the row that they write, before they write it.
WITHOUT_COPY = {
    "X[i,j] = X[i,j] * sum(k, X[i,k])": lambda o: o.D * sums(o.D),
    "X[i,j] = X[i,j] * (max(k, X[i,k]) - sum(l, X[i,l]**2))": (
        lambda o: o.D * (peaks(o.D) - sums(o.D**2))
    ),
    "X[i,j] = where(m[i], X[i,j] * x[j], X[i,j])": lambda o: np.where(o.m[:, None], o.D * o.x, o.D),
    "X[i,j] = where(m[i], X[i,j], -X[i,j])": lambda o: np.where(o.m[:, None], o.D, -o.D),
}
# These must find the old values too, with or without a copy.
OTHERS = {
    "X[i,j] = X[i,j] * sum(k, X[j,k])": lambda o: o.D * sums(o.D).T,
    "X[i,j] = X[i,j] * sum(k, X[k,j])": lambda o: o.D * o.D.sum(0),
    "X[i,j] = X[i,j] * X[i,9]": lambda o: o.D * o.D[:, 9:10],
    "X[i,j] = X[i,j] * sum(k, X[i,k] * (k <= j))": lambda o: o.D * o.D.cumsum(1),
    "X[i,j] = where(m[i], X[i,j] * sum(k, X[i,k]), X[i,j])": (
        lambda o: np.where(o.m[:, None], o.D * sums(o.D), o.D)
    ),
    "X[i,j] = where(m[j], X[i,j] * sum(k, X[i,k]), X[i,j])": (
        lambda o: np.where(o.m, o.D * sums(o.D), o.D)
    ),
    "X[i,j] = where(X[i,j] > 2, X[i,j] * max(k, X[i,k]), X[i,j])": (
        lambda o: np.where(o.D > 2, o.D * peaks(o.D), o.D)
    ),
    "X[i,j] = where(sum(k, X[i,k]) > 0, -X[i,j], X[i,j])": (
        lambda o: np.where(sums(o.D) > 0, -o.D, o.D)
    ),
    "X[i,j] += X[i,j] * sum(k, X[i,k])": lambda o: o.D + o.D * sums(o.D),
}
UPDATES = WITHOUT_COPY | OTHERS


def check_update(text, o, make_tensor):
    names = operands_in(text, o)
    plan = planned(text, {"X": make_tensor(), **names})
    expected = np.where(o.S, UPDATES[text](o), 0).astype(o.D.dtype)
    for mode in MODES:
        X = make_tensor()
        with override(**mode):
            plan(X=X, **names)
        assert_equal(X, expected, mode)
    return plan.explain()


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("text", UPDATES)
def test_every_read_finds_the_old_values(text, dtypes):
    o = sample(*dtypes)
    explanation = check_update(text, o, lambda: csr(o.D, dtypes[1]))
    assert text in OTHERS or "overwrite in place" in explanation


@pytest.mark.parametrize("format", ["csc", "dcsr", "coo", "bsr(2,2)"])
@pytest.mark.parametrize("text", WITHOUT_COPY)
def test_every_format_is_updated(text, format):
    o = sample("int64", "int32")
    check_update(text, o, lambda: o.A.asformat(format).copy())


@pytest.mark.parametrize("shape", [(N, 12), (2, 600)])
def test_rows_of_an_array_are_updated_from_their_own_folds(shape):
    old = np.random.default_rng(1).integers(1, 9, shape) * 1.0
    chosen = np.arange(len(old)) % 3 == 0
    for mode in MODES:
        for X in old.copy(), co.astensor(old, "csr"):
            with override(**mode):
                co.compute("X[i,j] = X[i,j] * max(k, X[i,k])", X=X)
                co.compute("X[i,j] = where(m[i], -X[i,j], X[i,j])", X=X, m=chosen)
            assert_equal(X, old * peaks(old) * np.where(chosen, -1, 1)[:, None], mode)


@pytest.mark.parametrize("text", WITHOUT_COPY)
def test_no_copy_of_the_values_is_made(text):
    n, per_row = 4000, 50
    columns = np.tile(np.arange(per_row, dtype=np.int32), n)
    X = co.astensor(
        sp.csr_array((np.ones(n * per_row), columns, per_row * np.arange(n + 1)), (n, n))
    )
    arrays = {"m": np.arange(n) % 2 == 0, "x": np.ones(n)}
    names = {name: array for name, array in arrays.items() if f"{name}[" in text}
    with co.config(threads=1):
        co.compute(text, X=X, **names)
        tracemalloc.start()
        co.compute(text, X=X, **names)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.values.nbytes / 8


def test_the_rows_that_keep_their_values_are_not_walked():
    o = sample(*REALS[0])
    names = {"X": o.A.copy(), "m": o.m}
    assert count_lanes("X[i,j] = where(m[i], 2 * X[i,j], X[i,j])", names) == N + o.S[o.m].sum()
    n_lanes = count_lanes("X[i,j] = where(m[i], X[i,j] / sum(k, X[i,k]), X[i,j])", names)
    assert n_lanes <= N + o.m.sum() + 2 * o.S[o.m].sum()


def test_an_update_leaves_the_tensor_that_lent_its_pattern_alone():
    o = sample(*REALS[0])
    A = o.A.copy()
    X = A * 2
    co.compute("X[i,j] = X[i,j] * sum(k, A[i,k])", X=X, A=A)
    np.testing.assert_array_equal(X.toarray(), np.where(o.S, 2 * o.D * sums(o.D), 0))
    np.testing.assert_array_equal(A.toarray(), o.D)
