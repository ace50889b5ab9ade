"""The least that a sink can do while reading every lane: sum `coordinate ^ columns`."""

from libc.stdint cimport int32_t, int64_t

from coiterate._runtime.driver.protocol cimport Builder, Column, Loop, integers
from coiterate._runtime.driver.coiterate cimport Sink

from collections import namedtuple

import numpy as np

Checksum = namedtuple("Checksum", "loops first second")


cdef class ChecksumSink(Sink):
    cdef Loop loop
    cdef Column first
    cdef Column second

    cdef int build(self, object spec, Builder builder) except -1:
        self.loop = builder.loop(spec.loops[len(spec.loops) - 1])
        self.first, self.second = builder.column(spec.first), builder.column(spec.second)
        return 0

    cdef int consume(self) except -1 nogil:
        cdef const int32_t* coordinates = <const int32_t*>self.loop.block.coordinates
        cdef const int64_t* first
        cdef const int64_t* second
        cdef Py_ssize_t lane, n = self.loop.block.n_lanes
        cdef int64_t total = 0
        if self.first is None:
            for lane in range(n):
                total += coordinates[lane]
        elif self.second is None:
            self.first.read()
            first = integers(self.first)
            for lane in range(n):
                total += coordinates[lane] ^ first[lane]
        else:
            self.first.read()
            self.second.read()
            first, second = integers(self.first), integers(self.second)
            for lane in range(n):
                total += coordinates[lane] ^ first[lane] ^ second[lane]
        (<int64_t*>self.data)[0] += total
        return 0


def checksum(program, loop, first=None, second=None):
    """A call that runs `loop`, and those around it, over up to two columns of 8-byte items."""
    loops = []
    while loop.parent is not None:
        loops.insert(0, loop)
        loop = loop.parent
    program.classes[Checksum] = ChecksumSink
    sink = Checksum(tuple(loops), first, second)
    return lambda: (program.run(sink, np.zeros(1, np.int64))[0],)
