"""The dedup iterator: a run of equal coordinates is one lane, whose children are the whole run."""

from libc.stdint cimport int32_t, int64_t

from coiterate._runtime.driver.protocol cimport Block, Bounds, Builder
from coiterate._runtime.base.indices cimport gallop, index_at, search, set_index
from coiterate._runtime.base.operand cimport IndexArray
from coiterate._runtime.base.platform cimport idx

from coiterate.planner.program import loops as program

# Runs up to this long end sooner by scanning than by galloping.
cdef int64_t SHORT_RUN = 32


cdef inline int64_t run_end(
    IndexArray level, int64_t start, int64_t end, int64_t coordinate
) noexcept nogil:
    cdef int64_t scanned = min(start + SHORT_RUN, end)
    start += 1
    while start < scanned and index_at(level.data, level.wide, start) == coordinate:
        start += 1
    if start < scanned:
        return start
    return gallop(level.data, level.wide, start, end, coordinate + 1)


cdef class DedupIterator(Stream):
    """It walks the fibers that the trivial iterator finds, and writes into that one's buffers."""

    cdef int build(self, object spec, Builder builder) except -1:
        self.inner = <TrivialIterator>builder.stream(spec.inner, self.parent)
        self.block.offsets = self.inner.offsets
        self.block.coordinates = self.inner.coordinates
        self.block.positions[0] = self.inner.positions
        self.block.ends[0] = self.ends = <int64_t*>self.allocate(sizeof(int64_t))
        return 0

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        return self.inner.find_fibers(bounds)

    cdef int next(self) except -1 nogil:
        cdef Block* block = &self.block
        cdef IndexArray level = self.inner.fibers.coordinates
        cdef int32_t* offsets = self.inner.offsets
        cdef int64_t* starts = self.inner.positions
        cdef int64_t* ends = self.ends
        cdef void* coordinates = self.inner.coordinates
        cdef idx parent = self.inner.next_parent, n = 0, capacity = self.capacity
        cdef bint wide = self.wide, descending = self.inner.descending
        cdef int64_t low, high, coordinate
        if parent == self.inner.n_parents:
            return 0
        block.first, block.n_segments, block.open = parent, 0, False
        while parent < self.inner.n_parents and n < capacity:
            offsets[block.n_segments] = n
            block.n_segments += 1
            low, high = self.inner.lows[parent], self.inner.highs[parent]
            while low < high and n < capacity:
                coordinate = index_at(level.data, level.wide, high - 1 if descending else low)
                if descending:
                    ends[n] = high
                    high = starts[n] = search(level.data, level.wide, low, high, coordinate)
                else:
                    starts[n] = low
                    low = ends[n] = run_end(level, low, high, coordinate)
                set_index(coordinates, wide, n, coordinate)
                n += 1
            self.inner.lows[parent], self.inner.highs[parent] = low, high
            block.open = low < high
            parent += not block.open
        offsets[block.n_segments] = block.n_lanes = n
        self.inner.next_parent = parent
        return 1


NODES = {program.Dedup: DedupIterator}
