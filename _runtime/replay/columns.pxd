from libc.stdint cimport int32_t

from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.columns.values cimport Load
from coiterate._runtime.driver.protocol cimport Column
from coiterate._runtime.kernels.slices cimport Packed, Source


cdef class RecordedIntegers(Column):
    cdef const char* integers
    cdef const int32_t* bases  # NULL if the integers are simply listed
    cdef const int32_t* ranks
    cdef char* unpacked

    cdef Packed packed(self) noexcept nogil
    cdef idx n_steps(self) noexcept nogil


cdef class RecordedLoad(Load):
    cdef RecordedIntegers places

    cdef Source by_steps(self) noexcept nogil
