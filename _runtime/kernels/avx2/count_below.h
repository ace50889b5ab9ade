/* Counts those of `n` sorted coordinates that are below a key, with AVX2. Reads 32 of them. */
#ifndef COITERATE_AVX2_COUNT_BELOW_H
#define COITERATE_AVX2_COUNT_BELOW_H

CO_INLINE int32_t co_count_below_int32_t(const int32_t *held, int32_t n, int32_t key) {
    uint32_t below = 0;
    CO_UNROLLED(v, 4) {
        if (v == 1 && n <= 8) break;
        __m256i flags = _mm256_cmpgt_epi32(_mm256_set1_epi32(key), CO_LOAD(held + 8 * v));
        below |= (uint32_t)_mm256_movemask_ps((__m256)flags) << 8 * v;
    }
    return __builtin_popcount(_bzhi_u32(below, n));
}

CO_INLINE int64_t co_count_below_int64_t(const int64_t *held, int64_t n, int64_t key) {
    uint32_t below = 0;
    CO_UNROLLED(v, 8) {
        if (v == 2 && n <= 8) break;
        __m256i flags = _mm256_cmpgt_epi64(_mm256_set1_epi64x(key), CO_LOAD(held + 4 * v));
        below |= (uint32_t)_mm256_movemask_pd((__m256d)flags) << 4 * v;
    }
    return __builtin_popcount(_bzhi_u32(below, n));
}

#endif
