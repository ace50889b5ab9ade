from libc.stdint cimport int32_t, int64_t, uint8_t

from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.kernels.table cimport kernels


cdef extern from "kernels/segment_fold.h" nogil:
    ctypedef enum Operation "co_operation":
        NO_OPERATION "CO_NO_OPERATION"
        ADD "CO_ADD"
        MULTIPLY "CO_MULTIPLY"
        MINIMUM "CO_MINIMUM"
        MAXIMUM "CO_MAXIMUM"

    ctypedef enum Type "co_type":
        NO_TYPE "CO_NO_TYPE"
        BOOL "CO_BOOL"
        INT32 "CO_INT32"
        INT64 "CO_INT64"
        UINT64 "CO_UINT64"
        FLOAT32 "CO_FLOAT32"
        FLOAT64 "CO_FLOAT64"
        COMPLEX64 "CO_COMPLEX64"
        COMPLEX128 "CO_COMPLEX128"

    ctypedef struct Segments "co_segments":
        const int32_t* offsets
        idx n_segments
        Type type
        Operation fold
        const char* first
        const char* second
        const void* at
        bint wide
        Operation pairing
        double* staging

    bint is_single "CO_IS_SINGLE"(Type type)
    void fold "co_kernels.segment_fold->fold"(char* out, const Segments* job)
    bint fold_pairs "co_kernels.segment_fold->fold_pairs"(char* out, const Segments* job)
    void multiples "co_kernels.segment_fold->multiples"(
        char* out, const char* items, idx step, const int64_t* counts, idx n, Type type)
    void lengths "co_kernels.segment_fold->segment_lengths"(
        int64_t* out, const int32_t* offsets, idx n)
    void flag_nonempty "co_kernels.segment_fold->flag_nonempty"(
        uint8_t* flags, const int32_t* offsets, idx n)
    void narrow "co_kernels.segment_fold->narrow"(char* out, const char* results, idx n, Type type)
    void count_true "co_kernels.segment_fold->count_true"(int64_t* out, const Segments* job)
