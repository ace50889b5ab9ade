"""The scatter sink: result[position] = fold(result[position], term), for each counted lane."""

from coiterate._runtime.driver.protocol cimport Builder
from coiterate._runtime.driver.coiterate cimport Sink
from coiterate._runtime.workspaces.scatter_term cimport Slots, Term, fold, new_term

from coiterate.planner.program import loops as program


cdef class Scatter(Sink):
    cdef Term term

    cdef int build(self, object spec, Builder builder) except -1:
        self.term = new_term(spec.term, spec.folding, builder.frame(spec.position.loop), builder)
        self.term.key_by(spec.position, spec.shifts_keys, builder)
        self.ranged = self.term.takes_ranges
        return 0

    cdef int consume(self) except -1 nogil:
        cdef Slots slots = Slots(self.data, NULL, NULL, 0)
        if self.term.frame.block.n_lanes == 0:
            return 0
        self.term.read()
        self.term.join_segments()
        return fold(self.term, &slots, &self.term.lanes, 0, self.term.lanes.n_segments)


NODES = {program.Scatter: Scatter}
