/* Sums of products of dense rows, in register tiles. A row is an address, with any alignment;
 * a complex row is pairs of reals. Widths and offsets within a row are in bytes. */
#ifndef COITERATE_DENSE_ROWS_H
#define COITERATE_DENSE_ROWS_H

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
typedef void (*co_dot_kernel)(const co_term *, char *out, ptrdiff_t width);

#define CO_TILE 8          /* vectors summed at once: half of x86's registers */
#define CO_ROWS_AHEAD 16   /* lanes between a row's prefetch and its use */
#define CO_WIDE_ROW 2048   /* bytes */
#define CO_FEW_ROWS 8
#define CO_CACHED_BYTES (1 << 17)
#define CO_DOT_LEAF 2048   /* a longer row is summed pairwise */
#define CO_ROW(addresses, lane) ((char *)(uintptr_t)(addresses)[lane])

CO_INLINE void co_prefetch_row(const int64_t *rows, ptrdiff_t lane, ptrdiff_t n_lanes,
                               ptrdiff_t from, ptrdiff_t width, const int n_lines) {
    lane += CO_ROWS_AHEAD;
    const char *row = CO_ROW(rows, lane < n_lanes ? lane : n_lanes - 1);
    CO_UNROLLED(line, n_lines) co_prefetch(row, from + 64 * line);
    co_prefetch(row, from + width - 1);
}

CO_INLINE void co_prefetch_term(const co_term *term, ptrdiff_t lane, ptrdiff_t from,
                                ptrdiff_t width, const int n_lines, const int paired) {
    if (term->first_scattered)
        co_prefetch_row(term->first, lane, term->n_lanes, from, width, n_lines);
    if (paired && term->second_scattered)
        co_prefetch_row(term->second, lane, term->n_lanes, from, width, n_lines);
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

/* Runs a panel on a few lanes at a time. Wide rows are then read from end to end, as the processor
 * foresees, and not a strip of each at a time. The order of the additions is the same. */
CO_INLINE void co_across_few_rows(co_panel_kernel tiles, co_term term, const co_sums *sums,
                                  ptrdiff_t from, ptrdiff_t width) {
    term.first_scattered = term.second_scattered = 0;
    CO_EACH(s, sums->n_segments) {
        int32_t range[2] = {0, sums->offsets[s]}, end = sums->offsets[s + 1];
        co_sums one = {range, sums->outs + s, 1, s < sums->n_added};
        do {
            range[0] = range[1];
            range[1] = end - range[0] > CO_FEW_ROWS ? range[0] + CO_FEW_ROWS : end;
            tiles(&term, &one, from, width);
            one.n_added = 1;
        } while (range[1] < end);
    }
}

/* NumPy's rows often start in the middle of an AVX2 vector, where every other load would straddle
 * two cache lines. Such rows are read *peeled*: from 16 bytes in, with their two ends apart. The
 * additions are the same, so no result depends on an address. */
CO_INLINE int co_is_peeled(const co_term *term, ptrdiff_t from, ptrdiff_t width) {
    int by_first = !term->second || (term->first_scattered && !term->second_scattered);
    if (!CO_AVX2_BUILD || width % 64 || !term->n_lanes) return 0;
    return ((by_first ? term->first : term->second)[0] + from) % 32 == 16;
}

/* Makes a vector of AVX2's from two halves, and the reverse. */
CO_INLINE void co_join_halves(void *out, const char *low, const char *high) {
#if CO_AVX2_BUILD
    __m256 both = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps((const float *)low)),
                                       _mm_loadu_ps((const float *)high), 1);
    memcpy(out, &both, sizeof both);
#endif
}

CO_INLINE void co_part_halves(char *low, char *high, const void *vector) {
#if CO_AVX2_BUILD
    __m256 both;
    memcpy(&both, vector, sizeof both);
    _mm_storeu_ps((float *)low, _mm256_castps256_ps128(both));
    _mm_storeu_ps((float *)high, _mm256_extractf128_ps(both, 1));
#endif
}

/* The vector type NAME of BYTES, whose numbers have PARTS reals each, and its kernels. A tile's
 * last vector ends where the tile does, so it may overlap the one before. */
#define CO_DEFINE_TILE(NAME, REAL, PARTS, BYTES) \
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
    } \
    /* Reads vector `v` of the N in a tile's row. */ \
    CO_INLINE void NAME##_read(NAME *out, const char *row, ptrdiff_t width, int v, const int N, \
                               const int peeled) { \
        if (peeled && BYTES == 32 && v == N - 1) co_join_halves(out, row + width - 16, row); \
        else memcpy(out, row + (v < N - 1 ? 16 * peeled + v * BYTES : width - BYTES), BYTES); \
    } \
    CO_INLINE void NAME##_tile(const co_term term, const co_sums sums, ptrdiff_t from, \
                               ptrdiff_t width, const int N, const int paired, const int peeled) { \
        static const REAL one[2] = {1}; \
        const char *scales = term.scale ? term.scale : (const char *)one; \
        const ptrdiff_t scale_step = term.scale ? PARTS * sizeof(REAL) : 0; \
        const int n_lines = (N * BYTES + 63) / 64; \
        ptrdiff_t lane = sums.offsets[0]; \
        CO_EACH(s, sums.n_segments) { \
            char *out = CO_ROW(sums.outs, s) + from; \
            NAME totals[CO_TILE]; \
            CO_UNROLLED(v, N) totals[v] = (NAME){0}; \
            if (s < sums.n_added) { \
                co_prefetch_row(sums.outs, s, sums.n_segments, from, width, n_lines); \
                CO_UNROLLED(v, N) { \
                    NAME held; \
                    NAME##_read(&held, out, width, v, N, peeled); \
                    totals[v] = held; \
                } \
            } \
            for (ptrdiff_t end = sums.offsets[s + 1]; lane < end; lane++) { \
                const char *a = CO_ROW(term.first, lane) + from; \
                const char *b = paired ? CO_ROW(term.second, lane) + from : NULL; \
                REAL parts[PARTS]; \
                NAME scale, product, other; \
                memcpy(parts, scales + lane * scale_step, sizeof parts); \
                CO_UNROLLED(k, (int)(BYTES / sizeof(REAL))) scale[k] = parts[k % PARTS]; \
                co_prefetch_term(&term, lane, from, width, n_lines, paired); \
                CO_UNROLLED(v, N) { \
                    NAME##_read(&product, a, width, v, N, peeled); \
                    if (paired) NAME##_read(&other, b, width, v, N, peeled); \
                    if (paired) NAME##_multiply(&product, &other); \
                    /* A complex 1 would turn an infinity into NaN. */ \
                    if (PARTS == 1 || scale_step) NAME##_multiply(&product, &scale); \
                    totals[v] += product; \
                } \
            } \
            CO_UNROLLED(v, N) { \
                NAME total = totals[v]; \
                if (peeled && BYTES == 32 && v == N - 1) co_part_halves(out + width - 16, out, &total); \
                else memcpy(out + (v < N - 1 ? 16 * peeled + v * BYTES : width - BYTES), &total, BYTES); \
            } \
        } \
    }

#define CO_TILE_AS(NAME, N, WIDTH, PEELED) (term->second \
    ? NAME##_tile(*term, *sums, from, WIDTH, N, 1, PEELED) \
    : NAME##_tile(*term, *sums, from, WIDTH, N, 0, PEELED))
#define CO_TILE_OF(NAME, N) CO_TILE_AS(NAME, N, some, 0)

/* The kernels of one dtype. Its rows of under 16 bytes are tiled by the number. */
#define CO_DEFINE_ROWS(NAME, REAL, PARTS) \
    CO_DEFINE_TILE(NAME##_wide, REAL, PARTS, CO_VECTOR_BYTES) \
    CO_DEFINE_TILE(NAME##_half, REAL, PARTS, 16) \
    CO_DEFINE_TILE(NAME##_one, REAL, PARTS, (PARTS * (int)sizeof(REAL))) \
    CO_KERNEL void NAME##_tiles(const co_term *term, const co_sums *sums, ptrdiff_t from, \
                                ptrdiff_t width) { \
        enum { V = CO_VECTOR_BYTES, MOST = V * CO_TILE / PARTS }; \
        const ptrdiff_t size = PARTS * sizeof(REAL); \
        for (ptrdiff_t some; width; from += some, width -= some) { \
            some = width <= MOST ? width : width < MOST + V ? MOST / 2 : MOST; \
            if (some != 192 && co_is_peeled(term, from, some)) { \
                if (some == 64) CO_TILE_AS(NAME##_wide, 2, 64, 1); \
                else if (some == 128 || PARTS == 2) CO_TILE_AS(NAME##_wide, 4, 128, 1); \
                else CO_TILE_AS(NAME##_wide, 8, 256, 1); \
            } \
            else if (some < 16) { \
                if (size == 4 && some == 12) CO_TILE_OF(NAME##_one, 3); \
                else if (size == 4 && some == 8) CO_TILE_OF(NAME##_one, 2); \
                else if (size < 16) CO_TILE_OF(NAME##_one, 1); \
            } \
            else if (V > 16 && some == 16) CO_TILE_OF(NAME##_half, 1); \
            else if (V > 16 && some < V) CO_TILE_OF(NAME##_half, 2); \
            else if (some == V) CO_TILE_OF(NAME##_wide, 1); \
            else if (some <= 2 * V) CO_TILE_OF(NAME##_wide, 2); \
            else if (some <= 3 * V) CO_TILE_OF(NAME##_wide, 3); \
            else if (some <= 4 * V || PARTS == 2) CO_TILE_OF(NAME##_wide, 4); \
            else if (some <= 5 * V) CO_TILE_OF(NAME##_wide, 5); \
            else if (some <= 6 * V) CO_TILE_OF(NAME##_wide, 6); \
            else if (some <= 7 * V) CO_TILE_OF(NAME##_wide, 7); \
            else CO_TILE_OF(NAME##_wide, 8); \
        } \
    } \
    CO_KERNEL void NAME##_panel(const co_term *term, const co_sums *sums, ptrdiff_t from, \
                                ptrdiff_t width) { \
        if (width < CO_WIDE_ROW) NAME##_tiles(term, sums, from, width); \
        else co_across_few_rows(NAME##_tiles, *term, sums, from, width); \
    } \
    CO_INLINE void NAME##_dot_leaf(NAME##_one *out, const char *a, const char *b, \
                                   ptrdiff_t width, const int paired) { \
        enum { SIZE = sizeof *out, V = CO_VECTOR_BYTES }; \
        NAME##_one total = {0}, number; \
        ptrdiff_t at = 0; \
        if (width >= V) { \
            NAME##_wide even = {0}, odd = {0}, product; \
            NAME##_half halves[V / 16]; \
            for (; at + 2 * V <= width; at += 2 * V) { \
                NAME##_wide_product(&product, a, b, at, paired), even += product; \
                NAME##_wide_product(&product, a, b, at + V, paired), odd += product; \
            } \
            if (at + V <= width) \
                NAME##_wide_product(&product, a, b, at, paired), even += product, at += V; \
            even += odd; \
            memcpy(halves, &even, sizeof even); \
            if (V > 16) halves[0] += halves[V / 16 - 1]; \
            CO_UNROLLED(k, (int)(16 / sizeof(REAL))) total[k % PARTS] += halves[0][k]; \
        } \
        for (; at < width; at += SIZE) \
            NAME##_one_product(&number, a, b, at, paired), total += number; \
        *out = total; \
    } \
    /* The same sums for two peeled rows. Each half of a vector is where the other would be. */ \
    CO_INLINE void NAME##_dot_peeled(NAME##_one *out, const char *a, const char *b, \
                                     ptrdiff_t width) { \
        static const char zeros[16]; \
        NAME##_wide even = {0}, odd = {0}, product = {0}, other = {0}; \
        NAME##_half halves[CO_VECTOR_BYTES / 16]; \
        NAME##_one total = {0}; \
        co_join_halves(&product, zeros, a), co_join_halves(&other, zeros, b); \
        NAME##_wide_multiply(&product, &other), odd += product; \
        for (ptrdiff_t at = 16; at + 48 < width; at += 64) { \
            NAME##_wide_product(&product, a, b, at, 1), even += product; \
            NAME##_wide_product(&product, a, b, at + 32, 1), odd += product; \
        } \
        NAME##_wide_product(&product, a, b, width - 48, 1), even += product; \
        co_join_halves(&product, a + width - 16, zeros), co_join_halves(&other, b + width - 16, zeros); \
        NAME##_wide_multiply(&product, &other), odd += product; \
        even += odd; \
        memcpy(halves, &even, sizeof even); \
        halves[0] += halves[CO_VECTOR_BYTES / 16 - 1]; \
        CO_UNROLLED(k, (int)(16 / sizeof(REAL))) total[k % PARTS] += halves[0][k]; \
        *out = total; \
    } \
    CO_KERNEL void NAME##_dot_long(NAME##_one *out, const char *a, const char *b, \
                                   ptrdiff_t width) { \
        ptrdiff_t half = width / 128 * 64; \
        NAME##_one rest; \
        if (width > CO_DOT_LEAF) { \
            NAME##_dot_long(out, a, b, half); \
            NAME##_dot_long(&rest, a + half, b ? b + half : NULL, width - half); \
            *out += rest; \
        } \
        else if (b) NAME##_dot_leaf(out, a, b, width, 1); \
        else NAME##_dot_leaf(out, a, b, width, 0); \
    } \
    CO_INLINE void NAME##_dot_lanes(const co_term term, char *out, ptrdiff_t width, \
                                    const int paired, const int n_lines, const int peeled) { \
        const ptrdiff_t fetched = width < 64 * n_lines ? width : 64 * n_lines; \
        CO_EACH(lane, term.n_lanes) { \
            const char *a = CO_ROW(term.first, lane), *b = paired ? CO_ROW(term.second, lane) : 0; \
            NAME##_one total; \
            co_prefetch_term(&term, lane, 0, fetched, n_lines, paired); \
            if (peeled) NAME##_dot_peeled(&total, a, b, width); \
            else NAME##_dot_leaf(&total, a, b, width, paired); \
            memcpy(out + lane * sizeof total, &total, sizeof total); \
        } \
    } \
    CO_KERNEL void NAME##_dot(const co_term *term, char *out, ptrdiff_t width) { \
        if (width > CO_DOT_LEAF) CO_EACH(lane, term->n_lanes) { \
            NAME##_one total; \
            NAME##_dot_long(&total, CO_ROW(term->first, lane), \
                            term->second ? CO_ROW(term->second, lane) : NULL, width); \
            memcpy(out + lane * sizeof total, &total, sizeof total); \
        } \
        else if (!term->second) NAME##_dot_lanes(*term, out, width, 0, 2, 0); \
        else if (PARTS == 1 && width > 64 && co_is_peeled(term, 0, width)) { \
            if (width == 128) NAME##_dot_lanes(*term, out, 128, 1, 2, 1); \
            else if (width == 256) NAME##_dot_lanes(*term, out, 256, 1, 4, 1); \
            else NAME##_dot_lanes(*term, out, width, 1, 8, 1); \
        } \
        else if (width == 64) NAME##_dot_lanes(*term, out, 64, 1, 1, 0); \
        else if (width == 128) NAME##_dot_lanes(*term, out, 128, 1, 2, 0); \
        else if (width == 256) NAME##_dot_lanes(*term, out, 256, 1, 4, 0); \
        else if (width <= 64) NAME##_dot_lanes(*term, out, width, 1, 1, 0); \
        else if (width <= 128) NAME##_dot_lanes(*term, out, width, 1, 2, 0); \
        else if (width <= 256) NAME##_dot_lanes(*term, out, width, 1, 4, 0); \
        else NAME##_dot_lanes(*term, out, width, 1, 8, 0); \
    }

CO_DEFINE_ROWS(co_float32, float, 1)
CO_DEFINE_ROWS(co_float64, double, 1)
CO_DEFINE_ROWS(co_complex64, float, 2)
CO_DEFINE_ROWS(co_complex128, double, 2)

/* A panel of the least or greatest, for terms that are one row. A NaN stays. */
#define CO_DEFINE_EXTREME(NAME, REAL, BEATS, WORST) \
    CO_KERNEL void NAME(const co_term *term, const co_sums *sums, ptrdiff_t from, \
                        ptrdiff_t width) { \
        const ptrdiff_t n = width / sizeof(REAL); \
        CO_EACH(s, sums->n_segments) { \
            REAL *restrict out = (REAL *)(CO_ROW(sums->outs, s) + from); \
            if (s >= sums->n_added) CO_EACH(k, n) out[k] = WORST; \
            for (ptrdiff_t lane = sums->offsets[s]; lane < sums->offsets[s + 1]; lane++) { \
                const REAL *restrict row = (const REAL *)(CO_ROW(term->first, lane) + from); \
                co_prefetch_term(term, lane, from, width < 256 ? width : 256, 4, 0); \
                CO_EACH(k, n) \
                    out[k] = (row[k] BEATS out[k]) | (row[k] != row[k]) ? row[k] : out[k]; \
            } \
        } \
    }
CO_DEFINE_EXTREME(co_float32_least, float, <, HUGE_VALF)
CO_DEFINE_EXTREME(co_float64_least, double, <, HUGE_VAL)
CO_DEFINE_EXTREME(co_float32_greatest, float, >, -HUGE_VALF)
CO_DEFINE_EXTREME(co_float64_greatest, double, >, -HUGE_VAL)

/* A dtype's number is its place in this order. */
#define CO_BY_NUMBER(KERNEL) \
    {co_float32_##KERNEL, co_float64_##KERNEL, co_complex64_##KERNEL, co_complex128_##KERNEL}
CO_KERNEL co_panel_kernel co_panel_for(int number, co_operation fold) {
    if (fold == CO_MINIMUM) return number ? co_float64_least : co_float32_least;
    if (fold == CO_MAXIMUM) return number ? co_float64_greatest : co_float32_greatest;
    return (co_panel_kernel[])CO_BY_NUMBER(panel)[number];
}
CO_KERNEL co_dot_kernel co_dot_for(int number) {
    return (co_dot_kernel[])CO_BY_NUMBER(dot)[number];
}

#define CO_DENSE_ROWS_KERNELS(X) \
    X(scattered) X(panel_for) X(dot_for)
CO_FAMILY(dense_rows, CO_DENSE_ROWS_KERNELS)

#endif
