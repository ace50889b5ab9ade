/* out[l] = the sum of lane l's dense row, or of the product of its two. */
#ifndef COITERATE_ROW_DOTS_H
#define COITERATE_ROW_DOTS_H

#include "kernels/row_terms.h"

typedef void (*co_dot_kernel)(const co_term *, char *out, ptrdiff_t width);

enum { CO_DOT_LEAF = 2048 }; /* bytes; a longer row is summed pairwise */

#define CO_DEFINE_DOT(NAME, REAL, PARTS) \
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
        co_join_halves(&product, a + width - 16, zeros); \
        co_join_halves(&other, b + width - 16, zeros); \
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
CO_ROW_TYPES(CO_DEFINE_DOT)

#endif
