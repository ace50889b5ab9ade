from libc.stdint cimport int32_t, int64_t

from coiterate._runtime.driver.protocol cimport Bounds, Stream
from coiterate._runtime.iterators.level cimport Fibers
from coiterate._runtime.base.platform cimport idx


cdef class TrivialIterator(Stream):
    cdef Fibers fibers
    cdef idx n_parents
    cdef idx next_parent
    cdef bint descending

    # Where the parents' fibers lie end to end: their part of the level's positions.
    cdef const void* boundaries
    cdef int64_t cursor
    # Where each parent has one child, and they too lie end to end from `cursor`.
    cdef bint one_each
    cdef const int32_t* single_offsets
    # Otherwise: what is left of each fiber.
    cdef int64_t* lows
    cdef int64_t* highs

    cdef int32_t* offsets
    cdef int64_t* starts
    cdef int64_t* positions
    cdef void* coordinates

    cdef int find_fibers(self, const Bounds* bounds) except -1 nogil
    cdef void take_one_each(self) noexcept nogil
    cdef void take_adjacent(self) noexcept nogil
    cdef void take_scattered(self) noexcept nogil
    cdef void copy_coordinates(self) noexcept nogil
