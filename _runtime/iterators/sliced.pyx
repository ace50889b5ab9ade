"""The sliced iterator: keeps the coordinates `offset + step * c`, searching for the ends."""

from libc.stdint cimport int32_t, int64_t, uint64_t

from coiterate._runtime.driver.protocol cimport Block, Builder
from coiterate._runtime.base.indices cimport index_t
from coiterate._runtime.base.platform cimport idx, lowest_bit, prefetch
from coiterate._runtime.iterators.affine cimport Segment, segment_at

from coiterate.planner.program import loops as program

# Up to this step, scanning a fiber's ends costs less than searching for them.
cdef int64_t SHORT_STEP = 16


cdef idx keep_multiples(SlicedIterator self, const Block* block, index_t* out) noexcept nogil:
    """Write the coordinates on the step, and their positions; or lanes, if `block` has positions.

    Multiplying by the odd part's inverse and rotating the twos out divides exactly, and leaves
    a number beyond the slice's size for all that the step does not divide.
    """
    cdef const index_t* coordinates = <const index_t*>block.coordinates
    cdef int64_t* kept = self.positions
    cdef uint64_t quotient, inverse = self.inverse, size = self.size
    cdef int twos = self.twos
    cdef idx number, n = 0
    cdef int64_t at, shift, to_position
    cdef Segment segment
    # Locals, since every store below might otherwise have changed them.
    cdef Block inner = block[0]
    cdef int32_t* offsets = self.offsets
    cdef const int64_t* parent_offsets = self.parent_offsets
    cdef int64_t offset = self.offset
    for number in range(inner.n_segments):
        offsets[number] = n
        segment = segment_at(&inner, number)
        shift = segment.shift - (
            offset if parent_offsets == NULL else parent_offsets[inner.first + number]
        )
        to_position = 0 if inner.positions[0] != NULL else segment.position - segment.start
        prefetch(coordinates + segment.start, 1024)
        for at in range(segment.start, segment.end):
            quotient = <uint64_t>(coordinates[at] + shift) * inverse
            quotient = quotient >> twos | quotient << (-twos & 63)
            out[n], kept[n] = <index_t>quotient, at + to_position
            n += quotient < size
    offsets[inner.n_segments] = n
    return n


cdef class SlicedIterator(Wrapper):
    cdef int build(self, object spec, Builder builder) except -1:
        self.offset = builder.size(spec.offset)
        return self.build_slice(spec, builder)

    cdef int build_slice(self, object spec, Builder builder) except -1:
        Wrapper.build(self, spec, builder)
        self.step, self.size = builder.size(spec.step), builder.size(spec.size)
        if self.size <= 1:
            self.step = 1
        if self.step != 1:
            self.twos = lowest_bit(self.step)
            self.inverse = pow(<object>(self.step >> self.twos), -1, 1 << 64)
            self.margin = min(max(self.step, -self.step), SHORT_STEP) - 1
            self.positions = <int64_t*>self.allocate(sizeof(int64_t))
            self.ends = <int64_t*>self.allocate(sizeof(int64_t))
        return 0

    cdef int next(self) except -1 nogil:
        return self.next_shifted(False) if self.step == 1 else self.next_filtered()

    cdef int next_ranges(self) except -1 nogil:
        return self.next_shifted(True) if self.step == 1 else self.next_filtered()

    cdef int next_filtered(self) except -1 nogil:
        cdef const Block* inner = &self.inner.block
        cdef Block* block = &self.block
        cdef idx lane
        if not self.inner.next_ranges():
            return 0
        if self.wide:
            block.n_lanes = keep_multiples(self, inner, <int64_t*>self.coordinates)
        else:
            block.n_lanes = keep_multiples(self, inner, <int32_t*>self.coordinates)
        if inner.ends[0] != NULL:
            block.ends[0] = self.ends
            for lane in range(block.n_lanes):
                self.ends[lane] = inner.ends[0][self.positions[lane]]
        if inner.positions[0] != NULL:
            for lane in range(block.n_lanes):
                self.positions[lane] = inner.positions[0][self.positions[lane]]
        block.first, block.n_segments, block.open = inner.first, inner.n_segments, inner.open
        block.offsets, block.coordinates = self.offsets, self.coordinates
        block.positions[0] = self.positions
        return 1


NODES = {program.Sliced: SlicedIterator}
