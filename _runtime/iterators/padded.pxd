from coiterate._runtime.wrapper cimport Wrapper


cdef class PaddedIterator(Wrapper):
    pass
