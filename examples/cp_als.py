"""A CP decomposition of a sparse tensor of three dimensions, by alternating least squares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import coiterate as co

Factor = NDArray[np.float64]

# One stored order serves all three modes.
MTTKRP = (
    "M[i,r] = X[i,j,k] * U[j,r] * V[k,r]",
    "M[j,r] = X[i,j,k] * U[i,r] * V[k,r]",
    "M[k,r] = X[i,j,k] * U[i,r] * V[j,r]",
)


def cp_als(tensor: Any, start: list[Factor], n_sweeps: int) -> list[Factor]:
    """Three factors of shape `(size, rank)`, improved from `start`."""
    X, factors = co.astensor(tensor, "csf"), list(start)
    for _ in range(n_sweeps):
        for mode, expression in enumerate(MTTKRP):
            U, V = factors[:mode] + factors[mode + 1 :]
            gram = (U.T @ U) * (V.T @ V)
            factors[mode] = co.compute(expression, X=X, U=U, V=V) @ np.linalg.pinv(gram)
    return factors


def relative_error(X: Any, factors: list[Factor]) -> float:
    """In the Frobenius norm, without forming the dense model."""
    A, B, C = factors
    data = co.compute("s = X[i,j,k]**2", X=X)
    shared = co.compute("s = X[i,j,k] * A[i,r] * B[j,r] * C[k,r]", X=X, A=A, B=B, C=C)
    model = ((A.T @ A) * (B.T @ B) * (C.T @ C)).sum()
    return float(np.sqrt(max(data - 2 * shared + model, 0) / data))


if __name__ == "__main__":
    shape, rank, rng = (20_000, 10_000, 5_000), 16, np.random.default_rng(0)
    planted = [
        co.astensor(rng.random((size, rank)) * (rng.random((size, rank)) < 40 / size), "csc")
        for size in shape
    ]
    X = co.einsum("ir,jr,kr->ijk", *planted, format="csf")
    factors = cp_als(X, [rng.standard_normal((size, rank)) for size in shape], 10)
    print(f"{X.nnz:,} entries, relative error {relative_error(X, factors):.3f} at rank {rank}")
