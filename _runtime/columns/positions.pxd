from libc.stdint cimport int64_t

from coiterate._runtime.driver.protocol cimport Column


cdef class Ranges(Column):
    cdef int find_starts(self, const int64_t** starts) except -1 nogil
