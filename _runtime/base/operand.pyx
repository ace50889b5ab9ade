"""A tensor's validated buffers, held for the runtime."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, uint8_t

import numpy as np

cdef object BYTE = np.dtype(np.uint8)


cdef class HeldArray:
    """Keeps an array's buffer exported, and so in place, while the runtime points into it.

    It stays out of the `.pxd`: a memoryview there adds 18,000 lines of C to each importer.
    """

    cdef const int32_t[::1] narrow
    cdef const int64_t[::1] wide
    cdef const uint8_t[::1] value_bytes  # one view serves every dtype


@cython.boundscheck(False)  # an empty array has an address too
cdef IndexArray hold(object array, list views) except *:
    if array is None:
        return IndexArray(NULL, 0, False)
    cdef HeldArray held = HeldArray.__new__(HeldArray)
    views.append(held)
    if array.itemsize == 8:
        held.wide = array
        return IndexArray(&held.wide[0], held.wide.shape[0], True)
    held.narrow = array
    return IndexArray(&held.narrow[0], held.narrow.shape[0], False)


cdef class Operand:
    """Holds a sparse tensor's indices and values as memoryviews, for loops to point into."""

    @cython.boundscheck(False)
    def __cinit__(self, tuple levels, object values):
        cdef HeldArray held = HeldArray.__new__(HeldArray)
        self.views, self.values = [held], values
        if values is not None:
            held.value_bytes = values.view(BYTE)
            self.first_value = <const char*>&held.value_bytes[0]
        self.levels = <LevelArrays*>PyMem_Malloc(len(levels) * sizeof(LevelArrays))
        if self.levels == NULL:
            raise MemoryError
        for level, (positions, coordinates) in enumerate(levels):
            self.levels[level].positions = hold(positions, self.views)
            self.levels[level].coordinates = hold(coordinates, self.views)

    def __dealloc__(self):
        PyMem_Free(self.levels)
