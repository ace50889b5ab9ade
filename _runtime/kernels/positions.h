/* Arithmetic on a block's positions. */
#ifndef COITERATE_POSITIONS_H
#define COITERATE_POSITIONS_H

#include "kernels/family.h"

typedef int64_t co_four __attribute__((vector_size(32), aligned(8)));

/* `out += factor * source`, for a source of either index width. */
CO_KERNEL void co_add_multiple(int64_t *restrict out, const void *restrict source, int wide,
                               int64_t factor, ptrdiff_t n) {
    const int32_t *from32 = source;
    const int64_t *from64 = source;
    if (wide && factor == 1) CO_EACH(l, n) out[l] += from64[l];
    else if (wide) CO_EACH(l, n) out[l] += factor * from64[l];
    else if (factor == 1) CO_EACH(l, n) out[l] += from32[l];
    else CO_EACH(l, n) out[l] += factor * from32[l];
}

/* `out += step * lane` */
CO_KERNEL void co_add_run(int64_t *out, int64_t step, ptrdiff_t n) {
    CO_EACH(l, n) out[l] += step * l;
}

/* Counts up from each segment's start. Writes up to 8 items past the end. */
CO_KERNEL void co_count_ranges(int64_t *restrict out, const int64_t *restrict starts,
                               const int32_t *restrict offsets, ptrdiff_t n_segments) {
    CO_EACH(s, n_segments) {
        ptrdiff_t lane = offsets[s], end = offsets[s + 1];
        co_four counts = (co_four){0, 1, 2, 3} + starts[s];
        do {
            *(co_four *)(out + lane) = counts;
            *(co_four *)(out + lane + 4) = counts + 4;
            counts += 8;
            lane += 8;
        } while (lane < end);
    }
}

#define CO_LOCATE_BY_COUNTING(INDEX) \
    for (ptrdiff_t l = 0; l < n; l += 8) { \
        const INDEX *held = level; \
        int64_t eight[8]; \
        CO_EACH(k, 8) eight[k] = wanted[l + k < n ? l + k : l]; \
        co_four left = {eight[0], eight[1], eight[2], eight[3]}, left_at = (co_four){0} + start; \
        co_four right = {eight[4], eight[5], eight[6], eight[7]}, right_at = left_at; \
        for (int64_t at = start; at < end - 1; at++) \
            left_at -= left > (int64_t)held[at], right_at -= right > (int64_t)held[at]; \
        *(co_four *)(out + l) = left_at, *(co_four *)(out + l + 4) = right_at; \
        CO_EACH(k, 8) found[l + k] = held[out[l + k]] == eight[k]; \
    }

/* Finds `n` coordinates in one short fiber, which is not empty, by counting the smaller ones:
 * more comparisons than a search, but in SIMD. Writes up to 8 items past the end. */
CO_KERNEL void co_locate_by_counting(int64_t *restrict out, uint8_t *restrict found,
                                     const int64_t *restrict wanted, ptrdiff_t n,
                                     const void *level, int wide, int64_t start, int64_t end) {
    if (wide) CO_LOCATE_BY_COUNTING(int64_t)
    else CO_LOCATE_BY_COUNTING(int32_t)
}

enum { CO_COUNTED_SLOTS = 32, CO_FIBERS_AHEAD = 8 };

/* Halves the fiber until it is short, then counts the smaller coordinates a vector at a time. */
#define CO_LOCATE_EACH(INDEX) CO_EACH(l, n) { \
    typedef INDEX vector __attribute__((vector_size(CO_VECTOR_BYTES), aligned(sizeof(INDEX)))); \
    enum { N = CO_VECTOR_BYTES / sizeof(INDEX) }; \
    const INDEX *starts = positions, *held = level, key = wanted[l]; \
    int64_t at = starts[parents[l]], end = starts[parents[l] + 1], left = end - at; \
    if (l + CO_FIBERS_AHEAD < n) co_prefetch(held + starts[parents[l + CO_FIBERS_AHEAD]], 0); \
    for (int64_t half; left > CO_COUNTED_SLOTS; left -= half) \
        half = left / 2, at += held[at + half - 1] < key ? half : 0; \
    if (at + left + N <= length) { \
        vector counts = {0}, places; \
        CO_UNROLLED(k, N) places[k] = k; \
        for (INDEX done = 0; done < left; done += N) \
            counts -= (*(const vector *)(held + at + done) < key) & (places < (INDEX)left - done); \
        INDEX count = 0; \
        CO_UNROLLED(k, N) count += counts[k]; \
        at += count; \
    } \
    else while (left-- && held[at] < key) at++; \
    out[l] = at, found[l] = at < end && held[at] == wanted[l]; }

/* Finds each lane's coordinate in the fiber of its own parent. `level` has `length` coordinates. */
CO_KERNEL void co_locate_each(int64_t *restrict out, uint8_t *restrict found,
                              const int64_t *restrict wanted, const int64_t *restrict parents,
                              ptrdiff_t n, const void *positions, const void *level, int wide,
                              int64_t length) {
    if (wide) CO_LOCATE_EACH(int64_t)
    else CO_LOCATE_EACH(int32_t)
}

/* Flags `low <= number <= high`. The bounds are arrays, or without `each`, one number. */
CO_KERNEL void co_flag_between(uint8_t *restrict flags, const int64_t *restrict numbers,
                               const int64_t *lows, const int64_t *highs, int each, ptrdiff_t n) {
    const int64_t low = lows[0], high = highs[0];
    if (each) CO_EACH(l, n) flags[l] = (lows[l] <= numbers[l]) & (numbers[l] <= highs[l]);
    else CO_EACH(l, n) flags[l] = (low <= numbers[l]) & (numbers[l] <= high);
}

/* Whether `n` numbers count up by one. */
CO_KERNEL int co_is_run(const int64_t *numbers, ptrdiff_t n) {
    int64_t others = numbers[n - 1] - numbers[0] - (n - 1);
    if (!others) CO_EACH(l, n) others |= numbers[l] - numbers[0] - l;
    return !others;
}

/* The lengths of `n` adjacent fibers. */
CO_KERNEL void co_differences(int64_t *restrict out, uint8_t *restrict nonzero,
                              const void *restrict positions, int wide, ptrdiff_t n) {
    const int32_t *at32 = positions;
    const int64_t *at64 = positions;
    if (wide) CO_EACH(l, n) out[l] = at64[l + 1] - at64[l], nonzero[l] = at64[l + 1] != at64[l];
    else CO_EACH(l, n) out[l] = at32[l + 1] - at32[l], nonzero[l] = at32[l + 1] != at32[l];
}

#define CO_POSITIONS_KERNELS(X) \
    X(add_multiple) X(add_run) X(count_ranges) X(locate_by_counting) X(locate_each) \
    X(flag_between) X(is_run) X(differences)
CO_FAMILY(positions, CO_POSITIONS_KERNELS)

#endif
