"""Rewrites make the lanes follow the entries, and cost neither accuracy nor exactness."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import xlogy

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override
from coiterate.engine.keywords import unsized_recipe
from coiterate.planner.schedule import search

N = 600
rng = np.random.default_rng(0)
SPARSE = np.where(rng.random((N, N)) < 4 / N, rng.random((N, N)) + 0.5, 0)
HUB = SPARSE.copy()
HUB[0] = HUB[:, 0] = 1  # node 0 touches every other
COUNTS = (2 * HUB).astype(np.int32)
LENGTHS = np.where(HUB > 0, HUB, np.inf)
x, m = rng.random(N) + 0.5, rng.standard_normal(N)
V = rng.standard_normal((N, 3))
OPERANDS = {
    "A": co.astensor(SPARSE, "csr"),
    "H": co.astensor(HUB, "csr"),
    "K": co.astensor(COUNTS, "csr"),
    "W": co.astensor(LENGTHS, "csr", fill_value=np.inf),
    "F": co.astensor(SPARSE, "csr") + 1,
    "x": x,
    "m": m,
    "V": V,
}
LINEAR = 12 * np.count_nonzero(HUB)  # lanes; a square has eight times as many
PATHS = HUB @ HUB


def counted(expression, **operands):
    """Gives the result, and how many lanes all the loops had."""
    operands = {
        name: held for name, held in OPERANDS.items() if f"{name}[" in expression
    } | operands
    before = lanes_visited()
    with co.config(threads=1):
        result = co.compute(expression, **operands)
    return result.toarray() if isinstance(result, co.Tensor) else result, lanes_visited() - before


CHEAP = {
    "y[i] = (A[i,j] - m[j]) * x[j]": (SPARSE - m) @ x,
    "y[j] = sum(i, (A[i,j] - m[j]) * x[i])": x @ (SPARSE - m),
    "y[i] = sum(j, (A[i,j] - m[i] - x[j]) * x[j])": (SPARSE - m[:, None] - x) @ x,
    "y[i] = (A[i,j] - x[i] * x[j] / 7) * m[j]": (SPARSE - np.outer(x, x) / 7) @ m,
    "Y[i,c] = (A[i,j] - m[j]) / x[j] * V[j,c]": (SPARSE - m) / x @ V,
    "t = m[i] * (A[i,j] - x[i] * x[j]) * m[j]": m @ (SPARSE - np.outer(x, x)) @ m,
    "y[i] = F[i,j] * x[j]": (SPARSE + 1) @ x,
    "y[i] = sum(j, exp(A[i,j]) * m[j])": np.exp(SPARSE) @ m,
    "y[i] = sum(j, A[i,j] > m[j])": (m < SPARSE).sum(1),
    "y[i] = sum(j, abs(A[i,j] - m[j]))": abs(SPARSE - m).sum(1),
    "D[i,c] = sum(j, (A[i,j] - V[j,c])**2)": ((SPARSE[..., None] - V) ** 2).sum(1),
    "t = sum(i, j, (A[i,j] - x[i] * m[j])**2)": ((SPARSE - np.outer(x, m)) ** 2).sum(),
    "y[i] = 2 * sum(j, k, (A[i,j] - m[j]) * H[j,k] * x[k])": 2 * (SPARSE - m) @ HUB @ x,
    "y[i] = min(j, where(stored(A[i,j]), m[j], m[i]))": np.where(SPARSE, m, m[:, None]).min(1),
    "y[i] = min(j, where(H[i,j] == max(k, H[i,k]), j, 9999))": HUB.argmax(1),
    "y[i] = K[i,j] * K[j,k] * x[k]": COUNTS @ (COUNTS @ x),
    "t = K[i,j] * K[j,k] * K[k,l]": COUNTS.sum(0) @ COUNTS @ COUNTS.sum(1),
    "y[i] = sum(k, sum(j, H[i,j] * H[j,k]) * x[k])": PATHS @ x,
    "y[i] = min(j, k, W[i,j] + W[j,k] + x[k])": (LENGTHS + (LENGTHS + x).min(1)).min(1),
    "t = sum(i, j, k, H[i,j] * H[j,k] * (i != k))": PATHS.sum() - PATHS.trace(),
    "t = sum(i, j, k, where(i != k, H[i,j] * H[j,k], 0))": PATHS.sum() - PATHS.trace(),
    "y[i] = sum(j, (i != j) * x[i] * m[j])": x * (m.sum() - m),
    "y[j] = sum(i, k, (A[i,j] - m[j]) * (A[i,k] - m[k]) * x[k])": (SPARSE - m) @ x @ (SPARSE - m),
    "y[j] = sum(i, (A[i,j] - m[j]) * sum(k, F[i,k] * x[k]))": (SPARSE + 1) @ x @ (SPARSE - m),
    "y[i] = F[i,j] * F[j,k] * x[k]": (SPARSE + 1) @ (SPARSE + 1) @ x,
    "y[i] = sum(k, (sum(j, H[i,j] * H[j,k]) + H[i,k]) * x[k])": (PATHS + HUB) @ x,
    "y[i] = mean(k, sum(j, H[i,j] * H[j,k]))": PATHS.mean(1),
    "y[i] = sum(j, k, H[i,j] * H[j,k] / (x[i] * x[k]))": PATHS @ (1 / x) / x,
    "y[i] = sum(j, where(m[j] > 0, x[i], A[i,j]) * x[j])": np.where(m > 0, x[:, None], SPARSE) @ x,
    "t = sum(i, j, k, where(stored(H[i,j]) & stored(H[j,k]), x[i] * x[k], 0))": (
        x @ (HUB > 0) @ (HUB > 0) @ x
    ),
    "y[i] = sum(j, (i // 4 == j // 4) * x[i] * m[j])": x * m.reshape(-1, 4).sum(1).repeat(4),
    "y[j] = sum(i, (A[i,j] - m[j]) * (x[i] - 1))": (x - 1) @ (SPARSE - m),
    "t = sum(i, j, abs(A[i,j] - x[i] * m[j])**2)": ((SPARSE - np.outer(x, m)) ** 2).sum(),
    "t = sum(i, j, (A[i,j] - m[i])**2 / (x[i] * x[j]))": (SPARSE.T - m) ** 2 @ (1 / x) @ (1 / x),
    "y[i] = any(j, (A[i,j] == 0) & (m[j] > 2.5))": (SPARSE[:, m > 2.5] == 0).any(1),
    "y[i] = all(j, (A[i,j] != 0) | (m[j] < max(k, m[k])))": SPARSE[:, m.argmax()] != 0,
    "t = sum(i, j, sum(k, V[i,k] * V[j,k])**2)": ((V @ V.T) ** 2).sum(),
    "y[i] = sum(j, (A[i,j] + sum(k, V[i,k] * V[j,k])) * m[j])": (SPARSE + V @ V.T) @ m,
    "t = sum(i, j, (A[i,j] - sum(k, V[i,k] * V[j,k]))**2)": ((SPARSE - V @ V.T) ** 2).sum(),
}


@pytest.mark.parametrize("expression", CHEAP)
def test_lanes_follow_the_entries(expression):
    result, n_lanes = counted(expression)
    np.testing.assert_allclose(result, CHEAP[expression], rtol=1e-9, atol=1e-10)
    assert n_lanes < LINEAR


def test_an_absent_zero_skips_a_logarithm():
    result, n_lanes = counted("t = sum(i, j, xlogy(A[i,j], x[i] + x[j]))", xlogy=xlogy)
    assert result == pytest.approx(xlogy(SPARSE, np.add.outer(x, x)).sum())
    assert n_lanes < LINEAR


def test_a_long_ring_is_contracted_in_a_good_order():
    sizes = [2, 30] * 10
    factors = {f"M{n}": rng.random((sizes[n - 1], sizes[n])) for n in rng.permutation(20)}
    terms = [f"{name}[i{(int(name[1:]) - 1) % 20},i{name[1:]}]" for name in factors]
    result, n_lanes = counted("t = " + " * ".join(terms), **factors)
    assert result == pytest.approx(
        np.linalg.multi_dot([factors[f"M{n}"] for n in range(20)]).trace()
    )
    assert n_lanes < 5000


def test_a_chain_of_masked_steps_visits_only_the_marked_rows():
    graph = sp.random_array((N, N), density=0.5, random_state=0, format="csr")
    marks = (np.arange(N) % 30 == np.arange(4)[:, None]) * 1.0
    vectors = {k: co.astensor(row, "compressed") for k, row in zip("abcd", marks, strict=True)}
    expression = "t = a[i] * G[i,j] * b[j] * G[j,k] * c[k] * G[k,l] * d[l]"
    result, n_lanes = counted(expression, G=graph, **vectors)
    a, b, c, d = marks
    assert result == pytest.approx(a @ (graph @ (b * (graph @ (c * (graph @ d))))))
    assert n_lanes < 4 * N  # each row that is visited has ten marked entries


GROUPS = np.arange(N) % 3
MEMBERS = np.eye(3)[GROUPS]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("C[g[i], g[k]] = H[i,j] * H[j,k]", MEMBERS.T @ PATHS @ MEMBERS),
        ("C[g[i], j] = (A[i,j] - m[j])**2", MEMBERS.T @ (SPARSE - m) ** 2),
    ],
)
def test_a_sum_by_label_is_rewritten_as_any_other_is(expression, expected):
    result, n_lanes = counted(expression, g=GROUPS, C="dense")
    np.testing.assert_allclose(result, expected)
    assert n_lanes < 2 * LINEAR


@pytest.mark.parametrize(
    ("condition", "mask"),
    [
        ("i != j", 1 - np.eye(N)),
        ("(i != j) & (m[j] > 0)", (1 - np.eye(N)) * (m > 0)),
        ("(A[i,j] == 0) & stored(H[i,j])", SPARSE == 0),
        ("(A[i,j] < 1) & (i >= j)", np.tril(SPARSE < 1)),
    ],
)
def test_a_chain_is_split_under_a_condition_that_holds_where_it_is_absent(condition, mask):
    with override(forces_rewrites=True):
        result, _ = counted(f"y[i] = sum(j, k, where({condition}, H[i,j] * H[j,k] * x[k], 0))")
    np.testing.assert_allclose(result, (HUB * mask) @ (HUB @ x))


@pytest.mark.parametrize(
    ("fold", "value", "inner", "outer"),
    [("max", "j", -5, -1), ("min", "j", 100, 50), ("max", "abs(Z[i,j])", -5, 0)],
)
def test_an_extreme_of_nested_choices_may_pass_the_outer_constant(fold, value, inner, outer):
    body = f"where(stored(X[i,j]), where(stored(Z[i,j]), {value}, {inner}), {outer})"
    full, empty = sp.csr_array(np.ones((2, 2))), sp.csr_array((2, 2))
    assert list(counted(f"y[i] = {fold}(j, {body})", X=full, Z=empty)[0]) == [inner, inner]


@pytest.mark.parametrize("width", [128, 1024])
def test_wide_matrix_rows_are_right_in_every_task(width):
    U, Y = np.random.default_rng(0).integers(4, size=(2, 1024, 16)).astype(float)
    seen = sp.random_array((200, width), density=0.1, random_state=0, format="csr")
    expression = "S[u,i] = where(stored(R[u,i]), -1, sum(k, U[u,k] * Y[i,k]))"
    result, _ = counted(expression, R=seen, U=U[:200], Y=Y[:width])
    np.testing.assert_array_equal(result, np.where(seen.toarray(), -1, U[:200] @ Y[:width].T))


def test_a_result_may_have_blocks_that_no_operand_has():
    blocks, wide = sp.bsr_array(np.eye(4), blocksize=(2, 2)), np.arange(60.0).reshape(15, 4)
    layout = "(i, j) -> (i floordiv 5 : dense, j floordiv 2 : compressed, "
    layout += "i mod 5 : dense, j mod 2 : dense)"
    with override(forces_rewrites=True):
        result, _ = counted("C[i,j] = X[i,k] * B[k,j]", X=wide, B=blocks, C=layout)
    np.testing.assert_array_equal(result, wide)


def test_the_outer_side_of_a_conjunction_skips_rows():
    marked = np.arange(N) % 100 == 1
    expression = "C[i,k] = where(b[i] & b[k], sum(j, H[i,j] * H[j,k]), 0)"
    result, n_lanes = counted(expression, b=marked, C="csr")
    np.testing.assert_allclose(result, PATHS * np.outer(marked, marked))
    assert n_lanes < LINEAR


@pytest.mark.parametrize("sizes", [(1, 1), (3, 3), (2, 5), (5, 2), (-2, 3), (3, -2), (2**62, 4)])
@pytest.mark.parametrize("layout", ["csr", "csc", "dense"])
def test_a_comparison_of_quotients_chooses_blocks(sizes, layout):
    (s, t), (i, j) = sizes, np.ogrid[:11, :13]
    expression = "C[i,j] = where((i - 4) // s == (9 - 2 * j) // t, i + j + 1, 0)"
    result, _ = counted(expression, s=s, t=t, i=11, j=13, C=layout)
    np.testing.assert_array_equal(result, np.where((i - 4) // s == (9 - 2 * j) // t, i + j + 1, 0))


def test_an_invariant_is_computed_once_a_column():
    text = co.plan("y[i] = A[i,j] * exp(x[j]) / m[j]", A=sp.csr_array(HUB + SPARSE.T > 0), x=x, m=m)
    first, last = text.explain().split("step 2")
    assert "exp(" in first.split("step 1")[1] and "exp(" not in last


@pytest.mark.parametrize("format", ["csr", "coo", "dcsr"])
def test_a_selected_fiber_may_be_the_longest(format):
    matrix = co.astensor(HUB, format)
    result, n_lanes = counted("C[i,j] = R[i,k] * M[j,k]", R=matrix[0:1], M=matrix)
    np.testing.assert_allclose(result, HUB[0:1] @ HUB.T)
    assert n_lanes < LINEAR
    result, n_lanes = counted("y[i] = M[i,j] * B[j,0]", M=matrix, B=sp.csc_array(HUB))
    np.testing.assert_allclose(result, HUB @ HUB[:, 0])
    assert n_lanes < LINEAR


def test_a_copy_does_not_visit_the_padding():
    padded = co.pad(co.astensor(SPARSE, "dcsr"), 10**6)
    result, n_lanes = counted("t = sum(i, j, abs(P[i,j] - P[j,i]))", P=padded)
    assert result == pytest.approx(abs(SPARSE - SPARSE.T).sum())
    assert n_lanes < LINEAR


@pytest.mark.parametrize("max_bytes", [8 * N * N - 1, 2**20])
def test_no_temporary_passes_max_bytes(max_bytes):
    graph = np.where(rng.random((N, N)) < 0.03, 1.0, 0)
    with co.config(max_bytes=max_bytes):
        result, _ = counted("t = G[i,j] * G[j,k] * G[k,l] * G[l,i]", G=sp.csr_array(graph))
    assert result == np.linalg.matrix_power(graph, 4).trace()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_the_distance_of_a_row_from_itself_stays_zero(dtype):
    points = (1e4 * SPARSE[:50]).astype(dtype)
    with override(forces_rewrites=True):
        distances, n_lanes = counted(
            "D[i,c] = sum(j, (X[i,j] - M[c,j])**2)", X=sp.csr_array(points), M=points[:4]
        )
    assert not distances.diagonal().any()
    np.testing.assert_allclose(distances, ((points[:, None] - points[:4]) ** 2).sum(2), rtol=1e-5)
    assert n_lanes < 50 * 4 * N / 4  # only the doubtful entries are redone


def test_distances_between_sparse_rows_cost_their_common_entries():
    expression = "D[i,c] = sum(j, (X[i,j] - M[c,j])**2)"
    points = sp.random_array((200, 10**5), density=1e-3, random_state=0, format="csr")
    distances, n_lanes = counted(expression, X=points, M=points[:100], D="dense")
    lengths, dots = points.power(2).sum(1), (points @ points[:100].T).toarray()
    np.testing.assert_allclose(distances, lengths[:, None] + lengths[:100] - 2 * dots, atol=1e-9)
    assert not distances.diagonal().any()
    assert n_lanes < 100 * points.nnz / 4


@pytest.mark.parametrize("left", ["y[i] = sum(j,", "t = sum(i, j,"])
def test_a_large_default_that_the_entries_cancel_loses_no_digits(left):
    data, means = SPARSE.copy(), m.copy()
    data[:, 5] = means[5] = 1e17
    with override(forces_rewrites=True):
        result, _ = counted(f"{left} (X[i,j] - m[j]) * x[j])", X=sp.csr_array(data), m=means)
    expected = (data - means) @ x
    np.testing.assert_allclose(result, expected if result.ndim else expected.sum(), rtol=1e-10)


def test_an_infinite_default_that_entries_hide_does_no_harm():
    data, defaults = SPARSE.copy(), m.copy()
    data[::2, 5], defaults[5] = 1, np.inf
    expression = "y[i] = sum(j, where(stored(X[i,j]), X[i,j], m[j]))"
    with override(forces_rewrites=True):
        result, _ = counted(expression, X=sp.csr_array(data), m=defaults)
    np.testing.assert_allclose(result, np.where(data, data, defaults).sum(1))


def test_nearly_equal_operands_are_subtracted_first():
    near = 1e16 * SPARSE + np.eye(N, k=1)
    with override(forces_rewrites=True):
        result, _ = counted(
            "y[i] = (X[i,j] - 1.0 * Y[i,j]) * x[j]",
            X=sp.csr_array(near),
            Y=sp.csr_array(1e16 * SPARSE),
        )
    np.testing.assert_allclose(result, (near - 1e16 * SPARSE) @ x)


@pytest.mark.parametrize("largest", [11, 12, 127])
def test_a_product_of_narrow_integers_still_wraps(largest):
    small = np.where(HUB[:60, :60] > 0, largest, 0).astype(np.int8)
    with override(forces_rewrites=True):
        result, _ = counted("y[i] = S[i,j] * S[j,k] * x[k]", S=sp.csr_array(small), x=x[:60])
    np.testing.assert_allclose(result, (small[:, :, None] * small * x[:60]).sum((1, 2)))


def test_opposite_infinities_still_meet_in_a_min_plus_chain():
    first, second = np.ones((3, 3)), np.ones((3, 3))
    first[0, 1], second[1, 2] = -np.inf, np.inf
    with override(forces_rewrites=True):
        result, _ = counted("y[i] = min(j, k, P[i,j] + Q[j,k])", P=first, Q=second)
    np.testing.assert_array_equal(result, [np.nan, 2, 2])


@pytest.mark.parametrize("operator", ["*", "/"])
@pytest.mark.parametrize("text", ["C[i,j] = {}", "C[i] = max(j, {})"])
def test_hoisting_keeps_the_written_order_outside_a_sum(operator, text):
    scale = np.full(N, 1e200 if operator == "*" else 1e-200)
    data = 1e-300 * SPARSE
    with override(forces_rewrites=True):
        body = f"X[i,j] {operator} a[j] {operator} b[j]"
        result, _ = counted(text.format(body), X=sp.csr_array(data), a=scale, b=scale)
    expected = data * scale * scale if operator == "*" else data / scale / scale
    np.testing.assert_array_equal(result, expected if result.ndim == 2 else expected.max(1))


@pytest.mark.parametrize("budget", [1, search.BUDGET])
def test_assembly_is_linear_however_much_planning_its_form_takes(budget, monkeypatch):
    monkeypatch.setattr(search, "BUDGET", budget)
    unsized_recipe.cache_clear()
    nodes = (np.arange(N)[:, None] + np.arange(2)) % N
    w, G, S, v = (rng.random(shape) for shape in [(N, 2), (N, 2, 3), (2, 2), (N, 3)])
    form = "sum(q, d, w[e,q] * G[e,a,d] * (G[e,b,d] + S[b,q] * v[e,d]))"
    result, n_lanes = counted(f"M[el[e,a], el[e,b]] = {form}", el=nodes, w=w, G=G, S=S, v=v)
    expected = np.zeros((N, N))
    local = np.einsum("eq,ead,ebd->eab", w, G, G) + np.einsum("eq,ead,bq,ed->eab", w, G, S, v)
    np.add.at(expected, (nodes[:, :, None], nodes[:, None, :]), local)
    np.testing.assert_allclose(result, expected)
    assert n_lanes < N * N / 2
