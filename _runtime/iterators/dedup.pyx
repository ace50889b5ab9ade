"""The dedup iterator: a run of equal coordinates is one lane, whose children are the whole run."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from coiterate._runtime.driver.protocol cimport Block, Bounds, Builder
from coiterate._runtime.base.indices cimport gallop, index_at, index_t, search, set_index
from coiterate._runtime.base.operand cimport IndexArray
from coiterate._runtime.base.platform cimport idx, lowest_bit, prefetch
from coiterate._runtime.base.sorted_guard cimport refuse_disorder

from coiterate.planner.program import loops as program

# Runs up to this long end sooner by scanning than by galloping.
cdef int64_t SHORT_RUN = 32

cdef enum:
    WORD = 64  # coordinates that are compared with their neighbours at once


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


cdef inline uint64_t changes(const index_t* coordinates) noexcept nogil:
    """Gives a bit for each of a word of coordinates, set if the one after it differs."""
    cdef uint8_t[WORD] differs
    cdef uint64_t eight, bits = 0
    cdef int k, byte
    for k in range(WORD):
        differs[k] = coordinates[k] != coordinates[k + 1]
    for k in range(0, WORD, 8):
        eight = 0
        for byte in range(8):
            eight |= <uint64_t>differs[k + byte] << 8 * byte
        bits |= (eight * 0x0102040810204080ULL >> 56) << k  # gathers the bytes' low bits
    return bits


cdef idx find_run_ends(
    const index_t* coordinates, int64_t at, int64_t end, int64_t* ends, idx room
) noexcept nogil:
    """Lists where runs end, a word at a time, while a word fits both the fiber and `room`."""
    cdef uint64_t bits
    cdef idx n = 0
    while at + WORD < end and n + WORD <= room:
        prefetch(coordinates + at, 1024)
        bits = changes(coordinates + at)
        if not bits:
            at = gallop(
                coordinates, index_t is int64_t, at + WORD, end, <int64_t>coordinates[at] + 1)
            ends[n] = at
            n += 1
            continue
        while bits:
            ends[n] = at + lowest_bit(bits) + 1
            bits &= bits - 1
            n += 1
        at += WORD
    return n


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
        self.bounds = bounds[0]
        return self.inner.find_fibers(bounds)

    cdef int check_bounds(self) except -1 nogil:
        """Refuses lanes outside the bounds, which a search gives only if order has been lost."""
        cdef const Block* block = &self.block
        cdef int64_t low = self.bounds.low, high = self.bounds.high
        cdef idx segment, lane
        if self.bounds.lows == NULL and low <= 0 and high >= self.inner.fibers.size:
            return 0
        for segment in range(block.n_segments):
            if self.bounds.lows != NULL:
                low = self.bounds.lows[block.first + segment]
                high = self.bounds.highs[block.first + segment]
            for lane in range(block.offsets[segment], block.offsets[segment + 1]):
                if not low <= index_at(block.coordinates, self.wide, lane) < high:
                    refuse_disorder()
        return 0

    cdef int next(self) except -1 nogil:
        cdef Block* block = &self.block
        cdef IndexArray level = self.inner.fibers.coordinates
        cdef int32_t* offsets = self.inner.offsets
        cdef int64_t* starts = self.inner.positions
        cdef int64_t* ends = self.ends
        cdef void* coordinates = self.inner.coordinates
        cdef idx parent = self.inner.next_parent, n = 0, n_runs, lane, capacity = self.capacity
        cdef bint wide = self.wide, descending = self.inner.descending
        cdef int64_t low, high, coordinate
        if parent == self.inner.n_parents:
            return 0
        block.first, block.n_segments, block.open = parent, 0, False
        while parent < self.inner.n_parents and n < capacity:
            offsets[block.n_segments] = n
            block.n_segments += 1
            low, high = self.inner.lows[parent], self.inner.highs[parent]
            if high - low > WORD and not descending:
                if level.wide:
                    n_runs = find_run_ends(
                        <const int64_t*>level.data, low, high, ends + n, capacity - n)
                else:
                    n_runs = find_run_ends(
                        <const int32_t*>level.data, low, high, ends + n, capacity - n)
                for lane in range(n, n + n_runs):
                    set_index(coordinates, wide, lane, index_at(level.data, level.wide, low))
                    starts[lane], low = low, ends[lane]
                n += n_runs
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
        self.check_bounds()
        return 1


NODES = {program.Dedup: DedupIterator}
