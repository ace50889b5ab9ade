/* Lets every function after it use the extensions that `features.h` lists. */
#include <immintrin.h>

#include "kernels/avx2/features.h"

#define CO_COMMA_AND_NAME(NAME, LEAF, REGISTER, BIT) "," NAME
#define CO_AVX2_TARGET "sse2" CO_AVX2_FEATURES(CO_COMMA_AND_NAME)

/* Unlike `#pragma`, this expands the macros in its text. */
#define CO_PRAGMA(...) CO_LITERAL_PRAGMA(__VA_ARGS__)
#define CO_LITERAL_PRAGMA(...) _Pragma(#__VA_ARGS__)

#ifdef __clang__
CO_PRAGMA(clang attribute push(__attribute__((target(CO_AVX2_TARGET))), apply_to = function))
#else
CO_PRAGMA(GCC target(CO_AVX2_TARGET))
#endif

#define CO_LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define CO_STORE(address, vector) _mm256_storeu_si256((__m256i *)(address), vector)
#define CO_BYTE_BITS(vector) (uint32_t)_mm256_movemask_epi8((__m256i)(vector))
