# Untyped access to flat NumPy buffers, for passes in which a well-predicted branch on the
# index width or item size costs less than a specialisation would add to the build.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define COITERATE_PREFETCH_TO_WRITE(address) __builtin_prefetch((address), 1)
    #else
    #define COITERATE_PREFETCH_TO_WRITE(address) ((void)(address))
    #endif
    #if defined(__GNUC__) && !defined(__clang__) && defined(__x86_64__) && defined(__GLIBC__)
    #define COITERATE_WIDE_VOID __attribute__((target_clones("avx2", "default"))) void
    #else
    #define COITERATE_WIDE_VOID void
    #endif
    """
    # As a return type, has the function compiled for wider vectors too, and chosen at load time.
    ctypedef void wide_void "COITERATE_WIDE_VOID"
    void prefetch_to_write "COITERATE_PREFETCH_TO_WRITE"(const void* address) noexcept nogil

cdef enum:
    MAX_LEVELS = 65  # two a dimension, and one for a parent's position

ctypedef fused index_t:
    int32_t
    int64_t

cdef struct Indices:
    void* data
    bint wide


cdef inline Indices indices_of(cnp.ndarray array) noexcept:
    cdef Indices indices
    indices.data = cnp.PyArray_DATA(array)
    indices.wide = cnp.PyArray_ITEMSIZE(array) == 8
    return indices


cdef inline int64_t load(Indices indices, int64_t at) noexcept nogil:
    return (<int64_t*>indices.data)[at] if indices.wide else (<int32_t*>indices.data)[at]


cdef inline void store(Indices indices, int64_t at, int64_t value) noexcept nogil:
    if indices.wide:
        (<int64_t*>indices.data)[at] = value
    else:
        (<int32_t*>indices.data)[at] = <int32_t>value


cdef inline void copy_item(void* target, const void* source, size_t size) noexcept nogil:
    if size == 8:
        memcpy(target, source, 8)
    elif size == 4:
        memcpy(target, source, 4)
    elif size == 16:
        memcpy(target, source, 16)
    elif size == 1:
        memcpy(target, source, 1)
    elif size == 2:
        memcpy(target, source, 2)
    else:
        memcpy(target, source, size)
