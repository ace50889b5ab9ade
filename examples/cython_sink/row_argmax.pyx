# cython: language_level=3, boundscheck=False, wraparound=False
"""A sink of one's own, fed by coiterate's iterators: where each row has its greatest entry."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from coiterate._runtime.driver.protocol cimport Block, Builder, Column
from coiterate._runtime.driver.coiterate cimport Sink
from coiterate._runtime.base.indices cimport index_at
from coiterate._runtime.base.memory cimport Control
from coiterate._runtime.base.operand cimport Operand

import numpy as np

import coiterate as co
from coiterate._runtime.driver.coiterate import work
from coiterate._runtime.registry import CLASSES
from coiterate.planner.program import loops as program

INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


class ArgMax:
    """The sink's description, from which the driver builds an ArgMaxSink."""

    def __init__(self, loops, values):
        self.loops, self.values = loops, values


cdef class ArgMaxSink(Sink):
    cdef Column values
    cdef double greatest  # so far, since a row may go on in the next block

    cdef int build(self, object spec, Builder builder) except -1:
        self.values, self.greatest = builder.column(spec.values), -INFINITY
        return 0

    cdef int consume(self) except -1 nogil:
        """Take one block of entries. Each of its segments lies under one lane of the row loop."""
        cdef const Block* block = &self.values.loop.block
        cdef const Block* rows = &self.values.loop.parent.block
        cdef int64_t* result = <int64_t*>self.data
        cdef Py_ssize_t segment, lane, row
        self.values.read()
        cdef const double* values = <const double*>self.values.data
        for segment in range(block.n_segments):
            row = index_at(rows.coordinates, self.wide, block.first + segment)
            for lane in range(block.offsets[segment], block.offsets[segment + 1]):
                if values[lane] > self.greatest:
                    self.greatest = values[lane]
                    result[row] = index_at(block.coordinates, self.wide, lane)
            if not (block.open and segment == block.n_segments - 1):
                self.greatest = -INFINITY
        return 0


def row_argmax(matrix, columns=slice(None), int block=2048):
    """For each row of `matrix[:, columns]`, the column of its greatest entry above -inf, or -1."""
    if block < 2:
        raise ValueError(f"a block holds at least 2 lanes, not {block}")
    csr = co.astensor(matrix, "csr", dtype=FLOAT64).copy()  # iterators need sorted fibers
    n_rows, n_columns = csr.shape
    kept = range(n_columns)[columns]

    # A program names its integers by their places in `sizes`.
    sizes = 0, 1, n_rows, n_columns, kept.start, kept.step, len(kept)
    zero, one, height, width, start, step, length = range(len(sizes))
    rows = program.Loop("i", program.Loop("", None, None), program.Universal(height))
    row = program.Linear(rows, INT64, zero, None, one, ())
    fibers = program.Fibers("A", 0, 1, "compressed", width, row, None, True)
    entries = program.Loop("j", rows, program.Sliced(program.Trivial(fibers), start, step, length))
    values = program.Load(entries, FLOAT64, "A", 0, program.Position(entries, INT64, 0), None)

    classes, operands = {**CLASSES, ArgMax: ArgMaxSink}, [Operand(csr.levels, csr.values)]
    builder = Builder(classes, Control(0), block, True, operands, sizes, [])
    result = np.full(n_rows, -1, INT64)
    work(builder, ArgMax((rows, entries), values), result)
    return result
