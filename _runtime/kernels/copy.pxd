from libc.stdint cimport int32_t, int64_t, uint8_t

from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.kernels.table cimport kernels


cdef extern from "kernels/copy.h" nogil:
    const idx MOVE_BYTES "CO_MOVE_BYTES"
    const idx MOST_ROWS_AHEAD "CO_MOST_ROWS_AHEAD"
    void copy_item "co_copy_item"(void* out, const void* source, idx size)
    void fill "co_kernels.copy->fill"(char* out, const char* item, idx n, idx size)
    void copy_strided "co_kernels.copy->copy_strided"(
        char* out, idx out_step, const char* source, idx step, idx n, idx size)
    void gather "co_kernels.copy->gather"(
        char* out, const char* source, const void* at, bint wide, idx step, idx n, idx size)
    void gather_rising "co_kernels.copy->gather_rising"(
        char* out, const char* source, const void* at, bint wide, idx n, idx size)
    void gather_present "co_kernels.copy->gather_present"(
        char* out, const char* source, const int64_t* at, const uint8_t* present,
        const char* fill, idx n, idx size)
    void put "co_kernels.copy->put"(
        char* out, const void* at, bint wide, const char* source, idx n, idx size)
    void select "co_kernels.copy->select"(
        char* out, const uint8_t* flags, const char* yes, idx yes_step, const char* no,
        idx no_step, idx n, idx size)
    idx segment_of "co_segment_of"(const int32_t* offsets, idx segment, idx n_segments, idx lane)
    void repeat "co_kernels.copy->repeat"(
        char* out, const char* items, const int32_t* offsets, idx n_segments, idx size)
    void copy_ranges "co_kernels.copy->copy_ranges"(
        char* out, const char* source, int64_t length, const int64_t* starts,
        const int32_t* offsets, idx n_segments, idx size)
    void copy_rows "co_kernels.copy->copy_rows"(
        char* out, const char* source, const int64_t* starts, idx n, idx n_bytes, idx size)
    void count_up "co_kernels.copy->count_up"(
        void* out, bint wide, int64_t start, int64_t step, idx n)
    void shift "co_kernels.copy->shift"(
        void* out, bint out_wide, const void* source, bint wide, int64_t shift, idx n)
    void shift_in_place "co_kernels.copy->shift_in_place"(
        void* indices, bint wide, int64_t shift, idx n)
    void scale "co_kernels.copy->scale"(
        int64_t* out, const void* source, bint wide, int64_t start, int64_t step, idx n)
    idx compact "co_kernels.copy->compact"(
        char* out, const char* source, const uint8_t* flags, idx n, idx size)
    void spread "co_kernels.copy->spread"(
        char* out, const char* source, const uint8_t* flags, const char* fill, idx n, idx size)
    void compact_offsets "co_kernels.copy->compact_offsets"(
        int32_t* out, const int32_t* offsets, idx n_segments, const uint8_t* flags,
        int32_t* ranks)
    void transpose "co_kernels.copy->transpose"(
        const int64_t* rows, idx n_rows, const char* source, idx step, idx n_items, idx size)
    void subtract_from "co_kernels.copy->subtract_from"(
        void* out, const void* source, bint wide, idx n)
