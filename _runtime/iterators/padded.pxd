from coiterate._runtime.iterators.affine cimport Wrapper


cdef class PaddedIterator(Wrapper):
    pass
