"""Each way in which a bound plan replays a step, against NumPy, in short blocks and on threads."""

from functools import cache
from types import SimpleNamespace

import forced_paths
import numpy as np
import pytest
import scipy.sparse as sp
from forced_paths import FLOATS, NUMBERS, OVERHEAD, assert_equal, csr, numbers

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override
from coiterate.planner.program import replay as program
from coiterate.planner.program.inspection import parts_under
from coiterate.planner.program.loops import Scatter
from coiterate.planner.program.passes import Pass

N = 403  # which leaves a part of a slice over
SPMV, TRANSPOSED = "y[i] = A[i,j] * x[j]", "y[j] = A[i,j] * x[i]"
IN_SLICES = "with short fibers in slices"
LISTED_STEP = -(2**31)
# A join needs room in its block for a lane of each side.
MODES = [mode | {"block": 2} if mode.get("block") == 1 else mode for mode in forced_paths.MODES]

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


@cache
def graph(dtype="float64", index_dtype="int32", seed=0):
    """Gives a matrix as the Tensor `A`, the array `D` and the pattern `S`.

    Most rows have up to 24 entries. Three are about as long as a slice allows, and some are empty:
    the first, the last and a run. Column 0 is empty too, and column 9 is nearly full.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 25, N)
    lengths[[0, *range(60, 75), N - 1]], lengths[[20, 21, 200]] = 0, [254, 255, 380]
    S = np.zeros((N, N), bool)
    S[:, 2:] = rng.permuted(np.arange(N - 2) < lengths[:, None], axis=1)
    S[:, [1, 9]] = S[:, [9, 1]]
    S[lengths > 3, 9] = True
    D = np.where(S, numbers(rng, S.shape, dtype, n_nans=0), 0)
    return SimpleNamespace(A=csr(D, index_dtype), D=D, S=S)


def draw(seed, shape=N, dtype="float64", n_nans=0):
    return numbers(np.random.default_rng(seed), shape, dtype, n_nans)


def renewed(matrix, seed):
    """Gives new values for a graph's entries: flat, and as a dense array."""
    flat, dense = draw(seed, matrix.A.nnz, matrix.D.dtype), np.zeros_like(matrix.D)
    dense[matrix.S] = flat
    return flat, dense


def parts_of(step):
    """Gives the parts of the passes that a bound plan has kept."""
    passes = [work for replay in step._binding.keeper.replays for work in replay.passes.steps]
    return [item for work in passes if isinstance(work, Pass) for item in parts_under(work.sink)]


def check_replay(text, fixed, calls, *signs, rtol=0, **keywords):
    """Binds a plan in every mode, and compares each call's result with the one that goes with it.

    A sign is the class of a part that the replay must have, or words of its explanation. Gives the
    last of the bound plans.
    """
    with override(overhead=OVERHEAD):
        plan = co.plan(text, **(calls[0][0] | fixed), **keywords)
    for mode in MODES:
        with override(**mode):
            step = plan.bind(**fixed)
            for given, expected in calls:
                assert_equal(step(**given), expected, mode, rtol)
            explanation, kinds = step.explain(), set(map(type, parts_of(step)))
        for sign in ("replays a recording", *signs):
            assert sign in (explanation if isinstance(sign, str) else kinds), (sign, explanation)
    return step


class TestSlices:
    @pytest.mark.parametrize("dtypes", FLOATS)
    def test_padding_adds_no_term_even_beside_nan_and_inf(self, dtypes):
        m, calls = graph(*dtypes), []
        for seed in range(2):
            x = draw(seed, N, dtypes[0])
            # Padding repeats a fiber's last lane, and the last columns end many fibers.
            x[[0, N - 1, N - 2, N - 3]] = np.roll([np.nan, np.inf, -np.inf, np.nan], seed)
            calls.append(({"x": x}, np.where(m.S, m.D * x, 0).sum(1)))
        assert 10 < np.isinf(calls[0][1]).sum() < N // 4
        check_replay(SPMV, {"A": m.A}, calls, IN_SLICES)

    def test_short_rows_are_padded_by_little(self):
        m = graph()
        with override(threads=1):
            step = co.plan(SPMV, A=m.A, x="dense").bind(A=m.A)
            step(x=draw(0))
            before = lanes_visited()
            step(x=draw(0))
        assert 0 < lanes_visited() - before - (N + m.A.nnz) < m.A.nnz // 2

    @pytest.mark.parametrize("dtypes", FLOATS)
    @pytest.mark.parametrize("fold", ["min", "max"])
    @pytest.mark.parametrize("body", ["A[i,j] + x[j]", "A[i,j] * x[j]", "abs(A[i,j] - x[j])"])
    def test_extremes(self, body, fold, dtypes):
        m, calls, identity = graph(*dtypes), [], np.inf if fold == "min" else -np.inf
        for seed in range(2):
            x = draw(seed, N, dtypes[0], n_nans=3)
            terms = m.D + x if "+" in body else m.D * x if "*" in body else abs(m.D - x)
            calls.append(({"x": x}, getattr(np, fold)(terms, 1, where=m.S, initial=identity)))
        text = f"y[i] = {fold}(j, where(stored(A[i,j]), {body}, {identity}))"
        check_replay(text, {"A": m.A}, calls, IN_SLICES, y="dense")

    @pytest.mark.parametrize("dtypes", FLOATS)
    def test_shortest_paths_pair_their_factors_in_the_kernel(self, dtypes):
        m = graph(*dtypes)
        vectors = [draw(seed, N, dtypes[0], n_nans=3) for seed in range(2)]
        calls = [({"x": x}, np.where(m.S, m.D + x, np.inf).min(1)) for x in vectors]
        fixed = {"A": co.astensor(m.A, fill_value=np.inf)}
        step = check_replay("y[i] = min(j, A[i,j] + x[j])", fixed, calls, IN_SLICES, y="dense")
        assert any(getattr(item, "gather_dot", None) for item in parts_of(step))

    def test_a_term_may_read_its_own_row(self):
        m, vectors = graph(), [draw(seed, n_nans=2) for seed in range(2)]
        calls = [({"x": x}, np.where(m.S, m.D * abs(x - x[:, None]), 0).sum(1)) for x in vectors]
        text = "y[i] = sum(j, A[i,j] * abs(x[j] - x[i]))"
        check_replay(text, {"A": m.A}, calls, IN_SLICES, program.SliceExpand)

    def test_two_folds_with_different_lengths(self):
        m, other = graph(), graph(seed=1)
        calls = [({"x": x}, (m.D @ x) * (other.D @ x)) for x in (draw(0), draw(1))]
        text = "y[i] = sum(j, A[i,j] * x[j]) * sum(k, B[i,k] * x[k])"
        check_replay(text, {"A": m.A, "B": other.A}, calls, IN_SLICES)

    def test_a_fold_whose_row_is_walked_again_is_left_as_it_is(self):
        m, x = graph(), draw(0)
        text = "C[i,j] = A[i,j] * x[j] * sum(k, A[i,k] * x[k])"
        step = co.plan(text, A=m.A, x=x).bind(A=m.A)
        assert_equal(step(x=x), m.D * x * (m.D @ x)[:, None], None)
        assert "every step runs as planned" in step.explain()

    def test_a_total(self):
        m = graph()
        calls = [({"x": x}, x @ m.D @ x) for x in (draw(0), draw(1))]
        check_replay("s = sum(i, x[i] * sum(j, A[i,j] * x[j]))", {"A": m.A}, calls, IN_SLICES)

    def test_float32_is_summed_in_double_precision(self):
        D = np.tile(np.float32([2**24, *[1] * 100, -(2**24)]), (64, 1))
        calls = 2 * [({"x": np.ones(102, np.float32)}, np.full(64, 100, np.float32))]
        check_replay(SPMV, {"A": csr(D, "int32")}, calls, IN_SLICES)

    def test_a_jacobi_sweep_searches_for_its_diagonal_once(self):
        D = graph().D.copy()
        np.fill_diagonal(D, 4)
        b, rest = draw(2), D - 4 * np.eye(N)
        calls = [({"x": x}, (b - rest @ x) / 4) for x in (draw(0), draw(1))]
        text = "y[i] = (b[i] - sum(j, where(j != i, A[i,j] * x[j], 0))) / A[i,i]"
        fixed = {"A": csr(D, "int32"), "b": b}
        step = check_replay(text, fixed, calls, IN_SLICES, y="dense")
        assert not any(hasattr(item, "fibers") for item in parts_of(step))


class TestPositions:
    @staticmethod
    def bases_of(step):
        """Gives the base of each step of packed positions."""
        (replay,) = step._binding.keeper.replays
        slots = [p.bases for p in parts_of(step) if isinstance(p, program.RecordedIntegers)]
        return np.concatenate([replay.kept.tensors[n][0] for n in slots if n is not None])

    @pytest.mark.parametrize(
        ("text", "dtype"), [(SPMV, "float32"), ("y[i] = A[i,j] * abs(x[j])", "float64")]
    )
    def test_runs_gaps_and_listed_steps(self, text, dtype):
        # Diagonals give runs, a jittered one gives gaps, and a few entries lie past 16 bits.
        n, calls = 67_000, []
        columns = np.arange(n)[:, None] + [0, 1, 9]
        columns[:, 2] += np.random.default_rng(0).integers(0, 30, n)
        columns[:400:17, 2] += 2**16
        values, starts = draw(0, (n, 3), dtype), np.arange(0, 3 * n + 1, 3)
        matrix = sp.csr_array((values.ravel(), columns.ravel(), starts), (n, n + 40))
        for x in (draw(1, n + 40, dtype), draw(2, n + 40, dtype)):
            calls.append(({"x": x}, (values * (abs(x) if "abs" in text else x)[columns]).sum(1)))
        bases = self.bases_of(check_replay(text, {"A": matrix}, calls, IN_SLICES))
        assert (bases >= 0).any() and (bases == LISTED_STEP).any()
        assert ((bases < 0) & (bases != LISTED_STEP)).any()

    def test_positions_too_far_apart_to_pack(self):
        m = graph()
        calls = [({"x": x}, m.D @ x) for x in draw(0, (N, 1000)).T[:2]]
        step = check_replay(SPMV, {"A": m.A}, calls, IN_SLICES)
        assert any(
            isinstance(p, program.RecordedLoad) and not p.position.bases for p in parts_of(step)
        )

    @pytest.mark.parametrize("stride", [-1, -3, 2, 0])
    def test_strides_of_a_free_array(self, stride):
        m, calls = graph(), []
        for seed in range(2):
            x = draw(seed, N * abs(stride))[::stride] if stride else np.broadcast_to(seed + 2.0, N)
            calls.append(({"x": x}, m.D @ x))
        check_replay(SPMV, {"A": m.A}, calls, IN_SLICES)

    @pytest.mark.parametrize("dtype", ["float32", "complex128"])
    def test_negative_strides_where_there_are_no_slices(self, dtype):
        a, b = graph(dtype), graph(dtype, seed=1)
        vectors = [draw(seed, (N, 2), dtype)[::-1, ::-1] for seed in range(2)]
        calls = [({"X": X}, (a.D * b.D) @ X) for X in vectors]
        check_replay("Y[i,k] = A[i,j] * B[i,j] * X[j,k]", {"A": a.A, "B": b.A}, calls)
        calls = [({"x": X[:, 0]}, X[:, 0] @ a.D) for X in vectors]
        check_replay(TRANSPOSED, {"A": a.A}, calls)

    def test_each_stride_has_its_own_replay(self):
        m, x = graph(), draw(0, 2 * N)
        calls = [({"x": v}, v @ m.D) for v in 2 * [x[:N], x[::2], x[::-2]]]
        assert check_replay(TRANSPOSED, {"A": m.A}, calls).explain().count("for y") == 3


class TestJoins:
    @pytest.mark.parametrize("dtypes", NUMBERS)
    def test_a_union_spreads_each_side_by_flags(self, dtypes):
        a, b, calls = graph(*dtypes), graph(*dtypes, seed=1), []
        for seed in range(2):
            (first, A), (second, B) = renewed(a, seed), renewed(b, seed + 2)
            calls.append(({"A": first, "B": second, "t": seed + 2}, A - (seed + 2) * B))
        text = "C[i,j] = A[i,j] - t * B[i,j]"
        step = check_replay(text, {"A": a.A, "B": b.A}, calls, program.SpreadBack)
        assert step(t=1).nnz == (a.S | b.S).sum()

    def test_a_union_in_slices(self):
        a, b = graph(), graph(seed=1)
        calls = [({"x": x}, np.maximum(a.D * x, b.D).sum(1)) for x in (draw(0), draw(1))]
        text = "y[i] = sum(j, maximum(A[i,j] * x[j], B[i,j]))"
        check_replay(text, {"A": a.A, "B": b.A}, calls, IN_SLICES, program.SpreadBack)

    def test_an_intersection_visits_only_what_it_found(self):
        a, b = graph(), graph(seed=1)
        calls = [({"A": flat}, A * b.D) for flat, A in (renewed(a, 0), renewed(a, 1))]
        step = check_replay("C[i,j] = A[i,j] * B[i,j]", {"A": a.A, "B": b.A}, calls)
        with override(**MODES[-1]):
            before = lanes_visited()
            step(**calls[0][0])
        assert lanes_visited() - before == (a.S & b.S).sum()

    def test_a_symmetric_part(self):
        m = graph()
        calls = [({"A": flat}, (A + A.T) / 2) for flat, A in (renewed(m, 0), renewed(m, 1))]
        check_replay("S[i,j] = (A[i,j] + A[j,i]) / 2", {"A": m.A}, calls)

    def test_a_submatrix(self):
        m, free = graph(), np.random.default_rng(0).permutation(N)[:350]
        calls = [({"A": flat}, A[free][:, free]) for flat, A in (renewed(m, 0), renewed(m, 1))]
        check_replay("R[a,b] = A[f[a], f[b]]", {"A": m.A, "f": free}, calls)

    def test_windows(self):
        m, calls = graph(), []
        for seed in range(2):
            (flat, A), K = renewed(m, seed), draw(seed, (2, 3))
            shifted = [K[p, q] * A[p : N - 1 + p, q : N - 2 + q] for p, q in np.ndindex(2, 3)]
            calls.append(({"A": flat, "K": K}, sum(shifted)))
        check_replay("O[i,j] = A[i+p,j+q] * K[p,q]", {"A": m.A}, calls, O="csr")


@cache
def band(dtype="float64"):
    """Gives a matrix whose square has few terms for each entry, as `graph` gives its own."""
    offsets = np.subtract.outer(np.arange(N), np.arange(N))
    S = np.isin(offsets, [-20, -1, 0, 1, 20]) & (np.random.default_rng(0).random((N, N)) < 0.9)
    D = np.where(S, draw(0, (N, N), dtype), 0)
    return SimpleNamespace(A=csr(D, "int32"), D=D, S=S)


class TestWorkspaces:
    @pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
    def test_a_product(self, dtype):
        m, calls = band(dtype), []
        for seed in range(2):
            (first, A), (second, B) = renewed(m, seed), renewed(m, seed + 2)
            calls.append(({"A": first, "B": second}, A @ B))
        signs = [] if dtype == "complex128" else [IN_SLICES]
        step = check_replay("C[i,k] = A[i,j] * B[j,k]", {"A": m.A, "B": m.A}, calls, *signs)
        assert not any(hasattr(item, "workspace") for item in parts_of(step))

    def test_a_product_of_many_terms_is_left_as_it_is(self):
        D = np.triu(np.tril(draw(0, (N, N)), 30), -30)
        matrix = csr(D, "int32")
        step = co.plan("C[i,k] = A[i,j] * A[j,k]", A=matrix).bind(A=matrix)
        assert_equal(step(A=2 * matrix.values), 4 * D @ D, None)
        assert "it has too many lanes" in step.explain()

    def test_a_galerkin_product(self):
        m, P = band(), np.eye(N // 2 + 1)[np.arange(N) // 2] * draw(0, (N, 1))
        calls = [({"A": flat}, P.T @ A @ P) for flat, A in (renewed(m, 0), renewed(m, 1))]
        check_replay("C[a,b] = P[i,a] * A[i,j] * P[j,b]", {"A": m.A, "P": csr(P, "int32")}, calls)

    def test_a_workspace_of_two_indices(self):
        rng = np.random.default_rng(0)
        S = rng.random((30, 12, 14, 16)) < 0.03
        D = np.where(S, draw(0, S.shape), 0)
        calls = [({"x": x}, np.einsum("ijkl,j->ikl", D, x)) for x in (draw(1, 12), draw(2, 12))]
        text, fixed = "C[i,k,l] = T[i,j,k,l] * x[j]", {"T": co.astensor(D, "csf")}
        step = check_replay(text, fixed, calls, C="csf")
        assert "workspace" in step.explain()

    def test_a_probe(self):
        m, mask = band(), graph()
        calls = [({"A": flat}, mask.D * (A @ A)) for flat, A in (renewed(m, 0), renewed(m, 1))]
        text = "C[i,k] = M[i,k] * sum(j, A[i,j] * A[j,k])"
        check_replay(text, {"A": m.A, "M": mask.A}, calls)

    def test_assembly(self):
        corners = np.arange(19 * 20).reshape(19, 20)[:-1, :-1].ravel()
        elements, calls = corners[:, None] + [0, 1, 20, 21], []
        for seed in range(2):
            local, K = draw(seed, (len(elements), 4, 4)), np.zeros((380, 380))
            np.add.at(K, (elements[:, :, None], elements[:, None, :]), local)
            calls.append(({"Ke": local}, K))
        check_replay("K[el[e,a], el[e,b]] = Ke[e,a,b]", {"el": elements}, calls, Scatter)


class TestScatters:
    @pytest.mark.parametrize("dtypes", NUMBERS)
    def test_a_transposed_product_gathers(self, dtypes):
        m, vectors = graph(*dtypes), [draw(seed, N, dtypes[0], n_nans=1) for seed in range(2)]
        calls = [({"x": x}, np.where(m.S, m.D * x[:, None], 0).sum(0)) for x in vectors]
        step = check_replay(TRANSPOSED, {"A": m.A}, calls)
        assert (IN_SLICES in step.explain()) == (m.D.dtype.kind == "f")

    def test_new_values_are_read_in_their_own_order(self):
        m, (flat, A) = graph(), renewed(graph(), 0)
        for text, x in [
            (SPMV, draw(0)),
            (TRANSPOSED, draw(0)),
            ("y[j,k] = A[i,j] * x[i,k]", draw(0, (N, 8))),
        ]:
            step = co.plan(text, A=m.A, x=x).bind(A=m.A)
            assert_equal(step(A=flat, x=x), (A if text == SPMV else A.T) @ x, None)
            assert "every step runs as planned" in step.explain()

    @pytest.mark.parametrize(("width", "has_new_values"), [(7, False), (40, False), (40, True)])
    def test_a_transposed_product_of_rows_gathers(self, width, has_new_values):
        m, calls = graph(), []
        for seed in range(2):
            X, (flat, A) = draw(seed, (N, width)), renewed(m, seed)
            calls.append(
                ({"X": X, "A": flat}, A.T @ X) if has_new_values else ({"X": X}, m.D.T @ X)
            )
        check_replay("Y[j,k] = A[i,j] * X[i,k]", {"A": m.A}, calls)

    def test_a_costly_factor_is_stored_by_an_earlier_pass(self):
        m = graph()
        calls = [({"x": x}, (m.D @ x) @ m.D) for x in (draw(0), draw(1))]
        text = "y[k] = sum(i, A[i,k] * sum(j, A[i,j] * x[j]))"
        step = check_replay(text, {"A": m.A}, calls, IN_SLICES)
        assert any(getattr(item, "label", "") == "replayed values" for item in parts_of(step))

    @pytest.mark.parametrize("text", [SPMV, TRANSPOSED])
    def test_an_update_keeps_what_the_array_holds(self, text):
        m = graph()
        for mode in MODES:
            y, expected = draw(0), draw(0)
            with override(**mode):
                step = co.plan(text.replace("=", "+="), A=m.A, x=y, y=y.copy()).bind(A=m.A)
                for x in (draw(1), draw(2)):
                    expected += m.D @ x if text == SPMV else x @ m.D
                    assert step(x=x, y=y) is y
                    assert_equal(y, expected, mode)
            assert IN_SLICES in step.explain()


class TestConversions:
    @pytest.mark.parametrize("format", ["csr", "dcsr", "coo"])
    def test_without_duplicates(self, format):
        m = graph()
        calls = [({"A": flat}, A.T) for flat, A in (renewed(m, 0), renewed(m, 1))]
        check_replay("C[i,j] = A[j,i]", {"A": m.A}, calls, C=format)

    @pytest.mark.parametrize("dtype", ["float64", "int32", "bool"])
    def test_with_duplicates(self, dtype):
        coords, calls = tuple(np.random.default_rng(0).integers(0, 50, (2, 6000))), []
        for seed in range(2):
            values, A = (draw(seed, 6000) + 1).astype(dtype), np.zeros((50, 50), dtype)
            np.add.at(A, coords, values)
            calls.append(({"A": values}, np.maximum(A, A.T)))
        matrix = sp.coo_array((np.ones(6000, dtype), coords), (50, 50))
        check_replay("C[i,j] = maximum(A[i,j], A[j,i])", {"A": matrix}, calls, C="csr")

    def test_into_blocks_that_are_padded(self):
        m = graph()
        calls = [({"A": flat}, 2 * A) for flat, A in (renewed(m, 0), renewed(m, 1))]
        check_replay("C[i,j] = 2 * A[i,j]", {"A": m.A}, calls, C=co.Format("bsr(13,13)"))


@pytest.mark.parametrize("text", [SPMV, TRANSPOSED, "C[i,k] = A[i,j] * x[j] * A[j,k]"])
def test_any_number_of_threads_gives_the_same_bits(text):
    rng, found = np.random.default_rng(0), set()
    m = band() if "C" in text else graph()
    matrix, x = csr(m.D * rng.normal(size=(N, N)), "int32"), rng.normal(size=N)
    step = co.plan(text, A=matrix, x=x).bind(A=matrix)
    for threads in 2 * [1, 2, 3]:
        with override(threads=threads, block=40):
            result = step(x=x)
        found.add(getattr(result, "values", result).tobytes())
    kept = step._binding.keeper.steps.values()
    assert len(found) == 1 and IN_SLICES in step.explain()
    assert all(runner.divider.count(steps.sizes) > 3 for steps in kept for runner in steps.runners)
