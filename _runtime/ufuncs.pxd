cimport numpy as cnp

from coiterate._runtime.system cimport idx


cdef class UfuncLoop:
    cdef object ufunc
    cdef tuple dtypes
    cdef cnp.PyUFuncGenericFunction function  # NULL if the ufunc exposes no loop
    cdef void* data
    cdef int n_arguments

    # The inputs, then the output; steps are in bytes.
    cdef int call(self, char** arguments, const idx* steps, idx n) except -1 nogil
    cdef int combine(
        self, char* out, idx out_step, const char* a, idx a_step, const char* b, idx b_step, idx n
    ) except -1 nogil
    cdef int call_ufunc(self, char** arguments, const idx* steps, idx n) except -1


cdef UfuncLoop find_loop(object ufunc, tuple dtypes)
