"""Keeps workers from one call to the next, and bounds their bytes over all plans together.

Threads share the shelves and the teams' lists without a lock: each change is one atomic call.
"""

cimport cython
from libc.stdint cimport int64_t

from coiterate._runtime.base.platform cimport atomic_add, atomic_load, atomic_replace, idx

cdef int64_t KEPT_BYTES = 1 << 25  # on a shelf, for each thread that one step has had
cdef int64_t LEAST_ROOMY_BUDGET = 1 << 24

# A call still holds the workers of its earlier steps, so a shelf stays within the budget of its
# newest worker. Calls under a tight limit have their own shelf, and so do not empty the other.
cdef Shelf ROOMY = Shelf(), TIGHT = Shelf()


cdef class KeptWorker(Worker):
    """A worker that may outlive its call."""

    cdef int keep(self, list home, idx n_threads) except -1:
        """Asks that this new worker wait in `home` between calls."""
        if self.builder.scratch.single_use:
            return 0
        return (ROOMY if self.budget >= LEAST_ROOMY_BUDGET else TIGHT).add(self, home, n_threads)

    cdef int go_home(self) except -1:
        """Ends a call, and waits for the next if it is still to be kept."""
        home = self.find_home(False)
        if home is None:
            return self.discard()
        self.end_call()
        home.append(self)
        return 0

    cdef int discard(self) except -1:
        """Frees its nodes at once."""
        self.find_home(True)
        if self.shelf is not None:
            self.shelf.forget(self)
        self.builder = self.sink = None
        return 0

    cdef list find_home(self, bint forgets):
        """Gives `home`, which another thread may clear at any time."""
        with cython.critical_section(self):
            home = self.home
            if forgets:
                self.home = None
        return home


@cython.final
cdef class Shelf:
    """Lists the kept workers of many teams."""

    def __cinit__(self):
        self.workers = {}

    cdef int add(self, KeptWorker worker, list home, idx n_threads) except -1:
        """Makes room for a worker by dropping older ones, unless it is too large by itself."""
        cdef int64_t most_threads
        while (most_threads := atomic_load(&self.most_threads)) < n_threads:
            atomic_replace(&self.most_threads, most_threads, n_threads)
        cdef int64_t most_bytes = min(KEPT_BYTES * most_threads, worker.budget)
        if worker.n_bytes <= most_bytes:
            worker.shelf, worker.home = self, home
            self.workers[worker] = True
            atomic_add(&self.n_bytes, worker.n_bytes)
        return self.shrink_to(most_bytes)

    cdef int forget(self, KeptWorker worker) except -1:
        if self.workers.pop(worker, False):
            atomic_add(&self.n_bytes, -worker.n_bytes)
        return 0

    cdef int shrink_to(self, int64_t most_bytes) except -1:
        """Drops the oldest workers. One that is running ends its call first."""
        cdef KeptWorker worker
        while self.workers and atomic_load(&self.n_bytes) > most_bytes:
            try:
                worker = next(iter(self.workers))
                self.forget(worker)
                home = worker.find_home(True)
                if home is not None:
                    home.remove(worker)
            except (RuntimeError, StopIteration, ValueError):  # another thread has taken it
                pass
        return 0


def drop_kept_nodes():
    """For tests: makes the next call of each step build its nodes."""
    ROOMY.shrink_to(0)
    TIGHT.shrink_to(0)
