"""Each example against SciPy or dense NumPy."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import ndimage, special
from scipy.sparse import csgraph
from scipy.sparse.linalg import cg, spsolve

import coiterate as co

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def random_matrix(rng, shape, density):
    return rng.random(shape) * (rng.random(shape) < density)


def test_bfs(rng):
    graph = sp.csr_array(random_matrix(rng, (300, 300), 0.008))
    source = np.diff(graph.indptr).argmax()
    hops = csgraph.shortest_path(graph, unweighted=True, indices=source)
    assert np.isinf(hops).any() and (hops == 4).any()
    found = example("bfs").bfs(graph, source)
    np.testing.assert_array_equal(found, np.where(np.isinf(hops), -1, hops))


def test_bellman_ford(rng):
    graph, heights = sp.coo_array(random_matrix(rng, (200, 200), 0.015)), rng.random(200)
    graph.data += heights[graph.row] - heights[graph.col]  # negative edges, and no such cycle
    source, bellman_ford = graph.row[0], example("bellman_ford").bellman_ford
    expected = csgraph.bellman_ford(graph, indices=source)
    np.testing.assert_allclose(bellman_ford(graph.tocsr(), source), expected)
    with pytest.raises(ValueError, match="negative"):
        bellman_ford(sp.csr_array([[0, 1], [-2, 0]]), 0)


@pytest.mark.parametrize("k", [2, 3, 5])
def test_triangles_and_truss(rng, k):
    weights = random_matrix(rng, (60, 60), 0.14)
    weights[:7, :7] = 1
    graph, edges = sp.csr_array(weights + weights.T), (weights + weights.T > 0).astype(int)
    np.fill_diagonal(edges, 0)
    triangles = example("triangles")
    assert triangles.count_triangles(graph) == np.trace(edges @ edges @ edges) // 6
    for _ in range(edges.sum()):
        if (edges == (edges := edges * (edges @ edges >= k - 2))).all():
            break
    np.testing.assert_array_equal(triangles.k_truss(graph, k).toarray(), edges)


def test_graph_attention(rng):
    edges = rng.random((50, 50)) < 0.1
    edges[3] = False
    Q, K, V = 30 * rng.standard_normal((3, 50, 8))  # exp of such scores would overflow
    expected, linked = np.zeros_like(V), edges.any(axis=1)
    scores = np.where(edges, Q @ K.T / np.sqrt(8), -np.inf)
    expected[linked] = special.softmax(scores[linked], axis=1) @ V
    found = example("graph_attention").attention(sp.csr_array(edges), Q, K, V)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_tfidf(rng):
    counts = rng.poisson(0.2, (40, 70))
    counts[5], counts[:, 9] = 0, 0
    expected = counts * (np.log(41 / (1 + (counts > 0).sum(axis=0))) + 1)
    expected /= np.maximum(np.linalg.norm(expected, axis=1, keepdims=True), 1)
    module = example("tfidf")
    weights = module.tfidf(sp.csr_array(counts))
    assert weights.nnz == np.count_nonzero(counts)
    np.testing.assert_allclose(weights.toarray(), expected)
    assert module.nearest(weights, 0, 3) == list(np.argsort(-expected @ expected[0])[:3])


def test_cp_als(rng):
    dense = random_matrix(rng, (9, 8, 7), 0.3)
    A, B, C = start = [rng.random((size, 3)) for size in dense.shape]

    def solved(subscripts, U, V):
        return np.einsum(subscripts, dense, U, V) @ np.linalg.inv((U.T @ U) * (V.T @ V))

    for _ in range(4):
        A = solved("ijk,jr,kr->ir", B, C)
        B = solved("ijk,ir,kr->jr", A, C)
        C = solved("ijk,ir,jr->kr", A, B)
    module, X = example("cp_als"), co.astensor(dense, "coo")
    factors = module.cp_als(X, start, 4)
    np.testing.assert_allclose(np.vstack(factors), np.vstack([A, B, C]), atol=1e-9)
    error = np.linalg.norm(dense - np.einsum("ir,jr,kr", A, B, C)) / np.linalg.norm(dense)
    assert module.relative_error(X, factors) == pytest.approx(error)


def test_submanifold_convolution(rng):
    occupied = rng.random((8, 6, 10, 1)) < 0.1
    dense, kernel = occupied * rng.random((8, 6, 10, 2)), rng.standard_normal((3, 3, 3, 2, 4))
    padded = np.pad(dense, [(1, 1)] * 3 + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 3), (0, 1, 2))
    expected = occupied * np.einsum("xyzcpqr,pqrcf->xyzf", windows, kernel).clip(0)
    module = example("submanifold_convolution")
    features = module.convolve(co.astensor(dense, module.VOXELS), kernel)
    assert features.nnz == 4 * occupied.sum()
    np.testing.assert_allclose(features.toarray(), expected, atol=1e-12)
    pooled = expected.reshape(4, 2, 3, 2, 5, 2, 4).max(axis=(1, 3, 5))
    np.testing.assert_allclose(module.max_pool(features).toarray(), pooled, atol=1e-12)


def test_life_in_the_far_corner(rng):
    life, dense = example("life"), np.pad(rng.random((16, 16)) < 0.4, (8, 0))
    coords = np.array(dense.nonzero()) + life.SIZE - 24
    board = co.from_coords(coords, dense[dense], (life.SIZE,) * 2, "dcsr")
    for _ in range(8):
        around = ndimage.correlate(dense.astype(int), np.ones((3, 3)), mode="constant") - dense
        board, dense = life.step(board), (around == 3) | (dense & (around == 2))
        assert board.nnz == dense.sum()
        np.testing.assert_array_equal(board[-24:, -24:].toarray(), dense)


def test_demo_on_a_file(tmp_path):
    def demo(shape):
        dense = random_matrix(np.random.default_rng(0), shape, 0.1)
        co.save(path := tmp_path / "matrix.mtx.gz", co.astensor(dense, "csr"))
        command = [sys.executable, EXAMPLES / "demo.py", path]
        return subprocess.run(command, capture_output=True, text=True)

    assert demo((30, 30)).stdout.count("matches SciPy") == 3
    assert "needs a square matrix" in demo((30, 20)).stderr


def test_single_cell(rng):
    decomposition = pytest.importorskip("sklearn.decomposition")
    counts, steps = rng.poisson(rng.gamma(0.3, 1, 60), (90, 60)), example("single_cell")
    expected = counts[(counts > 0).sum(1) >= 9]
    expected = expected[:, (expected > 0).sum(0) >= 4]
    assert expected.shape[0] < 90 and expected.shape[1] < 60
    expected = np.log1p(1e4 * expected / expected.sum(1, keepdims=True))
    expected = expected[:, np.sort(expected.var(0).argsort()[-20:])]
    values = steps.most_variable(steps.normalised(sp.csr_array(counts), 9, 4), 20)
    np.testing.assert_allclose(values.toarray(), expected)
    scores = decomposition.PCA(3, svd_solver="full").fit_transform(expected)
    np.testing.assert_allclose(abs(steps.principal_components(values, 3)), abs(scores), atol=1e-8)
    labels = np.arange(len(expected)) % 3
    means = [expected[labels == label].mean(0) for label in range(3)]
    np.testing.assert_allclose(steps.group_means(values, labels), means)


def test_neighbours(rng):
    neighbors = pytest.importorskip("sklearn.neighbors")
    documents = sp.csr_array(random_matrix(rng, (80, 40), 0.3))
    distances = neighbors.kneighbors_graph(documents, 5, mode="distance", metric="cosine").toarray()
    found = example("neighbours").nearest(documents, 5).toarray()
    np.testing.assert_allclose(found, np.where(distances, 1 - distances, 0))


def test_finite_elements():
    steps, n = example("finite_elements"), 24
    points, triangles = steps.mesh(n)
    u, n_steps = steps.newton(points, triangles)
    assert n_steps <= 8  # which a wrong Jacobian would not reach
    assert steps.error_by_scipy(points, triangles, u) < 1e-12
    assert steps.error_by_scipy(points, triangles, 1.001 * u) > 1e-4

    # In the exact solution, u + u**3 / 3 solves Poisson's equation.
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n - 2, n - 2))
    load = np.full((n - 2) ** 2, steps.SOURCE / (n - 1) ** 2)
    poisson = np.pad(spsolve(sp.kronsum(line, line, "csc"), load).reshape(n - 2, n - 2), 1)
    np.testing.assert_allclose(u + u**3 / 3, poisson.ravel(), rtol=0.02)


def test_conjugate_gradients(rng):
    steps = example("conjugate_gradients")
    A, b = steps.diffusion_matrix(15, rng), rng.standard_normal(15**2)
    x, n_iterations = steps.solve(A, b)
    np.testing.assert_allclose(x, spsolve(A, b), atol=1e-8)
    iterates = []
    cg(A, b, rtol=1e-10, M=sp.diags_array(1 / A.diagonal()), callback=iterates.append)
    assert n_iterations == pytest.approx(len(iterates), abs=2)


@pytest.mark.parametrize("name", ["conjugate_gradients", "finite_elements"])
def test_a_solver_checks_its_own_answer(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert float(re.search(r"within (\S+) of SciPy", capsys.readouterr().out)[1]) < 1e-8


@pytest.mark.parametrize("layer", ["convolution", "attention"])
def test_a_graph_network_learns_to_classify(layer):
    pytest.importorskip("torch")
    steps = example("train_graph_networks")
    assert steps.trained_accuracy(getattr(steps, layer), 800) > 0.9


def test_a_graph_network_learns_from_minibatches():
    pytest.importorskip("torch")
    assert example("train_graph_networks").accuracy_on_minibatches() > 0.9
