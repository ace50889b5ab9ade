/* slots[key] = fold(slots[key], scale * value), over the segments of a block. */
#ifndef COITERATE_SCATTER_H
#define COITERATE_SCATTER_H

#include "kernels/family.h"

/* Segment s has its keys and values from starts[s] on, or without `starts`, from offsets[s].
 * Its keys are shifted by `shift + shifts[s]`. Any array but `offsets` and `keys` may be NULL.
 * With `scales` and no `values`, a segment's scale is itself the term of each of its lanes. */
typedef struct {
    const int32_t *offsets;
    ptrdiff_t n_segments;
    const int64_t *starts; /* in a block's buffer, so its slack can be read */
    const void *keys;
    int wide;
    int64_t shift;
    const int64_t *shifts;
    const char *values;
    const char *scales;
    const uint8_t *gate; /* segments where it is 0 do not count */
    int counting;        /* whether the keys count up by one within each segment */
} co_lanes;

/* With `marks`, a touched slot's is set to -1. With `touched` too, new keys are listed. */
typedef struct {
    char *values;
    int8_t *marks;
    int64_t *touched; /* has room for one more than can be listed */
    ptrdiff_t n_touched;
} co_slots;

typedef void (*co_scatter)(co_slots *, const co_lanes *, ptrdiff_t first, ptrdiff_t end);

enum { CO_SEGMENTS_AHEAD = 8, CO_ITEMS_AHEAD = 256 };
enum { CO_UNMARKED, CO_MARKED, CO_LISTED };

/* NumPy aligns a complex number as one of its parts. */
typedef float co_complex64 __attribute__((vector_size(8), aligned(4)));
typedef double co_complex128 __attribute__((vector_size(16), aligned(8)));

#define CO_SUM(T, slot, x) slot += x
#define CO_AXPY(T, slot, x) slot += scale * x
#define CO_COMPLEX_AXPY(T, slot, x) \
    slot += (T){scale[0], scale[0]} * x + (T){-scale[1], scale[1]} * (T){x[1], x[0]}
#define CO_MIN(T, slot, x) slot = x < slot ? x : slot; if (__builtin_expect(x != x, 0)) slot = x
#define CO_MAX(T, slot, x) slot = x > slot ? x : slot; if (__builtin_expect(x != x, 0)) slot = x
#define CO_OR(T, slot, x) slot = (slot | x) != 0
#define CO_AND(T, slot, x) slot = (slot != 0) & (x != 0)
#define CO_NOTHING(T, slot, x)

/* PLAIN promises that there is no gate, and no shift for each segment. */
#define CO_SCATTER_LOOP(T, FOLD, SCALED, INDEX, MARKING, RANGED, PLAIN) { \
    const INDEX *restrict keys = lanes->keys; \
    ptrdiff_t at = offsets[first], step = SCALED || !scales; \
    int alike = !SCALED && !starts && !lanes->gate && !lanes->shifts && !scales && first < end; \
    for (ptrdiff_t s = alike ? end - 1 : first; s < end; s++) { \
        ptrdiff_t stop = offsets[s + 1]; \
        if (RANGED) { \
            at = starts[s], stop += at - offsets[s]; \
            ptrdiff_t ahead = starts[s + CO_SEGMENTS_AHEAD]; \
            co_prefetch(keys, ahead * sizeof(INDEX)); \
            co_prefetch(values, ahead * sizeof(T)); \
            co_prefetch(values, ahead * sizeof(T) + 64); \
        } else if (SCALED) { \
            co_prefetch(keys, (at + CO_ITEMS_AHEAD) * sizeof(INDEX)); \
            co_prefetch(values, (at + CO_ITEMS_AHEAD) * sizeof(T)); \
            if (sizeof(T) > 8) co_prefetch(values, (at + CO_ITEMS_AHEAD) * sizeof(T) + 64); \
        } \
        if (!PLAIN && lanes->gate && !lanes->gate[s]) at = stop; \
        int64_t shift = PLAIN ? 0 : lanes->shift + (lanes->shifts ? lanes->shifts[s] : 0); \
        T scale __attribute__((unused)) = SCALED ? scales[s] : (T){0}; \
        const T *term __attribute__((unused)) = step ? values + at : scales + s; \
        for (; at < stop; at++, term += step) { \
            int64_t key = keys[at] + shift; \
            FOLD(T, out[key], (SCALED ? values[at] : *term)); \
            if (MARKING == CO_LISTED) \
                touched[n_touched] = key, n_touched += 1 + (ptrdiff_t)marks[key]; \
            if (MARKING != CO_UNMARKED) marks[key] = -1; \
        } \
    } }

/* Keys that count up need not be read, and their loop is vectorised. */
#define CO_SCATTER_RUNS(T, FOLD, SCALED) for (ptrdiff_t s = first; s < end; s++) { \
    ptrdiff_t at = offsets[s], n = lanes->gate && !lanes->gate[s] ? 0 : offsets[s + 1] - at; \
    if (!n) continue; \
    int64_t key __attribute__((unused)) = lanes->shift + (lanes->shifts ? lanes->shifts[s] : 0) \
        + (lanes->wide ? ((const int64_t *)lanes->keys)[at] : ((const int32_t *)lanes->keys)[at]); \
    T scale __attribute__((unused)) = SCALED ? scales[s] : (T){0}; \
    CO_EACH(l, n) { FOLD(T, out[key + l], values[at + l]); } }

/* Only scaled terms have many short segments often enough to be worth loops of their own. */
#define CO_SCATTER_BY_LAYOUT(T, FOLD, SCALED, INDEX, MARKING) { \
    if (!SCALED || lanes->gate || lanes->shift || lanes->shifts) \
        CO_SCATTER_LOOP(T, FOLD, SCALED, INDEX, MARKING, starts, 0) \
    else if (starts) CO_SCATTER_LOOP(T, FOLD, SCALED, INDEX, MARKING, 1, 1) \
    else CO_SCATTER_LOOP(T, FOLD, SCALED, INDEX, MARKING, 0, 1) }

#define CO_SCATTER_BY_WIDTH(T, FOLD, SCALED, MARKING) { \
    if (lanes->wide) CO_SCATTER_BY_LAYOUT(T, FOLD, SCALED, int64_t, MARKING) \
    else CO_SCATTER_BY_LAYOUT(T, FOLD, SCALED, int32_t, MARKING) }

#define CO_DEFINE_SCATTER(NAME, T, FOLD, SCALED) \
    CO_KERNEL void co_scatter_##NAME(co_slots *slots, const co_lanes *restrict lanes, \
                                     ptrdiff_t first, ptrdiff_t end) { \
        const int32_t *restrict offsets = lanes->offsets; \
        const int64_t *restrict starts = lanes->starts; \
        const T *restrict values = (const T *)lanes->values; \
        const T *restrict scales = (const T *)lanes->scales; \
        T *restrict out __attribute__((unused)) = (T *)slots->values; \
        int8_t *restrict marks = slots->marks; \
        int64_t *restrict touched = slots->touched; \
        ptrdiff_t n_touched = slots->n_touched; \
        if (touched) { \
            CO_SCATTER_BY_WIDTH(T, FOLD, SCALED, CO_LISTED) \
            slots->n_touched = n_touched; \
        } \
        else if (marks) CO_SCATTER_BY_WIDTH(T, FOLD, SCALED, CO_MARKED) \
        else if (lanes->counting && values) CO_SCATTER_RUNS(T, FOLD, SCALED) \
        else CO_SCATTER_BY_WIDTH(T, FOLD, SCALED, CO_UNMARKED) \
    }

/* Each is named for its fold, and for NumPy's kind and item size. */
#define CO_SCATTERS(X) \
    X(axpy_f4, float, CO_AXPY, 1) X(axpy_f8, double, CO_AXPY, 1) X(axpy_i8, int64_t, CO_AXPY, 1) \
    X(axpy_c8, co_complex64, CO_COMPLEX_AXPY, 1) X(axpy_c16, co_complex128, CO_COMPLEX_AXPY, 1) \
    X(add_f4, float, CO_SUM, 0) X(add_f8, double, CO_SUM, 0) \
    X(add_c8, co_complex64, CO_SUM, 0) X(add_c16, co_complex128, CO_SUM, 0) \
    X(add_i4, int32_t, CO_SUM, 0) X(add_i8, int64_t, CO_SUM, 0) \
    X(min_f4, float, CO_MIN, 0) X(min_f8, double, CO_MIN, 0) \
    X(min_i4, int32_t, CO_MIN, 0) X(min_i8, int64_t, CO_MIN, 0) \
    X(max_f4, float, CO_MAX, 0) X(max_f8, double, CO_MAX, 0) \
    X(max_i4, int32_t, CO_MAX, 0) X(max_i8, int64_t, CO_MAX, 0) \
    X(or_b1, uint8_t, CO_OR, 0) X(and_b1, uint8_t, CO_AND, 0) X(mark, uint8_t, CO_NOTHING, 0)
CO_SCATTERS(CO_DEFINE_SCATTER)

#define CO_SCATTER_ROW(NAME, T, FOLD, SCALED) {#NAME, co_scatter_##NAME},
typedef struct { const char *name; co_scatter kernel; } co_named_scatter;

/* Lists every kernel, up to one with no name. */
CO_KERNEL const co_named_scatter *co_named_scatters(void) {
    static const co_named_scatter scatters[] = {CO_SCATTERS(CO_SCATTER_ROW) {NULL, NULL}};
    return scatters;
}

#define CO_SCATTER_KERNELS(X) \
    X(named_scatters)
CO_FAMILY(scatter, CO_SCATTER_KERNELS)

#endif
