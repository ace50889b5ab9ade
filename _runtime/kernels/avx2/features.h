/* The extensions of x86-64 that the AVX2 build may use. `target.h` compiles for exactly these, and
 * `table.h` chooses that build only on a processor that has them all. */
#ifndef COITERATE_AVX2_FEATURES_H
#define COITERATE_AVX2_FEATURES_H

#include <stdint.h>

/* X(the compiler's name for it, and the leaf, register and bit by which `cpuid` reports it).
 * The first six are listed because a compiler takes AVX2 to imply them. */
#define CO_AVX2_FEATURES(X) \
    X("sse3", 1, ecx, 0) X("ssse3", 1, ecx, 9) X("sse4.1", 1, ecx, 19) X("sse4.2", 1, ecx, 20) \
    X("popcnt", 1, ecx, 23) X("avx", 1, ecx, 28) X("fma", 1, ecx, 12) X("f16c", 1, ecx, 29) \
    X("avx2", 7, ebx, 5) X("bmi", 7, ebx, 3) X("bmi2", 7, ebx, 8)

typedef struct { uint32_t eax, ebx, ecx, edx; } co_cpuid_leaf;

/* `__builtin_cpu_supports` would do, but GCC 10 and older Clangs do not know F16C. */
static inline co_cpuid_leaf co_cpuid(uint32_t number) {
    co_cpuid_leaf leaf;
    __asm__ volatile("cpuid"
                     : "=a"(leaf.eax), "=b"(leaf.ebx), "=c"(leaf.ecx), "=d"(leaf.edx)
                     : "a"(number), "c"(0));
    return leaf;
}

/* Whether the operating system saves the 256-bit registers when it switches threads. */
static inline int co_system_saves_vectors(void) {
    const uint32_t has_xgetbv = 1 << 27, sse_and_avx_state = 6;
    uint32_t saved, upper_half;
    if (!(co_cpuid(1).ecx & has_xgetbv)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(upper_half) : "c"(0));
    return (saved & sse_and_avx_state) == sse_and_avx_state;
}

#define CO_AND_HAS_FEATURE(NAME, LEAF, REGISTER, BIT) && (leaf_##LEAF.REGISTER >> BIT & 1)

static inline int co_can_run_avx2_build(void) {
    if (co_cpuid(0).eax < 7) return 0; /* the processor's last leaf */
    co_cpuid_leaf leaf_1 = co_cpuid(1), leaf_7 = co_cpuid(7);
    return co_system_saves_vectors() CO_AVX2_FEATURES(CO_AND_HAS_FEATURE);
}

#endif
