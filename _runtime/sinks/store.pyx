"""The sinks that write each item of a dense result once."""

from libc.string cimport memmove

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.driver.protocol cimport (
    RUN, UNIFORM, Bounds, Builder, Column, column_step, integers,
)
from coiterate._runtime.driver.coiterate cimport Sink
from coiterate._runtime.columns.reduce cimport Reduce
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.columns.values cimport update_into

from coiterate.planner.program import loops as program


cdef class Store(Sink):
    cdef Column position
    cdef Column values

    cdef int build(self, object spec, Builder builder) except -1:
        self.position, self.values = builder.column(spec.position), builder.column(spec.values)
        return 0

    cdef int consume(self) except -1 nogil:
        cdef idx size = self.values.size, n = self.values.loop.block.n_lanes
        if n == 0:
            return 0
        self.position.update()
        if self.position.form != RUN:
            self.position.read()
            self.values.read()
            copy.put(self.data, integers(self.position), self.values.data, n, size)
            return 0
        cdef char* out = self.data + self.position.start * size
        cdef idx step = self.position.step * size
        update_into(self.values, out if step == size else NULL)
        self.values.read_strided()
        if step != size or self.values.form == UNIFORM:
            copy.copy_strided(out, step, self.values.data, column_step(self.values), n, size)
        elif self.values.data != out:
            memmove(out, self.values.data, n * size)
        return 0


cdef class Total(Sink):
    cdef Reduce values

    cdef int build(self, object spec, Builder builder) except -1:
        self.values = <Reduce?>builder.column(spec.values)
        return 0

    cdef int run(self, const Bounds* bounds) except -1 nogil:
        return self.values.fold(bounds, self.data)


NODES = {program.Store: Store, program.Total: Total}
