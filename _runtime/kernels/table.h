/* Fills the table with the build of the kernels that suits this processor. */
#ifndef COITERATE_TABLE_H
#define COITERATE_TABLE_H

#include "kernels/family.h"
#if CO_X86
#include "kernels/avx2/features.h"
#endif

#if defined(__clang__) ? __clang_major__ < 10 : !defined(__GNUC__) || __GNUC__ < 10
#error "coiterate needs GCC 10, Clang 10 or later"
#endif
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "-ffast-math, -Ofast and -ffinite-math-only would give wrong results for NaN and infinity"
#endif

#define CO_DECLARE_BUILDS(FAMILY) \
    const void *co_##FAMILY##_portable(void), *co_##FAMILY##_avx2(void);
CO_FAMILIES(CO_DECLARE_BUILDS)

#define CO_PORTABLE_BUILD(FAMILY) co_##FAMILY##_portable(),
#define CO_AVX2_BUILD_OF(FAMILY) co_##FAMILY##_avx2(),

/* Gives the name of the build that it chose. */
static const char *co_choose_kernels(co_table *table, int portable) {
#if CO_X86
    if (!portable && co_can_run_avx2_build()) {
        *table = (co_table){CO_FAMILIES(CO_AVX2_BUILD_OF)};
        return "avx2";
    }
#endif
    *table = (co_table){CO_FAMILIES(CO_PORTABLE_BUILD)};
    return "portable";
}

#endif
