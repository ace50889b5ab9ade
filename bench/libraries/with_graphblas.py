"""The best routes that we know through SuiteSparse:GraphBLAS. The harness waits for each result."""

from typing import Any

import graphblas as gb
import numpy as np
from graphblas import Matrix, Vector, binary, monoid, semiring
from scipy.sparse import csr_array, issparse

from bench.inputs import Entries
from bench.libraries.matricised import matricise
from bench.measure import Routes


def set_threads(threads: int) -> None:
    gb.ss.config["nthreads"] = threads


def convert(operand: Any) -> Any:
    if issparse(operand):
        entries, (n_rows, n_columns) = operand.tocoo(), operand.shape
        return Matrix.from_coo(*entries.coords, entries.data, nrows=n_rows, ncols=n_columns)
    if isinstance(operand, np.ndarray) and operand.ndim <= 2:
        return (Vector if operand.ndim == 1 else Matrix).from_dense(operand)
    return operand


def _accumulated(product: Any) -> Any:
    """Adding into a full result takes GraphBLAS's fastest kernels."""
    result = (Vector if product.ndim == 1 else Matrix).from_scalar(0.0, *product.shape)
    result(binary.plus) << product
    return result


def spmv(A: Matrix, x: Vector) -> Routes:
    return {"mxv": lambda: A.mxv(x).new(), "accumulated": lambda: _accumulated(A.mxv(x))}


def spmv_transposed(A: Matrix, x: Vector) -> Routes:
    return {"vxm": lambda: x.vxm(A).new(), "accumulated": lambda: _accumulated(x.vxm(A))}


def spmm(A: Matrix, U: Matrix) -> Routes:
    return {"accumulated": lambda: _accumulated(A.mxm(U))}


def sddmm(A: Matrix, U: Matrix, V: Matrix) -> Routes:
    return {"masked": lambda: U.mxm(V.T).new(mask=A.S).ewise_mult(A).new()}


def add(A: Matrix, B: Matrix) -> Routes:
    return {"ewise_add": lambda: A.ewise_add(B).new()}


def multiply(A: Matrix, B: Matrix) -> Routes:
    return {"ewise_mult": lambda: A.ewise_mult(B).new()}


skewed_multiply = multiply


def multiply_add(A: Matrix, B: Matrix, D: Matrix) -> Routes:
    return {"in turn": lambda: A.ewise_mult(B).new().ewise_add(D).new()}


def add_four(A: Matrix, B: Matrix, D: Matrix, E: Matrix) -> Routes:
    return {"in pairs": lambda: A.ewise_add(B).new().ewise_add(D.ewise_add(E).new()).new()}


def row_sums(A: Matrix) -> Routes:
    ones = Vector.from_scalar(1.0, A.ncols)
    return {
        "reduce": lambda: A.reduce_rowwise(monoid.plus).new(),
        "accumulated": lambda: _accumulated(A.mxv(ones, semiring.plus_first)),
    }


def spgemm(A: Matrix, B: Matrix) -> Routes:
    return {
        "mxm": lambda: A.mxm(B).new(),
        "sorting mxm": lambda: A.mxm(B).new(sort=True),
    }


def triangles(L: Matrix) -> Routes:
    def masked(right: Any) -> float:
        wedges = L.mxm(right).new(mask=L.S)
        return wedges.ewise_mult(L).new().reduce_scalar(allow_empty=False).new().value

    return {"masked saxpy": lambda: masked(L), "masked dot": lambda: masked(L.T)}


def min_plus(A: Matrix, x: Vector) -> Routes:
    def accumulated() -> Vector:
        y = Vector.from_scalar(np.inf, A.nrows)
        y(binary.min) << A.mxv(x, semiring.min_plus)
        return y

    return {
        "mxv": lambda: A.mxv(x, semiring.min_plus).new(),
        "accumulated": accumulated,
    }


def transpose(A: Matrix) -> Routes:
    return {"transpose": lambda: A.T.new()}


def build(entries: Entries) -> Routes:
    rows, columns = entries.coords.astype(np.uint64)
    options = {"nrows": entries.shape[0], "ncols": entries.shape[1], "dup_op": binary.plus}
    return {"from_coo": lambda: Matrix.from_coo(rows, columns, entries.values, **options)}


def sliced_spmv(A: Matrix, x: Vector) -> Routes:
    return {"extract": lambda: A[::2, 1::3].new().mxv(x).new()}


def ttv(X: Entries, c: Vector) -> Routes:
    flat = matricise(X)
    fibers = convert(flat.fibers)
    return {"matricised": lambda: flat.matrix(_accumulated(fibers.mxv(c)).to_dense())}


def mttkrp(X: Entries, B: Matrix, C: Matrix) -> Routes:
    flat = matricise(X)
    n_fibers = len(flat.columns)
    picks = np.ones(n_fibers), flat.columns, np.arange(n_fibers + 1)
    gather = convert(csr_array(picks, shape=(n_fibers, X.shape[1])))
    fibers, slices = convert(flat.fibers), convert(flat.slices)

    def by_fibers() -> Matrix:
        partial = _accumulated(fibers.mxm(C))
        partial(binary.times) << _accumulated(gather.mxm(B))
        return _accumulated(slices.mxm(partial))

    return {"matricised": by_fibers}
