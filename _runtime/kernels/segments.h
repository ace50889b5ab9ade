/* Questions about a block's offsets, by which kernels choose a form. */
#ifndef COITERATE_SEGMENTS_H
#define COITERATE_SEGMENTS_H

#include "kernels/family.h"

/* The most lanes in a segment, or if they have over 8 on average, a number no less. */
CO_INLINE ptrdiff_t co_longest_segment(const int32_t *offsets, ptrdiff_t n_segments) {
    int32_t longest = 0;
    if (offsets[n_segments] > 8 * n_segments) return offsets[n_segments];
    CO_EACH(s, n_segments)
        longest = offsets[s + 1] - offsets[s] > longest ? offsets[s + 1] - offsets[s] : longest;
    return longest;
}

/* The segment that holds `lane`, at or after `segment`. */
CO_INLINE ptrdiff_t co_segment_of(const int32_t *offsets, ptrdiff_t segment, ptrdiff_t n_segments,
                                  ptrdiff_t lane) {
    for (ptrdiff_t left = n_segments - segment; left > 1;) {
        ptrdiff_t half = left / 2;
        segment += offsets[segment + half] <= lane ? half : 0;
        left -= half;
    }
    return segment;
}

enum { CO_LENGTHS_SAMPLED = 16 };

/* Whether a loop over each segment's lanes will be predicted well, going by the first few. */
CO_INLINE int co_lengths_repeat(const int32_t *offsets, ptrdiff_t n_segments) {
    int changes = 0;
    if (n_segments <= CO_LENGTHS_SAMPLED) return 1;
    CO_EACH(s, CO_LENGTHS_SAMPLED)
        changes += offsets[s + 2] - offsets[s + 1] != offsets[s + 1] - offsets[s];
    return changes <= CO_LENGTHS_SAMPLED / 8;
}

#endif
