"""Subscripts with arithmetic, against Python's integers. A missed check is a stray access."""

import itertools
import pickle
import random

import numpy as np
import pytest
from forced_paths import MODES, as_array, count_lanes

import coiterate as co
from coiterate.base.settings import override
from coiterate.engine import subscript_values
from coiterate.engine.subscript_values import SubscriptValues
from coiterate.planner.language.parser import parse

HUGE = 10**12
RNG = np.random.default_rng(0)
D = np.where(RNG.random((9, 8)) < 0.5, RNG.integers(1, 5, (9, 8)), 0).astype(float)
ROW, COLUMN = np.indices(D.shape)
VECTOR = np.arange(10.0, 130, 10)


def landed(shape, places, terms):
    result = np.zeros(shape)
    np.add.at(result, places, terms)
    return result


def random_subscript(rng, depth, large):
    if not depth or rng.random() < 0.15:
        small = "i", "j", "i", "j", "g[i]", "h[j]", "h[i]", "g[(i + j) % 7]", "h[i // 2]", "3", "-2"
        return rng.choice(small + large)
    first, symbol = random_subscript(rng, depth - 1, large), rng.choice(["+", "-", "*", "//", "%"])
    if symbol in ("//", "%"):
        return f"({first} {symbol} {rng.choice(['2', '3', '4', '6', '(j + 1)', '(h[j] + 4)'])})"
    return f"({first} {symbol} {random_subscript(rng, depth - 1, large)})"


def exact_values(text, arrays, extents):
    lists = {name: array.tolist() for name, array in arrays.items()}
    points = itertools.product(*map(range, extents))
    return [eval(text, {"i": i, "j": j, **lists}) for i, j in points]


@pytest.mark.parametrize("small_box", [1, 6, 1 << 16])
def test_the_search_finds_the_exact_extremes(small_box, monkeypatch):
    monkeypatch.setattr(subscript_values, "SMALL_BOX", small_box)
    monkeypatch.setattr(subscript_values, "N_PIECES", 3)
    subscript_values._peak_of_indices.cache_clear()
    rng, box = random.Random(small_box), {"i": range(23), "j": range(9)}
    for _ in range(60):
        arrays = {"g": RNG.integers(0, 9, 23).astype("u1"), "h": RNG.integers(-3, 6, 30)}
        text = f"{random_subscript(rng, 3, (str(2**40),))} + 0 * g[0]"
        try:
            value = parse(f"y[i,j] = x[{text}]").body.subscripts[0].value
        except co.ExpressionError:
            continue  # a constant is too large
        exact, values = exact_values(text, arrays, (23, 9)), SubscriptValues(arrays)
        low, high = min(exact), max(exact)
        assert values.peak(value, box, None).value == high, text
        assert values.outside(value, box, low, high) is None, text
        assert values.outside(value, box, low + 1, high).value == low, text
        assert values.outside(value, box, low, high - 1).value == high, text
        assert low < 0 or values.greatest(value, box) == high, text


@pytest.mark.parametrize("seed", range(30))
def test_a_random_subscript_is_right_or_refused(seed):
    rng = random.Random(seed)
    arrays = {"g": RNG.integers(0, 9, 7).astype("u8"), "h": RNG.integers(-3, 6, 7).astype("i1")}
    text = f"{random_subscript(rng, 2, ())} + 0 * (g[i] + h[j])"
    shift = -min(exact_values(text, arrays, (7, 7)))
    places = np.reshape(exact_values(f"{text} + {shift}", arrays, (7, 7)), (7, 7))
    x, terms = np.arange(places.max() + 1.0) % 5, D[:7, :7]
    format = rng.choice(["dense", "compressed"])
    gather, scatter = f"Y[i,j] = x[{text} + {shift}]", f"y[{text} + {shift}] = A[i,j]"
    with override(**rng.choice(MODES), forces_rewrites=rng.random() < 0.5):
        assert (as_array(co.compute(gather, x=co.astensor(x, format), **arrays)) == x[places]).all()
        found = co.compute(scatter, A=co.astensor(terms, "csr"), y=format, **arrays)
        assert np.array_equal(as_array(found), landed(len(x), places, terms))
    with pytest.raises(IndexError, match=f"is {places.max()} where"):
        co.compute(gather, x=x[:-1], **arrays)
    with pytest.raises(IndexError, match="is -1 where"):
        co.compute(scatter.replace("] = ", " - 1] += "), A=terms, y=x, **arrays)


@pytest.mark.parametrize("format", ["dense", "csr", "coo", "dcsc"])
@pytest.mark.parametrize(
    ("text", "keywords", "expected"),
    [
        ("C[i // 3, j % 2] = A[i,j]", {}, landed((3, 2), (ROW // 3, COLUMN % 2), D)),
        (
            "C[i,j] = A[(i - 2) % 9, (j + 1) % n]",
            {"i": 9, "j": 8, "n": 8},
            np.roll(D, (2, -1), (0, 1)),
        ),
        ("C[i,j] = A[i, (2 - j) % 5]", {"j": 4}, D[:, [2, 1, 0, 4]]),
        ("C[i,j] = A[i, j % 8]", {"j": 20}, np.tile(D, 3)[:, :20]),
        (
            "C[i,j] = A[i // 2, (j + 1) // 3]",
            {"i": 17, "j": 9},
            D.repeat(2, 0).repeat(3, 1)[:17, 1:10],
        ),
        ("C[i] = sum(j, k, A[i, (j + k) // 2])", {"j": 3, "k": 2}, D[:, :2] @ [3, 3]),
        ("C[n*i + j] = A[i,j]", {"n": np.int8(8)}, D.ravel()),
        ("C[(n + 1) * i] = A[i,0] / n", {"n": 2}, landed(25, 3 * ROW[:, 0], D[:, 0] / 2)),
        ("C[n*i + j] = A[i,j]", {"n": 0}, D.sum(0)),
        ("C[(8*i + j) // m, (8*i + j) % m] = A[i,j]", {"m": 6}, D.reshape(12, 6)),
        ("C[i,j] = A[(6*i + j) // 8, (6*i + j) % 8]", {"i": 12, "j": 6}, D.reshape(12, 6)),
        (
            "t[k] = A[k // 8, k % 8] * k; C[r] = t[r * r]",
            {"k": 72, "r": 9},
            (D.ravel() * np.arange(72))[np.arange(9) ** 2],
        ),
    ],
)
def test_both_sides_in_every_format(text, keywords, expected, format):
    for forced in False, True:
        with override(overhead=1.0, forces_rewrites=forced, block=5, threads=3):
            found = co.compute(text, A=co.astensor(D, format), **keywords)
        assert np.array_equal(as_array(found), expected)


def test_a_view_with_a_fill_is_rolled():
    view = co.pad(co.astensor(co.astensor(D, "dcsr"), fill_value=7)[::-2, 1:], 1)
    with override(forces_rewrites=True):
        found = co.compute("C[i,j] = A[(i + 1) % 7, j // 2]", A=view, i=7, j=18)
    assert np.array_equal(as_array(found), np.roll(view.toarray(), -1, 0).repeat(2, 1))


@pytest.mark.parametrize(
    ("subscript", "entries", "dtype", "words"),
    [
        ("c[i] + 1", [0, 2**64 - 1], "u8", f"is {2**64} where i is 1"),
        ("c[i] + 1", [0, 2**63 - 1], "i8", f"is {2**63} where i is 1"),
        ("4 * c[i]", [0, 2**62], "i8", f"is {2**64}"),
        ("c[i] * c[i]", [1, 2**32], "i8", f"is {2**64}"),
        ("2 * c[i]", [1, 128], "u1", "is 256"),
        ("-c[i]", [0, -(2**63)], "i8", f"is {2**63}"),
        ("c[i] - 1", [1, 0], "u1", "is -1 .*from the end"),
        ("c[i] // 2", [0, -1], "i4", "is -1"),
        ("c[i] // 2", [0, 2**64 - 2], "u8", f"is {2**63 - 1}"),
        ("5 // c[i]", [1, 0], "i8", r"divisor c\[1\] is 0"),
        ("5 % c[i]", [1, -1], ">i2", r"divisor c\[1\] is -1"),
        ("5 % c[i]", [1, 2**63], "u8", r"divisor c\[1\]"),
        ("c[i] % (i - 1)", [1, 1], "i8", "divisor i-1 is -1"),
        ("(3 * c[i]) % 7", [1, 2**62], "i8", "must fit an int64"),
        ("c[c[i] + 1] % 2", [0, 1], "i8", "dimension 0 of c"),
    ],
)
@pytest.mark.parametrize("text", ["y[i] += x[{}]", "x[{}] += y[i]", "t[{}] = y[i]; x[k] += t[k]"])
def test_a_hostile_subscript_is_named_before_any_write(text, subscript, entries, dtype, words):
    x, y = VECTOR.copy(), np.ones(2)
    shape = {"t": co.Result(shape=x.shape)} if text.startswith("t") else {}
    with pytest.raises(IndexError, match=words):
        co.compute(text.format(subscript), x=x, y=y, c=np.array(entries, dtype), **shape)
    assert (x == VECTOR).all() and (y == 1).all()


@pytest.mark.parametrize(
    ("subscript", "entries", "dtype"),
    [
        ("c[i] % 11", [2**64 - 1, 2**63, 5], "u8"),
        ("c[i] // 1000 % 11", [2**64 - 1, 2**63, 5], "u8"),
        ("c[i] % 11", [-(2**63), -1, 2**63 - 1], "i8"),
        ("c[i] % 1000 % 12", [-128, 127, 0], "i1"),
        ("3 * c[i] - 380", [127, 128, 130], "u1"),
        ("c[i] * c[i] - c[i] * c[i] + i", [2**62, -(2**63), 7], "i8"),
        ("c[i] - c[2 - i] + i", [2**64 - 1, 2**63, 2**64 - 2], "u8"),
        ("-(c[i] // 3)", [-1, -4, 2], "i2"),
    ],
)
def test_arithmetic_is_pythons_whatever_the_dtype(subscript, entries, dtype):
    places = [eval(subscript, {"c": entries, "i": i}) for i in range(3)]
    names = {"x": VECTOR, "c": np.array(entries, dtype)}
    assert (co.compute(f"y[i] = x[{subscript}]", **names) == VECTOR[places]).all()
    found = co.compute(f"t[k] = x[k] + k; y[i] = t[{subscript}]", **names)
    assert (found == VECTOR[places] + places).all()


def test_a_subscript_with_no_values_is_not_refused():
    none = np.zeros(0, int)
    assert co.compute("y[i,k] = x[5 // c[k] + 99 + i]", x=VECTOR, c=[0], i=0).shape == (0, 1)
    assert co.compute("y[3 * c[i] + k] = 1", c=none, k=3).shape == (0,)
    assert co.compute("y[n*i + j] = A[i,j]", A=np.ones((3, 0)), n=0).shape == (0,)


@pytest.mark.parametrize(
    ("subscript", "size"),
    [
        ("(i + 1) % n", HUGE),
        ("i // 3 + j % 2", HUGE // 3 + 2),
        ("i - 4 * (i // 4)", 4),
        ("i - i % 1000", HUGE - 999),
        ("(2*i + 4*j) % n", HUGE - 1),
        ("i % 2 + (i + 1) % 2", 2),
        ("(i % 4) * n + i // 4", 3 * HUGE + HUGE // 4),
        ("g[i % 3] + g[j // n]", 13),
    ],
)
def test_huge_extents_are_sized_and_checked_exactly(subscript, size):
    i, j = 5, HUGE - 1
    names = {"n": HUGE, "g": np.array([3, 9, 4, 99])}
    names = {name: value for name, value in names.items() if name in subscript}
    text, matrix = (
        f"y[{subscript}] = H[i,j]",
        co.from_coords([[i], [j]], [2.0], (HUGE, HUGE), "dcsr"),
    )
    found = co.compute(text, H=matrix, y="compressed", **names)
    assert found.shape == (size,) and found[eval(subscript, {"i": i, "j": j, **names})] == 2
    with pytest.raises(IndexError):
        co.compute(text, H=matrix, y=co.Result("compressed", (size - 1,)), **names)


def test_independent_arrays_are_not_checked_in_pairs():
    n = 10**6
    g = np.arange(n) % 10
    matrix = co.from_coords([[3], [4]], [1.0], (n, n), "dcsr")
    assert co.compute("y[2 * (g[i] + g[j] - g[i])] = H[i,j]", H=matrix, g=g).shape == (19,)
    assert co.compute("y[(2*g[i] + 4*g[j]) % 10] = H[i,j]", H=matrix, g=g).shape == (9,)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("C[i // 3, j % 2] = A[i,j]", {}),
        ("C[i,j] = A[i, (j + 1) % n]", {"n": 10**9, "j": 10**9}),
        ("C[i,j] = A[(i + 1) % n, (j + 1) % n]", {"n": 10**9, "i": 10**9, "j": 10**9}),
        ("C[i,j] = A[i // 2, j // 2]", {"i": 2 * 10**9, "j": 2 * 10**9}),
        ("C[0, n*i + j] = A[i,j]", {"n": 10**9}),
        ("C[(n*i + j) // 50, (n*i + j) % 50] = A[i,j]", {"n": 10**9}),
        ("C[0,k] = A[k // n, k % n]", {"n": 10**9, "k": 10**18}),
        ("C[i,j] = A[(50*i + j) // n, (50*i + j) % n]", {"n": 10**9, "i": 2 * 10**16, "j": 50}),
        ("C[i,j] = A[(n*i + j) % n, (n*i + j) // n]", {"n": 10**9, "i": 10**9, "j": 10**9}),
    ],
)
def test_the_cost_follows_the_entries(text, keywords):
    matrix = co.from_coords(RNG.integers(10**9, size=(2, 50)), np.ones(50), (10**9,) * 2, "dcsr")
    with co.config(max_bytes=2**24):
        assert count_lanes(text, {"A": matrix, "C": "dcsr", **keywords}) < 60 * matrix.nnz


@pytest.mark.filterwarnings("error")
def test_a_vector_is_folded_into_a_matrix_at_the_cost_of_its_entries():
    n, places = 1000, np.arange(7, 10**6, 997)
    vector = co.from_coords([places], places, (n * n,), "compressed")
    text = "C[k // n, k % n] = v[k]"
    assert count_lanes(text, {"v": vector, "n": n}) < 20 * vector.nnz
    assert (co.compute(text, v=vector, n=n).toarray().ravel() == vector.toarray()).all()


@pytest.mark.parametrize("format", ["csf", "coo"])
@pytest.mark.parametrize(
    "subscripts",
    [
        "k // 12, k // 4 % 3, k % 4",
        "k % 3, k // 12, k % 12 // 3",
        "(40 - k) // 6 % 2, (40 - k) // 12, (40 - k) % 6",
        "k // 6, k % 3, k % 6",
        "k // 8, k % 4, 1",  # a digit is missing
        "k // 6, (k + 1) % 6, k // 2 % 3",  # they are digits of two numbers
    ],
)
def test_the_digits_of_a_number_as_subscripts(subscripts, format):
    shape = 7, 6, 8
    values = np.where(RNG.random(shape) < 0.5, RNG.integers(1, 9, shape), 0)
    tensor = co.astensor(values, format)
    for operand in tensor, co.pad(co.astensor(tensor, fill_value=3)[::-1, 1:], 1):
        with override(forces_rewrites=True, block=5):
            found = co.compute(f"y[k] = T[{subscripts}]", T=operand, k=37)
        places = eval(subscripts, {"k": np.arange(37)})
        assert np.array_equal(as_array(found), operand.toarray()[places])


def test_each_value_of_a_scalar_gets_its_own_program():
    plan = pickle.loads(pickle.dumps(co.plan("y[i] = x[n*i] + n", x="dense", n=2)))
    for n in 2, 3, 2, 1:
        assert (plan(x=VECTOR, n=n) == VECTOR[::n] + n).all()
        assert (co.compute("y[i] = x[n*i] + n", x=VECTOR, n=n) == VECTOR[::n] + n).all()
    plan = pickle.loads(pickle.dumps(co.plan("y[i % n] = x[i]", x="compressed", n=2)))
    assert [len(plan(x=VECTOR)), len(plan(x=VECTOR, n=5))] == [2, 5]


def test_an_affine_subscript_has_the_plan_of_its_literal():
    scalar, literal = (
        co.plan(text, A=co.astensor(D, "csr"), **names).explain().partition("\n")[2]
        for text, names in [("y[n*i + j] = A[i,j]", {"n": 8}), ("y[8*i + j] = A[i,j]", {})]
    )
    assert scalar == literal
    with pytest.raises(co.ShapeError, match="reaches 12"):
        co.compute("y[i] = x[n*i]", x=VECTOR, n=6, i=3)


def test_which_integers_are_scalars():
    assert co.compute("y[i] = x[i + 2*s]", x=VECTOR, s=5).tolist() == [110, 120]
    assert co.compute("y[i] = x[(i + 1*s) % n]", x=VECTOR, s=-1, n=3, i=2).tolist() == [30, 10]
    assert co.compute("y[2*i] = 1", i=2).tolist() == [1, 0, 1]
    assert co.compute("y[i] = sum(k, x[i*k])", x=VECTOR, i=2, k=3).tolist() == [30, 60]
    assert co.compute("y[i] = x[i % n] + x[n]", x=VECTOR, i=3, n=2).tolist() == [40, 50, 40]


@pytest.mark.parametrize(
    ("text", "keywords", "error", "words"),
    [
        ("y[n*i] = x[0]", {"n": 2, "i": 3}, co.ExpressionError, "a number or an extent"),
        ("y[i] = x[i + s]", {"s": 2}, co.ExpressionError, "a shift or a window"),
        ("y[i % n] = x[i]", {"n": 0}, co.ExpressionError, "must be positive"),
        ("y[i // n] = x[i]", {"n": -2}, co.ExpressionError, "must be positive"),
        ("y[i % n] = x[i]", {}, co.ExpressionError, "pass n="),
        ("y[i % n] = x[i]", {"n": 2.0}, TypeError, "n .* must be an integer"),
        ("y[i % n] = x[i]", {"n": True}, TypeError, "n .* must be an integer"),
        ("y[n*i] = x[i]", {"n": 2**70}, co.ExpressionError, "below 2"),
        ("y[i] = sum(n, x[i % n])", {"n": 2}, co.ExpressionError, "a divisor and an index"),
        ("y[i] = x[i // 2]", {}, co.ShapeError, "index i has no extent"),
        ("y[i] = x[2 * x[i]]", {}, TypeError, "index array x"),
    ],
)
def test_a_faulty_subscript_is_refused(text, keywords, error, words):
    with pytest.raises(error, match=words):
        co.compute(text, x=VECTOR, **keywords)


def test_definitions_cannot_grow_a_subscript_without_limit():
    lines = ["t0[i] = x[i]", *(f"t{n + 1}[i] = t{n}[i * i]" for n in range(28))]
    with pytest.raises(co.ExpressionError, match="subscript with too many operations"):
        co.compute("; ".join(lines), x=VECTOR, i=2)


def test_a_subscript_is_computed_in_the_lanes_that_a_mask_rules_out():
    rng = np.random.default_rng(0)
    x, g, m = rng.normal(size=7), rng.integers(100, size=5000), rng.random(5000) < 0.5
    text = "y[i] = x[(g[i] + 1) % 7] + where(m[i], (g[i] + 1) % 7, 0)"
    assert np.array_equal(co.compute(text, x=x, g=g, m=m), x[(g + 1) % 7] + m * ((g + 1) % 7))
    R, c = np.arange(12, dtype=np.uint8).reshape(4, 3), np.array([3, 0, 2, 1])
    place = "R[c[i], (c[j] + 1) % 3]"
    co.compute(f"{place} = fmin({place}, {place} // 2)", R=R, c=c)
    assert np.array_equal(R.ravel(), np.arange(12) // 2)


def test_a_use_of_a_sparse_scatter_is_sparse():
    pooled = co.compute("t[i // 2, j // 2] = A[i,j]; C[a,b] = t[a,b] / 4", A=co.eye(10**5))
    assert pooled.format == "csr" and pooled.values.tolist() == [0.5] * 50_000
