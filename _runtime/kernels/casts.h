/* Casts between number types, each named by NumPy's character for it. */
#ifndef COITERATE_CASTS_H
#define COITERATE_CASTS_H

#include <math.h>

#include "kernels/copy.h"

/* Rounds to the nearest, ties to even. */
CO_INLINE uint16_t co_to_half(double value) {
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    int exponent;
    if (isnan(value)) return sign | 0x7e00;
    if (size >= 65520) return sign | 0x7c00;
    if (size < 0x1p-14) return sign | (int)rint(size * 0x1p24);
    int significand = rint(frexp(size, &exponent) * 2048);
    return sign | (((exponent + 13) << 10) + significand);
}

CO_INLINE float co_from_half(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
        : exponent ? (1024 + fraction) * 0x1p-25f * (1 << exponent) : fraction * 0x1p-24f;
    return half & 0x8000 ? -size : size;
}

#define CO_CAST_TO(TYPE, VALUE) CO_EACH(l, n) ((TYPE *)out)[l] = VALUE; break;
#define CO_CAST_FROM(VALUE) switch (to) { \
    case '?': CO_CAST_TO(uint8_t, (VALUE) != 0) \
    case 'b': case 'B': CO_CAST_TO(int8_t, (int32_t)(VALUE)) \
    case 'h': case 'H': CO_CAST_TO(int16_t, (int32_t)(VALUE)) \
    case 'i': CO_CAST_TO(int32_t, VALUE) \
    case 'I': CO_CAST_TO(uint32_t, VALUE) \
    case 'q': CO_CAST_TO(int64_t, VALUE) \
    case 'Q': CO_CAST_TO(uint64_t, VALUE) \
    case 'e': CO_CAST_TO(uint16_t, co_to_half(VALUE)) \
    case 'f': CO_CAST_TO(float, VALUE) \
    case 'd': CO_CAST_TO(double, VALUE) \
    default: CO_CAST_TO(long double, VALUE) \
    } break;
#define CO_ITEM(TYPE) ((const TYPE *)source)[l]

/* Between real types; 64-bit integers are 'q' and 'Q'. */
CO_KERNEL void co_cast(char *restrict out, char to, const char *restrict source, char from,
                       ptrdiff_t n) {
    switch (from) {
    case '?': CO_CAST_FROM(CO_ITEM(uint8_t) != 0)
    case 'b': CO_CAST_FROM(CO_ITEM(int8_t))
    case 'B': CO_CAST_FROM(CO_ITEM(uint8_t))
    case 'h': CO_CAST_FROM(CO_ITEM(int16_t))
    case 'H': CO_CAST_FROM(CO_ITEM(uint16_t))
    case 'i': CO_CAST_FROM(CO_ITEM(int32_t))
    case 'I': CO_CAST_FROM(CO_ITEM(uint32_t))
    case 'q': CO_CAST_FROM(CO_ITEM(int64_t))
    case 'Q': CO_CAST_FROM(CO_ITEM(uint64_t))
    case 'e': CO_CAST_FROM(co_from_half(CO_ITEM(uint16_t)))
    case 'f': CO_CAST_FROM(CO_ITEM(float))
    case 'd': CO_CAST_FROM(CO_ITEM(double))
    default: CO_CAST_FROM(CO_ITEM(long double))
    }
}

#endif
