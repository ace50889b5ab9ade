"""Each iterator over a matrix's rows, into a checksum of its coordinates and values."""

from libc.stdint cimport int32_t, int64_t

from bench.compiled.arrays cimport Csr, csr_of

from functools import partial

from scipy.sparse import csr_array

from bench.compiled.checksum import checksum
from bench.compiled.programs import Case, Program
from coiterate.planner.program import loops as p

cdef enum:
    WIDTH = 3  # of a window
    PADDING = 5


cdef inline int32_t lower_bound(Csr A, Py_ssize_t row, int64_t column) noexcept nogil:
    cdef int32_t middle, low = A.indptr[row], high = A.indptr[row + 1]
    while low < high:
        middle = low + (high - low) // 2
        if A.indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low


def shifted_by_hand(matrix, int64_t before):
    cdef Csr A = csr_of(matrix)
    cdef Py_ssize_t row, at
    cdef int64_t total = 0
    for row in range(A.n_rows):
        for at in range(A.indptr[row], A.indptr[row + 1]):
            total += (A.indices[at] + before) ^ A.bits[at]
    return (total,)


def dedup_by_hand(matrix):
    cdef Csr A = csr_of(matrix)
    cdef Py_ssize_t row, at
    cdef int64_t previous, total = 0
    for row in range(A.n_rows):
        previous = -1
        for at in range(A.indptr[row], A.indptr[row + 1]):
            if A.indices[at] != previous:
                previous = A.indices[at]
                total += previous ^ A.bits[at]
    return (total,)


def sliced_by_hand(matrix, int32_t offset, int32_t step, int32_t size):
    cdef Csr A = csr_of(matrix)
    cdef int32_t distance, last = offset + step * (size - 1)
    cdef Py_ssize_t row, at
    cdef int64_t total = 0
    for row in range(A.n_rows):
        at = lower_bound(A, row, min(offset, last))
        while at < A.indptr[row + 1] and A.indices[at] <= max(offset, last):
            distance = A.indices[at] - offset
            if step == 1:
                total += distance ^ A.bits[at]
            elif distance % step == 0:
                total += (distance // step) ^ A.bits[at]
            at += 1
    return (total,)


def windows_by_hand(matrix, bint traverses):
    cdef Csr A = csr_of(matrix)
    cdef Py_ssize_t row, at, inside, end
    cdef int64_t window, last, total = 0
    for row in range(A.n_rows):
        window, end = 0, A.indptr[row + 1]
        for at in range(A.indptr[row], end):
            window = max(window, A.indices[at] - WIDTH + 1)
            last = min(A.indices[at], A.n_columns - WIDTH)
            while window <= last:
                if traverses:
                    inside = at
                    while inside < end and A.indices[inside] < window + WIDTH:
                        total += (A.indices[inside] - window) ^ A.bits[inside]
                        inside += 1
                else:
                    total += window
                window += 1
    return (total,)


def cases(A, _B):
    program = Program(A.shape[0])
    size, n_columns = program.size, A.shape[1]

    def walked(stream, matrix=A, parent=program.rows):
        loop = p.Loop("j", parent, stream)
        return checksum(program, loop, program.carried(loop, matrix.data))

    yield Case("trivial", A.nnz, walked(program.trivial(A)), partial(shifted_by_hand, A, 0))

    runs = csr_array((A.data, A.indices // max(n_columns // 10, 1), A.indptr), A.shape)
    dedup = p.Dedup(p.Trivial(program.fibers(runs, program.row, False)))
    yield Case("dedup", A.nnz, walked(dedup, runs), partial(dedup_by_hand, runs))

    middle = range(n_columns)[n_columns // 4 : 3 * n_columns // 4]
    for step in 1, 2, -1:
        kept = middle[::step]
        piece = kept.start, step, len(kept)
        sliced = walked(p.Sliced(program.trivial(A), *map(size, piece)))
        yield Case(f"sliced, step {step}", A.nnz, sliced, partial(sliced_by_hand, A, *piece))

    padded = walked(p.Padded(program.trivial(A), size(PADDING)))
    yield Case("padded", A.nnz, padded, partial(shifted_by_hand, A, PADDING))

    zero, sizes = program.constant(program.rows, 0), map(size, (1, n_columns - WIDTH + 1, WIDTH))
    windows = p.Loop("w", program.rows, p.NonEmptySubsection(program.trivial(A), zero, *sizes))
    listed = checksum(program, windows)
    yield Case("non-empty subsection", A.nnz, listed, partial(windows_by_hand, A, False))

    row = program.trivial(A, p.Expand(windows, program.row.dtype, program.row))
    inside = p.SubsectionTraversal(row, program.coordinate(windows), size(1), size(WIDTH))
    traversed = walked(inside, parent=windows)
    yield Case("subsection traversal", A.nnz, traversed, partial(windows_by_hand, A, True))
