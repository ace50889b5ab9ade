"""Each join of two matrices' rows, into a checksum of its coordinates and both sides' values."""

from libc.stdint cimport int32_t, int64_t

from bench.compiled.arrays cimport Csr, address, csr_of

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from bench.compiled.checksum import checksum
from bench.compiled.programs import FLOAT64, INT64, Case, Program
from coiterate.planner.program import loops as p


def merged_by_hand(left, right, bint unites):
    cdef Csr A = csr_of(left), B = csr_of(right)
    cdef Py_ssize_t row, a, b, a_end, b_end
    cdef int64_t total = 0
    for row in range(A.n_rows):
        a, a_end, b, b_end = A.indptr[row], A.indptr[row + 1], B.indptr[row], B.indptr[row + 1]
        while a < a_end and b < b_end:
            if A.indices[a] == B.indices[b]:
                total += A.indices[a] ^ A.bits[a] ^ B.bits[b]
                a += 1
                b += 1
            elif A.indices[a] < B.indices[b]:
                total += A.indices[a] ^ A.bits[a] if unites else 0
                a += 1
            else:
                total += B.indices[b] ^ B.bits[b] if unites else 0
                b += 1
        if unites:
            for a in range(a, a_end):
                total += A.indices[a] ^ A.bits[a]
            for b in range(b, b_end):
                total += B.indices[b] ^ B.bits[b]
    return (total,)


def looked_up_by_hand(matrix, vector):
    cdef Csr A = csr_of(matrix), x = csr_of(vector)
    table = np.zeros(A.n_columns, np.int32)
    cdef int32_t* ends = <int32_t*>address(table)
    cdef Py_ssize_t row, at
    cdef int64_t total = 0
    for at in range(x.indptr[1]):
        ends[x.indices[at]] = at + 1
    for row in range(A.n_rows):
        for at in range(A.indptr[row], A.indptr[row + 1]):
            if ends[A.indices[at]]:
                total += A.indices[at] ^ A.bits[at] ^ x.bits[ends[A.indices[at]] - 1]
    return (total,)


def located_by_hand(left, right):
    cdef Csr A = csr_of(left), B = csr_of(right)
    cdef Py_ssize_t row, at, low, middle, high
    cdef int64_t total = 0
    for row in range(A.n_rows):
        low = B.indptr[row]
        for at in range(A.indptr[row], A.indptr[row + 1]):
            high = B.indptr[row + 1]
            while low < high:
                middle = (low + high) // 2
                if B.indices[middle] < A.indices[at]:
                    low = middle + 1
                else:
                    high = middle
            if low < B.indptr[row + 1] and B.indices[low] == A.indices[at]:
                total += A.indices[at] ^ A.bits[at] ^ B.bits[low]
            else:
                total += A.indices[at] ^ A.bits[at]
    return (total,)


def cases(A, B):
    program = Program(A.shape[0])
    for name, unites in ("union", True), ("intersection", False):
        sides = [p.Values(program.entries(matrix)[1]) for matrix in (A, B)]
        join = p.Join(*sides, unites, program.size(A.shape[1]), (FLOAT64, FLOAT64), (0, 0))
        loop = p.Loop("j", program.rows, join)
        driven = checksum(program, loop, p.Payload(loop, FLOAT64, 0), p.Payload(loop, FLOAT64, 1))
        yield Case(name, A.nnz + B.nnz, driven, partial(merged_by_hand, A, B, unites))

    draws = np.random.default_rng(0).random((1, A.shape[1]))
    x = csr_array(draws * (draws < 0.1))
    fiber = program.fibers(x, program.constant(program.rows, 0))
    loop = p.Loop("j", program.rows, p.Lookup(program.trivial(A), fiber))
    sides = program.carried(loop, A.data), program.carried(loop, x.data, 1)
    driven = checksum(program, loop, *sides)
    yield Case("lookup", A.nnz, driven, partial(looked_up_by_hand, A, x))

    loop, values = program.entries(A)
    fibers = program.fibers(B, p.Expand(loop, INT64, program.row))
    found = program.load(B.data, p.Locate(loop, INT64, fibers, program.coordinate(loop)))
    driven = checksum(program, loop, values, found)
    yield Case("locate", A.nnz, driven, partial(located_by_hand, A, B))
