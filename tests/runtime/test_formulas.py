"""A loop's arithmetic runs in one pass, and gives the very bits that NumPy's ufuncs would."""

import random

import numpy as np
import pytest
from forced_paths import as_array, csr, planned

import coiterate as co
from coiterate.base.settings import override

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 3e38, 1.0, -1.0]
MODES = [
    {"block": 3, "threads": 3},
    {"block": 33, "threads": 2, "narrow_limit": 1},
    {"block": 100, "threads": 3},
    {"threads": 1},
]
FLOATS = ["float32", "float64"]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]
NUMPY = {name: getattr(np, name) for name in ("sqrt", "minimum", "maximum", "where", "isnan")}


def floats(rng, shape, dtype):
    """Draws numbers of which a fifth are special."""
    array = np.where(rng.random(shape) < 0.2, rng.choice(SPECIAL, shape), rng.normal(size=shape))
    return array.astype(dtype)


def by_numpy(formula, **arrays):
    with np.errstate(all="ignore"):
        return eval(formula, NUMPY | arrays)


def assert_same(found, expected):
    """Compares all but the sign of a NaN."""
    np.testing.assert_array_equal(found, expected, strict=True)
    is_zero = expected == 0
    np.testing.assert_array_equal(np.signbit(found[is_zero]), np.signbit(expected[is_zero]))


def check(text, names, expected, n_formulas=1):
    plan = planned(text, names)
    assert n_formulas is None or f"# {n_formulas} formula" in plan.explain(), plan.explain()
    for mode in MODES:
        with override(overhead=10.0, **mode):
            assert_same(as_array(plan(**names)), expected)


def check_on_vectors(formula, n_formulas=1, **arrays):
    """Checks a formula in which each vector is written as `{a}`."""
    used = {name: array for name, array in arrays.items() if f"{{{name}}}" in formula}
    text = formula.format(**{name: f"{name}[i]" for name in used})
    expected = by_numpy(formula.format(**{name: name for name in used}), **used)
    check(f"y[i] = {text}", used, expected, n_formulas)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "formula",
    [
        *(f"{{a}} {symbol} {{b}}" for symbol in "+-*/"),
        *(f"abs({{a}}) {symbol} {{b}}" for symbol in COMPARISONS),
        *(f"{{a}} {symbol} (-{{b}})" for symbol in [*"-/", *COMPARISONS]),
        "minimum({a}, {b}) - maximum({a}, -{b})",
        "maximum(abs({a}), {b}) / minimum({a}, -{b})",
        "sqrt({a}) + {b}**2",
        "{a} * {b} + {a}",  # which a fused multiply-add would round otherwise
        "({a} < {b}) * {a}",
        "where(isnan({a}) | ~({a} < {b}) & {m}, {b}, {a} + 2)",
    ],
)
def test_each_operation_rounds_as_numpy_does(formula, dtype):
    rng = np.random.default_rng(0)
    a, b = floats(rng, (2, 700), dtype)
    check_on_vectors(formula, a=a, b=b, m=rng.random(700) < 0.5)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("symbol", COMPARISONS)
def test_integers_are_compared_and_chosen(symbol, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, -1, 0, 1, limits.max - 1, limits.max], dtype)
    a, b, c = np.random.default_rng(0).choice(values, (3, 300))
    check_on_vectors(f"where({{a}} {symbol} {{b}}, {{c}}, {{a}})", a=a, b=b, c=c)


def test_singles_are_rounded_as_such_before_they_meet_doubles():
    rng = np.random.default_rng(0)
    (a, b), c = floats(rng, (2, 300), "float32"), floats(rng, 300, "float64")
    check_on_vectors("({a} / {b} + {c}) - {a}", n_formulas=2, a=a, b=b, c=c)


def draw_formula(draw, depth, earlier):
    """Draws a formula, parts of which may come up again."""
    if not depth:
        return draw.choice(["{a}", "{b}", "{c}", *earlier[-3:]])
    a, b, c, d = (draw_formula(draw, draw.randrange(depth), earlier) for _ in range(4))
    symbol = draw.choice(COMPARISONS)
    forms = [f"({a} - {b})", f"({a} + {b})", f"({a} / {b})", f"abs({a})", f"maximum({a}, {b})"]
    earlier.append(draw.choice([*forms, f"({a} * 1.7)", f"where({a} {symbol} {b}, {c}, {d})"]))
    return earlier[-1]


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_with_common_parts(seed):
    formula = draw_formula(random.Random(seed), 4, [])
    a, b, c = floats(np.random.default_rng(seed), (3, 150), FLOATS[seed % 2])
    check_on_vectors(formula, n_formulas=None, a=a, b=b, c=c)


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_update_in_place_reads_each_item_before_it_is_written(dtype):
    rng = np.random.default_rng(0)
    for n in [*range(1, 200, 7), 32, 64, 128, 192]:
        x, p = rng.normal(size=(2, n)).astype(dtype)
        expected, matrix = x * x + p, csr(x[None], "int32")
        co.compute("X[i,j] = X[i,j] * X[i,j] + p[j]", X=matrix, p=p)
        co.compute("y[i] = x[i] * x[i] + p[i]", y=x, x=x, p=p)
        assert_same(x, expected)
        assert_same(matrix.values, expected)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_gathered_strided_and_repeated_inputs_are_read_in_place(dtype, index_dtype):
    rng = np.random.default_rng(0)
    lengths = [0, 900, 1, 0, 0, 2, 700, 31, 900, 0, 333, 64, 800]
    S = rng.random((len(lengths), 900)).argsort() < np.c_[lengths]
    D = np.where(S, rng.random(S.shape) + 1, 0).astype(dtype)
    x, r, V = (rng.normal(size=shape).astype(dtype) for shape in (900, len(lengths), (900, 3)))
    names = {"A": csr(D, index_dtype), "x": x, "r": r, "V": V}
    text = "R[i,j] = where(stored(A[i,j]), (A[i,j] - r[i]) / x[j] + V[j,1], 0)"
    check(text, names, np.where(S, (D - r[:, None]) / x + V[:, 1], 0))

    g = rng.integers(0, 900, 900).astype(index_dtype)
    names = {"g": g, "x": x, "V": V, "z": x[::-1]}
    check(
        "y[e] = (x[g[e]] - V[g[e],2]) / V[e,0] + z[e]", names, (x[g] - V[g, 2]) / V[:, 0] + x[::-1]
    )


def test_a_block_with_absent_inputs_keeps_their_rules():
    rng = np.random.default_rng(0)
    D = np.where(rng.random((40, 90)) < 0.7, rng.random((40, 90)) + 1, 0)
    D[:10] = 2  # the blocks of these rows have no absent lane
    x = np.where(rng.random(90) < 0.3, np.inf, 2.0)
    names = {"A": csr(D, "int32"), "x": x, "R": "dense"}
    expected = np.where(D, by_numpy("D * x", D=D, x=x), 0) + 1 / x
    check("R[i,j] = A[i,j] * x[j] + 1 / x[j]", names, expected)


def small_numbers(rng, shape, dtype):
    """Draws numbers that often tie, and whose sums are exact in any order."""
    return rng.choice([-2, -1, -0.0, 0, 1, 2], shape).astype(dtype)


@pytest.mark.parametrize("width", [2, 4, 6, 8, 12, 16, 32, 50, 64, 100, 192, 2100])
@pytest.mark.parametrize("dtype", FLOATS)
def test_gathered_and_repeated_rows_are_read_in_place(dtype, width):
    rng = np.random.default_rng(0)
    n_edges = 3 + 2000 // width
    X, B = floats(rng, (9, width), dtype), floats(rng, (n_edges, width + 3), dtype)[:, 2:-1]
    s, t = rng.integers(0, 9, (2, n_edges))
    names = {"X": X, "B": B, "b": X[-1], "s": s, "t": t.astype("int32"), "G": "dense"}
    text = "G[e,f] = where(X[s[e],f] > B[e,f], X[t[e],f] - b[f], where(B[e,f] < 0, B[e,f], 0))"
    formula = "where(X[s] > B, X[t] - b, where(B < 0, B, 0))"
    check(text, names, by_numpy(formula, **names))


@pytest.mark.parametrize("width", [4, 7, 32, 64])
@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_with_gaps_are_folded_whole(dtype, width):
    rng = np.random.default_rng(0)
    S = rng.random((12, 12)) < 0.4
    S[3] = S[:, 5] = False
    W = np.where(S, rng.choice([1, -2, np.inf], S.shape, p=[0.5, 0.45, 0.05]), 0).astype(dtype)
    X, Y, G = small_numbers(rng, (3, 12, width), dtype)
    G[0, 0], G[1, 1] = np.nan, np.inf
    names = {"A": csr(W, "int32"), "X": X, "Y": Y, "G": G, "D": "dense"}
    choice = "where(X[j,k] > Y[i,k], G[i,k], where(X[j,k] == Y[i,k], X[j,k], {}))"
    kept = S[..., None] & (Y[:, None] <= X)
    chosen = np.where(Y[:, None] < X, G[:, None], X)
    scaled = by_numpy("W[..., None] * chosen", W=W, chosen=chosen)
    for fold, term, values, identity in [
        ("sum", f"where(stored(A[i,j]), {choice.format(0)}, 0)", chosen, 0),
        ("sum", f"A[i,j] * {choice.format(0)}", scaled, 0),
        ("max", f"where(stored(A[i,j]), {choice.format('-inf')}, -inf)", chosen, -np.inf),
    ]:
        for axis, (folded, free) in enumerate(["ij", "ji"]):
            text = f"D[{free},k] = {fold}({folded}, {term})"
            with np.errstate(invalid="ignore"):
                expected = getattr(np.where(kept, values, identity), fold)(axis)
            for mode in MODES:
                with override(overhead=10.0, **mode):
                    np.testing.assert_array_equal(co.compute(text, **names), expected, strict=True)


def test_rows_with_gaps_are_filled_only_where_their_absence_does_not_show():
    rng = np.random.default_rng(0)
    X, t = small_numbers(rng, (400, 16), "float64"), rng.integers(0, 150, 400)
    names = {"X": X, "t": t, "n": 150}
    total = "sum(e, where(t[e] == n, where(X[e,f] > 1, X[e,f], where(X[e,f] < -1, 3, 0)), 0))"
    expected = np.zeros((150, 16))
    np.add.at(expected, t, np.where(X > 1, X, np.where(X < -1, 3, 0)))
    assert "scatter the rows" in planned(f"D[n,f] = {total}", names | {"D": "dense"}).explain()
    assert_same(co.compute(f"D[n,f] = {total}", **names, D="dense"), expected)
    assert co.compute(f"D[n,f] = {total}", **names, D="csr").nnz == np.count_nonzero(expected)
    found = co.compute(f"D[n,f] = {total} * c[f]", **names, c=np.full(16, np.inf), D="dense")
    assert_same(found, np.where(expected, np.inf, 0))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("symbol", "*/")
def test_a_product_with_a_choice_is_one_formula_and_absent_with_it(symbol, dtype):
    a, b, c = floats(np.random.default_rng(0), (3, 500), dtype)
    names = {"a": a, "b": b, "c": c}
    text = f"y[i] = where(a[i] > 0, b[i], where(a[i] < -1, a[i], 0)) {symbol} c[i]"
    kept = (a > 0) | (a < -1)
    expected = np.where(kept, by_numpy(f"where(a > 0, b, a) {symbol} c", **names), 0)
    check(text, names | {"y": "dense"}, expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ties_are_counted_between_the_entries_too(dtype):
    rng = np.random.default_rng(0)
    S, X = rng.random((60, 30)) < 0.3, small_numbers(rng, (30, 16), dtype)
    S[50] = False  # only here does the fill tie with the maximum
    terms = np.where(S[..., None], X, -np.inf)
    names = {"A": csr(S, "int32"), "X": X, "Y": terms.max(1)}
    text = f"N[i,k] = sum(j, {dtype}(where(stored(A[i,j]), X[j,k], -inf) == Y[i,k]))"
    check(text, names, (terms == names["Y"][:, None]).sum(1, dtype))


@pytest.mark.parametrize("width", [3, 4, 16])
def test_runs_of_one_label_are_folded_before_they_are_scattered(width):
    rng = np.random.default_rng(0)
    X, t = small_numbers(rng, (900, width), "float32"), rng.integers(0, 30, 900)
    t[:700].sort()
    for fold, ufunc, identity in [("sum", np.add, 0), ("max", np.maximum, -np.inf)]:
        expected = np.full((30, width), identity, "float32")
        ufunc.at(expected, t, X + 3)
        text = f"m[n,h] = {fold}(e, where(t[e] == n, X[e,h] + 3, {identity}))"
        check(text, {"X": X, "t": t, "n": 30}, expected, n_formulas=None)


@pytest.mark.parametrize("seed", range(12))
def test_random_formulas_on_gathered_rows(seed):
    draw, rng, dtype = random.Random(seed), np.random.default_rng(seed), FLOATS[seed % 2]
    width = draw.choice([4, 8, 10, 16, 20, 32, 40, 64, 72, 128])
    n_edges = draw.randrange(2, 3000 // width)
    X, B = floats(rng, (7, width), dtype), floats(rng, (n_edges, width), dtype)
    s, t = rng.integers(0, 7, (2, n_edges))
    t.sort()
    formula = f"where({{a}} < {{b}}, {{c}} + {draw_formula(draw, 3, [])}, 0)"
    expected = by_numpy(formula.format(a="a", b="b", c="c"), a=X[s], b=X[t], c=B)
    term = formula.format(a="X[s[e],f]", b="X[t[e],f]", c="B[e,f]")
    names = {"X": X, "B": B, "s": s, "t": t, "G": "dense"}
    check(f"G[e,f] = {term}", names, expected, n_formulas=None)
