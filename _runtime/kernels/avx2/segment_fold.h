/* Floating-point folds, four doubles at a time.
 *
 * A block takes whichever form suits its segments' lengths. Every form folds a segment's terms in
 * the same order, with no fused multiply-add, so a result does not depend on its neighbours. */
#ifndef COITERATE_SEGMENTS_AVX2_H
#define COITERATE_SEGMENTS_AVX2_H

#define CO_UNFUSED __attribute__((target("avx2")))
#define CO_VECTOR CO_UNFUSED CO_INLINE

enum {
    CO_LANES_AHEAD = 256, /* how far to prefetch */
    CO_GATHERS_AHEAD = 32,
    CO_NEAR_BYTES = 512,
    CO_SHORT_SEGMENT = 10, /* below this mean length, pairing in a pass of its own is faster */
    CO_TINY_SEGMENT = 5, /* and below this one, masking two vectors rather than four */
    CO_LENGTHS_SAMPLED = 16,
};

typedef enum { CO_UNPAIRED, CO_BY_LANE, CO_AT_INT32, CO_AT_INT64 } co_access;

/* The first four are constants wherever the functions below are inlined. */
typedef struct {
    co_type type;
    co_operation fold, pairing;
    co_access access;
    const char *first, *second;
    const void *at;
} co_terms;

#define CO_WIDTH(terms) (4 / CO_PARTS((terms).type))
#define CO_ITEM_SIZE(terms) (CO_PARTS((terms).type) * (CO_IS_SINGLE((terms).type) ? 4 : 8))

CO_VECTOR const void *co_second_at(co_terms terms, ptrdiff_t lane) {
    if (terms.access == CO_AT_INT32) lane = ((const int32_t *)terms.at)[lane];
    else if (terms.access == CO_AT_INT64) lane = ((const int64_t *)terms.at)[lane];
    return terms.second + lane * CO_ITEM_SIZE(terms);
}

/* The first `n` of four scalars, then zeros. */
#define CO_FIRST(n, a, b, c, d) {a, (n) > 1 ? b : 0, (n) > 2 ? c : 0, (n) > 3 ? d : 0}

#define CO_DEFINE_TERMS(NAME, SCALAR, VECTOR, MM, SUFFIX, SWAP) \
    CO_VECTOR VECTOR NAME(co_terms terms, ptrdiff_t lane, int n) { \
        int parts = CO_PARTS(terms.type); \
        const SCALAR *first = (const SCALAR *)terms.first + lane * parts; \
        VECTOR a = n * parts == 4 ? MM##_loadu_##SUFFIX(first) \
            : (VECTOR)CO_FIRST(n * parts, first[0], first[1], first[2], 0); \
        if (terms.access == CO_UNPAIRED) return a; \
        VECTOR b = terms.access == CO_BY_LANE && n * parts == 4 \
            ? MM##_loadu_##SUFFIX(co_second_at(terms, lane)) \
            : (VECTOR)CO_FIRST(n * parts, CO_SECOND(SCALAR, 0), CO_SECOND(SCALAR, 1), \
                               CO_SECOND(SCALAR, 2), CO_SECOND(SCALAR, 3)); \
        if (parts == 1) return terms.pairing == CO_ADD ? a + b : a * b; \
        VECTOR reals = {a[0], a[0], a[2], a[2]}, imaginaries = {a[1], a[1], a[3], a[3]}; \
        return MM##_addsub_##SUFFIX(reals * b, imaginaries * MM##_permute_##SUFFIX(b, SWAP)); \
    }
#define CO_SECOND(SCALAR, k) ((const SCALAR *)co_second_at(terms, lane + k / parts))[k % parts]
CO_DEFINE_TERMS(co_single_terms, float, __m128, _mm, ps, 0xb1)
CO_DEFINE_TERMS(co_double_terms, double, __m256d, _mm256, pd, 5)

/* The terms of `n` lanes, which fill at most a vector, then zeros. */
CO_VECTOR __m256d co_terms_at(co_terms terms, ptrdiff_t lane, int n) {
    if (CO_IS_SINGLE(terms.type)) return _mm256_cvtps_pd(co_single_terms(terms, lane, n));
    return co_double_terms(terms, lane, n);
}

#define CO_REAL_TERM(SCALAR) (((const SCALAR *)terms.first)[lane] \
    * (terms.access == CO_UNPAIRED ? 1 : *(const SCALAR *)co_second_at(terms, lane)))

/* One term of a sum. */
CO_VECTOR double co_real_term(co_terms terms, ptrdiff_t lane) {
    return CO_IS_SINGLE(terms.type) ? CO_REAL_TERM(float) : CO_REAL_TERM(double);
}

CO_VECTOR void co_prefetch_terms(co_terms terms, ptrdiff_t lane) {
    lane += CO_LANES_AHEAD;
    co_prefetch(terms.first, lane * CO_ITEM_SIZE(terms));
    if (terms.access == CO_BY_LANE) co_prefetch(terms.second, lane * CO_ITEM_SIZE(terms));
    else if (terms.access != CO_UNPAIRED)
        co_prefetch(terms.at, lane * (terms.access == CO_AT_INT32 ? 4 : 8));
}

CO_VECTOR __m256d co_identities(co_terms terms) {
    if (terms.fold == CO_ADD) return _mm256_setzero_pd();
    return _mm256_set1_pd(terms.fold == CO_MINIMUM ? INFINITY : -INFINITY);
}

/* The identity in place of all but the first `n` lanes, for `n` within four vectors of 0. */
CO_VECTOR __m256d co_keep_first(co_terms terms, __m256d values, ptrdiff_t n) {
    static const int64_t masks[32] __attribute__((aligned(64))) = {[0 ... 15] = -1};
    __m256d mask = _mm256_loadu_pd((const double *)masks + 16 - n * CO_PARTS(terms.type));
    if (terms.fold == CO_ADD) return _mm256_and_pd(values, mask);
    return _mm256_blendv_pd(co_identities(terms), values, mask);
}

/* The processor's minimum and maximum lose NaN, so `nans` notes it. */
CO_VECTOR __m256d co_fold_in(co_terms terms, __m256d results, __m256d values, __m256d *nans) {
    if (terms.fold == CO_ADD) return results + values;
    if (nans) *nans = _mm256_or_pd(*nans, _mm256_cmp_pd(values, values, _CMP_UNORD_Q));
    if (terms.fold == CO_MINIMUM) return _mm256_min_pd(results, values);
    return _mm256_max_pd(results, values);
}

CO_VECTOR __m128d co_fold_halves(co_terms terms, __m128d a, __m128d b) {
    if (terms.fold == CO_ADD) return a + b;
    return terms.fold == CO_MINIMUM ? _mm_min_pd(a, b) : _mm_max_pd(a, b);
}

CO_VECTOR void co_store_result(co_terms terms, double *out, ptrdiff_t segment, __m256d results) {
    __m128d two = co_fold_halves(terms, _mm256_castpd256_pd128(results),
                                 _mm256_extractf128_pd(results, 1));
    if (CO_PARTS(terms.type) == 2) _mm_storeu_pd(out + 2 * segment, two);
    else out[segment] = co_fold_halves(terms, two, _mm_unpackhi_pd(two, two))[0];
}

/* The same for a segment and the next, in fewer steps. */
CO_VECTOR void co_store_two_results(co_terms terms, double *out, ptrdiff_t segment, __m256d a,
                                    __m256d b) {
    __m256d halves = co_fold_in(terms, _mm256_blend_pd(a, b, 12),
                                _mm256_permute2f128_pd(a, b, 0x21), NULL);
    __m128d low = _mm256_castpd256_pd128(halves), high = _mm256_extractf128_pd(halves, 1);
    if (CO_PARTS(terms.type) == 2) _mm256_storeu_pd(out + 2 * segment, halves);
    else _mm_storeu_pd(out + segment, co_fold_halves(terms, _mm_unpacklo_pd(low, high),
                                                     _mm_unpackhi_pd(low, high)));
}

/* Reads each segment's own lanes alone. It is the fastest form while lengths repeat.
 * The gathers of the first `n_scattered` lanes are prefetched. */
CO_VECTOR void co_fold_exactly(co_terms terms, double *out, const int32_t *offsets, ptrdiff_t s,
                               ptrdiff_t n_segments, ptrdiff_t n_scattered, __m256d *nans) {
    const int width = CO_WIDTH(terms);
    for (ptrdiff_t lane = offsets[s]; s < n_segments; s++) {
        ptrdiff_t end = offsets[s + 1];
        __m256d results = co_identities(terms);
        for (; lane + width <= end; lane += width) {
            co_prefetch_terms(terms, lane);
            if (terms.access >= CO_AT_INT32 && lane + CO_GATHERS_AHEAD + width <= n_scattered)
                CO_EACH(k, width) co_prefetch(co_second_at(terms, lane + CO_GATHERS_AHEAD + k), 0);
            results = co_fold_in(terms, results, co_terms_at(terms, lane, width), nans);
        }
#define CO_FOLD_REST(N) if (N < width && lane + N == end) { \
            __m256d rest = co_terms_at(terms, lane, N); \
            if (terms.fold != CO_ADD) \
                rest = _mm256_blend_pd(co_identities(terms), rest, (1 << N) - 1); \
            results = co_fold_in(terms, results, rest, nans); \
        }
        CO_FOLD_REST(1) else CO_FOLD_REST(2) else CO_FOLD_REST(3)
        co_store_result(terms, out, s, results);
        lane = end;
    }
}

/* Reads on past the segment's end and masks the excess, so that a short one takes no branch. */
CO_VECTOR __m256d co_masked_segment(co_terms terms, const int32_t *offsets, int n_vectors,
                                    __m256d *nans) {
    const int width = CO_WIDTH(terms), step = width * n_vectors;
    ptrdiff_t lane = offsets[0], end = offsets[1];
    __m256d results = co_identities(terms);
    for (; lane + step < end; lane += step) {
        CO_EACH(k, n_vectors) {
            if (k % 2 == 0) co_prefetch_terms(terms, lane + k * width);
            results = co_fold_in(terms, results, co_terms_at(terms, lane + k * width, width), nans);
        }
    }
    CO_EACH(k, n_vectors) {
        if (k % 2 == 0) co_prefetch_terms(terms, lane + k * width);
        __m256d values = co_terms_at(terms, lane + k * width, width);
        values = co_keep_first(terms, values, end - lane - k * width);
        results = co_fold_in(terms, results, values, nans);
    }
    return results;
}

/* Stops short of the block's end, and gives the segment that it reached. */
CO_VECTOR ptrdiff_t co_fold_masked(co_terms terms, double *out, const int32_t *offsets,
                                   ptrdiff_t n_segments, int n_vectors, __m256d *nans) {
    ptrdiff_t s = 0, last = offsets[n_segments] - CO_WIDTH(terms) * n_vectors;
    if (terms.access != CO_UNPAIRED) {
        for (; s < n_segments && offsets[s + 1] <= last; s++)
            co_store_result(terms, out, s, co_masked_segment(terms, offsets + s, n_vectors, nans));
        return s;
    }
    for (; s + 2 <= n_segments && offsets[s + 2] <= last; s += 2) {
        __m256d a = co_masked_segment(terms, offsets + s, n_vectors, nans);
        __m256d b = co_masked_segment(terms, offsets + s + 1, n_vectors, nans);
        co_store_two_results(terms, out, s, a, b);
    }
    return s;
}

/* The sums of segments of `length` real terms, for as long as they last. Scalars spare the sum
 * across a vector, which is most of the work for so few terms. */
CO_VECTOR ptrdiff_t co_sum_run(co_terms terms, double *out, const int32_t *offsets, ptrdiff_t s,
                               ptrdiff_t n_segments, int length) {
    ptrdiff_t lane = offsets[s];
    do {
        double sums[4] = {-0.0, -0.0, -0.0, -0.0}; /* adding to these costs nothing */
        co_prefetch_terms(terms, lane);
        _Pragma("GCC unroll 8") CO_EACH(k, length) sums[k % 4] += co_real_term(terms, lane + k);
        out[s++] = (sums[0] + sums[2]) + (sums[1] + sums[3]) + 0.0;
        lane += length;
    } while (s < n_segments && offsets[s + 1] == lane + length);
    return s;
}

CO_VECTOR void co_sum_runs(co_terms terms, double *out, const int32_t *offsets,
                           ptrdiff_t n_segments) {
#define CO_RUN(N) case N: s = co_sum_run(terms, out, offsets, s, n_segments, N); break;
    for (ptrdiff_t s = 0; s < n_segments;) switch (offsets[s + 1] - offsets[s]) {
        CO_RUN(0) CO_RUN(1) CO_RUN(2) CO_RUN(3) CO_RUN(4) CO_RUN(5) CO_RUN(6) CO_RUN(7)
        default: co_fold_exactly(terms, out, offsets, s, s + 1, 0, NULL), s++;
    }
}

CO_VECTOR void co_stage_terms(co_terms terms, double *staging, ptrdiff_t n) {
    const int width = CO_WIDTH(terms), parts = CO_PARTS(terms.type);
    ptrdiff_t lane = 0;
    for (; lane + width <= n; lane += width) {
        co_prefetch_terms(terms, lane);
        _mm256_storeu_pd(staging + lane * parts, co_terms_at(terms, lane, width));
    }
    for (; lane < n; lane++) _mm256_storeu_pd(staging + lane * parts, co_terms_at(terms, lane, 1));
}

CO_INLINE int co_lengths_repeat(const int32_t *offsets, ptrdiff_t n_segments) {
    int changes = 0;
    if (n_segments <= CO_LENGTHS_SAMPLED) return 1;
    CO_EACH(s, CO_LENGTHS_SAMPLED)
        changes += offsets[s + 2] - offsets[s + 1] != offsets[s + 1] - offsets[s];
    return changes <= CO_LENGTHS_SAMPLED / 8;
}

/* Whether the first two segments end far apart, as a band's or a stencil's do not. */
CO_VECTOR int co_gathers_scatter(co_terms terms, const int32_t *offsets, ptrdiff_t n_segments) {
    if (terms.access < CO_AT_INT32 || n_segments < 2 || offsets[1] == 0) return 0;
    const char *a = co_second_at(terms, offsets[1] - 1), *b = co_second_at(terms, offsets[2] - 1);
    return llabs(a - b) > CO_NEAR_BYTES;
}

CO_UNFUSED CO_KERNEL int co_fold_avx2(double *out, const co_segments *job);

/* Gives 0 if a NaN was lost. */
CO_VECTOR int co_fold_terms(double *out, const co_segments *job, co_type type, co_operation fold,
                            co_operation pairing, co_access access) {
    co_terms terms = {type, fold, pairing, access, job->first, job->second, job->at};
    const int32_t *offsets = job->offsets;
    ptrdiff_t s = 0, n_segments = job->n_segments, n = offsets[n_segments];
    __m256d nans = _mm256_setzero_pd();
    if (!co_lengths_repeat(offsets, n_segments)) {
        if (access != CO_UNPAIRED && n < CO_SHORT_SEGMENT * n_segments) {
            co_type staged = CO_PARTS(type) == 2 ? CO_COMPLEX128 : CO_FLOAT64;
            co_stage_terms(terms, job->staging, n);
            return co_fold_avx2(out, &(co_segments){offsets, n_segments, staged, fold,
                                                    (const char *)job->staging});
        }
        if (access != CO_UNPAIRED) s = co_fold_masked(terms, out, offsets, n_segments, 1, &nans);
        else if (n * CO_PARTS(type) < CO_TINY_SEGMENT * n_segments)
            s = co_fold_masked(terms, out, offsets, n_segments, 2, &nans);
        else s = co_fold_masked(terms, out, offsets, n_segments, 4, &nans);
    } else if (fold == CO_ADD && CO_PARTS(type) == 1 && n < 8 * n_segments) {
        co_sum_runs(terms, out, offsets, n_segments);
        return 1;
    }
    ptrdiff_t n_scattered = co_gathers_scatter(terms, offsets, n_segments) ? n : 0;
    co_fold_exactly(terms, out, offsets, s, n_segments, n_scattered, &nans);
    return !_mm256_movemask_pd(nans);
}

#define CO_FOLD_CASE(TYPE, FOLD, PAIRING, ACCESS) \
    if (job->type == TYPE && job->fold == FOLD) \
        return co_fold_terms(out, job, TYPE, FOLD, PAIRING, ACCESS);
#define CO_SUM_CASES(...) \
    CO_FOLD_CASE(CO_FLOAT64, CO_ADD, __VA_ARGS__) CO_FOLD_CASE(CO_FLOAT32, CO_ADD, __VA_ARGS__) \
    CO_FOLD_CASE(CO_COMPLEX128, CO_ADD, __VA_ARGS__) CO_FOLD_CASE(CO_COMPLEX64, CO_ADD, __VA_ARGS__)
#define CO_EXTREME_CASES(...) \
    CO_FOLD_CASE(CO_FLOAT64, CO_MINIMUM, __VA_ARGS__) \
    CO_FOLD_CASE(CO_FLOAT32, CO_MINIMUM, __VA_ARGS__) \
    CO_FOLD_CASE(CO_FLOAT64, CO_MAXIMUM, __VA_ARGS__) \
    CO_FOLD_CASE(CO_FLOAT32, CO_MAXIMUM, __VA_ARGS__)

CO_UNFUSED CO_KERNEL int co_fold_avx2(double *out, const co_segments *job) {
    CO_SUM_CASES(CO_NO_OPERATION, CO_UNPAIRED)
    CO_EXTREME_CASES(CO_NO_OPERATION, CO_UNPAIRED)
    return 0;
}

#define CO_DEFINE_GATHERED(NAME, ACCESS) \
    CO_UNFUSED CO_KERNEL int NAME(double *out, const co_segments *job) { \
        if (job->pairing == CO_ADD) { \
            CO_EXTREME_CASES(CO_ADD, ACCESS) \
        } else { \
            CO_SUM_CASES(CO_MULTIPLY, ACCESS) \
            CO_EXTREME_CASES(CO_MULTIPLY, ACCESS) \
        } \
        return 0; \
    }
CO_DEFINE_GATHERED(co_fold_at_int32, CO_AT_INT32)
CO_DEFINE_GATHERED(co_fold_at_int64, CO_AT_INT64)

CO_UNFUSED CO_KERNEL int co_fold_pairs_avx2(double *out, const co_segments *job) {
    if (job->at) return job->wide ? co_fold_at_int64(out, job) : co_fold_at_int32(out, job);
    if (job->pairing == CO_MULTIPLY) {
        CO_SUM_CASES(CO_MULTIPLY, CO_BY_LANE)
    }
    return 0;
}

#endif
