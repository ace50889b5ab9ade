"""Shows that the planner finds the cheap way where the expression as written would be ruinous."""

import itertools
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

import coiterate as co
from bench import options
from bench.inputs import Input, assemble, dense, factor, matrix, uniform
from bench.measure import Call, check, least_times, n_bytes, peak_bytes, show


def planned(expression: str, **names: Any) -> Call:
    operands = {name: held for name, held in names.items() if not isinstance(held, str)}
    return partial(co.plan(expression, **names), **operands)


def timed(arguments: Namespace, **calls: Call) -> dict[str, float]:
    return least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)


def chain(arguments: Namespace) -> None:
    A = matrix(Input("uniform", "matrix", arguments.scale))
    operands = {"A": co.astensor(A), "x": dense(A.shape[1])}
    expression = "y[i] = A[i,j]*A[j,k]*A[k,l]*x[l]"
    cubed, once = planned(expression, **operands), planned("y[i] = A[i,j]*x[j]", **operands)
    check(cubed(), A @ (A @ (A @ operands["x"])))
    times = timed(arguments, cubed=cubed, once=once)
    show(f"{expression} ÷ three SpMVs", times["cubed"] / (3 * times["once"]), "", 1.25)


def format_mixes(arguments: Namespace) -> None:
    source = Input("uniform", "matrix", arguments.scale / 4)
    A, B = factor(source, 0), factor(source, 1)
    expected = (A @ B).sorted_indices()
    calls = {}
    for left, right, result in itertools.product(("csr", "csc", "coo"), repeat=3):
        names = {"A": co.astensor(A, left), "B": co.astensor(B, right), "C": result}
        call = planned("C[i,j] = A[i,k]*B[k,j]", **names)
        check(call(), expected)
        calls[f"{left} @ {right} -> {result}"] = call
    times = timed(arguments, **calls)
    all_csr = times.pop("csr @ csr -> csr")
    for mix, seconds in times.items():
        show(f"SpGEMM {mix} ÷ all-CSR's {1e3 * all_csr:.1f} ms", seconds / all_csr, "", 3)


def masked_product(arguments: Namespace) -> None:
    """A full column of A meets a full row of B, so their product has no absent entry."""
    n = max(100, round(100_000 * arguments.scale))
    A = uniform(n, 2) + assemble(np.arange(n), np.zeros(n), (n, n))
    B, M = A.T.tocsr(), uniform(n, 20)
    tensors = {"M": co.astensor(M), "A": co.astensor(A), "B": co.astensor(B)}
    call = planned("C[i,j] = M[i,j]*A[i,k]*B[k,j]", **tensors)
    result, peak = peak_bytes(call)
    rows, columns = M.tocoo().coords
    expected = M.copy()
    expected.data *= (A[rows] * A[columns]).sum(axis=1)
    check(result, expected)
    label = f"masked product of {n * n:.0e} entries, {1e3 * timed(arguments, C=call)['C']:.0f} ms"
    if peak is not None:
        show(f"{label}: peak memory ÷ the mask's", peak / n_bytes(M), "", 2)


def bfs_step(arguments: Namespace) -> None:
    n = max(100, round(2_000_000 * arguments.scale))
    A = uniform(n, 8).astype(bool)
    vertex = n // 2
    neighbours = A.indices[A.indptr[vertex] : A.indptr[vertex + 1]]
    seen = np.zeros(n, bool)
    seen[neighbours[0]] = True
    frontier = co.from_coords([[vertex]], [True], (n,), "compressed")
    expression = "next[j] = any(i, frontier[i] & A[i,j]) & ~seen[j]"
    step = planned(expression, frontier=frontier, A=co.astensor(A), seen=seen, next="compressed")
    check(step().to_coords()[0][0], neighbours[1:])
    show(f"BFS step from one vertex of {n:,}", 1e6 * timed(arguments, step=step)["step"], "µs", 100)


def variance(arguments: Namespace) -> None:
    n = max(100, round(1_000_000 * arguments.scale))
    counts = uniform(n, 10, 30_000)
    X = co.astensor(counts)

    def centred() -> Any:
        mean = co.compute("m[j] = sum(i, X[i,j]) / n", X=X, n=n)
        return co.compute("v[j] = sum(i, (X[i,j] - m[j])**2) / n", X=X, m=mean, n=n)

    check(centred(), (counts**2).mean(axis=0) - counts.mean(axis=0) ** 2, 1e-8)
    seconds = timed(arguments, centred=centred)["centred"]
    show(f"per-column variance of {n:,} x 30,000 with {X.nnz:,} entries", 1e3 * seconds, "ms", 1000)


if __name__ == "__main__":
    options.run_checks(__doc__, chain, format_mixes, masked_product, bfs_step, variance)
