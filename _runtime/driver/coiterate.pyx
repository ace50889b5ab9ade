"""The coiterate driver: builds a program's nodes, and runs its tasks without the GIL."""

cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from libc.stdint cimport INT64_MAX, int64_t

from coiterate._runtime.kernels cimport copy
from coiterate._runtime.driver.protocol cimport Bounds, Builder, Node
from coiterate._runtime.base.memory cimport Control
from coiterate._runtime.base.platform cimport atomic_add, idx

from numpy import empty

cnp.import_array()


cdef class Sink(Node):
    cdef int run(self, const Bounds* bounds) except -1 nogil:
        """One task: the lanes whose coordinate in the first loop is within `bounds`."""
        self.nest.start(bounds)
        while self.nest.next(self.ranged):
            self.consume()
        return 0

    cdef int consume(self) except -1 nogil:
        """Take the last loop's block, which may have no lanes."""
        with gil:
            raise NotImplementedError


def work(
    Builder builder, object spec, object target, tuple cuts=(0, INT64_MAX), int64_t task_step=0
):
    """Run tasks until none is left. Threads do so together, each with a builder of its own.

    Task `n` has the first loop's coordinates from `cuts[n]` up to `cuts[n + 1]`, and writes
    `n * task_step` bytes into a target that is an array. Tasks are claimed in order.
    """
    cdef Control control = builder.scratch.control
    cdef Sink sink = <Sink>builder.new(spec)
    cdef idx number, n_tasks = len(cuts) - 1
    cdef int64_t* edges = <int64_t*>builder.scratch.allocate(n_tasks + 1, sizeof(int64_t))
    cdef char* data = <char*>cnp.PyArray_DATA(target) if cnp.PyArray_Check(target) else NULL
    cdef Bounds bounds = Bounds(NULL, 0, 0, NULL, NULL, False)
    for number in range(n_tasks + 1):
        edges[number] = cuts[number]
    sink.target, sink.nest = target, builder.nest(spec.loops)
    sink.build(spec, builder)
    with nogil:
        while True:
            sink.task = atomic_add(&control.next_task, 1)
            if sink.task >= n_tasks:
                break
            bounds.low, bounds.high = edges[sink.task], edges[sink.task + 1]
            sink.data = data + sink.task * task_step
            sink.run(&bounds)
            atomic_add(&control.tasks_done, 1)
    raise_pending()


cdef class Shortcut:
    """A whole program of one task with a dense result, called with the least Python."""

    cdef tuple arguments
    cdef object sink
    cdef list places
    cdef tuple shape
    cdef object dtype
    cdef object initial  # the constant that the result holds first
    cdef object max_bytes

    def __init__(self, arguments, sink, places, shape, dtype, initial, max_bytes):
        self.arguments, self.sink, self.places = arguments, sink, places
        self.shape, self.dtype, self.initial, self.max_bytes = shape, dtype, initial, max_bytes

    def run(self, list operands, list constants):
        """Each operand's buffers are its second field."""
        classes, capacity, wide, sizes = self.arguments
        buffers = [operands[place][1] for place in self.places]
        cdef cnp.ndarray result = empty(self.shape, self.dtype)
        if self.initial is not None:
            initial = <bytes>constants[self.initial]
            copy.fill(result.data, initial, cnp.PyArray_SIZE(result), len(initial))
        control = Control.__new__(Control, self.max_bytes)
        builder = Builder(classes, control, capacity, wide, buffers, sizes, constants)
        work(builder, self.sink, result)
        return result


cdef int raise_pending() except -1:
    """A ufunc's loop has no other way to report an error than to leave it set."""
    return -1 if PyErr_Occurred() else 0
