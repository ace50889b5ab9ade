"""Updates by each fold, against `ufunc.at`."""

import pickle

import numpy as np
import pytest
from forced_paths import MODES, count_lanes

import coiterate as co
from coiterate.base.settings import override
from coiterate.engine.in_place import LARGE_ARRAY

RNG = np.random.default_rng(0)
D = np.where(RNG.random((9, 8)) < 0.5, RNG.integers(-3, 4, (9, 8)), 0).astype(float)
LABELS = RNG.integers(0, 6, 40)
SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "bitwise_or": "|", "bitwise_and": "&"}
FOLDS = [*SYMBOLS, "minimum", "maximum", "fmin", "fmax"]


def update(fold, target, terms):
    if fold in SYMBOLS:
        return f"{target} {SYMBOLS[fold]}= {terms}"
    return f"{target} = {fold}({target}, {terms})"


def applied(fold, start, places, terms):
    result = start.copy()
    with np.errstate(invalid="ignore"):
        getattr(np, fold).at(result, places, terms)
    return result


def numbers(size, dtype):
    """Draws values whose sums and products are exact in any order, or wrap around."""
    kind = np.dtype(dtype).kind
    values = RNG.choice([-1, 1, 2, 0.5, 1, np.nan] if kind in "fc" else [0, 1, 3, -7, 261], size)
    if kind in "fc":
        values[np.isnan(values) & (RNG.random(size) < 0.7)] = 1
    return values.astype(dtype)


@pytest.mark.parametrize("fold", FOLDS)
@pytest.mark.parametrize(
    "dtypes",
    ["f8 f8", "f4 f8", "f8 i1", "f2 f2", "c16 f8", "u1 u1", "i4 i8", "i8 u1", "? ?", "i8 f8"],
)
def test_terms_apply_in_turn_with_numpys_casting(fold, dtypes):
    own, other = dtypes.split()
    text, terms = update(fold, "m[g[i]]", "b[i]"), numbers(40, other)
    for size, mode in (8, MODES[1]), (LARGE_ARRAY * 4, {}):
        start = numbers(size, own)
        try:
            getattr(np, fold)(start[:1], terms[:1], out=start[:1].copy())
        except TypeError:
            with pytest.raises(TypeError):
                co.compute(text, m=start, g=LABELS, b=terms)
            continue
        with override(**mode):
            found = co.compute(text, m=start.copy(), g=LABELS, b=terms)
        if dtypes == "i4 i8" or own != "c16":
            np.testing.assert_array_equal(found, applied(fold, start, LABELS, terms), strict=True)
        else:
            np.testing.assert_allclose(found, applied(fold, start, LABELS, terms), strict=True)


@pytest.mark.parametrize("fold", FOLDS)
@pytest.mark.parametrize(("format", "fill"), [("csr", 0), ("csc", 1), ("coo", -1)])
def test_an_absent_term_applies_as_its_fill(fold, format, fill):
    dtype = int if "bitwise" in fold else float
    A = co.astensor(co.astensor(D.astype(dtype), format), fill_value=fill)
    dense, g, start = A.toarray(), LABELS[:9], RNG.integers(-5, 6, (9, 8)).astype(dtype)
    cases = [
        (update(fold, "M[g[i], j]", "A[i,j]"), g, dense),
        (update(fold, "M[g[i], j // 2]", "A[i,j]"), (g[:, None], np.arange(8) // 2), dense),
        (update(fold, "M[i, g[i]]", "sum(j, A[i,j])"), (np.arange(9), g), dense.sum(1)),
    ]
    if fold in SYMBOLS:
        cases += [
            (update(fold, "M[i,j]", "A[i,j] * (g[i] >= 0)"), ..., dense),
            (update(fold, "M[k,j]", "A[i,j] * g[i] * g[k]"), ..., g * g[:, None] @ dense),
        ]
    for text, places, terms in cases:
        with override(**MODES[4]):
            found = co.compute(text, M=start.copy(), A=A, g=g)
        assert np.array_equal(found, applied(fold, start, places, terms)), text


@pytest.mark.parametrize("size", [8, LARGE_ARRAY * 4])
def test_every_other_read_sees_the_old_values(size):
    start, sources = RNG.random(size), LABELS[::-1]
    expected = applied("minimum", start, LABELS, start[sources] / 2)
    for right in "minimum(d[t[e]], d[s[e]] / 2)", "minimum(d[s[e]] / 2, d[ t[e] ])":
        with override(block=3):
            found = co.compute(f"d[t[e]] = {right}", d=start.copy(), s=sources, t=LABELS)
        assert (found == expected).all()
    alias = start.copy()
    co.compute("d[t[e]] *= old[s[e]]", d=alias, old=alias, s=sources, t=LABELS)
    np.testing.assert_allclose(alias, applied("multiply", start, LABELS, start[sources]))


@pytest.mark.parametrize("fold", ["subtract", "multiply", "maximum"])
@pytest.mark.parametrize("terms", ["b[i]", "b[i] + m[g[i] + 1]"])
@pytest.mark.parametrize(("dtype", "step"), [("f8", 1), ("f4", 1), ("f8", 2)])
def test_the_cost_is_that_of_the_terms(fold, terms, dtype, step):
    names = {"m": np.ones(10**6, dtype)[::step], "g": LABELS, "b": RNG.random(40)}
    text = update(fold, "m[g[i]]", terms)
    expected = applied(fold, names["m"], LABELS, names["b"] + ("m" in terms))
    assert count_lanes(text, names, max_bytes=10**6) < 400
    np.testing.assert_allclose(names["m"], expected, rtol=1e-6)


def test_python_numbers_and_no_terms():
    assert co.compute("n[g[i]] -= 1", n=np.ones(2, "u1"), g=[1, 1]).tolist() == [1, 255]
    assert co.compute("n[g[i]] |= True", n=np.zeros(2, bool), g=[1, 1]).tolist() == [False, True]
    assert co.compute("s *= x[i]", s=np.array(2.0), x=np.arange(3.0)) == 6
    none = np.zeros(0, int)
    assert co.compute("m[g[i]] = fmin(m[g[i]], 0)", m=np.ones(2), g=none).tolist() == [1, 1]


@pytest.mark.parametrize("format", ["csr", "coo", "dcsc"])
def test_updates_of_a_tensor(format):
    def changed(text, dtype=float, **names):
        X = co.astensor(D.astype(dtype), format)
        assert co.compute(text, X=X, **names) is X
        return X.toarray()

    x, (rows, columns) = np.arange(8), (np.repeat(at, 2) for at in D.nonzero())
    assert (changed("X[i,j] -= 3 * B[i,j]", B=co.astensor(D, "csr")) == -2 * D).all()
    assert (changed("X[i,j] *= x[j] + x[k]", x=x) == D * (x + x.sum())).all()
    assert (changed("X[i,j] &= x[j]", int, x=x) == D.astype(int) & x).all()
    assert (changed("X[i,j] |= 2 * X[i,j]", int) == D.astype(int) | 2 * D.astype(int)).all()
    assert (changed("X[r[e], c[e]] -= 1", r=rows, c=columns) == D - 2 * (D != 0)).all()
    with pytest.raises(co.FormatError, match="`-=` needs fill 0"):
        changed("X[i,j] -= exp(X[i,j])")
    with pytest.raises(co.FormatError):
        changed("X[i,j] |= x[j]", int, x=x)
    for fold in "multiply", "minimum":
        with pytest.raises(co.ExpressionError, match=r"X is sparse.*bare indices"):
            changed(update(fold, "X[r[e], c[e]]", "2"), r=rows, c=columns)


@pytest.mark.parametrize("size", [8, LARGE_ARRAY])
def test_updates_among_several_results(size):
    A = co.astensor(np.tile(D, (40, 1)), "csr")
    g, start = np.arange(360) % 5, RNG.integers(-9, 0, size).astype(float)
    text = """
        t[i] = A[i,j]
        low[g[i]] = minimum(low[g[i]], t[i])
        scale[g[i]] *= sum(j, A[i,j]**2) > 3
        left[j % 3] -= sum(i, A[i,j] * (low[g[i]] < 0))
        return low, scale, left
    """
    with override(overhead=1.0):
        low, scale, left = co.compute(
            text, A=A, g=g, low=start.copy(), scale=start.copy(), left=start.astype("f4")
        )
    dense = A.toarray()
    assert (low == applied("minimum", start, g, dense.sum(1))).all()
    assert (scale == applied("multiply", start, g, (dense**2).sum(1) > 3)).all()
    assert (left == applied("subtract", start, np.arange(8) % 3, dense.sum(0))).all()


def test_a_refused_update_writes_nothing():
    counts = np.ones(8, int)
    with override(block=2), pytest.raises(ValueError, match="negative"):
        co.compute("n[g[i]] *= 2 ** p[i]", n=counts, g=LABELS, p=np.arange(38, -2, -1))
    assert (counts == 1).all()


@pytest.mark.parametrize("size", [8, LARGE_ARRAY])
@pytest.mark.parametrize("fold", ["bitwise_and", "subtract", "fmax"])
def test_a_pickled_plan_updates(fold, size):
    text, start, terms = update(fold, "m[g[i]]", "b[i]"), numbers(size, int), numbers(40, int)
    for given in {}, {"m": start}:
        plan = pickle.loads(pickle.dumps(co.plan(text, g=LABELS, b=terms, **given)))
        found = plan(m=start.copy(), g=LABELS, b=terms)
        assert (found == applied(fold, start, LABELS, terms)).all()


@pytest.mark.parametrize(
    ("text", "keywords", "error", "words"),
    [
        ("m[i] /= g[i]", {"m": np.ones(40)}, co.ExpressionError, r"`\*=`"),
        ("m[g[i]] *= 2", {}, TypeError, r"`\*=` needs an array"),
        ("m[g[i]] = fmin(m[g[i]], 2)", {}, TypeError, "fmin needs an array"),
        ("m[g[i]] = fmin(m[i], 2)", {"m": np.ones(40)}, co.ExpressionError, "write an update"),
        (
            "m[g[i]] = fmin(m[g[i]], 2)",
            {"m": np.ones(9), "fmin": np.add},
            co.ExpressionError,
            "keep",
        ),
        ("t[i] -= g[i]; m[i] = t[i]", {}, co.ExpressionError, "not `-=`"),
    ],
)
def test_a_faulty_update_is_refused(text, keywords, error, words):
    with pytest.raises(error, match=words):
        co.compute(text, g=LABELS, **keywords)


@pytest.mark.parametrize("n_items", [3, 50, 2 * LARGE_ARRAY])
@pytest.mark.parametrize("n_terms", [3, 200_000])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_complex_item_with_no_term_is_not_multiplied_by_one(n_items, n_terms, step, threads):
    start = np.ones(step * n_items, complex)[::step]
    start[-1] = complex(np.inf, 1)
    places, terms = np.arange(n_terms) % 2, np.resize([1j, -1, -1j], n_terms)
    expected = applied("multiply", start, places, terms)
    with co.config(threads=threads):
        co.compute("y[g[i]] *= v[i]", y=start, g=places, v=terms)
    np.testing.assert_array_equal(start.real, expected.real)
    np.testing.assert_array_equal(start.imag, expected.imag)
