"""Expressions that name an operand twice, or leave an index out, lose no entry."""

import random

import numpy as np
import pytest

import coiterate as co
from coiterate.base.settings import override

DENSITIES = {"a": 0.01, "b": 0.03, "c": 0.3, "d": 0.9}  # so that some factors are only probed
rng = np.random.default_rng(0)
VECTORS = {
    name: rng.integers(1, 9, 2000) * (rng.random(2000) < density)
    for name, density in DENSITIES.items()
}


def tree(chooser, depth):
    if depth == 0 or chooser.random() < 0.2:
        name = chooser.choice(list(VECTORS))
        return f"{name}[i]", VECTORS[name]
    (left, x), (right, y) = tree(chooser, depth - 1), tree(chooser, depth - 1)
    sign, values = chooser.choice([("+", x + y), ("-", x - y), ("*", x * y)])
    return f"({left} {sign} {right})", values


@pytest.mark.parametrize("seed", range(200))
def test_unions_and_intersections_of_the_same_few_vectors(seed):
    text, expected = tree(random.Random(seed), 3)
    operands = {n: co.astensor(v, "compressed") for n, v in VECTORS.items() if f"{n}[" in text}
    np.testing.assert_array_equal(co.compute(f"y[i] = {text}", **operands).toarray(), expected)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("body", ["X[l,m]", "sum(j, A[l,j] * X[j,m])"])
def test_rows_are_repeated_along_an_index_that_they_lack(order, body):
    X = np.arange(1600.0).reshape(40, 40).copy(order)
    operands = {"X": X} | ({"A": co.astensor(np.eye(40), "csr")} if "A" in body else {})
    result = co.compute(f"R[l,i,m] = {body}", R=np.empty((40, 3, 40)), **operands)
    np.testing.assert_array_equal(result, np.stack([X] * 3, 1))


def test_a_sum_that_factorises_into_itself_is_planned():
    term = "(A[i,j] - x[j] * B[i,j])**2 * (y[k] + C[j,k]) * (z[k] / D[i,k]) * (j >= k)"
    text = f"R = sum(i, j, k, {term})"
    operands = {name: np.full((1, 1), 2.0) for name in "BCD"} | {"x": np.full(1, 2.0)}
    operands |= {name: co.astensor(np.ones(1), "compressed") for name in "yz"}
    with override(overhead=0.1, forces_rewrites=True):
        result = co.compute(text, A=co.astensor(np.ones((1, 1)), "compressed,dense"), **operands)
    assert result == 9 * 3 * 0.5
