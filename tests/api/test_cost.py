"""A plan tells what it will cost, and a run that would sweep absent coordinates warns first."""

import re
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co

SWEEP = "y[i] = sum(j, sin(A[i,j] + x[i] * x[j]))"


def operands(n):
    return {"A": sp.eye_array(n, format="csr"), "x": np.ones(n)}


@pytest.fixture(autouse=True)
def warnings_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", co.DenseCostWarning)
        yield


def test_each_step_has_an_estimate_and_each_copy_a_reason():
    A = sp.random_array((4096, 4096), density=1 / 256, format="csr", random_state=0)
    steps = re.findall("step .*", co.plan("C[i,j] = A[i,j] + A[j,i]", A=A).explain())
    assert "is a copy of A, since its levels go against the loop order" in steps[0]
    assert re.search(r"about [\d.]+ [um]s and 790 kB$", steps[0])
    assert re.search(r"about [\d.]+ [um]s and 1.6 MB$", steps[1])
    assert (
        "into coo, since the loops write" in co.plan("C[i,j] = 2 * A[i,j]", A=A, C="coo").explain()
    )


def test_a_loop_over_every_coordinate_of_a_sparse_dimension_is_marked():
    lines = co.plan(SWEEP, **operands(100)).explain().splitlines()
    (marked,) = (line for line in lines if "visits every coordinate of A[i,j]" in line)
    assert marked.strip().startswith("for j in")
    assert "visits every" not in co.plan("y[i] = A[i,j] * x[j]", **operands(100)).explain()


@pytest.mark.parametrize(
    "text",
    [
        SWEEP,
        "y = max(i, j, A[i,j] + x[i] * x[j])",
        "y[j] = sum(i, sin(A[i,j] + x[i] * x[j]))",
        "y[i] = x[i] + sum(k, A[i,k] * sum(j, sin(A[k,j] + x[k] * x[j])))",
    ],
)
def test_a_sweep_warns_before_it_runs_and_names_its_cause(text):
    names = operands(40_000)
    plan = co.plan(text, **names)
    for _ in range(2):
        with pytest.raises(
            co.DenseCostWarning, match=r"2e\+09 .* \(A\[.,j\] \+ \(x\[.\] \* x\[j\]"
        ):
            plan(**names)


def test_the_warning_points_at_the_caller():
    def stop(message, category, filename, *_):
        raise KeyError(filename)

    warnings.simplefilter("always")
    warnings.showwarning = stop
    with pytest.raises(KeyError, match=r"test_cost\.py"):
        co.compute(SWEEP, **operands(40_000))


def test_a_run_that_is_short_or_in_proportion_to_its_result_does_not_warn():
    assert co.compute(SWEEP, **operands(300)).shape == (300,)
    names = operands(100_000)
    assert co.compute("y[i] = sum(j, sin(A[i,j] + x[i]))", **names).shape == (100_000,)
    for format in "dense", "csr":
        with co.config(max_bytes=10**7), pytest.raises(MemoryError):
            co.compute("C[i,j] = A[i,j] + x[j]", C=format, **names)
