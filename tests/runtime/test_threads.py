"""Calls on several threads, and from several, with or without the GIL."""

import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate._runtime.driver.team import drop_kept_nodes
from coiterate.base.settings import override

RNG = np.random.default_rng(0)
DENSE = RNG.integers(1, 5, (60, 60)) * (RNG.random((60, 60)) < 0.2) * 1.0
A, X = co.astensor(sp.csr_array(DENSE)), RNG.integers(-2, 3, (60, 5)) * 1.0
EXPRESSIONS = {
    "R[i,k] = A[i,j] * X[j,k]": DENSE @ X,
    "R[j,k] = A[i,j] * X[i,k]": DENSE.T @ X,
    "R[i,j] = A[i,k] * A[k,j] * X[k,0]": DENSE * X[:, 0] @ DENSE,
    "R[i,j] = A[i,j] + A[j,i] * X[i,0]": DENSE + DENSE.T * X[:, :1],
    "R = A[i,j] * X[i,k] * X[j,k]": (DENSE * (X @ X.T)).sum(),
}


def computed(text, threads):
    with override(threads=threads, block=16):
        result = co.compute(text, A=A, X=X)
    return result.toarray() if isinstance(result, co.Tensor) else result


def test_importing_leaves_the_gil_as_it_was():
    code = "import sys, coiterate; print(getattr(sys, '_is_gil_enabled', lambda: True)())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.strip() == str(not sysconfig.get_config_var("Py_GIL_DISABLED"))


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_helpers_share_one_call(text):
    for threads in 2, 3, 7:
        np.testing.assert_array_equal(computed(text, threads), EXPRESSIONS[text])


def test_threads_plan_run_and_evict_at_once():
    def work(number):
        text = list(EXPRESSIONS)[number % len(EXPRESSIONS)]
        if number % 7 == 0:
            drop_kept_nodes()
        scale = number // 10  # a new expression, which several threads then plan together
        found = computed(text.replace("= ", f"= {scale} * (") + ")", 1 + number % 2)
        np.testing.assert_array_equal(found, scale * EXPRESSIONS[text])

    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(work, range(200)))) == 200
