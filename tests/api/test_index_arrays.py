"""Index arrays and subscripts on the left: their checks, their results' kinds and their plans."""

import pickle

import numpy as np
import pytest

import coiterate as co

DENSE = np.array([[0, 2, 0, -1, 0], [0, 0, 0, 0, 0], [3, 0, 3, 1, -4], [-5, -6, 0, 0, 0.0]])
X = co.astensor(DENSE, "csr")
VECTOR = np.arange(10.0, 60, 10)
HUGE = 10**12


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", ">i4", "i8", "u8"])
@pytest.mark.parametrize(
    "text", ["y[i] = x[c[i]]", "y[i] = where(i < 0, x[c[i]], 0)", "y[c[i]] += x[i]"]
)
def test_an_entry_out_of_range_is_named_before_anything_is_written(text, dtype):
    limits = np.iinfo(dtype)
    for outside in {5, limits.max, limits.min or 6, -1 if limits.min else 7}:
        picks, out = np.array([0, 1, outside, 2, 3], dtype), np.ones(5)
        with pytest.raises(IndexError, match=rf"c\[2\] is {outside},"):
            co.compute(text, x=VECTOR, c=picks, y=out)
        assert (out == 1).all()


def test_only_the_entries_that_the_indices_reach_count():
    picks = np.array([99, 3, -1, 1])
    assert co.compute("y[i] = x[c[2*i + 1]]", x=VECTOR, c=picks).tolist() == [40, 20]
    assert co.compute("y[i] = x[c[d[i]]]", x=VECTOR, c=picks, d=[3, 3]).tolist() == [20, 20]
    assert co.compute("n[c[2*i + 1]] = 1", c=picks).tolist() == [0, 1, 0, 1]
    with pytest.raises(IndexError, match=r"c\[2\] is -1"):
        co.compute("y[i] = x[c[d[i]]]", x=VECTOR, c=picks, d=[3, 2])
    with pytest.raises(IndexError, match=r"d\[1\] is 4"):
        co.compute("y[i] = x[c[d[i]]]", x=VECTOR, c=picks, d=[3, 4])


@pytest.mark.parametrize("picks", [[1.0], [True], co.astensor([1], "compressed")])
def test_an_index_array_is_dense_and_holds_integers(picks):
    with pytest.raises(TypeError, match="index array c"):
        co.compute("y[i] = x[c[i]]", x=VECTOR, c=picks)


def test_an_index_array_may_be_a_view_or_the_result():
    picks = co.pad(co.astensor(np.array([4, 3, 2]))[::-2], 1)
    assert co.compute("y[i] = x[c[i]]", x=VECTOR, c=picks).tolist() == [10, 30, 50, 10]
    parents = np.array([0, 0, 1, 2, 3] * 1000)
    expected = parents[parents]
    assert (co.compute("f[i] = f[f[i]]", f=parents) == expected).all()


def test_a_definition_is_gathered_within_its_own_shape():
    text = "t[i] = x[i + 1] - 10*i + i; y[r] = t[c[r]]"
    assert co.compute(text, x=VECTOR, c=[3, 0]).tolist() == [23, 20]
    with pytest.raises(IndexError, match="dimension 0 of t, of size 4"):
        co.compute(text, x=VECTOR, c=[4])


@pytest.mark.parametrize(
    ("text", "operand", "format", "shape"),
    [
        ("R[g[i]] = X[i,j]", X, "dense", (3,)),
        ("R[g[i], j] = X[i,j]", DENSE, "dense", (3, 5)),
        ("R[g[i], j] = X[i,j]", X, "csr", (3, 5)),
        ("R[j, g[i]] = X[i,j]", DENSE, "csr", (5, 3)),
        ("R[g[i], 2*j + 1, i] = X[i,j]", X, "csf", (3, 10, 4)),
    ],
)
def test_the_kind_and_shape_of_a_placed_result(text, operand, format, shape):
    names = {"X": operand, "g": np.array([2, 0, 0, 1])}
    plan = pickle.loads(pickle.dumps(co.plan(text, **names)))
    assert (plan.format, plan(**names).shape) == (co.Format(format), shape)


def test_a_plan_sizes_its_result_on_each_call_unless_it_was_given_a_shape():
    free = co.plan("n[g[i]] = 1", g=[0, 1])
    assert [len(free(g=np.array(g, int))) for g in ([0, 1], [6, 1], [])] == [2, 7, 0]
    fixed = pickle.loads(pickle.dumps(co.plan("n[g[i]] = 1", g=[0], n=co.Result(shape=(3,)))))
    assert fixed(g=[1, 1]).tolist() == [0, 2, 0]
    with pytest.raises(IndexError, match="the result n, of size 3"):
        fixed(g=[3])


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("R[i + 1] = x[i]", (5,)),
        ("R[i - 1] = x[i]", None),
        ("R[i, i] = x[i]", (5, 6)),
        ("R[i] = x[i]", (6,)),
        ("R[i] = x[i]", (5, 1)),
    ],
)
def test_a_shape_that_does_not_fit_is_refused(text, shape):
    with pytest.raises(co.ShapeError):
        co.compute(text, x=VECTOR, R=co.Result(shape=shape))


def test_assigning_at_subscripts_into_an_array_is_refused():
    with pytest.raises(co.ExpressionError, match=r"\+=.*co\.Result"):
        co.compute("s[2*i] = x[i]", s=np.ones(9), x=VECTOR)


def test_long_float32_group_sums_stay_accurate():
    terms, groups = np.full(3_000_000, 0.1, np.float32), np.zeros(3_000_000, np.int8)
    assert co.compute("s[g[i]] = x[i]", g=groups, x=terms)[0] == pytest.approx(300_000, rel=1e-6)


@pytest.mark.parametrize(
    ("text", "n_entries"),
    [
        ("R[r,j] = H[p[r], j]", 3),
        ("R[i,r] = H[i, p[r]]", 2),
        ("R[r,s] = H[p[r], p[s]]", 2),
        ("R[p[r], p[r]] = 1", 3),
        ("R[2*i + r, j] = H[i,j] * p[r]", 9),
        ("R[i,j] = H[i,j] * (i == j + 5)", 1),
        ("R[i,j] = where(abs(i - j) < 2, H[i,0] * H[i,0], 0)", 3),
    ],
)
def test_the_cost_follows_the_entries(text, n_entries):
    last = HUGE - 1
    huge = co.from_coords([[5, 5, last], [0, last, 5]], [1.0, 2, 3], (HUGE, HUGE), "dcsr")
    names = {"H": huge, "p": np.array([last, 6, 5])}
    names = {name: value for name, value in names.items() if f"{name}[" in text}
    extents = {"j": HUGE} if "abs" in text else {}
    with co.config(max_bytes=2**24):
        assert co.compute(text, R="dcsr", **names, **extents).nnz == n_entries


@pytest.mark.parametrize(
    ("text", "n_entries", "fill"),
    [
        ("X[i,j] * (i < j)", 4, 0),
        ("exp(X[i,j] * (i != j))", 7, 1),
        ("where(i < j, X[i,j], 0)", 4, 0),
        ("where(i == j, 1, -X[i,j])", 11, 0),
        ("X[i,j] + (i == j)", 11, 0),
        ("exp(X[i,j] + (i == j))", 11, 1),
    ],
)
def test_a_false_comparison_is_absent_from_the_pattern_and_the_fill(text, n_entries, fill):
    result = co.compute(f"R[i,j] = {text}", X=X, R="csr")
    assert (result.nnz, result.fill_value) == (n_entries, fill)


def test_a_comparison_that_wraps_around_is_numpys():
    index, big = np.arange(4), 2**63 - 2
    assert (co.compute("y[i] = i + n > 0", n=big, i=4) == (index + big > 0)).all()
    bounds = np.array([-(2**63), 2**63 - 1, 2])
    found = co.compute("y[k] = sum(i, i - 1 <= b[k])", b=bounds, i=4)
    assert found.tolist() == [0, 4, 4]
