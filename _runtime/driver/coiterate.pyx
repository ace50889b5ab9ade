"""The coiterate driver: builds a program's nodes, and runs its tasks without the GIL."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT64_MAX, int64_t

from coiterate._runtime.base.helpers cimport raise_pending
from coiterate._runtime.base.platform cimport atomic_add, idx
from coiterate._runtime.base.range_flags cimport FE_OVERFLOW, FE_UNDERFLOW, raised_flags, set_flags
from coiterate._runtime.kernels cimport copy

cnp.import_array()


cdef class Sink(Node):
    cdef int run(self, const Bounds* bounds) except -1 nogil:
        """Runs one task: the lanes whose coordinate in the divided loop is within `bounds`."""
        self.nest.start(bounds)
        while self.nest.next(self.ranged):
            self.consume()
        return 0

    cdef int consume(self) except -1 nogil:
        """Takes the last loop's block, which may have no lanes."""
        with gil:
            raise NotImplementedError

    cdef int finish(self) except -1 nogil:
        """Writes whatever the sink has held back, once no task is left for its thread."""
        return 0


cdef class Tasks:
    """Task `n` has the coordinates from `cuts[n]` up to `cuts[n + 1]` in the loop at `depth`.

    If tasks would write the same items, all but the first write to a row of `private` instead,
    which each first fills with `identity`. With `clears`, the first fills the result so too.
    """

    def __cinit__(
        self, tuple cuts, idx depth=0, cnp.ndarray private=None, bytes identity=None,
        bint clears=False,
    ):
        cdef idx number
        self.count, self.depth, self.clears = len(cuts) - 1, depth, clears
        if private is not None:
            self.owners, self.private, self.identity = (private, identity), private.data, identity
            self.n_items, self.item_size = cnp.PyArray_SIZE(private) // len(private), len(identity)
        self.cuts = <int64_t*>PyMem_Malloc(len(cuts) * sizeof(int64_t))
        if self.cuts == NULL:
            raise MemoryError
        for number in range(len(cuts)):
            self.cuts[number] = cuts[number]

    def __dealloc__(self):
        PyMem_Free(self.cuts)

    cdef char* cleared_result(self, int64_t task, char* result) noexcept nogil:
        """Gives where a task writes. Its own thread fills that, and then has it in its cache."""
        if self.private == NULL or not (task or self.clears):
            return result
        if task:
            result = self.private + (task - 1) * self.n_items * self.item_size
        copy.fill(result, self.identity, self.n_items, self.item_size)
        return result


cdef class Worker(Job):
    """One thread's nodes for one step. Workers that share a Control claim its tasks in order."""

    cdef int build(self, Builder builder, object spec, object target) except -1:
        self.builder, self.sink = builder, <Sink?>builder.new(spec)
        self.sink.target, self.sink.nest = target, builder.nest(spec.loops)
        return self.sink.build(spec, builder)

    cdef int begin_call(self, Control control, object target, Tasks tasks) except -1:
        self.builder.scratch.control, self.builder.scratch.last_poll = control, 0
        self.sink.target, self.tasks, self.sink.nest.bounded = target, tasks, tasks.depth
        self.data = <char*>cnp.PyArray_DATA(target) if cnp.PyArray_Check(target) else NULL
        for node in self.builder.nodes:
            (<Node>node).begin_call()
        return 0

    cdef int run(self) except -1 nogil:
        cdef Bounds bounds = Bounds(NULL, 0, 0, NULL, NULL, False)
        cdef int64_t task = atomic_add(&self.sink.scratch.control.next_task, 1)
        cdef int flags
        if self.sink.scratch.control.watches_range:
            set_flags(0)
        while task < self.tasks.count:
            bounds.low, bounds.high = self.tasks.cuts[task], self.tasks.cuts[task + 1]
            self.sink.task, self.sink.data = task, self.tasks.cleared_result(task, self.data)
            self.sink.run(&bounds)
            atomic_add(&self.sink.scratch.control.tasks_done, 1)
            task = atomic_add(&self.sink.scratch.control.next_task, 1)
        self.sink.scratch.report_lanes()
        self.sink.finish()
        if self.sink.scratch.control.watches_range:
            flags = raised_flags()
            atomic_add(&self.sink.scratch.control.overflows, flags & FE_OVERFLOW != 0)
            atomic_add(&self.sink.scratch.control.underflows, flags & FE_UNDERFLOW != 0)
        return 0

    cdef int run_alone(self) except -1:
        with nogil:
            self.run()
        return raise_pending()

    cdef int end_call(self) except -1:
        """Lets go of the operands and the result."""
        for node in self.builder.nodes:
            (<Node>node).end_call()
        self.builder.scratch.control = self.builder.bindings.operands = None
        self.sink.target = self.tasks = None
        return 0


def work(Builder builder, object spec, object target, tuple cuts=(0, INT64_MAX)):
    """Builds a sink's nodes for one use, and runs tasks on this thread until none is left."""
    cdef Worker worker = Worker.__new__(Worker)
    worker.build(builder, spec, target)
    worker.begin_call(builder.scratch.control, target, Tasks(cuts))
    worker.run_alone()
