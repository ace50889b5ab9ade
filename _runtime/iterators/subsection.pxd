from libc.stdint cimport int64_t

from coiterate._runtime.iterators.sliced cimport SlicedIterator
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.iterators.affine cimport Wrapper


cdef class NonEmptySubsectionIterator(Wrapper):
    cdef int64_t width
    cdef int64_t low
    cdef int64_t high
    cdef bint has_block
    cdef idx segment
    cdef idx lane
    cdef int64_t next_window

    cdef bint take_segment(self) noexcept nogil


cdef class SubsectionTraversalIterator(SlicedIterator):
    pass
