/* Moves that columns of values need. */
#ifndef COITERATE_VALUES_H
#define COITERATE_VALUES_H

#include "kernels/copy.h"

#define CO_BLEND(TYPE, OTHER) \
    CO_EACH(l, n) { \
        TYPE keep = -(TYPE)(flags[l] != 0); \
        ((TYPE *)out)[l] = (((const TYPE *)kept)[l] & keep) | ((OTHER) & ~keep); \
    }
#define CO_BLEND_SIZE(TYPE) \
    if (size == sizeof(TYPE)) { \
        TYPE item = *(const TYPE *)others; \
        if (step) { _Pragma("GCC ivdep") CO_BLEND(TYPE, ((const TYPE *)others)[l]) } \
        else { _Pragma("GCC ivdep") CO_BLEND(TYPE, item) } \
        return; \
    }

/* `co_select` where the items `kept` are an array, which lets it work a vector at a time. */
CO_CLONED void co_blend(char *out, const uint8_t *flags, const char *kept, const char *others,
                        ptrdiff_t step, ptrdiff_t n, ptrdiff_t size) {
    CO_BLEND_SIZE(uint64_t)
    CO_BLEND_SIZE(uint32_t)
    CO_BLEND_SIZE(uint8_t)
    co_select(out, flags, kept, size, others, step, n, size);
}

enum { CO_ROWS_AHEAD = 16, CO_BYTES_AHEAD = 2048, CO_MOVE_BYTES = 32 };

/* `co_gather` for an iterator's positions, which mostly rise by little. */
CO_KERNEL void co_gather_rising(char *restrict out, const char *source, const int64_t *at,
                                ptrdiff_t n, ptrdiff_t size) {
    CO_BY_SIZE(size, CO_EACH(l, n) {
        co_prefetch(source, at[l] * SIZE + CO_BYTES_AHEAD);
        CO_MOVE(out, l, source + at[l] * SIZE);
    })
}

/* `n` rows of `n_bytes`, at least one move's worth, each from `source + starts[row] * size`. */
CO_CLONED void co_copy_rows(char *restrict out, const char *restrict source, const int64_t *starts,
                            ptrdiff_t n, ptrdiff_t n_bytes, ptrdiff_t size) {
    ptrdiff_t last = n_bytes - CO_MOVE_BYTES;
    for (ptrdiff_t row = 0; row < n; row++, out += n_bytes) {
        const char *from = source + starts[row] * size;
        int64_t ahead = starts[row + CO_ROWS_AHEAD < n ? row + CO_ROWS_AHEAD : row] * size;
        co_prefetch(source, ahead + n_bytes - 1);
        for (ptrdiff_t at = 0; at < last; at += CO_MOVE_BYTES) {
            co_prefetch(source, ahead + at);
            memcpy(out + at, from + at, CO_MOVE_BYTES);
        }
        memcpy(out + last, from + last, CO_MOVE_BYTES);
    }
}

#endif
