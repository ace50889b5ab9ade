from libc.stdint cimport int32_t, int64_t, uint8_t

from coiterate._runtime.base.platform cimport idx


cdef extern from "kernels/copy.h" nogil:
    void fill "co_fill"(char* out, const char* item, idx n, idx size)
    void copy_strided "co_copy_strided"(
        char* out, idx out_step, const char* source, idx step, idx n, idx size)
    void gather "co_gather"(
        char* out, const char* source, const void* at, bint wide, idx step, idx n, idx size)
    void gather_present "co_gather_present"(
        char* out, const char* source, const int64_t* at, const uint8_t* present,
        const char* fill, idx n, idx size)
    void put "co_put"(char* out, const int64_t* at, const char* source, idx n, idx size)
    void select "co_select"(
        char* out, const uint8_t* flags, const char* yes, idx yes_step, const char* no,
        idx no_step, idx n, idx size)
    idx segment_of "co_segment_of"(const int32_t* offsets, idx segment, idx n_segments, idx lane)
    void repeat "co_repeat"(
        char* out, const char* items, const int32_t* offsets, idx n_segments, idx size)
    void copy_ranges "co_copy_ranges"(
        char* out, const char* source, int64_t length, const int64_t* starts,
        const int32_t* offsets, idx n_segments, idx size)
    void count_up "co_count_up"(void* out, bint wide, int64_t start, int64_t step, idx n)
    void shift "co_shift"(
        void* out, bint out_wide, const void* source, bint wide, int64_t shift, idx n)
    void shift_in_place "co_shift_in_place"(void* indices, bint wide, int64_t shift, idx n)
    void scale "co_scale"(
        int64_t* out, const void* source, bint wide, int64_t start, int64_t step, idx n)
    idx compact "co_compact"(char* out, const char* source, const uint8_t* flags, idx n, idx size)
    void spread "co_spread"(
        char* out, const char* source, const uint8_t* flags, const char* fill, idx n, idx size)
    void compact_offsets "co_compact_offsets"(
        int32_t* out, const int32_t* offsets, idx n_segments, const uint8_t* flags,
        int32_t* ranks)
