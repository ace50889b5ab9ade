/* Counts of the lanes that a loop did not visit. */
#ifndef COITERATE_GAPS_H
#define COITERATE_GAPS_H

#include "kernels/copy.h"

CO_CLONED void co_count_gaps(int64_t *restrict gaps, uint8_t *restrict visited,
                             const int64_t *restrict counts, int64_t total, ptrdiff_t n) {
    CO_EACH(l, n) gaps[l] = total - counts[l], visited[l] = counts[l] != 0;
}

/* Flags the numbers that have any of `bits`, and tells whether there is one. */
CO_CLONED int co_flag_with_bits(uint8_t *restrict flags, const int64_t *restrict numbers,
                                int64_t bits, ptrdiff_t n) {
    CO_EACH(l, n) flags[l] = (numbers[l] & bits) != 0;
    return memchr(flags, 1, n) != NULL;
}

#endif
