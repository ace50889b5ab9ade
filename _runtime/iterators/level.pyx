"""A sparse level: from a parent's position to the range of its children's."""

from coiterate._runtime.driver.protocol cimport Builder

from coiterate.planner.program import loops as program

cdef dict POSITIONS_A_FIBER = {"singleton": 0, "compressed": 1, "loose_compressed": 2}


cdef class Fibers(Node):
    cdef int build(self, object spec, Builder builder) except -1:
        builder.bindings.positions(&self.positions, spec.operand, spec.level)
        builder.bindings.coordinates(&self.coordinates, spec.operand, spec.level)
        builder.bindings.size(&self.size, spec.size)
        self.positions_a_fiber = POSITIONS_A_FIBER[spec.type]
        self.unique = spec.unique
        self.parents = builder.column(spec.parents)
        self.parent_ends = builder.column(spec.parent_ends)
        return 0

    cdef int read(self) except -1 nogil:
        self.parents.read()
        return 0 if self.parent_ends is None else self.parent_ends.read()


NODES = {program.Fibers: Fibers}
