"""An intersection with a fiber that stays the same over many parents, by a table of it."""

from libc.stdint cimport int32_t, int64_t

from coiterate._runtime.core cimport Block, Bounds, Builder, Stream
from coiterate._runtime.fibers cimport Fibers, Range, fiber_at
from coiterate._runtime.indices cimport index_at, index_size, index_t
from coiterate._runtime.memory cimport Growable, new_growable
from coiterate._runtime.operand cimport IndexArray
from coiterate._runtime.system cimport idx, prefetch
from coiterate._runtime.wrapper cimport Segment, segment_at

from coiterate.planner import program

cdef idx PREFETCH_SEGMENTS = 8


cdef class LookupJoin(Stream):
    cdef Stream inner
    cdef Fibers fibers
    cdef Range loaded
    # By coordinate: how far into the loaded fiber its run ends, or 0; and where the run starts.
    cdef Growable run_ends
    cdef Growable run_starts
    cdef int32_t* offsets
    cdef void* coordinates
    cdef int64_t* positions
    cdef int64_t* matches
    cdef int64_t* match_ends

    cdef int build(self, object spec, Builder builder) except -1:
        self.inner = builder.stream(spec.inner, self.parent)
        self.fibers = <Fibers>builder.node(spec.fibers)
        self.run_ends = new_growable(self.scratch.control, "a lookup table")
        self.run_ends.renew((self.fibers.size + 1) * sizeof(int32_t))
        self.block.offsets = self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.block.coordinates = self.coordinates = self.allocate(index_size(self.wide))
        self.block.positions[0] = self.positions = <int64_t*>self.allocate(sizeof(int64_t))
        self.block.positions[1] = self.matches = <int64_t*>self.allocate(sizeof(int64_t))
        if not self.fibers.unique:
            self.run_starts = new_growable(self.scratch.control, "a lookup table")
            self.run_starts.renew(self.run_ends.n_bytes)
            self.block.ends[1] = self.match_ends = <int64_t*>self.allocate(sizeof(int64_t))
        return 0

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        self.fibers.read()
        return self.inner.start(bounds)

    cdef void load(self, Range fiber) noexcept nogil:
        cdef IndexArray level = self.fibers.coordinates
        cdef int32_t* ends = <int32_t*>self.run_ends.data
        cdef int32_t* starts
        cdef int64_t at
        for at in range(self.loaded.start, self.loaded.end):
            ends[index_at(level.data, level.wide, at)] = 0
        for at in range(fiber.start, fiber.end):
            ends[index_at(level.data, level.wide, at)] = at + 1 - fiber.start
        if not self.fibers.unique:
            starts = <int32_t*>self.run_starts.data
            for at in range(fiber.end - 1, fiber.start - 1, -1):
                starts[index_at(level.data, level.wide, at)] = at - fiber.start
        self.loaded = fiber

    cdef int next(self) except -1 nogil:
        cdef const Block* inner = &self.inner.block
        cdef Block* block = &self.block
        cdef idx lane
        if not self.inner.next_ranges():
            return 0
        if self.wide:
            block.n_lanes = keep_matches(self, inner, <int64_t*>self.coordinates)
        else:
            block.n_lanes = keep_matches(self, inner, <int32_t*>self.coordinates)
        if inner.positions[0] != NULL:
            for lane in range(block.n_lanes):
                self.positions[lane] = inner.positions[0][self.positions[lane]]
        block.first, block.n_segments, block.open = inner.first, inner.n_segments, inner.open
        return 1


cdef idx keep_matches(LookupJoin self, const Block* block, index_t* out) noexcept nogil:
    cdef const index_t* coordinates = <const index_t*>block.coordinates
    cdef const int32_t* ends = <const int32_t*>self.run_ends.data
    cdef const int32_t* shifted
    cdef int64_t* kept = self.positions
    cdef int64_t at, coordinate, to_position
    cdef idx number, lane, first, n = 0
    cdef Segment segment
    cdef Range fiber
    for number in range(block.n_segments):
        self.offsets[number] = first = n
        if block.ranged and number + PREFETCH_SEGMENTS < block.n_segments:
            prefetch(coordinates, block.starts[number + PREFETCH_SEGMENTS] * sizeof(index_t))
        segment = segment_at(block, number)
        if segment.start == segment.end:
            continue
        fiber = fiber_at(self.fibers, block.first + number)
        if fiber.start != self.loaded.start or fiber.end != self.loaded.end:
            self.load(fiber)
        shifted = ends + segment.shift
        for at in range(segment.start, segment.end):
            kept[n] = at
            n += shifted[coordinates[at]] != 0
        to_position = 0 if block.positions[0] != NULL else segment.position - segment.start
        for lane in range(first, n):
            coordinate = coordinates[kept[lane]] + segment.shift
            out[lane] = <index_t>coordinate
            kept[lane] += to_position
            if self.match_ends == NULL:
                self.matches[lane] = fiber.start + ends[coordinate] - 1
            else:
                self.matches[lane] = fiber.start + (<int32_t*>self.run_starts.data)[coordinate]
                self.match_ends[lane] = fiber.start + ends[coordinate]
    self.offsets[block.n_segments] = n
    return n


NODES = {program.Lookup: LookupJoin}
