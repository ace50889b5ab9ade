/* Finding where a block's fibers lie in their level. Fiber l is from lows[l] up to highs[l]. */
#ifndef COITERATE_FIBERS_H
#define COITERATE_FIBERS_H

#include "kernels/search.h"

#define CO_FIND_FIBERS(INDEX, IS_PRESENT) _Pragma("GCC unroll 4") CO_EACH(l, n) { \
    int64_t has_fiber = IS_PRESENT; \
    const INDEX *pair = (const INDEX *)positions + (parents[l] & -has_fiber); \
    lows[l] = pair[0], highs[l] = pair[has_fiber]; }

/* Reads a compressed level's positions. `present` may be NULL; an absent parent has no entries. */
CO_KERNEL void co_find_fibers(int64_t *restrict lows, int64_t *restrict highs,
                              const void *positions, int wide, const int64_t *parents,
                              const uint8_t *present, ptrdiff_t n) {
    if (wide && present) CO_FIND_FIBERS(int64_t, present[l] != 0)
    else if (wide) CO_FIND_FIBERS(int64_t, 1)
    else if (present) CO_FIND_FIBERS(int32_t, present[l] != 0)
    else CO_FIND_FIBERS(int32_t, 1)
}

CO_KERNEL void co_gate_fibers(const int64_t *restrict lows, int64_t *restrict highs,
                              const uint8_t *restrict gate, ptrdiff_t n) {
    CO_EACH(l, n) highs[l] -= (highs[l] - lows[l]) & -(int64_t)(gate[l] == 0);
}

/* Lays the first fibers end to end, and counts those that fit in `capacity` lanes. */
CO_KERNEL ptrdiff_t co_pack_fibers(int32_t *restrict offsets, const int64_t *restrict lows,
                                   const int64_t *restrict highs, ptrdiff_t n, int64_t capacity) {
    ptrdiff_t l = 0;
    int64_t total = 0;
    for (; l + 4 <= n; l += 4) {
        int64_t more = total;
        CO_UNROLLED(k, 4) offsets[l + k] = more, more += highs[l + k] - lows[l + k];
        if (more > capacity) break;
        total = more;
    }
    for (; l < n && highs[l] - lows[l] <= capacity - total; l++)
        offsets[l] = total, total += highs[l] - lows[l];
    offsets[l] = total;
    return l;
}

/* Whether each of `n` fibers starts where the one before it ends. */
CO_KERNEL int co_are_adjacent(const int64_t *lows, const int64_t *highs, ptrdiff_t n) {
    int64_t gaps = n < 2 ? 0 : (lows[1] ^ highs[0]) | (lows[n - 1] ^ highs[n - 2]);
    if (!gaps) CO_EACH(l, n - 1) gaps |= lows[l + 1] ^ highs[l];
    return !gaps;
}

/* The coordinates that fibers are to keep: from `low` up to `high`, or each fiber's own. */
typedef struct {
    int64_t low, high;
    const int64_t *lows, *highs;
} co_windows;

enum { CO_FIBERS_AHEAD = 16 };

CO_INLINE int64_t co_clamped(int64_t number, int64_t least, int64_t most) {
    return number < least ? least : number > most ? most : number;
}

#define CO_DEFINE_NARROWING(INDEX, MOST) \
    /* Whether the coordinates from `at` up to `end` are all from `least` to `most`. */ \
    CO_INLINE int co_are_within_##INDEX(const INDEX *held, int64_t length, int64_t at, \
                                        int64_t end, INDEX least, INDEX most) { \
        typedef INDEX vector __attribute__((vector_size(CO_VECTOR_BYTES), aligned(sizeof least))); \
        enum { N = CO_VECTOR_BYTES / sizeof least }; \
        vector outside = {0}, places, some; \
        CO_UNROLLED(k, N) places[k] = k; \
        for (; at + N < end; at += N) \
            some = *(const vector *)(held + at), outside |= (some < least) | (some > most); \
        if (at + N <= length) { \
            some = *(const vector *)(held + at); \
            outside |= ((some < least) | (some > most)) & (places < (INDEX)(end - at)); \
        } \
        else for (; at < end; at++) if (held[at] < least || held[at] > most) return 0; \
        return !CO_ANY(outside); \
    } \
    /* Narrows the fibers from `first` up to `end`, which are no more than CO_SEARCHES. */ \
    CO_INLINE int co_narrow_##INDEX(int64_t *restrict lows, int64_t *restrict highs, int first, \
                                    int end, co_windows windows, const INDEX *held, \
                                    int64_t length, int64_t size, int unique, const int each) { \
        int64_t at[CO_SEARCHES], left[CO_SEARCHES], keys[CO_SEARCHES]; \
        int cut[CO_SEARCHES], unseen[CO_SEARCHES], n_cut = 0, n_unseen = 0, sound = 1; \
        for (int l = first; l < end; l++) { \
            int64_t low = each ? windows.lows[l] : windows.low, count = highs[l] - lows[l]; \
            int64_t high = each ? windows.highs[l] : windows.high, any = -(int64_t)(count > 0); \
            co_prefetch(held, lows[l + CO_FIBERS_AHEAD] * sizeof(INDEX)); \
            int is_cut = any & ((held[lows[l] & any] < low) | (held[(highs[l] - 1) & any] >= high)); \
            cut[n_cut] = unseen[n_unseen] = l; \
            n_cut += is_cut, n_unseen += is_cut | ((count > 2) & ((low > 0) | (high < size))); \
        } \
        CO_EACH(k, n_cut) { \
            int64_t l = cut[k], low = each ? windows.lows[l] : windows.low; \
            at[k] = low > MOST ? highs[l] : lows[l], left[k] = highs[l] - at[k]; \
            keys[k] = co_clamped(low, 0, MOST); \
        } \
        co_search_##INDEX(at, left, keys, n_cut, held, length, NULL); \
        CO_EACH(k, n_cut) { \
            int64_t l = cut[k], high = each ? windows.highs[l] : windows.high, low = keys[k]; \
            lows[l] = at[k], keys[k] = co_clamped(high, low, MOST); \
            if (high > MOST) at[k] = highs[l]; \
            left[k] = highs[l] - at[k]; \
            /* A window holds no more distinct coordinates than it is wide. */ \
            if (unique && keys[k] - low < left[k]) left[k] = keys[k] - low; \
        } \
        co_search_##INDEX(at, left, keys, n_cut, held, length, NULL); \
        CO_EACH(k, n_cut) highs[cut[k]] = at[k]; \
        if (unique) CO_EACH(k, n_unseen) { \
            int64_t l = unseen[k], low = each ? windows.lows[l] : windows.low; \
            int64_t high = each ? windows.highs[l] : windows.high; \
            sound &= co_are_within_##INDEX(held, length, lows[l], highs[l], \
                co_clamped(low, 0, MOST), co_clamped(high < 0 ? -1 : high - 1, -1, MOST)); \
        } \
        return sound; \
    }
CO_DEFINE_NARROWING(int32_t, INT32_MAX)
CO_DEFINE_NARROWING(int64_t, INT64_MAX)

/* Narrows each fiber to its window. The level has `length` coordinates, all below `size`.
 *
 * Gives 0 if a unique level turns out to have lost its order, so that one is left outside. */
CO_KERNEL int co_narrow_fibers(int64_t *lows, int64_t *highs, ptrdiff_t n, co_windows windows,
                               const void *level, int wide, int64_t length, int64_t size,
                               int unique) {
    int sound = 1;
#define CO_NARROW(INDEX, EACH) \
    co_narrow_##INDEX(lows, highs, first, end, windows, level, length, size, unique, EACH)
    for (ptrdiff_t first = 0; first < n && length; first += CO_SEARCHES) {
        ptrdiff_t end = first + CO_SEARCHES < n ? first + CO_SEARCHES : n;
        if (wide) sound &= CO_NARROW(int64_t, windows.lows != NULL);
        else sound &= windows.lows ? CO_NARROW(int32_t, 1) : CO_NARROW(int32_t, 0);
    }
    return sound;
}

#define CO_FIBERS_KERNELS(X) \
    X(find_fibers) X(gate_fibers) X(pack_fibers) X(are_adjacent) X(narrow_fibers)
CO_FAMILY(fibers, CO_FIBERS_KERNELS)

#endif
