"""Counts keys in a table that may be much smaller than their range."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

ctypedef fused key_t:
    int32_t
    int64_t


def count_keys(const key_t[::1] keys, uint32_t[::1] counts):
    """Adds one to each key's bucket. Equal keys share one, and others may.

    The number of buckets is a power of two. Keys below it each have their own.
    """
    cdef uint64_t key, mask = counts.shape[0] - 1
    cdef int bits = int(mask).bit_length()
    cdef Py_ssize_t at, n = keys.shape[0]
    if counts.shape[0] == 0 or mask & (mask + 1):
        raise ValueError("the number of buckets must be a power of two")
    if n == 0:
        return
    cdef const key_t* given = &keys[0]
    cdef uint32_t* buckets = &counts[0]
    with nogil:
        for at in range(n):
            key = given[at]
            buckets[(key + (key >> bits)) & mask] += 1  # the high bits spread strided keys
