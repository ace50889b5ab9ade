/* Lets every function after it use AVX2 and the extensions that come with it. */
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push( \
    __attribute__((target("avx2,bmi,bmi2,popcnt,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,bmi,bmi2,popcnt,fma,f16c")
#endif

#define CO_LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define CO_STORE(address, vector) _mm256_storeu_si256((__m256i *)(address), vector)
#define CO_BYTE_BITS(vector) (uint32_t)_mm256_movemask_epi8((__m256i)(vector))
