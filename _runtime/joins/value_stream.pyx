"""The value stream: turns a computed column into a stream, so that a join can merge it."""

from libc.stdint cimport int32_t, uint8_t

from coiterate._runtime.base.indices cimport index_size
from coiterate._runtime.driver.block cimport Block, Bounds
from coiterate._runtime.driver.protocol cimport Builder, Column, Loop, Stream
from coiterate._runtime.kernels cimport copy

from coiterate.planner.program import loops as program


cdef class ValueStream(Stream):
    """The lanes of a loop where a column is present, with its values."""

    cdef Loop loop
    cdef Column column
    cdef int32_t* offsets
    cdef int32_t* ranks
    cdef char* coordinates
    cdef char* values

    cdef int build(self, object spec, Builder builder) except -1:
        self.column = builder.column(spec.column)
        self.loop = self.column.loop
        self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.ranks = <int32_t*>self.allocate(sizeof(int32_t))
        self.coordinates = <char*>self.allocate(index_size(self.wide))
        self.values = <char*>self.allocate(self.column.size)
        self.block.sizes[0] = self.column.size
        return 0

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        return self.loop.start(bounds)

    cdef int next(self) except -1 nogil:
        cdef const Block* inner = &self.loop.block
        cdef Block* block = &self.block
        if not self.loop.next():
            return 0
        self.loop.list_coordinates()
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


NODES = {program.Values: ValueStream}
