/* Casts between number types: NumPy's own functions, whose table has no column for float16. */
#ifndef COITERATE_CASTS_H
#define COITERATE_CASTS_H

#include <math.h>
#include <numpy/arrayobject.h>

#include "system.h"

typedef void (*co_cast)(void *source, void *out, npy_intp n, void *unused, void *unused_too);

/* Rounds to the nearest, ties to even. */
CO_INLINE uint16_t co_half_of(double value) {
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    int exponent;
    if (isnan(value)) return sign | 0x7e00;
    if (size >= 65520) return sign | 0x7c00;
    if (size < 0x1p-14) return sign | (int)rint(size * 0x1p24);
    int significand = rint(frexp(size, &exponent) * 2048);
    return sign | (((exponent + 13) << 10) + significand);
}

CO_KERNEL void co_doubles_to_halves(char *out, const double *source, ptrdiff_t n) {
    for (ptrdiff_t l = 0; l < n; l++) ((uint16_t *)out)[l] = co_half_of(source[l]);
}

CO_INLINE co_cast co_find_cast(PyObject *from, int to) {
    return PyDataType_GetArrFuncs((PyArray_Descr *)from)->cast[to];
}

#endif
