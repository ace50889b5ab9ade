"""A plan tells what it will cost, and a run that would take far too long warns first."""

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
            co.DenseCostWarning,
            match=r"roughly [\d.]+ s .* because \(A\[.,j\] \+ \(x\[.\] \* x\[j\]",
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


N = 300_000
LONG = np.arange(N, dtype=float)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            "y[j] = max(i, sin(A[i,j] - x[i] * x[j]))",
            {"A": sp.eye_array(N, format="coo"), "x": LONG, "y": "dense"},
        ),
        ("y[i] = sum(j, sin(x[i] - x[j]))", {"x": LONG}),
        ("y[i] = sum(j, (j <= i) * sin(x[i] - x[j]))", {"x": LONG}),
        ("C[i,j] = where(sin(x[i] - x[j]) > 1, 1, 0) * v[j]", {"x": LONG, "v": "sparse"}),
        ("y[i] = max(j, k, sin(H[i,j] * H[j,k] * x[i]))", {"x": LONG, "H": "hub"}),
    ],
)
def test_a_quadratic_plan_warns_whatever_its_cause(text, names):
    row = sp.csr_array((np.ones(N), (np.zeros(N, int), np.arange(N))), (N, N))
    made = {"hub": row + row.T, "sparse": co.astensor(LONG, "compressed")}
    names = {k: made.get(v, v) if isinstance(v, str) else v for k, v in names.items()}
    with pytest.raises(co.DenseCostWarning, match=r"the step .* computes .*sin"):
        co.compute(text, **names)


def test_a_backward_pass_warns():
    with pytest.raises(co.DenseCostWarning):
        co.grad(SWEEP, "x", np.ones(N), **operands(N))


def test_a_program_that_replaces_one_whose_check_failed_warns():
    text = "y[i] = sum(j, k, K[i,j] * K[j,k] * x[k])"
    row = sp.csr_array((np.ones(N, np.int8), (np.zeros(N, int), np.arange(N))), (N, N))
    assert co.compute(text, K=row + row.T, x=LONG)[1] == LONG.sum() + LONG[0]
    with pytest.raises(co.DenseCostWarning):  # these products wrap around, so are not regrouped
        co.compute(text, K=(row + row.T) * np.int8(50), x=LONG)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("C[i,j] = X[i,k] * X[k,j]", {"X": np.broadcast_to(1.0, (2**13, 2**13))}),
        ("y[i] = sum(j, exp(-(x[i] - x[j])**2))", {"x": LONG[:30_000]}),
        ("C[i,j] = A[i,k] * A[k,j]", {"A": sp.csr_array(np.ones((1000, 1000)))}),
    ],
)
def test_honest_work_of_a_few_seconds_does_not_warn(text, names, monkeypatch):
    monkeypatch.setattr("coiterate.engine.calls.execute", lambda *_: [np.array("reached")])
    assert co.compute(text, **names) == "reached"


def test_a_temporary_that_does_not_fit_is_named():
    x = np.arange(3000.0)
    with co.config(max_bytes=10**6), pytest.raises(MemoryError, match=r"^A must be copied"):
        co.compute("t = sum(i, j, maximum(A[i,j], A[j,i]))", A=unsorted_entries(200_000))
    with co.config(max_bytes=10**6), pytest.raises(MemoryError, match=r"x\[i\] . x\[j\].* temp"):
        co.compute("t = sum(i, j, topk(j, 2000, x[i] * x[j]))", x=x)


def unsorted_entries(n):
    coords = np.random.default_rng(0).integers(n, size=(2, n))
    return co.astensor(sp.coo_array((np.ones(n), tuple(coords)), (n, n)))
