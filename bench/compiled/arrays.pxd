"""Bare pointers for the hand-written loops. The caller keeps the arrays alive."""

from libc.stdint cimport int32_t, int64_t, uintptr_t


cdef struct Csr:
    Py_ssize_t n_rows
    Py_ssize_t n_columns
    const int32_t* indptr
    const int32_t* indices
    const double* data
    const int64_t* bits  # the same values, for checksums


cdef inline void* address(object array) except? NULL:
    return <void*><uintptr_t>array.ctypes.data


cdef inline Csr csr_of(object matrix) except *:
    if (matrix.indptr.dtype, matrix.indices.dtype, matrix.dtype) != ("int32", "int32", "float64"):
        raise TypeError("the hand-written loops take int32 indices and float64 values")
    return Csr(
        matrix.shape[0], matrix.shape[1], <const int32_t*>address(matrix.indptr),
        <const int32_t*>address(matrix.indices), <const double*>address(matrix.data),
        <const int64_t*>address(matrix.data))
