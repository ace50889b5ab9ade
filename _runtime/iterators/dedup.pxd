from libc.stdint cimport int64_t

from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.driver.protocol cimport Bounds, Stream
from coiterate._runtime.iterators.trivial cimport TrivialIterator


cdef class DedupIterator(Stream):
    cdef TrivialIterator inner
    cdef int64_t* ends
    cdef Bounds bounds

    cdef int check_bounds(self) except -1 nogil
    cdef idx take_runs(self, idx first, int64_t low, int64_t high) noexcept nogil
