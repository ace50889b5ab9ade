"""What the core suite computes, on which operands, and the goals for it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from scipy.sparse import csr_array

from bench import inputs
from bench.inputs import Input, dense, matrix, moved

Operands: TypeAlias = dict[str, Any]


class Workload(NamedTuple):
    name: str
    expression: str
    operands: Callable[[Input], Operands]
    kind: str = "matrix"
    goal: float | None = None  # of the mean of our time ÷ SciPy's
    leaders: tuple[str, ...] = ()  # who but SciPy is the fastest peer on some input, on one thread


def _matrix_alone(source: Input) -> Operands:
    return {"A": matrix(source)}


def _with_vector(dimension: int) -> Callable[[Input], Operands]:
    return lambda source: {"A": (A := matrix(source)), "x": dense(A.shape[dimension])}


def _terms(names: str) -> Callable[[Input], Operands]:
    return lambda source: {
        name: moved(source, shift) if shift else matrix(source) for shift, name in enumerate(names)
    }


def _spmm(source: Input) -> Operands:
    A = matrix(source)
    return {"A": A, "U": dense(A.shape[1], 32)}


def _sddmm(source: Input) -> Operands:
    A = matrix(source)
    return {"A": A, "U": dense(A.shape[0], 32), "V": dense(A.shape[1], 32, seed=1)}


def _skewed(source: Input) -> Operands:
    return {"A": matrix(source), "B": inputs.thinned(source)}


def _spgemm(source: Input) -> Operands:
    return {"A": inputs.factor(source, 0), "B": inputs.factor(source, 1)}


def _triangles(source: Input) -> Operands:
    return {"L": inputs.lower_triangle(source)}


def _build(source: Input) -> Operands:
    return {"entries": inputs.shuffled(source)}


def _sliced(source: Input) -> Operands:
    A = matrix(source)
    return {"A": A, "x": dense(len(range(1, A.shape[1], 3)))}


def _ttv(source: Input) -> Operands:
    X = inputs.tensor(source)
    return {"X": X, "c": dense(X.shape[2])}


def _mttkrp(source: Input) -> Operands:
    X = inputs.tensor(source)
    return {"X": X, "B": dense(X.shape[1], 16), "C": dense(X.shape[2], 16, seed=1)}


def _convolution(source: Input) -> Operands:
    coords, values, shape = I = inputs.image(source)
    if len(shape) == 2:
        I = csr_array((values, tuple(coords)), shape=shape)
    return {"I": I, "K": dense(*[3] * len(shape))}


_GRAPHBLAS, _TORCH, _BOTH = ("graphblas",), ("torch",), ("graphblas", "torch")
_ADD_FOUR = "C[i,j] = A[i,j] + B[i,j] + D[i,j] + E[i,j]"
_SUITE = (
    Workload("spmv", "y[i] = A[i,j]*x[j]", _with_vector(1), goal=0.95, leaders=_TORCH),
    Workload("spmv_transposed", "y[j] = A[i,j]*x[i]", _with_vector(0), goal=0.95),
    Workload("spmm", "Y[i,k] = A[i,j]*U[j,k]", _spmm, goal=0.4, leaders=_BOTH),
    Workload("sddmm", "S[i,j] = A[i,j]*U[i,k]*V[j,k]", _sddmm, goal=0.3, leaders=_BOTH),
    Workload("add", "C[i,j] = A[i,j] + B[i,j]", _terms("AB"), goal=0.85),
    Workload("multiply", "C[i,j] = A[i,j]*B[i,j]", _terms("AB"), goal=0.7),
    Workload("skewed_multiply", "C[i,j] = A[i,j]*B[i,j]", _skewed, leaders=_GRAPHBLAS),
    Workload("multiply_add", "C[i,j] = A[i,j]*B[i,j] + D[i,j]", _terms("ABD"), goal=0.7),
    Workload("add_four", _ADD_FOUR, _terms("ABDE"), goal=0.8),
    Workload("row_sums", "y[i] = A[i,j]", _matrix_alone, leaders=_BOTH),
    Workload("spgemm", "C[i,j] = A[i,k]*B[k,j]", _spgemm, goal=0.55, leaders=_GRAPHBLAS),
    Workload("triangles", "t = L[i,j]*L[i,k]*L[k,j]", _triangles, leaders=_GRAPHBLAS),
    Workload("min_plus", "y[i] = min(j, A[i,j] + x[j])", _with_vector(1), leaders=_GRAPHBLAS),
    Workload("transpose", "C[i,j] = A[j,i]", _matrix_alone, leaders=_GRAPHBLAS),
    Workload("build", "from_coords(coords, values, shape, 'csr')", _build),
    Workload("sliced_spmv", "y[i] = A[i,j]*x[j]", _sliced, goal=0.5),
    Workload("ttv", "Y[i,j] = X[i,j,k]*c[k]", _ttv, "tensor"),
    Workload("mttkrp", "M[i,r] = X[i,j,k]*B[j,r]*C[k,r]", _mttkrp, "tensor", leaders=_TORCH),
    Workload("convolution", "O[i,j] = I[i+p,j+q]*K[p,q]", _convolution, "image", goal=0.33),
)
WORKLOADS = {workload.name: workload for workload in _SUITE}
