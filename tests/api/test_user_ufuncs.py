"""The ufuncs of numba and scipy.special."""

import pickle

import numpy as np
import pytest
import scipy.special

import coiterate as co
from coiterate.base.user_ufuncs import need_calling_thread


def test_a_numba_ufunc_applies_to_a_tensor_and_pickles_in_a_plan():
    twice = pytest.importorskip("numba").vectorize(["f8(f8)"])(lambda value: 2 * value)
    tensor = co.astensor(np.eye(2), "csr")
    assert twice(tensor).toarray().tolist() == [[2, 0], [0, 2]]
    plan = pickle.loads(pickle.dumps(co.plan("y[i] = f(A[i,j])", A="csr", f=twice)))
    assert plan(A=tensor).tolist() == [2, 2]
    assert not need_calling_thread([twice.ufunc, np.add, scipy.special.expit])


def test_a_parallel_numba_ufunc_is_called_from_one_thread():
    vectorize = pytest.importorskip("numba").vectorize(["f8(f8)"], target="parallel")
    twice, x = vectorize(lambda value: 2 * value), np.arange(1e6)
    assert need_calling_thread([twice])
    with co.config(threads=4):
        np.testing.assert_array_equal(co.compute("y[i] = f(x[i])", x=x, f=twice), 2 * x)


@pytest.mark.parametrize("place", [0, 300_000, 600_000, -1])
def test_the_error_state_of_scipy_special_holds_for_every_entry(place):
    x = np.ones(10**6)
    x[place] = 0
    with (
        co.config(threads=4),
        scipy.special.errstate(singular="raise"),
        pytest.raises(scipy.special.SpecialFunctionError),
    ):
        co.compute("y[i] = f(x[i])", x=x, f=scipy.special.gammaln)
