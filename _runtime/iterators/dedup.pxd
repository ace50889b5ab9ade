from libc.stdint cimport int64_t

from coiterate._runtime.driver.protocol cimport Stream
from coiterate._runtime.iterators.trivial cimport TrivialIterator


cdef class DedupIterator(Stream):
    cdef TrivialIterator inner
    cdef int64_t* ends
