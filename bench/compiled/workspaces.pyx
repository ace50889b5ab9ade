"""The workspace: each row of a matrix product is scattered into it, then drained in order."""

from libc.stdint cimport int32_t, int64_t

from bench.compiled.arrays cimport Csr, address, csr_of

from functools import partial

import numpy as np

from bench.compiled.checksum import checksum
from bench.compiled.programs import FLOAT64, INT64, Case, Program
from coiterate.planner.program import loops as p

cdef enum:
    SHORT_LIST = 32


cdef void sort(int32_t* items, int32_t* spare, Py_ssize_t n) noexcept nogil:
    """Merge sort, by insertion for short lists."""
    cdef Py_ssize_t at, to, left = 0, half = n // 2, right = half
    cdef int32_t item
    cdef bint from_right
    if n <= SHORT_LIST:
        for at in range(1, n):
            item, to = items[at], at
            while to and items[to - 1] > item:
                items[to] = items[to - 1]
                to -= 1
            items[to] = item
        return
    sort(items, spare, half)
    sort(items + half, spare, n - half)
    for at in range(half):
        spare[at] = items[at]
    while left < half:
        from_right = right < n and items[right] < spare[left]
        items[left + right - half] = items[right] if from_right else spare[left]
        right += from_right
        left += not from_right


def product_by_hand(left, right):
    cdef Csr A = csr_of(left), B = csr_of(right)
    floats, integers = np.empty(B.n_columns), np.full((3, B.n_columns), -1, np.int32)
    cdef double* sums = <double*>address(floats)
    cdef int32_t* stamps = <int32_t*>address(integers)
    cdef int32_t* touched = stamps + B.n_columns
    cdef Py_ssize_t row, a, b, column, n
    cdef int64_t total = 0
    for row in range(A.n_rows):
        n = 0
        for a in range(A.indptr[row], A.indptr[row + 1]):
            for b in range(B.indptr[A.indices[a]], B.indptr[A.indices[a] + 1]):
                column = B.indices[b]
                if stamps[column] != row:
                    stamps[column], sums[column], touched[n] = row, 0, column
                    n += 1
                sums[column] += A.data[a] * B.data[b]
        sort(touched, touched + B.n_columns, n)
        for a in range(n):
            total += touched[a] ^ (<int64_t*>sums)[touched[a]]
    return (total,)


def cases(A, B):
    """Only as many rows of `A` as make about one product for each of its entries."""
    products = np.cumsum(np.diff(B.indptr)[A.indices])
    A = A[: max(np.searchsorted(A.indptr, np.searchsorted(products, A.nnz)), 1)]
    # Whole numbers, so that a checksum of the sums' bits does not depend on their order.
    A, B = (8 * A).rint(), (8 * B).rint()
    program = Program(A.shape[0])
    middle, scale = program.entries(A)
    inner = p.Loop("k", middle, program.trivial(B, program.coordinate(middle)))
    owners = p.Expand(middle, INT64, p.LaneNumber(program.rows, INT64))
    term = p.Term(program.carried(inner, B.data), scale)
    extent = program.size(B.shape[1])
    workspace = p.Workspace((middle, inner), owners, extent, program.sum, term)
    loop = p.Loop("k", program.rows, p.Drained(workspace))
    driven = checksum(program, loop, p.Payload(loop, FLOAT64, 0))
    yield Case("workspace", int(products[A.nnz - 1]), driven, partial(product_by_hand, A, B))
