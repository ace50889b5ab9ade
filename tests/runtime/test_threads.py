"""Calls on several threads, and from several, with or without the GIL."""

import gc
import subprocess
import sys
import sysconfig
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate._runtime.driver.shelf import drop_kept_nodes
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


def long_operands():
    """Gives a graph, as an array too, and a sparse vector that holds a stored zero."""
    rng = np.random.default_rng(1)
    dense = rng.integers(1, 5, (400, 300)) * (rng.random((400, 300)) < 0.5) * 1.0
    dense[:, ::7] = 0
    dense[:, 5], dense[0, 5] = 0, 2
    places = np.arange(0, 400, 2)
    values = rng.integers(1, 4, len(places)) * (places > 0) * 1.0
    return dense, co.from_coords([places], values, (400,), "compressed")


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("fold", ["sum", "max", "min"])
def test_tasks_divide_a_workspace_outside_all_loops(fold, threads):
    dense, q = long_operands()
    names = {"A": co.astensor(sp.csr_array(dense)), "q": q}
    with override(threads=threads, block=16, overhead=10.0):
        plan = co.plan(f"w[j] = {fold}(i, q[i] * A[i,j])", **names).with_order("i", "j")
        result = plan(**names)
    assert "mark each item" in plan.explain()
    assert "one task" not in plan.explain()
    expected = getattr(np, fold)(q.toarray()[:, None] * dense, axis=0)
    np.testing.assert_array_equal(result.toarray(), expected)
    np.testing.assert_array_equal(result.to_coords()[0][0], np.flatnonzero(dense[::2].any(axis=0)))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("text", ["R[i] = A[i,j] * x[j]", "R[i,j] = A[i,j]", "R = A[i,j] * x[j]"])
def test_tasks_divide_the_entries_of_unsorted_coo(text, threads):
    rng = np.random.default_rng(2)
    coords, x = rng.integers(0, 9, (2, 5000)), rng.integers(-3, 4, 9) * 1.0
    matrix = sp.coo_array((rng.integers(1, 9, 5000) * 1.0, coords), (9, 9))
    dense = matrix.toarray()
    names = {"A": matrix, "x": x} if "x" in text else {"A": matrix, "R": "dense"}
    with override(threads=threads, block=16):
        plan, result = co.plan(text, **names), co.compute(text, **names)
    assert "tasks divide" in plan.explain().rpartition("step ")[2]
    expected = [(dense @ x).sum(), dense @ x, dense][np.ndim(result)]
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("width", [1, 2, 4])
def test_tasks_divide_the_second_loop_if_the_first_is_short(width):
    dense, _ = long_operands()
    names = {"A": sp.csr_array(dense), "X": np.arange(300.0 * width).reshape(300, width)}
    with override(threads=3, block=16):
        plan = co.plan("R[i,k] = A[i,j] * X[j,k]", **names).with_order("k", "i", "j")
        np.testing.assert_array_equal(plan(**names), dense @ names["X"])
    assert "tasks divide the loop over i" in plan.explain()


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_scattering_tasks_add_to_what_the_result_holds(threads):
    dense, _ = long_operands()
    result = np.arange(300.0)
    with override(threads=threads, block=16):
        co.compute("R[j] += A[i,j]", A=sp.csr_array(dense), R=result)
    np.testing.assert_array_equal(result, np.arange(300.0) + dense.sum(axis=0))


@pytest.mark.parametrize("room", [5, 9])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_scattering_tasks_update_a_tensor_with_any_number_of_values(threads, room):
    dense = long_operands()[0][:, 8:13]
    positions = (room * np.arange(5)[:, None] + [0, 5]).ravel()
    levels = [(None, None), (positions, np.tile(np.arange(room) % 5, 5))]
    G = co.from_levels("dense,loose_compressed", (5, 5), levels, np.ones(5 * room))
    names = {"G": G, "A": sp.csr_array(dense)}
    with override(threads=threads, block=16):
        co.plan("G[i,j] += A[k,i] * A[k,j]", **names).with_order("k", "i", "j")(**names)
    np.testing.assert_array_equal(G.toarray(), 1 + dense.T @ dense)


@pytest.mark.parametrize("text", ["y[j] += A[i,j]", "y[j] = y[j] + sum(i, A[i,j])"])
def test_scattering_tasks_update_a_strided_array(text):
    dense, both = long_operands()[0], np.ones((300, 2))
    with override(threads=3, block=16):
        co.compute(text, A=sp.csr_array(dense), y=both[:, 0])
    np.testing.assert_array_equal(both, np.c_[1 + dense.sum(axis=0), np.ones(300)])


def test_a_dropped_result_is_freed_although_helpers_made_pieces_of_it():
    x = co.astensor(np.ones(2000), "compressed")
    plan = co.plan("R[i,j] = x[i] * x[j]", x=x, R="csr")
    gc.disable()
    tracemalloc.start()
    try:
        with co.config(threads=3):
            for _ in range(6):
                assert plan(x=x).nnz == 2000**2
        assert tracemalloc.get_traced_memory()[0] < 5_000_000  # a tenth of one result
    finally:
        tracemalloc.stop()
        gc.enable()
