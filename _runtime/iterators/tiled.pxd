from libc.stdint cimport int64_t

from coiterate._runtime.base.operand cimport IndexArray
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.driver.protocol cimport Column, Node


cdef extern from "kernels/tiled_rows.h" nogil:
    ctypedef struct Tiling "co_tiling":
        const void* positions
        const void* coordinates
        bint wide_positions
        bint wide_coordinates
        const char* values
        idx item_size
        int64_t n_columns
        int64_t n_diagonals
        int64_t height
        int64_t width
        int64_t row_step
        int64_t column_step
        int64_t n_kept
        bint by_diagonals


cdef class TiledFibers(Node):
    cdef Tiling tiling
    cdef IndexArray positions
    cdef IndexArray coordinates
    cdef Column parents
