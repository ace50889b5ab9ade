/* Arithmetic on a block's positions. */
#ifndef COITERATE_POSITIONS_H
#define COITERATE_POSITIONS_H

#include "moves.h"

/* `out += factor * source`, for a source of either index width. */
CO_CLONED void co_add_multiple(int64_t *restrict out, const void *restrict source, int wide,
                               int64_t factor, ptrdiff_t n) {
    const int32_t *from32 = source;
    const int64_t *from64 = source;
    if (wide && factor == 1) CO_EACH(l, n) out[l] += from64[l];
    else if (wide) CO_EACH(l, n) out[l] += factor * from64[l];
    else if (factor == 1) CO_EACH(l, n) out[l] += from32[l];
    else CO_EACH(l, n) out[l] += factor * from32[l];
}

/* `out += step * lane` */
CO_CLONED void co_add_run(int64_t *out, int64_t step, ptrdiff_t n) {
    CO_EACH(l, n) out[l] += step * l;
}

/* Counts up from each segment's start. Writes up to 8 items past the end. */
CO_CLONED void co_count_ranges(int64_t *restrict out, const int64_t *restrict starts,
                               const int32_t *restrict offsets, ptrdiff_t n_segments) {
    typedef int64_t four __attribute__((vector_size(32), aligned(8)));
    CO_EACH(s, n_segments) {
        ptrdiff_t lane = offsets[s], end = offsets[s + 1];
        four counts = (four){0, 1, 2, 3} + starts[s];
        do {
            *(four *)(out + lane) = counts;
            *(four *)(out + lane + 4) = counts + 4;
            counts += 8;
            lane += 8;
        } while (lane < end);
    }
}

#endif
