cimport cython
from libc.stdint cimport int64_t, uint8_t

from coiterate._runtime.workspaces.accumulator cimport Accumulator
from coiterate._runtime.driver.protocol cimport Builder, Column, Nest, Node
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.workspaces.scatter_term cimport Term


@cython.final
cdef class Workspace(Node):
    cdef Nest nest
    cdef Column owner_column
    cdef Term term
    cdef int64_t extent
    cdef const char* identity
    cdef bint drains
    cdef Accumulator fiber  # made for each call
    # The last loop's block: each segment's owner, and how many have been folded.
    cdef const int64_t* owners
    cdef idx n_segments
    cdef idx segment
    cdef int64_t next_owner  # past every parent, once the loops have ended

    cdef int prepare(self, object spec, Builder builder, bint drains) except -1
    cdef int start(self, const uint8_t* gate) except -1 nogil
    cdef int next_block(self) except -1 nogil
    cdef int fill(self, idx parent) except -1 nogil
