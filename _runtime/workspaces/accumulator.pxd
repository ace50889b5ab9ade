cimport cython
from libc.stdint cimport int64_t, uint8_t

from coiterate._runtime.base.memory cimport Growable, Scratch
from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.workspaces.scatter_term cimport Slots, Term


cdef extern from "kernels/sort_keys.h":
    enum:
        MOST_RANKED "CO_MOST_RANKED"


@cython.final
cdef class Accumulator:
    cdef Scratch scratch
    cdef Term term
    cdef int64_t extent
    cdef const char* identity
    cdef Slots slots
    cdef Growable values
    cdef Growable marks
    cdef Growable touched
    cdef Growable spare
    cdef bint dense
    cdef int64_t n_folded

    # Lanes past so many in a fiber only mark their slots, since all marks will then be scanned.
    cdef int64_t most_listed
    cdef int64_t n_unlisted

    # The order of the latest short fiber's touched slots, and whether that is the present one.
    cdef uint8_t order[MOST_RANKED]
    cdef idx n_ranked
    cdef bint ranked

    # While hashed: each slot's coordinate, and a table whose places hold `epoch + 1 + slot`.
    # Raising the epoch empties the table.
    cdef Growable keys
    cdef Growable table
    cdef int table_bits
    cdef int64_t epoch
    cdef int64_t n_slots

    cdef int expect(self, idx n_lanes) except -1 nogil
    cdef int become_dense(self) except -1 nogil
    cdef int add(self, idx first, idx end) except -1 nogil
    cdef int add_hashed(self, idx first, idx end) except -1 nogil
    cdef int grow_hashed(self, idx n_lanes) except -1 nogil
    cdef int64_t* place_of(self, int64_t coordinate) noexcept nogil
    cdef int sort(self) except -1 nogil
    cdef int sort_many(self) except -1 nogil
    cdef void take(
        self, idx first, idx n, void* coordinates, bint wide, char* values) noexcept nogil
    cdef void probe(
        self, const void* coordinates, idx n, char* values, uint8_t* present) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef void forget(self) noexcept nogil


cdef Accumulator new_accumulator(Term term, int64_t extent, const char* identity, bint drains)
