from libc.stdint cimport int64_t

from coiterate._runtime.base.helpers cimport Job
from coiterate._runtime.base.memory cimport Control
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.driver.block cimport Bounds
from coiterate._runtime.driver.protocol cimport Builder, Nest, Node


cdef class Sink(Node):
    cdef object target  # an array, or an Assembly; set before `build` and `begin_call`
    cdef Nest nest      # set before `build`
    cdef char* data     # where this task's positions in the array count from
    cdef int64_t task
    cdef bint ranged    # whether `consume` takes ranged blocks

    cdef int run(self, const Bounds* bounds) except -1 nogil
    cdef int consume(self) except -1 nogil
    cdef int finish(self) except -1 nogil


cdef class Tasks:
    cdef readonly int64_t count
    cdef int64_t* cuts
    cdef idx depth
    cdef object owners  # of what the next two point to
    cdef char* private
    cdef const char* identity
    cdef idx n_items  # of each private result
    cdef idx item_size
    cdef bint clears

    cdef char* cleared_result(self, int64_t task, char* result) noexcept nogil


cdef class Worker(Job):
    cdef Builder builder
    cdef Sink sink
    cdef Tasks tasks
    cdef char* data

    cdef int build(self, Builder builder, object spec, object target) except -1
    cdef int begin_call(self, Control control, object target, Tasks tasks) except -1
    cdef int run_alone(self) except -1
    cdef int end_call(self) except -1
