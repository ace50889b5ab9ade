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
    SCALED   # start + step * indices[lane]


cdef enum:
    # How a kernel may be able to read a column, beside as an array with one item for each lane.
    GATHERED = 1  # base[indices[lane]]
    REPEATED = 2  # base[segment]
    STEPPED = 4   # with any `step` between items, which is 0 if they are all one
    ROWS = 8      # base[shifts[segment] + the lane's place in it]; asked only of equal segments


cdef struct View:
    # Where a column's items lie. With `indices`, a lane's place is `shift + indices[lane]`, plus
    # `shifts[segment]` if there are any. In a ranged block, lanes count from the block's `starts`.
    const char* base  # NULL in a view of positions, which are those places themselves
    idx step  # in bytes, from one place to the next
    const void* indices
    bint wide
    int64_t shift
    const int64_t* shifts
    bint per_segment
    const uint8_t* present  # by lane, or with `per_segment` by segment; NULL if all are


cdef class Builder
cdef class Column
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
    cdef bint is_read_by_loop  # and not by another stream

    cdef int start(self, const Bounds* bounds) except -1 nogil
    cdef int next(self) except -1 nogil
    cdef int next_ranges(self) except -1 nogil


cdef class Loop(Node):
    cdef Loop parent
    cdef Stream source
    cdef Block block
    cdef Bounds bounds
    cdef int64_t stamp  # changes with the block
    cdef bint one_each  # every segment has exactly one lane, as under a subscript `g[e]`
    cdef const int32_t* single_offsets  # which its stream then gives

    # It may show its stream's block a piece at a time, from this lane and segment on.
    cdef idx limit
    cdef idx lane
    cdef idx segment
    cdef int32_t* piece_offsets
    cdef int64_t* piece_starts

    # If it is shared. The builder owns the nodes in these two lists.
    cdef idx n_readers
    cdef void* first_fold  # a Column, linked by `next_fold`
    cdef int64_t held_for  # the stamp of the parent block whose lanes are all in `block`
    cdef bint is_unread
    cdef void* next_shared
    # If loops directly inside it are shared.
    cdef void* first_shared  # a Loop, linked by `next_shared`
    cdef idx n_likely_to_fit

    cdef idx limit_rows(self, int64_t width, int64_t n_elements) except -1
    cdef int add_reader(self, Column fold) except -1
    cdef int start(self, const Bounds* bounds, Column fold=*) except -1 nogil
    cdef int next(self, bint ranged=*) except -1 nogil
    cdef void list_coordinates(self) noexcept nogil
    cdef void take_piece(self, idx n_lanes) noexcept nogil
    cdef int fit_shared_loops(self, idx lane, idx segment) except -1 nogil
    cdef void trim_held_blocks(self) noexcept nogil
    cdef idx hold_first_block(self) except -1 nogil


cdef class Nest:
    cdef tuple loops
    cdef PyObject** items
    cdef idx depth
    cdef idx n_loops
    cdef idx bounded  # the depth of the loop that takes the bounds
    cdef const Bounds* bounds

    cdef int start(self, const Bounds* bounds) except -1 nogil
    cdef int start_loop(self) except -1 nogil
    cdef int next(self, bint ranged=*) except -1 nogil


cdef class Column(Node):
    cdef Loop loop
    cdef idx size
    cdef int64_t stamp
    cdef Form form
    cdef const char* data
    cdef int64_t start
    cdef int64_t step
    cdef const void* indices
    cdef bint has_wide_indices
    cdef const uint8_t* present  # NULL if every lane is
    cdef const int64_t* ends
    cdef char* buffer
    cdef uint8_t* flags
    cdef char* target  # a sink's wish for where the next block's values should go
    cdef void* next_fold

    cdef int evaluate(self) except -1 nogil
    cdef int update(self) except -1 nogil
    cdef int read(self) except -1 nogil
    cdef int read_strided(self) except -1 nogil
    cdef int view(self, View* view, int accepted) except -1 nogil
    cdef int view_positions(self, View* view, bint may_shift_segments) except -1 nogil
    cdef bint can_view_ranges(self, int accepted) noexcept nogil
    cdef char* output(self) noexcept nogil
    cdef void adopt(self, Column other, idx first=*) noexcept nogil
    cdef void use_flags(self) noexcept nogil
    cdef void require(self, const uint8_t* present) noexcept nogil


cdef class Builder:
    cdef dict classes
    cdef dict built
    cdef object formulas  # by the column that each is built in place of
    cdef Scratch scratch
    cdef idx capacity
    cdef bint wide
    cdef Bindings bindings
    cdef list nodes
    cdef int32_t* single_offsets

    cdef const int32_t* offsets_of_one_each(self) except NULL
    cdef Node new(self, object spec)
    cdef Node node(self, object spec)
    cdef Stream stream(self, object spec, Loop parent)
    cdef Loop loop(self, object spec)
    cdef Nest nest(self, tuple specs)
    cdef Column column(self, object spec)
    cdef int64_t size(self, object slot) except? -1
    cdef const char* constant(self, object slot) except? NULL
    cdef object values(self, object slot)


cdef inline idx column_step(Column column) noexcept nogil:
    return 0 if column.form == UNIFORM else column.size


cdef inline View items_view(const char* base, idx step, const uint8_t* present) noexcept nogil:
    return View(
        base=base, step=step, indices=NULL, wide=False, shift=0, shifts=NULL, per_segment=False,
        present=present)


cdef inline View positions_view(
    const void* indices, bint wide, int64_t shift, const uint8_t* present
) noexcept nogil:
    return View(
        base=NULL, step=0, indices=indices, wide=wide, shift=shift, shifts=NULL, per_segment=False,
        present=present)


cdef inline const int64_t* integers(Column column) noexcept nogil:
    return <const int64_t*>column.data
