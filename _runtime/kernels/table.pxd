cdef extern from "kernels/family.h":
    ctypedef struct Table "co_table":
        pass


# A module that cimports this can declare a kernel by the C name `co_kernels.family->kernel`.
cdef Table kernels "co_kernels"
