from libc.stdint cimport int32_t, uint8_t, uint16_t

from coiterate._runtime.base.platform cimport idx
from coiterate._runtime.kernels.segment_fold cimport Operation, Type
from coiterate._runtime.kernels.table cimport kernels


cdef extern from "kernels/slices.h" nogil:
    enum:
        SLICE "CO_SLICE"
        RANKED "CO_RANKED"
    const int32_t LISTED_STEP "CO_LISTED_STEP"
    idx count_gaps_of "co_count_gaps_of"(int32_t base)

    ctypedef struct Packed "co_packed":
        const int32_t* bases
        const uint16_t* gaps

    ctypedef struct Source "co_step_source":
        const char* items
        const int32_t* at
        Packed packed

    ctypedef struct Slices "co_slices":
        const int32_t* offsets
        idx n_slices
        const uint8_t* lengths
        int n_done
        Type type
        Operation fold
        Operation pairing
        Source items
        Source factors

    void unpack "co_kernels.slices->unpack"(int32_t* out, Packed packed, idx n_steps)
    void gather_packed "co_kernels.slices->gather_packed"(
        char* out, Source source, idx n_steps, idx size)
    void fold_slices "co_kernels.slices->fold_slices"(double* out, const Slices* job)
    void repeat_slices "co_kernels.slices->repeat_slices"(
        char* out, const char* items, const int32_t* offsets, idx n_slices, idx size)
