/* Panels of integer and bool rows. A term is one row, times a scale of its own type.
 *
 * As in NumPy, a product wraps around in that type, and only then does a sum widen it to 64 bits.
 * Offsets and widths are in bytes of the result. */
#ifndef COITERATE_INTEGER_PANELS_H
#define COITERATE_INTEGER_PANELS_H

#include "kernels/row_terms.h"

enum { CO_WIDEST_STRIP = 16 }; /* items that are summed at once */

#define CO_ADD_PRODUCT(T, total, scale, item) total += (T)((uint64_t)scale * item)
#define CO_COUNT_BOTH(T, total, scale, item) total += (uint8_t)(-(scale != 0) & (item != 0))
#define CO_EITHER_BOTH(T, total, scale, item) total |= -(scale != 0) & (item != 0)

#define CO_DEFINE_INTEGER_PANEL(NAME, T, TOTAL, FOLD) \
    /* Folds the N items of each row from item `first` on. */ \
    CO_INLINE void NAME##_strip(const co_term term, const co_sums sums, ptrdiff_t first, \
                                const int N) { \
        static const T one = 1; \
        const T *scales = term.scale ? (const T *)term.scale : &one; \
        ptrdiff_t lane = sums.offsets[0], scale_step = term.scale != NULL; \
        CO_EACH(s, sums.n_segments) { \
            TOTAL *out = (TOTAL *)CO_ROW(sums.outs, s) + first, totals[CO_WIDEST_STRIP]; \
            CO_UNROLLED(k, N) totals[k] = 0; \
            for (ptrdiff_t end = sums.offsets[s + 1]; lane < end; lane++) { \
                const T *row = (const T *)CO_ROW(term.first, lane) + first; \
                T scale = scales[lane * scale_step]; \
                co_prefetch_term(&term, lane, first * sizeof(T), N * sizeof(T), N > 8, 0); \
                if (N < 8) CO_UNROLLED(k, N) FOLD(T, totals[k], scale, row[k]); \
                else _Pragma("GCC unroll 1") for (int k = 0; k < N; k++) \
                    FOLD(T, totals[k], scale, row[k]); \
            } \
            if (s >= sums.n_added) CO_UNROLLED(k, N) out[k] = totals[k]; \
            else CO_UNROLLED(k, N) \
                out[k] = sizeof *out > 1 ? out[k] + totals[k] : out[k] | totals[k]; \
        } \
    } \
    CO_KERNEL void NAME(const co_term *term, const co_sums *sums, ptrdiff_t from, \
                        ptrdiff_t width) { \
        ptrdiff_t some, first = from / sizeof(TOTAL), left = width / sizeof(TOTAL); \
        for (; left; first += some, left -= some) \
            switch (some = left >= CO_WIDEST_STRIP ? CO_WIDEST_STRIP : left > 8 ? 8 : left) { \
            CO_STRIP_OF(NAME, 1) CO_STRIP_OF(NAME, 2) CO_STRIP_OF(NAME, 3) CO_STRIP_OF(NAME, 4) \
            CO_STRIP_OF(NAME, 5) CO_STRIP_OF(NAME, 6) CO_STRIP_OF(NAME, 7) CO_STRIP_OF(NAME, 8) \
            CO_STRIP_OF(NAME, CO_WIDEST_STRIP) \
            } \
    }
#define CO_STRIP_OF(NAME, N) case N: NAME##_strip(*term, *sums, first, N); break;

CO_DEFINE_INTEGER_PANEL(co_sum_int8, int8_t, int64_t, CO_ADD_PRODUCT)
CO_DEFINE_INTEGER_PANEL(co_sum_uint8, uint8_t, int64_t, CO_ADD_PRODUCT)
CO_DEFINE_INTEGER_PANEL(co_sum_int16, int16_t, int64_t, CO_ADD_PRODUCT)
CO_DEFINE_INTEGER_PANEL(co_sum_uint16, uint16_t, int64_t, CO_ADD_PRODUCT)
CO_DEFINE_INTEGER_PANEL(co_sum_int32, int32_t, int64_t, CO_ADD_PRODUCT)
CO_DEFINE_INTEGER_PANEL(co_sum_uint32, uint32_t, int64_t, CO_ADD_PRODUCT)
CO_DEFINE_INTEGER_PANEL(co_sum_int64, int64_t, int64_t, CO_ADD_PRODUCT)
CO_DEFINE_INTEGER_PANEL(co_count_bools, uint8_t, int64_t, CO_COUNT_BOTH)
CO_DEFINE_INTEGER_PANEL(co_any_bools, uint8_t, uint8_t, CO_EITHER_BOTH)

/* Gives the panel for NumPy's kind and item size. Only bools have a fold other than a sum. */
CO_KERNEL co_panel_kernel co_integer_panel_for(char kind, int size, co_operation fold) {
    if (kind == 'b') return fold == CO_ADD ? co_count_bools : co_any_bools;
    if (size == 1) return kind == 'i' ? co_sum_int8 : co_sum_uint8;
    if (size == 2) return kind == 'i' ? co_sum_int16 : co_sum_uint16;
    if (size == 4) return kind == 'i' ? co_sum_int32 : co_sum_uint32;
    return co_sum_int64;
}

#define CO_INTEGER_PANELS_KERNELS(X) \
    X(integer_panel_for)
CO_FAMILY(integer_panels, CO_INTEGER_PANELS_KERNELS)

#endif
