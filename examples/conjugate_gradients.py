"""Conjugate gradients with Jacobi's preconditioner, by two plans that are bound to the matrix."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import cg

import coiterate as co

Vector = NDArray[np.float64]


def solve(A: Any, b: Vector, rtol: float = 1e-10) -> tuple[Vector, int]:
    """Solves `A @ x = b` for a symmetric positive definite `A`, and counts the iterations."""
    multiply = co.plan("q[i] = A[i,j] * p[j]", A=A, p=b).bind(A=A)
    # Since A is bound, only the first call searches for its diagonal.
    jacobi = "z[i] = r[i] / A[i,i]; size = r[i] * z[i]; return z, size"
    precondition = co.plan(jacobi, A=A, r=b).bind(A=A)

    x, residual, enough = np.zeros(len(b)), b.copy(), rtol * np.linalg.norm(b)
    direction, size = precondition(r=residual)
    for n_iterations in range(10 * len(b)):
        if np.linalg.norm(residual) <= enough:
            return x, n_iterations
        product = multiply(p=direction)
        length = size / (direction @ product)
        x += length * direction
        residual -= length * product
        z, next_size = precondition(r=residual)
        direction, size = z + next_size / size * direction, next_size
    raise RuntimeError("conjugate gradients did not converge")


def diffusion_matrix(side: int, rng: np.random.Generator) -> sp.csr_array:
    """Gives the five-point stencil on a square grid, with a random conductivity on each edge."""
    line = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side + 1, side))
    gradient = sp.vstack([sp.kron(line, sp.eye_array(side)), sp.kron(sp.eye_array(side), line)])
    conductivities = sp.diags_array(rng.lognormal(size=gradient.shape[0]))
    return sp.csr_array(gradient.T @ conductivities @ gradient)


if __name__ == "__main__":
    A = diffusion_matrix(100, np.random.default_rng(0))
    b = np.ones(A.shape[0])
    x, n_iterations = solve(A, b)
    expected, _ = cg(A, b, rtol=1e-10, M=sp.diags_array(1 / A.diagonal()))
    error = np.linalg.norm(x - expected) / np.linalg.norm(expected)
    print(f"{len(b):,} unknowns in {n_iterations} iterations, within {error:.0e} of SciPy")
    assert error < 1e-8
