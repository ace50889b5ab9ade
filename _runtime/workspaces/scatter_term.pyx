"""What scatters and workspaces share: a block's counted lanes, and their fold into slots."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.driver.protocol cimport SCALED, Block, Builder, Loop, integers
from coiterate._runtime.base.indices cimport index_at, index_size
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.kernels.ufuncs cimport find_loop

import numpy as np


cdef extern from "kernels/scatter.h":
    ctypedef struct NamedKernel "co_named_scatter":
        const char* name
        Kernel kernel

    const NamedKernel* KERNELS "co_kernels.scatter->named_scatters()"


cdef dict number_kernels():
    """Each kernel's place in the table, by ufunc, dtype and whether there is a scale."""
    cdef dict places = {}, numbers = {}
    while KERNELS[len(places)].name != NULL:
        places[KERNELS[len(places)].name.decode()] = len(places)
    numbers[None] = places["mark"]
    for dtype in map(np.dtype, "fdFDiIlLqQ"):
        code = f"{dtype.kind}{dtype.itemsize}"
        wrapping = code.replace("u", "i")
        numbers[np.add, dtype, True] = places.get(f"axpy_{wrapping}")
        numbers[np.add, dtype, False] = places.get(f"add_{wrapping}")
        numbers[np.minimum, dtype, False] = places.get(f"min_{code}")
        numbers[np.maximum, dtype, False] = places.get(f"max_{code}")
    for ufunc in (np.logical_or, np.add):  # duplicates are added, and so is the right side of `+=`
        numbers[ufunc, np.dtype(bool), False] = places["or_b1"]
    numbers[np.logical_and, np.dtype(bool), False] = places["and_b1"]
    return numbers


cdef dict KERNEL_NUMBERS = number_kernels()
cdef idx LONG_SEGMENT = 6  # lanes on average, from which a term is not copied for each of them


cdef Term new_term(object spec, object folding, Loop frame, Builder builder):
    """With no `folding`, slots are only marked."""
    cdef Term term = Term.__new__(Term)
    term.scratch, term.capacity, term.wide = builder.scratch, builder.capacity, builder.wide
    term.frame, term.takes_ranges, number = frame, True, KERNEL_NUMBERS[None]
    if spec is not None:
        values = spec.values
        term.values, term.scale = builder.column(values), builder.column(spec.scale)
        term.takes_ranges = spec.uncopied
        if values is None:
            term.may_take_ranges = spec.uncopied
            term.repeated = <char*>term.allocate(term.scale.size)
            term.repeated_flags = <uint8_t*>term.allocate(1)
        elif spec.uncopied:
            builder.bindings.values(&term.stored, values.operand)
        term.kept_offsets = <int32_t*>term.allocate(sizeof(int32_t))
        term.ranks = <int32_t*>term.allocate(sizeof(int32_t))
        term.kept_keys = <char*>term.allocate(sizeof(int64_t))
        term.kept_values = <char*>term.allocate(
            term.scale.size if values is None else term.values.size)
    if folding is not None:
        ufunc, dtype = folding.ufunc, folding.dtype
        term.size, term.has_identity = dtype.itemsize, folding.has_identity
        multiplies = term.scale is not None and term.values is not None
        number = KERNEL_NUMBERS.get((ufunc, dtype, multiplies))
        term.loop = find_loop(ufunc, (dtype, dtype, dtype))
        if number is None and multiplies:
            raise NotImplementedError(f"no kernel scatters scaled terms of {dtype}")
        if number is None or not term.has_identity:
            return term
    term.kernel = KERNELS[<idx>number].kernel
    return term


cdef class Term(Node):
    cdef int key_by(self, object position, bint shifts_keys, Builder builder) except -1:
        """Take keys from a column, where they would otherwise be the coordinates."""
        if shifts_keys:
            builder.bindings.size(&self.constant, position.constant)
            self.outer = builder.column(position.outer)
            if self.outer is not None:
                self.shifts = <int64_t*>self.allocate(sizeof(int64_t))
        else:
            self.position, self.takes_ranges = builder.column(position), False
        return 0

    cdef int read(self) except -1 nogil:
        """Set `lanes` from a block that has some."""
        cdef const Block* block = &self.frame.block
        cdef Lanes* lanes = &self.lanes
        cdef bint is_short
        lanes[0] = Lanes(
            block.offsets, block.n_segments, NULL, block.coordinates, self.wide, 0, NULL,
            NULL, NULL, NULL, block.counting)
        if block.offsets == NULL:  # the root
            self.whole[1], lanes.offsets, lanes.n_segments = 1, self.whole, 1
        if self.scale is not None:
            self.scale.read()
            lanes.scales = self.scale.data + block.first * self.scale.size
            if self.scale.present != NULL:
                lanes.gate = self.scale.present + block.first
        if block.ranged:
            lanes.starts, lanes.values = block.starts, self.stored
            lanes.shift, lanes.shifts = block.shift, block.shifts
        self.read_keys()
        if self.values is not None and not block.ranged:
            self.values.read()
            lanes.values = self.values.data
            if self.values.present != NULL:
                self.drop_absent(self.values.present)
        elif self.repeated != NULL:
            is_short = block.n_lanes < LONG_SEGMENT * lanes.n_segments
            self.takes_ranges = self.may_take_ranges and not is_short  # for the next block
            if is_short and not block.ranged:
                self.repeat_scales()
        return 0

    cdef int repeat_scales(self) except -1 nogil:
        """Gives each lane a copy of its segment's term, so that no loop need end with a segment."""
        cdef Lanes* lanes = &self.lanes
        cdef const uint8_t* gate = lanes.gate
        copy.repeat(self.repeated, lanes.scales, lanes.offsets, lanes.n_segments, self.scale.size)
        lanes.values, lanes.scales, lanes.gate = self.repeated, NULL, NULL
        if gate == NULL:
            return 0
        copy.repeat(
            <char*>self.repeated_flags, <const char*>gate, lanes.offsets, lanes.n_segments, 1)
        return self.drop_absent(self.repeated_flags)

    cdef int read_keys(self) except -1 nogil:
        cdef Lanes* lanes = &self.lanes
        cdef const int64_t* outer
        cdef idx segment
        lanes.shift += self.constant
        if self.position is not None:
            self.position.update()
            if self.position.form == SCALED and self.position.step == 1:
                lanes.shift = self.position.start
            else:
                self.position.read()
                lanes.keys, lanes.wide, lanes.counting = self.position.data, True, False
        elif self.outer is not None:
            self.outer.read()
            outer = integers(self.outer) + self.frame.block.first
            if lanes.shifts != NULL:
                for segment in range(lanes.n_segments):
                    self.shifts[segment] = lanes.shifts[segment] + outer[segment]
                outer = self.shifts
            lanes.shifts = outer
        return 0

    cdef int drop_absent(self, const uint8_t* present) except -1 nogil:
        cdef Lanes* lanes = &self.lanes
        cdef idx n = self.frame.block.n_lanes
        cdef idx size = self.scale.size if self.values is None else self.values.size
        copy.compact_offsets(
            self.kept_offsets, lanes.offsets, lanes.n_segments, present, self.ranks)
        copy.compact(self.kept_keys, <const char*>lanes.keys, present, n, index_size(lanes.wide))
        copy.compact(self.kept_values, lanes.values, present, n, size)
        lanes.offsets, lanes.keys = self.kept_offsets, self.kept_keys
        lanes.values, lanes.counting = self.kept_values, False
        return 0

    cdef void join_segments(self) noexcept nogil:
        """Make one segment of them all, if nothing tells them apart."""
        cdef Lanes* lanes = &self.lanes
        if lanes.starts == NULL and lanes.shifts == NULL and lanes.scales == NULL:
            lanes.counting &= lanes.n_segments == 1
            self.whole[1] = lanes.offsets[lanes.n_segments]
            lanes.offsets, lanes.n_segments = self.whole, 1

    cdef int fold_by_ufunc(
        self, Slots* slots, const Lanes* lanes, idx first, idx end
    ) except -1 nogil:
        """A lane at a time, since keys may repeat."""
        cdef idx segment, size = self.size
        cdef int64_t at, start, key
        cdef char* slot
        cdef const char* term
        for segment in range(first, end):
            start = start_of(lanes, segment)
            for at in range(start, start + count_of(lanes, segment)):
                key = index_at(lanes.keys, lanes.wide, at) + shift_of(lanes, segment)
                slot = slots.values + key * size
                if lanes.values == NULL:
                    term = lanes.scales + segment * size
                else:
                    term = lanes.values + at * size
                if slots.marks != NULL and not slots.marks[key]:
                    slots.marks[key] = -1
                    if slots.touched != NULL:
                        slots.touched[slots.n_touched] = key
                        slots.n_touched += 1
                    if not self.has_identity:
                        memcpy(slot, term, size)
                        continue
                self.loop.combine(slot, size, slot, size, term, size, 1)
        return 0
