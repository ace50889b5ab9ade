"""Each sink and fused kernel, fed by the trivial iterator. Allocating the result is timed."""

from libc.stdint cimport int32_t

from bench.compiled.arrays cimport Csr, address, csr_of

from functools import partial

import numpy as np

from bench.compiled.programs import FLOAT64, INT64, Case, Program
from bench.inputs import dense
from coiterate._runtime.sinks.assembly import Assembly
from coiterate._runtime.base.memory import Control
from coiterate.planner.program import loops as p
from coiterate.base.settings import SETTINGS

ROW_WIDTH = 16


def store_by_hand(matrix, vector):
    result = np.empty(matrix.nnz)
    cdef Csr A = csr_of(matrix)
    cdef double* out = <double*>address(result)
    cdef const double* x = <const double*>address(vector)
    cdef Py_ssize_t at
    for at in range(A.indptr[A.n_rows]):
        out[at] = A.data[at] * x[A.indices[at]]
    return (result,)


def gather_dot_by_hand(matrix, vector, bint totals):
    result = np.zeros(1) if totals else np.empty(matrix.shape[0])
    cdef Csr A = csr_of(matrix)
    cdef double* out = <double*>address(result)
    cdef const double* x = <const double*>address(vector)
    cdef Py_ssize_t row, at
    cdef double total
    for row in range(A.n_rows):
        total = 0
        for at in range(A.indptr[row], A.indptr[row + 1]):
            total += A.data[at] * x[A.indices[at]]
        if totals:
            out[0] += total
        else:
            out[row] = total
    return (result,)


def scatter_by_hand(matrix, vector):
    result = np.zeros(matrix.shape[1])
    cdef Csr A = csr_of(matrix)
    cdef double* out = <double*>address(result)
    cdef const double* x = <const double*>address(vector)
    cdef Py_ssize_t row, at
    cdef double scale
    for row in range(A.n_rows):
        scale = x[row]
        for at in range(A.indptr[row], A.indptr[row + 1]):
            out[A.indices[at]] += scale * A.data[at]
    return (result,)


def rows_by_hand(matrix, rows, bint scatters):
    result = np.zeros(rows.shape)
    cdef Csr A = csr_of(matrix)
    cdef double* out = <double*>address(result)
    cdef const double* X = <const double*>address(rows)
    cdef Py_ssize_t row, at, k, source, target, width = rows.shape[1]
    cdef double scale
    for row in range(A.n_rows):
        for at in range(A.indptr[row], A.indptr[row + 1]):
            scale = A.data[at]
            source = width * (row if scatters else A.indices[at])
            target = width * (A.indices[at] if scatters else row)
            for k in range(width):
                out[target + k] += scale * X[source + k]
    return (result,)


def dense_dot_by_hand(matrix, rows):
    result = np.empty(matrix.nnz)
    cdef Csr A = csr_of(matrix)
    cdef double* out = <double*>address(result)
    cdef const double* X = <const double*>address(rows)
    cdef Py_ssize_t row, at, k, width = rows.shape[1]
    cdef double total
    for row in range(A.n_rows):
        for at in range(A.indptr[row], A.indptr[row + 1]):
            total = 0
            for k in range(width):
                total += X[width * row + k] * X[width * A.indices[at] + k]
            out[at] = total
    return (result,)


def assemble_by_hand(matrix, vector):
    result = np.empty_like(matrix.indptr), np.empty_like(matrix.indices), np.empty(matrix.nnz)
    cdef Csr A = csr_of(matrix)
    cdef int32_t* indptr = <int32_t*>address(result[0])
    cdef int32_t* indices = <int32_t*>address(result[1])
    cdef double* data = <double*>address(result[2])
    cdef const double* x = <const double*>address(vector)
    cdef Py_ssize_t row, at, n = 0
    indptr[0] = 0
    for row in range(A.n_rows):
        for at in range(A.indptr[row], A.indptr[row + 1]):
            indices[n], data[n] = A.indices[at], A.data[at] * x[A.indices[at]]
            n += 1
        indptr[row + 1] = n
    return result


def assembled(program, sink, n_rows, n_entries):
    control = Control(SETTINGS.get().max_bytes)
    assembly = Assembly(control, n_rows, 1, FLOAT64, False, 2**31 - 1, n_entries, False)
    [level], values = program.run(sink, assembly, control).finish()
    return (*level, values)


def cases(A, _B):
    """`A` is square."""
    n = A.shape[0]
    program, x, X = Program(n), dense(n), dense(n, ROW_WIDTH)
    rows, row, width = program.rows, program.row, program.size(ROW_WIDTH)
    loop, values = program.entries(A)
    loops, position, column = (rows, loop), p.Position(loop, INT64, 0), program.coordinate(loop)

    def case(name, sink, allocate, shape, by_hand, *arguments):
        def driven():
            return (program.run(sink, allocate(shape)),)

        return Case(name, A.nnz, driven, partial(by_hand, A, *arguments))

    factors = values, program.load(x, column)
    product = p.Apply(loop, FLOAT64, np.multiply, factors, (0, 1), (), 0)
    yield case("store", p.Store(loops, position, product), np.empty, A.nnz, store_by_hand, x)

    dot = p.GatherDot(np.multiply, *factors)
    sums = p.Reduce(rows, FLOAT64, program.sum, product, dot)
    yield case("gather-dot", p.Store((rows,), row, sums), np.empty, n, gather_dot_by_hand, x, False)

    sink = p.Total((rows,), p.Reduce(program.root, FLOAT64, program.sum, sums, None))
    yield case("total", sink, np.zeros, 1, gather_dot_by_hand, x, True)

    term = p.Term(values, program.load(x, row))
    sink = p.Scatter(loops, column, program.sum, term)
    yield case("scatter", sink, np.zeros, n, scatter_by_hand, x)

    by_row = p.Expand(loop, INT64, program.dense_rows(rows, X))
    by_column = program.dense_rows(loop, X)
    panel = p.Panel(rows, INT64, loop, p.RowTerm(values, by_column, None, FLOAT64, width))
    sink = p.StoreRows((rows,), program.coordinate(rows, ROW_WIDTH), panel)
    yield case("row panel", sink, np.empty, X.shape, rows_by_hand, X, False)

    term = p.RowTerm(values, by_row, None, FLOAT64, width)
    sink = p.ScatterRows(loops, program.coordinate(loop, ROW_WIDTH), term)
    yield case("scatter rows", sink, np.zeros, X.shape, rows_by_hand, X, True)

    dots = p.RowDot(loop, FLOAT64, p.RowTerm(None, by_row, by_column, FLOAT64, width))
    yield case("dense dot", p.Store(loops, position, dots), np.empty, A.nnz, dense_dot_by_hand, X)

    sink = p.Assemble(loops, 1, row, product, tuple(map(program.size, A.shape)))
    driven = partial(assembled, program, sink, n, A.nnz)
    yield Case("assemble", A.nnz, driven, partial(assemble_by_hand, A, x))
