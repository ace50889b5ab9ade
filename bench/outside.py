"""Times expressions that the suite lacks against the best hand-written SciPy and NumPy routes."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

import coiterate as co
from bench import inputs, options
from bench.inputs import dense
from bench.libraries.with_scipy import CHUNK, entry_rows, reduce_rows, with_values
from bench.measure import Call, check, geometric_mean, least_times, verdict
from bench.workloads import Operands

GOAL = 0.6

Case: TypeAlias = tuple[str, Operands, list[Call]]
"""An expression, its operands, and SciPy's routes to it."""


def gate(A: csr_array, B: csr_array) -> Case:
    routes = [lambda: with_values(A, np.tanh(A.data)) * B]
    return "C[i,j] = tanh(A[i,j]) * B[i,j]", {"A": A, "B": B}, routes


def complement_mask(A: csr_array, B: csr_array) -> Case:
    M = B.astype(bool)
    expression = "C[i,j] = where(stored(M[i,j]), 0, A[i,j])"
    return expression, {"A": A, "M": M}, [lambda: A - A * M]


def float32_spmm(A: csr_array, B: csr_array) -> Case:
    A, U = A.astype(np.float32), dense(A.shape[1], 12).astype(np.float32)
    return "Y[i,k] = A[i,j] * U[j,k]", {"A": A, "U": U}, [lambda: A @ U]


def complex_adjoint(A: csr_array, B: csr_array) -> Case:
    A, x = with_values(A, A.data + 1j * dense(A.nnz)), np.exp(1j * dense(A.shape[0]))
    routes = [lambda: (A.T @ x.conj()).conj()]
    return "y[j] = conj(A[i,j]) * x[i]", {"A": A, "x": x}, routes


def int64_maximum(A: csr_array, B: csr_array) -> Case:
    def widened(M: csr_array) -> csr_array:
        buffers = 100 * M.data, M.indices, M.indptr
        return csr_array(tuple(buffer.astype(np.int64) for buffer in buffers), shape=M.shape)

    A, B = widened(A), widened(B)
    return "C[i,j] = maximum(A[i,j], B[i,j])", {"A": A, "B": B}, [lambda: A.maximum(B)]


def max_times(A: csr_array, B: csr_array) -> Case:
    A, x = abs(A), dense(A.shape[1])

    def segmented() -> inputs.Array:
        products = x.take(A.indices)
        products *= A.data
        return reduce_rows(np.maximum, A, products, 0)

    return "y[i] = max(j, A[i,j] * x[j])", {"A": A, "x": x}, [segmented]


def row_norms(A: csr_array, B: csr_array) -> Case:
    ones = np.ones(A.shape[1])
    routes = [
        lambda: np.sqrt(reduce_rows(np.add, A, np.square(A.data), 0)),
        lambda: np.sqrt(with_values(A, np.square(A.data)) @ ones),
    ]
    return "y[i] = sqrt(sum(j, A[i,j]**2))", {"A": A}, routes


def equilibrate(A: csr_array, B: csr_array) -> Case:
    r, c = dense(A.shape[0]), dense(A.shape[1], seed=1)

    def on_values() -> csr_array:
        values = c.take(A.indices)
        values *= A.data
        values *= r.repeat(np.diff(A.indptr))
        return with_values(A, values)

    return "C[i,j] = r[i] * A[i,j] * c[j]", {"A": A, "r": r, "c": c}, [on_values]


def inner_product(A: csr_array, B: csr_array) -> Case:
    return "t = A[i,j] * B[i,j]", {"A": A, "B": B}, [lambda: (A * B).data.sum()]


def edge_distances(A: csr_array, B: csr_array) -> Case:
    U, V = dense(A.shape[0], 8), dense(A.shape[1], 8, seed=1)

    def chunked() -> csr_array:
        rows, distances = entry_rows(A), np.empty(A.nnz)
        for start in range(0, A.nnz, 4 * CHUNK):
            chunk = slice(start, start + 4 * CHUNK)
            gaps = U.take(rows[chunk], axis=0)
            gaps -= V.take(A.indices[chunk], axis=0)
            np.einsum("nk,nk->n", gaps, gaps, out=distances[chunk])
        distances *= A.data
        return with_values(A, distances)

    expression = "S[i,j] = A[i,j] * sum(k, (U[i,k] - V[j,k])**2)"
    return expression, {"A": A, "U": U, "V": V}, [chunked]


CASES: dict[str, Callable[[csr_array, csr_array], Case]] = {
    case.__name__: case
    for case in (
        gate,
        complement_mask,
        float32_spmm,
        complex_adjoint,
        int64_maximum,
        max_times,
        row_norms,
        equilibrate,
        inner_product,
        edge_distances,
    )
}


def race(case: Case, rounds: int, seconds: float) -> tuple[float, float]:
    """Our time and the best of SciPy's."""
    expression, operands, routes = case
    tensors = {
        name: co.astensor(held.copy()) if issparse(held) else held
        for name, held in operands.items()
    }
    ours = functools.partial(co.plan(expression, **tensors), **tensors)
    result = ours()
    for route in routes:
        check(result, route(), 1e-5 if result.dtype == np.float32 else 1e-10)
    del result
    times = least_times(dict(enumerate([ours, *routes])), rounds=rounds, seconds=seconds)
    return times.pop(0), min(times.values())


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("-i", "--inputs", action="append", help="input names, with commas")
    arguments = parser.parse_args()
    names = options.select(arguments.inputs, inputs.GENERATED["matrix"])
    sources = [inputs.Input(name, "matrix", arguments.scale) for name in names]
    print(f"{'one thread, least ms':28}{'coiterate':>10}{'scipy':>10}{'÷scipy':>10}")
    ratios = []
    for name in options.select(arguments.names, CASES):
        for source in sources:
            case = CASES[name](inputs.matrix(source), inputs.moved(source, 1))
            with co.config(threads=1):
                ours, scipy = race(case, arguments.rounds, arguments.seconds)
            ratios.append(ours / scipy)
            figures = f"{1e3 * ours:10.2f}{1e3 * scipy:10.2f}{ratios[-1]:10.2f}"
            print(f"{name:17}{source.name:11}{figures}  {case[0]}", flush=True)
    mean = geometric_mean(ratios)
    print(f"{'geometric mean':48}{mean:10.2f}  {verdict(mean, GOAL)}")


if __name__ == "__main__":
    main()
