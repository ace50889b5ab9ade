"""Gathers and scatters through index arrays, whose loops have one lane for each parent."""

import tracemalloc

import numpy as np
import pytest
from forced_paths import (
    MODES,
    N_LABELS,
    NUMBERS,
    REALS,
    N,
    check_path,
    count_lanes,
    numbers,
    operands_in,
    sample,
)

import coiterate as co
from coiterate.base.settings import override

SOLVED = "the interval that comparisons allow"


def by_label(labels, terms, ufunc=np.add, start=0, n_labels=N_LABELS):
    dtype = ufunc.reduce(terms[:1], axis=0).dtype
    result = np.full((n_labels, *terms.shape[labels.ndim :]), start, dtype)
    with np.errstate(invalid="ignore"):
        ufunc.at(result, labels, terms)
    return result


GATHERS = {
    "R[e] = t[g[e]] * x[e] - t[h[e]]": lambda o: o.t[o.g] * o.x - o.t[o.h],
    "R[e] = x[h[g[e]]]": lambda o: o.x[o.h[o.g]],
    "R[e] = U[g[e], h[e]] + U[e, g[e]]": lambda o: o.U[o.g, o.h] + o.U[np.arange(N), o.g],
    "R[e] = t[g[2*e + 1]]": lambda o: o.t[o.g[1::2]],
    "R[e,k] = U[g[e],k] - W[h[e],k]": lambda o: o.U[o.g] - o.W[o.h],
    "R[i,j] = A[i,j] * U[g[i], h[j]]": lambda o: np.where(o.S, o.D * o.U[o.g][:, o.h], 0),
}


@pytest.mark.parametrize("dtypes", NUMBERS, ids="-".join)
@pytest.mark.parametrize("text", GATHERS)
def test_a_gather_is_a_column_and_no_loop(text, dtypes):
    o = sample(*dtypes)
    assert SOLVED not in check_path(text, operands_in(text, o), GATHERS[text](o))


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "f8", "c16"])
def test_items_of_every_size_are_gathered_from_any_strides(dtype, index_dtype):
    rng = np.random.default_rng(1)
    source = rng.integers(0, 2 if dtype == "?" else 100, 2 * N).astype(dtype)
    picks = rng.integers(0, N, 2 * N + 2).astype(index_dtype)
    for x, c in (source, picks), (source[::-2], picks), (source, picks[::-2]):
        check_path("R[e] = x[c[e]]", {"x": x, "c": c}, x[c])


SCATTERS = {
    "R[g[e]] = x[e] * t[h[e]]": lambda o: by_label(o.g, o.x * o.t[o.h]),
    "R[g[e]] = x[e] * t[g[e]]": lambda o: by_label(o.g, o.x * o.t[o.g]),
    "R[g[e]] = 1": lambda o: by_label(o.g, np.ones(N, int)),
    "R[g[e]] = where(m[e], x[e], 0)": lambda o: by_label(o.g, np.where(o.m, o.x, 0)),
    "R[g[e],k] = U[e,k]": lambda o: by_label(o.g, o.U),
    "R[g[e],d] = V[h[e],d] - V[g[e],d]": lambda o: by_label(o.g, o.V[o.h] - o.V[o.g]),
    "R[g[i]] = sum(j, A[i,j])": lambda o: by_label(o.g, o.D.sum(1)),
    "R[g[j]] = sum(i, A[i,j])": lambda o: by_label(o.g, o.D.sum(0)),
}


@pytest.mark.parametrize("dtypes", NUMBERS, ids="-".join)
@pytest.mark.parametrize("text", SCATTERS)
def test_sums_by_label(text, dtypes):
    o = sample(*dtypes)
    check_path(text, operands_in(text, o), SCATTERS[text](o), SOLVED, "scatter")


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_a_scatter_has_one_lane_for_each_label(dtypes):
    o = sample(*dtypes)
    assert count_lanes("R[g[e]] = x[e]", {"g": o.g, "x": o.x}) <= 2 * N


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_sums_by_two_labels_and_by_a_table_of_labels(dtypes):
    o = sample(*dtypes)
    expected = by_label(o.g * N_LABELS + o.h, o.x, n_labels=N_LABELS**2).reshape(N_LABELS, -1)
    names = {"g": o.g, "h": o.h, "x": o.x, "R": co.Result(format="dense", shape=expected.shape)}
    check_path("R[g[e], h[e]] = x[e]", names, expected, SOLVED, "scatter")
    corners = np.stack([o.g, o.h, o.g[::-1]], axis=1)
    check_path("R[c[e,a]] = V[e,a]", {"c": corners, "V": o.V}, by_label(corners, o.V), SOLVED)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("ufunc", "dtype", "identity"),
    [
        *[(np.minimum, dtype, np.inf) for dtype in "fd"],
        *[(np.maximum, dtype, -np.inf) for dtype in "fd"],
        (np.maximum, "i4", -(2**31)),
        (np.minimum, "i8", 2**63 - 1),
        (np.fmax, "d", np.nan),
        (np.multiply, "i8", 1),
        (np.bitwise_or, "i4", 0),
        (np.logical_or, "?", False),
        (np.logical_and, "?", True),
    ],
)
def test_every_fold_goes_by_label(ufunc, dtype, identity, index_dtype):
    rng, g = np.random.default_rng(2), sample("float64", index_dtype).g.copy()
    x = numbers(rng, N, dtype) if dtype != "?" else (rng.random(N) < 0.1) != identity
    g[[7, 8, 50]] = -1, np.iinfo(index_dtype).max, np.iinfo(index_dtype).min
    n_labels = N_LABELS - 2  # a comparison, unlike a subscript, drops the labels outside
    inside = (g >= 0) & (g < n_labels)
    text = f"R[c] = reduce({ufunc.__name__}, e, where(g[e] == c, x[e], identity))"
    names = {"g": g, "x": x, "c": n_labels, "identity": x.dtype.type(identity)}
    expected = by_label(g[inside], x[inside], ufunc, identity, n_labels)
    check_path(text, names, expected, SOLVED, f"scatter {ufunc.__name__}", order="ec")


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_labels_are_shifted_and_gated_at_once(dtypes):
    o = sample(*dtypes)
    text = "R[c] = sum(e, where(m[e], where(g[e] == c + 2, x[e], 0), 0))"
    names = {"g": o.g, "x": o.x, "m": ~o.m, "c": 7}
    expected = by_label(o.g, np.where(~o.m, o.x, 0))[2:9]
    check_path(text, names, expected, "gated(the interval", order="ec")


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_bools_are_counted_as_they_are(dtypes):
    o = sample(*dtypes)
    check_path("R[j] = sum(i, A[i,j] > 2)", {"A": o.A}, (o.D > 2).sum(0), "scatter add of greater(")
    text, names = "R[j] = sum(i, where(x[j] > 0, A[i,j] > 2, False))", {"A": o.A, "x": o.x}
    check_path(text, names, (o.D > 2).sum(0) * (o.x > 0), "scatter add of", order="ij")
    text, expected = "R[g[i]] = sum(j, A[i,j] > 2)", by_label(o.g, (o.D > 2).sum(1))
    check_path(text, {"A": o.A, "g": o.g}, expected, SOLVED, "[counted flags]")
    check_path("R[g[e]] = x[e] > 0", {"g": o.g, "x": o.x}, by_label(o.g, o.x > 0), SOLVED)


@pytest.mark.parametrize("text", ["R[e] = x[g[e]]", "R[g[e]] += x[e]"])
def test_an_int32_index_array_is_read_in_place(text):
    n = 200_000
    names = {"g": np.arange(n, dtype=np.int32)[::-1].copy(), "x": np.ones(n), "R": np.zeros(n)}
    with co.config(threads=1):
        co.compute(text, **names)
        tracemalloc.start()
        co.compute(text, **names)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (names["R"] == 1 + ("+=" in text)).all() and peak < names["g"].nbytes / 4


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("R[e] = t[g[e]]", (N,)),
        ("R[g[e]] += x[e]", (N_LABELS,)),
        ("R[g[e],d] += V[e,d] - V[h[e],d]", (N_LABELS, 3)),
        ("R[h[e], g[e]] += x[e]", (N_LABELS, N_LABELS)),
        ("R[e] = x[e] * sin(t[g[e]])", (N,)),
    ],
)
def test_a_last_label_out_of_range_is_refused_before_any_task_writes(text, shape, index_dtype):
    names = operands_in(text, sample("float64", index_dtype))
    g = names["g"] = names["g"].copy()
    limits = np.iinfo(index_dtype)
    for mode, outside in zip(MODES[1::2], [N_LABELS, -1, limits.max, limits.min], strict=True):
        with override(**mode):
            g[-1] = 0
            before = co.compute(text, **names, R=(out := np.zeros(shape))).copy()
            g[-1] = outside  # in the same array, which the last call found in range
            with pytest.raises(IndexError, match=rf"g\[{N - 1}\] is {outside},"):
                co.compute(text, **names, R=out)
        np.testing.assert_array_equal(out, before)
