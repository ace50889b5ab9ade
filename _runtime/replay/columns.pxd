from coiterate._runtime.driver.protocol cimport Column
from coiterate._runtime.kernels.slices cimport Packed


cdef class RecordedIntegers(Column):
    cdef const char* integers
    cdef Packed packed  # its bases are NULL if the integers are simply listed
    cdef char* unpacked
