from libc.stdint cimport int64_t

from coiterate._runtime.base.platform cimport idx


cdef class Control:
    cdef readonly int64_t bytes_left
    cdef int64_t cancelled
    cdef int64_t next_task
    cdef readonly int64_t tasks_done
    cdef public object on_poll

    cdef int spend(self, int64_t n_bytes, const char* purpose) except -1 nogil


cdef class Scratch:
    cdef Control control
    cdef char* chunk
    cdef char* cursor
    cdef idx room
    cdef unsigned ticks
    cdef double last_poll
    cdef int64_t n_lanes  # that its loops have given, and `report_lanes` has yet to count
    cdef bint single_use  # its nodes hold something of one call, and are not to be kept

    cdef void* allocate(self, idx n_items, idx size) except NULL
    cdef int poll(self) except -1 nogil
    cdef void report_lanes(self) noexcept nogil


cdef class Growable:
    cdef Control control
    cdef const char* purpose
    cdef char* data
    cdef int64_t n_bytes

    cdef int reserve(self, int64_t n_bytes) except -1 nogil
    cdef int renew(self, int64_t n_bytes) except -1 nogil
    cdef void release(self) noexcept nogil
    cdef object into_array(self, object dtype, int64_t n_items)


cdef Growable new_growable(Control control, const char* purpose)
