from libc.stdint cimport int64_t


cdef struct IndexArray:
    const void* data
    int64_t length
    bint wide


cdef struct LevelArrays:
    IndexArray positions
    IndexArray coordinates


cdef class Operand:
    cdef list views
    cdef object values
    cdef const char* first_value
    cdef LevelArrays* levels
