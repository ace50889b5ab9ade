cimport numpy as cnp

from coiterate._runtime.base.platform cimport idx

# NumPy's own declaration of this type does not say that it runs without the GIL.
ctypedef void (*LoopFunction)(char**, cnp.npy_intp*, cnp.npy_intp*, void*) noexcept nogil


cdef class UfuncLoop:
    cdef object ufunc
    cdef tuple dtypes
    cdef LoopFunction function  # NULL if the ufunc exposes no loop
    cdef void* data
    cdef int n_arguments

    # The inputs, then the output; steps are in bytes.
    cdef int call(self, char** arguments, const idx* steps, idx n) except -1 nogil
    cdef int combine(
        self, char* out, idx out_step, const char* a, idx a_step, const char* b, idx b_step, idx n
    ) except -1 nogil
    cdef int call_ufunc(self, char** arguments, const idx* steps, idx n) except -1


cdef UfuncLoop find_loop(object ufunc, tuple dtypes)
