"""An intersection with a fiber that stays the same over many parents, by a table of it."""

from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint32_t
from libc.string cimport memset

from coiterate._runtime.driver.protocol cimport Block, Bounds, Builder, Stream, integers
from coiterate._runtime.iterators.level cimport Fibers, Range, fiber_at
from coiterate._runtime.base.indices cimport gallop, index_at, index_size, index_t
from coiterate._runtime.base.memory cimport Growable, new_growable
from coiterate._runtime.base.operand cimport IndexArray
from coiterate._runtime.base.platform cimport idx, prefetch
from coiterate._runtime.iterators.trivial cimport TrivialIterator
from coiterate._runtime.iterators.affine cimport Segment, segment_at

from coiterate.planner.program import loops as program


cdef extern from "kernels/lookup.h" nogil:
    void number_coordinates "co_number_coordinates"(
        uint32_t* table, const void* coordinates, bint wide, int64_t start, int64_t end,
        uint32_t first)
    idx keep_loaded "co_keep_loaded"(
        int64_t* kept, const uint32_t* table, uint32_t epoch, const void* coordinates, bint wide,
        int64_t start, int64_t end)


cdef enum:
    PREFETCH_SEGMENTS = 8
    SEARCH_COST = 32  # in coordinates looked up in the table
    WORK_A_BLOCK = 1 << 16  # likewise; it bounds the time between polls
    LONGEST_RANGES = 1 << 30


cdef class LookupJoin(Stream):
    cdef Stream inner
    cdef Fibers fibers
    cdef Range loaded
    # By coordinate: `epoch` plus how far into the loaded fiber its run ends, and how far in it
    # starts. What earlier fibers left is no more than `epoch`, so it need not be cleared.
    cdef uint32_t epoch
    cdef Growable run_ends
    cdef Growable run_starts
    cdef int32_t* offsets
    cdef void* coordinates
    cdef int64_t* positions
    cdef int64_t* matches
    cdef int64_t* match_ends
    # How far the inner block has been read: whole segments, and lanes of the next.
    cdef bint has_block
    cdef idx segment
    cdef idx n_read

    cdef int build(self, object spec, Builder builder) except -1:
        self.inner = builder.stream(spec.inner, self.parent)
        self.fibers = <Fibers>builder.node(spec.fibers)
        if spec.whole_fibers:
            lift_capacity(<TrivialIterator?>self.inner)
        self.block.offsets = self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.block.coordinates = self.coordinates = self.allocate(index_size(self.wide))
        self.block.positions[0] = self.positions = <int64_t*>self.allocate(sizeof(int64_t))
        self.block.positions[1] = self.matches = <int64_t*>self.allocate(sizeof(int64_t))
        if not self.fibers.unique:
            self.block.ends[1] = self.match_ends = <int64_t*>self.allocate(sizeof(int64_t))
        return 0

    cdef int begin_call(self) except -1:
        self.loaded, self.epoch = Range(0, 0), 0
        self.run_ends = self.new_table()
        self.run_starts = None if self.fibers.unique else self.new_table()
        return 0

    cdef int end_call(self) except -1:
        self.run_ends = self.run_starts = None
        return 0

    cdef Growable new_table(self):
        cdef Growable table = new_growable(self.scratch.control, "a lookup table")
        table.renew((self.fibers.size + 1) * sizeof(int32_t))
        return table

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        self.fibers.read()
        self.has_block = False
        return self.inner.start(bounds)

    cdef int next(self) except -1 nogil:
        cdef const Block* inner = &self.inner.block
        cdef Block* block = &self.block
        cdef idx lane
        if not self.has_block:
            if not self.inner.next_ranges():
                return 0
            self.segment = self.n_read = 0
        cdef idx first = self.segment
        if self.wide:
            block.n_lanes = keep_matches(self, inner, <int64_t*>self.coordinates)
        else:
            block.n_lanes = keep_matches(self, inner, <int32_t*>self.coordinates)
        if inner.positions[0] != NULL:
            for lane in range(block.n_lanes):
                self.positions[lane] = inner.positions[0][self.positions[lane]]
        self.has_block = self.segment < inner.n_segments
        block.open = self.n_read > 0 if self.has_block else inner.open
        block.first = inner.first + first
        block.n_segments = self.segment - first + (self.n_read > 0)
        self.offsets[block.n_segments] = block.n_lanes
        return 1


cdef void lift_capacity(TrivialIterator inner) noexcept:
    """One that copies no coordinates can give whole fibers, however long, to be searched."""
    if inner.fibers.coordinates.wide == inner.wide:
        inner.capacity = LONGEST_RANGES


cdef inline void load(LookupJoin self, Range fiber) noexcept nogil:
    cdef IndexArray level = self.fibers.coordinates
    cdef int64_t at, epoch = <int64_t>self.epoch + self.loaded.end - self.loaded.start
    cdef uint32_t* ends = <uint32_t*>self.run_ends.data
    cdef uint32_t* starts
    if epoch + fiber.end - fiber.start > UINT32_MAX:
        epoch = 0
        memset(ends, 0, self.run_ends.n_bytes)
    number_coordinates(ends, level.data, level.wide, fiber.start, fiber.end, epoch + 1)
    if self.match_ends != NULL:
        starts = <uint32_t*>self.run_starts.data
        for at in range(fiber.end - 1, fiber.start - 1, -1):
            starts[index_at(level.data, level.wide, at)] = at - fiber.start
    self.loaded, self.epoch = fiber, epoch


cdef idx keep_matches(LookupJoin self, const Block* block, index_t* out) noexcept nogil:
    """Read on in the inner block until ours is full; gives the number of lanes."""
    cdef const index_t* coordinates = <const index_t*>block.coordinates
    cdef const uint32_t* ends = <const uint32_t*>self.run_ends.data
    cdef const int64_t* parents = integers(self.fibers.parents) + block.first
    cdef bint by_parent = self.fibers.parents.present == NULL and self.fibers.parent_ends is None
    cdef int64_t* kept = self.positions
    cdef int32_t* offsets = self.offsets - self.segment
    cdef int64_t at, stop, parent = -1, search_work = 0
    cdef idx first, n = 0, capacity = self.capacity, work = 0
    cdef idx number = self.segment, n_read = self.n_read
    cdef Segment segment
    cdef Range fiber
    while number < block.n_segments and n < capacity and work < WORK_A_BLOCK:
        offsets[number] = first = n
        segment = segment_at(block, number)
        if block.ranged:
            at = block.starts[number + PREFETCH_SEGMENTS]  # a buffer has slack
            prefetch(coordinates, at * sizeof(index_t))
            prefetch(coordinates, at * sizeof(index_t) + 64)
        at, stop = segment.start + n_read, segment.end
        if at < stop and (parents[number] != parent or not by_parent):
            parent, fiber = parents[number], fiber_at(self.fibers, block.first + number)
            search_work = (fiber.end - fiber.start) * SEARCH_COST
            if fiber.start != self.loaded.start or fiber.end != self.loaded.end:
                load(self, fiber)
        if stop - at > search_work:
            work += search_work
            n = search_segment(self, block, segment, at, n)
            if n == capacity:
                stop = kept[n - 1] + 1
        else:
            if stop - at > capacity - n:
                if n:  # the next block may have room for all of it
                    break
                stop = at + capacity
            work += stop - at
            n += keep_loaded(
                kept + n, ends + segment.shift, self.epoch, coordinates, index_t is int64_t,
                at, stop)
        if n > first:
            describe_matches(self, block, segment, out, first, n)
        if stop < segment.end:
            n_read = stop - segment.start
            break
        number, n_read = number + 1, 0
    self.segment, self.n_read = number, n_read
    return n


cdef inline void describe_matches(
    LookupJoin self, const Block* block, Segment segment, index_t* out, idx first, idx end
) noexcept nogil:
    """From where the kept lanes' coordinates are, work out those and both sides' positions."""
    cdef const index_t* coordinates = <const index_t*>block.coordinates
    cdef const uint32_t* ends = <const uint32_t*>self.run_ends.data
    cdef int64_t* kept = self.positions
    cdef int64_t* matches = self.matches
    cdef int64_t to_position = 0 if block.positions[0] != NULL else segment.position - segment.start
    cdef int64_t coordinate, to_match = self.loaded.start - self.epoch - 1
    cdef idx lane
    for lane in range(first, end):
        coordinate = coordinates[kept[lane]] + segment.shift
        out[lane], matches[lane] = <index_t>coordinate, ends[coordinate] + to_match
        kept[lane] += to_position
    if self.match_ends != NULL:
        for lane in range(first, end):
            self.match_ends[lane] = matches[lane] + 1
            matches[lane] = self.loaded.start + (<uint32_t*>self.run_starts.data)[out[lane]]


cdef idx search_segment(
    LookupJoin self, const Block* block, Segment segment, int64_t at, idx n
) noexcept nogil:
    """Keep each place from `at` on that holds a loaded coordinate, while the block has room."""
    cdef IndexArray level = self.fibers.coordinates
    cdef int64_t wanted = index_at(block.coordinates, self.wide, at) + segment.shift
    cdef int64_t position = gallop(
        level.data, level.wide, self.loaded.start, self.loaded.end, wanted)
    while position < self.loaded.end and n < self.capacity:
        wanted = index_at(level.data, level.wide, position) - segment.shift
        at = gallop(block.coordinates, self.wide, at, segment.end, wanted)
        if at == segment.end:
            break
        if index_at(block.coordinates, self.wide, at) == wanted:
            self.positions[n] = at
            n, at = n + 1, at + 1
        position += 1
    return n


NODES = {program.Lookup: LookupJoin}
