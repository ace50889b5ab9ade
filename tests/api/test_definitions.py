"""Definitions, `mean`, `clip`, `round`, and the result's name on the right."""

import pickle

import numpy as np
import pytest

import coiterate as co
from coiterate.planner.lattice.coverage import Coverage

DENSE = np.array([[0, 2, 0, -1, 0], [0, 0, 0, 0, 0], [3, 0, 3, 1, -4], [-5, -6, 0, 0, 0.0]])
VECTOR = np.array([10.0, 0, 30, 40, 50])


def check(result, expected):
    actual = result.toarray() if isinstance(result, co.Tensor) else np.asarray(result)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("format", ["dense", "compressed"])
@pytest.mark.parametrize(
    ("text", "keywords", "expected"),
    [
        ("t[i] = x[i] + i; y[j] = t[2*j+1]", {}, (VECTOR + np.arange(5))[1::2]),
        ("t[i] = x[i] + i; y[j] = x[j] * t[3]", {}, VECTOR * 43),
        ("t[i] = x[3-i]; y[j] = t[3-j]", {}, VECTOR[:4]),
        ("t[i] = x[i]; y[j] = t[j]", {"i": 3}, VECTOR[:3]),
        ("t[i] = topk(i, 2, x[i]); y[j] = t[c[j]]", {"c": np.array([4, 0, 3])}, [50.0, 0, 40]),
        ("t[i,k] = x[i]; y[j] = t[j,c[j]]", {"k": 2, "c": np.ones(5, int)}, VECTOR),
        ("t[i] = sum(p, x[i+p]); y = t[0]", {"p": 3}, VECTOR[:3].sum()),
        ("t[i] = 2; y[j] = sum(k, t[k]) * x[j]", {"i": 3}, 6 * VECTOR),
        ("t[i] = x[i] * x[j]; y[j] = t[j] + t[i]", {}, 130 * VECTOR + 130**2),
        ("c = 2; y[i] = float32(x[i]) * c", {}, np.float32(2 * VECTOR)),
        ("\n    s = x[i]\n    y[i] = x[i] / s\n", {}, VECTOR / 130),
    ],
)
def test_a_definition_is_read_like_an_operand(text, keywords, expected, format):
    plan = co.plan(text, x=co.astensor(VECTOR, format), **keywords)
    arrays = {name: value for name, value in keywords.items() if np.ndim(value)}
    check(pickle.loads(pickle.dumps(plan))(x=co.astensor(VECTOR, format), **arrays), expected)


@pytest.mark.parametrize("format", ["csr", "csc", "dcsr", "coo"])
@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("t[i,j] = topk(j, 1, A[i,j]); y[r] = t[r,1]", {"r": 3}, [2, 4, 6]),
        ("t[i,j] = topk(i, 2, A[i,j]); y[r] = t[r,0]", {"r": 3}, [0, 0, 0]),
        ("t[i,j] = 2 * A[i,j]; y[r] = t[r,1]", {"r": 3}, [4, 8, 12]),
        ("t[i,j] = A[i,j]; u[i,j] = t[i,j]; y[c] = sum(r, u[r,c])", {"r": 3}, [9, 12]),
    ],
)
def test_a_definition_is_read_only_within_a_given_extent(text, given, expected, format):
    A = co.astensor(np.arange(1.0, 4001).reshape(-1, 2), format)
    check(co.compute(text, A=A, **given), np.array(expected, float))


@pytest.mark.parametrize("name", ["topk", "bottomk"])
@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("dcsr", "dcsr"),
        ("dcsc", "dcsr"),
        ("coo", "dcsr"),
        ("csr", "csr"),
        ("csc", "csr"),
        ("dense", "csr"),
    ],
)
def test_a_selection_is_hypersparse_if_its_operand_is(name, format, expected):
    text = f"C[i,j] = {name}(j, 1, A[i,j] * x[j])"
    assert co.compute(text, A=co.astensor(DENSE, format), x=VECTOR).format == co.Format(expected)


@pytest.mark.parametrize("format", ["dcsr", "dcsc", "coo"])
def test_a_selection_from_a_hypersparse_matrix_costs_its_entries(format):
    X = co.from_coords([[5, 5, 10**11], [1, 7, 3]], [1.0, 2, 3], (10**12, 10**12), format)
    assert co.compute("C[i,j] = topk(j, 1, X[i,j])", X=X).values.tolist() == [2, 3]


@pytest.mark.parametrize("format", ["dense", "csr"])
@pytest.mark.parametrize(
    "text",
    [
        "t[j] = sum(i, U[i,j]); y[j] = t[j] == max(k, t[k])",
        "t[j] = sqrt(sum(i, U[i,j]**2)); m = max(j, t[j]); y[j] = t[j] >= m",
        "s[j] = mean(i, U[i,j]); t[j] = 3 * s[j]; y[j] = abs(t[j]) <= min(k, abs(t[k]))",
        "t[j] = topk(j, 2, sum(i, U[i,j])); y[j] = t[j] == max(k, t[k])",
        "t[j,k] = U[i,j] * U[i,k]; y[j] = sum(k, t[j,k] == max(l, m, t[l,m]))",
    ],
)
def test_the_uses_of_a_definition_that_are_compared_are_rounded_alike(text, format):
    for seed in range(8):
        U = co.astensor(np.random.default_rng(seed).random((300, 64)), format)
        assert co.compute(text, U=U).sum() == 1
    plan = co.plan(text, U=U)
    assert plan.with_order(*plan.order[::-1])(U=U).sum() == 1


def test_a_program_for_a_whole_dimension_is_not_reused_for_part_of_one():
    for size in (32, 33, 32):  # these have one rough size
        x = co.astensor(np.ones(size), "compressed")
        assert co.compute("t[i] = x[i]; y = sum(r, t[r])", x=x, r=32) == 32


@pytest.mark.parametrize(
    "text", ["y[r] = sum(i, A[i,r] * 2)", "y[i,r] = A[i,k+1] * A[k,r]", "y[i,r] = -A[i,r]"]
)
def test_a_loop_that_would_pass_its_extent_is_an_error_and_no_stray_write(text, monkeypatch):
    monkeypatch.setattr(Coverage, "covers", lambda *_: True)
    with pytest.raises(RuntimeError, match="could reach coordinate 4, but its index has extent 2"):
        co.compute(text, A=co.astensor(DENSE, "csr"), r=2)


@pytest.mark.parametrize("text", ["t[i] = x[i+1]; y[j] = t[j] * x[j]", "t[i] = x[i+1]; y = t[4]"])
def test_a_use_must_fit_the_shape_of_the_definition(text):
    with pytest.raises(co.ShapeError, match="dimension 0 of t"):
        co.compute(text, x=VECTOR)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t[i] = x[i]; y[i] = x[i]", "unused"),
        ("t[i] = x[i]; t[i] = x[i]; y[i] = t[i]", "twice"),
        ("u[i] = t[i]; t[i] = x[i]; y[i] = t[i] * u[i]", "before it is defined"),
        ("t[i] = t[i] + x[i]; y[i] = t[i]", "before it is defined"),
        ("t[i] += x[i]; y[i] = t[i]", r"not `\+=`"),
        ("t[i] = x[i]; y[i] = stored(t[i])", "not a definition"),
        ("t[i] = x[i]; y[i] = t[i,i]", "rank"),
        ("t[k] = x[k]; y[i] = t[i] * k", "both an operand and an index"),
        ("t0 = x[i];" + "".join(f"t{n + 1} = t{n} * t{n};" for n in range(40)), "in steps"),
        ("y[i] = y[i] + x[i]", "cannot appear on the right"),
    ],
)
def test_a_faulty_definition_is_refused(text, message):
    with pytest.raises(co.ExpressionError, match=message):
        co.compute(text, x=VECTOR)


def test_a_definition_takes_no_keyword():
    with pytest.raises(TypeError, match="t is a definition"):
        co.compute("t[i] = x[i]; y[i] = t[i]", x=VECTOR, t="dense")


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.complex64])
def test_mean_clip_and_round_are_numpys(dtype):
    values = (DENSE * 1.5).astype(dtype)
    operand = co.astensor(values, "csr")
    check(co.compute("m[j] = mean(i, A[i,j])", A=operand), values.mean(axis=0))
    check(co.compute("m = mean(i, j, A[i,j])", A=operand), values.mean())
    check(co.compute("C[i,j] = round(A[i,j])", A=operand), np.round(values))
    check(co.compute("C[i,j] = clip(A[i,j], -1, 2)", A=operand), np.clip(values, -1, 2))
    check(co.compute("C[i,j] = clip(A[i,j], 3, 2.5)", A=operand), np.clip(values, 3, 2.5))


def test_a_bound_that_the_dtype_cannot_reach_is_ignored():
    small = np.array([1, 200], dtype=np.uint8)
    check(co.compute("y[i] = clip(x[i], -5, 1000)", x=small), small)


def test_the_mean_of_nothing_is_nan():
    check(co.compute("m[i] = mean(j, A[i,j])", A=co.astensor(DENSE[:, :0], "csr")), [np.nan] * 4)


def test_a_ufunc_keyword_wins_over_a_new_function():
    plan = co.plan("y[i] = mean(i, x[i])", x=VECTOR, mean=np.add)
    check(plan(x=VECTOR), np.arange(5) + VECTOR)
    check(co.compute("y[i] = mean[i] - mean(j, mean[j])", mean=VECTOR), VECTOR - 26)


def test_the_result_on_the_right_reads_the_old_values():
    values = VECTOR.copy()
    assert co.compute("t[i] = x[4-i]; x[i] = t[i] + x[0]", x=values) is values
    check(values, VECTOR[::-1] + 10)
