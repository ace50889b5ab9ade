/* Two-way merges of many fibers at once, with AVX-512.
 *
 * Each lane becomes a 32-bit key: its segment, then its coordinate, then its side. One flat
 * bitonic merge of the keys then has no branch that depends on the data or on a fiber's length.
 * A coordinate on both sides shows as an even key followed by its successor. */
#ifndef COITERATE_MERGE_H
#define COITERATE_MERGE_H

#include "system.h"

typedef struct {
    const void *coordinates;
    const int32_t *offsets;
    uint8_t *flags; /* union: whether each output is on this side; else whether each input is kept */
} co_side;

#if CO_X86
CO_AVX512 CO_INLINE ptrdiff_t co_make_keys(uint32_t *keys, const co_side *side,
                                           ptrdiff_t n_segments, int bits, uint32_t tag) {
    const int32_t *offsets = side->offsets, *coordinates = side->coordinates;
    ptrdiff_t first = offsets[0], n = offsets[n_segments] - first;
    __m512i prefix = _mm512_set1_epi32(tag), stride = _mm512_set1_epi32((uint32_t)(2ull << bits));
    keys -= first;
    for (ptrdiff_t s = 0; s < n_segments; s++) {
        ptrdiff_t lane = offsets[s], end = offsets[s + 1];
        do {
            ptrdiff_t left = end - lane;
            __m512i some = _mm512_maskz_loadu_epi32(_bzhi_u32(~0u, left < 16 ? left : 16),
                                                    coordinates + lane);
            co_prefetch(coordinates + lane, 2048);
            _mm512_storeu_si512(keys + lane, _mm512_add_epi32(_mm512_add_epi32(some, some), prefix));
            lane += 16;
        } while (lane < end);
        prefix = _mm512_add_epi32(prefix, stride);
    }
    _mm512_storeu_si512(keys + first + n, _mm512_set1_epi32(-1));
    _mm512_storeu_si512(keys + first + n + 16, _mm512_set1_epi32(-1));
    return n;
}

CO_AVX512 CO_INLINE __m512i co_exchange(__m512i keys, __m512i partners, __mmask16 greater) {
    return _mm512_mask_max_epu32(_mm512_min_epu32(keys, partners), greater, keys, partners);
}

/* Sorts a bitonic vector: upwards if `flip` is 0, downwards if it is 0xFFFF. */
CO_AVX512 CO_INLINE __m512i co_sort_bitonic(__m512i keys, __mmask16 flip) {
    keys = co_exchange(keys, _mm512_shuffle_i32x4(keys, keys, 0x4E), 0xFF00 ^ flip);
    keys = co_exchange(keys, _mm512_shuffle_i32x4(keys, keys, 0xB1), 0xF0F0 ^ flip);
    keys = co_exchange(keys, _mm512_shuffle_epi32(keys, 0x4E), 0xCCCC ^ flip);
    return co_exchange(keys, _mm512_shuffle_epi32(keys, 0xB1), 0xAAAA ^ flip);
}

CO_AVX512 CO_INLINE void co_merge_keys(uint32_t *out, const uint32_t *a, const uint32_t *b,
                                       ptrdiff_t n) {
    __m512i held = _mm512_permutexvar_epi32(
        _mm512_set_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
        _mm512_loadu_si512(b));
    b += 16;
    for (ptrdiff_t done = 0; done < n; done += 16) {
        /* Once both sides show their padding, `a` stays on it. */
        uintptr_t take_b = -(uintptr_t)(*b < *a), move_a = ~take_b & -(uintptr_t)(*a != ~0u);
        __m512i next = _mm512_loadu_si512(
            (const void *)(((uintptr_t)b & take_b) | ((uintptr_t)a & ~take_b)));
        a += 16 & move_a;
        b += 16 & take_b;
        _mm512_storeu_si512(out + done, co_sort_bitonic(_mm512_min_epu32(next, held), 0));
        held = co_sort_bitonic(_mm512_max_epu32(next, held), 0xFFFF);
    }
    _mm512_storeu_si512(out + n, _mm512_set1_epi32(-1));
}

CO_AVX512 CO_INLINE void co_store_flags(uint8_t *flags, unsigned mask) {
    _mm_storeu_si128((__m128i *)flags, _mm_maskz_set1_epi8(mask, 1));
}

/* Coordinates are below 2**bits, and `n_segments << bits` is below 2**31. Appends to `out` from
 * `ends[-1]` on, and sets each segment's end. `scratch` has room for 3 * (lanes + 64) keys. */
CO_AVX512 CO_KERNEL void co_merge_avx512(int is_union, const co_side *left, const co_side *right,
                                         ptrdiff_t n_segments, int bits, int32_t *out,
                                         int32_t *ends, uint32_t *scratch) {
    uint32_t *a = scratch;
    ptrdiff_t n_left = co_make_keys(a, left, n_segments, bits, 0);
    uint32_t *b = a + n_left + 32;
    ptrdiff_t n = n_left + co_make_keys(b, right, n_segments, bits, 1);
    uint32_t *merged = scratch + n + 65, *summaries = scratch;
    co_merge_keys(merged, a, b, n);
    merged[-1] = ~0u;

    const __m512i one = _mm512_set1_epi32(1), low = _mm512_set1_epi32((1u << bits) - 1);
    uint8_t *left_flags = left->flags, *right_flags = right->flags;
    ptrdiff_t first = ends[-1], count = 0, group = 0;
    for (ptrdiff_t at = 0; at < n; at += 16, group += 2) {
        unsigned live = _bzhi_u32(0xFFFF, n - at < 16 ? n - at : 16);
        __m512i keys = _mm512_loadu_si512(merged + at), twins = _mm512_xor_si512(keys, one);
        unsigned odd = _mm512_test_epi32_mask(keys, one) & live, even = ~odd & live;
        unsigned paired = _mm512_cmpeq_epi32_mask(twins, _mm512_loadu_si512(merged + at + 1)) & live;
        unsigned second = _mm512_cmpeq_epi32_mask(twins, _mm512_loadu_si512(merged + at - 1)) & live;
        unsigned kept = is_union ? live & ~second : paired;
        keys = _mm512_and_si512(_mm512_srli_epi32(keys, 1), low);
        _mm512_storeu_si512(out + first + count, _mm512_mask_compress_epi32(keys, kept, keys));
        if (is_union) {
            co_store_flags(left_flags + count, _pext_u32(even, kept));
            co_store_flags(right_flags + count, _pext_u32(odd | paired, kept));
        } else {
            co_store_flags(left_flags, _pext_u32(paired, even));
            co_store_flags(right_flags, _pext_u32(second, odd));
            left_flags += __builtin_popcount(even);
            right_flags += __builtin_popcount(odd);
        }
        summaries[group] = first + count;
        summaries[group + 1] = kept;
        count += __builtin_popcount(kept);
    }
    summaries[group] = first + count;
    summaries[group + 1] = 0;

    const int32_t *left_ends = left->offsets + 1, *right_ends = right->offsets + 1;
    ptrdiff_t before = left->offsets[0] + right->offsets[0];
    for (ptrdiff_t s = 0; s < n_segments; s++) {
        size_t at = left_ends[s] + right_ends[s] - before;
        const uint32_t *summary = summaries + at / 16 * 2;
        ends[s] = summary[0] + __builtin_popcount(_bzhi_u32(summary[1], at % 16));
    }
}
#else
#define co_merge_avx512(...) abort()
#endif

#endif
