"""Runs a step on one thread or several, with nodes that are kept from call to call."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT64_MAX, int64_t

from coiterate._runtime.base.helpers cimport run_jobs
from coiterate._runtime.base.memory cimport Control
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.driver.coiterate cimport Tasks, Worker
from coiterate._runtime.driver.protocol cimport Builder
from coiterate._runtime.kernels cimport copy

from collections import deque

cnp.import_array()

cdef idx MOST_KEPT = 256  # workers in the process; each holds some hundreds of kilobytes
cdef Tasks ONE_TASK = Tasks((0, INT64_MAX))

# Threads share this and the teams' lists without a lock: each change is one atomic call.
cdef object kept = deque()


cdef class TeamWorker(Worker):
    cdef list home  # where it waits between calls, or None if it is not to be kept

    cdef list find_home(self, bint forgets):
        """Gives `home`, which another thread may clear at any time."""
        with cython.critical_section(self):
            home = self.home
            if forgets:
                self.home = None
        return home


cdef int retire_all_but(idx n_kept) except -1:
    """Drops the workers that were built longest ago. One that is running ends its call first."""
    cdef TeamWorker worker
    while len(kept) > n_kept:
        try:
            worker = kept.popleft()
            home = worker.find_home(True)
            if home is not None:
                home.remove(worker)
        except (IndexError, ValueError):  # another thread has taken it
            pass
    return 0


def drop_kept_nodes():
    """For tests: makes the next call of each step build its nodes."""
    retire_all_but(0)


@cython.final
cdef class Team:
    """The workers of one step. They wait here between calls."""

    cdef dict classes
    cdef object sink
    cdef idx capacity
    cdef bint wide
    cdef list idle

    def __cinit__(self, dict classes, object sink, idx capacity, bint wide):
        self.classes, self.sink = classes, sink
        self.capacity, self.wide, self.idle = capacity, wide, []

    cpdef run(
        self, Control control, list operands, tuple sizes, list constants, object target,
        Tasks tasks, idx n_threads,
    ):
        """Runs every task. After an error the workers are dropped, whatever state they are in."""
        cdef TeamWorker worker
        cdef list workers = []
        try:
            while len(workers) < n_threads:
                worker = self.rebound(operands, sizes, constants)
                if worker is None:
                    worker = self.built(control, operands, sizes, constants, target)
                workers.append(worker)
                worker.begin_call(control, target, tasks)
            if n_threads == 1:
                worker.run_alone()
            else:
                run_jobs(workers, control.cancel)
        except BaseException:
            for worker in workers:
                discard(worker)
            raise
        for worker in workers:
            home = worker.find_home(False)
            if home is None or worker.builder.scratch.single_use:
                discard(worker)
            else:
                worker.end_call()
                home.append(worker)

    cdef TeamWorker rebound(self, list operands, tuple sizes, list constants):
        """Gives a kept worker with these arguments bound, or None."""
        cdef TeamWorker worker
        if not self.idle:
            return None
        try:
            worker = self.idle.pop()
        except IndexError:
            return None
        if worker.builder.bindings.renew(operands, sizes, constants):
            return worker
        discard(worker)
        return None

    cdef TeamWorker built(
        self, Control control, list operands, tuple sizes, list constants, object target
    ):
        cdef TeamWorker worker = TeamWorker.__new__(TeamWorker)
        cdef Builder builder = Builder(
            self.classes, control, self.capacity, self.wide, operands, sizes, constants)
        worker.build(builder, self.sink, target)
        if not builder.scratch.single_use:
            worker.home = self.idle
            kept.append(worker)
            retire_all_but(MOST_KEPT)
        return worker


cdef int discard(TeamWorker worker) except -1:
    """Frees a worker's nodes at once, although `kept` may still list it."""
    worker.find_home(True)
    worker.builder = worker.sink = None
    return 0


cdef class Shortcut:
    """A whole program of one short step with a dense result, called with the least Python."""

    cdef Team team
    cdef tuple sizes
    cdef list places  # of the step's operands among the call's
    cdef tuple shape
    cdef cnp.dtype dtype
    cdef object initial  # the constant that the result holds first
    cdef int64_t max_bytes

    def __init__(self, team, sizes, places, shape, dtype, initial, max_bytes):
        self.team, self.sizes, self.places = team, sizes, places
        self.shape, self.dtype, self.initial, self.max_bytes = shape, dtype, initial, max_bytes

    def run(self, list operands, list constants):
        """Gives the result. Each operand's buffers are its second field."""
        cdef list buffers = [(<tuple>operands[<idx>place])[1] for place in self.places]
        cdef cnp.ndarray result = self.new_result(constants)
        cdef Control control = Control.__new__(Control, self.max_bytes)
        self.team.run(control, buffers, self.sizes, constants, result, ONE_TASK, 1)
        return result

    cdef cnp.ndarray new_result(self, list constants):
        cdef cnp.npy_intp shape[64]  # NumPy's most dimensions
        cdef idx number, ndim = len(self.shape)
        cdef bytes initial = None if self.initial is None else constants[self.initial]
        cdef cnp.ndarray result
        for number in range(min(ndim, 64)):
            shape[number] = self.shape[number]
        if initial is not None and not any(initial):
            return cnp.PyArray_ZEROS(ndim, shape, self.dtype.type_num, False)
        result = cnp.PyArray_EMPTY(ndim, shape, self.dtype.type_num, False)
        if initial is not None:
            copy.fill(result.data, initial, cnp.PyArray_SIZE(result), len(initial))
        return result
