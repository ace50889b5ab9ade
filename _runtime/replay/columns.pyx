"""The columns that give recorded integers, and recorded presence."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr

from coiterate._runtime.columns.values cimport update_into
from coiterate._runtime.driver.protocol cimport SCALED, Builder
from coiterate._runtime.kernels.slices cimport SLICE, unpack

from coiterate.planner.program import replay as program


cdef class RecordedIntegers(Column):
    cdef int build(self, object spec, Builder builder) except -1:
        builder.bindings.values(&self.integers, spec.integers)
        if spec.bases is not None:
            builder.bindings.values(<const char**>&self.packed.bases, spec.bases)
            builder.bindings.values(<const char**>&self.packed.gaps, spec.integers)
            self.unpacked = <char*>self.allocate(sizeof(int32_t))
        return 0

    cdef int evaluate(self) except -1 nogil:
        cdef int64_t first = self.loop.block.start, end = first + self.loop.block.n_lanes
        self.form, self.start, self.step, self.has_wide_indices = SCALED, 0, 1, False
        if self.unpacked == NULL:
            self.indices = <const int32_t*>self.integers + first
            return 0
        unpack(<int32_t*>self.unpacked, self.packed, first // SLICE, (end + SLICE - 1) // SLICE)
        self.indices = <const int32_t*>self.unpacked + first % SLICE
        return 0


cdef class Flagged(Column):
    cdef Column argument
    cdef Column given_flags

    cdef int build(self, object spec, Builder builder) except -1:
        self.argument, self.given_flags = builder.column(spec.argument), builder.column(spec.flags)
        return 0

    cdef int evaluate(self) except -1 nogil:
        update_into(self.argument, self.target)
        self.adopt(self.argument)
        self.given_flags.read()
        self.present = <const uint8_t*>self.given_flags.data
        if memchr(self.present, 0, self.loop.block.n_lanes) == NULL:
            self.present = NULL
        return 0


NODES = {program.RecordedIntegers: RecordedIntegers, program.Flagged: Flagged}
