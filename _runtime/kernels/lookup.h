/* Filling and reading a lookup's table, for the coordinates from `start` up to `end`. */
#ifndef COITERATE_LOOKUP_H
#define COITERATE_LOOKUP_H

#include "base/platform.h"

CO_INLINE int64_t co_coordinate(const void *coordinates, int wide, int64_t at) {
    return wide ? ((const int64_t *)coordinates)[at] : ((const int32_t *)coordinates)[at];
}

CO_INLINE void co_number_coordinates(uint32_t *table, const void *coordinates, int wide,
                                     int64_t start, int64_t end, uint32_t first) {
    for (int64_t at = start; at < end; at++) {
        uint32_t *entry = table + co_coordinate(coordinates, wide, at);
        co_prefetch(entry, 256); /* in a banded matrix, later fibers go there */
        *entry = first++;
    }
}

/* Lists and counts the places of those whose entry is above `epoch`. */
CO_INLINE ptrdiff_t co_keep_loaded(int64_t *restrict kept, const uint32_t *table, uint32_t epoch,
                                   const void *coordinates, int wide, int64_t start, int64_t end) {
    ptrdiff_t n = 0;
    for (int64_t at = start; at < end; at++) {
        kept[n] = at;
        n += epoch < table[co_coordinate(coordinates, wide, at)];
    }
    return n;
}

#endif
