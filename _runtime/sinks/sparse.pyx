"""Builds a sparse result: dense levels, then compressed ones.

Tasks take turns, in order, at the end of the result. A task writes to scratch levels of its own
until its turn comes, then moves what it has to the result and writes there directly.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.driver.protocol cimport (
    RUN, SLACK, Block, Bounds, Builder, Column, Loop, Node, integers,
)
from coiterate._runtime.driver.coiterate cimport Sink
from coiterate._runtime.base.indices cimport index_address, index_size, set_index
from coiterate._runtime.base.memory cimport Control, Growable, new_growable
from coiterate._runtime.base.sorted_guard cimport refuse_disorder
from coiterate._runtime.base.platform cimport atomic_add, atomic_load, back_off, idx

import numpy as np

from coiterate.planner.program import loops as program

cdef const char* PURPOSE = "the result"
cdef int64_t MOST_ITEMS = (<int64_t>1) << 56  # more than any memory, and safe to multiply by a size
cdef int64_t MOST_FIRST_BYTES = 1 << 30  # a guess at the size must not be what exhausts memory

cdef object NARROW = np.dtype(np.int32), WIDE = np.dtype(np.int64)


class NarrowOverflow(Exception):
    """The result has more entries than 32-bit positions can count."""


cdef class GrowingLevel:
    """A compressed level so far, with the values if it is the last."""

    cdef Growable positions
    cdef Growable coordinates
    cdef Growable values
    cdef bint wide
    cdef idx value_size
    cdef int64_t limit
    cdef int64_t count
    # Under the dense levels: the positions after `first`, up to `filled`, have been written.
    cdef int64_t first
    cdef int64_t filled


cdef GrowingLevel new_level(Control control, bint wide, idx value_size, int64_t limit):
    cdef GrowingLevel level = GrowingLevel.__new__(GrowingLevel)
    level.positions = new_growable(control, PURPOSE)
    level.coordinates = new_growable(control, PURPOSE)
    level.values = new_growable(control, PURPOSE)
    level.wide, level.value_size, level.limit = wide, value_size, limit
    return level


cdef inline void* position_address(GrowingLevel level, int64_t at) noexcept nogil:
    return index_address(level.positions.data, level.wide, at)


cdef inline void* coordinate_address(GrowingLevel level, int64_t at) noexcept nogil:
    return index_address(level.coordinates.data, level.wide, at)


cdef inline void skip_to(GrowingLevel level, int64_t prefix, int64_t count) noexcept nogil:
    """Leave the fibers empty up to the one at `prefix`, which starts at `count`."""
    if prefix > level.filled:
        copy.count_up(
            position_address(level, level.filled + 1), level.wide, count, 0, prefix - level.filled)


cdef inline int add_to_count(GrowingLevel level, int64_t n) except -1 nogil:
    level.count += n
    if level.count > level.limit:
        with gil:
            raise NarrowOverflow
    return 0


cdef class Assembly:
    """The result that the tasks of one step build together."""

    cdef list levels
    cdef object dtype
    cdef int64_t n_prefix
    cdef idx width  # of a last, dense level
    cdef bint threaded
    cdef int64_t turn       # the task that may add to the levels
    cdef int64_t n_copying  # earlier tasks still moving their scratch in, so nothing may grow
    cdef int64_t failed

    def __init__(
        self, Control control, object n_prefix, idx n_compressed, object dtype, bint wide,
        int64_t narrow_limit, object expected_entries, bint threaded, idx width=1,
    ):
        cdef idx number, value_size = dtype.itemsize * width, size = index_size(wide)
        cdef int64_t limit = MOST_ITEMS if wide else narrow_limit
        cdef GrowingLevel level
        self.dtype, self.threaded, self.levels, self.width = dtype, threaded, [], width
        self.n_prefix = min(n_prefix, <object>MOST_ITEMS)
        for number in range(n_compressed):
            level = new_level(control, wide, value_size * (number == n_compressed - 1), limit)
            level.positions.reserve((1 if number else self.n_prefix + 1) * size)
            set_index(level.positions.data, wide, 0, 0)
            self.levels.append(level)
        # Half of what the limit leaves stays free for workspaces and the other levels.
        cdef int64_t room = min(atomic_load(&control.bytes_left) // 2, MOST_FIRST_BYTES)
        cdef int64_t expected = min(expected_entries, <object>limit)
        expected = min(expected + SLACK, room // (size + value_size))
        level.coordinates.reserve(expected * size)
        level.values.reserve(expected * value_size)

    def finish(self):
        """The compressed levels' positions and coordinates, and the values."""
        if self.failed or not self.levels:
            raise RuntimeError("the result has failed or has been handed over")
        cdef GrowingLevel level = self.levels[0]
        cdef int64_t n_fibers = self.n_prefix
        index_dtype = WIDE if level.wide else NARROW
        skip_to(level, self.n_prefix, level.count)
        levels, self.levels, arrays = self.levels, [], []
        for level in levels:
            arrays.append((
                level.positions.into_array(index_dtype, n_fibers + 1),
                level.coordinates.into_array(index_dtype, level.count),
            ))
            n_fibers = level.count
        return arrays, level.values.into_array(self.dtype, level.count * self.width)


cdef class LevelWriter(Node):
    """Stores one loop's lanes, and through `above` the lanes that they descend from."""

    cdef Assembly assembly
    cdef Loop frame
    cdef LevelWriter above
    cdef Column prefix  # of the first compressed level, if there are dense ones
    cdef GrowingLevel result
    cdef GrowingLevel own
    cdef void* level  # whichever of the two is being written
    cdef int64_t base  # where `own` goes in `result`
    cdef int64_t first_gap

    # The parent of the latest fiber stored, which the next block may add to.
    cdef int64_t parent_stamp
    cdef idx parent_lane

    cdef int32_t* offsets
    cdef int32_t* ranks
    cdef uint8_t* new_parents
    cdef char* coordinates

    cdef int prepare(self, Builder builder) except -1:
        self.scratch, self.capacity, self.wide = builder.scratch, builder.capacity, builder.wide
        self.level = <void*>self.result
        self.offsets = <int32_t*>self.allocate(sizeof(int32_t))
        self.ranks = <int32_t*>self.allocate(sizeof(int32_t))
        if self.above is not None:
            self.new_parents = <uint8_t*>self.allocate(1)
        if self.wide != self.result.wide:
            self.coordinates = <char*>self.allocate(index_size(self.wide))
        if self.assembly.threaded:
            self.own = new_level(
                self.scratch.control, self.result.wide, self.result.value_size, self.result.limit)
            if self.above is None:  # tasks have disjoint parts of it
                self.own.positions = self.result.positions
        return 0

    cdef int reserve(self, Growable buffer, int64_t n_items, idx size) except -1 nogil:
        cdef int64_t n_waits = 0, n_bytes = (n_items + SLACK) * size
        if n_bytes <= buffer.n_bytes:
            return 0
        while self.level == <void*>self.result and atomic_load(&self.assembly.n_copying):
            self.scratch.poll()
            back_off(&n_waits)
        return buffer.reserve(n_bytes)

    cdef int store(self, const uint8_t* flags, idx first, idx n) except -1 nogil:
        """Store the `n` lanes from `first` on whose flags are set; with no flags, the block."""
        cdef const Block* block = &self.frame.block
        cdef const int32_t* offsets = block.offsets
        cdef const char* coordinates = <char*>index_address(block.coordinates, self.wide, first)
        cdef idx segment = 0, n_segments = block.n_segments
        cdef int64_t base = (<GrowingLevel>self.level).count
        cdef bint wide = self.result.wide
        if flags != NULL:
            segment = copy.segment_of(offsets, 0, n_segments, first)
            n_segments = copy.segment_of(offsets, segment, n_segments, first + n - 1) + 1 - segment
            offsets = self.rank_offsets(offsets + segment, n_segments, flags, first, n)
        cdef idx n_kept = offsets[n_segments]
        if n_kept == 0:
            return 0
        add_to_count(<GrowingLevel>self.level, n_kept)
        self.reserve((<GrowingLevel>self.level).coordinates, base + n_kept, index_size(wide))
        cdef char* out = <char*>coordinate_address(<GrowingLevel>self.level, base)
        if flags == NULL:
            copy.shift(out, wide, coordinates, self.wide, 0, n)
        elif wide == self.wide:
            copy.compact(out, coordinates, flags, n, index_size(wide))
        else:
            copy.compact(self.coordinates, coordinates, flags, n, index_size(self.wide))
            copy.shift(out, wide, self.coordinates, self.wide, 0, n_kept)
        if self.above is not None:
            return self.end_fibers(offsets, block.first + segment, n_segments, base)
        if self.prefix is not None:
            self.end_prefixes(<GrowingLevel>self.level, offsets, block.first + segment, n_segments, base)
        return 0

    cdef const int32_t* rank_offsets(
        self, const int32_t* offsets, idx n_segments, const uint8_t* flags, idx first, idx n
    ) noexcept nogil:
        """The segments' offsets among the flagged lanes."""
        copy.shift(self.offsets, False, offsets, False, -first, n_segments)
        self.offsets[0], self.offsets[n_segments] = 0, n
        copy.compact_offsets(self.offsets, self.offsets, n_segments, flags, self.ranks)
        return self.offsets

    cdef int end_fibers(
        self, const int32_t* offsets, idx parent, idx n_segments, int64_t base
    ) except -1 nogil:
        """Under a compressed level: each segment with entries is a fiber, and stores its parent."""
        cdef int64_t n_fibers = (<GrowingLevel>self.above.level).count, stamp = self.above.frame.stamp
        cdef bint wide = self.result.wide
        cdef uint8_t* new_parents = self.new_parents
        cdef idx segment
        self.reserve((<GrowingLevel>self.level).positions, n_fibers + n_segments, index_size(wide))
        cdef void* positions = (<GrowingLevel>self.level).positions.data
        cdef bint continued = stamp == self.parent_stamp and parent == self.parent_lane
        if continued:
            set_index(positions, wide, n_fibers, base + offsets[1])
            new_parents[0] = False
        for segment in range(continued, n_segments):
            set_index(positions, wide, n_fibers + 1, base + offsets[segment + 1])
            new_parents[segment] = offsets[segment + 1] > offsets[segment]
            n_fibers += new_parents[segment]
        if new_parents[n_segments - 1]:
            self.parent_stamp, self.parent_lane = stamp, parent + n_segments - 1
        return self.above.store(new_parents, parent, n_segments)

    cdef int end_prefixes(
        self, GrowingLevel level, const int32_t* offsets, idx parent, idx n_segments, int64_t base
    ) except -1 nogil:
        """Under the dense levels: each segment is the fiber at its parent's position."""
        cdef idx segment
        self.prefix.update()
        cdef bint adjacent = self.prefix.form == RUN and self.prefix.step == 1
        if not adjacent:
            self.prefix.read()
        cdef int64_t at = self.prefix.start + parent if adjacent else integers(self.prefix)[parent]
        if level.first < 0:
            level.first = level.filled = at
        if adjacent:
            if at + 1 < level.filled:
                refuse_disorder()
            skip_to(level, at, base)
            copy.shift(
                position_address(level, at + 1), level.wide, offsets + 1, False, base, n_segments)
            level.filled = at + n_segments
            return 0
        for segment in range(n_segments):
            at = integers(self.prefix)[parent + segment]
            if at + 1 < level.filled:
                refuse_disorder()
            skip_to(level, at, base + offsets[segment])
            set_index(level.positions.data, level.wide, at + 1, base + offsets[segment + 1])
            level.filled = at + 1
        return 0

    cdef void use_scratch(self) noexcept nogil:
        self.level = <void*>self.own
        self.own.count, self.own.first = 0, -1
        if self.above is not None:
            self.above.use_scratch()

    cdef int make_room(self) except -1 nogil:
        """On the task's turn: count the scratch into the result."""
        cdef idx size = index_size(self.result.wide)
        self.level, self.base = <void*>self.result, self.result.count
        add_to_count(self.result, self.own.count)
        self.reserve(self.result.coordinates, self.result.count, size)
        self.reserve(self.result.values, self.result.count, self.result.value_size)
        if self.above is not None:
            self.above.make_room()
            return self.reserve(self.result.positions, self.above.result.count, size)
        if self.own.first >= 0:
            self.first_gap, self.result.filled = self.result.filled + 1, self.own.filled
        return 0

    cdef void move_scratch(self) noexcept nogil:
        """Fill the room that was made. The turn may have passed on."""
        cdef bint wide = self.result.wide
        cdef idx size = self.result.value_size
        cdef int64_t count = self.own.count, first = self.own.first
        if count == 0:
            return
        memcpy(
            coordinate_address(self.result, self.base), self.own.coordinates.data,
            count * index_size(wide))
        if size:
            memcpy(self.result.values.data + self.base * size, self.own.values.data, count * size)
        if self.above is not None:
            copy.shift(
                position_address(self.result, self.above.base + 1), wide,
                position_address(self.own, 1), wide, self.base, self.above.own.count)
            self.above.move_scratch()
        elif first >= 0:
            copy.count_up(
                position_address(self.result, self.first_gap), wide, self.base, 0,
                first + 1 - self.first_gap)
            copy.shift_in_place(
                position_address(self.result, first + 1), wide, self.base, self.own.filled - first)


cdef class Assemble(Sink):
    cdef Assembly assembly
    cdef LevelWriter last
    cdef Column values

    cdef int build(self, object spec, Builder builder) except -1:
        cdef LevelWriter writer
        cdef idx number, n_dense = spec.n_dense
        self.assembly = self.target
        self.values = builder.column(spec.values)
        for number in range(len(self.assembly.levels)):
            writer = LevelWriter.__new__(LevelWriter)
            writer.assembly, writer.result = self.assembly, self.assembly.levels[number]
            writer.frame, writer.above = self.nest.frames[n_dense + number], self.last
            if n_dense and number == 0:
                writer.prefix = builder.column(spec.prefix)
            writer.prepare(builder)
            self.last = writer
        return 0

    cdef int run(self, const Bounds* bounds) except -1 nogil:
        if not self.assembly.threaded:
            return Sink.run(self, bounds)
        # After a failure the other threads end quietly, which leaves the caller the first error.
        cdef bint ended = False
        try:
            if not atomic_load(&self.assembly.failed):
                self.run_in_turn(bounds)
            ended = True
        finally:
            if not ended:
                atomic_add(&self.assembly.failed, 1)
        return 0

    cdef int run_in_turn(self, const Bounds* bounds) except -1 nogil:
        cdef int64_t n_waits = 0
        self.last.use_scratch()
        self.nest.start(bounds)
        while atomic_load(&self.assembly.turn) != self.task:
            if not self.nest.next():
                break
            self.consume()
        else:
            self.last.make_room()
            self.last.move_scratch()
            while self.nest.next():
                self.consume()
            atomic_add(&self.assembly.turn, 1)
            return 0

        while atomic_load(&self.assembly.turn) != self.task:
            if atomic_load(&self.assembly.failed):
                return 0
            self.scratch.poll()
            back_off(&n_waits)
        self.last.make_room()
        atomic_add(&self.assembly.n_copying, 1)
        atomic_add(&self.assembly.turn, 1)
        self.last.move_scratch()
        atomic_add(&self.assembly.n_copying, -1)
        return 0

    cdef int consume(self) except -1 nogil:
        cdef idx n = self.last.frame.block.n_lanes, size = self.values.size
        if n == 0:
            return 0
        cdef int64_t count = (<GrowingLevel>self.last.level).count
        self.last.reserve((<GrowingLevel>self.last.level).values, count + n, size)
        cdef char* out = (<GrowingLevel>self.last.level).values.data + count * size
        self.values.target = out
        self.values.read()
        self.values.target = NULL
        if self.values.present != NULL:
            copy.compact(out, self.values.data, self.values.present, n, size)
        elif self.values.data != out:
            memcpy(out, self.values.data, n * size)
        return self.last.store(self.values.present, 0, n)


cdef class AssembleRows(Assemble):
    cdef int consume(self) except -1 nogil:
        cdef idx lane, n = self.last.frame.block.n_lanes, size = self.last.result.value_size
        if n == 0:
            return 0
        self.values.read()
        cdef const uint8_t* present = self.values.present
        cdef int64_t count = (<GrowingLevel>self.last.level).count
        self.last.reserve((<GrowingLevel>self.last.level).values, count + n, size)
        cdef char* out = (<GrowingLevel>self.last.level).values.data + count * size
        for lane in range(n if size else 0):
            if present == NULL or present[lane]:
                memcpy(out, <const char*>integers(self.values)[lane], size)
                out += size
        return self.last.store(present, 0, n)


NODES = {program.Assemble: Assemble, program.AssembleRows: AssembleRows}
