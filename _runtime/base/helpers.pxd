cdef class Job:
    cdef list errors    # of all the jobs that run together
    cdef object cancel  # makes those others end soon

    cdef int run(self) except -1 nogil


cdef int run_jobs(list jobs, object cancel) except -1
cdef int raise_pending() except -1
