"""The scatter sink: result[position] = fold(result[position], term), for each counted lane."""

from libc.stdint cimport int64_t

from coiterate._runtime.core cimport SCALED, Builder, Column, integers
from coiterate._runtime.driver cimport Sink
from coiterate._runtime.system cimport idx
from coiterate._runtime.term cimport Lanes, Slots, Term, fold, new_term

from coiterate.planner import program


cdef class Scatter(Sink):
    cdef Term term
    # None where it is `constant + outer + coordinate`, which the kernels work out for themselves.
    cdef Column position
    cdef int64_t constant
    cdef Column outer
    cdef int64_t* shifts

    cdef int build(self, object spec, Builder builder) except -1:
        position = spec.position
        self.term = new_term(spec.term, spec.folding, builder.frame(position.loop), builder)
        if (
            type(position) is program.Linear and not position.terms
            and position.scale is not None and builder.size(position.scale) == 1
        ):
            self.constant = builder.size(position.constant)
            self.outer = builder.column(position.outer)
            self.ranged = self.term.takes_ranges
            if self.outer is not None:
                self.shifts = <int64_t*>self.allocate(sizeof(int64_t))
        else:
            self.position = builder.column(position)
        return 0

    cdef int consume(self) except -1 nogil:
        cdef Lanes* lanes = &self.term.lanes
        cdef Slots slots = Slots(self.data, NULL, NULL, 0)
        if self.term.frame.block.n_lanes == 0:
            return 0
        if self.position is None:
            self.term.read(NULL)
            lanes.shift += self.constant
            if self.outer is not None:
                self.shift_by_outer()
        else:
            self.position.update()
            if self.position.form == SCALED and self.position.step == 1:
                self.term.read(NULL)
                lanes.shift = self.position.start
            else:
                self.position.read()
                self.term.read(integers(self.position))
        self.term.join_segments()
        return fold(self.term, &slots, lanes, 0, lanes.n_segments)

    cdef int shift_by_outer(self) except -1 nogil:
        cdef Lanes* lanes = &self.term.lanes
        cdef idx segment
        self.outer.read()
        cdef const int64_t* outer = integers(self.outer) + self.term.frame.block.first
        if lanes.shifts == NULL:
            lanes.shifts = outer
        else:
            for segment in range(lanes.n_segments):
                self.shifts[segment] = lanes.shifts[segment] + outer[segment]
            lanes.shifts = self.shifts
        return 0


NODES = {program.Scatter: Scatter}
