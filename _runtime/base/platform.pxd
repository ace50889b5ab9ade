from libc.stdint cimport int64_t, uint64_t

ctypedef Py_ssize_t idx


cdef extern from "base/platform.h" nogil:
    void prefetch "co_prefetch"(const void* base, int64_t n_bytes)
    int lowest_bit "co_lowest_bit"(uint64_t word)
    int64_t atomic_add "co_atomic_add"(int64_t* counter, int64_t amount)
    int64_t atomic_load "co_atomic_load"(int64_t* counter)
    bint atomic_replace "co_atomic_replace"(int64_t* word, int64_t expected, int64_t new)
    double seconds "co_seconds"()
    void advise_huge_pages "co_advise_huge_pages"(void* start, size_t n_bytes)
    void back_off "co_back_off"(int64_t* n_waits)
