"""The best routes that we know through SciPy and NumPy."""

import math
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array, csr_array

from bench.inputs import Array, Entries
from bench.libraries.matricised import matricise
from bench.measure import Routes

CHUNK = 1024  # gathered rows that stay in cache


def set_threads(threads: int) -> None:
    """SciPy's sparse kernels have one thread."""


def convert(operand: Any) -> Any:
    return operand


def in_order(C: csr_array) -> csr_array:
    C.sort_indices()
    return C


def entry_rows(A: csr_array) -> Array:
    return np.arange(A.shape[0]).repeat(np.diff(A.indptr))


def with_values(A: csr_array, values: Array) -> csr_array:
    return csr_array((values, A.indices, A.indptr), shape=A.shape)


def reduce_rows(ufunc: np.ufunc, A: csr_array, values: Array, empty: float) -> Array:
    occupied = A.indptr[1:] > A.indptr[:-1]
    if occupied.all():
        return ufunc.reduceat(values, A.indptr[:-1])
    y = np.full(A.shape[0], empty, values.dtype)
    y[occupied] = ufunc.reduceat(values, A.indptr[:-1][occupied])
    return y


def sampled_dots(A: csr_array, U: Array, V: Array) -> Array:
    rows, dots = entry_rows(A), np.empty(A.nnz, U.dtype)
    for start in range(0, A.nnz, CHUNK):
        chunk = slice(start, start + CHUNK)
        left, right = U.take(rows[chunk], axis=0), V.take(A.indices[chunk], axis=0)
        np.einsum("nk,nk->n", left, right, out=dots[chunk])
    return dots


def spmv(A: csr_array, x: Array) -> Routes:
    return {"A @ x": lambda: A @ x}


def spmv_transposed(A: csr_array, x: Array) -> Routes:
    transposed = A.T
    return {"A.T @ x": lambda: transposed @ x}


def spmm(A: csr_array, U: Array) -> Routes:
    return {"A @ U": lambda: A @ U}


def sddmm(A: csr_array, U: Array, V: Array) -> Routes:
    def chunked() -> csr_array:
        dots = sampled_dots(A, U, V)
        dots *= A.data
        return with_values(A, dots)

    return {"einsum on chunks": chunked}


def add(A: csr_array, B: csr_array) -> Routes:
    return {"A + B": lambda: A + B}


def multiply(A: csr_array, B: csr_array) -> Routes:
    return {"A * B": lambda: A * B}


skewed_multiply = multiply


def multiply_add(A: csr_array, B: csr_array, D: csr_array) -> Routes:
    return {"A * B + D": lambda: A * B + D}


def add_four(A: csr_array, B: csr_array, D: csr_array, E: csr_array) -> Routes:
    return {"in turn": lambda: A + B + D + E, "in pairs": lambda: (A + B) + (D + E)}


def row_sums(A: csr_array) -> Routes:
    ones = np.ones(A.shape[1])
    return {"reduceat": lambda: reduce_rows(np.add, A, A.data, 0), "A @ ones": lambda: A @ ones}


def spgemm(A: csr_array, B: csr_array) -> Routes:
    return {
        "sort_indices": lambda: in_order(A @ B),
        "sorted by transposing": lambda: (A @ B).tocsc().tocsr(),
    }


def triangles(L: csr_array) -> Routes:
    return {"(L @ L) * L": lambda: ((L @ L) * L).data.sum()}


def min_plus(A: csr_array, x: Array) -> Routes:
    def segmented() -> Array:
        sums = x.take(A.indices)
        sums += A.data
        return reduce_rows(np.minimum, A, sums, np.inf)

    return {"reduceat": segmented}


def transpose(A: csr_array) -> Routes:
    return {"A.T.tocsr()": lambda: A.T.tocsr()}


def build(entries: Entries) -> Routes:
    coords, values, shape = entries
    return {"tocsr": lambda: coo_array((values, tuple(coords)), shape=shape).tocsr()}


def sliced_spmv(A: csr_array, x: Array) -> Routes:
    return {"copy": lambda: A[::2, 1::3] @ x}


def ttv(X: Entries, c: Array) -> Routes:
    flat = matricise(X)
    return {"matricised": lambda: flat.matrix(flat.fibers @ c)}


def mttkrp(X: Entries, B: Array, C: Array) -> Routes:
    flat = matricise(X)

    def by_fibers() -> Array:
        partial = flat.fibers @ C
        partial *= B.take(flat.columns, axis=0)
        return flat.slices @ partial

    return {"matricised": by_fibers}


def convolution(I: csr_array | Entries, K: Array) -> Routes:
    if not isinstance(I, Entries):
        I = Entries(np.array(I.tocoo().coords), I.data, I.shape)
    coords, values, shape = I
    image = np.zeros(shape)
    image[tuple(coords)] = values

    def shifted_copies() -> csr_array:
        """As a matrix with a column for each coordinate of the last dimension."""
        rows, columns, inside = np.int32(0), None, True
        for dimension, size in enumerate(shape):
            shifts = np.array([1, 0, -1], np.int32).reshape(-1, *[1] * (K.ndim - dimension))
            if columns is not None:
                rows = rows * shape[dimension - 1] + columns
            columns = coords[dimension] + shifts
            inside = inside & (columns >= 0) & (columns < size)
        where = tuple(np.broadcast_to(part, inside.shape)[inside] for part in (rows, columns))
        products = np.multiply.outer(K, values)[inside]
        return coo_array((products, where), shape=(math.prod(shape[:-1]), shape[-1])).tocsr()

    return {
        "shifted copies": shifted_copies,
        "dense ndimage": lambda: ndimage.correlate(image, K, mode="constant"),
    }
