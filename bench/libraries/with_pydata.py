"""Routes through pydata/sparse, which is run on small inputs only."""

from typing import Any

from scipy.sparse import issparse
from sparse import COO, GCXS

from bench.inputs import Array, Entries
from bench.libraries.with_scipy import in_order
from bench.measure import Routes

MAX_ENTRIES = 300_000


def set_threads(threads: int) -> None:
    """Its kernels have one thread."""


def convert(operand: Any) -> Any:
    return GCXS.from_scipy_sparse(operand.copy()) if issparse(operand) else operand


def spmv(A: GCXS, x: Array) -> Routes:
    return {"A @ x": lambda: A @ x}


def spmv_transposed(A: GCXS, x: Array) -> Routes:
    return {"x @ A": lambda: x @ A}


def spmm(A: GCXS, U: Array) -> Routes:
    return {"A @ U": lambda: A @ U}


def add(A: GCXS, B: GCXS) -> Routes:
    A, B = A.tocoo(), B.tocoo()  # its elementwise operations work on COO
    return {"A + B": lambda: A + B}


def multiply(A: GCXS, B: GCXS) -> Routes:
    A, B = A.tocoo(), B.tocoo()
    return {"A * B": lambda: A * B}


skewed_multiply = multiply


def multiply_add(A: GCXS, B: GCXS, D: GCXS) -> Routes:
    A, B, D = A.tocoo(), B.tocoo(), D.tocoo()
    return {"A * B + D": lambda: A * B + D}


def add_four(A: GCXS, B: GCXS, D: GCXS, E: GCXS) -> Routes:
    A, B, D, E = A.tocoo(), B.tocoo(), D.tocoo(), E.tocoo()
    return {"in pairs": lambda: (A + B) + (D + E)}


def row_sums(A: GCXS) -> Routes:
    return {"sum": lambda: A.sum(axis=1)}


def spgemm(A: GCXS, B: GCXS) -> Routes:
    return {"sorted by SciPy": lambda: in_order((A @ B).to_scipy_sparse().tocsr())}


def transpose(A: GCXS) -> Routes:
    return {"change_compressed_axes": lambda: A.T.change_compressed_axes((0,))}


def build(entries: Entries) -> Routes:
    return {"COO": lambda: COO(entries.coords, entries.values, shape=entries.shape)}


def sliced_spmv(A: GCXS, x: Array) -> Routes:
    return {"copy": lambda: A[::2, 1::3] @ x}


def ttv(X: Entries, c: Array) -> Routes:
    tensor = COO(X.coords, X.values, shape=X.shape)
    return {"multiply and sum": lambda: (tensor * c).sum(axis=2)}
