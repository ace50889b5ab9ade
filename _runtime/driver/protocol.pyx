"""Streams, loops and columns, and how they call one another. `coiterate.pyx` adds the sinks.

A Stream gives blocks of lanes. A Loop holds its stream's current block, whose lanes are the parents
of the loops inside it. A Column computes one value for each lane of its loop, at most once a block.
"""

from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memchr, memcpy

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.base.indices cimport index_address, index_at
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
        """Begin on the parent loop's current block."""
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
    """Steps through a stream's blocks, for each block of the loop above.

    Several folds, and a sink after them, may *share* one loop. The loop above then takes only as
    many lanes at a time as have all their children in one block. That block is held, so each reader
    finds it, and its columns, as the last one left them. Only a fiber that is longer than a block
    is walked once for each reader.
    """

    cdef int build(self, object spec, Builder builder) except -1:
        self.bounds.high = INT64_MAX
        self.limit = self.capacity
        self.stamp = 1
        if spec.parent is not None:
            self.parent = builder.loop(spec.parent)
            self.source = builder.stream(spec.source, self.parent)
            self.source.is_read_by_loop = True
            self.single_offsets = builder.single_offsets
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

    cdef int add_reader(self, Column fold) except -1:
        """Registers a fold that runs this loop, or a sink's nest if `fold` is None.

        A fold is built, and so registered, after any other whose value it uses.
        """
        cdef void** link = &self.first_fold
        while link[0] != NULL:
            link = &(<Column>link[0]).next_fold
        if fold is not None:
            link[0] = <void*>fold
        self.n_readers += 1
        if self.n_readers == 2:
            self.parent.limit_rows(1, self.capacity)
            self.next_shared, self.parent.first_shared = self.parent.first_shared, <void*>self
        return 0

    cdef int start(self, const Bounds* bounds, Column fold=None) except -1 nogil:
        """Begins on the parent's current block, for a fold or else for a nest."""
        # An earlier fold that this reader needs could not run the loop once this one is in it.
        cdef void* earlier = self.first_fold if self.n_readers > 1 else NULL
        while earlier != NULL and earlier != <void*>fold:
            (<Column>earlier).update()
            earlier = (<Column>earlier).next_fold
        if bounds == NULL and self.held_for == self.parent.stamp:
            self.is_unread = True
            return 0
        self.lane, self.held_for, self.n_likely_to_fit = 0, 0, self.capacity
        return self.source.start(bounds if bounds != NULL else &self.bounds)

    cdef int next(self, bint ranged=False) except -1 nogil:
        """Moves to the next block, or gives 0. A `ranged` caller can read it where it is stored."""
        cdef bint was_unread = self.is_unread
        if self.held_for == self.parent.stamp:
            self.is_unread = False
            return was_unread
        self.scratch.poll()
        self.stamp += 1
        if self.lane == 0:
            ranged = ranged and self.piece_offsets == NULL and self.n_readers < 2
            if not (self.source.next_ranges() if ranged else self.source.next()):
                return 0
            self.segment = 0
        cdef idx lane = self.lane, segment = self.segment
        cdef idx limit = min(self.limit, self.n_likely_to_fit)
        self.block = self.source.block
        if self.piece_offsets != NULL:
            self.list_coordinates()
        if lane or (self.piece_offsets != NULL and self.block.n_lanes > limit):
            self.take_piece(limit)
        self.one_each = self.source.block.offsets == self.single_offsets
        if self.first_shared != NULL and self.block.n_lanes:
            self.fit_shared_loops(lane, segment)
        self.scratch.n_lanes += self.block.n_lanes
        return 1

    cdef void list_coordinates(self) noexcept nogil:
        """Comes before reading any coordinate of a counting block but a segment's first."""
        cdef Block* block = &self.block
        if block.unlisted:
            block.unlisted = self.source.block.unlisted = False
            copy.count_up(
                <void*>block.coordinates, self.wide, index_at(block.coordinates, self.wide, 0), 1,
                block.n_lanes)

    cdef int fit_shared_loops(self, idx lane, idx segment) except -1 nogil:
        """Narrows the piece that began at this lane and segment, until each shared loop is held."""
        cdef idx n_whole, n_taken = self.block.n_lanes
        cdef void* shared = self.first_shared
        while shared != NULL:
            n_whole = max((<Loop>shared).hold_first_block(), 1)
            if n_whole < self.block.n_lanes:
                self.lane, self.segment, self.block = lane, segment, self.source.block
                self.take_piece(n_whole)
            self.trim_held_blocks()  # the next loop's gate may run a fold over one of them
            shared = (<Loop>shared).next_shared
        # Columns that the shared loops needed were computed for all the lanes taken, so the next
        # piece should be little longer than what will fit.
        if self.block.n_lanes < n_taken:
            self.n_likely_to_fit = self.block.n_lanes + self.block.n_lanes // 4 + 1
        elif n_taken == self.n_likely_to_fit:
            self.n_likely_to_fit = min(2 * n_taken, self.capacity)
        return 0

    cdef void trim_held_blocks(self) noexcept nogil:
        """Cuts each block that is held under this loop, at any depth, to the lanes that it has."""
        cdef void* shared = self.first_shared
        cdef Block* held
        while shared != NULL:
            if (<Loop>shared).held_for == self.stamp:
                held = &(<Loop>shared).block
                held.n_segments, held.open = self.block.n_lanes, False
                self.scratch.n_lanes -= held.n_lanes - held.offsets[held.n_segments]
                held.n_lanes = held.offsets[held.n_segments]
                (<Loop>shared).trim_held_blocks()
            shared = (<Loop>shared).next_shared

    cdef idx hold_first_block(self) except -1 nogil:
        """Takes the first block, and gives the number of parents whose children it has in full.

        If there are none, the block is not held, and each reader walks the long fiber itself.
        """
        self.lane, self.held_for, self.n_likely_to_fit = 0, 0, self.capacity
        self.source.start(&self.bounds)
        self.next()
        cdef idx n_whole = self.block.n_segments - self.block.open
        if n_whole:
            self.held_for = self.parent.stamp
        else:
            self.scratch.n_lanes -= self.block.n_lanes
        return n_whole

    cdef void take_piece(self, idx n_lanes) noexcept nogil:
        """Narrows the block to at most so many of its next lanes."""
        cdef Block* block = &self.block
        cdef const int32_t* offsets = block.offsets
        cdef idx side, lane = self.lane, segment = self.segment, last = block.n_segments - 1
        cdef idx end = min(lane + n_lanes, block.n_lanes)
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
    """Loops one inside another, stepped together by the blocks of the innermost."""

    cdef int start(self, const Bounds* bounds) except -1 nogil:
        """Begins with the first loop. Bounds for a later one must last until the end."""
        self.depth, self.bounds = 0, bounds
        return self.start_loop() if self.n_loops else 0

    cdef int start_loop(self) except -1 nogil:
        if self.depth == self.bounded:
            return (<Loop>self.items[self.depth]).start(self.bounds)
        return (<Loop>self.items[self.depth]).start(NULL)

    cdef int next(self, bint ranged=False) except -1 nogil:
        cdef bint innermost
        if self.n_loops == 0:  # the root's one block
            self.depth -= 1
            return self.depth == -1
        while self.depth >= 0:
            innermost = self.depth == self.n_loops - 1
            if not (<Loop>self.items[self.depth]).next(ranged and innermost):
                self.depth -= 1
            elif innermost:
                return 1
            elif (<Loop>self.items[self.depth]).block.n_lanes:
                self.depth += 1
                self.start_loop()
        return 0


cdef class Column(Node):
    """An absent lane of a column of values holds its fill; of positions, anything."""

    cdef int evaluate(self) except -1 nogil:
        """Compute a block of one lane or more. `form` starts as ARRAY and `present` as NULL."""
        with gil:
            raise NotImplementedError

    cdef int update(self) except -1 nogil:
        """Bring the column up to its loop's block, in whichever form is cheapest."""
        if self.stamp != self.loop.stamp:
            self.stamp = self.loop.stamp
            self.form, self.data, self.present, self.ends = ARRAY, self.buffer, NULL, NULL
            if self.loop.block.n_lanes:
                self.evaluate()
            self.target = NULL
        return 0

    cdef int read(self) except -1 nogil:
        """Update, to an array."""
        self.update()
        if self.form == ARRAY:
            return 0
        cdef idx n = self.loop.block.n_lanes
        cdef int64_t* out = <int64_t*>self.buffer
        cdef int64_t start = self.start, step = self.step
        if self.form == UNIFORM:
            if self.data != self.buffer:
                memcpy(self.buffer, self.data, self.size)
            copy.fill(self.buffer + self.size, self.buffer, n - 1, self.size)
        elif self.form == RUN:
            copy.count_up(out, True, start, step, n)
        else:
            copy.scale(out, self.indices, self.has_wide_indices, start, step, n)
        self.form, self.data = ARRAY, self.buffer
        return 0

    cdef int read_strided(self) except -1 nogil:
        """Update, to an array or to one item for all lanes; `column_step` tells which."""
        self.update()
        return 0 if self.form == UNIFORM else self.read()

    cdef int view(self, View* view, int accepted) except -1 nogil:
        """Says where the items lie, and computes them only if no `accepted` form has them."""
        if accepted & STEPPED:
            self.read_strided()
        else:
            self.read()
        view[0] = items_view(self.data, column_step(self), self.present)
        return 0

    cdef int view_positions(self, View* view, bint may_shift_segments) except -1 nogil:
        """Gives a column of integers as `indices` and shifts, without listing them if it can."""
        self.update()
        if self.form == SCALED and self.step == 1:
            view[0] = positions_view(self.indices, self.has_wide_indices, self.start, self.present)
        else:
            self.read()
            view[0] = positions_view(self.data, True, 0, self.present)
        return 0

    cdef bint can_view_ranges(self, int accepted) noexcept nogil:
        """Tells whether it has a view in a ranged block, whose lanes are not side by side."""
        return False

    cdef char* output(self) noexcept nogil:
        """Where to write exactly one item a lane."""
        self.data = self.target if self.target != NULL else self.buffer
        return <char*>self.data

    cdef void adopt(self, Column other, idx first=0) noexcept nogil:
        """Becomes an updated column, from its lane `first` on, with no copy."""
        self.form, self.data = other.form, other.data
        self.start, self.step = other.start, other.step
        self.present = other.present
        if other.present != NULL:
            self.present += first
        if other.form == ARRAY:
            self.data += first * self.size
        elif other.form == RUN:
            self.start += first * other.step
        elif other.form == SCALED:
            self.has_wide_indices = other.has_wide_indices
            self.indices = index_address(other.indices, other.has_wide_indices, first)

    cdef void use_flags(self) noexcept nogil:
        """Take `flags` as the presence."""
        self.present = self.flags if memchr(self.flags, 0, self.loop.block.n_lanes) else NULL

    cdef void require(self, const uint8_t* present) noexcept nogil:
        """Be absent wherever `present` says, too."""
        cdef const uint8_t* own = self.present
        cdef uint8_t* flags = self.flags
        cdef idx lane
        if own == NULL:
            self.present = present
        elif present != NULL:
            for lane in range(self.loop.block.n_lanes):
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
        self.classes, self.built, self.formulas = classes, {}, {}
        self.nodes = []
        self.scratch = Scratch.__new__(Scratch, control)
        self.capacity, self.wide = capacity, wide
        self.bindings = Bindings.__new__(Bindings, self.scratch, operands, sizes, constants)

    @property
    def operands(self):
        self.scratch.single_use = True
        return self.bindings.operands

    cdef const int32_t* offsets_of_one_each(self) except NULL:
        """Gives 0, 1, 2, ... By this very array a loop knows that its lanes are its parents."""
        if self.single_offsets == NULL:
            self.single_offsets = <int32_t*>self.scratch.allocate(
                self.capacity + SLACK, sizeof(int32_t))
            copy.count_up(self.single_offsets, False, 0, 1, self.capacity + 1)
        return self.single_offsets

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

    cdef Loop loop(self, object spec):
        loop = self.built.get(spec)
        if loop is None:
            loop = self.built[spec] = self.node(spec)
        return <Loop>loop

    cdef Nest nest(self, tuple specs):
        cdef Nest nest = Nest.__new__(Nest)
        cdef idx depth
        nest.loops = tuple([self.loop(spec) for spec in specs])
        nest.n_loops = len(specs)
        nest.items = <PyObject**>self.scratch.allocate(nest.n_loops, sizeof(PyObject*))
        for depth in range(nest.n_loops):
            nest.items[depth] = PyTuple_GET_ITEM(nest.loops, depth)
            (<Loop>nest.items[depth]).add_reader(None)
        return nest

    cdef Column column(self, object spec):
        if spec is None:
            return None
        cdef Column column = <Column>self.built.get(spec)
        if column is None:
            built_as = self.formulas.get(spec, spec)
            column = <Column>self.new(built_as)
            column.loop = self.loop(spec.loop)
            if column.loop.source is None:
                column.capacity = 1
            column.size = spec.dtype.itemsize
            column.buffer = <char*>column.allocate(column.size)
            column.flags = <uint8_t*>column.allocate(1)
            column.build(built_as, self)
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
