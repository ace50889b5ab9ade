"""The two columns that must know how a loop's lanes lie: a parent's value, and a fold.

Every other column works lane by lane, so it runs over slices as it does over segments.
"""

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.columns.reduce cimport Reduce
from coiterate._runtime.columns.values cimport Load
from coiterate._runtime.driver.protocol cimport UNIFORM, Block, Builder, Column
from coiterate._runtime.kernels cimport copy
from coiterate._runtime.kernels.segment_fold cimport ADD, MULTIPLY
from coiterate._runtime.kernels.slices cimport SLICE, Slices, fold_slices, repeat_slices
from coiterate._runtime.replay.columns cimport RecordedIntegers
from coiterate._runtime.replay.streams cimport ReplayedFibers

from coiterate.planner.program import replay as program


cdef class SliceExpand(Column):
    cdef Column outer
    cdef ReplayedFibers fibers

    cdef int build(self, object spec, Builder builder) except -1:
        self.outer, self.fibers = builder.column(spec.outer), <ReplayedFibers?>self.loop.source
        return 0

    cdef int evaluate(self) except -1 nogil:
        self.outer.read_strided()
        if self.outer.form == UNIFORM:
            self.form, self.data = UNIFORM, self.outer.data
        else:
            self.repeat(self.buffer, self.outer.data, self.size)
        if self.outer.present != NULL:
            self.repeat(<char*>self.flags, <const char*>self.outer.present, sizeof(uint8_t))
            self.use_flags()
        return 0

    cdef void repeat(self, char* out, const char* items, idx size) noexcept nogil:
        cdef const Block* block = &self.loop.block
        if self.fibers.is_sliced:
            repeat_slices(out, items + block.first * size, block.offsets, block.n_segments, size)
        else:
            copy.repeat(out, items + block.first * size, block.offsets, block.n_segments, size)


cdef class SliceReduce(Reduce):
    cdef ReplayedFibers fibers
    cdef Column factors  # of a sum of products
    cdef Column items
    cdef RecordedIntegers places  # if the kernel gathers the items itself
    cdef Slices slices

    cdef int build(self, object spec, Builder builder) except -1:
        Reduce.build(self, spec, builder)
        self.fibers, self.items = <ReplayedFibers?>self.inner.source, self.body
        self.slices.type, self.slices.fold = self.type, self.operation
        if self.first is not None and self.operation == ADD and self.job.pairing == MULTIPLY:
            self.factors, self.items = self.first, self.second
            if recorded_places(self.second) is None:
                self.factors, self.items = self.second, self.first
        self.places = recorded_places(self.items)
        return 0

    cdef int fold_block(self, char* results, bint continues) except -1 nogil:
        cdef const Block* block = &self.inner.block
        cdef Slices* job = &self.slices
        if not self.fibers.is_sliced:
            return Reduce.fold_block(self, results, continues)
        job.offsets, job.n_slices = block.offsets, block.n_segments
        job.lengths, job.n_done = self.fibers.block_lengths, self.fibers.n_steps_done
        if self.factors is not None:
            self.factors.read()
            job.factors = self.factors.data
        if self.places is None:
            self.items.read()
            job.items = self.items.data
        else:
            job.items, job.packed = (<Load>self.items).source, self.places.packed
            job.first_step = block.start // SLICE
            if job.packed.bases == NULL:
                job.at = <const int32_t*>self.places.integers + block.start
        fold_slices(<double*>results + block.first, job)
        memset(self.flags + block.first, True, SLICE * block.n_segments)
        return 0


cdef RecordedIntegers recorded_places(Column column):
    """Gives the positions that a column loads from, if they are recorded integers."""
    if isinstance(column, Load) and isinstance((<Load>column).position, RecordedIntegers):
        return <RecordedIntegers>(<Load>column).position
    return None


NODES = {program.SliceExpand: SliceExpand, program.SliceReduce: SliceReduce}
