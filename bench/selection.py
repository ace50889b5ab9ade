"""Shows that selecting costs what is kept: the top of a huge product, and a few rows of many."""

from argparse import Namespace
from functools import partial

import numpy as np
from scipy.sparse import csr_matrix
from sparse_dot_topn import sp_matmul_topn

import coiterate as co
from bench import options
from bench.inputs import uniform
from bench.measure import check, least_times, n_bytes, peak_bytes, show


def top_of_product(arguments: Namespace) -> None:
    n_rows = round(100_000 * arguments.scale)
    A, B = uniform(n_rows, 20, 10_000), uniform(10_000, 530, 100_000)
    operands = {"A": co.astensor(A), "B": co.astensor(B)}
    plan = co.plan("C[i,j] = topk(j, 10, sum(k, A[i,k] * B[k,j]))", **operands)
    result, peak = peak_bytes(lambda: plan(**operands))
    theirs = partial(sp_matmul_topn, csr_matrix(A), csr_matrix(B), 10)
    check(result, theirs())
    n_entries = (A[:100] @ B).nnz * n_rows / 100
    label = f"top 10 a row of a product of {n_entries:.1e} entries"
    if peak is not None:
        show(f"{label}: memory ÷ the result's", peak / n_bytes(result), "", 2)
    calls = {"ours": lambda: plan(**operands), "peer": theirs}
    ours, peer = least_times(calls, rounds=arguments.rounds, seconds=0).values()
    show(f"the same, {ours:.1f} s ÷ sparse_dot_topn's {peer:.1f} s", ours / peer, "", 1)


def few_rows(arguments: Namespace) -> None:
    calls = {}
    for n_rows in 10_000, round(10_000_000 * arguments.scale):
        X, rows = uniform(n_rows, 3), np.random.default_rng(0).integers(n_rows, size=256)
        operands = {"X": co.astensor(X), "rows": rows}
        plan = co.plan("Y[r,j] = X[rows[r], j]", **operands)
        check(plan(**operands), X[rows])
        calls[n_rows] = lambda plan=plan, operands=operands: plan(**operands)
    small, large = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds).values()
    show(f"256 rows of {max(calls):.0e}, {1e6 * large:.0f} µs ÷ of 1e+04", large / small, "", 2)


if __name__ == "__main__":
    options.run_checks(__doc__, top_of_product, few_rows)
