/* The steps of a formula that plain C has no good spelling for, with AVX2. */
#ifndef COITERATE_AVX2_FORMULA_H
#define COITERATE_AVX2_FORMULA_H

CO_INLINE co_bits co_square_roots(co_bits a, const int size) {
    return size == 4 ? (co_bits)_mm256_sqrt_ps((__m256)a) : (co_bits)_mm256_sqrt_pd((__m256d)a);
}

CO_INLINE co_bits co_choose_by(co_bits mask, co_bits yes, co_bits no) {
    return (co_bits)_mm256_blendv_ps((__m256)no, (__m256)yes, (__m256)mask);
}

/* Writes a strip of masks as bools: 32 lanes become a bit each, and then a byte each. */
CO_INLINE void co_store_bools(char *out, const co_bits masks[CO_STRIP_VECTORS], const int size) {
    const __m256i byte_of_bit = _mm256_setr_epi64x(
        0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
    const __m256i own_bit = _mm256_set1_epi64x(0x8040201008040201);
    CO_UNROLLED(part, 8 / size) {
        uint32_t bits = 0;
        CO_UNROLLED(v, size) {
            const co_bits mask = masks[part * size + v];
            bits |= (uint32_t)(size == 4 ? _mm256_movemask_ps((__m256)mask)
                                         : _mm256_movemask_pd((__m256d)mask)) << 32 / size * v;
        }
        const __m256i bytes = _mm256_shuffle_epi8(_mm256_set1_epi32(bits), byte_of_bit) & own_bit;
        CO_STORE(out + 32 * part, _mm256_min_epu8(bytes, _mm256_set1_epi8(1)));
    }
}

#endif
