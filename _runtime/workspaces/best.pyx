"""The stream behind `topk` and `argmax`: each parent's greatest lanes, in order of coordinate.

Only the lanes that are still in the running are held, and only those that stay are sorted.
"""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.driver.protocol cimport Block, Bounds, Builder, Column, Stream
from coiterate._runtime.base.indices cimport index_address, index_at, index_size
from coiterate._runtime.base.memory cimport Growable, new_growable
from coiterate._runtime.base.platform cimport idx

from coiterate.planner.program import selection as program


cdef extern from "kernels/keep_best.h" nogil:
    ctypedef struct Heap "co_best":
        char* values
        int64_t* coordinates
        int64_t n
        int64_t most
        bint is_heap
        bint ascending
        bint nan_wins

    ctypedef struct Kernels "co_best_kernels":
        void (*offer)(Heap*, const char*, const void*, int, idx) noexcept nogil
        void (*put_in_order)(Heap*) noexcept nogil

    Kernels kernels_for "co_kernels.keep_best->best_kernels_for"(char kind, idx size)


cdef class Best(Stream):
    cdef Stream inner
    cdef Column background
    cdef int64_t extent
    cdef bint ordered
    cdef idx size
    cdef Kernels kernels
    cdef Heap heap
    cdef Growable kept_values
    cdef Growable kept_coordinates

    cdef idx next_parent
    cdef idx n_segments_left  # of the inner stream's block
    cdef int64_t n_left  # of the heap's entries, to be given out

    cdef int32_t* offsets
    cdef void* coordinates
    cdef char* values

    cdef int build(self, object spec, Builder builder) except -1:
        dtype = spec.inner.column.dtype
        self.inner = builder.stream(spec.inner, self.parent)
        self.background = builder.column(spec.background)
        self.extent, self.ordered = builder.size(spec.extent), spec.ordered
        self.block.sizes[0] = self.size = dtype.itemsize
        self.kernels = kernels_for(ord(dtype.kind), self.size)
        memcpy(&self.heap.most, builder.constant(spec.count), sizeof(int64_t))
        self.heap.nan_wins = spec.nan_wins
        self.block.offsets = self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.block.coordinates = self.coordinates = self.allocate(index_size(self.wide))
        self.block.values[0] = self.values = <char*>self.allocate(self.size)
        return 0

    cdef int begin_call(self) except -1:
        self.kept_values = new_growable(self.scratch.control, "a selection")
        self.kept_coordinates = new_growable(self.scratch.control, "a selection")
        return 0

    cdef int end_call(self) except -1:
        self.kept_values = self.kept_coordinates = None
        return 0

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        self.next_parent = self.n_segments_left = self.n_left = 0
        return self.inner.start(bounds)

    cdef int next(self) except -1 nogil:
        cdef Block* block = &self.block
        cdef idx count, n = 0, parent = self.next_parent, n_parents = self.parent.block.n_lanes
        cdef int64_t first
        if parent == n_parents:
            return 0
        block.first, block.open = parent, False
        while parent < n_parents and n < self.capacity:
            self.offsets[parent - block.first] = n
            if self.n_left == 0:
                self.select(parent)
            first, count = self.heap.n - self.n_left, min(self.n_left, self.capacity - n)
            if count:
                memcpy(
                    self.values + n * self.size, self.heap.values + first * self.size,
                    count * self.size)
                copy.shift(
                    index_address(self.coordinates, self.wide, n), self.wide,
                    self.heap.coordinates + first, True, 0, count)
            n += count
            self.n_left -= count
            block.open = self.n_left > 0
            parent += not block.open
        block.n_segments = parent - block.first + block.open
        self.offsets[block.n_segments] = block.n_lanes = n
        self.next_parent = parent
        return 1

    cdef int select(self, idx parent) except -1 nogil:
        """Read the next parent's lanes to their end, and leave the best in the heap's arrays."""
        cdef const Block* block = &self.inner.block
        cdef const int32_t* offsets
        cdef const void* coordinates
        cdef int64_t n_lanes = 0, gap = 0  # every coordinate before `gap` has been seen
        cdef idx n
        cdef bint more = True
        self.heap.n, self.heap.is_heap, self.heap.ascending = 0, False, self.ordered
        while more and (self.n_segments_left or self.next_block()):
            offsets = block.offsets + block.n_segments - self.n_segments_left
            self.n_segments_left -= 1
            more = block.open and self.n_segments_left == 0
            n = offsets[1] - offsets[0]
            if n == 0:
                continue
            coordinates = index_address(block.coordinates, self.wide, offsets[0])
            self.offer(block.values[0] + offsets[0] * self.size, coordinates, self.wide, n)
            if self.background is not None and gap == n_lanes:
                gap += count_adjacent(coordinates, self.wide, gap, n)
            n_lanes += n
        if self.background is not None and n_lanes and gap < self.extent:
            self.background.read()
            self.heap.ascending = False
            self.offer(self.background.data + parent * self.size, &gap, True, 1)
        if self.heap.n > 1:
            self.kernels.put_in_order(&self.heap)
        self.n_left = self.heap.n
        return 0

    cdef int next_block(self) except -1 nogil:
        """Move to the inner stream's next block that has a segment, or give 0."""
        while self.inner.next():
            self.n_segments_left = self.inner.block.n_segments
            if self.n_segments_left:
                return 1
        return 0

    cdef inline int offer(
        self, const char* values, const void* coordinates, bint wide, idx n
    ) except -1 nogil:
        cdef int64_t room = min(self.heap.n + n, self.heap.most)
        if room * self.size > self.kept_values.n_bytes:
            self.kept_values.reserve(room * self.size)
            self.heap.values = self.kept_values.data
        if room * <idx>sizeof(int64_t) > self.kept_coordinates.n_bytes:
            self.kept_coordinates.reserve(room * sizeof(int64_t))
            self.heap.coordinates = <int64_t*>self.kept_coordinates.data
        if room:
            self.kernels.offer(&self.heap, values, coordinates, wide, n)
        return 0


cdef inline idx count_adjacent(
    const void* coordinates, bint wide, int64_t first, idx n
) noexcept nogil:
    """How many of `n` increasing coordinates count up from `first` without a gap."""
    cdef idx lane = 0
    if index_at(coordinates, wide, n - 1) == first + n - 1:
        return n
    while lane < n and index_at(coordinates, wide, lane) == first + lane:
        lane += 1
    return lane


NODES = {program.Best: Best}
