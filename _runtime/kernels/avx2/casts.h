/* Casts between float16 and float32, eight numbers to an instruction. */
#ifndef COITERATE_AVX2_CASTS_H
#define COITERATE_AVX2_CASTS_H

CO_INLINE void co_widen_halves(float *out, const uint16_t *source, ptrdiff_t n) {
    ptrdiff_t l = 0;
    for (; l + 8 <= n; l += 8)
        _mm256_storeu_ps(out + l, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(source + l))));
    for (; l < n; l++) out[l] = _cvtsh_ss(source[l]);
}

CO_INLINE void co_round_to_halves(uint16_t *out, const float *source, ptrdiff_t n) {
    ptrdiff_t l = 0;
    for (; l + 8 <= n; l += 8) _mm_storeu_si128(
        (__m128i *)(out + l), _mm256_cvtps_ph(_mm256_loadu_ps(source + l), _MM_FROUND_TO_NEAREST_INT));
    for (; l < n; l++) out[l] = _cvtss_sh(source[l], _MM_FROUND_TO_NEAREST_INT);
}

#endif
