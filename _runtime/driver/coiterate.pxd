from libc.stdint cimport int64_t

from coiterate._runtime.driver.protocol cimport Bounds, Nest, Node


cdef class Sink(Node):
    cdef object target  # an array, or an Assembly; set before `build`
    cdef Nest nest      # likewise
    cdef char* data     # where this task's positions in the array count from
    cdef int64_t task
    cdef bint ranged    # whether `consume` takes ranged blocks

    cdef int run(self, const Bounds* bounds) except -1 nogil
    cdef int consume(self) except -1 nogil
