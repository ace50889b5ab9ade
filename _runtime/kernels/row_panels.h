/* out[s][:] = the fold of segment s's terms, which are dense rows, summed in register tiles. */
#ifndef COITERATE_ROW_PANELS_H
#define COITERATE_ROW_PANELS_H

#include "kernels/row_terms.h"

enum {
    CO_TILE = 8,        /* vectors summed at once: half of x86's registers */
    CO_WIDE_ROW = 2048, /* bytes */
    CO_FEW_ROWS = 8,
    CO_MOST_TERMS = 512, /* of one partial sum in single precision */
};

/* Runs a panel on a few lanes at a time. Wide rows are then read from end to end, as the processor
 * foresees, and not a strip of each at a time. */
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

/* Sums a tile of N vectors. The last ends where the tile does, so it may overlap the one before. */
#define CO_DEFINE_TILE(NAME, REAL, PARTS, BYTES) \
    /* Reads vector `v` of the N in a tile's row. */ \
    CO_INLINE void NAME##_read(NAME *out, const char *row, ptrdiff_t width, int v, const int N, \
                               const int peeled) { \
        if (peeled && BYTES == 32 && v == N - 1) co_join_halves(out, row + width - 16, row); \
        else memcpy(out, row + (v < N - 1 ? 16 * peeled + v * BYTES : width - BYTES), BYTES); \
    } \
    CO_INLINE void NAME##_write(char *row, const NAME *vector, ptrdiff_t width, int v, \
                                const int N, const int peeled) { \
        if (peeled && BYTES == 32 && v == N - 1) co_part_halves(row + width - 16, row, vector); \
        else memcpy(row + (v < N - 1 ? 16 * peeled + v * BYTES : width - BYTES), vector, BYTES); \
    } \
    CO_INLINE void NAME##_tile(const co_term term, const co_sums sums, ptrdiff_t from, \
                               ptrdiff_t width, const int N, const int paired, const int peeled) { \
        static const REAL one[2] = {1}; \
        const char *scales = term.scale ? term.scale : (const char *)one; \
        const ptrdiff_t scale_step = term.scale ? PARTS * sizeof(REAL) : 0; \
        const int n_lines = (N * BYTES + 63) / 64; \
        ptrdiff_t lane = sums.offsets[0]; \
        int resumes = 0; \
        for (ptrdiff_t s = 0; s < sums.n_segments; s += !resumes) { \
            char *out = CO_ROW(sums.outs, s) + from; \
            const int adds = resumes || s < sums.n_added; \
            resumes = sizeof(REAL) == 4 && sums.offsets[s + 1] - lane > CO_MOST_TERMS; \
            const ptrdiff_t end = resumes ? lane + CO_MOST_TERMS : sums.offsets[s + 1]; \
            NAME totals[CO_TILE]; \
            CO_UNROLLED(v, N) totals[v] = (NAME){0}; \
            if (adds) co_prefetch_row(sums.outs, s, from, width, n_lines); \
            for (; lane < end; lane++) { \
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
            /* What the row holds comes last, so that a long sum is a sum of partial sums. */ \
            if (adds) CO_UNROLLED(v, N) { \
                NAME held; \
                NAME##_read(&held, out, width, v, N, peeled); \
                totals[v] += held; \
            } \
            CO_UNROLLED(v, N) { \
                NAME total = totals[v]; \
                NAME##_write(out, &total, width, v, N, peeled); \
            } \
        } \
    }

#define CO_TILE_AS(NAME, N, WIDTH, PEELED) (term->second \
    ? NAME##_tile(*term, *sums, from, WIDTH, N, 1, PEELED) \
    : NAME##_tile(*term, *sums, from, WIDTH, N, 0, PEELED))
#define CO_TILE_OF(NAME, N) CO_TILE_AS(NAME, N, some, 0)

/* The panel of one dtype. */
#define CO_DEFINE_PANEL(NAME, REAL, PARTS) \
    CO_ROW_VECTORS(CO_DEFINE_TILE, NAME, REAL, PARTS) \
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
                if (size == 4 && some == 12) CO_TILE_OF(NAME##_pair, 2); \
                else if (size == 4 && some == 8) CO_TILE_OF(NAME##_pair, 1); \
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
    }
CO_ROW_TYPES(CO_DEFINE_PANEL)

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

#endif
