"""The three kinds of node that a program is built from, and how they call one another.

A Stream gives blocks of lanes. A Loop is a loop: it holds its stream's current block, whose
lanes are the parents of the loops inside it. A Column computes one value for each lane of its
frame, at most once a block.
"""

from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memchr, memcpy

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.base.indices cimport index_address
from coiterate._runtime.base.memory cimport Control, Scratch
from coiterate._runtime.base.operand cimport Operand
from coiterate._runtime.base.platform cimport idx

from coiterate.planner.program import loops as program


cdef class Node:
    """One part of a step, for one thread. It is built once and then kept from call to call."""

    cdef int build(self, object spec, Builder builder) except -1:
        """Set up from the program's description of this node."""
        return 0

    cdef int begin_call(self) except -1:
        """Gets ready for a call, forgetting what was learned in the last. The first has one too."""
        return 0

    cdef int end_call(self) except -1:
        """Frees what a kept node must not hold between calls."""
        return 0

    cdef void* allocate(self, idx size) except NULL:
        """A buffer of one item a lane."""
        return self.scratch.allocate(self.capacity + SLACK, size)


cdef class Stream(Node):
    cdef int start(self, const Bounds* bounds) except -1 nogil:
        """Begin on the parent frame's current block."""
        with gil:
            raise NotImplementedError

    cdef int next(self) except -1 nogil:
        """Fill `block`, which holds until the next call; or give 0, once every parent is done."""
        with gil:
            raise NotImplementedError

    cdef int next_ranges(self) except -1 nogil:
        """The same, for a caller that can read coordinates where they are stored."""
        return self.next()


cdef class Loop(Node):
    cdef int build(self, object spec, Builder builder) except -1:
        self.bounds.high = INT64_MAX
        self.limit = self.capacity
        self.stamp = 1
        if spec.parent is not None:
            self.parent = builder.frame(spec.parent)
            self.source = builder.stream(spec.source, self.parent)
        else:
            self.block.n_lanes = 1
        return 0

    cdef int begin_call(self) except -1:
        self.stamp += 1  # the root's columns too are out of date
        return 0

    cdef idx limit_rows(self, int64_t width, int64_t n_elements) except -1:
        """Keep blocks to about `n_elements` when a lane is `width` wide; gives the most lanes."""
        if self.source is None:
            return 1
        self.limit = min(self.limit, max(n_elements // max(width, 1), 1))
        if self.piece_offsets == NULL:
            self.piece_offsets = <int32_t*>self.allocate(sizeof(int32_t))
            self.piece_starts = <int64_t*>self.allocate(sizeof(int64_t))
        return self.limit

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        self.lane = 0
        return self.source.start(bounds if bounds != NULL else &self.bounds)

    cdef int next(self, bint ranged=False) except -1 nogil:
        self.scratch.poll()
        self.stamp += 1
        if self.lane == 0:
            ranged = ranged and self.limit == self.capacity
            if not (self.source.next_ranges() if ranged else self.source.next()):
                return 0
            self.segment = 0
        self.block = self.source.block
        if self.block.n_lanes > self.limit:
            self.take_piece()
        self.scratch.n_lanes += self.block.n_lanes
        return 1

    cdef void take_piece(self) noexcept nogil:
        """Narrow the block to its next `limit` lanes."""
        cdef Block* block = &self.block
        cdef const int32_t* offsets = block.offsets
        cdef idx side, lane = self.lane, segment = self.segment, last = block.n_segments - 1
        cdef idx end = min(lane + self.limit, block.n_lanes)
        if end < block.n_lanes:
            last = copy.segment_of(offsets, segment, block.n_segments, end - 1)
            block.open = offsets[last + 1] > end
        self.lane = end if end < block.n_lanes else 0
        self.segment = last + (not block.open)

        block.first += segment
        block.n_segments = last + 1 - segment
        block.n_lanes = end - lane
        copy.shift(self.piece_offsets, False, offsets + segment, False, -lane, block.n_segments)
        self.piece_offsets[0] = 0
        self.piece_offsets[block.n_segments] = block.n_lanes
        block.offsets = self.piece_offsets
        block.coordinates = index_address(block.coordinates, self.wide, lane)
        block.start += lane
        if block.starts != NULL:
            memcpy(self.piece_starts, block.starts + segment, block.n_segments * sizeof(int64_t))
            self.piece_starts[0] += lane - offsets[segment]
            block.starts = self.piece_starts
        for side in range(2):
            if block.positions[side] != NULL:
                block.positions[side] += lane
            if block.ends[side] != NULL:
                block.ends[side] += lane
            if block.values[side] != NULL:
                block.values[side] += lane * block.sizes[side]


cdef class Nest:
    """Frames one inside another, stepped together by the blocks of the innermost."""

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        """Begins with the first frame. Bounds for a later one must last until the end."""
        self.depth, self.bounds = 0, bounds
        return self.start_frame() if self.n_frames else 0

    cdef int start_frame(self) except -1 nogil:
        if self.depth == self.bounded:
            return (<Loop>self.items[self.depth]).start(self.bounds)
        return (<Loop>self.items[self.depth]).start(NULL)

    cdef int next(self, bint ranged=False) except -1 nogil:
        cdef bint innermost
        if self.n_frames == 0:  # the root's one block
            self.depth -= 1
            return self.depth == -1
        while self.depth >= 0:
            innermost = self.depth == self.n_frames - 1
            if not (<Loop>self.items[self.depth]).next(ranged and innermost):
                self.depth -= 1
            elif innermost:
                return 1
            elif (<Loop>self.items[self.depth]).block.n_lanes:
                self.depth += 1
                self.start_frame()
        return 0


cdef class Column(Node):
    """An absent lane of a column of values holds its fill; of positions, anything."""

    cdef int evaluate(self) except -1 nogil:
        """Compute a block of one lane or more. `form` starts as ARRAY and `present` as NULL."""
        with gil:
            raise NotImplementedError

    cdef int update(self) except -1 nogil:
        """Bring the column up to its frame's block, in whichever form is cheapest."""
        if self.stamp != self.frame.stamp:
            self.stamp = self.frame.stamp
            self.form, self.data, self.present, self.ends = ARRAY, self.buffer, NULL, NULL
            if self.frame.block.n_lanes:
                self.evaluate()
            self.target = NULL
        return 0

    cdef int read(self) except -1 nogil:
        """Update, to an array."""
        self.update()
        if self.form == ARRAY:
            return 0
        cdef idx lane, n = self.frame.block.n_lanes
        cdef int64_t* out = <int64_t*>self.buffer
        cdef int64_t start = self.start, step = self.step
        if self.form == UNIFORM:
            if self.data != self.buffer:
                memcpy(self.buffer, self.data, self.size)
            copy.fill(self.buffer + self.size, self.buffer, n - 1, self.size)
        elif self.form == RUN:
            copy.count_up(out, True, start, step, n)
        elif step == 1:
            copy.shift(out, True, self.frame.block.coordinates, self.wide, start, n)
        else:
            copy.shift(out, True, self.frame.block.coordinates, self.wide, 0, n)
            for lane in range(n):
                out[lane] = start + step * out[lane]
        self.form, self.data = ARRAY, self.buffer
        return 0

    cdef int read_strided(self) except -1 nogil:
        """Update, to an array or to one item for all lanes; `column_step` tells which."""
        self.update()
        return 0 if self.form == UNIFORM else self.read()

    cdef char* output(self) noexcept nogil:
        """Where to write exactly one item a lane."""
        self.data = self.target if self.target != NULL else self.buffer
        return <char*>self.data

    cdef void adopt(self, Column other) noexcept nogil:
        self.form, self.data, self.present = other.form, other.data, other.present
        self.start, self.step = other.start, other.step

    cdef void use_flags(self) noexcept nogil:
        """Take `flags` as the presence."""
        self.present = self.flags if memchr(self.flags, 0, self.frame.block.n_lanes) else NULL

    cdef void require(self, const uint8_t* present) noexcept nogil:
        """Be absent wherever `present` says, too."""
        cdef const uint8_t* own = self.present
        cdef uint8_t* flags = self.flags
        cdef idx lane
        if own == NULL:
            self.present = present
        elif present != NULL:
            for lane in range(self.frame.block.n_lanes):
                flags[lane] = own[lane] & present[lane]
            self.present = flags


cdef class Builder:
    """Makes one thread's nodes. It must outlive them, since it owns what they point into.

    A node takes a call's arguments through `bindings`, which sets them anew for each call. If it
    must decide something from one, it asks the builder: `size` and `constant` tie the nodes to
    calls with that same value, and `values` and `operands` to this one call.
    """

    def __init__(
        self, dict classes, Control control, idx capacity, bint wide,
        list operands, tuple sizes, list constants,
    ):
        self.classes, self.built = classes, {}
        self.nodes = []
        self.scratch = Scratch.__new__(Scratch, control)
        self.capacity, self.wide = capacity, wide
        self.bindings = Bindings.__new__(Bindings, self.scratch, operands, sizes, constants)

    @property
    def operands(self):
        self.scratch.single_use = True
        return self.bindings.operands

    cdef Node new(self, object spec):
        cdef Node node = self.classes[type(spec)]()
        node.scratch, node.capacity, node.wide = self.scratch, self.capacity, self.wide
        self.nodes.append(node)
        return node

    cdef Node node(self, object spec):
        if spec is None:
            return None
        cdef Node node = self.new(spec)
        node.build(spec, self)
        return node

    cdef Stream stream(self, object spec, Loop parent):
        cdef Stream stream = <Stream>self.new(spec)
        stream.parent = parent
        stream.build(spec, self)
        return stream

    cdef Loop frame(self, object spec):
        frame = self.built.get(spec)
        if frame is None:
            frame = self.built[spec] = self.node(spec)
        return <Loop>frame

    cdef Nest nest(self, tuple specs):
        cdef Nest nest = Nest.__new__(Nest)
        cdef idx depth
        nest.frames = tuple([self.frame(spec) for spec in specs])
        nest.n_frames = len(specs)
        nest.items = <PyObject**>self.scratch.allocate(nest.n_frames, sizeof(PyObject*))
        for depth in range(nest.n_frames):
            nest.items[depth] = PyTuple_GET_ITEM(nest.frames, depth)
        return nest

    cdef Column column(self, object spec):
        if spec is None:
            return None
        cdef Column column = <Column>self.built.get(spec)
        if column is None:
            column = <Column>self.new(spec)
            column.frame = self.frame(spec.loop)
            if column.frame.source is None:
                column.capacity = 1
            column.size = spec.dtype.itemsize
            column.buffer = <char*>column.allocate(column.size)
            column.flags = <uint8_t*>column.allocate(1)
            column.build(spec, self)
            self.built[spec] = column
        return column

    cdef int64_t size(self, object slot) except? -1:
        return self.bindings.fixed_sizes.setdefault(slot, self.bindings.sizes[slot])

    cdef const char* constant(self, object slot) except? NULL:
        if slot is None:
            return NULL
        constant = self.bindings.fixed_constants.setdefault(slot, self.bindings.constants[slot])
        return <bytes>constant

    cdef object values(self, object slot):
        """An operand's array of values."""
        operand = self.operands[slot]
        return (<Operand>operand).values if isinstance(operand, Operand) else operand


NODES = {program.Loop: Loop}
