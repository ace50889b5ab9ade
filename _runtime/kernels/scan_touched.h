/* Listing a workspace's marked keys in order, by scanning the marks. */
#ifndef COITERATE_MARKS_H
#define COITERATE_MARKS_H

#include "kernels/copy.h"

enum { CO_WORD_MARKS = 64, CO_WORDS_A_ROUND = 256 };

/* For each byte, the places of its set bits. */
static uint8_t co_bit_places[256][8];

static inline void co_list_bit_places(void) {
    CO_EACH(byte, 256) {
        int n = 0;
        CO_EACH(bit, 8) if (byte >> bit & 1) co_bit_places[byte][n++] = bit;
    }
}

CO_INLINE uint64_t co_word_portable(const int8_t *marks) {
    uint64_t word = 0;
    CO_EACH(k, 8) {
        uint64_t eight = 0;
        CO_EACH(byte, 8) eight |= (uint64_t)(uint8_t)marks[8 * k + byte] << 8 * byte;
        word |= (eight & 0x8040201008040201) * 0x0101010101010101 >> 56 << 8 * k;
    }
    return word;
}

CO_INLINE void co_unpack_portable(int64_t *restrict keys, int64_t base, uint8_t byte) {
    CO_EACH(k, 8) keys[k] = base + co_bit_places[byte][k];
}

#define CO_POP_BITS(count) CO_EACH(k, count) { \
    *out++ = base + co_lowest_bit(word | (uint64_t)1 << 63); \
    word &= word - 1; }

/* Empty words are dropped without a branch, and most others need only the first, fixed, step. */
#define CO_DEFINE_SCAN(TARGET, NAME) \
    TARGET CO_KERNEL ptrdiff_t co_scan_##NAME(int64_t *keys, int8_t *marks, int64_t low, \
                                              int64_t high) { \
        uint64_t words[CO_WORDS_A_ROUND]; \
        int64_t bases[CO_WORDS_A_ROUND], *out = keys; \
        while (low <= high) { \
            int64_t end = low + CO_WORDS_A_ROUND * CO_WORD_MARKS; \
            ptrdiff_t n_words = 0; \
            for (end = end <= high ? end : high + 1; low < end; low += CO_WORD_MARKS) { \
                uint64_t word = co_word_##NAME(marks + low); \
                words[n_words] = word, bases[n_words] = low; \
                n_words += word != 0; \
            } \
            CO_EACH(number, n_words) { \
                uint64_t word = words[number]; \
                int64_t base = bases[number], count = __builtin_popcountll(word); \
                int64_t *next = out + count; \
                memset(marks + base, 0, CO_WORD_MARKS); \
                CO_POP_BITS(3) \
                if (__builtin_expect(count > 11, 0)) CO_EACH(k, 8) { \
                    co_unpack_##NAME(out, base + 8 * k, word >> 8 * k); \
                    out += __builtin_popcount(word >> 8 * k & 255); \
                } else if (word) CO_POP_BITS(8) \
                out = next; \
            } \
        } \
        return out - keys; \
    }
CO_DEFINE_SCAN(, portable)

#if CO_X86
CO_AVX2 CO_INLINE uint64_t co_word_avx2(const int8_t *marks) {
    uint32_t low = _mm256_movemask_epi8(_mm256_loadu_si256((const void *)marks));
    uint32_t high = _mm256_movemask_epi8(_mm256_loadu_si256((const void *)(marks + 32)));
    return (uint64_t)high << 32 | low;
}

CO_AVX2 CO_INLINE void co_unpack_avx2(int64_t *keys, int64_t base, uint8_t byte) {
    CO_EACH(half, 2) {
        __m256i places = _mm256_cvtepu8_epi64(_mm_loadu_si32(co_bit_places[byte] + 4 * half));
        _mm256_storeu_si256((void *)(keys + 4 * half),
                            _mm256_add_epi64(places, _mm256_set1_epi64x(base)));
    }
}
CO_DEFINE_SCAN(CO_AVX2, avx2)
#endif

/* Lists, unmarks and counts the marked keys, which all lie from `low` to `high`. It takes whole
 * words of marks, and writes up to 8 keys past the last. */
CO_INLINE ptrdiff_t co_scan_marks(int64_t *keys, int8_t *marks, int64_t low, int64_t high) {
    low -= low % CO_WORD_MARKS;
#if CO_X86
    if (co_has_avx2()) return co_scan_avx2(keys, marks, low, high);
#endif
    return co_scan_portable(keys, marks, low, high);
}

#endif
