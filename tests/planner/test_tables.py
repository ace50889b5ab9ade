"""Parts that one index array gathers, and definitions that are used twice, are computed once."""

import numpy as np
import pytest
from forced_paths import (
    FLOATS,
    N_LABELS,
    NUMBERS,
    REALS,
    N,
    assert_equal,
    check_path,
    count_lanes,
    csr,
    numbers,
    planned,
    sample,
)

from coiterate.base.settings import override

LOOKED_UP = "#1[g[e]]"


def centres(dtype, n_nans=1):
    return numbers(np.random.default_rng(1), (N_LABELS, N), dtype, n_nans)


def some_rows(o, dtypes):
    """Gives rows of the graph, one for each label: hubs, empty ones and some with a NaN."""
    rows = o.D[[0, 20, 5, 7, 21, 8, 65, 66, 10, 11, 12, 149]]
    return csr(rows, dtypes[1]), rows


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("fold", ["sum", "max"])
def test_a_fold_of_gathered_rows_is_taken_once_for_each_label(fold, dtypes):
    o, M = sample(*dtypes), centres(dtypes[0])
    text, names = f"R[e] = x[e] * {fold}(j, abs(M[g[e],j]))", {"x": o.x, "M": M, "g": o.g}
    check_path(text, names, o.x * getattr(abs(M), fold)(1)[o.g], LOOKED_UP)
    assert count_lanes(text, names) <= M.size + N_LABELS + N


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
def test_a_costly_function_is_taken_once_for_each_label(dtypes):
    o = sample(*dtypes)
    text, names = "R[e] = x[e] * sin(t[g[e]])", {"x": o.x, "t": o.t, "g": o.g}
    check_path(text, names, o.x * np.sin(o.t)[o.g], LOOKED_UP, rtol=1e-6)


@pytest.mark.parametrize("dtypes", NUMBERS, ids="-".join)
def test_a_table_keeps_the_indices_that_are_not_gathered(dtypes):
    o, M = sample(*dtypes), centres(dtypes[0])
    text, names = "R[e,k] = sum(j, M[g[e],j] * U[j,k])", {"M": M, "U": o.U, "g": o.g}
    check_path(text, names, (M[:, :, None] * o.U).sum(1)[o.g], "[g[e],k]")


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("format", ["dense", "compressed"])
def test_an_empty_row_of_a_table_stays_absent(format, dtypes):
    o = sample(*dtypes)
    Q, rows = some_rows(o, dtypes)
    is_present = (rows != 0).any(1)[o.g]
    text = "R[e] = x[e] * sum(j, Q[g[e],j]**2)"
    for x in np.nan_to_num(o.x), np.where(is_present, o.x, np.inf):
        names = {"x": x, "Q": Q, "g": o.g, "R": format}
        expected = np.where(is_present, x, 0) * (rows**2).sum(1)[o.g]
        check_path(text, names, expected, LOOKED_UP)
        if format == "compressed":
            with override(overhead=10.0):
                assert planned(text, names)(**names).nnz == is_present.sum()


def test_a_table_is_not_shared_by_what_differs_with_the_index_or_in_length():
    o, M = sample(*FLOATS[0]), centres("d")
    text, names = "R[e] = sum(j, M[g[e],j] * D[e,j])", {"M": M, "g": o.g, "D": o.D}
    check_path(text, names, (M[o.g] * o.D).sum(1))
    text, names = "R[e] = sum(j, abs(M[g[e],j] - M[h[e],j]))", {"M": M, "g": o.g, "h": o.h}
    check_path(text, names, abs(M[o.g] - M[o.h]).sum(1))
    text = "R[e] = sum(j, abs(M[g[e],j] - P[g[e],j]))"
    plan = planned(text, {"M": M, "P": -M, "g": o.g})
    assert LOOKED_UP in plan.explain()
    longer = np.vstack([-M, M[:1]])
    with override(overhead=10.0):
        for one, other in (M, -M), (M, longer), (longer, M):
            assert_equal(plan(M=one, P=other, g=o.g), abs(2 * M).sum(1)[o.g], len(one))


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_a_row_that_no_label_picks_raises_no_error(dtype):
    o = sample(dtype, "int32")
    t = abs(o.t)
    t[5] = -1  # an integer to this power is an error, but no label is 5
    check_path("R[e] = x[e] + 2**t[g[e]]", {"x": o.x, "t": t, "g": o.g}, o.x + 2 ** t[o.g])


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("left", ["R[e]", "R"])
def test_distances_to_gathered_centres_cost_the_entries(left, dtypes):
    o, M = sample(*dtypes), centres(dtypes[0], n_nans=0)
    text = f"{left} = sum({'e, ' * (left == 'R')}j, (A[e,j] - M[g[e],j])**2)"
    for D in o.D, np.nan_to_num(o.D):
        names = {"A": csr(D, dtypes[1]), "M": M, "g": o.g}
        expected = ((D - M[o.g]) ** 2).sum(None if left == "R" else 1)
        check_path(text, names, expected, "for M.0 in")
    assert count_lanes(text, names) < N * N / 3


REUSED = {
    "R[i] = z[i] * sum(k, z[k] > 0)": lambda o, z: z * (z > 0).sum(),
    "R[i,j] = A[i,j] * (z[i] - z[j])": lambda o, z: np.where(o.S, o.D * (z[:, None] - z), 0),
    "R[i] = z[i] - z[149 - i]": lambda o, z: z - z[::-1],
    "R[e] = z[g[e]] * z[e]": lambda o, z: z[o.g] * z,
}


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("use", REUSED)
def test_a_definition_that_is_used_twice_is_computed_once(use, dtypes):
    o = sample(*dtypes)
    text = f"z[i] = sum(j, abs(A[i,j])) + x[i]; {use}"
    names = {"A": o.A, "x": o.x} | ({"g": o.g} if "g[" in use else {})
    explanation = check_path(text, names, REUSED[use](o, abs(o.D).sum(1) + o.x))
    assert explanation.count("absolute(A") == 1, explanation


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
def test_a_stored_definition_is_still_absent_in_its_empty_rows(dtypes):
    o = sample(*dtypes)
    text, z = "z[i] = sum(j, A[i,j]**2); R[i] = z[i] * sum(k, z[k])", (o.D**2).sum(1)
    check_path(text, {"A": o.A}, np.where(o.S.any(1), z * z.sum(), 0), "#1[i]")
