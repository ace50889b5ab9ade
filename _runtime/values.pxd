from libc.stdint cimport int64_t

from coiterate._runtime.core cimport Column
from coiterate._runtime.positions cimport Ranges


cdef class Load(Column):
    cdef Column position
    cdef Ranges ranges  # the same column, if it is of that kind
    cdef const char* source
    cdef int64_t length  # how many items can be read from `source` on
    cdef const char* fill


cdef inline int update_into(Column column, char* target) except -1 nogil:
    """Update a column, at `target` if it has yet to be computed and can be written there."""
    if column.stamp != column.frame.stamp:
        column.target = target
    return column.update()
