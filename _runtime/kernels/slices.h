/* Folds over slices, in which eight fibers lie side by side, and the packed positions they read.
 *
 * A *step* is eight lanes: one of each fiber. So a fold is elementwise from step to step, with no
 * branch for a fiber and no sum across a vector. Results are doubles, as in `segment_fold.h`. */
#ifndef COITERATE_SLICES_H
#define COITERATE_SLICES_H

#include "kernels/arithmetic.h"

enum { CO_SLICE = 8 };

/* Packed positions have a base for each step, and a 16-bit gap for each lane.
 *
 *   base >= 0           lane k's position is base + gaps[k]
 *   CO_LISTED_STEP      the step spans too much for that, so its eight positions are listed in
 *                       `bases`, from the place that its first two gaps hold as one int32
 *   any other base      the positions count up from ~base, and the gaps need not be read */
#define CO_LISTED_STEP INT32_MIN
typedef struct {
    const int32_t *bases;
    const uint16_t *gaps;
} co_packed;

CO_INLINE const int32_t *co_listed_step(co_packed packed, ptrdiff_t step) {
    int32_t place;
    memcpy(&place, packed.gaps + step * CO_SLICE, sizeof place);
    return packed.bases + place;
}

/* Lists the positions of the steps from `first` up to `end`. */
CO_KERNEL void co_unpack(int32_t *restrict out, co_packed packed, ptrdiff_t first, ptrdiff_t end) {
    typedef int32_t positions __attribute__((vector_size(4 * CO_SLICE), aligned(4)));
    typedef uint16_t gaps __attribute__((vector_size(2 * CO_SLICE), aligned(2)));
    for (ptrdiff_t step = first; step < end; step++, out += CO_SLICE) {
        const int32_t base = packed.bases[step];
        const gaps *own = (const gaps *)packed.gaps + step;
        co_prefetch(own, CO_STREAM_AHEAD);
        if (__builtin_expect(base == CO_LISTED_STEP, 0))
            *(positions *)out = *(const positions *)co_listed_step(packed, step);
        else *(positions *)out = __builtin_convertvector(*own, positions) + (base ^ (base >> 31));
    }
}

typedef struct {
    const int32_t *offsets; /* the first lane of each slice */
    ptrdiff_t n_slices;
    const uint8_t *lengths; /* of each slice's fibers */
    int n_done;             /* steps of the first slice, whose results so far are in `out` */
    co_type type;           /* float32 or float64 */
    co_operation fold;
    /* A lane's term is its item, times `factors[lane]` in a sum that has any. Its item is
     * `items[lane]`, or is gathered through `at`, or through `packed` from `first_step` on. */
    const char *factors, *items;
    const int32_t *at;
    co_packed packed;
    ptrdiff_t first_step;
} co_slices;

typedef enum { CO_IN_ORDER, CO_AT_LISTED, CO_AT_PACKED } co_item_access;

enum { CO_SLICE_WIDTH = CO_VECTOR_BYTES / 8, CO_SLICE_PARTS = CO_SLICE / CO_SLICE_WIDTH };
typedef double co_slice_results __attribute__((vector_size(CO_VECTOR_BYTES), aligned(8)));
typedef int64_t co_slice_mask __attribute__((vector_size(CO_VECTOR_BYTES)));

/* The `k`th of some numbers of `bits` bits. Taking several from one load leaves the processor's
 * load ports to the items, and beats its gather instruction. */
CO_INLINE uint64_t co_field(const void *numbers, const int bits, const int k) {
    const int per_word = 64 / bits, is_little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    uint64_t word;
    memcpy(&word, (const char *)numbers + k / per_word * 8, 8);
    word >>= bits * (is_little ? k % per_word : per_word - 1 - k % per_word);
    return word & (((uint64_t)1 << bits) - 1);
}

/* Lists `OF(k)` for each lane of a step's `v`th vector. */
#if CO_AVX2_BUILD
#define CO_LANES_OF(v, OF) OF(4 * v), OF(4 * v + 1), OF(4 * v + 2), OF(4 * v + 3)
#else
#define CO_LANES_OF(v, OF) OF(2 * v), OF(2 * v + 1)
#endif
#define CO_BY_GAP(k) items[co_field(gaps, 16, k)]
#define CO_BY_POSITION(k) items[(int32_t)co_field(at, 32, k)]
#define CO_STEPS_LEFT(k) lengths[k] - n_done

/* Defines a function that gives the terms of one step, counted from the block's first. */
#define CO_DEFINE_STEP(NAME, ITEM) \
    CO_INLINE void NAME(co_slice_results *terms, const co_slices *job, ptrdiff_t step, \
                        const co_item_access access, const int is_scaled) { \
        typedef ITEM vector \
            __attribute__((vector_size(CO_SLICE_WIDTH * sizeof(ITEM)), aligned(sizeof(ITEM)))); \
        const ITEM *items = (const ITEM *)job->items; \
        const vector *factors = (const vector *)job->factors + step * CO_SLICE_PARTS; \
        const uint16_t *gaps = job->packed.gaps + (job->first_step + step) * CO_SLICE; \
        const int32_t base = access == CO_AT_PACKED ? job->packed.bases[job->first_step + step] : 0; \
        vector found[CO_SLICE_PARTS]; \
        if (access == CO_AT_PACKED && base >= 0) { \
            co_prefetch(gaps, CO_STREAM_AHEAD / 4); \
            items += base; \
            CO_UNROLLED(v, CO_SLICE_PARTS) found[v] = (vector){CO_LANES_OF(v, CO_BY_GAP)}; \
        } \
        else if (access == CO_AT_LISTED || __builtin_expect(base == CO_LISTED_STEP, 0)) { \
            const int32_t *at = access == CO_AT_LISTED ? job->at + step * CO_SLICE \
                : co_listed_step(job->packed, job->first_step + step); \
            co_prefetch(at, CO_STREAM_AHEAD / 2); \
            CO_UNROLLED(v, CO_SLICE_PARTS) found[v] = (vector){CO_LANES_OF(v, CO_BY_POSITION)}; \
        } \
        else { \
            items += access == CO_AT_PACKED ? ~base : step * CO_SLICE; \
            if (access == CO_IN_ORDER) co_prefetch(items, CO_STREAM_AHEAD); \
            CO_UNROLLED(v, CO_SLICE_PARTS) found[v] = ((const vector *)items)[v]; \
        } \
        if (is_scaled) co_prefetch(factors, CO_STREAM_AHEAD); \
        CO_UNROLLED(v, CO_SLICE_PARTS) terms[v] = \
            __builtin_convertvector(is_scaled ? factors[v] * found[v] : found[v], co_slice_results); \
    }
CO_DEFINE_STEP(co_step_of_floats, float)
CO_DEFINE_STEP(co_step_of_doubles, double)

/* What is constant in one loop. */
typedef struct {
    co_type type;
    co_operation fold;
    co_item_access access;
    int is_scaled;
} co_slice_case;

/* Folds the steps from `step` up to `end` into `results`. With `lengths`, which count from `step`,
 * it leaves out the padding of a sum. An extreme is not changed by a term that it has had. */
CO_INLINE void co_fold_steps(co_slice_case c, co_slice_results *results, const co_slices *job,
                             ptrdiff_t step, ptrdiff_t end, co_slice_results *lengths) {
    for (; step < end; step++) {
        co_slice_results terms[CO_SLICE_PARTS];
        if (c.type == CO_FLOAT32) co_step_of_floats(terms, job, step, c.access, c.is_scaled);
        else co_step_of_doubles(terms, job, step, c.access, c.is_scaled);
        CO_UNROLLED(v, CO_SLICE_PARTS) {
            CO_ROUNDED(terms[v]);
            if (lengths) {
                terms[v] = (co_slice_results)((co_slice_mask)terms[v] & (lengths[v] > 0));
                lengths[v] -= 1;
            }
            if (c.fold == CO_ADD) results[v] += terms[v];
            else CO_EXTREME(co_slice_results, results[v], terms[v], c.fold == CO_MINIMUM);
        }
    }
}

CO_INLINE void co_fold_each_slice(co_slice_case c, double *out, const co_slices job) {
    const double identity = c.fold == CO_ADD ? 0 : c.fold == CO_MINIMUM ? INFINITY : -INFINITY;
    int n_done = job.n_done;
    CO_EACH(s, job.n_slices) {
        const uint8_t *lengths = job.lengths + s * CO_SLICE;
        const ptrdiff_t step = job.offsets[s] / CO_SLICE, end = job.offsets[s + 1] / CO_SLICE;
        co_slice_results results[CO_SLICE_PARTS], *stored = (co_slice_results *)(out + s * CO_SLICE);
        uint64_t all_lengths;
        memcpy(&all_lengths, lengths, sizeof all_lengths);
        CO_UNROLLED(v, CO_SLICE_PARTS) results[v] = (co_slice_results){0} + identity;
        if (n_done) CO_UNROLLED(v, CO_SLICE_PARTS) results[v] = stored[v];
        if (c.fold != CO_ADD || all_lengths == lengths[0] * 0x0101010101010101u)
            co_fold_steps(c, results, &job, step, end, NULL);
        else {
            co_slice_results left[CO_SLICE_PARTS];
            CO_UNROLLED(v, CO_SLICE_PARTS)
                left[v] = (co_slice_results){CO_LANES_OF(v, CO_STEPS_LEFT)};
            co_fold_steps(c, results, &job, step, end, left);
        }
        CO_UNROLLED(v, CO_SLICE_PARTS) stored[v] = results[v];
        n_done = 0;
    }
}

/* Each of these makes one more field of the case a constant. */
CO_INLINE void co_fold_by_access(co_slice_case c, double *out, const co_slices *job) {
    if (job->packed.bases) c.access = CO_AT_PACKED, co_fold_each_slice(c, out, *job);
    else if (job->at) c.access = CO_AT_LISTED, co_fold_each_slice(c, out, *job);
    else c.access = CO_IN_ORDER, co_fold_each_slice(c, out, *job);
}

CO_INLINE void co_fold_by_operation(co_slice_case c, double *out, const co_slices *job) {
    if (job->factors) c.fold = CO_ADD, c.is_scaled = 1, co_fold_by_access(c, out, job);
    else if (job->fold == CO_ADD) c.fold = CO_ADD, co_fold_by_access(c, out, job);
    else if (job->fold == CO_MINIMUM) c.fold = CO_MINIMUM, co_fold_by_access(c, out, job);
    else c.fold = CO_MAXIMUM, co_fold_by_access(c, out, job);
}

/* Writes the sum, least or greatest of each fiber's terms. */
CO_KERNEL void co_fold_slices(double *out, const co_slices *job) {
    if (job->type == CO_FLOAT32) co_fold_by_operation((co_slice_case){CO_FLOAT32}, out, job);
    else co_fold_by_operation((co_slice_case){CO_FLOAT64}, out, job);
}

/* Each slice's eight items, once for each of its steps. */
CO_KERNEL void co_repeat_slices(char *restrict out, const char *restrict items,
                                const int32_t *offsets, ptrdiff_t n_slices, ptrdiff_t size) {
    CO_BY_SIZE(size, CO_EACH(s, n_slices)
        for (ptrdiff_t lane = offsets[s]; lane < offsets[s + 1]; lane += CO_SLICE)
            memcpy(out + lane * SIZE, items + s * CO_SLICE * SIZE, CO_SLICE * SIZE))
}

#define CO_SLICES_KERNELS(X) X(unpack) X(fold_slices) X(repeat_slices)
CO_FAMILY(slices, CO_SLICES_KERNELS)

#endif
