/* out[s] = the sum, least or greatest of segment s's terms, for the common types. */
#ifndef COITERATE_SEGMENTS_H
#define COITERATE_SEGMENTS_H

#include <math.h>

#include "kernels/copy.h"

typedef enum { CO_NO_OPERATION, CO_ADD, CO_MULTIPLY, CO_MINIMUM, CO_MAXIMUM } co_operation;

/* Floating-point results are always doubles, or pairs of them. */
typedef enum {
    CO_NO_TYPE, CO_BOOL, CO_INT32, CO_INT64, CO_UINT64,
    CO_FLOAT32, CO_FLOAT64, CO_COMPLEX64, CO_COMPLEX128,
} co_type;

typedef struct {
    const int32_t *offsets;
    ptrdiff_t n_segments;
    co_type type;
    co_operation fold;
    /* A lane's term is `first[lane]`; or that paired with `second[lane]` or `second[at[lane]]`. */
    const char *first, *second;
    const void *at;
    int wide;
    co_operation pairing;
    double *staging; /* room for a result a lane */
} co_segments;

#define CO_IS_SINGLE(type) ((type) == CO_FLOAT32 || (type) == CO_COMPLEX64)
#define CO_PARTS(type) ((type) >= CO_COMPLEX64 ? 2 : 1)

#if CO_X86
#include "kernels/avx2/segment_fold.h"
#endif

/* Folds paired terms, or gives 0 if the caller has to compute them first. */
CO_KERNEL int co_fold_pairs(char *out, const co_segments *job) {
#if CO_X86
    if (co_has_avx2()) return co_fold_pairs_avx2((double *)out, job);
#endif
    return 0;
}

#define CO_FOLD(ITEM, RESULT, PARTS, IDENTITY, NEXT) \
    CO_EACH(s, n_segments) { \
        RESULT results[PARTS]; \
        CO_EACH(part, PARTS) results[part] = IDENTITY; \
        for (ptrdiff_t l = offsets[s], end = offsets[s + 1]; l < end; l++) \
            CO_EACH(part, PARTS) { \
                RESULT a = results[part], b = ((const ITEM *)items)[l * PARTS + part]; \
                results[part] = NEXT; \
            } \
        memcpy(out + s * sizeof results, results, sizeof results); \
    }

#define CO_FOLD_REAL(ITEM, RESULT, LEAST, GREATEST) \
    if (job->fold == CO_ADD) CO_FOLD(ITEM, RESULT, 1, 0, a + b) \
    else if (job->fold == CO_MINIMUM) CO_FOLD(ITEM, RESULT, 1, GREATEST, b < a || b != b ? b : a) \
    else CO_FOLD(ITEM, RESULT, 1, LEAST, b > a || b != b ? b : a)

/* Folds `first` alone. */
CO_KERNEL void co_fold(char *restrict out, const co_segments *job) {
    const int32_t *offsets = job->offsets;
    const char *items = job->first;
    ptrdiff_t n_segments = job->n_segments;
#if CO_X86
    if (job->type >= CO_FLOAT32 && co_has_avx2() && co_fold_avx2((double *)out, job)) return;
#endif
    switch (job->type) {
    case CO_BOOL:
        if (job->fold == CO_MINIMUM) CO_FOLD(uint8_t, uint8_t, 1, 1, a & (b != 0))
        else CO_FOLD(uint8_t, uint8_t, 1, 0, a | (b != 0))
        break;
    case CO_INT32: CO_FOLD_REAL(int32_t, int32_t, INT32_MIN, INT32_MAX) break;
    case CO_INT64: CO_FOLD_REAL(int64_t, int64_t, INT64_MIN, INT64_MAX) break;
    case CO_UINT64: CO_FOLD_REAL(uint64_t, uint64_t, 0, UINT64_MAX) break;
    case CO_FLOAT32: CO_FOLD_REAL(float, double, -INFINITY, INFINITY) break;
    case CO_FLOAT64: CO_FOLD_REAL(double, double, -INFINITY, INFINITY) break;
    case CO_COMPLEX64: CO_FOLD(float, double, 2, 0, a + b) break;
    default: CO_FOLD(double, double, 2, 0, a + b)
    }
}

#define CO_MULTIPLES(ITEM, RESULT, PARTS) \
    CO_EACH(l, n) CO_EACH(part, PARTS) { \
        RESULT item = ((const ITEM *)(items + l * step))[part]; \
        ((RESULT *)out)[l * PARTS + part] = counts[l] ? item * counts[l] : 0; \
    } \
    break;

/* The sum of `counts[l]` copies of each item. `step` is in bytes; the type is not bool. */
CO_CLONED void co_multiples(char *restrict out, const char *restrict items, ptrdiff_t step,
                            const int64_t *restrict counts, ptrdiff_t n, co_type type) {
    switch (type) {
    case CO_INT32: CO_MULTIPLES(int32_t, int32_t, 1)
    case CO_FLOAT32: CO_MULTIPLES(float, double, 1)
    case CO_FLOAT64: CO_MULTIPLES(double, double, 1)
    case CO_COMPLEX64: CO_MULTIPLES(float, double, 2)
    case CO_COMPLEX128: CO_MULTIPLES(double, double, 2)
    default:
        if (step == 0 && *(const int64_t *)items == 1) memcpy(out, counts, n * sizeof *counts);
        else CO_EACH(l, n) ((int64_t *)out)[l] = *(const int64_t *)(items + l * step) * counts[l];
    }
}

CO_CLONED void co_segment_lengths(int64_t *restrict out, const int32_t *offsets, ptrdiff_t n) {
    CO_EACH(s, n) out[s] = offsets[s + 1] - offsets[s];
}

CO_CLONED void co_flag_nonempty(uint8_t *restrict flags, const int32_t *offsets, ptrdiff_t n) {
    CO_EACH(s, n) flags[s] = offsets[s + 1] != offsets[s];
}

/* Rounds `n` results to the single-precision type of their terms. */
CO_CLONED void co_narrow(char *restrict out, const char *results, ptrdiff_t n, co_type type) {
    CO_EACH(l, n * CO_PARTS(type)) ((float *)out)[l] = ((const double *)results)[l];
}

#endif
