/* What panels and dot products of dense rows share. A row is an address, with any alignment; a
 * complex row is pairs of reals. Widths and offsets within a row are in bytes. */
#ifndef COITERATE_ROW_TERMS_H
#define COITERATE_ROW_TERMS_H

#include "kernels/arithmetic.h"

/* Lane l stands for scale[l] * first[l][:] * second[l][:]; `scale` and `second` may be NULL. */
typedef struct {
    const char *scale;
    const int64_t *first, *second;
    ptrdiff_t n_lanes;
    int first_scattered, second_scattered;
} co_term;

/* Segment s sums into the row at outs[s]. The first `n_added` add to what is there. */
typedef struct {
    const int32_t *offsets;
    const int64_t *outs;
    ptrdiff_t n_segments, n_added;
} co_sums;

typedef void (*co_panel_kernel)(const co_term *, const co_sums *, ptrdiff_t from, ptrdiff_t width);

enum {
    CO_ROWS_AHEAD = 16, /* lanes between a row's prefetch and its use */
    CO_CACHED_BYTES = 1 << 17,
};
#define CO_ROW(addresses, lane) ((char *)(uintptr_t)(addresses)[lane])

/* `rows` is a block's buffer, so its slack can be read. */
CO_INLINE void co_prefetch_row(const int64_t *rows, ptrdiff_t lane, ptrdiff_t from, ptrdiff_t width,
                               const int n_lines) {
    const char *row = CO_ROW(rows, lane + CO_ROWS_AHEAD);
    CO_UNROLLED(line, n_lines) co_prefetch(row, from + 64 * line);
    co_prefetch(row, from + width - 1);
}

CO_INLINE void co_prefetch_term(const co_term *term, ptrdiff_t lane, ptrdiff_t from,
                                ptrdiff_t width, const int n_lines, const int paired) {
    if (term->first_scattered)
        co_prefetch_row(term->first, lane, from, width, n_lines);
    if (paired && term->second_scattered)
        co_prefetch_row(term->second, lane, from, width, n_lines);
}

/* Whether rows lie far from those before them, going by a sample. Prefetching rows that repeat,
 * follow one another or fit the cache only takes load slots. */
CO_KERNEL int co_scattered(const int64_t *rows, ptrdiff_t n_lanes, ptrdiff_t width) {
    if (!rows || n_lanes < 64) return rows && n_lanes > CO_ROWS_AHEAD;
    int64_t low = INT64_MAX, high = 0, n_near = 0;
    CO_EACH(sample, 4) {
        const int64_t *before = rows + (n_lanes - 33) * sample / 3, row = before[32];
        int64_t is_near = 0;
        CO_EACH(l, 32) is_near |= (before[l] <= row) & (row - before[l] <= width);
        n_near += is_near, low = row < low ? row : low, high = row > high ? row : high;
    }
    return n_near < 4 && high - low > CO_CACHED_BYTES;
}

/* NumPy's rows often start in the middle of an AVX2 vector, where every other load would straddle
 * two cache lines. Such rows are read *peeled*: from 16 bytes in, with their two ends apart. The
 * additions are the same, so no result depends on an address. */
CO_INLINE int co_is_peeled(const co_term *term, ptrdiff_t from, ptrdiff_t width) {
    int by_first = !term->second || (term->first_scattered && !term->second_scattered);
    if (!CO_AVX2_BUILD || width % 64 || !term->n_lanes) return 0;
    return ((by_first ? term->first : term->second)[0] + from) % 32 == 16;
}

#if CO_AVX2_BUILD
#include "kernels/avx2/halves.h"
#else /* no row is peeled */
#define co_join_halves(out, low, high) ((void)(low), abort())
#define co_part_halves(low, high, vector) abort()
#endif

/* The vector type NAME of BYTES, whose numbers have PARTS reals each, and its products. */
#define CO_DEFINE_VECTOR(NAME, REAL, PARTS, BYTES) \
    typedef REAL NAME __attribute__((vector_size(BYTES))); \
    CO_INLINE void NAME##_multiply(NAME *a, const NAME *b) { \
        NAME swapped, real, imaginary, signs; \
        if (PARTS == 1) { *a *= *b; return; } \
        CO_UNROLLED(k, (int)(BYTES / sizeof(REAL))) { \
            swapped[k] = (*a)[k ^ (PARTS - 1)], signs[k] = k % 2 ? 1 : -1; \
            real[k] = (*b)[k & ~(PARTS - 1)], imaginary[k] = (*b)[k | (PARTS - 1)]; \
        } \
        *a = *a * real + swapped * (imaginary * signs); \
    } \
    CO_INLINE void NAME##_product(NAME *out, const char *a, const char *b, ptrdiff_t at, \
                                  const int paired) { \
        NAME other; \
        memcpy(out, a + at, BYTES); \
        if (paired) memcpy(&other, b + at, BYTES), NAME##_multiply(out, &other); \
    }

/* Applies X to each dtype's name, real type and number of parts. */
#define CO_ROW_TYPES(X) \
    X(co_float32, float, 1) X(co_float64, double, 1) \
    X(co_complex64, float, 2) X(co_complex128, double, 2)

/* Applies X to a dtype's vectors: the build's widest, 16 bytes, two reals, and one number. */
#define CO_ROW_VECTORS(X, NAME, REAL, PARTS) \
    X(NAME##_wide, REAL, PARTS, CO_VECTOR_BYTES) X(NAME##_half, REAL, PARTS, 16) \
    X(NAME##_pair, REAL, PARTS, (2 * (int)sizeof(REAL))) \
    X(NAME##_one, REAL, PARTS, (PARTS * (int)sizeof(REAL)))
#define CO_DEFINE_VECTORS(...) CO_ROW_VECTORS(CO_DEFINE_VECTOR, __VA_ARGS__)
CO_ROW_TYPES(CO_DEFINE_VECTORS)

#endif
