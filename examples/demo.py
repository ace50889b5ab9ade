"""Plans, explains and runs three expressions, checks each against SciPy, and prints both times."""

import argparse
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, issparse

import coiterate as co

DAMPING = 0.85
N_ITERATIONS = 30
RANK = 32


def generated_graph(n: int = 100_000, degree: int = 10) -> csr_array:
    """A weighted graph in which a few vertices draw most of the edges."""
    rng = np.random.default_rng(0)
    sources = rng.integers(n, size=n * degree, dtype=np.int32)
    targets = (n * rng.random(n * degree) ** 2).astype(np.int32)
    return coo_array((rng.random(n * degree), (sources, targets)), shape=(n, n)).tocsr()


def explained(title: str, expression: str, **operands: Any) -> Any:
    plan = co.plan(expression, **operands)
    print(f"\n== {title} ==\n{plan.explain()}")
    return plan


def compare(ours: Callable[[], Any], scipy: Callable[[], Any]) -> None:
    found, expected = ours(), scipy()
    if issparse(expected):
        errors, sizes = (found.to_scipy() - expected).data, expected.data
    else:
        errors, sizes = found - expected, expected
    error = abs(errors).max(initial=0) / (abs(sizes).max(initial=0) or 1)
    if not error <= 1e-10:
        raise SystemExit(f"differs from SciPy by {error:.1e} of the largest value")
    ms = [1e3 * min(timeit.repeat(call, number=1, repeat=5)) for call in (ours, scipy)]
    print(f"matches SciPy (error {error:.0e}): coiterate {ms[0]:.3g} ms, SciPy {ms[1]:.3g} ms")


def pagerank(A: csr_array) -> None:
    """An edge's weight is its magnitude. A vertex with no way out shares its rank with all."""
    n = A.shape[0]
    weights = abs(A)
    outflow = weights.sum(axis=1)
    stuck = np.flatnonzero(outflow == 0)
    outflow[stuck] = 1
    inward = (weights / outflow[:, None]).T.tocsr()
    P = co.astensor(inward)
    start = np.full(n, 1 / n)

    def iterate(step: Callable[[Any, float], Any]) -> Any:
        ranks = start
        for _ in range(N_ITERATIONS):
            ranks = step(ranks, float(1 - DAMPING + DAMPING * ranks[stuck].sum()) / n)
        return ranks

    title = f"PageRank, {N_ITERATIONS} iterations"
    plan = explained(title, "y[i] = d * P[i,j] * r[j] + jump", d=DAMPING, P=P, r=start, jump=0.0)
    compare(
        lambda: iterate(lambda r, jump: plan(d=DAMPING, P=P, r=r, jump=jump)),
        lambda: iterate(lambda r, jump: DAMPING * (inward @ r) + jump),
    )


def elementwise(A: csr_array) -> None:
    B, D = A.T.tocsr(), A[np.roll(np.arange(A.shape[0]), 1)]
    operands = {"A": co.astensor(A), "B": co.astensor(B), "D": co.astensor(D)}
    plan = explained("Fused elementwise", "C[i,j] = A[i,j] * B[i,j] + D[i,j]", **operands)
    compare(lambda: plan(**operands), lambda: A * B + D)


def sddmm(A: csr_array) -> None:
    U, V = np.random.default_rng(1).random((2, A.shape[0], RANK))
    operands = {"A": co.astensor(A), "U": U, "V": V}
    plan = explained(f"SDDMM, rank {RANK}", "S[i,j] = A[i,j] * U[i,k] * V[j,k]", **operands)

    def in_chunks() -> csr_array:
        rows, dots = np.arange(A.shape[0]).repeat(np.diff(A.indptr)), np.empty(A.nnz)
        for start in range(0, A.nnz, 1024):
            chunk = slice(start, start + 1024)
            left, right = U.take(rows[chunk], axis=0), V.take(A.indices[chunk], axis=0)
            np.einsum("nk,nk->n", left, right, out=dots[chunk])
        return csr_array((A.data * dots, A.indices, A.indptr), shape=A.shape)

    compare(lambda: plan(**operands), in_chunks)


def read_matrix(path: str) -> csr_array:
    try:
        tensor = co.load(path)
    except (OSError, co.FormatError) as error:
        raise SystemExit(str(error)) from None
    if tensor.ndim != 2 or not tensor.shape[0] == tensor.shape[1] > 0:
        raise SystemExit(f"the demo needs a square matrix, and {path} has shape {tensor.shape}")
    return co.astensor(tensor, "csr", dtype=np.result_type(tensor.dtype, float)).to_scipy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix", nargs="?", help="a square matrix: .mtx, .mtx.gz, .tns or .npz")
    path = parser.parse_args().matrix
    A = read_matrix(path) if path else generated_graph()
    name = path or "A generated graph"
    print(f"{name}: {A.shape[0]:,} x {A.shape[1]:,}, {A.nnz:,} entries of {A.dtype}")
    pagerank(A)
    elementwise(A)
    sddmm(A)


if __name__ == "__main__":
    main()
