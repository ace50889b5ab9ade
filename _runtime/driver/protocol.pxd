from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t

from coiterate._runtime.base.memory cimport Scratch
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.driver.bindings cimport Bindings
from coiterate._runtime.driver.block cimport Block, Bounds

cdef enum:
    SLACK = 64  # items past a buffer's capacity that kernels may write


cdef enum Form:
    ARRAY    # data[lane]
    UNIFORM  # data[0]
    RUN      # start + step * lane
    SCALED   # start + step * the lane's coordinate


cdef class Builder
cdef class Loop


cdef class Node:
    cdef Scratch scratch
    cdef idx capacity
    cdef bint wide

    cdef int build(self, object spec, Builder builder) except -1
    cdef int begin_call(self) except -1
    cdef int end_call(self) except -1
    cdef void* allocate(self, idx size) except NULL


cdef class Stream(Node):
    cdef Loop parent
    cdef Block block

    cdef int start(self, const Bounds* bounds) except -1 nogil
    cdef int next(self) except -1 nogil
    cdef int next_ranges(self) except -1 nogil


cdef class Loop(Node):
    cdef Loop parent
    cdef Stream source
    cdef Block block
    cdef Bounds bounds
    cdef int64_t stamp
    cdef idx limit
    cdef idx lane
    cdef idx segment
    cdef int32_t* piece_offsets
    cdef int64_t* piece_starts

    cdef idx limit_rows(self, int64_t width, int64_t n_elements) except -1
    cdef int start(self, const Bounds* bounds) except -1 nogil
    cdef int next(self, bint ranged=*) except -1 nogil
    cdef void take_piece(self) noexcept nogil


cdef class Nest:
    cdef tuple frames
    cdef PyObject** items
    cdef idx depth
    cdef idx n_frames
    cdef idx bounded  # the depth of the frame that takes the bounds
    cdef const Bounds* bounds

    cdef int start(self, const Bounds* bounds) except -1 nogil
    cdef int start_frame(self) except -1 nogil
    cdef int next(self, bint ranged=*) except -1 nogil


cdef class Column(Node):
    cdef Loop frame
    cdef idx size
    cdef int64_t stamp
    cdef Form form
    cdef const char* data
    cdef int64_t start
    cdef int64_t step
    cdef const uint8_t* present  # NULL if every lane is
    cdef const int64_t* ends
    cdef char* buffer
    cdef uint8_t* flags
    cdef char* target  # a sink's wish for where the next block's values should go

    cdef int evaluate(self) except -1 nogil
    cdef int update(self) except -1 nogil
    cdef int read(self) except -1 nogil
    cdef int read_strided(self) except -1 nogil
    cdef char* output(self) noexcept nogil
    cdef void adopt(self, Column other) noexcept nogil
    cdef void use_flags(self) noexcept nogil
    cdef void require(self, const uint8_t* present) noexcept nogil


cdef class Builder:
    cdef dict classes
    cdef dict built
    cdef Scratch scratch
    cdef idx capacity
    cdef bint wide
    cdef Bindings bindings
    cdef list nodes

    cdef Node new(self, object spec)
    cdef Node node(self, object spec)
    cdef Stream stream(self, object spec, Loop parent)
    cdef Loop frame(self, object spec)
    cdef Nest nest(self, tuple specs)
    cdef Column column(self, object spec)
    cdef int64_t size(self, object slot) except? -1
    cdef const char* constant(self, object slot) except? NULL
    cdef object values(self, object slot)


cdef inline idx column_step(Column column) noexcept nogil:
    return 0 if column.form == UNIFORM else column.size


cdef inline const int64_t* integers(Column column) noexcept nogil:
    return <const int64_t*>column.data
