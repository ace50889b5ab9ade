"""Short dense indices are unrolled or joined, and rows are multiplied and read by the item."""

import numpy as np
import pytest
from forced_paths import (
    FLOATS,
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

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.program.loops import ALL_FUSIONS, Fusion

FOLDS = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max}
IDENTITIES = {"min": np.inf, "max": -np.inf}


def draw(dtype, *shape):
    return numbers(np.random.default_rng(shape), shape, dtype)


def differences(V):
    return V[:, None] - V


def over_entries(o, terms, absent=0):
    """Gives terms by `i`, `j` and one more index, with `absent` where the graph has no entry."""
    return np.where(o.S[:, :, None], terms, absent)


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize(("fold", "width"), [("sum", 2), ("sum", 5), ("prod", 3), ("min", 4)])
def test_a_short_fold_is_written_out(fold, width, dtypes):
    o, V = sample(*dtypes), draw(dtypes[0], N, width)
    text, names = f"R[i,j] = A[i,j] * {fold}(d, V[i,d] - V[j,d])", {"A": o.A, "V": V}
    expected = np.where(o.S, o.D * FOLDS[fold](differences(V), axis=2), 0)
    check_path(text, names, expected, f"V[j,{width - 1}]", order="ijd")
    assert count_lanes(text, names, "ijd") == N + o.A.nnz


def test_a_plan_is_unrolled_again_for_another_extent():
    o, text = sample("float64", "int32"), "R[i,j] = A[i,j] * max(d, d * (V[i,d] - V[j,d]))"
    plan = planned(text, {"A": o.A, "V": o.V})
    assert "V[j,2]" in plan.explain()
    for width in 3, 4, 5, 2, 1, 3:
        V = draw("float64", N, width)
        expected = np.where(o.S, o.D * (np.arange(width) * differences(V)).max(2), 0)
        with override(overhead=10.0):
            assert_equal(plan(A=o.A, V=V), expected, width)


def test_an_unrolled_sum_of_negative_zeros_is_numpys():
    V = np.full((N, 3), -0.0)
    plan = planned("R[i] = sum(d, -abs(V[i,d]))", {"V": V}, "id")
    assert "V[i,2]" in plan.explain()
    with override(overhead=10.0):
        np.testing.assert_array_equal(np.signbit(plan(V=V)), np.signbit(V.sum(1)))


@pytest.mark.parametrize("dtypes", [*FLOATS, ("complex128", "int32")], ids="-".join)
@pytest.mark.parametrize(
    ("own", "other", "order", "sign"),
    [
        ("i", "j", None, "store the rows row("),
        ("i", "j", "ijd", "row panel of A[i,j] * row("),
        ("j", "i", "ijd", "scatter the rows A[i,j] * row("),
    ],
)
def test_short_rows_are_stored_summed_and_scattered(own, other, order, sign, dtypes):
    o, text = sample(*dtypes), f"R[{own},d] = sum({other}, A[i,j] * (V[i,d] - V[j,d]))"
    expected = over_entries(o, o.D[:, :, None] * differences(o.V)).sum("ij".index(other))
    check_path(text, {"A": o.A, "V": o.V}, expected, sign, order=order)


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("format", ["dense", "csr"])
@pytest.mark.parametrize("fold", IDENTITIES)
def test_short_rows_that_are_absent_leave_an_extreme_alone(fold, format, dtypes):
    o, identity = sample(*dtypes), IDENTITIES[fold]
    V = abs(o.V) * (1 if identity > 0 else -1)  # so that a stray 0 would win
    text = f"R[i,d] = {fold}(j, where(A[i,j] > 0, V[j,d] * A[i,j], {identity}))"
    terms = np.where(o.D[:, :, None] > 0, V * o.D[:, :, None], identity)
    names = {"A": o.A, "V": V, "R": format}
    check_path(text, names, FOLDS[fold](terms, axis=1), "row(", order="ijd")


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_short_rows_are_written_into_a_strided_array(dtypes):
    o = sample(*dtypes)
    text = "R[i,d] = sum(j, A[i,j] * (V[i,d] - V[j,d]))"
    expected = over_entries(o, o.D[:, :, None] * differences(o.V)).sum(1)
    whole = np.full((N, 5), 77, expected.dtype)
    names = {"A": o.A, "V": o.V, "R": whole[:, 1:4]}
    check_path(text, names, expected, "row(", order="ijd")
    assert (whole[:, ::4] == 77).all()


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("width", [7, 12, 70])
def test_more_than_two_stored_rows_are_multiplied_in_pairs(width, dtypes):
    o = sample(*dtypes)
    U, W, P = draw(dtypes[0], N, width), draw(dtypes[0], N + 1, width), draw(dtypes[0], 200, width)
    rng = np.random.default_rng(1)
    a, b = rng.integers(0, N, (2, N)).astype(dtypes[1])
    names = {"U": U, "W": W, "P": P, "a": a, "b": b}
    text = "R[e] = sum(k, U[e,k] * W[a[e],k]**2 * P[b[e],k])"
    check_path(text, names, (U * W[a] ** 2 * P[b]).sum(1), "dense dot(((")
    # The rows of a DCSR operand are absent from some lanes.
    rows = np.where(o.S[:, 9:10], U, 0)
    names["U"] = csr(rows, dtypes[1]).asformat("compressed,dense")
    text = "R[e] = sum(k, U[a[e],k] * W[e+1,k] * P[b[e],k])"
    expected = np.where(o.S[a, 9], (rows[a] * W[1:] * P[b]).sum(1), 0)
    check_path(text, {**names, "R": "dense"}, expected, "dense dot((")


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("outer", ["min", "max", "sum"])
@pytest.mark.parametrize("inner", IDENTITIES)
@pytest.mark.parametrize("shift", ["", " + U[i,k]"])
def test_the_items_of_an_absent_panel_count_as_its_fill(shift, inner, outer, dtypes):
    o, identity = sample(*dtypes), IDENTITIES[inner]
    W = abs(o.W) * (1 if identity > 0 else -1)  # so that a stray 0 would win
    panel = f"{inner}(j, where(stored(A[i,j]), W[j,k], {identity}))"
    rows = FOLDS[inner](over_entries(o, W, identity), axis=1)
    names = {"A": o.A, "W": W, "R": "dense"}
    if shift:
        names["U"] = np.nan_to_num(o.U)
        rows = rows + names["U"]
    text, expected = f"R[i] = {outer}(k, {panel}{shift})", FOLDS[outer](rows, axis=1)
    signs = ["row panel"] if shift or inner != outer else []  # or else the two folds become one
    check_path(text, names, expected, *signs, order="ijk")


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("fold", IDENTITIES)
@pytest.mark.parametrize("f", [np.minimum, np.maximum, np.arctan2, np.less])
def test_a_function_of_an_absent_panel_takes_its_fill(f, fold, dtypes):
    o, identity = sample(*dtypes), IDENTITIES[fold]
    text = f"R[i,k] = {f.__name__}({fold}(j, where(stored(A[i,j]), W[j,k], {identity})), U[i,k])"
    expected = f(FOLDS[fold](over_entries(o, o.W, identity), axis=1), o.U)
    names = {"A": o.A, "W": o.W, "U": o.U, "R": "dense"}
    check_path(text, names, expected, "row panel", order="ijk", rtol=1e-6)


@pytest.mark.parametrize("dtypes", NUMBERS, ids="-".join)
def test_adjacent_indices_of_a_result_are_joined(dtypes):
    B, u, x = draw(dtypes[0], N, 6, 2, 3), draw(dtypes[0], N, 6), draw(dtypes[0], N)
    text, expected = "R[e,q,d] = B[e,1,q,d] * x[e]", B[:, 1] * x[:, None, None]
    check_path(text, {"B": B, "x": x}, expected, "for q*d in")
    text, names = "R[e,q,d] = sum(a, u[e,a] * B[e,a,q,d])", {"B": B, "u": u}
    check_path(text, names, (u[:, :, None, None] * B).sum(1))
    assert count_lanes(text, names) == N + u.size  # with one row of six for each


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("fold", ["sum", "max"])
def test_adjacent_indices_of_a_fold_are_joined(fold, dtypes):
    G, H = draw(dtypes[0], N, 6, 7), draw(dtypes[0], 6, 7)
    text, names = f"R[e] = {fold}(q, d, G[e,q,d] * H[q,d])", {"G": G, "H": H}
    with override(fused=ALL_FUSIONS - {Fusion.DENSE_DOT, Fusion.SCATTERED_ROWS}):
        check_path(text, names, FOLDS[fold](G * H, axis=(1, 2)), "for q*d in")
    check_path(text, names, FOLDS[fold](G * H, axis=(1, 2)))


@pytest.mark.parametrize("text", ["R[e,q,d] = G[e,q,d] * 2", "R[e] = sum(q, d, G[e,q,d]**2)"])
def test_a_plan_with_joined_indices_is_not_reused_where_rows_have_gaps(text):
    whole = draw("float64", N, 8, 8)
    G = whole[:, :4, :4].copy()
    plan = planned(text, {"G": G})
    views = [G, whole[:, :4, :4], whole[:, ::2, ::2], whole[:, :4, ::2], G[:, ::-1, ::-1]]
    views += [G[:, ::-1], G.transpose(0, 2, 1), np.broadcast_to(G[:, :1], G.shape), G]
    with override(overhead=10.0, block=7):
        for n, view in enumerate(views):
            assert_equal(plan(G=view), (view**2).sum((1, 2)) if "sum" in text else view * 2, n)
        for index, part in ("d", G[:, :, :3]), ("q", G[:, :3]):
            expected = (part**2).sum((1, 2)) if "sum" in text else part * 2
            assert_equal(plan(G=G, **{index: 3}), expected, index)


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
def test_joined_indices_are_written_into_any_array(dtypes):
    G = draw(dtypes[0], N, 2, 3)
    whole = np.full((N, 2, 4), 77, G.dtype)
    for out in np.empty_like(G), np.empty_like(G, order="F"), whole[:, :, :3]:
        check_path("R[e,q,d] = G[e,q,d] * 2", {"G": G, "R": out}, G * 2)
        np.testing.assert_array_equal(out, G * 2)
    assert (whole[:, :, 3] == 77).all()


def test_an_unrolled_item_is_not_skipped_by_the_mask_of_an_equal_part():
    given = sample("float64", "int32")
    D, V, m = np.nan_to_num(given.D), np.nan_to_num(given.V), given.m
    names = {"A": csr(D, "int32"), "V": V, "m": m}
    text = "Y[i,d] = sum(j, A[i,j] * V[j,d]) + where(m[i], sum(j, A[i,j] * V[j,0]), 0)"
    check_path(text, names, D @ V + np.where(m, D @ V[:, 0], 0)[:, None])

    sines = np.sin(V[:, None] + V)
    terms = sines + np.where(m, sines.sum(2), 0)[:, :, None]
    text = """Y[i,d] = sum(j, A[i,j] * (
        sin(V[i,d] + V[j,d]) + where(m[j], sum(e, sin(V[i,e] + V[j,e])), 0)
    ))"""
    check_path(text, names, np.einsum("ij,ijd->id", D, terms), "V[j,2]", rtol=1e-9)


@pytest.mark.parametrize("function", [np.gcd, np.hypot, np.logaddexp, np.add, np.maximum])
def test_a_fold_of_one_term_starts_from_its_identity(function):
    V = np.full((5000, 1), -3, int if function is np.gcd else float)
    found = co.compute(f"y[i] = reduce({function.__name__}, d, V[i,d])", V=V)
    assert_equal(found, function.reduce(V, axis=1), function)


def test_joined_indices_leave_a_definition_equal_to_itself():
    B = np.random.default_rng(0).random((3000, 32, 8, 8))
    text = "t[e,q,d] = sum(a, B[e,a,q,d]); Y[e,q,d] = t[e,q,d] == max(k, t[k,q,d])"
    assert co.compute(text, B=B).sum() == 8 * 8
