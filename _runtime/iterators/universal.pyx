"""The universal index, and the streams that restrict another."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.driver.protocol cimport UNIFORM, Block, Bounds, Builder, Column, Loop, Stream
from coiterate._runtime.base.indices cimport index_address, index_size
from coiterate._runtime.base.platform cimport idx

from coiterate.planner.program import loops as program


cdef class UniversalIndex(Stream):
    """Every coordinate, under every parent."""

    cdef int64_t extent
    cdef int64_t low
    cdef int64_t high
    cdef int64_t cursor
    cdef const uint8_t* gate
    cdef idx next_parent
    cdef idx n_whole  # how many whole extents the buffers hold already
    cdef int32_t* offsets
    cdef void* coordinates

    cdef int build(self, object spec, Builder builder) except -1:
        self.extent = builder.size(spec.extent)
        self.block.offsets = self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.block.coordinates = self.coordinates = self.allocate(index_size(self.wide))
        self.block.counting = True
        return 0

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        self.cursor = self.low = max(bounds.low, 0)
        self.high = max(min(bounds.high, self.extent), self.low)
        self.gate, self.next_parent = bounds.gate, 0
        cdef bint whole = self.gate == NULL and self.high - self.low == self.extent
        self.block.extent = self.extent if whole else 0
        return 0

    cdef int next(self) except -1 nogil:
        cdef Block* block = &self.block
        cdef idx count, n = 0, parent = self.next_parent, n_parents = self.parent.block.n_lanes
        if parent == n_parents:
            return 0
        block.first, block.n_segments, block.open = parent, 0, False
        if 0 < block.extent <= self.capacity:
            self.take_whole(min(n_parents - parent, self.capacity // block.extent))
            return 1
        self.n_whole = 0
        while parent < n_parents and n < self.capacity:
            self.offsets[block.n_segments] = n
            block.n_segments += 1
            if self.gate == NULL or self.gate[parent]:
                count = min(self.high - self.cursor, self.capacity - n)
                copy.count_up(
                    index_address(self.coordinates, self.wide, n), self.wide, self.cursor, 1, count)
                n += count
                block.open = self.cursor + count < self.high
                self.cursor = self.cursor + count if block.open else self.low
            parent += not block.open
        self.offsets[block.n_segments] = block.n_lanes = n
        self.next_parent = parent
        return 1

    cdef void take_whole(self, idx n_segments) noexcept nogil:
        """Every such block has the same offsets and coordinates, so they are written once."""
        cdef idx segment, extent = self.extent
        self.offsets[0] = 0
        for segment in range(self.n_whole, n_segments):
            self.offsets[segment + 1] = (segment + 1) * extent
            copy.count_up(
                index_address(self.coordinates, self.wide, segment * extent), self.wide, 0, 1,
                extent)
        self.n_whole = max(self.n_whole, n_segments)
        self.block.n_segments, self.block.n_lanes = n_segments, n_segments * extent
        self.next_parent += n_segments


cdef class GatedStream(Stream):
    """Has no lanes under the parents where a column is false."""

    cdef Stream inner
    cdef Column gate
    cdef uint8_t* both

    cdef int build(self, object spec, Builder builder) except -1:
        self.inner = builder.stream(spec.inner, self.parent)
        self.gate = builder.column(spec.gate)
        self.both = <uint8_t*>self.allocate(1)
        return 0

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        cdef Bounds inner = bounds[0]
        cdef idx parent
        self.gate.update()
        if self.gate.form != UNIFORM or not self.gate.data[0]:
            self.gate.read()
            inner.gate = <const uint8_t*>self.gate.data
            if bounds.gate != NULL:
                for parent in range(self.parent.block.n_lanes):
                    self.both[parent] = inner.gate[parent] & bounds.gate[parent]
                inner.gate = self.both
        return self.inner.start(&inner)

    cdef int next(self) except -1 nogil:
        cdef int more = self.inner.next()
        self.block = self.inner.block
        return more

    cdef int next_ranges(self) except -1 nogil:
        cdef int more = self.inner.next_ranges()
        self.block = self.inner.block
        return more


cdef class ValueStream(Stream):
    """The lanes of a frame where a column is present, with its values."""

    cdef Loop frame
    cdef Column column
    cdef int32_t* offsets
    cdef int32_t* ranks
    cdef char* coordinates
    cdef char* values

    cdef int build(self, object spec, Builder builder) except -1:
        self.column = builder.column(spec.column)
        self.frame = self.column.frame
        self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.ranks = <int32_t*>self.allocate(sizeof(int32_t))
        self.coordinates = <char*>self.allocate(index_size(self.wide))
        self.values = <char*>self.allocate(self.column.size)
        self.block.sizes[0] = self.column.size
        return 0

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        return self.frame.start(bounds)

    cdef int next(self) except -1 nogil:
        cdef const Block* inner = &self.frame.block
        cdef Block* block = &self.block
        if not self.frame.next():
            return 0
        self.column.read()
        cdef const uint8_t* present = self.column.present
        block.first, block.n_segments, block.open = inner.first, inner.n_segments, inner.open
        if present == NULL:
            block.n_lanes, block.offsets = inner.n_lanes, inner.offsets
            block.coordinates, block.values[0] = inner.coordinates, self.column.data
            return 1
        copy.compact_offsets(self.offsets, inner.offsets, inner.n_segments, present, self.ranks)
        copy.compact(self.values, self.column.data, present, inner.n_lanes, self.column.size)
        block.n_lanes = copy.compact(
            self.coordinates, <const char*>inner.coordinates, present, inner.n_lanes,
            index_size(self.wide))
        block.offsets, block.coordinates = self.offsets, self.coordinates
        block.values[0] = self.values
        return 1


NODES = {program.Universal: UniversalIndex, program.Gated: GatedStream, program.Values: ValueStream}
